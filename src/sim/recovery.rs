//! `restore` and `recover` in the model, and what they promise.
//!
//! Raft runs only for the newest cluster. That is enough, since an old member that runs at all, on a host
//! that `--assume-down` did not name, is a broken promise.

use std::sync::Arc;

use super::event::{Ending, RecoveryKind};
use super::exemption::Exemption;
use super::host::{Disk, Etcd, Host, PEER_PORT, Power};
use super::machine::{Log, Machine, Replica};
use super::observe::contact;
use super::state::Sim;
use super::tally::require_unless;
use super::{Checked, require, tally};
use crate::model::*;
use crate::plan::recovery::recovery_status;
use crate::plan::recovery::request::{self, Briefing, RecoveryRequest, Snapshot};
use crate::plan::request::Refusal;

impl Host {
    fn is_down(&self) -> bool {
        self.warden.is_none() && self.process.is_none()
    }

    /// Whether its warden would take an answer from that cluster.
    pub fn accepts(&self, cluster: ClusterId) -> bool {
        self.node_state.cluster.as_ref().is_none_or(|known| known.id == cluster)
    }

    /// Whether it is in an epoch, or on its way into one, that `epoch` knows nothing of.
    fn is_beyond(&self, epoch: &Epoch) -> bool {
        let NodeState { cluster, recovery, .. } = &self.node_state;
        let is_unknown = |known: &Arc<KnownCluster>| !epoch.descends_from(known);
        cluster.iter().any(is_unknown)
            || matches!(&recovery.part, Some(RecoveryPhase::Entering(new)) if is_unknown(&new.cluster))
            || recovery.fences.iter().any(|fence| !epoch.overrides.contains(&fence.epoch.id))
    }

    pub fn own_recovery_view(&self) -> RecoveryView {
        let data_status = |Replica { log: Log { term, index }, applied, .. }: &Replica| match applied {
            Some(_) => DataStatus::Log(LogEnd { term: *term, index: *index, written: Default::default() }),
            None => DataStatus::Unusable("its member never caught up".into()),
        };
        let (halted, draft) =
            self.warden.as_ref().map(|it| (it.halted, it.draft.clone())).unwrap_or_default();
        RecoveryView {
            log: self.replica().map_or(DataStatus::Unread, data_status),
            halted,
            draft,
            has_draft_files: self.draft.is_some(),
            ..RecoveryView::default()
        }
    }
}

impl Sim {
    /// Asks the other wardens for their recovery status. Until the first command nobody has anything to tell.
    pub fn poll_peers(&self, host: usize, recovery_view: &mut RecoveryView) {
        let at = &self.hosts[host];
        let order = at.node_state.recovery.order();
        recovery_view.basis =
            order.and_then(|order| self.past.epochs.bases.get(&(order.id(), host))?.clone());
        // The CA may change under a node that is slow to prepare a restore, and its call takes a handshake.
        let is_refused_by = |other: &Host| order.is_some() && at.has_fallen_behind(other);
        for (number, other) in self.others(host).filter(|_| self.past.epochs.commands > 0) {
            if at.reaches_warden_of(other) && !is_refused_by(other) {
                recovery_view.peers.push(Arc::new(recovery_status(&self.observe_cluster(number))));
            } else {
                recovery_view.unattended.push(contact(at, other));
            }
        }
    }

    /// The request that a person would make.
    /// It names as down every host that is, and the former address of each that has moved and has no data.
    fn request(&self, kind: RecoveryKind) -> RecoveryRequest {
        let has_left = |host: &Host| host.node.site.peer_port != PEER_PORT && host.replica().is_none();
        let named = self.hosts.iter().filter(|host| host.is_down() || has_left(host));
        let snapshot = Snapshot { source: "a.db".into(), has_hash: true, ..Snapshot::default() };
        RecoveryRequest {
            id: EpochId(0x1000 + self.past.epochs.commands),
            confirm: self.source.name.clone(),
            assumed_down: named.map(|host| host.node.site.host.clone()).collect(),
            snapshot: (kind != RecoveryKind::Recover).then_some(snapshot),
        }
    }

    /// What each node says to a `restore`, for the report of a failure.
    pub fn refusals(&self) -> String {
        let restore = self.request(RecoveryKind::Restore);
        let answer = |node| request::begin(&self.observe(node, None), &restore, &mut Briefing::default());
        let refusals =
            self.nodes().filter_map(|node| Some(format!("  node-{node}: {:?}\n", answer(node).err()?)));
        refusals.chain([self.decisions()]).collect()
    }

