//! The state machine that etcd replicates, its rules for a change of membership, and each member's replica.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use futures::FutureExt;

use super::keyspace::Keyspace;
use super::learners::SecondLearners;
use crate::etcd::Error;
use crate::etcd::kv::Consistency;
use crate::model::*;
use crate::plan::format::Permit;
use crate::plan::*;
use crate::store::shared::{self, Author};
use crate::store::signature::Checksum;

/// etcd's state after a number of committed entries.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub cluster: ClusterId,
    pub index: u32,
    pub members: Vec<Arc<Entry>>,
    keys: Keyspace,
    /// What the store reads from the keys.
    records: Arc<Records>,
    pub alarm: Option<Alarm>,
    /// The minor of the cluster version, or zero until it first changes.
    pub cluster_minor: u32,
    /// The minor version to which a downgrade is enabled.
    pub downgrade: Option<u32>,
    pub second_learners: SecondLearners,
    next_id: u64,
    digest: OnceLock<u64>,
}

/// Caches the hash, since every replica refers to a machine. How many entries led to it does not matter.
impl Hash for Machine {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(*self.digest.get_or_init(|| {
            let mut digest = DefaultHasher::new();
            let Self { cluster, members, records, alarm, cluster_minor, downgrade, next_id, .. } = self;
            (cluster, members, records, self.revision(), alarm, cluster_minor, downgrade, next_id)
                .hash(&mut digest);
            self.second_learners.hash(&mut digest);
            digest.finish()
        }));
    }
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

fn at_once<T>(call: impl Future<Output = Result<T, Error>>) -> T {
    call.now_or_never().expect("the model never waits").expect("the keys never fail")
}

