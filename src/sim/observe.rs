//! What a warden would see: only what is on its side of a partition, and only from members that serve.

use std::borrow::Cow;
use std::sync::Arc;

use super::event::LocalFault;
use super::host::{Disk, Host, Power};
use super::machine::{Machine, Replica};
use super::state::Sim;
use crate::model::*;
use crate::plan::*;
use crate::problem::Problem;

impl Sim {
    /// The world as the host's warden sees it. `read` is an earlier reading of the records and member list.
    pub fn observe(&self, host: usize, read: Option<&Arc<Machine>>) -> World {
        let mut world = self.observe_alone(host, read);
        self.ask_peers_under_alarm(host, &mut world);
        self.ask_peers_about_tls(host, &mut world);
        self.poll_peers(host, &mut world.recovery_view);
        world
    }

    /// As `observe`, without what follows from other wardens' observations: alarms, CAs and recoveries.
    pub fn observe_alone(&self, host: usize, read: Option<&Arc<Machine>>) -> World {
        let at = &self.hosts[host];
        let mut world = World { cluster_view: self.cluster_view(host, read), ..self.observe_locally(host) };
        self.deny(host, &mut world);

        let all_sign = world.records_copy().map(|copy| copy.all_sign);
        let read = world.cluster_view.current().and_then(|view| view.records.as_ref().ok());
        let is_in_doubt = read.is_some_and(|read| records::needs_peer_statuses(read, true, all_sign));
        let is_new = world.node_state.cluster.is_none();
        // `adopt` knows of no other host.
        let is_adopting = at.warden.is_none() && is_new;
        if (world.cluster_view.current().is_none() || is_new || is_in_doubt) && !is_adopting {
            for (number, other) in self.others(host) {
                if !other.is_boot || self.source.spec.boot_endpoint() == Some(&other.node.site.client_url()) {
                    world.contacts.push(contact(at, other));
                }
                if at.reaches_warden_of(other) {
                    world.peer_statuses.push(self.observe_locally(number).peer_status());
                }
            }
        }
        records::drop_untrusted(&mut world);
        let version = self.etcd_for(version_to_join(&world));
        world.local.etcd = if at.has_etcd(version) { Ok(version) } else { Err("it is being fetched".into()) };
        world
    }

    /// The world from which a warden answers another.
    pub fn observe_cluster(&self, host: usize) -> World {
        World { cluster_view: self.cluster_view(host, None), ..self.observe_locally(host) }
    }

    fn cluster_view(&self, host: usize, read: Option<&Arc<Machine>>) -> ClusterView {
        match read.or_else(|| self.quorum_read(host)) {
            Some(machine) => ClusterView::Current(self.view(&self.hosts[host], machine, MemberId(0), true)),
            None => self.stale_view(&self.hosts[host]),
        }
    }

    /// The world as far as the host can observe it without the network.
    pub fn observe_locally(&self, host: usize) -> World {
        let at = &self.hosts[host];
        // `adopt` and `release` observe as a warden does that has just started.
        let warden = at.warden.as_ref().map(Cow::Borrowed).unwrap_or_default();
        let data = match (&at.disk, &at.process) {
            _ if at.unreadable => Data::Unreadable("input/output error".into()),
            (Disk::Empty, _) => Data::Empty,
            (_, Some(process)) if process.unlinked => Data::Empty,
            (Disk::Damaged, _) => Data::Damaged("crc mismatch".into()),
            (Disk::Holds(replica), _) => Data::Holds { cluster: replica.cluster, member: replica.id },
        };
        let process = match at.process.as_ref().filter(|_| at.standalone.is_none()) {
            Some(process) if process.serving => Process::Running,
            Some(_) => Process::Starting,
            None => Process::Stopped(String::new()),
        };
        let blank = World::unobserved(Node::clone(&at.node), at.node_state.clone(), RunId(0));
        let mut world = World {
            release: at.release(),
            // `adopt` and `release` do not read it.
            copy: if at.migrator.is_some() { None } else { at.copy.0.clone() },
            local: Local {
                process,
                data,
                etcd: Ok(self.version),
                is_occupied: at.standalone.is_some() && at.process.is_some(),
                tls: at.local_tls(),
                rollout: self.rollout(at),
                ..blank.local
            },
            source: Some(self.source.clone()),
            recovery_view: at.own_recovery_view(),
            clocks: warden.clocks.clone(),
            jobs: self.jobs_of(at, &warden),
            caller: warden.caller.clone(),
            ..blank
        };
        if self.clients.is_some() && !world.needs_certificates() {
            world.local.tls = LocalTls::default();
        }
        self.show_local_faults(at, &mut world);
        world
    }

