//! The faults and the operations. A new one is a function here, and a line in `MENU`.

use anyhow::Result;
use fastrand::Rng;
use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::network::{self, Block};
use crate::record::{Effect, HOSTS, Host, Time, View, majority};
use crate::{Rig, commands, disks, rotation, support};

/// `None` if it makes no sense now, or would destroy data that only a minority holds.
type Inject = fn(&mut Turn) -> Result<Option<Fault>>;
type Heal = Box<dyn FnOnce(&Rig) -> Result<()>>;

/// Name, weight, and how to do it.
pub const MENU: &[(&str, usize, Inject)] = &[
    ("resize", 12, resize),
    ("retire node", 3, crate::nodes::retire),
    ("move member", 2, crate::nodes::move_member),
    ("replace member", 3, commands::replace_member),
    ("move leader", 2, commands::move_leader),
    ("defragment", 2, commands::defragment),
    ("drain and reboot", 3, commands::drain_and_reboot),
    ("pause cluster", 3, commands::pause_cluster),
    ("save backup", 1, commands::save_backup),
    ("rollout", 3, crate::rollout::roll_out),
    ("rotate leaves", 2, rotation::rotate_leaves),
    ("rotate CA", 3, rotation::rotate_ca),
    ("move to mutual TLS", 20, crate::transport::begin),
    ("kill warden", 3, kill_warden),
    ("pause warden", 2, pause_warden),
    ("pause gateway", 1, crate::gateway::pause),
    ("kill member", 3, kill_member),
    ("pause member", 2, pause_member),
    ("power off host", 2, |turn| power_off(turn, vec![turn.host])),
    ("power off all", 1, |turn| power_off(turn, HOSTS.into())),
    ("wedge member", 1, wedge_member),
    ("wipe data", 5, disks::wipe_data),
    ("wipe log", 3, disks::wipe_log),
    ("wipe host", 3, disks::wipe_host),
    ("damage database", 3, disks::damage_database),
    ("clone disk", 2, disks::clone_disk),
    ("missing mount", 2, disks::miss_mount),
    ("NOSPACE", 2, disks::run_out_of_space),
    ("cut spec file", 1, crate::rollout::cut_spec_file),
    ("tamper with records", 4, crate::records::tamper),
    ("refuse wardens", 2, crate::auth::refuse_wardens),
    ("partition", 2, |turn| partition(turn, Block::Everything)),
    ("one-way packets", 2, |turn| partition(turn, Block::Packets)),
    ("one-way connections", 2, |turn| partition(turn, Block::Connections)),
];

pub struct Turn<'a> {
    pub rig: &'a Rig,
    pub rng: Rng,
    /// The victim: the leader or the coordinator more often than by chance.
    pub host: Host,
    pub view: View,
    pub began: Time,
    /// Of the faults that are not yet healed.
    pub in_effect: Vec<Effect>,
    /// The size last set, and those asked for since with no answer.
    pub sizes: &'a mut Vec<usize>,
}

pub struct Fault {
    pub what: String,
    pub effects: Vec<Effect>,
    /// `None` if the rest is up to the wardens.
    pub heal: Option<Heal>,
    /// Whether the heal takes a quorum, so that every other fault has to end first.
    pub heals_last: bool,
}

pub fn passing(what: String, effects: Vec<Effect>) -> Result<Option<Fault>> {
    Ok(Some(Fault { what, effects, heal: None, heals_last: false }))
}

pub fn lasting(
    what: String,
    effects: Vec<Effect>,
    heal: impl FnOnce(&Rig) -> Result<()> + 'static,
) -> Result<Option<Fault>> {
    Ok(Some(Fault { what, effects, heal: Some(Box::new(heal)), heals_last: false }))
}

/// The process may have ended meanwhile.
fn signal(pid: u32, signal: Signal) -> Result<()> {
    match support::signal(pid, signal) {
        Err(error) if error.downcast_ref() == Some(&Errno::ESRCH) => Ok(()),
        outcome => outcome,
    }
}

impl Turn<'_> {
    pub fn is_attended(&self, host: Host) -> bool {
        !self.in_effect.contains(&Effect::Unattended(host))
    }

    /// A warden that cannot reach a quorum would only keep the injector waiting.
    pub fn can_ask(&self) -> bool {
        let serving = self.rig.watcher.serving();
        let is_split = self.in_effect.iter().any(|effect| matches!(effect, Effect::Split(_)));
        let can_reach = serving.contains(&self.host) || !is_split;
        !serving.is_empty() && self.is_attended(self.host) && can_reach
    }

    /// For a fault that begins from a steady cluster, at a voter. False while another fault is in effect.
    pub fn calm_down(&mut self) -> Result<bool> {
        let (Some(&size), []) = (self.sizes.last(), &self.in_effect[..]) else { return Ok(false) };
        crate::converge(self.rig, size)?;
        self.view = self.rig.watcher.view()?;
        self.began = self.rig.watcher.now();
        self.host = self.view.voter_on(self.host).map_or(self.view.leader, |voter| voter.host);
        *self.sizes = vec![size];
        Ok(true)
    }

    /// Whether the host has one of two voters, and the other has lost its data. Its restart would take a `recover`.
    fn is_to_refill(&self, host: Host) -> bool {
        let is_empty = |host| !self.rig.lab.node(host).state_dir().join("data/member").exists();
        let [a, b] = self.view.voters[..] else { return false };
        [(a, b), (b, a)].iter().any(|(own, other)| own.host == host && is_empty(other.host))
    }

    /// What wiping the victim would do, if the data is safe without it.
    pub fn wipe_effect(&self) -> Option<Effect> {
        let victim = self.view.members().find(|member| member.host == self.host)?;
        let serving = self.rig.watcher.serving();
        let others = self.view.voters.iter().filter(|voter| voter.host != self.host);
        let healthy = others.filter(|voter| serving.contains(&voter.host)).count();
        let (members, smallest) = (self.view.members().count(), *self.sizes.iter().min()?);
        // A learner may be promoted, or a healthy voter removed, before the wipe takes effect.
        if healthy >= majority(members) && (members >= 4 || smallest >= 3) {
            return Some(Effect::Lost(victim.id));
        }
        // Of exactly two voters either holds everything, and the wiped one comes back under its old ID.
        let is_settled = || self.rig.lab.node(self.host).status().is_ok_and(|status| status.ready);
        let is_pair = *self.sizes == [2] && members == 2 && serving.len() == 2;
        (is_pair && self.in_effect.is_empty() && is_settled()).then_some(Effect::Dead(self.host))
    }
}

