//! What wardens take from a busy etcd, and how much memory a process has.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node, block_on};
use nix::sys::signal::Signal;

use crate::report::Target::AtLeastTimes;
use crate::report::{Row, Table};
use crate::support::signal;
use crate::{load, wardens};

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

pub fn highest(pids: &[u32], figure: impl Fn(u32) -> Result<f64>) -> Result<f64> {
    pids.iter().try_fold(0.0, |most, pid| Ok(figure(*pid)?.max(most)))
}

pub fn warden_pids(nodes: &[&Node]) -> Result<Vec<u32>> {
    nodes.iter().map(|node| node.warden_pid().context("a warden has exited")).collect()
}

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let lab = crate::lab(version)?;
    let nodes = [1, 2, 3].map(|number| lab.node(number));
    wardens::found(&lab, &nodes, 3, |_| {})?;
    let writes = block_on(compare_throughput(&lab, &nodes, &warden_pids(&nodes)?, runs))?;
    Ok(Table::new(lab.version, runs, vec![writes]))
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
