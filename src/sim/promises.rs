//! The promises, checked against what is true and not against what a warden believes.

use std::collections::BTreeSet;

use super::event::LocalFault;
use super::exemption::Exemption;
use super::host::{Host, Power};
use super::machine::{Machine, majority};
use super::state::{Flight, Sim, WITH_LEARNERS};
use super::tally::require_unless;
use super::{Checked, require};
use crate::model::*;
use crate::plan::*;

/// Something that changes how many voters there are, or how many are up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    AddVoter(String),
    Promote(MemberId),
    Remove(MemberId),
    Stop(MemberId),
}

fn effect_of_call(call: &Call) -> Option<Effect> {
    match call {
        Call::Add { peer_url, role: Role::Voter, .. } => Some(Effect::AddVoter(peer_url.clone())),
        Call::Promote { member, .. } => Some(Effect::Promote(*member)),
        Call::Remove { member, .. } => Some(Effect::Remove(*member)),
        _ => None,
    }
}

impl Sim {
    /// Checks that a stopped member can start from its disk, and that a voter down brings a step or a wait.
    pub fn check_plan(&self, host: usize, world: &World, full: &Plan) -> Checked {
        let at = &self.hosts[host];
        let is_whole =
            |own: &OwnMember| own.lifecycle == Lifecycle::Established && at.data_id() == Some(own.id);
        let is_stopped = at.process.is_none() && !at.unreadable && !self.is_wedged(at);
        if is_stopped && !at.node_state.recovery.is_under_way() && at.own().is_some_and(is_whole) {
            let alone = self.decision_from_disk(host);
            let starts = matches!(alone, Some(Ok(_) | Err(Wait::BackingOff { .. })));
            require_unless(starts, Exemption::StateTooNew.when(at.has(LocalFault::StateTooNew)), || {
                format!("promise 2: a member cannot start from its disk alone: {alone:?}")
            })?;
        }
        let is_well = world.cluster_view.current().is_some_and(|view| view.voters().all(Member::is_healthy));
        require(is_well || full.cluster.is_some(), || {
            "promise 6: a voter is down, and the warden gives no reason to wait".into()
        })
    }

    /// Checks the promises that bear on a step, as a warden decides on it.
    pub fn check_step(&self, host: usize, world: &World, step: &Step) -> Checked {
        self.check_clone(host, step)?;
        let Some(tip) = &self.tip else { return Ok(()) };
        let at = &self.hosts[host];
        match step {
            Step::Call(call) => {
                check_recorded(world, call).and_then(|()| self.check_handover(world, call))?
            }
            Step::Launch(_) => {
                self.check_launch(host, world)?;
                self.check_maintenance(host, world, step)?;
            }
            Step::Recovery(step) => self.check_recovery_step(host, world, step)?,
            Step::Commit(Commit { state: Some(state), .. }) => {
                self.check_new_removals(host, world, state)?;
                let begun =
                    state.join().filter(|_| world.last_state().is_some_and(|it| it.operation.is_none()));
                let is_open = begun.is_none_or(|join| !state.exclusions.contains_key(&join.node));
                require(is_open, || "a cordoned or retired node is to get a member".into())?;
                let mut outvoted = state.maintenance.divergence.outvoted.iter();
                let is_true = outvoted.all(|id| self.past.diverged == Some(*id));
                require(is_true, || "a member with sound data is outvoted".into())?
            }
            Step::SaveState(NodeState { member: Some(new), .. }) if world.node_state.member.is_none() => {
                let is_written_off =
                    new.lifecycle == Lifecycle::Established && world.local.data == Data::Empty;
                let may_have_run =
                    at.was_reimaged || self.past.has_stored.contains(&new.id) || tip.member(new.id).is_none();
                require(!is_written_off || may_have_run, || {
                    "promise 6: a member that never ran is taken for one that lost its data".into()
                })?;
            }
            Step::Maintenance(_) => self.check_maintenance(host, world, step)?,
            Step::Retire { set_aside_as } => {
                require(!self.is_member(at), || "promise 5: a member is retired while it is one".into())?;
                require(world.cluster_view.current().is_some() || set_aside_as.is_none(), || {
                    "promise 5: data is moved aside with no quorum in sight".into()
                })?;
            }
            _ => {}
        }
        let Some(effect) = self.effect_of(host, step) else { return Ok(()) };
        let tried = world.node_state.probation.as_ref().map(|probation| &probation.other);
        let is_withdrawn = tried.is_some_and(|settings| !settings.has_configuration_of(self.spec()));
        let is_stuck = at
            .running()
            .is_some_and(|(_, it)| !it.serving && (is_withdrawn || it.starting_for >= self.replace_after()));
        let is_put_back = is_stuck
            && *step == Step::Launch(Launch::Restart)
            && world.node_state.probation.as_ref().is_some_and(|it| it.failure.is_some());
        let exemption = Exemption::PutBackAnyway.when(is_put_back);
        self.check_quorum(tip, host, &effect, true)
            .or_else(|broken| require_unless(false, exemption, || broken.0))
    }

