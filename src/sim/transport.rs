//! The move to mutual TLS: which modes can dial which, and which admit the API server.

use std::sync::Arc;

use super::act::revisions;
use super::event::Ending;
use super::host::Host;
use super::pki::{HostTls, Pki};
use super::state::Sim;
use super::tls::set;
use super::{Checked, require};
use crate::model::*;
use crate::plan::*;
use crate::spec::{Security, Spec, Tls, Transport};

/// The API server, in a cluster that began without mutual TLS.
#[derive(Clone, Copy, Hash)]
pub struct Clients {
    /// What the members had at first.
    pub first: Security,
    pub knows_ca: bool,
    pub has_certificate: bool,
}

impl Clients {
    /// The spec that asks for mutual TLS between peers, and for clients too if `is_for_all`.
    pub fn secure(self, spec: &Spec, is_for_all: bool) -> Spec {
        let transport = Transport { peers: None, clients: (!is_for_all).then_some(self.first) };
        Spec { tls: Some(Tls::CaSecret("ca".into())), transport, ..spec.clone() }
    }

    pub fn as_at_first(self, spec: &Spec) -> Spec {
        let given = Some(self.first).filter(|it| *it != Security::Http);
        Spec { tls: None, transport: Transport { peers: given, clients: given }, ..spec.clone() }
    }

    fn are_admitted_by(self, mode: Mode) -> bool {
        match mode {
            Mode::ServerTls => self.knows_ca,
            Mode::MutualTls => self.has_certificate,
            _ => true,
        }
    }
}

/// Whether a member in one mode gets through to the peer port of one in another.
fn can_dial(from: Mode, to: Mode) -> bool {
    match (from, to) {
        (_, Mode::Http | Mode::HttpOrTls) => true,
        (Mode::Http, _) | (Mode::AutoTls, Mode::MutualTls) => false,
        (Mode::AutoTls | Mode::IssuedAutoTls, _) => true,
        (_, to) => to != Mode::AutoTls,
    }
}

impl Host {
    fn running_site(&self) -> Option<&Site> {
        Some(self.process.as_ref()?.settings.as_ref().map_or(&self.node.site, |settings| &settings.site))
    }
}

impl Sim {
    /// Has the cluster begin with `first` on both ports. A pivot may have TLS in its spec from the start.
    pub fn begin_without_tls(&mut self, first: Security, pivots_to_tls: bool) {
        let clients = Clients { first, knows_ca: false, has_certificate: false };
        let spec = &self.source.spec;
        self.source.spec =
            Arc::new(if pivots_to_tls { clients.secure(spec, true) } else { clients.as_at_first(spec) });
        self.clients = Some(clients);
        self.follow_transport();
    }

    /// Hands the secrets out once a spec names them, and gives each node the site that its warden would.
    pub fn follow_transport(&mut self) {
        if self.clients.is_none() {
            return;
        }
        if self.pki.is_none() && self.spec().tls.is_some() {
            let first = set(1, 0);
            let tls = HostTls { secrets: first.clone(), reloads_leaves: true, ..HostTls::default() };
            self.hosts.iter_mut().filter(|host| !host.is_boot).for_each(|host| host.tls = Some(tls.clone()));
            self.pki = Some(Pki { newest: first.clone(), issued: 0, client: first, has_left_clients: false });
        }
        for host in self.hosts.iter_mut().filter(|host| !host.is_boot) {
            let known = host.node_state.cluster.as_ref();
            let posture = known.map_or(Posture::of(&self.source.spec, None), |it| {
                Posture::of(&it.desired.spec, it.transport)
            });
            let site = posture.site(&host.node.site, host.own().map(|own| &own.settings.site));
            if site != host.node.site {
                Arc::make_mut(&mut host.node).site = site;
            }
        }
    }

    /// A person makes the API server ready for the gate that `world` shows, and confirms it.
    pub fn pass_gate(&mut self, host: usize, world: &World, gate: ClientGate) -> Checked<bool> {
        let Some(Ok(step)) = Cluster::current(world).map(|cluster| transport::confirm(cluster, gate)) else {
            return Err(format!("{gate} is asked for, and cannot be confirmed").into());
        };
        for clients in self.clients.iter_mut() {
            clients.knows_ca = true;
            clients.has_certificate |= gate == ClientGate::ClientsMoved;
        }
        step.map_or(Ok(false), |step| self.carry_out(host, &step, revisions(world), Ending::Clean))
    }

    /// Checks that every member admits the API server and could dial every other, and that of any two at least
    /// one is listed with the scheme that it listens with. One direction is enough for raft.
    pub fn check_transport(&self) -> Checked {
        let Some(clients) = self.clients else { return Ok(()) };
        let running = |entry: &Arc<Entry>| {
            let host = self.host_running(entry.id)?;
            let modes = host.running_site()?.modes();
            let is_listed = entry.peer_urls[0].starts_with("https:") == modes.peers_listen_with_tls();
            Some((&host.node.name, modes, is_listed))
        };
        let members: Vec<_> = self.members().filter_map(running).collect();
        for (name, modes, is_listed) in &members {
            require(clients.are_admitted_by(modes.clients), || {
                format!("the member on {name} refuses the API server")
            })?;
            for (other, theirs, is_other_listed) in members.iter().filter(|(other, ..)| other != name) {
                require(can_dial(modes.peers, theirs.peers) && (*is_listed || *is_other_listed), || {
                    format!("the member on {name} cannot dial the one on {other}")
                })?;
            }
        }
        Ok(())
    }

    /// Whether the change has ended, with every member as the spec asks.
    pub fn is_secured(&self) -> bool {
        let mut sites = self.living().filter_map(Host::running_site);
        self.state().is_some_and(|state| state.transport.is_none())
            && sites.all(|site| site.modes() == Modes::of(self.spec()))
    }
}
