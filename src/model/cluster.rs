//! A world in which the cluster has quorum and records, with the questions that decisions ask of it.

use super::{
    ClusterState, Commit, Condition, Desired, Member, MemberAssignment, MemberId, Node, Records,
    Registration, Report, TransportChange, View, Wait, World,
};
use crate::spec::{self, Spec};

/// A [`World`] that has a current view, a spec and a cluster state, borrowed for easy access.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub world: &'a World,
    pub view: &'a View,
    pub records: &'a Records,
    pub desired: &'a Desired,
    pub spec: &'a Spec,
    pub state: &'a ClusterState,
}

impl<'a> Cluster<'a> {
    /// `None` without quorum, or without the spec and the cluster state.
    pub fn current(world: &'a World) -> Option<Self> {
        let view = world.cluster_view.current()?;
        let records = view.records.as_ref().ok()?;
        let desired = records.desired.as_ref()?;
        Some(Self { world, view, records, desired, spec: &desired.spec, state: records.state.as_deref()? })
    }

    pub fn is_coordinator(self) -> bool {
        self.records.coordinator.as_ref().is_some_and(|it| it.run == self.world.caller.owner.run)
    }

    pub fn require_unpaused(self) -> Result<(), Wait> {
        if self.spec.paused { Err(Wait::Paused) } else { Ok(()) }
    }

