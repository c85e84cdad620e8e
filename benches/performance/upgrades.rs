//! The longest gap between writes while three members go from one minor version to the next.

use anyhow::Result;
use etcd_warden::lab::{Bootstrap, Lab, Node, Status};
use nix::sys::signal::Signal;

use crate::bare::Bare;
use crate::bystander::{Bystander, CONNECTED};
use crate::clients::Clients;
use crate::report::Target::Under;
use crate::report::{Row, Table};
use crate::wardens;

const MINORS: [u32; 3] = [5, 6, 7];

pub fn measure(runs: u8) -> Result<Table> {
    let row = |minor| Row::new(&format!("write gap: from 3.{} to 3.{minor}", minor - 1), "ms", Under(250.0));
    let mut rows = MINORS.map(row);
    for run in 1..=runs {
        let (floor, wardens) = (by_hand()?, by_wardens()?);
        eprintln!("run {run}: floor {floor:.0?}, wardens {wardens:.0?}");
        rows.iter_mut().zip(floor).for_each(|(row, gap)| row.floor.push(gap));
        rows.iter_mut().zip(wardens).for_each(|(row, gap)| row.wardens.push(gap));
    }
    let versions = format!("{} to {}", crate::lab("3.4")?.version, crate::lab("3.7")?.version);
    Ok(Table::new(versions, runs, rows.into()))
}

fn longest_gap(lab: &Lab, nodes: &[&Node], work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let members: Vec<_> = nodes.iter().map(|node| lab.client_url(node)).collect();
    Ok(Clients { lab, endpoints: members.clone(), members }.during(work)?.longest_gap)
}

fn by_wardens() -> Result<Vec<f64>> {
    let lab = crate::lab("3.4")?;
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    wardens::found(&lab, &nodes, 3, |_| {})?;
    let writer = lab.start_writer()?;
    let upgrade = |minor| {
        lab.write_spec(|spec| (spec.size, spec.version) = (3, format!("3.{minor}").parse().ok()))?;
        let is_there =
            |status: &Status| status.members.iter().all(|it| it.version.is_some_and(|it| it.minor == minor));
        nodes[0].await_status("the upgrade", |status| status.ready && is_there(status)).map(drop)
    };
    let gaps = MINORS.iter().map(|minor| longest_gap(&lab, &nodes, || upgrade(*minor))).collect();
    writer.finish()?.check().and(gaps)
}

fn by_hand() -> Result<Vec<f64>> {
    let lab = crate::lab("3.4")?;
    let (etcd, nodes) = (Bystander::new(&lab)?, [1, 2, 3].map(|number| lab.node(number)));
    let mut bare = Bare::new(&etcd);
    bare.start(nodes[0], Bootstrap::Found { token: "floor".into() })?;
    nodes[1..].iter().try_for_each(|node| bare.join(node, &lab.client_url(nodes[0])))?;
    let upgrade = |minor: &u32| {
        // The cluster's version follows its members' by some seconds.
        std::thread::sleep(CONNECTED);
        let (ranked, next) = (etcd.by_rank(&nodes)?, crate::lab(&format!("3.{minor}"))?);
        bare.program = (next.etcd.clone(), next.version);
        longest_gap(&lab, &nodes, || {
            for node in ranked.iter().rev() {
                if node.name == ranked[0].name {
                    bare.hand_over(&lab.client_url(node), ranked[1])?;
                }
                bare.stop(node, Signal::SIGTERM)?;
                bare.start(node, Bootstrap::Sealed)?;
                etcd.await_members(&nodes)?;
            }
            Ok(())
        })
    };
    MINORS.iter().map(upgrade).collect()
}
