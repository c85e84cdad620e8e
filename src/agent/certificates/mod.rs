//! The secrets as offered, and this node's own copy of the last good set.
//! The member reads only the copy, so a bad or vanished secret never reaches it.

mod copy;
pub mod guide;
pub mod offer;
mod watch;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

pub use self::copy::Copies;
use self::guide::Enquiry;
pub use self::watch::follow_secrets;
use crate::etcd::{self, Dialer};
use crate::pki::{Identity, KnownCas, Lifetime, TlsSet};
use crate::plan::{Install, LocalTls, Site, Thumbprint, World};
use crate::runtime::Runtime;
use crate::spec::{Spec, Tls};

const REREAD_EVERY: Duration = Duration::from_secs(10);
const REREAD_WHILE_BAD: Duration = Duration::from_secs(1);

pub struct Certificates {
    secrets_dir: PathBuf,
    copies: Copies,
    installed: Option<TlsSet>,
    /// Of the installed set.
    lifetimes: Vec<Lifetime>,
    /// What the secrets last held that could be read. It is on offer only while there is no `problem`.
    last_read: Option<TlsSet>,
    /// Why the secrets cannot be used.
    pub problem: Option<String>,
    /// Why no member could run here on the installed set.
    pub obstacle: Option<String>,
    /// The leaves that handshakes with the member have shown.
    served: Option<Thumbprint>,
    enquiry: Enquiry,
    known: KnownCas,
    /// The part that follows from the sets, which takes signature checks to work out.
    facts: LocalTls,
    read: Option<(Option<Tls>, Instant)>,
}

impl Certificates {
    pub fn new(secrets_dir: PathBuf, state_dir: &Path) -> Self {
        let copies = Copies::in_state_dir(state_dir);
        let mut certificates = Self {
            secrets_dir,
            installed: copies.load(),
            copies,
            lifetimes: vec![],
            last_read: None,
            problem: None,
            obstacle: None,
            served: None,
            enquiry: Enquiry::default(),
            known: KnownCas::default(),
            facts: LocalTls::default(),
            read: None,
        };
        certificates.take_stock();
        certificates
    }

    pub fn member_dir(&self) -> PathBuf {
        self.copies.member_dir()
    }

    pub fn lifetimes(&self) -> &[Lifetime] {
        &self.lifetimes
    }

    /// What the warden dials with. A node that gets no member needs no certificate that names it.
    pub fn in_use(&self) -> Option<&TlsSet> {
        self.installed.as_ref().or(self.last_read.as_ref())
    }

    fn offered(&self) -> Option<&TlsSet> {
        self.last_read.as_ref().filter(|_| self.problem.is_none())
    }

    pub fn expire(&mut self) {
        self.read = None;
    }

    /// Reads the secrets that `spec` names, or with none the conventional ones, if that is due.
    /// Returns whether the dialers are out of date.
    pub fn refresh(
        &mut self,
        spec: Option<&Spec>,
        site: &Site,
        former: Option<&Site>,
        runtime: &dyn Runtime,
    ) -> bool {
        let tls = spec.and_then(|spec| spec.tls.as_ref());
        let interval = if self.problem.is_some() { REREAD_WHILE_BAD } else { REREAD_EVERY };
        if self.read.as_ref().is_some_and(|(read, at)| read.as_ref() == tls && at.elapsed() < interval) {
            return false;
        }
        self.read = Some((tls.cloned(), Instant::now()));
        let (now, before) =
            (Timestamp::now(), (self.offered().cloned(), self.in_use().cloned(), self.problem.take()));

        let held = self.installed.iter().chain(&self.last_read);
        let read = offer::read(&self.secrets_dir, tls, [site].into_iter().chain(former), held, now);
        let verdict = read.and_then(|set| self.last_read.insert(set).check(&site.host, now));
        self.problem = verdict.err().map(|error| error.to_string());
        self.judge_installed(site, now);
        if let Some((set, spec)) = self.installed.as_ref().zip(spec)
            && let Err(error) = self.copies.mend(set, spec, runtime)
        {
            self.obstacle = Some(format!("{error:#}"));
        }

        if self.offered() != before.0.as_ref() {
            self.take_stock();
        }
        self.in_use() != before.1.as_ref() || (self.in_use().is_none() && self.problem != before.2)
    }

