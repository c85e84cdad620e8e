//! The whole simulated world: hosts, their disks and processes, and the calls in flight.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::host::{Disk, Etcd, Host, Warden};
use super::machine::{Log, Machine, Replica};
use super::past::Past;
use super::pki::Pki;
use super::transport::Clients;
use crate::model::*;
use crate::plan::tests::case::source;
use crate::spec::{SelfHosted, Spec, Version};

pub const WITHOUT_LEARNERS: Version = Version::new(3, 1, 16);
pub const WITH_HANDOVER_ONLY: Version = Version::new(3, 3, 15);
pub const WITH_LEARNERS: Version = Version::new(3, 5, 16);
/// The first version that admits an add while a minority is disconnected.
pub const WITH_LENIENT_ADDS: Version = Version::new(3, 6, 11);

/// The shape of the cluster with which a run begins.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub version: Version,
    pub nodes: usize,
    /// How many boot members there are. With none, a person must run `init`.
    pub boot_members: usize,
    pub size: usize,
}

/// The true state of the simulated cluster and of all its hosts.
#[derive(Clone, Hash)]
pub struct Sim {
    pub version: Version,
    pub source: Source,
    /// The nodes, and then the boot members' hosts.
    pub hosts: Vec<Host>,
    /// The last committed state. Every entry up to it has been acknowledged.
    pub tip: Option<Arc<Machine>>,
    pub leader: Option<MemberId>,
    /// Where the last leader's log ends.
    pub log: Log,
    /// The members whose logs the present leader believes that it knows.
    pub matched: BTreeSet<MemberId>,
    pub in_flight: Vec<Flight>,
    pub past: Past,
    pub pki: Option<Pki>,
    pub clients: Option<Clients>,
    /// Whether scheduled backups and hash checks run.
    pub periodic: bool,
    /// Whether etcd's own authentication is on, and so refuses every request of a warden.
    pub has_auth: bool,
}

/// A call to etcd that has been sent, and may still take effect.
#[derive(Clone, Debug, Hash)]
pub struct Flight {
    pub call: Call,
    /// It has passed etcd's strict check already.
    pub admitted: bool,
    pub age: Duration,
}

/// Founds a cluster with a running member on each of the hosts, and no records.
pub fn found_on(hosts: &mut [Host]) -> Arc<Machine> {
    let founders = hosts.iter().map(|host| (host.node.name.clone(), &host.node.site));
    let tip = Arc::new(Machine::founded(ClusterId(0xc0), founders));
    for (host, id) in hosts.iter_mut().zip(tip.voters()) {
        (host.disk, host.process) = (Disk::Holds(Replica::of(&tip, id)), Some(Etcd::default()));
    }
    tip
}

impl Sim {
    pub fn new(Setup { version, nodes, boot_members, size }: Setup) -> Self {
        let mut hosts: Vec<_> = (0..nodes).map(|n| Host::new(format!("node-{n}"), n as u8, false)).collect();
        hosts.iter_mut().for_each(Host::start_warden);
        let mut boot: Vec<_> =
            (0..boot_members).map(|n| Host::new(format!("boot-{n}"), 50 + n as u8, true)).collect();
        let tip = (boot_members > 0).then(|| found_on(&mut boot));
        let self_hosted = boot.first().map(|host| SelfHosted {
            boot_member_client_endpoint: Some(host.node.site.client_url()),
            skip_boot_member_removal: false,
        });
        let source = source(Spec { self_hosted, ..Spec::of_size(size) }, Authority::File);
        hosts.extend(boot);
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
            clients: None,
            log: Log::default(),
            periodic: false,
            has_auth: false,
        }
    }

    /// The numbers of the hosts that are nodes, which leaves out the boot members' hosts.
    pub fn nodes(&self) -> impl Iterator<Item = usize> + use<> {
        0..self.hosts.iter().filter(|host| !host.is_boot).count()
    }

    pub fn others(&self, host: usize) -> impl Iterator<Item = (usize, &Host)> {
        self.hosts.iter().enumerate().filter(move |(other, _)| *other != host)
    }

    pub fn warden(&mut self, host: usize) -> &mut Warden {
        self.hosts[host].warden.as_mut().expect("a warden")
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.tip.iter().flat_map(|tip| &tip.members)
    }

    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.tip.iter().flat_map(|tip| tip.voters())
    }

    pub fn state(&self) -> Option<&ClusterState> {
        self.tip.as_ref()?.state()
    }

    pub fn host_running(&self, id: MemberId) -> Option<&Host> {
        let cluster = self.tip.as_ref()?.cluster;
        self.hosts.iter().find(|host| {
            host.running().is_some_and(|(replica, _)| (replica.cluster, replica.id) == (cluster, id))
        })
    }

    pub fn is_member(&self, host: &Host) -> bool {
        let (Some(tip), Some(replica)) = (&self.tip, host.replica()) else { return false };
        tip.cluster == replica.cluster && tip.member(replica.id).is_some()
    }

    pub fn spec(&self) -> &Spec {
        let live = self.tip.as_ref().and_then(|tip| tip.records().desired.as_ref());
        live.map_or(&self.source.spec, |desired| &desired.spec)
    }

    pub fn size(&self) -> usize {
        self.spec().size
    }
}
