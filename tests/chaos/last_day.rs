//! The end of every run: the cluster comes back from the loss of every disk, and then from that of a majority.

use std::fs;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Backup, Lab, until_ok};

use crate::record::HOSTS;
use crate::support::chains::{await_saved, continuous, entries, pairs};
use crate::support::{path_in, power_off};

/// What the run's writers have written.
const WRITTEN: &str = "/written/";

/// Snapshots, pruning and drills are all due many times in a run.
pub fn backup(lab: &Lab) -> Backup {
    let (backup_interval_in_second, drill_interval_in_second) = (Some(20), Some(30));
    Backup { backup_interval_in_second, drill_interval_in_second, ..continuous(&lab.dir().join("backups")) }
}

pub fn destroy_and_restore(lab: &Lab) -> Result<()> {
    let (all, folder) = (HOSTS.map(|host| lab.node(host)), path_in(lab, "backups"));
    let member = all[0].status()?.members.pop().context("no member")?;
    // The run may have upgraded etcd beyond the spec file's version.
    let (node, version) = (lab.node_of(&member)?, member.version.context("no version")?.to_string());
    let (saved, (_, before)) = (await_saved(lab, node)?, pairs(lab, node, WRITTEN)?);
    let logs: Vec<_> = all.iter().map(|node| node.log()).collect();
    let count = |what| logs.iter().map(|log| log.matches(what).count()).sum::<usize>();
    let (passed, failed, gaps) =
        (count("drill passed"), count("drill failed"), entries(folder.as_ref(), "gap").len());
    println!("backups: {passed} drills passed and {failed} failed; {gaps} gaps are on record");
    ensure!(
        count("differs from the cluster's") + count("from the backup") + count("is in the backup") == 0,
        "a drill found a wrong key"
    );

    power_off(&all)?;
    for node in all {
        fs::remove_dir_all(node.state_dir())?;
        node.start()?;
    }
    all.iter().try_for_each(|node| node.await_status("a first status", |_| true).map(drop))?;
    all[0].command(&["restore", &folder, "--confirm", &lab.cluster.name, "--etcd-version", &version])?;
    let (revision, after) = pairs(lab, all[0], WRITTEN)?;
    ensure!(after == before && revision > saved, "{} keys came back, of {}", after.len(), before.len());
    println!("restored after the loss of every disk: {} keys, all as they were", after.len());
    Ok(())
}

pub fn lose_majority_and_recover(lab: &Lab) -> Result<()> {
    let [survivor, lost @ ..] = HOSTS.map(|host| lab.node(host));
    // At any size, the survivor's member is then no majority and cannot have been removed.
    until_ok("a resize", || survivor.command(&["scale", "5"]))?;
    survivor.await_status("three voters", |it| it.members.iter().filter(|it| it.healthy).count() >= 3)?;
    let (_, before) = pairs(lab, survivor, WRITTEN)?;
    power_off(&lost)?;
    survivor.await_status("the loss of quorum", |status| !status.quorum)?;
    let mut recover = vec!["recover", "--confirm", &lab.cluster.name];
    recover.extend(lost.iter().flat_map(|node| ["--assume-down", &node.name]));
    survivor.command(&recover)?;
    ensure!(pairs(lab, survivor, WRITTEN)?.1 == before, "the keys differ after `recover`");
    println!("recovered from one host of five: {} keys, all as they were", before.len());
    Ok(())
}
