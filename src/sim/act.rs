//! A warden's pass, and what its steps do to the model.

use std::sync::Arc;
use std::time::Duration;

use super::event::{Ending, LocalFault};
use super::host::{Disk, Host, Phase};
use super::machine::{Log, Machine, Replica};
use super::maintenance::is_periodic;
use super::state::{Flight, Sim};
use super::{Checked, require, tally};
use crate::etcd;
use crate::model::*;
use crate::plan::*;

impl Sim {
    pub fn read(&mut self, host: usize) {
        if let Some(machine) = self.quorum_read(host).cloned() {
            self.set_phase(host, Phase::Read(machine));
        }
    }

    /// Observes and plans. Returns whether there is a step to take.
    pub fn decide(&mut self, host: usize) -> Checked<bool> {
        let read =
            if let Phase::Read(machine) = self.set_phase(host, Phase::Idle) { Some(machine) } else { None };
        let mut world = self.observe(host, read.as_ref());
        self.tick(host, &mut world, Duration::ZERO);
        let full = plan(&world);
        tally::note_waits(&full);
        recovery::conflicts(&world).for_each(|conflict| tally::note_wait(&conflict));
        self.check_plan(host, &world, &full)?;
        // Like the real loop, it starts a member from disk without regard to the cluster, but not to later
        // epochs.
        let at = &self.hosts[host];
        let is_due = at.process.is_none() && !at.has_just_launched();
        let unobserved =
            || World { recovery_view: world.recovery_view.clone(), ..self.observe_locally(host) };
        let from_disk = is_due.then(|| plan(&unobserved())).inspect(tally::note_waits);
        // A real warden backs off from a start that fails, and takes its other steps meanwhile.
        let backs_off =
            |step: &&Step| at.process.is_none() && at.has_just_launched() && matches!(step, Step::Launch(_));
        let open = full.steps().filter(|step| self.periodic || !is_periodic(step));
        let in_turn = || open.min_by_key(backs_off).cloned();
        let step = from_disk.and_then(|plan| plan.member?.ok()).or_else(in_turn);
        self.warden(host).just_launched = matches!(step, Some(Step::Launch(_)));
        let Some(step) = step else { return Ok(false) };
        self.check_step(host, &world, &step)?;
        Self::check_not_forged(&step)?;
        self.check_switch(&world, &step)?;
        self.check_downgrade(&world, &step)?;
        self.set_phase(host, Phase::Decided { step: Arc::new(step), seen: revisions(&world) });
        Ok(true)
    }

    /// Advances the warden's clocks and jobs, and takes its local steps.
    pub fn tick(&mut self, host: usize, world: &mut World, elapsed: Duration) {
        self.act_locally(host, world);
        world.clocks = Clocks::advanced(world, elapsed);
        world.jobs = Jobs::advanced(world, elapsed);
        self.warden(host).keep_clocks_and_jobs(world);
    }

    fn set_phase(&mut self, host: usize, phase: Phase) -> Phase {
        let warden = self.warden(host);
        warden.has_slept = false;
        std::mem::replace(&mut warden.phase, phase)
    }

    /// Carries out the step that the warden has decided on. Returns whether it had any effect.
    pub fn act(&mut self, host: usize, ending: Ending) -> Checked<bool> {
        let Phase::Decided { step, seen } = self.set_phase(host, Phase::Idle) else { return Ok(false) };
        let acted = self.carry_out(host, &step, seen, ending)?;
        if ending == Ending::Crash {
            self.hosts[host].warden = None;
        }
        Ok(acted)
    }

    pub fn launch(&mut self, host: usize, launch: &Launch) -> Checked {
        if *launch == Launch::Restart {
            self.stop_gracefully(host);
        }
        let at = &self.hosts[host];
        let (Some(own), Some(known)) = (&at.node_state.member, &at.node_state.cluster) else {
            return Err("a launch with no member".into());
        };
        let (id, cluster, settings) = (own.id, known.id, own.settings.clone());
        if self.exits_at_once(at, &settings) {
            self.warden(host).failed_on = Some(settings);
            return Ok(());
        }
        match (launch, &at.disk) {
            _ if at.unreadable || at.process.is_some() || at.has(LocalFault::CrashLoop) => return Ok(()),
            (Launch::Empty(members), Disk::Empty) => {
                // etcd refuses to join with a member list that is not its peers'.
                let peers = self.hosts.iter().filter(|peer| at.reaches(peer) && peer.process.is_some());
                if !peers.filter_map(Host::applied).any(|it| peer_urls(&it.members).eq(peer_urls(members))) {
                    return Ok(());
                }
                if self.quorate_tip().is_some_and(|tip| tip.downgrade.is_some()) {
                    return Ok(());
                }
                self.check_empty_start(id)?;
                if !self.has_quorum() {
                    self.past.started_without_quorum.insert(id);
                }
                let (log, applied, applied_before) = (Log::default(), None, None);
                self.hosts[host].disk =
                    Disk::Holds(Replica { cluster, id, stored: 0, log, applied, applied_before });
            }
            (_, Disk::Holds(replica)) => {
                let tip =
                    self.tip.get_or_insert_with(|| replica.applied.clone().expect("a founder has data"));
                let is_known =
                    tip.cluster == replica.cluster || self.past.epochs.superseded.contains(&replica.cluster);
                require(is_known, || {
                    format!("a second cluster: {} beside {}", replica.cluster, tip.cluster)
                })?;
            }
            _ => return Ok(()),
        }
        self.start_process(host, cluster, Some(settings))
    }