    /// The state that a linearizable read from the host would return, if one would succeed.
    pub fn quorum_read(&self, host: usize) -> Option<&Arc<Machine>> {
        let at = &self.hosts[host];
        let is_reached =
            self.hosts.iter().any(|other| answers_as_voter(at, other).is_some() && self.is_in_sync(other));
        self.tip.as_ref().filter(|tip| is_reached && at.accepts(tip.cluster) && self.has_quorum())
    }

    /// The view without quorum. It picks the member to ask as the real observer does, the peer port included.
    fn stale_view(&self, at: &Host) -> ClusterView {
        let own = at.own().map(|own| own.id);
        let witnesses = self.hosts.iter().filter_map(|other| answers_as_voter(at, other));
        if let Some((id, machine)) = witnesses.max_by_key(|(id, machine)| (Some(*id) == own, machine.index)) {
            return ClusterView::Stale(self.view(at, machine, id, false));
        }
        let mut started =
            at.node_state.cluster.iter().flat_map(|known| &known.members).filter(|it| it.has_started());
        let only_known = started.next().filter(|_| started.next().is_none());
        let peer = only_known.map(|only| only.id).or(own).and_then(|id| self.host_running(id));
        match peer.filter(|peer| at.reaches(peer) && at.is_admitted_by(peer)).and_then(Host::replica) {
            Some(Replica { id, applied: Some(machine), .. }) => ClusterView::Stale(View {
                records: Err("no member serves clients".into()),
                ..self.view(at, machine, *id, false)
            }),
            _ => ClusterView::Unreachable,
        }
    }

    fn view(&self, at: &Host, machine: &Machine, witness: MemberId, through_quorum: bool) -> View {
        let through_quorum = through_quorum && self.has_quorum();
        let probe = |id| {
            let host = self.host_running(id).filter(|host| host.answers(at))?;
            let (process, applied) = (host.process.as_ref()?, host.applied()?);
            let reads = through_quorum && self.is_in_sync(host) && applied.is_voter(id);
            let has_protocol = self.version_on(host).has(Capability::Downgrade);
            Some(Probe {
                version: self.version_on(host),
                leader: process.follows.filter(|_| !(reads && at.has(LocalFault::SeesNoLeader))),
                applied: u64::from(applied.index) + applied.second_learners.padding,
                revision: applied.revision() + applied.alarm.map_or(0, |_| self.past.deletions),
                db_size: host.db_size(),
                db_in_use: Some(0),
                alarms: applied.alarm.iter().map(|alarm| format!("alarm:{alarm}")).collect(),
                storage_minor: has_protocol.then(|| self.cluster_minor(applied)),
                downgrade_minor: applied.downgrade.filter(|_| has_protocol),
                quorum_read: if reads { Ok(()) } else { Err("no quorum".into()) },
            })
        };
        let member = |entry: &Arc<Entry>| Member {
            entry: entry.clone(),
            probe: probe(entry.id).ok_or_else(|| "no answer".into()),
        };
        View {
            cluster: machine.cluster,
            witness,
            members: machine.members.iter().map(member).collect(),
            records: at.read_records(machine).cloned(),
        }
    }
}

impl Host {
    /// Whether its member answers that host's warden.
    fn answers(&self, asking: &Self) -> bool {
        self.is_serving() && !self.is_defragmenting() && asking.reaches(self) && asking.is_admitted_by(self)
    }
}

/// The member on `other` and its state, if it answers `at` as a voter. A learner refuses to list the members.
fn answers_as_voter<'a>(at: &Host, other: &'a Host) -> Option<(MemberId, &'a Arc<Machine>)> {
    let (replica, applied) = (other.replica()?, other.applied()?);
    let is_voter = other.answers(at) && applied.is_voter(replica.id) && at.accepts(replica.cluster);
    is_voter.then_some((replica.id, applied))
}

/// What `at` finds at the client URL of `other`.
pub fn contact(at: &Host, other: &Host) -> Contact {
    let silent = Answer::Unknown(Problem::without_fix("timed out"));
    let answer = match other.running() {
        // A person takes a host that is gone for good out of --join.
        _ if other.power == Power::Destroyed => Answer::Refused,
        _ if !at.reaches(other) || other.power == Power::Off => silent,
        Some((replica, process)) if process.serving => Answer::Cluster(replica.cluster),
        Some(_) => silent,
        None => Answer::Refused,
    };
    Contact { url: other.node.site.client_url(), answer }
}