    pub fn own_member(self) -> Option<&'a Member> {
        self.view.member(self.world.node_state.member.as_ref()?.id)
    }

    pub fn nodes(self) -> impl Iterator<Item = &'a Registration> + Clone {
        self.records.nodes.iter().map(|registration| &**registration)
    }

    pub fn node(self, name: &str) -> Option<&'a Registration> {
        self.nodes().find(|registration| registration.node.name == name)
    }

    /// The registration of the live warden that runs this member, if there is one.
    pub fn warden(self, id: MemberId) -> Option<&'a Registration> {
        let warden = self.node(self.state.node_of(id)?)?;
        (warden.member.as_ref()?.id == id).then_some(warden)
    }

    pub fn report(self, id: MemberId) -> Option<&'a Report> {
        self.warden(id)?.member.as_ref()
    }

    pub fn condition(self, id: MemberId) -> Option<&'a Condition> {
        self.report(id).map(|report| &report.condition)
    }

    pub fn is_boot(self, id: MemberId) -> bool {
        self.state.boot_members.contains(&id)
    }

    /// The members that wardens own.
    pub fn assigned(self) -> impl Iterator<Item = &'a Member> + Clone {
        self.view.members.iter().filter(move |member| self.state.is_assigned(member.id))
    }

    /// The assigned members that kubeadm may have removed: they have left the list, and no warden removed them.
    pub fn reset_members(self) -> impl Iterator<Item = MemberId> {
        let has_vanished =
            move |id: &MemberId| self.view.member(*id).is_none() && !self.state.is_leaving(*id);
        self.state.assignments.keys().copied().filter(move |id| self.spec.is_kubeadms() && has_vanished(id))
    }

    pub fn has_lost_data(self, id: MemberId) -> bool {
        matches!(self.condition(id), Some(Condition::DataLost(_))) || self.was_reimaged(id)
    }

    /// Whether the member's node was reimaged with secrets that no member accepts yet.
    /// Such a node cannot report the loss itself. And until the member is removed, no member of a cluster of
    /// three could restart to accept the secrets.
    fn was_reimaged(self, id: MemberId) -> bool {
        let Some(member) = self.view.member(id) else { return false };
        let is_vacant = self.world.local.tls.vacancies.iter().any(|url| member.listens_at(url));
        let has_fallen_silent = member.has_started() && member.probe.is_err();
        is_vacant && has_fallen_silent && self.state.is_assigned(id) && self.warden(id).is_none()
    }

    /// Whether the member's database is past the thresholds of `spec.defrag`.
    pub fn is_bloated(self, member: &Member) -> bool {
        let (Some(thresholds), Ok(probe)) = (&self.spec.defrag, &member.probe) else { return false };
        probe.db_in_use.is_some_and(|in_use| thresholds.exceeds_thresholds(probe.db_size, in_use))
    }

    /// Why the operator or the spec's placement rules allow no new member on `node`, if they do not.
    pub fn misfit(self, node: &Node) -> Option<String> {
        let excluded = self.state.exclusions.get(&node.name).map(|exclusion| format!("is {exclusion}"));
        excluded.or_else(|| spec::misfit(&self.spec.pod, &node.name, &node.labels, &node.taints))
    }

    fn evicts(self, node: &Node) -> bool {
        spec::eviction(&self.spec.pod, &node.name, &node.labels, &node.taints).is_some()
    }

    /// Whether the member's node is retired, or the placement rules evict it.
    /// While its warden is absent, their recorded answer holds.
    pub fn is_misplaced(self, id: MemberId) -> bool {
        let as_recorded = || self.state.assignments.get(&id).is_some_and(|assignment| assignment.misplaced);
        self.state.node_of(id).is_some_and(|node| self.state.is_retired(node))
            || self.warden(id).map_or_else(as_recorded, |warden| self.evicts(&warden.node))
    }

    pub fn assignment_on(self, name: &str) -> MemberAssignment {
        let node = self.node(name).map(|registration| &*registration.node);
        let misplaced = node.is_some_and(|node| self.evicts(node));
        MemberAssignment { node: name.into(), zone: node.and_then(Node::zone).cloned(), misplaced }
    }

    /// Whether the member is to be removed once it has a successor.
    pub fn is_unwanted(self, id: MemberId) -> bool {
        self.state.condemned.contains(&id) || self.has_lost_data(id) || self.is_misplaced(id)
    }

    /// What is wrong with a member, preferring its own warden's account.
    pub fn trouble(self, member: &Member) -> Option<String> {
        match (self.condition(member.id), member.trouble()) {
            (Some(Condition::DataLost(why)), _) | (Some(Condition::Down(why)), Some(_)) => Some(why.clone()),
            (Some(Condition::Defragmenting), Some(_)) => Some("it is being defragmented".into()),
            (Some(Condition::Starting), Some(error)) => Some(format!("starting ({error})")),
            (_, error) => error.map(str::to_owned),
        }
    }

    /// Each voter that is not healthy, with its trouble.
    pub fn troubles(self) -> Vec<String> {
        let describe = |voter: &Member| Some(format!("{}: {}", voter.label(), self.trouble(voter)?));
        self.view.voters().filter_map(describe).collect()
    }

    pub fn edit_state(self, change: impl FnOnce(&mut ClusterState)) -> Commit {
        let mut state = self.state.clone();
        change(&mut state);
        self.complete(Commit { state: Some(state), ..Commit::default() })
    }

    /// Makes `commit` write both records while this node's copy stands in for them, since it signs both.
    pub fn complete(self, commit: Commit) -> Commit {
        if !self.records.is_set_aside {
            return commit;
        }
        let state = commit.state.or_else(|| Some(self.state.clone()));
        let desired = commit.desired.or_else(|| Some(self.desired.clone()));
        Commit { state, desired, replaces_spec: true, ..commit }
    }

    pub fn edit_spec(self, spec: Spec) -> Commit {
        let changes: Vec<_> = spec::diff(self.spec, &spec).iter().map(spec::Change::redacted).collect();
        let changes = if changes.is_empty() { "no field changed".into() } else { changes.join(", ") };
        let generation = self.desired.generation.saturating_add(1);
        // In the same commit, since with no record of a change the spec says how members run.
        let security = |spec: &Spec| (spec.tls.is_some(), spec.security());
        let is_changed = security(&spec) != security(self.spec);
        let transport = self.state.transport.or(is_changed.then(|| TransportChange::from_spec(self.spec)));
        self.complete(Commit {
            state: transport.is_some().then(|| ClusterState { transport, ..self.state.clone() }),
            desired: Some(Desired { generation, spec: spec.into(), ..self.desired.clone() }),
            note: Some(format!("spec generation {generation}: {changes}")),
            ..Commit::default()
        })
    }

    pub fn is_own(self, member: &Member) -> bool {
        self.own_member().is_some_and(|own| own.id == member.id)
    }

    pub fn leads(self, member: &Member) -> bool {
        self.view.leader() == Some(member.id)
    }

    pub fn is_outvoted(self, id: MemberId) -> bool {
        self.state.maintenance.divergence.outvoted.contains(&id)
    }
}
