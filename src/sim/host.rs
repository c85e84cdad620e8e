//! One simulated machine: its disk, its etcd process and its warden.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use super::event::LocalFault;
use super::machine::Machine;
use super::past::Writes;
use super::pki::{HostTls, Set};
use crate::model::*;
use crate::plan::adopt::{Migration, MigrationStatus};

/// The peer port with which every host begins. A change of address is modelled as the next port.
pub const PEER_PORT: u16 = 2;

/// One machine, with its disk, its etcd process and its warden.
#[derive(Clone, Hash)]
pub struct Host {
    pub node: Arc<Node>,
    pub is_boot: bool,
    pub power: Power,
    /// Whether it is behind the partition. Hosts that are cut off reach each other, and nobody else.
    pub cut_off: bool,
    pub disk: Disk,
    /// The data of a new epoch, beside the live data.
    pub draft: Option<Arc<Machine>>,
    /// The writes that the live data held when `draft` was made.
    pub drafted_from: Option<Writes>,
    pub unreadable: bool,
    pub faults: BTreeSet<LocalFault>,
    /// The settings of its member, if a manifest or unit that is no warden's runs it.
    pub standalone: Option<Arc<Settings>>,
    /// An `adopt` or `release` that is under way.
    pub migrator: Option<Migrator>,
    /// Why the last `adopt` or `release` failed.
    pub failed_migration: Option<String>,
    pub process: Option<Etcd>,
    pub node_state: NodeState,
    pub copy: CopyOnDisk,
    pub warden: Option<Warden>,
    /// The ID of its warden's latest run. It rises with each start.
    pub runs: u64,
    pub was_reimaged: bool,
    pub was_released: bool,
    /// `drain` has returned 0, so it may go down at any moment.
    pub drained: bool,
    /// Its member's file fills the quota.
    pub bloated: bool,
    pub tls: Option<HostTls>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Power {
    On,
    Off,
    Destroyed,
}

/// The contents of a host's data directory.
#[derive(Clone, Hash)]
pub enum Disk {
    Empty,
    Damaged,
    Holds(Replica),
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

/// Hashes nothing, or every election would make a new state.
/// Only `recover` reads the log's end, and no exhaustive search runs that.
impl Hash for Log {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A running etcd process.
#[derive(Clone, Default, Hash)]
pub struct Etcd {
    /// Whether it serves clients, which it does only once it has been part of a quorum.
    pub serving: bool,
    pub follows: Option<MemberId>,
    /// Its files were deleted under it.
    pub unlinked: bool,
    pub defragmenting: bool,
    pub starting_for: Duration,
    /// The certificates that it found as it started.
    pub read: Option<Set>,
    /// What it was started with. A boot member has none.
    pub settings: Option<Arc<Settings>>,
}

/// What a running warden holds in memory, and loses when it dies.
#[derive(Clone, Hash)]
pub struct Warden {
    pub caller: Caller,
    pub clocks: Clocks,
    pub jobs: Jobs,
    pub phase: Phase,
    /// Its last step was a launch. Back-off then makes it observe the cluster before the next.
    pub just_launched: bool,
    pub has_failed_to_start: bool,
    /// It has stopped its member for a fence.
    pub halted: bool,
    pub draft: Draft,
    /// The settings on which its member last exited at once.
    pub failed_on: Option<Arc<Settings>>,
    pub snapshot: Option<SnapshotOrder>,
    /// For how long each member has truly been away from a quorum, as far as this warden was awake for it.
    pub absences: BTreeMap<MemberId, Duration>,
    /// A while has passed since it decided on a call.
    pub has_slept: bool,
}

/// How far a warden is in its pass. Any number of events may happen between two phases.
#[derive(Clone, Hash)]
pub enum Phase {
    Idle,
    /// It has read the records and the member list, and has yet to ask the members.
    Read(Arc<Machine>),
    Decided {
        step: Arc<Step>,
        seen: Revisions,
    },
}

impl Warden {
    pub fn new(run: RunId) -> Self {
        Self {
            caller: Caller::new(run),
            clocks: Clocks::default(),
            jobs: fresh_jobs(),
            phase: Phase::Idle,
            just_launched: false,
            has_failed_to_start: false,
            halted: false,
            draft: Draft::None,
            failed_on: None,
            snapshot: None,
            absences: BTreeMap::new(),
            has_slept: false,
        }
    }
}

impl Host {
    pub fn new(name: String, number: u8, is_boot: bool) -> Self {
        let ip = Ipv4Addr::new(10, 0, 0, number);
        let site = Site {
            host: ip.to_string(),
            ip: ip.into(),
            tls: false,
            client_port: 1,
            peer_port: PEER_PORT,
            metrics_port: 3,
            warden_port: 4,
        };
        Self {
            node: Arc::new(Node { name, site, labels: Default::default(), taints: vec![], cordoned: false }),
            is_boot,
            power: Power::On,
            cut_off: false,
            disk: Disk::Empty,
            draft: None,
            drafted_from: None,
            unreadable: false,
            faults: BTreeSet::new(),
            standalone: None,
            migrator: None,
            failed_migration: None,
            process: None,
            node_state: NodeState::default(),
            copy: CopyOnDisk::default(),
            warden: None,
            runs: u64::from(number) << 8,
            was_reimaged: false,
            was_released: false,
            drained: false,
            bloated: false,
            tls: None,
        }
    }

