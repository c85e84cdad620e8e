//! Faults that deceive a warden about its own member: a cloned disk, a missing mount, a wedged process, and
//! damage that etcd reports with a message that the warden does not know.

use std::sync::{Arc, LazyLock};

use super::event::LocalFault;
use super::host::{Disk, Host};
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;
use crate::plan::tests::case::mount;
use crate::plan::*;

static MOUNTED: LazyLock<Option<Arc<Mount>>> = LazyLock::new(|| mount("etcd", None));
static UNMOUNTED: LazyLock<Option<Arc<Mount>>> = LazyLock::new(|| mount("mnt/disk/etcd", None));

static WAL_MOUNTED: LazyLock<Arc<Mount>> = LazyLock::new(|| wal_mount(""));
static WAL_UNMOUNTED: LazyLock<Arc<Mount>> = LazyLock::new(|| wal_mount("mnt/wal"));

fn wal_mount(within: &str) -> Arc<Mount> {
    Arc::new(Mount { volume: Volume { data_dir: "/mnt/wal".into(), within: within.into() }, pending: None })
}

impl Host {
    /// Every other host has a `--wal-dir`, and that is the disk that it may miss.
    fn has_wal_dir(&self) -> bool {
        self.node.name.ends_with(['1', '3', '5'])
    }

    /// The member of whose disk it has a clone. That counts as no replica, since it must never run.
    pub fn cloned_member(&self) -> Option<MemberId> {
        let is_copy = self.has(LocalFault::Cloned) && self.node_state.former_name(&self.node.name).is_some();
        self.own().filter(|_| is_copy).map(|own| own.id)
    }

    /// Whether it has a member that has settled in, and nothing else under way.
    fn has_plain_member(&self) -> bool {
        let NodeState { member, pair_decision, recovery, provenance, .. } = &self.node_state;
        let id = member.as_ref().filter(|own| own.lifecycle == Lifecycle::Established).map(|own| own.id);
        self.has_own_warden()
            && self.data_id().is_some_and(|held| Some(held) == id)
            && provenance.as_ref().is_some_and(|known| known.member == id && known.volume.is_some())
            && pair_decision.is_none()
            && !recovery.is_under_way()
    }
}

impl Sim {
    /// Whether one of this module's faults can be injected on the host.
    pub fn can_ail(&self, fault: LocalFault, at: &Host) -> bool {
        if fault != LocalFault::Cloned {
            return at.has_plain_member() && !at.runs_without_files() && !at.unreadable;
        }
        let is_blank = at.own().is_none() && matches!(at.disk, Disk::Empty) && at.has_own_warden();
        let is_awaited = at.node_state.invitation.is_some()
            || at.node_state.recovery.is_under_way()
            || self.tip.as_ref().is_none_or(|tip| tip.is_taken(&at.node.site.peer_url()));
        is_blank && !is_awaited && self.pki.is_none() && self.template().is_some()
    }

    /// The host whose disk is cloned: one whose member is down, if there is one.
    fn template(&self) -> Option<&Host> {
        let members = self.hosts.iter().filter(|host| host.has_plain_member() && self.is_member(host));
        members.min_by_key(|host| host.process.is_some())
    }

    /// Injects one of this module's faults.
    pub fn ail(&mut self, fault: LocalFault, host: usize) {
        self.end_process(host);
        let copied = self.template().map(|template| template.node_state.clone());
        let at = &mut self.hosts[host];
        match fault {
            LocalFault::Cloned => {
                (at.node_state, at.was_reimaged, at.drained) = (copied.unwrap_or_default(), true, false);
                at.start_warden();
            }
            LocalFault::Unmounted => at.unreadable = true,
            _ => self.past.ailing.extend(at.data_id()),
        }
    }

    /// Whether the fault affects the host's present member, and not one that it has replaced.
    fn suffers(&self, at: &Host, fault: LocalFault) -> bool {
        let is_ailing = at.data_id().is_some_and(|id| self.past.ailing.contains(&id));
        at.has(fault) && at.process.is_none() && at.has_own_warden() && is_ailing
    }

    /// Whether the member's process runs and does nothing. To raft it is down, and a fence ends it.
    pub fn is_wedged(&self, at: &Host) -> bool {
        self.suffers(at, LocalFault::Wedged) && at.warden.as_ref().is_none_or(|warden| !warden.halted)
    }

    /// Changes an observation to what the warden would see under these faults.
    pub fn show_ailments(&self, at: &Host, world: &mut World) {
        let wal_mount = if at.has(LocalFault::Unmounted) { &WAL_UNMOUNTED } else { &WAL_MOUNTED };
        world.local.wal_mount = at.has_wal_dir().then(|| Arc::clone(wal_mount));
        let (data, mount) = match at.cloned_member().zip(world.cluster_id()) {
            _ if at.has(LocalFault::Unmounted) && at.has_wal_dir() => (Data::Remnant, &MOUNTED),
            _ if at.has(LocalFault::Unmounted) => (Data::Empty, &UNMOUNTED),
            Some((member, cluster)) if !at.unreadable => (Data::Holds { cluster, member }, &MOUNTED),
            _ => (world.local.data.clone(), &MOUNTED),
        };
        world.find_data(data, Option::clone(mount));
        if self.is_wedged(at) {
            world.local.process = Process::Starting;
        } else if self.suffers(at, LocalFault::UnknownDamage) {
            world.local.backing_off = true;
        } else {
            return;
        }
        world.local.stall = Some(Stall { is_host_fit: !at.has(LocalFault::PortTaken) });
    }

    /// Runs `member claim` where a person rightly would: never on a clone, only to give up an unmounted disk.
    pub fn claim(&mut self, host: usize) -> bool {
        let at = &self.hosts[host];
        let may_give_up = at.is_idle() && at.has(LocalFault::Unmounted) && self.is_held_elsewhere(host);
        let decision = may_give_up.then(|| request::claim(&self.observe(host, None)));
        let Some(Ok(Some(Step::SaveState(node_state)))) = decision else { return false };
        let at = &mut self.hosts[host];
        self.past.lost_data.extend(at.data_id());
        at.faults.remove(&LocalFault::Unmounted);
        (at.node_state, at.disk, at.unreadable) = (node_state, Disk::Empty, false);
        true
    }

    /// What the warden decides about its member unaided. A node that has moved may first look around, once.
    pub fn decision_from_disk(&self, host: usize) -> Decision {
        let world = self.observe_locally(host);
        match plan(&world).member {
            Some(Err(Wait::Looking)) => {
                plan(&World { cluster_view: ClusterView::Unreachable, ..world }).member
            }
            decision => decision,
        }
    }

    /// Checks that a clone neither runs the member, nor speaks or acts for it.
    pub fn check_clone(&self, host: usize, step: &Step) -> Checked {
        let Some(id) = self.hosts[host].cloned_member() else { return Ok(()) };
        let old = &self.hosts[host].node_state;
        let settings = |node_state: &NodeState| node_state.member.as_ref().map(|own| own.settings.clone());
        let usurps = match step {
            Step::Launch(_) | Step::ForceAlone | Step::Maintenance(MaintenanceStep::Defragment(_)) => true,
            Step::Register(registration) => registration.member.is_some(),
            Step::SaveState(new) => settings(new) != settings(old) || new.provenance != old.provenance,
            _ => false,
        };
        require(!usurps, || format!("promise 4: a clone takes member {id} for its own: {step}"))
    }
}