    /// Checks the stop of a member for an `adopt` or `release`.
    pub fn check_stop(&self, host: usize) -> Checked {
        let (Some(tip), Some((own, _))) = (&self.tip, self.hosts[host].running()) else { return Ok(()) };
        self.check_quorum(tip, host, &Effect::Stop(own.id), true)?;
        require(self.leader != Some(own.id) || !self.can_hand_over(), || {
            "the leader is stopped without a handover".into()
        })?;
        require(tip.state().is_some_and(|state| state.hold_on(own.id).is_some()), || {
            "promise 3: a member is stopped without the slot".into()
        })
    }

    pub fn check_drain(&self, host: usize) -> Checked {
        let others = self.hosts.iter().filter(|other| other.drained && other.power != Power::Destroyed);
        let is_member = |id| self.members().any(|member| member.id == id);
        let holds_slot = others.filter_map(Host::own).any(|own| is_member(own.id));
        match (&self.tip, self.hosts[host].data_id()) {
            (Some(tip), Some(id)) if is_member(id) => {
                require(!holds_slot, || "promise 3: two nodes are drained at once".into())?;
                self.check_quorum(tip, host, &Effect::Stop(id), false)
            }
            _ => Ok(()),
        }
    }

    pub fn check_empty_start(&self, id: MemberId) -> Checked {
        if !self.voters().any(|voter| voter == id) || !self.past.has_stored.contains(&id) {
            return Ok(());
        }
        require(self.voters().count() <= 2, || {
            format!("voter {id} starts again with no memory of what it acknowledged")
        })?;
        let is_remembered = self.leader.is_some() && self.matched.contains(&id);
        require(!is_remembered, || {
            format!("voter {id} starts empty under a leader that remembers its log, and raft panics")
        })
    }

    fn effect_of(&self, host: usize, step: &Step) -> Option<Effect> {
        match step {
            Step::Call(call) => effect_of_call(call),
            Step::Launch(Launch::Restart) | Step::Maintenance(MaintenanceStep::Defragment(_)) => {
                self.hosts[host].data_id().map(Effect::Stop)
            }
            _ => None,
        }
    }

    /// Checks promise 1: whichever of the acts under way take effect, this one must not be what costs quorum.
    fn check_quorum(&self, tip: &Machine, host: usize, effect: &Effect, may_pause: bool) -> Checked {
        let stops = matches!(effect, Effect::Stop(_));
        let is_overdue = |it: &&Flight| it.age >= self.replace_after() && matches!(it.call, Call::Add { .. });
        let (overdue, recent): (Vec<_>, Vec<_>) = self.in_flight.iter().partition(is_overdue);
        let mut under_way: BTreeSet<_> = recent.iter().filter_map(|it| effect_of_call(&it.call)).collect();
        for (other, at) in self.hosts.iter().enumerate().filter(|(other, _)| *other != host || !stops) {
            under_way.extend(at.pending().and_then(|step| self.effect_of(other, step)));
            under_way.extend(at.data_id().filter(|_| at.drained || at.is_defragmenting()).map(Effect::Stop));
        }
        let overdue = overdue.iter().filter_map(|flight| effect_of_call(&flight.call));
        let overdue: Vec<_> = overdue.filter(|effect| !under_way.contains(effect)).collect();
        under_way.extend(overdue.iter().cloned());
        // A call about a member that has gone does nothing, and would only double the subsets.
        under_way.retain(|effect| match effect {
            Effect::AddVoter(_) => true,
            Effect::Promote(id) | Effect::Remove(id) | Effect::Stop(id) => tip.member(*id).is_some(),
        });
        let connected = self.connected();
        for chosen in 0..1_u32 << under_way.len() {
            let subset = under_way.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
            let mut effects: Vec<_> = subset.map(|(_, effect)| effect).collect();
            let before = prospect(tip, &connected, &effects);
            effects.push(effect);
            let after = prospect(tip, &connected, &effects);
            let is_inherent = match effect {
                _ if self.is_nospace_pausing(host, may_pause && stops) => true,
                Effect::Stop(_) => may_pause && tip.voters().count() <= 2,
                _ => self.oldest_version() < WITH_LEARNERS && after.voters == 2 && after.has_unstarted,
            };
            let is_late = effects.iter().any(|effect| overdue.contains(effect));
            let exemption = Exemption::InherentPause.when(is_inherent).or(Exemption::LateAdd.when(is_late));
            require_unless(!before.has_quorum() || after.has_quorum(), exemption, || {
                format!("promise 1: {effects:?} leaves {} of {} voters up", after.up, after.voters)
            })?;
        }
        Ok(())
    }

