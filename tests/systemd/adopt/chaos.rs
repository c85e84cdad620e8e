//! `adopt` and `release` among random faults. `scripts/chaos --adopt` sets the length and the seed.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use etcd_warden::lab::until;
use fastrand::Rng;
use strum::VariantArray;

use super::steps::{STANDALONE, identity, records};
use crate::debian::start_debian;
use crate::host::{Host, MEMBER, WARDEN};
use crate::site::{Site, ip, on_hosts};
use crate::support::setting;

/// In milliseconds. A command takes about this long, so a fault may meet any of its steps.
const LATEST_FAULT: u64 = 3000;
const LONGEST_FAULT: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
enum Fault {
    KillCommand,
    KillWarden,
    KillMember,
    PowerOff,
    Partition,
}

/// A command that moves a host's member, and that a person repeats until it succeeds.
struct Move<'a> {
    host: &'a Host,
    verb: &'static str,
    command: Child,
}

#[test]
fn faults_amid_adoptions_and_releases_cost_no_write_and_no_member() -> Result<()> {
    on_hosts::<3>(&setting("CHAOS_ETCD", "3.6".to_owned())?, |site, hosts| {
        let mut rng = Rng::with_seed(setting("CHAOS_SEED", 1)?);
        let end = Instant::now() + Duration::from_mins(setting("CHAOS_MINUTES", 0)?);
        let writer = start_debian(site)?;
        let identities = || hosts.iter().map(|host| identity(site, host)).collect::<Result<Vec<_>>>();
        let (before, mut counts) = (identities()?, BTreeMap::<String, usize>::new());
        while counts.is_empty() || Instant::now() < end {
            let mut faults = Fault::VARIANTS.to_vec();
            rng.shuffle(&mut faults);
            for fault in faults {
                let verbs = round(site, fault, &mut rng)?;
                for kind in verbs.into_iter().map(String::from).chain([format!("{fault:?}")]) {
                    *counts.entry(kind).or_default() += 1;
                }
                ensure!(identities()? == before, "a member or the cluster has another ID");
            }
        }
        let tally = writer.finish()?;
        let (acknowledged, lost, gap) = (tally.acknowledged, tally.lost, tally.longest_gap());
        site.step(&format!(
            "{counts:?}; {acknowledged} writes acknowledged, {lost} lost; longest gap {gap:.1?}"
        ));
        tally.check()
    })
}

/// Moves one or two members at once, with one fault on the way. Returns the commands.
fn round(site: &Site, fault: Fault, rng: &mut Rng) -> Result<Vec<&'static str>> {
    let mut hosts = Vec::from_iter(&site.hosts);
    rng.shuffle(&mut hosts);
    let moving = hosts.iter().take(rng.usize(1..=2));
    let mut moves = moving.map(|host| Move::begin(host, next_verb(host))).collect::<Result<Vec<_>>>()?;
    let victim = hosts[if fault == Fault::KillCommand { 0 } else { rng.usize(..hosts.len()) }];
    let plan = Vec::from_iter(moves.iter().map(|it| format!("{} {}", it.verb, it.host.name)));
    site.step(&format!("{}; {fault:?} on {}", plan.join(" and "), victim.name));

    watch_for(&hosts, rng.u64(..LATEST_FAULT))?;
    fault.inject(victim)?;
    hosts.retain(|host| !fault.fells_member() || host.name != victim.name);
    watch_for(&hosts, rng.u64(..LONGEST_FAULT))?;
    fault.heal(victim)?;

    let mut two_were_down = Ok(());
    until("the commands to succeed", || {
        two_were_down = require_one_down_at_most(&hosts);
        let pending = moves.iter_mut().map(Move::is_pending).collect::<Result<Vec<_>>>()?;
        Ok(two_were_down.is_err() || !pending.contains(&true))
    })?;
    two_were_down?;
    moves.iter().try_for_each(Move::check)?;
    await_calm(site)?;
    Ok(moves.iter().map(|it| it.verb).collect())
}

fn is_adopted(host: &Host) -> bool {
    host.pid(MEMBER).is_ok()
}

fn next_verb(host: &Host) -> &'static str {
    if is_adopted(host) { "release" } else { "adopt" }
}

fn watch_for(hosts: &[&Host], milliseconds: u64) -> Result<()> {
    let end = Instant::now() + Duration::from_millis(milliseconds);
    while Instant::now() < end {
        require_one_down_at_most(hosts)?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn require_one_down_at_most(hosts: &[&Host]) -> Result<()> {
    let is_down = |host: &&Host| TcpStream::connect((&*host.address, 2380)).is_err();
    let down = Vec::from_iter(hosts.iter().copied().filter(is_down));
    // The first may have come back before the second went.
    ensure!(down.len() < 2 || !is_down(&down[0]), "{} and {} are both stopped", down[0].name, down[1].name);
    Ok(())
}

/// Every warden is content, and with no warden left nothing of theirs is in etcd.
fn await_calm(site: &Site) -> Result<()> {
    site.hosts.iter().try_for_each(|host| identity(site, host).map(drop))?;
    let adopted = Vec::from_iter(site.hosts.iter().filter(|host| is_adopted(host)));
    adopted.iter().try_for_each(|host| host.await_ready(site.hosts.len()).map(drop))?;
    ensure!(!adopted.is_empty() || records(site)? == 0, "records are left");
    Ok(())
}

impl Fault {
    fn fells_member(self) -> bool {
        matches!(self, Self::KillMember | Self::PowerOff | Self::Partition)
    }

    fn inject(self, host: &Host) -> Result<()> {
        // The victim may have ended, or never have begun.
        let kill = |script: &str| host.sh(&format!("{script} || true")).map(drop);
        match self {
            Self::KillCommand => kill("kill -KILL $(cat /run/command.pid)"),
            Self::KillWarden => kill(&format!("systemctl kill --signal=KILL {WARDEN}")),
            Self::KillMember => kill(&format!("systemctl kill --signal=KILL etcd {MEMBER} {STANDALONE}")),
            Self::PowerOff => host.cut_power(),
            Self::Partition => ip(&format!("link set {} nomaster", host.name)).map(drop),
        }
    }

    fn heal(self, host: &Host) -> Result<()> {
        match self {
            Self::KillCommand | Self::KillWarden | Self::KillMember => Ok(()),
            Self::PowerOff => host.boot(),
            Self::Partition => ip(&format!("link set {} master switch", host.name)).map(drop),
        }
    }
}

impl<'a> Move<'a> {
    fn begin(host: &'a Host, verb: &'static str) -> Result<Self> {
        let without = if verb == "adopt" { "--without ExecStartPre" } else { "" };
        let script = format!("echo $$ >/run/command.pid; exec etcd-warden {verb} {without} >/root/said 2>&1");
        Ok(Self { host, verb, command: host.command(&script).stderr(Stdio::null()).spawn()? })
    }

    /// Gives the command again if it has failed.
    fn is_pending(&mut self) -> Result<bool> {
        let Some(status) = self.command.try_wait()? else { return Ok(true) };
        if !status.success() {
            let said = self.host.sh("tail -n 3 /root/said")?;
            println!("        {} on {}: {status}: {}", self.verb, self.host.name, said.replace('\n', " / "));
            *self = Self::begin(self.host, self.verb)?;
        }
        Ok(!status.success())
    }

    fn check(&self) -> Result<()> {
        let unit = if self.verb == "adopt" { MEMBER } else { STANDALONE };
        until(&format!("{} to run only {unit}", self.host.name), || self.host.runs_only(unit))?;
        self.host.sh(&format!("systemctl enable --now {WARDEN}")).map(drop)
    }
}