    pub fn replica(&self) -> Option<&Replica> {
        if let Disk::Holds(replica) = &self.disk { Some(replica) } else { None }
    }

    pub fn running(&self) -> Option<(&Replica, &Etcd)> {
        self.replica().zip(self.process.as_ref())
    }

    pub fn start_warden(&mut self) {
        self.runs += 1;
        self.warden = Some(Warden::new(RunId(self.runs)));
    }

    pub fn runs_without_files(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.unlinked)
    }

    /// Whether a warden is what runs its member, or would.
    pub fn has_own_warden(&self) -> bool {
        !self.is_boot && self.standalone.is_none() && self.migrator.is_none()
    }

    pub fn end_process(&mut self) {
        self.end_defragmentation(Err("it exited".into()));
        if self.process.take().is_some_and(|process| process.unlinked) {
            self.disk = Disk::Empty;
        }
    }

    /// Whether it has a warden that is between two passes.
    pub fn is_idle(&self) -> bool {
        self.warden.as_ref().is_some_and(|warden| matches!(warden.phase, Phase::Idle))
    }

    /// Whether its warden is about to start a member that has only just failed to start.
    pub fn retries_a_start(&self) -> bool {
        self.warden.as_ref().is_some_and(|warden| warden.has_failed_to_start)
            && matches!(self.pending(), Some(Step::Launch(_)))
    }

    /// The step that its warden has decided on and has yet to carry out.
    pub fn pending(&self) -> Option<&Step> {
        if let Phase::Decided { step, .. } = &self.warden.as_ref()?.phase { Some(step) } else { None }
    }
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

pub fn fresh_jobs() -> Jobs {
    let mut jobs = Jobs::default();
    jobs.free_bytes = Some(u64::MAX);
    jobs
}

/// An `adopt` or `release` command that is under way.
#[derive(Clone)]
pub struct Migrator {
    pub migration: Migration,
    pub status: MigrationStatus,
    pub clocks: Clocks,
}

impl Hash for Migrator {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        format!("{:?} {:?}", self.migration.phase, self.status).hash(hasher);
        self.clocks.hash(hasher);
    }
}

/// A node's copy of the records. It is left out of the hash, or every observation would make a new state.
/// Only tampering makes it matter, and no exhaustive search has that.
#[derive(Clone, Default)]
pub struct CopyOnDisk(pub Option<Arc<RecordsCopy>>);

impl Hash for CopyOnDisk {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
