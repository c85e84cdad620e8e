//! What wardens take when they have nothing to do, and what they take from a busy etcd.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node, block_on};
use nix::sys::signal::Signal;

use crate::bystander::{Bystander, CONNECTED};
use crate::report::Target::{AtLeastTimes, Under, Zero};
use crate::report::{Row, Table};
use crate::support::signal;
use crate::{load, wardens};

/// As long as the slowest of a warden's rounds, in which it asks the other wardens how they stand.
const IDLE: Duration = Duration::from_secs(30);
/// Short enough that no frozen warden loses its lease.
const WINDOW: Duration = Duration::from_secs(1);
const WINDOWS: u8 = 12;
const WRITERS: usize = 48;

/// A line of `/proc/PID/status`, in MiB.
pub fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("it has exited")?;
    Ok(line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

/// With the threads that have ended.
fn processor_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

pub fn highest(pids: &[u32], figure: impl Fn(u32) -> Result<f64>) -> Result<f64> {
    pids.iter().try_fold(0.0, |most, pid| Ok(figure(*pid)?.max(most)))
}

pub fn warden_pids(nodes: &[&Node]) -> Result<Vec<u32>> {
    nodes.iter().map(|node| node.warden_pid().context("a warden has exited")).collect()
}

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let lab = crate::lab(version)?;
    let (etcd, nodes) = (Bystander::new(&lab)?, [1, 2, 3].map(|number| lab.node(number)));
    wardens::found(&lab, &nodes, 3, |_| {})?;
    // What a node's own backup leaves in memory counts too.
    for node in nodes {
        node.await_status("its own backup", |status| status.maintenance.last_local_backup.is_some())?;
    }
    std::thread::sleep(CONNECTED);
    let members =
        nodes.iter().map(|node| node.member_pid()?.context("no member")).collect::<Result<Vec<_>>>()?;
    let wardens = warden_pids(&nodes)?;

    let mut resident = Row::new("idle: resident, beside the member's", "MiB", Under(24.0));
    let mut processor = Row::new("idle: share of a core, beside the member's", "%", Under(0.3));
    let mut revisions = Row::new("idle: etcd revisions", "", Zero);
    let mut lines = Row::new("idle: log lines", "", Zero);
    let revision = || etcd.call(nodes[0], async |client| client.revision().await);
    let logged = || nodes.iter().map(|node| node.log().lines().count()).sum::<usize>();
    let used = |pids: &[u32]| pids.iter().map(|pid| processor_seconds(*pid)).sum::<Result<f64>>();
    for _ in 0..runs {
        let before = (revision()?, logged(), used(&members)?, used(&wardens)?);
        let began = Instant::now();
        std::thread::sleep(IDLE);
        let waited = began.elapsed().as_secs_f64();
        let share = |seconds| 100.0 * seconds / waited / nodes.len() as f64;
        processor.floor.push(share(used(&members)? - before.2));
        processor.wardens.push(share(used(&wardens)? - before.3));
        resident.floor.push(highest(&members, |pid| memory(pid, "VmRSS"))?);
        resident.wardens.push(highest(&wardens, |pid| memory(pid, "VmRSS"))?);
        revisions.wardens.push((revision()? - before.0) as f64);
        lines.wardens.push((logged() - before.1) as f64);
    }
    let writes = block_on(compare_throughput(&lab, &nodes, &wardens, runs))?;
    Ok(Table::new(lab.version, runs, vec![resident, processor, revisions, lines, writes]))
}

/// Turn about on one cluster, because two clusters differ by more than the target.
async fn compare_throughput(lab: &Lab, nodes: &[&Node], wardens: &[u32], runs: u8) -> Result<Row> {
    let (mut row, clients) =
        (Row::new("writes each second", "", AtLeastTimes(0.98)), load::clients(lab, nodes).await?);
    load::throughput(&clients, WRITERS, WINDOW * 3).await?;
    for _ in 0..runs {
        let mut rates = [0.0; 2];
        for _ in 0..WINDOWS {
            for (rate, state) in rates.iter_mut().zip([Signal::SIGSTOP, Signal::SIGCONT]) {
                wardens.iter().try_for_each(|pid| signal(*pid, state))?;
                *rate += load::throughput(&clients, WRITERS, WINDOW).await? / f64::from(WINDOWS);
            }
        }
        row.floor.push(rates[0]);
        row.wardens.push(rates[1]);
    }
    Ok(row)
}
