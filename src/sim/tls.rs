//! Certificates: the secrets on each host, who accepts whom, and what a rotation promises.
//!
//! A warden sees only the members with which a handshake would succeed. Members and the API server are not
//! parted by certificates in the model, because it is a broken promise if they would be.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::act::revisions;
use super::event::{Ending, TlsEvent};
use super::exemption::Exemption;
use super::host::{Disk, Host, Power};
use super::machine::Machine;
use super::pki::{HostTls, Pki, Set};
use super::state::{Sim, WITH_HANDOVER_ONLY};
use super::tally::require_unless;
use super::{Checked, tally};
use crate::model::*;
use crate::plan::*;

/// Trust in this one CA alone.
pub fn only(ca: u64) -> Trust {
    Trust::new([(); 3].map(|()| BTreeSet::from([Thumbprint(ca)])))
}

pub fn set(ca: u64, leaves: u64) -> Set {
    Arc::new(Credentials { leaves: Thumbprint(leaves), issuers: only(ca), trust: only(ca) })
}

fn shake_hands(one: &Credentials, other: &Credentials) -> bool {
    one.trust.accepts(&other.issuers) && other.trust.accepts(&one.issuers)
}

impl Host {
    /// For a trace: the CAs of each set's leaves, and those that it trusts.
    pub fn certificates(&self) -> String {
        let sets = [
            ("secrets", self.secrets().map(|it| Credentials::clone(it))),
            ("installed", self.installed().map(|it| Credentials::clone(it))),
            ("served", self.serves()),
        ];
        let tell = |(name, set): (_, Option<Credentials>)| {
            set.map(|it| format!(" | {name} {:?} {:?}", it.issuers.peer, it.trust.peer))
        };
        sets.into_iter().filter_map(tell).collect()
    }

    fn secrets(&self) -> Option<&Set> {
        Some(&self.tls.as_ref()?.secrets)
    }

    pub fn installed(&self) -> Option<&Set> {
        self.tls.as_ref()?.installed.as_ref()
    }

    /// The CAs that its member read as it started, and the leaves that a handshake would show.
    pub fn serves(&self) -> Option<Credentials> {
        let read = self.process.as_ref()?.read.as_ref()?;
        let leaves = self.installed().filter(|_| self.tls.as_ref().is_some_and(|tls| tls.reloads_leaves));
        Some(Credentials { trust: read.trust.clone(), ..Credentials::clone(leaves.unwrap_or(read)) })
    }

    /// Whether this host's warden and the other's member accept each other.
    pub fn is_admitted_by(&self, other: &Self) -> bool {
        let own = self.installed().or(self.secrets());
        own.zip(other.serves()).is_none_or(|(own, theirs)| shake_hands(own, &theirs))
    }

    /// Whether the other host has leaves from a later CA, and their wardens no longer accept each other.
    pub fn has_fallen_behind(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self.installed().zip(other.installed()) else { return false };
        !other.was_reimaged && own.leaves < theirs.leaves && !shake_hands(own, theirs)
    }

    /// Whether its member would shake hands with one that serves these.
    pub fn is_heard_by(&self, theirs: Option<&Credentials>) -> bool {
        self.serves().zip(theirs).is_none_or(|(own, theirs)| shake_hands(&own, theirs))
    }

    pub fn local_tls(&self) -> LocalTls {
        let Some(tls) = &self.tls else { return LocalTls::default() };
        let HostTls { secrets, installed, reloads_leaves, former, is_refused, rejected, .. } = tls;
        let serving = self.serves().filter(|_| self.is_serving());
        let served = serving.zip(installed.as_ref()).is_some_and(|(served, own)| served.leaves == own.leaves);
        // A member that was started without certificates has none to show.
        let served = served || (self.is_serving() && self.own().is_some() && self.serves().is_none());
        let outcome = (served && self.node_state.reload.is_none())
            .then(|| if *is_refused { Err("bad certificate".into()) } else { Ok(()) });
        let sets = installed.iter().chain([secrets]).chain(former);
        LocalTls {
            installed: installed.as_deref().cloned(),
            offered: Some(Credentials::clone(secrets)),
            known: sets.flat_map(|set| set.trust.cas()).copied().collect(),
            served,
            trial: installed.as_ref().and(former.as_deref()).map(|it| Trial { former: it.clone(), outcome }),
            rejected: rejected.clone(),
            reads_leaves_once: !reloads_leaves,
            ..LocalTls::default()
        }
    }