    /// Runs `restore` or `recover` on the host, and returns whether it was accepted.
    pub fn order_recovery(&mut self, kind: RecoveryKind, host: usize) -> Checked<bool> {
        self.past.epochs.commands += 1;
        let down: Vec<_> = (0..self.hosts.len()).filter(|host| self.hosts[*host].is_down()).collect();
        let (world, request) = (self.observe(host, None), self.request(kind));
        let decision = request::begin(&world, &request, &mut Briefing::default());
        if let Err(Refusal::Blocked(wait)) = &decision {
            tally::note_wait(wait);
        }
        let Ok(Some(Step::Recovery(RecoveryStep::Advance { state, .. }))) = decision else {
            return Ok(false);
        };
        let Some(RecoveryPhase::Leading { order, .. }) = &state.part else {
            return Err("an order is not led".into());
        };
        let mut may_return =
            down.iter().map(|host| &self.hosts[*host]).filter(|at| at.power != Power::Destroyed);
        let is_forked = may_return.any(|at| at.is_beyond(&order.fence.epoch));
        if is_forked && kind != RecoveryKind::RestoreUnaware {
            return Ok(false);
        }
        require(kind != RecoveryKind::Recover || self.quorum_read(host).is_none(), || {
            "a cluster with quorum is recovered".into()
        })?;
        if kind == RecoveryKind::Recover {
            self.past.epochs.survivors.insert(request.id, self.survivors(host));
        }
        self.past.epochs.assume_down_was_wrong |= is_forked;
        self.past.epochs.leaders.insert((request.id, host));
        self.past.epochs.bases.insert((request.id, host), Basis::of(&world));
        self.past.epochs.assumed_down_hosts.extend(down);
        self.hosts[host].node_state.recovery = state;
        Ok(true)
    }

    /// Saves the node state, and notes what that means for a restore or recovery.
    pub fn save(&mut self, host: usize, node_state: NodeState) {
        if let Some(RecoveryPhase::HandedOver { order, heir }) = &node_state.recovery.part {
            let heir = self.hosts.iter().position(|host| host.node.name == *heir);
            self.past.epochs.leaders.extend(heir.map(|heir| (order.id(), heir)));
        }
        let at = &mut self.hosts[host];
        at.warden.iter_mut().for_each(|warden| warden.halted &= !node_state.recovery.fences.is_empty());
        at.node_state = node_state;
    }

    pub fn halt(&mut self, host: usize) {
        if self.hosts[host].standalone.is_none() {
            self.end_process(host);
        }
        self.hosts[host].warden.iter_mut().for_each(|warden| warden.halted = true);
    }

    /// Asks the wardens of `nodes` to stop their members. Returns whether any saved the fence.
    pub fn ask_to_stop(&mut self, host: usize, fence: &Arc<Fence>, nodes: &[Arc<Node>]) -> Checked<bool> {
        let called: Vec<_> = self.nodes().filter(|peer| nodes.contains(&self.hosts[*peer].node)).collect();
        called.into_iter().try_fold(false, |any, peer| Ok(self.call_to_stop(host, peer, fence)? || any))
    }

    fn call_to_stop(&mut self, from: usize, peer: usize, fence: &Arc<Fence>) -> Checked<bool> {
        let at = &self.hosts[peer];
        if !at.is_idle() || !self.hosts[from].reaches(at) {
            return Ok(false);
        }
        match request::stop(&self.observe(peer, None), fence.clone()) {
            Ok(Some(step)) => self.carry_out(peer, &step, Revisions::default(), Ending::Clean),
            _ => Ok(false),
        }
    }

    /// Prepares the data of the new epoch, beside the live data.
    pub fn draft(&mut self, host: usize, blueprint: &Blueprint) {
        let (cluster, at) = (ClusterId(blueprint.order.id().0), &self.hosts[host]);
        let mut machine = Machine::of_new_epoch(cluster, blueprint.order.first_name(), &blueprint.site);
        let found = at.applied().or(self.tip.as_ref()).and_then(|it| it.state());
        let (member, version) = (machine.members[0].id, self.etcd_for(blueprint.version));
        machine.cluster_minor = version.minor;
        let (epoch, order) = (blueprint.epoch(found, 0), blueprint.order.clone());
        let drafted = Drafted { cluster, member, version, epoch, order };
        machine.write(&blueprint.first_records(&drafted), Revisions::default());
        let has_material = matches!(drafted.order.origin, Origin::Snapshot { .. }) || at.replica().is_some();
        let works = has_material && !at.unreadable;
        let at = &mut self.hosts[host];
        at.drafted_from = at.writes();
        at.draft = works.then(|| Arc::new(machine));
        let outcome =
            if works { Draft::Ready(drafted.into()) } else { Draft::Failed("it cannot be read".into()) };
        at.warden.iter_mut().for_each(|warden| warden.draft = outcome.clone());
    }

    /// Sets the old data aside and moves the draft in. Returns whether that worked.
    pub fn move_data(&mut self, host: usize, new_epoch: &NewEpoch) -> bool {
        self.end_process(host);
        let at = &mut self.hosts[host];
        let is_moved_in = at.replica().is_some_and(|replica| replica.cluster == new_epoch.cluster.id);
        match (&new_epoch.member, at.draft.take_if(|_| !at.unreadable)) {
            _ if at.unreadable => return false,
            (Some(own), Some(machine)) => at.disk = Disk::Holds(Replica::of(&machine, own.id)),
            (Some(_), None) if !is_moved_in => {
                at.warden.iter_mut().for_each(|warden| warden.draft = Draft::Failed("it is gone".into()));
                return false;
            }
            (None, _) if new_epoch.set_aside_as.is_some() => at.disk = Disk::Empty,
            _ => {}
        }
        at.standalone = None;
        true
    }

