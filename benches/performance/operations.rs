//! One life of a cluster, lived by wardens and by the floor in turn.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_warden::lab::Node;
use nix::sys::signal::Signal;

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
    /// A cluster of one, on the first node.
    fn found(&mut self, nodes: &[&Node]) -> Result<()>;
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
        Row::new("pivot and grow to 3", "s", Times(0.6)),
        Row::new("grow from 1 to 5", "s", Times(0.3)),
        Row::new("a wiped member is replaced", "s", Plus(1.5)),
        Row::new("a killed member serves again", "s", Plus(0.5)),
        Row::new("write gap: the leader is removed", "ms", Under(150.0)),
        Row::new("write gap: the leader is drained", "ms", Under(150.0)),
        Row::new("write gap: every member is restarted", "ms", Under(150.0)),
        Row::new("writes pause for a restore", "s", Under(4.0)),
        Row::new("all three serve again after a restore", "s", Times(0.6)),
        Row::new("a restarted warden resumes", "s", Under(1.0)),
        Row::new("another takes over from a stopped one", "s", Under(0.3)),
        Row::new("another takes over from a killed one", "s", Under(3.0)),
    ];
    for run in 1..=runs {
        let mut floor = vec![in_a_lab(version, |etcd| time_pivot(etcd, &mut Bare::new(etcd)))?];
        floor.extend(in_a_lab(version, |etcd| Ok(live(etcd, &mut Bare::new(etcd))?.0))?);
        let pivot = in_a_lab(version, |etcd| time_pivot(etcd, &mut Wardens(etcd)))?;
        let lab = crate::lab(version)?;
        let etcd = Bystander::new(&lab)?;
        let mut wardens = Wardens(&etcd);
        let (mut figures, nodes) = live(&etcd, &mut wardens)?;
        figures.insert(0, pivot);
        figures.push(wardens.time_resumption(nodes[0])?);
        for how in [Signal::SIGTERM, Signal::SIGKILL] {
            figures.push(wardens.time_takeover(&nodes, how)?);
        }
        eprintln!("run {run}: floor {floor:.2?}, wardens {figures:.2?}");
        rows.iter_mut().zip(floor).for_each(|(row, figure)| row.floor.push(figure));
        rows.iter_mut().zip(figures).for_each(|(row, figure)| row.wardens.push(figure));
    }
    Ok(Table::new(crate::lab(version)?.version, runs, rows))
}

fn in_a_lab<T>(version: &str, work: impl FnOnce(&Bystander) -> Result<T>) -> Result<T> {
    work(&Bystander::new(&crate::lab(version)?)?)
}

/// The figures in the order of the rows from the second on, and the three nodes that have a member at the end.
fn live<'a>(etcd: &Bystander<'a>, operator: &mut dyn Operator) -> Result<(Vec<f64>, Vec<&'a Node>)> {
    let (lab, five) = (etcd.lab, Vec::from_iter(etcd.lab.masters().take(5)));
    operator.found(&five)?;
    sleep(CALM);
    let grow = seconds(|| operator.grow(&five).and_then(|()| etcd.await_members(&five)))?;
    sleep(CONNECTED);

    let (mut left, mut removed) = (five, 0.0_f64);
    while left.len() > 3 {
        let ranked = etcd.by_rank(&left)?;
        left = ranked[1..].into();
        let remove = || operator.remove_leader(&ranked).and_then(|()| etcd.await_members(&left));
        removed = removed.max(longest_gap(lab, &ranked, remove)?);
        operator.forget(ranked[0])?;
        sleep(CALM);
    }
    let three = &left[..];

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
    let mut restored = 0.0;
    let pause = longest_gap(lab, three, || {
        restored = seconds(|| operator.restore(&ranked, &snapshot).and_then(|()| etcd.await_members(three)))?;
        Ok(())
    })?;
    Ok((vec![grow, wipe, kill, removed, drained, restarted, pause / 1000.0, restored], ranked))
}

fn time_pivot(etcd: &Bystander, operator: &mut dyn Operator) -> Result<f64> {
    let three = [1, 2, 3].map(|number| etcd.lab.node(number));
    etcd.lab.start_boot(&["boot"])?;
    seconds(|| operator.pivot(&three).and_then(|()| etcd.await_members(&three)))
}