impl Machine {
    pub fn founded<'a>(cluster: ClusterId, founders: impl Iterator<Item = (String, &'a Site)>) -> Self {
        let keys = Keyspace::new(cluster, 1);
        let mut machine = Self { cluster, index: 1, keys, next_id: 0xa0, ..Self::default() };
        machine.edit_keys(|_| {});
        founders.for_each(|(name, site)| machine.add_founder(name, site));
        machine
    }

    /// The first state of a new epoch, with one member. Its IDs and revisions are like no other cluster's.
    pub fn of_new_epoch(cluster: ClusterId, name: String, site: &Site) -> Self {
        let mut machine = Self { next_id: cluster.0 << 8, ..Self::founded(cluster, std::iter::empty()) };
        machine.add_founder(name, site);
        machine.keys.revision = machine.next_id as i64;
        machine
    }

    /// A copy that is one entry further on, to be changed and committed.
    pub fn next(&self) -> Self {
        Self { index: self.index + 1, digest: OnceLock::new(), ..self.clone() }
    }

    pub fn member(&self, id: MemberId) -> Option<&Arc<Entry>> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = MemberId> + Clone {
        self.members.iter().filter(|member| member.is_voter()).map(|voter| voter.id)
    }

    pub fn is_voter(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| member.is_voter())
    }

    pub fn is_taken(&self, peer_url: &str) -> bool {
        self.members.iter().any(|member| member.listens_at(peer_url))
    }

    pub fn revision(&self) -> i64 {
        self.keys.revision
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Makes a call of the store on the keys.
    pub fn store<T>(&mut self, call: impl AsyncFnOnce(&RefCell<Keyspace>) -> Result<T, Error>) -> T {
        let keys = RefCell::new(self.keys.clone());
        let outcome = at_once(call(&keys));
        let reading = at_once(shared::read(&keys, &Checksum, Consistency::Local));
        self.records = reading.records.expect("only this release has written them").into();
        self.keys = keys.into_inner();
        outcome
    }

    /// Changes the keys as etcd itself or another client does.
    pub fn edit_keys(&mut self, edit: impl FnOnce(&mut Keyspace)) {
        self.store(async |keys| {
            edit(&mut keys.borrow_mut());
            Ok(())
        });
    }

    /// Writes a commit, if the spec and the cluster state are still as `seen`.
    pub fn write(&mut self, commit: &Commit, seen: Revisions) -> bool {
        let author = Author { node: "", signer: &Checksum, seen };
        self.store(async |keys| shared::commit(keys, author, Permit::assumed(commit)).await)
    }

    pub fn state(&self) -> Option<&ClusterState> {
        self.records.state.as_deref()
    }

    /// The format that a warden must read to take part.
    pub fn format(&self) -> Format {
        let is_new = |it: &&ClusterState| !it.exclusions.is_empty() || it.learners.is_some();
        format::needed_by(&(&self.records.desired, self.state().filter(is_new)))
    }

    fn add(&mut self, peer_url: String, role: Role) -> MemberId {
        self.next_id += 1;
        let (id, peer_urls) = (MemberId(self.next_id), vec![peer_url]);
        self.members.push(Arc::new(Entry { id, name: String::new(), role, peer_urls, client_urls: vec![] }));
        id
    }

    fn add_founder(&mut self, name: String, site: &Site) {
        let id = self.add(site.peer_url(), Role::Voter);
        self.edit(id, |entry| (entry.name, entry.client_urls) = (name, vec![site.client_url()]));
    }

    pub fn edit(&mut self, id: MemberId, change: impl FnOnce(&mut Entry)) {
        self.members.iter_mut().find(|member| member.id == id).map(Arc::make_mut).map(change);
    }

    /// The strict reconfiguration check, which is made before the proposal and never again.
    /// A promotion is not checked for liveness or lag, as on the weakest versions.
    pub fn admits(&self, call: &Call, connected: &BTreeSet<MemberId>, majority_suffices: bool) -> bool {
        let voters = self.voters().count();
        let up = self.voters().filter(|voter| connected.contains(voter)).count();
        let started = self.members.iter().filter(|member| member.is_voter() && member.has_started());
        match call {
            Call::Add { role, .. } => {
                let enough_started =
                    *role == Role::Learner || voters == 1 || started.count() >= majority(voters + 1);
                enough_started && (up == voters || (majority_suffices && up >= majority(voters + 1)))
            }
            Call::Remove { member, .. } if self.is_voter(*member) => {
                let keeps_quorum = !connected.contains(member) || up > majority(voters - 1);
                started.filter(|other| other.id != *member).count() >= majority(voters - 1) && keeps_quorum
            }
            _ => true,
        }
    }

    /// The state after the call, if it has an effect. These are the checks that etcd makes as it applies it.
    pub fn after(&self, call: &Call) -> Option<Self> {
        let mut next = self.next();
        match call {
            Call::Add { peer_url, role, .. } if !self.is_taken(peer_url) => {
                _ = next.add(peer_url.clone(), *role)
            }
            Call::AdvanceLog { .. } => next.second_learners.advance(),
            Call::Promote { member, .. } if !self.member(*member)?.is_voter() => {
                next.edit(*member, |entry| entry.role = Role::Voter);
            }
            Call::Remove { member, .. } => {
                self.member(*member)?;
                next.members.retain(|other| other.id != *member);
            }
            Call::Readdress { member, peer_urls, .. } if !peer_urls.iter().any(|url| self.is_taken(url)) => {
                self.member(*member)?;
                next.edit(*member, |it| (it.peer_urls, it.role) = (peer_urls.clone(), Role::Voter));
            }
            Call::EnableDowngrade { minor, .. } => next.downgrade = Some(*minor),
            Call::CancelDowngrade { .. } => _ = next.downgrade.take()?,
            _ => return None,
        }
        Some(next)
    }
}

/// One member's data: its raft log and what it has applied.
#[derive(Clone)]
pub struct Replica {
    pub cluster: ClusterId,
    pub id: MemberId,
    /// How many of the acknowledged entries it has.
    pub stored: u32,
    pub log: Log,
    pub applied: Option<Arc<Machine>>,
    /// What it would have applied, had it not heard that its last entry was committed.
    pub applied_before: Option<Arc<Machine>>,
}

/// The end of a log as its file shows it, with entries that were never committed.
#[derive(Clone, Copy, Default)]
pub struct Log {
    pub term: u64,
    pub index: u64,
}

/// Hashes nothing, or each election would make a new state. Only `recover` reads it, which no search runs.
impl Hash for Log {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Leaves out the length of the log, of which only the order among replicas matters.
impl Hash for Replica {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let has_applied_all = self.applied.as_ref().is_some_and(|applied| applied.index == self.stored);
        (self.cluster, self.id, &self.applied, &self.applied_before, has_applied_all).hash(hasher);
    }
}

impl Replica {
    pub fn of(machine: &Arc<Machine>, id: MemberId) -> Self {
        Self {
            cluster: machine.cluster,
            id,
            stored: machine.index,
            log: Log { term: 1, index: machine.index.into() },
            applied: Some(machine.clone()),
            applied_before: None,
        }
    }
}
