//! Edits of the spec that restart members, and those restarts as the wardens' logs tell them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::Lab;

use crate::fault::{Fault, Turn, ask_for_size, lasting};
use crate::record::{Effect, HOSTS, Host, Time};
use crate::stalls::RECOVERY;
use crate::support::releases::publish;
use crate::support::{path_in, proposal, variable};
use crate::{FIRST_SIZE, REPLACE_AFTER, Rig};

const NEWEST_MINOR: u32 = 7;
const LOWEST_DOWNGRADE: u32 = 5;
/// What a warden logs as it takes its member out of service, what it logs as that ends, and how much later at most.
const BY_CHOICE: [(&str, &str, Time); 2] = [
    ("stopping this node's member", "starting this node's member", Time::MAX),
    ("defragmenting this node's member", "the defragmentation took", RECOVERY),
];

/// The flags with which a host fetches each etcd but the one that the run begins on, from a folder.
pub fn flags_to_fetch(lab: &Lab) -> Result<[String; 4]> {
    let (folder, sums) = (path_in(lab, "releases"), path_in(lab, "SHA256SUMS"));
    let others =
        (lab.version.minor.min(LOWEST_DOWNGRADE)..=NEWEST_MINOR).filter(|it| *it != lab.version.minor);
    let pins =
        others.map(|minor| publish(folder.as_ref(), &format!("3.{minor}"))?.context("an etcd is missing"));
    std::fs::write(&sums, pins.collect::<Result<String>>()?)?;
    Ok(["--etcd-source".into(), folder, "--etcd-sha256sums".into(), sums])
}

/// A new setting, on the oldest or the newest version that a member runs, or on the next either way.
/// The first two take back an upgrade and a downgrade.
pub fn roll_out(turn: &mut Turn) -> Result<Option<Fault>> {
    let (lab, Some(&size)) = (&turn.rig.lab, turn.sizes.last()) else { return Ok(None) };
    let status = turn.can_ask().then(|| lab.node(turn.host).status().ok()).flatten();
    let minors: Vec<_> =
        status.iter().flat_map(|it| &it.members).filter_map(|it| Some(it.version?.minor)).collect();
    let (Some(&oldest), Some(&newest)) = (minors.iter().min(), minors.iter().max()) else { return Ok(None) };
    let minor = match turn.rng.u8(..6) {
        0 | 1 => NEWEST_MINOR.min(oldest + 1),
        2 | 3 if newest > LOWEST_DOWNGRADE => newest - 1,
        4 => newest,
        _ => oldest,
    };
    let file = proposal(lab, size, &format!("3.{minor}"), |spec| {
        spec.healing.replace_after = Some(REPLACE_AFTER);
        spec.backup = Some(crate::last_day::backup(lab));
        spec.transport = crate::transport::in_spec();
        spec.pod.etcd_env = vec![variable("GOGC", turn.rng.u32(100..1000))];
    })?;
    let what = format!("roll out a setting on 3.{minor}");
    ask_for_size(turn, size, &what, &["apply", "-f", &file])
}

/// Every node's file loses its last fields for a while.
pub fn cut_spec_file(turn: &mut Turn) -> Result<Option<Fault>> {
    turn.rig.lab.write_spec(|spec| spec.size = FIRST_SIZE)?;
    lasting("cut the spec file".into(), vec![Effect::CutFile], |rig| {
        for log in HOSTS.map(|host| rig.lab.node(host).log()) {
            let mut in_force =
                log.lines().filter_map(|line| line.split_once(" is in force")?.1.split_once("new="));
            ensure!(in_force.all(|(_, spec)| spec.contains("replaceAfter")), "the spec has lost a field");
        }
        crate::write_spec(&rig.lab)
    })
}

/// From each stop by choice until the next start, and each defragmentation, in which a member serves nobody either.
pub fn restarts(rig: &Rig) -> Vec<(Host, Range<Time>)> {
    let mut restarts = vec![];
    for host in HOSTS {
        let log = rig.lab.node(host).log();
        let time = |line: &str| Some(rig.watcher.time_of_day(line.split_once(' ')?.0.parse().ok()?));
        let lines: Vec<_> = log.lines().filter_map(|line| Some((time(line)?, line))).collect();
        for (begins, ends, limit) in BY_CHOICE {
            for (stop, _) in lines.iter().filter(|(_, line)| line.contains(begins)) {
                let start =
                    lines.iter().find(|(at, line)| at > stop && *at - *stop < limit && line.contains(ends));
                restarts.push((host, *stop..start.map_or(*stop + RECOVERY, |(at, _)| *at)));
            }
        }
    }
    restarts
}
