//! `restore` and `recover` in the model, and what they promise.
//!
//! Raft runs only for the newest cluster. That is enough, since an old member that runs at all, on a host
//! that nobody vouched for, is a broken promise.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::act::Ending;
use super::exemption::{Exemption, require_unless};
use super::machine::Machine;
use super::observe::contact;
use super::state::{Disk, Host, Log, PEER_PORT, Power, Replica, Sim};
use super::survivors::Survivor;
use super::{Checked, require, tally};
use crate::plan::rebuild::request::{self, Briefing, Snapshot, Wish};
use crate::plan::rebuild::{Blueprint, RebuildStep, standing};
use crate::plan::request::Refusal;
use crate::plan::*;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Deed {
    Restore,
    Recover,
    /// Although a node that is off is in an epoch that the others know nothing of.
    RestoreUnaware,
}

#[derive(Clone, Default, Hash)]
pub struct Epochs {
    pub commands: u64,
    pub superseded: BTreeSet<ClusterId>,
    vouched_for: BTreeSet<usize>,
    /// A host that was said to be down has run an old member. The wardens can then only catch up with it.
    pub word_has_failed: bool,
    /// The nodes that were to carry each order out.
    pub leaders: BTreeSet<(EpochId, usize)>,
    /// For each `recover`, what its survivors held as it was asked for.
    pub survivors: BTreeMap<EpochId, Vec<Survivor>>,
    /// What the warden that took each order keeps in its memory, by that node.
    bases: BTreeMap<(EpochId, usize), Option<Arc<Basis>>>,
}

impl Host {
    fn is_down(&self) -> bool {
        self.warden.is_none() && self.process.is_none()
    }

    /// Whether its warden would take an answer from that cluster.
    pub fn accepts(&self, cluster: ClusterId) -> bool {
        self.memory.cluster.as_ref().is_none_or(|known| known.id == cluster)
    }

    pub fn own_outlook(&self) -> Outlook {
        let holding = |Replica { log: Log { term, index }, applied, .. }: &Replica| match applied {
            Some(_) => Holding::Log(LogEnd { term: *term, index: *index, written: Default::default() }),
            None => Holding::Unusable("its member never caught up".into()),
        };
        let (halted, draft) =
            self.warden.as_ref().map(|it| (it.halted, it.draft.clone())).unwrap_or_default();
        Outlook { log: self.replica().map_or(Holding::Unread, holding), halted, draft, ..Outlook::default() }
    }
}

impl Sim {
    /// Until the first command nobody has anything to tell, and the other runs are spared the cost.
    pub fn canvass(&self, host: usize, outlook: &mut Outlook) {
        let at = &self.hosts[host];
        let order = at.memory.rebuild.order();
        outlook.basis = order.and_then(|order| self.past.epochs.bases.get(&(order.id(), host))?.clone());
        // The CA may change under a node that is slow to prepare a restore, and its call takes a handshake.
        let is_refused_by = |other: &Host| order.is_some() && at.has_fallen_behind(other);
        for (number, other) in self.hosts.iter().enumerate().filter(|(other, _)| *other != host) {
            if self.past.epochs.commands == 0 {
                return;
            } else if other.warden.is_some() && other.cut_off == at.cut_off && !is_refused_by(other) {
                let world = World { sight: self.sight(number, None), ..self.observe_locally(number) };
                outlook.peers.push(Arc::new(standing(&world)));
            } else {
                outlook.unattended.push(contact(at, other));
            }
        }
    }

    fn hosts_down(&self) -> BTreeSet<usize> {
        (0..self.hosts.len()).filter(|host| self.hosts[*host].is_down()).collect()
    }

    /// The person names every host that is down, and the former address of each that has moved and has no data.
    fn wish(&self, deed: Deed) -> Wish {
        let has_left = |host: &Host| host.node.site.peer_port != PEER_PORT && host.replica().is_none();
        let named = self.hosts.iter().filter(|host| host.is_down() || has_left(host));
        Wish {
            id: EpochId(0x1000 + self.past.epochs.commands),
            confirm: self.source.name.clone(),
            assumed_down: named.map(|host| host.node.site.host.clone()).collect(),
            snapshot: (deed != Deed::Recover).then(|| Snapshot {
                source: "a.db".into(),
                has_hash: true,
                version: None,
                quota: None,
                size: None,
            }),
        }
    }

    /// What each node says to a `restore`, for the report of a failure.
    pub fn refusals(&self) -> String {
        let answer = |node| {
            request::begin(&self.observe(node, None), &self.wish(Deed::Restore), &mut Briefing::default())
        };
        let refusals =
            self.nodes().filter_map(|node| Some(format!("  node-{node}: {:?}\n", answer(node).err()?)));
        refusals.chain([self.verdicts()]).collect()
    }

