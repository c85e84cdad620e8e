//! One life of a cluster, lived by wardens and by the floor in turn.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_warden::lab::Node;

use crate::bare::Bare;
use crate::bystander::{Bystander, CONNECTED, insist, seconds};
use crate::load::longest_gap;
use crate::report::Target::{Plus, Times, Under};
use crate::report::{Row, Table};
use crate::support::{etcdctl, output};
use crate::wardens::Wardens;

/// Lets one operation's wake die down before the next is timed.
const CALM: Duration = Duration::from_millis(2500);

/// Each call sets an operation going, or does all of it. `ranked` has the leader first.
pub trait Operator {
    fn pivot(&mut self, nodes: &[&Node]) -> Result<()>;
    fn prepare_to_grow(&mut self, _: &[&Node]) -> Result<()> {
        Ok(())
    }
    fn grow(&mut self, nodes: &[&Node]) -> Result<()>;
    fn remove_leader(&mut self, ranked: &[&Node]) -> Result<()>;
    /// The node is no place for a member any more.
    fn forget(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }
    fn wipe(&mut self, victim: &Node, id: u64, leader: &Node) -> Result<()>;
    fn kill(&mut self, victim: &Node) -> Result<()>;
    fn drain_leader(&mut self, ranked: &[&Node]) -> Result<()>;
    fn restart_all(&mut self, ranked: &[&Node]) -> Result<()>;
    fn restore(&mut self, ranked: &[&Node], snapshot: &Path) -> Result<()>;
}

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let mut rows = vec![
        Row::new("pivot", "s", Times(1.1)),
        Row::new("grow from 1 to 4", "s", Times(1.1)),
        Row::new("a wiped member is replaced", "s", Plus(1.5)),
        Row::new("a killed member serves again", "s", Plus(0.5)),
        Row::new("write gap: the leader is removed", "ms", Under(150.0)),
        Row::new("write gap: the leader is drained", "ms", Under(150.0)),
        Row::new("write gap: every member is restarted", "ms", Under(150.0)),
        Row::new("writes pause for a restore", "s", Under(4.0)),
        Row::new("a restarted warden resumes", "s", Under(1.0)),
        Row::new("another takes over from a dead one", "s", Under(6.0)),
    ];
    for run in 1..=runs {
        let floor = {
            let lab = crate::lab(version)?;
            let etcd = Bystander::new(&lab)?;
            live(&etcd, &mut Bare::new(&etcd))?.0
        };
        let lab = crate::lab(version)?;
        let etcd = Bystander::new(&lab)?;
        let mut wardens = Wardens(&etcd);
        let (mut figures, nodes) = live(&etcd, &mut wardens)?;
        figures.extend([wardens.time_resumption(nodes[0])?, wardens.time_takeover(&nodes)?]);
        eprintln!("run {run}: floor {floor:.2?}, wardens {figures:.2?}");
        rows.iter_mut().zip(floor).for_each(|(row, figure)| row.floor.push(figure));
        rows.iter_mut().zip(figures).for_each(|(row, figure)| row.wardens.push(figure));
    }
    Ok(Table::new(crate::lab(version)?.version, runs, rows))
}

/// The figures in the order of the rows, and the three nodes that have a member at the end.
fn live<'a>(etcd: &Bystander<'a>, operator: &mut dyn Operator) -> Result<(Vec<f64>, Vec<&'a Node>)> {
    let (lab, four) = (etcd.lab, [1, 2, 3, 4].map(|number| etcd.lab.node(number)));
    lab.start_boot(&["boot"])?;
    let pivot = seconds(|| operator.pivot(&four).and_then(|()| etcd.await_members(&four[..1])))?;
    lab.kill_boot()?;
    operator.prepare_to_grow(&four)?;
    sleep(CALM);
    let grow = seconds(|| operator.grow(&four).and_then(|()| etcd.await_members(&four)))?;
    sleep(CONNECTED);

    let ranked = etcd.by_rank(&four)?;
    let three = &ranked[1..];
    let removed =
        longest_gap(lab, &four, || operator.remove_leader(&ranked).and_then(|()| etcd.await_members(three)))?;
    operator.forget(ranked[0])?;
    sleep(CALM);

    let ranked = etcd.by_rank(three)?;
    let (victim, old) = (ranked[1], etcd.id_on(ranked[1])?);
    let wipe = seconds(|| {
        operator.wipe(victim, old, ranked[0])?;
        insist("a new member", || {
            ensure!(etcd.id_on(victim)? != old);
            Ok(())
        })?;
        etcd.await_members(&ranked)
    })?;
    sleep(CALM);
    let kill = seconds(|| operator.kill(ranked[2]).and_then(|()| etcd.await_members(&ranked)))?;
    sleep(CALM);

    let ranked = etcd.by_rank(three)?;
    let drained =
        longest_gap(lab, three, || operator.drain_leader(&ranked).and_then(|()| etcd.await_members(three)))?;
    sleep(CALM);
    let ranked = etcd.by_rank(three)?;
    let restarted =
        longest_gap(lab, three, || operator.restart_all(&ranked).and_then(|()| etcd.await_members(three)))?;
    sleep(CALM);
    let snapshot = lab.dir().join("snapshot.db");
    output(etcdctl(lab, &lab.client_url(ranked[0])).args(["snapshot", "save"]).arg(&snapshot))?;
    let restored = longest_gap(lab, three, || operator.restore(&ranked, &snapshot))? / 1000.0;
    Ok((vec![pivot, grow, wipe, kill, removed, drained, restarted, restored], ranked))
}
