//! What continuous backup takes from a busy etcd, how far behind it is, and how fast its deltas are replayed.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_warden::lab::{Backup, Lab, Node, block_on, until};

use crate::bystander::seconds;
use crate::report::Target::{AtLeast, AtLeastTimes, Times, Under};
use crate::report::{Row, Table};
use crate::support::chains::{await_saved, continuous, entries};
use crate::support::{output, power_off, proposal};
use crate::{load, wardens};

const WINDOW: Duration = Duration::from_secs(2);
const WINDOWS: u8 = 4;
const WRITERS: usize = 48;
/// The revisions of the short history. The long one has ten times as many.
const HISTORY: i64 = 30_000;

pub fn measure(version: &str, runs: u8) -> Result<Table> {
    let mut rows = vec![throughput(version, runs)?];
    rows.extend(lag(version, runs)?);
    rows.extend(replay(version, runs)?);
    Ok(Table::new(crate::lab(version)?.version, runs, rows))
}

fn set(lab: &Lab, node: &Node, backup: Backup) -> Result<()> {
    let (version, is_on) = (format!("3.{}", lab.version.minor), backup.continuous);
    let file = proposal(lab, 3, &version, |spec| spec.backup = Some(backup))?;
    node.command(&["apply", "-f", &file, "--wait"])?;
    if is_on { await_saved(lab, node).map(drop) } else { Ok(()) }
}

fn write(lab: &Lab, nodes: &[&Node], writers: usize, window: Duration) -> Result<f64> {
    block_on(async { load::throughput(&load::clients(lab, nodes).await?, writers, window).await })
}

/// Turn about on one cluster. The stream has caught up before each of its windows.
fn throughput(version: &str, runs: u8) -> Result<Row> {
    let lab = crate::lab(version)?;
    let (nodes, on) = ([1, 2, 3].map(|number| lab.node(number)), continuous(&lab.dir().join("backups")));
    wardens::found(&lab, &nodes, 3, |spec| spec.backup = Some(on.clone()))?;
    nodes.iter().try_for_each(|node| {
        node.await_status("its own backup", |it| it.maintenance.last_local_backup.is_some()).map(drop)
    })?;
    let mut row = Row::new("writes each second, with continuous backup and without", "", AtLeastTimes(0.95));
    for _ in 0..runs {
        let mut rates = [0.0; 2];
        for _ in 0..WINDOWS {
            for (rate, continuous) in rates.iter_mut().zip([false, true]) {
                set(&lab, nodes[0], Backup { continuous, ..on.clone() })?;
                *rate += write(&lab, &nodes, WRITERS, WINDOW)? / f64::from(WINDOWS);
            }
        }
        row.floor.push(rates[0]);
        row.wardens.push(rates[1]);
    }
    Ok(row)
}

/// The longest that an acknowledged write was in no delta, from the start of `harm` until the stream has caught up.
fn longest_lag(lab: &Lab, witness: &Node, folder: &Path, harm: impl FnOnce() -> Result<()>) -> Result<f64> {
    let done = AtomicBool::new(false);
    let watch = async {
        let (client, mut unsaved, mut longest) =
            (lab.client(&lab.client_url(witness)).await?, vec![], Duration::ZERO);
        while !done.load(Ordering::Relaxed) {
            let written = client.put("/beat", Duration::from_millis(100)).await;
            unsaved.extend(written.map(|(_, revision)| (revision, Instant::now())));
            longest = unsaved.first().map_or(longest, |(_, at)| longest.max(at.elapsed()));
            let saved = entries(folder, "delta").pop().map_or(0, |(_, last, _)| last);
            unsaved.retain(|(revision, _)| *revision > saved);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(longest.as_secs_f64())
    };
    std::thread::scope(|scope| {
        let watching = scope.spawn(|| block_on(watch));
        // The harm falls anywhere between two deltas, and between two renewals of the lease.
        std::thread::sleep(WINDOW + Duration::from_millis(fastrand::u64(..1000)));
        let outcome = harm().and_then(|()| until("the stream", || await_saved(lab, witness).map(|_| true)));
        done.store(true, Ordering::Relaxed);
        outcome.and(watching.join().ok().context("the writer panicked")?)
    })
}

fn lag(version: &str, runs: u8) -> Result<[Row; 4]> {
    let lab = crate::lab(version)?;
    let (nodes, folder) = ([1, 2, 3].map(|number| lab.node(number)), lab.dir().join("backups"));
    wardens::found(&lab, &nodes, 3, |spec| spec.backup = Some(continuous(&folder)))?;
    let mut rows = [
        "in calm",
        "the leader's member is killed",
        "the coordinator is killed",
        "the coordinator's node loses power",
    ]
    .map(|when| Row::new(&format!("longest unsaved write: {when}"), "s", Under(5.0)));
    for _ in 0..runs {
        for (case, row) in rows.iter_mut().enumerate() {
            wardens::settle(&nodes, 3).and_then(|()| await_saved(&lab, nodes[0]))?;
            let status = nodes[0].await_status("a coordinator", |it| it.coordinator.is_some())?;
            let victim = match case {
                1 => lab.node_of(status.members.iter().find(|it| it.leader).context("no leader")?)?,
                _ => lab.node_named(&status.coordinator.unwrap_or_default())?,
            };
            let witness = nodes.into_iter().find(|node| node.name != victim.name).context("no other node")?;
            let harm = || match case {
                0 => Ok(()),
                1 => victim.kill_member(),
                2 => victim.kill(),
                _ => power_off(&[victim]),
            };
            row.wardens.push(longest_lag(&lab, witness, &folder, harm)?);
            if victim.warden_pid().is_none() {
                victim.start()?;
                victim.await_ready(3)?;
            }
        }
    }
    Ok(rows)
}

fn replay(version: &str, runs: u8) -> Result<[Row; 2]> {
    let lab = crate::lab(version)?;
    let (node, folder) = (lab.node(1), lab.dir().join("backups"));
    let backup = Backup { compression: Some("zstd".into()), ..continuous(&folder) };
    wardens::found(&lab, &[node], 1, |spec| spec.backup = Some(backup.clone()))?;
    let first = await_saved(&lab, node)?;
    until("a long history", || {
        write(&lab, &[node], 200, WINDOW).and_then(|_| Ok(await_saved(&lab, node)? >= first + 10 * HISTORY))
    })?;
    power_off(&[node])?;
    // The whole command is timed: it also reads the replayed snapshot back.
    let time = |revisions: i64| {
        let mut extract = Command::new(lab.warden_program());
        extract.args([
            "backup",
            "extract",
            "--prefix=/load/0",
            "--to-revision",
            &(first + revisions).to_string(),
        ]);
        seconds(|| output(extract.arg(&folder)).map(drop))
    };
    let mut speed = Row::new("revisions replayed each second", "", AtLeast(20_000.0));
    let mut growth =
        Row::new("replay of 300,000 revisions, beside ten times that of 30,000", "s", Times(1.1));
    for _ in 0..runs {
        let (short, long) = (time(HISTORY)?, time(10 * HISTORY)?);
        speed.wardens.push(HISTORY as f64 / short);
        growth.floor.push(10.0 * short);
        growth.wardens.push(long);
    }
    Ok([speed, growth])
}