    pub fn order(&mut self, deed: Deed, host: usize) -> Checked<bool> {
        self.past.epochs.commands += 1;
        let (down, wish) = (self.hosts_down(), self.wish(deed));
        let world = self.observe(host, None);
        let decision = request::begin(&world, &wish, &mut Briefing::default());
        if let Err(Refusal::Blocked(wait)) = &decision {
            tally::note_wait(wait);
        }
        let Ok(Some(Step::Rebuild(RebuildStep::Advance { state, .. }))) = decision else { return Ok(false) };
        let Some(Part::Leading { order, .. }) = &state.part else { return Err("an order is not led".into()) };
        let mut may_return =
            down.iter().map(|host| &self.hosts[*host]).filter(|at| at.power != Power::Destroyed);
        let is_forked = may_return.any(|at| at.is_beyond(&order.fence.epoch));
        if is_forked && deed != Deed::RestoreUnaware {
            return Ok(false);
        }
        require(deed != Deed::Recover || self.quorum_read(host).is_none(), || {
            "a cluster with quorum is recovered".into()
        })?;
        if deed == Deed::Recover {
            let survivors = self.survivors(host);
            self.past.epochs.survivors.insert(wish.id, survivors);
        }
        self.past.epochs.word_has_failed |= is_forked;
        self.past.epochs.leaders.insert((wish.id, host));
        self.past.epochs.bases.insert((wish.id, host), Basis::of(&world));
        self.past.epochs.vouched_for.extend(down);
        self.hosts[host].memory.rebuild = state;
        Ok(true)
    }

    pub fn rebuild(&mut self, host: usize, step: &RebuildStep, ending: Ending) -> Checked<bool> {
        match step {
            RebuildStep::Advance { state, .. } => {
                if let Some(Part::HandedOver { order, heir }) = &state.part {
                    let heir = self.hosts.iter().position(|host| host.node.name == *heir);
                    self.past.epochs.leaders.extend(heir.map(|heir| (order.id(), heir)));
                }
                let at = &mut self.hosts[host];
                at.memory.rebuild = state.clone();
                if let Some(warden) = &mut at.warden {
                    warden.halted &= !state.fences.is_empty();
                    if !state.is_busy() {
                        (warden.draft, at.draft) = (Draft::None, None);
                    }
                }
            }
            RebuildStep::Draft(blueprint) => self.draft(host, blueprint),
            RebuildStep::Call { fence, nodes } => {
                // A warden that dies has made only the first of its calls.
                let nodes = &nodes[..if ending == Ending::Crash { 1 } else { nodes.len() }];
                let called: Vec<_> =
                    self.nodes().filter(|peer| nodes.contains(&self.hosts[*peer].node)).collect();
                return called
                    .into_iter()
                    .try_fold(false, |any, peer| Ok(self.call_to_stop(host, peer, fence)? || any));
            }
            RebuildStep::Halt => {
                if self.hosts[host].standalone.is_none() {
                    self.end_process(host);
                }
                self.hosts[host].warden.iter_mut().for_each(|warden| warden.halted = true);
            }
            RebuildStep::Enter(arrival) => return self.enter(host, arrival, ending),
        }
        Ok(true)
    }

    fn call_to_stop(&mut self, from: usize, peer: usize, fence: &Arc<Fence>) -> Checked<bool> {
        let at = &self.hosts[peer];
        if !at.is_idle() || at.cut_off != self.hosts[from].cut_off {
            return Ok(false);
        }
        match request::stop(&self.observe(peer, None), fence.clone()) {
            Ok(Some(step)) => self.carry_out(peer, &step, Revisions::default(), Ending::Clean),
            _ => Ok(false),
        }
    }

    fn draft(&mut self, host: usize, blueprint: &Blueprint) {
        let (cluster, at) = (ClusterId(blueprint.order.id().0), &self.hosts[host]);
        let mut machine = Machine::reborn(cluster, blueprint.order.first_name(), &blueprint.site);
        let found =
            at.replica().and_then(|it| it.applied.as_ref()).or(self.tip.as_ref()).and_then(|it| it.ledger());
        let (member, version) = (machine.members[0].id, self.etcd_for(blueprint.version));
        machine.cluster_minor = version.minor;
        let drafted = Drafted {
            cluster,
            member,
            version,
            epoch: blueprint.epoch(found, 0),
            order: blueprint.order.clone(),
        };
        let Commit { ledger, desired, .. } = blueprint.first_records(&drafted);
        (machine.records.ledger, machine.records.desired) = (ledger.map(Arc::new), desired);
        let has_material =
            matches!(blueprint.order.origin, Origin::Snapshot { .. }) || at.replica().is_some();
        let works = has_material && !at.unreadable;
        let at = &mut self.hosts[host];
        at.drafted_from = at.writes();
        at.draft = works.then(|| Arc::new(machine));
        let outcome =
            if works { Draft::Ready(drafted.into()) } else { Draft::Failed("it cannot be read".into()) };
        at.warden.iter_mut().for_each(|warden| warden.draft = outcome.clone());
    }