    fn judge_installed(&mut self, site: &Site, now: Timestamp) {
        let fault = match &self.installed {
            Some(installed) => installed.check(&site.host, now).err().map(|error| error.to_string()),
            None => Some("its certificates are not installed yet".into()),
        };
        self.obstacle = fault.map(|fault| self.problem.clone().unwrap_or(fault));
    }

    pub fn install(&mut self, order: &Install, world: &World, runtime: &dyn Runtime) -> Result<()> {
        let mut sets = self.offered().into_iter().chain(&self.installed);
        let leaves =
            sets.find(|set| set.leaves() == order.leaves).context("the secrets have changed again")?;
        let set = leaves.trusting(&order.trust, &self.known)?;
        self.copies.write(&set, world.spec().unwrap_or(&Spec::of_size(1)), runtime)?;
        self.installed = Some(set);
        self.take_stock();
        // The obstacle is judged anew, for the address that the node has now.
        self.expire();
        Ok(())
    }

    fn take_stock(&mut self) {
        let (installed, offered) = (self.installed.as_ref(), self.offered());
        let mut known = self.enquiry.cas().clone();
        installed.into_iter().chain(offered).for_each(|set| known.add_set(set));
        let changed_files = offered.zip(installed).map(|(new, old)| new.ca_files_unlike(old).join(", "));
        self.facts = LocalTls {
            installed: installed.map(|set| set.credentials(&known)),
            offered: offered.map(|set| set.credentials(&known)),
            known: known.thumbprints(),
            changed_files: changed_files.unwrap_or_default(),
            client_dir: self.copies.client_dir().display().to_string(),
            ..LocalTls::default()
        };
        self.lifetimes = self.installed.iter().flat_map(TlsSet::lifetimes).collect();
        self.known = known;
    }

    pub fn facts(&self, world: &World) -> LocalTls {
        if !world.node.site.tls {
            return LocalTls::default();
        }
        let (own, now) = (world.memory.member.as_ref(), Timestamp::now());
        LocalTls {
            expired: self.lifetimes.iter().any(|lifetime| lifetime.not_after < now),
            served: own.is_some() && self.is_served(),
            reads_leaves_once: own.is_some_and(|own| !etcd::reloads_certificates(own.settings.version)),
            heard: self.enquiry.word(),
            ..self.facts.clone()
        }
    }

    fn is_served(&self) -> bool {
        self.served.is_some()
            && self.served == self.facts.installed.as_ref().map(|installed| installed.leaves)
    }

    /// Open connections are never checked again, so only a new one shows what the member really serves.
    pub async fn prove_served(&mut self, site: &Site) {
        let Some(set) = self.installed.as_ref().filter(|_| !self.is_served()) else { return };
        let shows = async |client: &Identity, url: String, server: &Identity| {
            dialer(client).served_certificate(&url).await.is_ok_and(|served| server.is_leaf(&served))
        };
        let (to_clients, to_peers) = tokio::join!(
            shows(&set.operator, site.client_url(), &set.server),
            shows(&set.peer, site.peer_url(), &set.peer)
        );
        if to_clients && to_peers {
            let serials = self.lifetimes.iter().take(2).map(|it| format!("{} {}", it.name, it.serial));
            let serials = serials.collect::<Vec<_>>().join(", ");
            tracing::info!(serials, "the member serves the installed certificates on both ports");
            self.served = Some(set.leaves());
        }
    }

    /// Asks the other wardens what the cluster trusts, if this node cannot find that out by itself.
    pub fn enquire(&mut self, world: &World, wardens: &[String]) {
        if self.enquiry.collect(world) {
            self.take_stock();
        }
        if let Some(offered) = self.offered().filter(|_| self.enquiry.is_due(world)) {
            self.enquiry.begin(dialer(&offered.operator), world, wardens);
        }
    }

    pub fn brief(&self, guide: &guide::Guide, world: &World) {
        guide.brief(world, self.offered().or(self.installed.as_ref()).map(|set| &set.server), &self.known);
    }
}

pub fn dialer(identity: &Identity) -> Dialer {
    Dialer::new(identity.client_config().map_err(|error| error.to_string()))
}
