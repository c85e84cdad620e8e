//! Disks that are wiped, damaged, cloned, full or missing.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use etcd_warden::lab::{Lab, block_on, until};

use crate::client::connect;
use crate::fault::{Fault, Turn, lasting, passing};
use crate::record::{Effect, HOSTS, Host};
use crate::support::power_off;
use crate::{Rig, rotation};

const STARTING: &str = "starting this node's member";
/// In the state directory, while it stands in for the data directory.
const BLANK: &str = "blank";

/// The `--wal-dir` of the two hosts that have one. It outlasts the loss of their other disk.
pub fn wal_dir(lab: &Lab, host: Host) -> Option<PathBuf> {
    [1, 4].contains(&host).then(|| lab.dir().join(format!("wal-{host}")))
}

/// The disk of the write-ahead log is changed for a blank one while the host is off.
pub fn wipe_log(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    // One of two is refilled only if its data is gone too.
    let can_heal = |it: &Effect| matches!(it, Effect::Lost(_)) && turn.is_attended(host);
    let dir = wal_dir(&turn.rig.lab, host).filter(|dir| dir.exists());
    let Some((dir, effect)) = dir.zip(turn.wipe_effect().filter(can_heal)) else { return Ok(None) };
    power_off(&[node])?;
    fs::remove_dir_all(dir)?;
    let effects = vec![effect, Effect::Unattended(host), Effect::Dead(host)];
    lasting(format!("wipe the log of {host}"), effects, move |rig| rig.lab.node(host).start())
}

pub fn wipe_data(turn: &mut Turn) -> Result<Option<Fault>> {
    let node = turn.rig.lab.node(turn.host);
    let is_at_hand = node.state_dir().join("data/member").exists() && !node.state_dir().join(BLANK).exists();
    let Some(effect) = turn.wipe_effect().filter(|_| is_at_hand) else { return Ok(None) };
    node.wipe_data()?;
    passing(format!("wipe the data of {}", turn.host), vec![effect])
}

/// A reimaged host: its warden's state goes too.
pub fn wipe_host(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    // One of two cannot be refilled by a member that does not trust its CA yet.
    let can_return = |effect: &Effect| matches!(effect, Effect::Lost(_)) || !rotation::is_under_way(turn.rig);
    let effect = turn.wipe_effect().filter(|it| turn.is_attended(host) && can_return(it));
    let Some(effect) = effect else { return Ok(None) };
    power_off(&[node])?;
    // Moved and not deleted, for the sake of the member's log.
    let aside = node.state_dir().with_extension(format!("until-{}", turn.rig.watcher.now().as_millis()));
    fs::rename(node.state_dir(), &aside)?;
    fs::remove_dir_all(aside.join("data")).ok();
    let effects = vec![effect, Effect::Unattended(host)];
    lasting(format!("wipe all of host {host}"), effects, move |rig| rig.lab.node(host).start())
}

/// The file is cut short while the host is off.
pub fn damage_database(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    let database = node.state_dir().join("data/member/snap/db");
    // One of two is refilled only if its directory is empty.
    let can_heal = |it: &Effect| matches!(it, Effect::Lost(_)) && turn.is_attended(host) && database.exists();
    let Some(effect) = turn.wipe_effect().filter(can_heal) else { return Ok(None) };
    power_off(&[node])?;
    fs::File::options().write(true).open(database).and_then(|file| file.set_len(3 << 12)).ok();
    let effects = vec![effect, Effect::Unattended(host), Effect::Dead(host)];
    lasting(format!("damage the database of {host}"), effects, move |rig| rig.lab.node(host).start())
}

/// A host with no member boots from a copy of the victim's disk.
pub fn clone_disk(turn: &mut Turn) -> Result<Option<Fault>> {
    if turn.sizes.contains(&HOSTS.len()) || !turn.calm_down()? {
        return Ok(None);
    }
    let (lab, host) = (&turn.rig.lab, turn.host);
    let spare = HOSTS.into_iter().find(|other| turn.view.voter_on(*other).is_none()).context("no spare")?;
    let clone = lab.node(spare);
    clone.kill()?;
    fs::remove_dir_all(clone.state_dir())?;
    // Files come and go under it, so it may complain.
    let disks = [lab.node(host).state_dir(), clone.state_dir()];
    Command::new("cp").args(["-a", "--sparse=always"]).args(disks).output()?;
    // On a real clone the link would lead to a copy of the log, and here it leads to the original.
    let link = clone.state_dir().join("data/member/wal-dir");
    if let Ok(log) = link.read_link() {
        fs::remove_file(&link)?;
        Command::new("cp")
            .args(["-a", "--sparse=always"])
            .args([log, link.with_file_name("wal")])
            .output()?;
    }
    let said_before = clone.log().len();
    clone.start()?;
    lasting(format!("clone the disk of {host} onto {spare}"), vec![Effect::Unattended(spare)], move |rig| {
        // Once it has moved the copy aside, it is a spare like any other.
        let log = rig.lab.node(spare).log().split_off(said_before);
        let as_clone = log.split("retiring").next().unwrap_or_default();
        ensure!(!as_clone.contains(STARTING), "the clone has started a member");
        Ok(())
    })
}

/// The host boots with an empty directory where its data was.
pub fn miss_mount(turn: &mut Turn) -> Result<Option<Fault>> {
    if !turn.calm_down()? {
        return Ok(None);
    }
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    let [blank, data] = [BLANK, "data"].map(|name| node.state_dir().join(name).display().to_string());
    let script = r#"mount --bind "$0" "$1" && shift && exec "$@""#;
    fs::create_dir(&blank)?;
    let usual = node.setup().wrapper.clone();
    node.setup().wrapper.extend(["unshare", "--mount", "sh", "-c", script, &blank, &data].map(String::from));
    power_off(&[node])?;
    let said_before = node.log().len();
    node.start()?;
    let effects = vec![Effect::Unattended(host), Effect::Dead(host)];
    lasting(format!("boot {host} without its mount"), effects, move |rig| {
        let node = rig.lab.node(host);
        node.kill()?;
        let log = node.log().split_off(said_before);
        ensure!(!log.contains(STARTING), "it has started a member");
        ensure!(!log.contains("directory is empty"), "it was taken for a blank disk");
        node.setup().wrapper = usual;
        fs::remove_dir_all(blank)?;
        node.start()
    })
}

/// etcd raises NOSPACE, and the warden of that member dies.
pub fn run_out_of_space(turn: &mut Turn) -> Result<Option<Fault>> {
    // Before 3.4 the wardens ask for alarms only if the database is large.
    if turn.rig.lab.version.minor < 4 || !turn.calm_down()? {
        return Ok(None);
    }
    let (rig, host) = (turn.rig, turn.host);
    let mut options = AlarmOptions::new();
    options.with_member(turn.view.voter_on(host).context("no voter")?.id);
    alarms(rig, host, AlarmAction::Activate, Some(options))?;
    rig.lab.node(host).kill()?;
    rig.lab.node(host).start()?;
    until("the alarm to be lifted", || Ok(alarms(rig, host, AlarmAction::Get, None)? == 0))?;
    until("a write", || Ok(!rig.watcher.serving().is_empty()))?;
    passing(format!("NOSPACE on {host}"), vec![Effect::Alarm])
}

/// How many the answer lists.
fn alarms(rig: &Rig, host: Host, action: AlarmAction, options: Option<AlarmOptions>) -> Result<usize> {
    block_on(async {
        let mut client = connect(&rig.lab, host).await?;
        Ok(client.alarm(action, AlarmType::Nospace, options).await?.alarms().len())
    })
}