    fn enter(&mut self, host: usize, arrival: &Arrival, ending: Ending) -> Checked<bool> {
        self.end_process(host);
        let at = &mut self.hosts[host];
        let is_moved_in = at.replica().is_some_and(|replica| replica.cluster == arrival.cluster.id);
        match (&arrival.member, at.draft.take_if(|_| !at.unreadable)) {
            _ if at.unreadable => return Ok(false),
            (Some(own), Some(machine)) => at.disk = Disk::Holds(Replica::of(&machine, own.id)),
            (Some(_), None) if !is_moved_in => {
                at.warden.iter_mut().for_each(|warden| warden.draft = Draft::Failed("it is gone".into()));
                return Ok(true);
            }
            (None, _) if arrival.set_aside_as.is_some() => at.disk = Disk::Empty,
            _ => {}
        }
        at.standalone = None;
        if ending != Ending::Crash {
            (at.memory, at.drained) = (at.memory.entered(arrival), false);
            // The warden forgets all that it had learned, as a new one has.
            at.start_warden();
            if let Some(first) =
                at.replica().filter(|_| arrival.member.is_some()).and_then(|it| it.applied.clone())
            {
                self.begin_epoch(first, &arrival.cluster)?;
                self.note_first_certificates(host);
            }
        }
        Ok(true)
    }

    /// Promise 4.
    fn begin_epoch(&mut self, first: Arc<Machine>, new: &KnownCluster) -> Checked {
        let Some(old) = self.tip.clone() else { return Err("an epoch follows none".into()) };
        if old.ledger().is_some_and(|ledger| ledger.epoch.descends_from(new)) {
            self.past.epochs.superseded.insert(new.id);
            return Ok(());
        }
        let exemption = Exemption::NotDown.when(self.past.epochs.word_has_failed);
        for at in &self.hosts {
            let name = &at.node.name;
            require_unless(at.process.is_none(), exemption, || {
                format!("promise 4: an old member runs on {name} as {} begins", new.id)
            })?;
            let is_rival = |it: &Arc<KnownCluster>| it.id != new.id && !new.epoch.descends_from(it);
            let has_rival = at.power != Power::Destroyed && at.memory.cluster.as_ref().is_some_and(is_rival);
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

    /// Promise 4: once an epoch has begun, an old member starts only where a person's word stood in for a fence.
    pub fn check_start(&mut self, host: usize, cluster: ClusterId) -> Checked {
        let is_pending = self.hosts.iter().any(|at| at.memory.rebuild.is_under_way());
        let epochs = &mut self.past.epochs;
        let is_old = epochs.superseded.contains(&cluster);
        epochs.word_has_failed |= (is_old || is_pending) && epochs.vouched_for.contains(&host);
        require_unless(!is_old, Exemption::NotDown.when(epochs.word_has_failed), || {
            format!("promise 4: an old member starts on node-{host}")
        })
    }

    /// Promise 4: a warden starts no member of an epoch that it can find out to be over.
    pub fn check_launch(&self, host: usize, world: &World) -> Checked {
        let at = &self.hosts[host];
        let Some(own) = at.memory.cluster.as_ref().filter(|_| world.memory.too_new.is_none()) else {
            return Ok(());
        };
        let reached = self.hosts.iter().filter(|other| other.warden.is_some() && other.cut_off == at.cut_off);
        let mut clusters = reached.flat_map(|other| &other.memory.cluster);
        require(!clusters.any(|theirs| theirs.id != own.id && theirs.epoch.supersedes(own, &at.node)), || {
            format!("promise 4: an old member starts on node-{host}, within reach of a later epoch")
        })
    }

    pub fn check_rebuild(&self, host: usize, world: &World, step: &RebuildStep) -> Checked {
        match step {
            RebuildStep::Advance { state: Rebuild { part: Some(Part::Entering(arrival)), .. }, .. } => {
                let new = &arrival.cluster;
                if let Some(Part::Leading { run, .. }) = &world.memory.rebuild.part {
                    self.check_recovery(host, new.epoch.id)?;
                    return require(*run == world.caller.owner.run, || {
                        "promise 5: an order that was interrupted is carried out later, unasked".into()
                    });
                }
                let serves = self.has_quorum() && self.tip.as_ref().is_some_and(|tip| tip.cluster == new.id);
                require(serves, || "promise 5: data is moved aside for a cluster that has no quorum".into())?;
                let own = world.memory.cluster.as_ref();
                require(own.is_none_or(|own| new.epoch.supersedes(own, &world.node)), || {
                    "promise 5: a member is given up for a cluster that does not descend from its own".into()
                })
            }
            _ => Ok(()),
        }
    }
}

impl Host {
    /// Whether it is in an epoch, or on its way into one, that `epoch` knows nothing of.
    fn is_beyond(&self, epoch: &Epoch) -> bool {
        let Memory { cluster, rebuild, .. } = &self.memory;
        let entering =
            if let Some(Part::Entering(arrival)) = &rebuild.part { Some(&arrival.cluster) } else { None };
        cluster.iter().chain(entering).any(|known| !epoch.descends_from(known))
            || rebuild.fences.iter().any(|fence| !epoch.overrides.contains(&fence.epoch.id))
    }
}