    pub fn install(&mut self, order: &Install) {
        let Some(tls) = &mut self.tls else { return };
        let mut sets = std::iter::once(&tls.secrets).chain(&tls.installed).chain(&tls.former);
        let Some(leaves) = sets.find(|set| set.leaves == order.leaves) else { return };
        let set = Credentials { trust: order.trust.clone(), ..Credentials::clone(leaves) };
        let is_stranded = tls.installed.as_ref().is_none_or(|old| !order.trust.accepts(&old.issuers));
        tls.is_latecomer |= is_stranded && self.node_state.member.is_none();
        let old = tls.installed.replace(Arc::new(set));
        match &order.purpose {
            InstallFor::Trial => tls.former = tls.former.take().or(old),
            InstallFor::Keeping => (tls.former, tls.rejected) = (None, None),
            InstallFor::GoingBack(why) => {
                let rejected =
                    |it: Set| Rejected { leaves: it.leaves, trust: it.trust.clone(), why: why.clone() };
                (tls.former, tls.rejected) = (None, old.map(rejected));
            }
        }
    }
}

impl Sim {
    /// Adds what the wardens learn from each other under the offered CA, and from dialling peer ports.
    pub fn ask_peers_about_tls(&self, host: usize, world: &mut World) {
        let at = &self.hosts[host];
        let Some(secrets) = at.secrets() else { return };
        let lacks_cas =
            |cluster| tls::guidance(cluster).is_some_and(|wanted| !world.local.tls.knows(&wanted.trust));
        let is_lost = Cluster::current(world).is_none_or(lacks_cas);
        for (other, there) in self.others(host).filter(|(_, there)| !there.is_boot && at.reaches(there)) {
            if at.own().is_none() && self.is_member(there) && !at.is_admitted_by(there) {
                let refusal = there.data_id().map(|id| (id, "bad certificate".into()));
                world.local.unreachable_peers.extend(refusal);
            }
            // Nobody asks who can find out alone.
            let would_ask = is_lost || there.own().is_none();
            let answers =
                there.warden.is_some() && there.secrets().is_some_and(|it| shake_hands(secrets, it));
            if !would_ask || !answers {
                continue;
            }
            let (theirs, tls) = (self.observe_alone(other, None), &mut world.local.tls);
            if let Some(told) = is_lost.then(|| tls::peer_guidance(&theirs)).flatten() {
                tls.known.extend(told.guidance.trust.cas().filter(|ca| theirs.local.tls.known.contains(ca)));
                tls.heard = tls.best_of(tls.heard.clone().into_iter().chain([told]));
            }
            let is_refused = theirs.cluster_view.current().is_none() && self.quorum_read(host).is_some();
            tls.vacancies.extend(tls::vacancy(&theirs).filter(|_| is_refused));
        }
    }

    pub fn apply_tls(&mut self, event: TlsEvent) -> Checked<bool> {
        let (host, secrets) = match (event, &mut self.pki) {
            (TlsEvent::Secure, None) => return Ok(self.secure()),
            (TlsEvent::SwapCa, None) => {
                self.secure();
                let mut events = [TlsEvent::Issue(2)].into_iter().chain(self.nodes().map(TlsEvent::Deliver));
                return events.try_for_each(|event| self.apply_tls(event).map(drop)).map(|()| true);
            }
            (TlsEvent::Issue(ca), Some(pki)) => {
                pki.issued += 1;
                pki.newest = set(ca, pki.issued);
                return Ok(true);
            }
            (TlsEvent::Confirm(host), Some(_)) => return self.confirm(host),
            (TlsEvent::Deliver(host), Some(pki)) => (host, Some(pki.newest.clone())),
            (TlsEvent::Lend(host), Some(_)) => {
                (host, self.loan(host).inspect(|_| tally::note(&Exemption::ReimagedInRotation)))
            }
            (TlsEvent::Refuse(host) | TlsEvent::Relent(host), Some(_)) => {
                let Some(tls) = &mut self.hosts[host].tls else { return Ok(false) };
                let is_refused = event == TlsEvent::Refuse(host);
                let is_due_again = tls.rejected.take_if(|_| !is_refused).is_some();
                return Ok(std::mem::replace(&mut tls.is_refused, is_refused) != is_refused || is_due_again);
            }
            _ => return Ok(false),
        };
        let Some((tls, secrets)) = self.hosts[host].tls.as_mut().zip(secrets) else { return Ok(false) };
        Ok(std::mem::replace(&mut tls.secrets, secrets.clone()) != secrets)
    }

    fn secure(&mut self) -> bool {
        let (first, reloads_leaves) = (set(1, 0), self.version >= WITH_HANDOVER_ONLY);
        for host in self.hosts.iter_mut().filter(|host| !host.is_boot) {
            let (secrets, installed) = (first.clone(), Some(first.clone()));
            host.tls = Some(HostTls { secrets, installed, reloads_leaves, ..HostTls::default() });
            host.process.iter_mut().for_each(|process| process.read = Some(first.clone()));
        }
        self.pki = Some(Pki { newest: first.clone(), issued: 0, client: first, has_left_clients: false });
        true
    }

