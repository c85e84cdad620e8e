//! The whole simulated world: hosts, their disks and processes, and the calls on their way.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::machine::Machine;
use super::rebuild::Epochs;
use super::tls::{HostTls, Pki, Set};
use crate::plan::*;
use crate::spec::{SelfHosted, Spec, Version};

pub const WITHOUT_LEARNERS: Version = Version::new(3, 1, 16);
pub const WITH_HANDOVER_ONLY: Version = Version::new(3, 3, 15);
pub const WITH_LEARNERS: Version = Version::new(3, 5, 16);
/// From here on etcd admits an add while a minority is disconnected.
pub const WITH_LENIENT_ADDS: Version = Version::new(3, 6, 11);

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub version: Version,
    pub nodes: usize,
    /// With none, a person must run `init`.
    pub boot_members: usize,
    pub size: usize,
}

#[derive(Clone, Hash)]
pub struct Sim {
    pub version: Version,
    pub source: Source,
    /// The nodes, and then the boot members' hosts.
    pub hosts: Vec<Host>,
    /// The last committed state. Every entry up to it has been acknowledged.
    pub tip: Option<Arc<Machine>>,
    pub leader: Option<MemberId>,
    /// The members whose logs the present leader believes that it knows.
    pub matched: BTreeSet<MemberId>,
    pub in_flight: Vec<Flight>,
    pub past: Past,
    pub pki: Option<Pki>,
}

/// What has truly happened to members, which no warden can see.
#[derive(Clone, Default, Hash)]
pub struct Past {
    pub has_stored: BTreeSet<MemberId>,
    pub lost_data: BTreeSet<MemberId>,
    /// Started empty while the cluster was down for want of them.
    pub hurried: BTreeSet<MemberId>,
    /// Away for a long time while the others had quorum.
    pub long_absent: BTreeSet<MemberId>,
    pub epochs: Epochs,
    /// The minor versions of which a snapshot was taken.
    pub snapshots: BTreeSet<u32>,
}

#[derive(Clone, Debug, Hash)]
pub struct Flight {
    pub call: Call,
    /// It has passed etcd's strict check already.
    pub admitted: bool,
    /// It has been on its way for longer than `replaceAfter`.
    pub ancient: bool,
}

