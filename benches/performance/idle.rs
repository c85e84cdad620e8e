//! What wardens take when they have nothing to do: among few nodes and many, at first and much later.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node};

use crate::bystander::{Bystander, CONNECTED};
use crate::footprint::{highest, memory, warden_pids};
use crate::report::Target::{self, Under, Zero};
use crate::report::{Row, Table};
use crate::wardens;

const SIZES: [u8; 2] = [3, 30];
/// As long as the slowest of a warden's rounds among 30 nodes, in which it asks the others how they stand.
const WINDOW: Duration = Duration::from_mins(2);

/// Three members, and a warden on each node.
struct Cluster<'a> {
    etcd: Bystander<'a>,
    nodes: Vec<&'a Node>,
    wardens: Vec<u32>,
    members: Vec<u32>,
}

/// The counters of a cluster at one moment.
struct Sample {
    revision: i64,
    lines: usize,
    members: Usage,
    wardens: Usage,
}

struct Usage {
    /// The processor seconds of each process.
    seconds: Vec<f64>,
    /// The MiB of the largest process: all that is resident, and that without the pages of its files.
    resident: f64,
    anonymous: f64,
}

impl Usage {
    fn of(pids: &[u32]) -> Result<Self> {
        Ok(Self {
            seconds: pids.iter().map(|pid| processor_seconds(*pid)).collect::<Result<_>>()?,
            resident: highest(pids, |pid| memory(pid, "VmRSS"))?,
            anonymous: highest(pids, |pid| memory(pid, "RssAnon"))?,
        })
    }

    /// The percent of a core that the busiest process has used in the window since `earlier`.
    fn share_since(&self, earlier: &Self) -> f64 {
        let used = self.seconds.iter().zip(&earlier.seconds).map(|(now, then)| now - then);
        100.0 * used.fold(0.0, f64::max) / WINDOW.as_secs_f64()
    }
}

/// With the threads that have ended.
fn processor_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

impl<'a> Cluster<'a> {
    fn found(lab: &'a Lab, size: u8) -> Result<Self> {
        let nodes: Vec<_> = lab.masters().take(size.into()).collect();
        wardens::found(lab, &nodes, 3, |_| {})?;
        let mut members = vec![];
        for member in nodes[0].status()?.members {
            let node = lab.node_of(&member)?;
            // What a node's own backup leaves in memory counts too.
            node.await_status("its own backup", |status| status.maintenance.last_local_backup.is_some())?;
            members.push(node.member_pid()?.context("no member")?);
        }
        Ok(Self { etcd: Bystander::new(lab)?, wardens: warden_pids(&nodes)?, nodes, members })
    }

    fn sample(&self) -> Result<Sample> {
        Ok(Sample {
            revision: self.etcd.call(self.nodes[0], async |client| client.revision().await)?,
            lines: self.nodes.iter().map(|node| node.log().lines().count()).sum(),
            members: Usage::of(&self.members)?,
            wardens: Usage::of(&self.wardens)?,
        })
    }
}

pub fn measure(version: &str, minutes: u16) -> Result<Table> {
    let mut labs = [crate::lab(version)?, crate::lab(version)?];
    labs[1].add_masters(SIZES[1]);
    let clusters =
        labs.iter().zip(SIZES).map(|(lab, size)| Cluster::found(lab, size)).collect::<Result<Vec<_>>>()?;
    let sample_after = |pause| {
        sleep(pause);
        clusters.iter().map(Cluster::sample).collect::<Result<Vec<_>>>()
    };
    let between = Duration::from_mins(minutes.into()).saturating_sub(WINDOW * 2);
    let samples =
        [sample_after(CONNECTED * 2)?, sample_after(WINDOW)?, sample_after(between)?, sample_after(WINDOW)?];
    let of_size = |(index, size)| rows(size, minutes, samples.each_ref().map(|all| &all[index]));
    Ok(Table::new(labs[0].version, 1, SIZES.into_iter().enumerate().flat_map(of_size).collect()))
}

fn rows(size: u8, minutes: u16, [first, second, third, last]: [&Sample; 4]) -> Vec<Row> {
    let row = |what: &str, unit, target, floor: Option<f64>, wardens| {
        let mut row = Row::new(&format!("{size} nodes{what}"), unit, target);
        (row.floor, row.wardens) = (floor.into_iter().collect(), vec![wardens]);
        row
    };
    let mut rows = vec![];
    for (when, from, to) in
        [(", at first", first, second), (&format!(", after {minutes} minutes"), third, last)]
    {
        let Sample { members, wardens, .. } = to;
        let shares = (members.share_since(&from.members), wardens.share_since(&from.wardens));
        rows.extend([
            row(&format!("{when}: resident"), "MiB", Under(24.0), Some(members.resident), wardens.resident),
            row(
                &format!("{when}: of that, not files"),
                "MiB",
                Target::None,
                Some(members.anonymous),
                wardens.anonymous,
            ),
            row(&format!("{when}: share of a core"), "%", Under(0.3), Some(shares.0), shares.1),
        ]);
    }
    rows.push(row(": etcd revisions", "", Zero, None, (last.revision - first.revision) as f64));
    rows.push(row(": log lines", "", Zero, None, (last.lines - first.lines) as f64));
    rows
}
