//! One simulated machine: its disk, its etcd process and its warden.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::event::LocalFault;
use super::machine::{Machine, Replica};
use super::past::Writes;
use super::pki::{HostTls, Set};
use crate::model::*;
use crate::plan::adopt::{Migration, MigrationStatus};
use crate::spec::Version;

/// The peer port with which every host begins. A change of address is modelled as the next port.
pub const PEER_PORT: u16 = 2;

#[derive(Clone, Default, Hash)]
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
    pub has_local_backup: bool,
    pub tls: Option<HostTls>,
    /// The versions of etcd that it has while it must fetch them.
    pub programs: BTreeSet<Version>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Power {
    #[default]
    On,
    Off,
    Destroyed,
}

/// The contents of a host's data directory.
#[derive(Clone, Default, Hash)]
pub enum Disk {
    #[default]
    Empty,
    Damaged,
    Holds(Replica),
}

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
#[derive(Clone, Default, Hash)]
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
    pub fetch: Option<FetchOrder>,
    /// For how long each member has truly been away from a quorum, as far as this warden was awake for it.
    pub absences: BTreeMap<MemberId, Duration>,
    /// A while has passed since it decided on a call.
    pub has_slept: bool,
}

/// How far a warden is in its pass. Any number of events may happen between two phases.
#[derive(Clone, Default, Hash)]
pub enum Phase {
    #[default]
    Idle,
    /// It has read the records and the member list, and has yet to ask the members.
    Read(Arc<Machine>),
    Decided {
        step: Arc<Step>,
        seen: Revisions,
    },
}

fn node(name: String, number: u8) -> Node {
    let (host, ip) = (format!("10.0.0.{number}"), [10, 0, 0, number].into());
    let site = Site::new(host, ip, [1, PEER_PORT, 3, 4]);
    Node { name, site, labels: Default::default(), taints: vec![], cordoned: false }
}

/// Only so that a [`Host`] has a default.
impl Default for Node {
    fn default() -> Self {
        node(String::new(), 0)
    }
}

impl Host {
    pub fn new(name: String, number: u8, is_boot: bool) -> Self {
        Self { node: node(name, number).into(), is_boot, runs: u64::from(number) << 8, ..Self::default() }
    }

    pub fn replica(&self) -> Option<&Replica> {
        if let Disk::Holds(replica) = &self.disk { Some(replica) } else { None }
    }

    /// The ID of the member whose data it holds.
    pub fn data_id(&self) -> Option<MemberId> {
        self.replica().map(|replica| replica.id)
    }

    pub fn applied(&self) -> Option<&Arc<Machine>> {
        self.replica()?.applied.as_ref()
    }

    /// The member that its node state records.
    pub fn own(&self) -> Option<&OwnMember> {
        self.node_state.member.as_ref()
    }

    pub fn run(&self) -> Option<RunId> {
        self.warden.as_ref().map(|warden| warden.caller.owner.run)
    }

    pub fn reaches(&self, other: &Self) -> bool {
        self.cut_off == other.cut_off
    }

    pub fn reaches_warden_of(&self, other: &Self) -> bool {
        self.reaches(other) && other.warden.is_some()
    }

    pub fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.serving)
    }

    pub fn running(&self) -> Option<(&Replica, &Etcd)> {
        self.replica().zip(self.process.as_ref())
    }

    pub fn start_warden(&mut self) {
        self.runs += 1;
        self.warden = Some(Warden { caller: Caller::new(RunId(self.runs)), ..Warden::default() });
    }

    pub fn runs_without_files(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.unlinked)
    }

    /// Whether a warden is what runs its member, or would.
    pub fn has_own_warden(&self) -> bool {
        !self.is_boot && self.standalone.is_none() && self.migrator.is_none()
    }

    pub fn is_standalone(&self) -> bool {
        self.standalone.is_some() && self.migrator.is_none()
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

    pub fn has_just_launched(&self) -> bool {
        self.warden.as_ref().is_some_and(|warden| warden.just_launched)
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

/// An `adopt` or `release` command that is under way.
#[derive(Clone, Hash)]
pub struct Migrator {
    pub migration: Migration,
    pub status: MigrationStatus,
    pub clocks: Clocks,
}

/// A node's copy of the records. It is left out of the hash, or every observation would make a new state.
/// Only tampering makes it matter, and no exhaustive search has that.
#[derive(Clone, Default)]
pub struct CopyOnDisk(pub Option<Arc<RecordsCopy>>);

impl Hash for CopyOnDisk {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