    fn check_handover(&self, world: &World, call: &Call) -> Checked {
        let removes_leader = matches!(call, Call::Remove { member, .. } if self.leader == Some(*member));
        let leader = world.cluster_view.current().and_then(|view| view.member(self.leader?));
        let knows_it = leader.is_some_and(Member::is_healthy);
        let exemption = Exemption::InherentPause.when(!self.can_hand_over());
        require_unless(!removes_leader || !knows_it, exemption, || {
            "the leader is removed without a handover".into()
        })
    }

    /// Checks promises 2 and 6: a member is removed only for a reason that is true.
    fn check_new_removals(&self, host: usize, world: &World, state: &ClusterState) -> Checked {
        let Some(cluster) = Cluster::current(world) else { return Ok(()) };
        let (boot, own): (Vec<_>, Vec<_>) = cluster.view.voters().partition(|it| cluster.is_boot(it.id));
        let (size, past) = (cluster.spec.size, &self.past);
        let absence = |id| self.hosts[host].warden.as_ref()?.absences.get(id).copied();
        let new = state.removals().iter().filter(|removal| !cluster.state.is_leaving(removal.member));
        for Removal { member, name, cause } in new {
            let entry = cluster.view.member(*member).ok_or("a stranger is removed")?;
            let is_true = match cause {
                Cause::Unreachable => absence(member) >= Some(self.replace_after()),
                Cause::DataLost => past.lost_data.contains(member) || !past.has_stored.contains(member),
                Cause::FailedJoin => !entry.is_voter() || !entry.has_started(),
                Cause::Requested => cluster.state.condemned.contains(member),
                Cause::Surplus => own.len() > size,
                Cause::Pivot => own.len() >= size || own.len() + boot.len() > state.boot_members.len(),
            };
            require(is_true, || format!("promise 6: {name} is removed because {cause}, which is not so"))?;
        }
        Ok(())
    }
}

/// Checks promise 3: a change of membership is recorded, under its caller's name, before it is asked for.
fn check_recorded(world: &World, call: &Call) -> Checked {
    let operation = Cluster::current(world).and_then(|cluster| cluster.state.operation.as_ref());
    let task = operation.filter(|it| it.owner == world.caller.owner).map(|it| &it.task);
    let is_recorded = match (call, task) {
        (Call::MoveLeader { .. } | Call::EnableDowngrade { .. } | Call::CancelDowngrade { .. }, _) => true,
        (Call::AdvanceLog { .. }, _) => true,
        (Call::Add { peer_url, .. }, Some(Task::Join(join))) => {
            join.stage == JoinStage::Adding && join.peer_url == *peer_url
        }
        (Call::Promote { member, .. }, Some(Task::Join(join))) => join.stage == JoinStage::Promoting(*member),
        (Call::Remove { member, .. }, Some(Task::Remove(all))) => all.iter().any(|it| it.member == *member),
        (Call::Readdress { member, .. }, Some(Task::Readdress(readdress))) => readdress.member == *member,
        _ => false,
    };
    require(is_recorded, || format!("promise 3: {call:?} is not recorded"))
}

/// The counts of voters that there would be after some effects.
struct Prospect {
    voters: usize,
    /// One of them has only just been added.
    has_unstarted: bool,
    up: usize,
}

impl Prospect {
    fn has_quorum(&self) -> bool {
        self.up >= majority(self.voters)
    }
}

fn prospect(tip: &Machine, connected: &BTreeSet<MemberId>, effects: &[&Effect]) -> Prospect {
    let has = |effect: Effect| effects.contains(&&effect);
    let voters = tip.members.iter().filter(|member| {
        (member.is_voter() || has(Effect::Promote(member.id))) && !has(Effect::Remove(member.id))
    });
    // etcd admits an add only while every voter is connected, and so only one of several.
    let admits_add = tip.voters().all(|voter| connected.contains(&voter));
    let adds = admits_add
        && effects.iter().any(|effect| matches!(effect, Effect::AddVoter(url) if !tip.is_taken(url)));
    let up = voters.clone().filter(|it| connected.contains(&it.id) && !has(Effect::Stop(it.id))).count();
    Prospect { voters: voters.count() + usize::from(adds), has_unstarted: adds, up }
}