    /// Stops the member as SIGTERM does: a leader first hands over to whichever voter is there.
    pub fn stop_gracefully(&mut self, host: usize) {
        let own = self.hosts[host].running().map(|(replica, _)| replica.id);
        if let Some(via) = self.leader.filter(|leader| Some(*leader) == own && self.has_quorum()) {
            let mut heirs = self.connected().into_iter().filter(|to| *to != via);
            heirs.any(|to| self.land(&Call::MoveLeader { via, to }, true));
        }
        self.end_process(host);
    }

    pub fn end_process(&mut self, host: usize) {
        let own = self.hosts[host].running().map(|(replica, _)| replica.id);
        self.leader.take_if(|leader| Some(*leader) == own);
        self.hosts[host].end_process();
    }

    /// Models `--force-new-cluster`: etcd drops what it does not know to be committed, and all other members.
    pub fn force_alone(&mut self, host: usize) -> Checked {
        self.end_process(host);
        let (Some(tip), Some(id)) = (&self.tip, self.hosts[host].data_id()) else { return Ok(()) };
        let Some(applied) = self.hosts[host].applied().filter(|it| it.cluster == tip.cluster) else {
            return Ok(());
        };
        let (held, all) = (applied.index, tip.index);
        require(held == all, || {
            format!("acknowledged writes are lost: {id} is forced alone with {held} of {all} entries")
        })?;
        let mut alone = applied.next();
        alone.members.retain(|member| member.id == id);
        let alone = Arc::new(alone);
        self.log.index += 1;
        self.hosts[host].disk = Disk::Holds(Replica { log: self.log, ..Replica::of(&alone, id) });
        (self.tip, self.leader) = (Some(alone), None);
        Ok(())
    }

    /// Commits a change of the records, unless `change` refuses. Returns whether it did.
    pub fn write(&mut self, host: usize, change: impl FnOnce(&mut Machine) -> bool) -> bool {
        let Some(tip) = self.quorum_read(host).filter(|tip| tip.alarm.is_none()) else { return false };
        let mut next = tip.next();
        let is_made = change(&mut next);
        if is_made {
            self.commit(next);
        }
        is_made
    }

    /// Sends a call to etcd. Returns what the caller hears, and whether the call took effect at once.
    pub fn call(&mut self, host: usize, call: &Call, ending: Ending) -> (Result<(), etcd::Error>, bool) {
        let via = self.host_running(call.via()).filter(|via| self.hosts[host].reaches(via));
        let arrives = via.is_some_and(|via| self.is_in_sync(via)) && self.has_quorum();
        let timeout = Err(etcd::Error::Timeout(Duration::ZERO));
        match ending {
            _ if via.is_none() => (Err(etcd::Error::ConnectionRefused), false),
            Ending::Clean if arrives => match self.land(call, false) {
                true => (Ok(()), true),
                false => (Err(etcd::Error::Refused("unhealthy cluster".into())), false),
            },
            Ending::ReplyLost if arrives => (timeout, self.land(call, false)),
            _ => {
                // What etcd has proposed comes before the restarts that would make a downgrade senseless.
                let is_checked_late = matches!(call, Call::Add { .. } | Call::EnableDowngrade { .. });
                let admitted = arrives && !is_checked_late && self.admits(call);
                self.in_flight.push(Flight { call: call.clone(), admitted, age: Duration::ZERO });
                (timeout, false)
            }
        }
    }
}

impl Host {
    /// Stops the member, and sets its data aside if asked to. Returns whether that worked.
    pub fn retire(&mut self, sets_aside: bool) -> bool {
        self.end_process();
        if sets_aside && !self.unreadable {
            (self.disk, self.standalone) = (Disk::Empty, None);
        }
        !(sets_aside && self.unreadable)
    }

    pub fn found(&mut self, name: &str, site: &Site) {
        let machine = Arc::new(Machine::founded(ClusterId(self.runs), [(name.into(), site)].into_iter()));
        self.disk = Disk::Holds(Replica::of(&machine, machine.members[0].id));
    }
}

fn peer_urls(members: &[Arc<Entry>]) -> impl Iterator<Item = &Vec<String>> {
    members.iter().map(|member| &member.peer_urls)
}

pub fn revisions(world: &World) -> Revisions {
    let records = world.cluster_view.any().and_then(|view| view.records.as_ref().ok());
    records.map(|records| records.revisions).unwrap_or_default()
}