    /// Follows the saving of the new epoch. On the node that has its first member, the epoch begins.
    pub fn enter_epoch(&mut self, host: usize) -> Checked {
        let at = &mut self.hosts[host];
        at.drained = false;
        // The warden forgets all that it had learned, as a new one has.
        at.start_warden();
        let (Some(cluster), Some(_)) = (at.node_state.cluster.clone(), at.own()) else { return Ok(()) };
        if let Some(first) = at.applied().cloned() {
            self.begin_epoch(first, &cluster)?;
            self.note_first_certificates(host);
        }
        Ok(())
    }

    /// Makes the new epoch the simulated cluster, and checks promise 4: no old member runs as it begins.
    fn begin_epoch(&mut self, first: Arc<Machine>, new: &KnownCluster) -> Checked {
        let Some(old) = self.tip.clone() else { return Err("an epoch follows none".into()) };
        if old.state().is_some_and(|state| state.epoch.descends_from(new)) {
            self.past.epochs.superseded.insert(new.id);
            return Ok(());
        }
        let exemption = Exemption::NotDown.when(self.past.epochs.assume_down_was_wrong);
        for at in &self.hosts {
            let name = &at.node.name;
            require_unless(at.process.is_none(), exemption, || {
                format!("promise 4: an old member runs on {name} as {} begins", new.id)
            })?;
            let is_rival = |it: &Arc<KnownCluster>| it.id != new.id && !new.epoch.descends_from(it);
            let has_rival =
                at.power != Power::Destroyed && at.node_state.cluster.as_ref().is_some_and(is_rival);
            require_unless(!has_rival, exemption, || {
                format!("promise 4: {} begins beside the cluster of {name}", new.id)
            })?;
        }
        // Terms begin again, so only the epoch tells the new logs from the old.
        self.log = Log { term: 1, index: first.index.into() };
        self.past.epochs.superseded.insert(old.cluster);
        (self.tip, self.leader) = (Some(first), None);
        self.matched.clear();
        self.in_flight.clear();
        Ok(())
    }

    /// Starts etcd and checks promise 4: an old member starts only where `--assume-down` replaced a fence.
    pub fn start_process(
        &mut self,
        host: usize,
        cluster: ClusterId,
        settings: Option<Arc<Settings>>,
    ) -> Checked {
        let at = &mut self.hosts[host];
        at.process = Some(Etcd { read: at.installed().cloned(), settings, ..Etcd::default() });
        let is_pending = self.hosts.iter().any(|at| at.node_state.recovery.is_under_way());
        let epochs = &mut self.past.epochs;
        let is_old = epochs.superseded.contains(&cluster);
        epochs.assume_down_was_wrong |= (is_old || is_pending) && epochs.assumed_down_hosts.contains(&host);
        require_unless(!is_old, Exemption::NotDown.when(epochs.assume_down_was_wrong), || {
            format!("promise 4: an old member starts on node-{host}")
        })
    }

    /// Checks promise 4: a warden starts no member of an epoch that it can find out to be over.
    pub fn check_launch(&self, host: usize, world: &World) -> Checked {
        let at = &self.hosts[host];
        let (Some(own), None) = (&at.node_state.cluster, &world.node_state.too_new) else { return Ok(()) };
        let reached = self.hosts.iter().filter(|other| at.reaches_warden_of(other));
        let mut clusters = reached.flat_map(|other| &other.node_state.cluster);
        require(!clusters.any(|theirs| theirs.id != own.id && theirs.epoch.supersedes(own, &at.node)), || {
            format!("promise 4: an old member starts on node-{host}, within reach of a later epoch")
        })
    }

    pub fn check_recovery_step(&self, host: usize, world: &World, step: &RecoveryStep) -> Checked {
        let RecoveryStep::Advance { state, .. } = step else { return Ok(()) };
        let Some(RecoveryPhase::Entering(new_epoch)) = &state.part else { return Ok(()) };
        let new = &new_epoch.cluster;
        if let Some(RecoveryPhase::Leading { run, .. }) = &world.node_state.recovery.part {
            self.check_recovery(host, new.epoch.id)?;
            return require(*run == world.caller.owner.run, || {
                "promise 5: an order that was interrupted is carried out later, unasked".into()
            });
        }
        let serves = self.quorate_tip().is_some_and(|tip| tip.cluster == new.id);
        require(serves, || "promise 5: data is moved aside for a cluster that has no quorum".into())?;
        let own = world.node_state.cluster.as_ref();
        require(own.is_none_or(|own| new.epoch.supersedes(own, &world.node)), || {
            "promise 5: a member is given up for a cluster that does not descend from its own".into()
        })
    }
}