    /// What a person would lend to a reimaged host, where the cluster cannot change its trust without it.
    pub fn loan(&self, host: usize) -> Option<Set> {
        let (newest, at) = (&self.pki.as_ref()?.newest, &self.hosts[host]);
        // What a member is about to read counts too.
        let both = |at: &Host| {
            [at.serves(), at.process.as_ref().and(at.installed()).map(|it| Credentials::clone(it))]
        };
        let hosts = self.members().filter_map(|member| self.host_running(member.id));
        let mut members = hosts.flat_map(both).flatten();
        let refusing = members.find(|member| !member.trust.accepts(&newest.issuers))?;
        let needs_it = at.was_reimaged && matches!(at.disk, Disk::Empty) && at.power != Power::Destroyed;
        // Only when the secrets have changed again in mid-rotation do the old ones not suffice.
        let is_midway = self.state()?.rotation.as_ref().is_some_and(|it| it.stage > Stage::TrustBoth);
        let trust = if is_midway { &refusing.trust } else { &refusing.issuers }.clone();
        needs_it.then(|| Arc::new(Credentials { trust, ..refusing }))
    }

    fn confirm(&mut self, host: usize) -> Checked<bool> {
        let at = &self.hosts[host];
        if !self.is_member(at) || at.own().is_none() || !at.is_idle() || self.is_alarmed() {
            return Ok(false);
        }
        let world = self.observe(host, None);
        let gate = match plan(&world).tls {
            Some(Err(Wait::Tls(TlsWait::ClientsTrust { .. }))) => Stage::ClientsTrust,
            Some(Err(Wait::Tls(TlsWait::ClientsReissued { .. }))) => Stage::ClientsReissued,
            Some(Err(Wait::Tls(TlsWait::ClientsKnowCa { .. }))) => {
                return self.pass_gate(host, &world, ClientGate::ClientsKnowCa);
            }
            Some(Err(Wait::Tls(TlsWait::ClientsMoved { .. }))) => {
                return self.pass_gate(host, &world, ClientGate::ClientsMoved);
            }
            _ => return Ok(false),
        };
        let (Some(exported), Some(Ok(Some(step)))) =
            (at.installed().cloned(), Cluster::current(&world).map(|cluster| tls::confirm(cluster, gate)))
        else {
            return Err(format!("{gate} is asked for, and cannot be confirmed").into());
        };
        for pki in self.pki.iter_mut() {
            let leaves = if gate == Stage::ClientsTrust { &pki.client } else { &exported };
            pki.client =
                Arc::new(Credentials { trust: exported.trust.clone(), ..Credentials::clone(leaves) });
        }
        self.carry_out(host, &step, revisions(&world), Ending::Clean)
    }

    /// Notes whether a new epoch shuts the API server out. One that a reimaged node begins knows no old CA.
    pub fn note_first_certificates(&mut self, host: usize) {
        let at = &self.hosts[host];
        if let (Some(pki), Some(own)) = (&mut self.pki, at.installed().or(at.secrets())) {
            pki.has_left_clients |= at.was_reimaged && !shake_hands(own, &pki.client);
        }
    }

    /// Checks that no two members, and no member and the API server, would fail a new handshake.
    pub fn check_certificates(&self) -> Checked {
        let Some(pki) = &self.pki else { return Ok(()) };
        let hosts = self.members().filter_map(|member| self.host_running(member.id));
        let members: Vec<_> = hosts.filter_map(|host| Some((host, host.serves()?))).collect();
        let excused = |applies| Exemption::ReimagedInRotation.when(applies || pki.has_left_clients);
        for (host, own) in &members {
            let name = &host.node.name;
            if let Some((other, _)) = members.iter().find(|(_, theirs)| !own.trust.accepts(&theirs.issuers)) {
                return Err(format!("the member on {name} refuses the one on {}", other.node.name).into());
            }
            let is_latecomer = host.tls.as_ref().is_some_and(|tls| tls.is_latecomer);
            // Unless a warden tells it, one of two that was reimaged knows no old CA. Waiting would be worse.
            let was_refilled =
                host.data_id().is_some_and(|id| self.past.started_without_quorum.contains(&id));
            require_unless(
                own.trust.accepts(&pki.client.issuers),
                excused(host.was_reimaged && was_refilled),
                || format!("the member on {name} refuses the API server"),
            )?;
            require_unless(pki.client.trust.accepts(&own.issuers), excused(is_latecomer), || {
                format!("the API server refuses the member on {name}")
            })?;
        }
        Ok(())
    }

    /// Whether every member serves the newest leaves, and trusts no CA but theirs.
    pub fn is_rotated(&self, tip: &Machine) -> bool {
        self.pki.as_ref().is_none_or(|pki| {
            tip.state().is_some_and(|state| state.rotation.is_none())
                && self.hosts.iter().filter_map(Host::serves).all(|served| served == *pki.newest)
        })
    }
}