#[derive(Clone, Hash)]
pub struct Host {
    pub node: Arc<Node>,
    pub is_boot: bool,
    pub power: Power,
    /// Hosts that are cut off reach each other, and nobody else.
    pub cut_off: bool,
    pub disk: Disk,
    /// The data of a new epoch, beside the live data.
    pub draft: Option<Arc<Machine>>,
    pub unreadable: bool,
    pub process: Option<Etcd>,
    pub memory: Memory,
    pub warden: Option<Warden>,
    pub runs: u64,
    pub was_reimaged: bool,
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

#[derive(Clone, Hash)]
pub enum Disk {
    Empty,
    Damaged,
    Holds(Replica),
}

#[derive(Clone)]
pub struct Replica {
    pub cluster: ClusterId,
    pub id: MemberId,
    pub stored: u32,
    pub applied: Option<Arc<Machine>>,
    /// What it would have applied, had it not heard that its last entry was committed.
    pub applied_before: Option<Arc<Machine>>,
}

#[derive(Clone, Default, Hash)]
pub struct Etcd {
    /// A member serves no client until it has been part of a quorum.
    pub serving: bool,
    pub follows: Option<MemberId>,
    /// Its files were deleted under it.
    pub unlinked: bool,
    pub defragmenting: bool,
    /// Ages passed while it was starting.
    pub is_old: bool,
    /// The certificates that it found as it started.
    pub read: Option<Set>,
    /// What it was started with. A boot member has none.
    pub settings: Option<Arc<Settings>>,
}

#[derive(Clone, Hash)]
pub struct Warden {
    pub caller: Caller,
    pub clocks: Clocks,
    pub chores: Chores,
    pub phase: Phase,
    /// Its last step was a launch. Back-off then makes it look at the cluster before the next.
    pub just_launched: bool,
    pub halted: bool,
    pub draft: Draft,
    /// The settings on which its member last exited at once.
    pub failed_on: Option<Arc<Settings>>,
    pub snapshot: Option<SnapshotOrder>,
}

/// Any number of events may pass between two phases.
#[derive(Clone, Hash)]
pub enum Phase {
    Idle,
    /// It has read the records and the member list, and has yet to ask the members.
    Read {
        machine: Arc<Machine>,
        disturbed: bool,
    },
    Decided {
        step: Arc<Step>,
        seen: Revisions,
    },
}

impl Host {
    fn new(name: String, number: u8, is_boot: bool) -> Self {
        let ip = Ipv4Addr::new(10, 0, 0, number);
        let site = Site {
            host: ip.to_string(),
            ip: ip.into(),
            tls: false,
            client_port: 1,
            peer_port: 2,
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
            unreadable: false,
            process: None,
            memory: Memory::default(),
            warden: None,
            runs: u64::from(number) << 8,
            was_reimaged: false,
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
        self.warden = Some(Warden {
            caller: Caller::new(RunId(self.runs)),
            clocks: Clocks::default(),
            chores: super::upkeep::fresh_chores(),
            phase: Phase::Idle,
            just_launched: false,
            halted: false,
            draft: Draft::None,
            failed_on: None,
            snapshot: None,
        });
    }

    pub fn end_process(&mut self) {
        self.end_defragmentation(Err("it exited".into()));
        if self.process.take().is_some_and(|process| process.unlinked) {
            self.disk = Disk::Empty;
        }
    }

    pub fn pending(&self) -> Option<&Step> {
        if let Phase::Decided { step, .. } = &self.warden.as_ref()?.phase { Some(step) } else { None }
    }
}

/// Without the length of the log, of which only the order among replicas matters.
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
            applied: Some(machine.clone()),
            applied_before: None,
        }
    }
}

impl Sim {
    pub fn new(Setup { version, nodes, boot_members, size }: Setup) -> Self {
        let mut hosts: Vec<_> = (0..nodes).map(|n| Host::new(format!("node-{n}"), n as u8, false)).collect();
        hosts.iter_mut().for_each(Host::start_warden);
        let mut boot: Vec<_> =
            (0..boot_members).map(|n| Host::new(format!("boot-{n}"), 50 + n as u8, true)).collect();
        let founders = boot.iter().map(|host| (host.node.name.clone(), &host.node.site));
        let tip = (boot_members > 0).then(|| Arc::new(Machine::founded(ClusterId(0xc0), founders)));
        for (host, id) in boot.iter_mut().zip(tip.iter().flat_map(|tip| tip.voters())) {
            (host.disk, host.process) =
                (Disk::Holds(Replica::of(tip.as_ref().unwrap(), id)), Some(Etcd::default()));
        }
        let self_hosted = boot.first().map(|host| SelfHosted {
            boot_member_client_endpoint: Some(host.node.site.client_url()),
            skip_boot_member_removal: false,
        });
        let spec = Arc::new(Spec { self_hosted, ..Spec::of_size(size) });
        hosts.extend(boot);
        let source = Source { name: "etcd".into(), spec, authority: Authority::File };
        Self {
            version,
            source,
            hosts,
            tip,
            leader: None,
            matched: BTreeSet::new(),
            in_flight: vec![],
            past: Past::default(),
            pki: None,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> + use<> {
        0..self.hosts.iter().filter(|host| !host.is_boot).count()
    }

    pub fn host_running(&self, id: MemberId) -> Option<&Host> {
        let cluster = self.tip.as_ref()?.cluster;
        self.hosts.iter().find(|host| {
            host.running().is_some_and(|(replica, _)| (replica.cluster, replica.id) == (cluster, id))
        })
    }

    pub fn size(&self) -> usize {
        let live = self.tip.as_ref().and_then(|tip| tip.records.desired.as_ref());
        live.map_or(self.source.spec.size, |desired| desired.spec.size)
    }
}