fn resize(turn: &mut Turn) -> Result<Option<Fault>> {
    let size = turn.rng.choice([1, 2, 2, 3, 3, 3, 4, 4, 5, 5]).unwrap_or(3);
    if !turn.can_ask() || *turn.sizes == [size] {
        return Ok(None);
    }
    ask_for_size(turn, size, &format!("scale {size}"), &["scale", &size.to_string()])
}

/// Runs a command that sets the size. One that fails may have taken effect all the same.
pub fn ask_for_size(turn: &mut Turn, size: usize, what: &str, command: &[&str]) -> Result<Option<Fault>> {
    let answer = turn.rig.lab.node(turn.host).try_command(&[command, &["--allow-pending"]].concat())?;
    if answer.status.success() {
        *turn.sizes = vec![size];
        return passing(what.into(), vec![]);
    }
    turn.sizes.push(size);
    let error = String::from_utf8_lossy(&answer.stderr);
    let why = error.lines().find(|line| !line.starts_with("warning")).unwrap_or_default();
    passing(format!("{what} on {} fails: {why}", turn.host), vec![])
}

fn kill_warden(turn: &mut Turn) -> Result<Option<Fault>> {
    let host = turn.host;
    if !turn.is_attended(host) {
        return Ok(None);
    }
    turn.rig.lab.node(host).kill()?;
    let effects = vec![Effect::Unattended(host)];
    lasting(format!("kill warden {host}"), effects, move |rig| rig.lab.node(host).start())
}

fn pause_warden(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, pid) = (turn.host, turn.rig.lab.node(turn.host).warden_pid());
    pause(pid.filter(|_| turn.is_attended(host)), format!("pause warden {host}"), Effect::Unattended(host))
}

fn pause_member(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, pid) = (turn.host, turn.rig.lab.node(turn.host).member_pid()?);
    let pid = pid.filter(|_| !turn.in_effect.contains(&Effect::Frozen(host)));
    pause(pid, format!("pause member {host}"), Effect::Frozen(host))
}

fn pause(pid: Option<u32>, what: String, effect: Effect) -> Result<Option<Fault>> {
    let Some(pid) = pid else { return Ok(None) };
    signal(pid, Signal::SIGSTOP)?;
    lasting(what, vec![effect], move |_| signal(pid, Signal::SIGCONT))
}

fn kill_member(turn: &mut Turn) -> Result<Option<Fault>> {
    let node = turn.rig.lab.node(turn.host);
    if node.member_pid()?.is_none() || turn.is_to_refill(turn.host) {
        return Ok(None);
    }
    node.kill_member()?;
    passing(format!("kill member {}", turn.host), vec![Effect::Dead(turn.host)])
}

fn power_off(turn: &mut Turn, mut hosts: Vec<Host>) -> Result<Option<Fault>> {
    if !hosts.iter().all(|host| turn.is_attended(*host) && !turn.is_to_refill(*host)) {
        return Ok(None);
    }
    let what = format!("power off {hosts:?}");
    turn.rng.shuffle(&mut hosts);
    support::power_off(&Vec::from_iter(hosts.iter().map(|host| turn.rig.lab.node(*host))))?;
    let effects = hosts.iter().flat_map(|host| [Effect::Unattended(*host), Effect::Dead(*host)]).collect();
    lasting(what, effects, move |rig| hosts.iter().try_for_each(|host| rig.lab.node(*host).start()))
}

/// The member freezes, under a new warden that has never seen it answer.
fn wedge_member(turn: &mut Turn) -> Result<Option<Fault>> {
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    if !turn.is_attended(host) {
        return Ok(None);
    }
    let Some(frozen) = pause_member(turn)? else { return Ok(None) };
    node.kill()?;
    node.start()?;
    let effects = vec![Effect::Frozen(host), Effect::Unattended(host)];
    Ok(Some(Fault { what: format!("wedge member {host}"), effects, ..frozen }))
}

fn partition(turn: &mut Turn, block: Block) -> Result<Option<Fault>> {
    let companion = turn.rng.choice(HOSTS).filter(|_| turn.rng.bool());
    let (side, rest): (Vec<_>, Vec<_>) =
        HOSTS.into_iter().partition(|host| *host == turn.host || Some(*host) == companion);
    let effect = Effect::Split(side.clone());
    let (from, to) = if turn.rng.bool() { (side, rest) } else { (rest, side) };
    let what = match block {
        Block::Everything => format!("partition {from:?} from {to:?}"),
        Block::Packets => format!("drop packets from {from:?} to {to:?}"),
        Block::Connections => format!("drop connections from {from:?} to {to:?}"),
    };
    let name = format!("cut{}", turn.rig.watcher.now().as_millis());
    network::cut(&name, &from, &to, block)?;
    lasting(what, vec![effect], move |_| network::mend(&name))
}
