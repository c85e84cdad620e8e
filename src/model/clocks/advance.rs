//! How an observation moves the timers on.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Clocks, JoinProgress, LINKS_TIME_OUT, add};
use crate::model::{
    Cluster, ClusterView, Condition, Departure, Draft, EpochId, Guard, Member, MemberId, Process, Role, World,
};

impl Clocks {
    /// The clocks after `world` was observed, `elapsed` after the observation before it.
    pub fn advanced(world: &World, elapsed: Duration) -> Self {
        let mut clocks = world.clocks.clone();
        let cluster = Cluster::current(world);
        match cluster {
            Some(cluster) => clocks.count_unreachable(cluster, elapsed),
            // Members that return from a power cut one by one must all get their full time.
            None if Guard::CountOnlyWithQuorum.is_on() => clocks.unreachable.clear(),
            None => clocks.unreachable.values_mut().for_each(|total| *total = add(*total, elapsed)),
        }
        clocks.count_returned(world, elapsed);
        clocks.fenced.show(idle_fence(world), elapsed);
        clocks.original.show(world.original().map(|other| other.run), elapsed);
        clocks.join.show(cluster.and_then(join_progress), elapsed);
        clocks.unanswered_adds.show(cluster.and_then(unanswered_adds), elapsed);
        clocks.unhealthy_leaver.show(cluster.and_then(unhealthy_leaver), elapsed);
        clocks.passed.show(world.node_state.earlier_settings.clone(), elapsed);
        clocks.probation.show(unproven_settings(world), elapsed);
        clocks.vacancy.show(cluster.filter(|it| awaits_coordinator(*it)).map(drop), elapsed);
        let reset = cluster.map(|cluster| cluster.reset_members().collect::<Vec<_>>());
        clocks.reset.show(reset.filter(|members| !members.is_empty()), elapsed);
        // A view that comes and goes must not prolong the wait for a stuck gateway.
        if let Some(cluster) = cluster {
            clocks.departure.show(departures(cluster), elapsed);
        }
        // An observation that times out must not put off the undo for ever.
        if world.cluster_view.any().is_some() {
            clocks.stranded.show(unstarted_partner(world), elapsed);
        }
        clocks
    }

    fn count_returned(&mut self, world: &World, elapsed: Duration) {
        let before = std::mem::take(&mut self.returned);
        let Some(cluster) = Cluster::current(world) else {
            let known = world.node_state.cluster.iter().flat_map(|known| &known.members);
            let voters: Vec<_> = known.filter(|it| it.has_voted()).map(|it| (it.id, None)).collect();
            // Without quorum there is no telling which links are dead. A single voter has none.
            if voters.len() > 1 && !matches!(world.cluster_view, ClusterView::Unobserved) {
                self.returned.extend(voters);
            }
            return;
        };
        for voter in cluster.view.voters() {
            let back_for = before.get(&voter.id).map(|it| it.map_or(Duration::ZERO, |it| add(it, elapsed)));
            if is_cut_off(cluster, voter) {
                self.returned.insert(voter.id, None);
            } else if back_for.is_some_and(|it| it < LINKS_TIME_OUT) && voter.is_healthy() {
                self.returned.insert(voter.id, back_for);
            }
        }
    }

    fn count_unreachable(&mut self, cluster: Cluster, elapsed: Duration) {
        let before = std::mem::take(&mut self.unreachable);
        // One that answers and follows no leader counts only if its own warden reports it down.
        let is_away = |member: &&Member| {
            let is_down = matches!(cluster.condition(member.id), Some(Condition::Down(_)));
            member.probe.is_err() || (is_down && member.is_voter() && !member.is_healthy())
        };
        for member in cluster.view.members.iter().filter(is_away) {
            let so_far = before.get(&member.id).copied();
            let total = match cluster.condition(member.id) {
                // Its own warden reaches it, so the fault is on the way from here.
                Some(Condition::Answering) => continue,
                Some(Condition::Starting | Condition::Defragmenting) => so_far,
                _ => so_far.map(|total| add(total, elapsed)),
            };
            self.unreachable.insert(member.id, total.unwrap_or_default());
        }
    }
}

/// A process that starts anew has new links, and so has a joiner. The slot's holder is away by choice.
fn is_cut_off(cluster: Cluster, voter: &Member) -> bool {
    let runs_on = matches!(cluster.condition(voter.id), None | Some(Condition::Answering));
    let is_joining = cluster.state.join().is_some_and(|join| join.member() == Some(voter.id));
    let is_held = cluster.state.hold_on(voter.id).is_some();
    voter.has_voted() && !voter.is_healthy() && runs_on && !is_joining && !is_held
}

fn join_progress(cluster: Cluster) -> Option<JoinProgress> {
    let join = cluster.state.join()?;
    let probe = join.member().and_then(|id| cluster.view.member(id)?.probe.as_ref().ok());
    let report = join.member().and_then(|id| cluster.report(id));
    Some(JoinProgress {
        name: join.name.clone(),
        stage: join.stage,
        applied: probe.map(|probe| probe.applied),
        received: report.map(|report| report.progress),
    })
}

fn unanswered_adds(Cluster { state, .. }: Cluster) -> Option<(BTreeMap<String, Role>, u32)> {
    (!state.unanswered_adds.is_empty()).then(|| (state.unanswered_adds.clone(), state.unanswered_adds_so_far))
}

fn unhealthy_leaver(cluster: Cluster) -> Option<MemberId> {
    let mut leavers = cluster.view.voters().filter(|voter| cluster.state.is_leaving(voter.id));
    leavers.find(|voter| !voter.is_healthy()).map(|voter| voter.id)
}

fn departures(cluster: Cluster) -> Option<Vec<(MemberId, Departure)>> {
    let departures: Vec<_> = cluster.state.departures().collect();
    (!departures.is_empty() && cluster.nodes().any(|node| node.gateway.is_some())).then_some(departures)
}

fn awaits_coordinator(cluster: Cluster) -> bool {
    cluster.records.coordinator.is_none() && cluster.misfit(&cluster.world.node).is_some()
}

fn idle_fence(world: &World) -> Option<(EpochId, bool)> {
    if let Draft::Working(_) = world.recovery_view.draft {
        return None;
    }
    let fence = world.node_state.recovery.fences.last()?;
    Some((fence.epoch.id, world.cluster_view.current().is_some()))
}

fn unstarted_partner(world: &World) -> Option<MemberId> {
    let partner = world.cluster_view.stale()?.partner_of(world.node_state.member.as_ref()?.id)?;
    (!partner.has_started()).then_some(partner.id)
}

/// The generation on probation, while this node's member is failing on its settings.
/// A lack of quorum may be this very member's doing, if it has never answered on them.
fn unproven_settings(world: &World) -> Option<u64> {
    let (own, probation) = world.node_state.member.as_ref().zip(world.node_state.probation.as_ref())?;
    let is_to_blame = match world.cluster_view.current() {
        Some(view) => !view.member(own.id)?.is_healthy(),
        None => world.local.process != Process::Running && world.denial().is_none(),
    };
    (is_to_blame || world.local.rollout.failed_dial.is_some()).then_some(probation.generation)
}
