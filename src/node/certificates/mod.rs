//! This node's certificates: the set that the secrets offer, and its own installed copy of the last good set.
//! The member reads only the copy, so a bad or vanished secret never reaches it.

mod copy;
pub mod guide;
pub mod offer;
mod revocation;
#[cfg(test)]
pub mod tests;
mod trial;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use jiff::Timestamp;

pub use self::copy::Copies;
use self::guide::{Enquiry, Guide};
use self::trial::{FailedTrial, Trial};
use crate::model::{
    Capability, Credentials, Install, InstallFor, LocalTls, Mode, Posture, Rejected, Settings, Site,
    Thumbprint, World,
};
use crate::pki::{Identity, KnownCas, Lifetime, TlsSet};
use crate::plan::tls::Demands;
use crate::problem::Problem;
use crate::runtime::Runtime;
use crate::spec::{Spec, Tls};

const REREAD_EVERY: Duration = Duration::from_secs(10);
const REREAD_WHILE_BAD: Duration = Duration::from_secs(1);
/// How many replaced leaves are remembered: the three of each of the last four sets.
const MAX_SUPERSEDED: usize = 12;

#[derive(Default)]
pub struct Certificates {
    secrets_dir: PathBuf,
    /// What the certificates are used for at present.
    pub posture: Posture,
    pub(super) copies: Copies,
    installed: Option<TlsSet>,
    /// The lifetimes of the installed set.
    pub lifetimes: Vec<Lifetime>,
    /// What the secrets last held that could be read. It is on offer only while there is no `problem`.
    last_read: Option<TlsSet>,
    /// Why the secrets cannot be used.
    pub problem: Option<String>,
    /// Whether the `problem` is with the files themselves, and not with their use on this node.
    pub are_secrets_unreadable: bool,
    /// Why no member could run here on the installed set.
    pub obstacle: Option<String>,
    /// Whether the files of the copy were not as this release writes them, when they were last read.
    is_copy_damaged: bool,
    /// The leaves that handshakes with the member have shown.
    served: Option<Thumbprint>,
    /// Whether the installed set fails a check.
    is_unfit: bool,
    trial: Option<Trial>,
    failed_trial: Option<FailedTrial>,
    superseded: Vec<Thumbprint>,
    /// Answers other nodes' questions about the CAs, through the warden port.
    pub guide: Guide,
    enquiry: Enquiry,
    known: KnownCas,
    /// The part of [`LocalTls`] that follows from the sets, cached because it takes signature checks.
    facts: LocalTls,
    /// The TLS settings and demands for which the secrets were last read, and when.
    read: Option<(Option<Tls>, Demands, Instant)>,
}

impl Certificates {
    pub fn new(secrets_dir: PathBuf, state_dir: &Path) -> Self {
        let copies = Copies::in_state_dir(state_dir);
        let installed = copies.load();
        let former = copies.load_former().filter(|former| installed.as_ref().is_some_and(|it| it != former));
        let (trial, superseded) = (former.map(Trial::new), copies.load_superseded());
        let mut certificates = Self { secrets_dir, copies, installed, trial, superseded, ..Self::default() };
        certificates.refresh_facts();
        certificates
    }

    /// What the warden dials with. A node that gets no member needs no certificate that names it.
    pub fn in_use(&self) -> Option<&TlsSet> {
        self.installed.as_ref().or(self.last_read.as_ref())
    }

    /// The set in the secrets, if it passes every check.
    pub fn offered(&self) -> Option<&TlsSet> {
        if self.problem.is_none() { self.last_read.as_ref() } else { None }
    }

    /// Has the next `refresh` read the secrets again.
    pub fn expire(&mut self) {
        self.read = None;
    }

    /// Reads the secrets that `spec` names, or with none the conventional ones, if that is due.
    /// Returns whether the dialers are out of date.
    pub fn refresh(&mut self, spec: Option<&Spec>, site: &Site, running: Option<&Settings>) -> bool {
        let tls = spec.and_then(|spec| spec.tls.as_ref());
        let demands = spec.map(|spec| Demands::of(spec, running.map(|it| it.version))).unwrap_or_default();
        let interval = if self.problem.is_some() { REREAD_WHILE_BAD } else { REREAD_EVERY };
        let is_fresh = |(read, judged, at): &(Option<Tls>, Demands, Instant)| {
            read.as_ref() == tls && *judged == demands && at.elapsed() < interval
        };
        if self.read.as_ref().is_some_and(is_fresh) {
            return false;
        }
        self.read = Some((tls.cloned(), demands.clone(), Instant::now()));
        let (old_offered, old_in_use) = (self.offered().cloned(), self.in_use().cloned());
        let (old_problem, now) = (self.problem.take(), Timestamp::now());

        let held = self.installed.iter().chain(&self.last_read);
        let sites = [site].into_iter().chain(running.map(|settings| &settings.site));
        let offer = offer::load(&self.secrets_dir, tls);
        self.are_secrets_unreadable = offer.is_err();
        let read = offer.and_then(|offer| offer::set_from(offer, &demands, sites, held, now));
        let judge = |set: &TlsSet| {
            set.check_site(site, now)?;
            set.check_demands(&demands)?;
            revocation::check_in_force(set, &demands, &self.copies)
        };
        let checked = read.and_then(|set| judge(self.last_read.insert(set)));
        let installed = self.installed.as_ref().map(judge);
        self.problem = checked.err().map(|error| error.to_string());
        self.is_unfit = matches!(installed, Some(Err(_)));
        let fault = match installed {
            Some(checked) => checked.err().map(|error| error.to_string()),
            None => Some("its certificates are not installed yet".into()),
        };
        self.obstacle = fault.map(|fault| self.problem.clone().unwrap_or(fault));
        // Certificates that have run out are no way back.
        self.trial.take_if(|trial| trial.former.lifetimes().iter().any(|it| it.not_after < now));
        let former = self.trial.as_ref().map(|trial| &trial.former);
        self.is_copy_damaged =
            spec.is_some() && self.installed.as_ref().is_some_and(|set| !self.copies.hold(set, former));

        if self.offered() != old_offered.as_ref() {
            self.failed_trial.take_if(|_| old_offered.is_some());
            self.refresh_facts();
        }
        self.in_use() != old_in_use.as_ref() || (self.in_use().is_none() && self.problem != old_problem)
    }

    /// Writes the installed set again. A failure is an obstacle until the next reading.
    pub fn mend(&mut self, spec: Option<&Spec>, runtime: &dyn Runtime) {
        self.is_copy_damaged = false;
        let former = self.trial.as_ref().map(|trial| &trial.former);
        if let Some((set, spec)) = self.installed.as_ref().zip(spec)
            && let Err(error) = self.copies.mend(set, former, spec, runtime)
        {
            self.obstacle = Some(format!("{error:#}"));
        }
        // Otherwise a slow failure would make the next reading due, and the loop would do nothing but mend.
        if let Some((.., read_at)) = &mut self.read {
            *read_at = Instant::now();
        }
    }

    /// Writes the set that `order` names to the member's copy, on trial or for good.
    pub fn install(&mut self, order: &Install, world: &World, runtime: &dyn Runtime) -> Result<()> {
        let former = self.trial.as_ref().map(|trial| &trial.former);
        let mut sets = self.offered().into_iter().chain(&self.installed).chain(former);
        let leaves =
            sets.find(|set| set.leaves() == order.leaves).context("the secrets have changed again")?;
        let set = leaves.trusting(&order.trust, &self.known)?;
        let (former, no_spec) = (former.or(self.installed.as_ref()).cloned(), Spec::of_size(1));
        let spec = world.spec().unwrap_or(&no_spec);
        match (&order.purpose, former) {
            (InstallFor::Trial, Some(former)) => {
                self.copies.write_on_trial(&set, &former, spec, runtime)?;
                self.trial = Some(Trial::new(former));
            }
            (purpose, former) => {
                let is_static = matches!(spec.tls, Some(Tls::Static(_)));
                self.note_superseded(&set, if is_static { former } else { None })?;
                self.copies.write(&set, spec, runtime)?;
                self.trial = None;
                self.failed_trial = match (purpose, self.facts.installed.clone()) {
                    (InstallFor::GoingBack(why), Some(Credentials { leaves, trust, .. })) => {
                        let rejected = Rejected { leaves, trust, why: why.clone() };
                        Some(FailedTrial::after(self.failed_trial.take(), rejected))
                    }
                    _ => None,
                };
            }
        }
        self.installed = Some(set);
        self.refresh_facts();
        // The obstacle is judged anew, for the address that the node has now.
        self.expire();
        Ok(())
    }

    fn note_superseded(&mut self, set: &TlsSet, former: Option<TlsSet>) -> Result<()> {
        let (in_use, newest) =
            (set.as_leaves().thumbprints(), former.iter().flat_map(|it| set.supersedes(it)));
        let all = newest.chain(self.superseded.iter().copied()).filter(|leaf| !in_use.contains(leaf));
        let superseded: Vec<_> = all.take(MAX_SUPERSEDED).collect();
        if superseded != self.superseded {
            self.copies.save_superseded(&superseded)?;
            self.superseded = superseded;
        }
        Ok(())
    }

    fn refresh_facts(&mut self) {
        let (installed, offered) = (self.installed.as_ref(), self.offered());
        let mut known = self.enquiry.cas.clone();
        let former = self.trial.as_ref().map(|trial| &trial.former);
        installed.into_iter().chain(offered).chain(former).for_each(|set| known.add_set(set));
        let changed_files = offered.zip(installed).map(|(new, old)| new.ca_files_unlike(old).join(", "));
        self.facts = LocalTls {
            installed: installed.map(|set| set.credentials(&known)),
            offered: offered.map(|set| set.credentials(&known)),
            trial: former.map(|set| crate::model::Trial { former: set.credentials(&known), outcome: None }),
            leaves: installed.map(|set| set.as_leaves().into()),
            superseded: self.superseded.clone(),
            known: known.thumbprints(),
            changed_files: changed_files.unwrap_or_default(),
            client_dir: self.copies.client.display().to_string(),
            ..LocalTls::default()
        };
        self.lifetimes = self.installed.iter().flat_map(TlsSet::lifetimes).collect();
        self.known = known;
    }

    /// What the planner is told about this node's certificates.
    pub fn facts(&self, world: &World) -> LocalTls {
        if !world.needs_certificates() {
            return LocalTls::default();
        }
        let (own, now) = (world.node_state.member.as_ref(), Timestamp::now());
        let trial = self.facts.trial.clone().zip(self.trial.as_ref());
        let specs = world.spec().into_iter().chain(world.source.as_ref().map(|source| &*source.spec));
        LocalTls {
            revoked_by: specs.filter_map(|spec| self.revocation_by(world, spec)).collect(),
            is_unfit: self.is_unfit,
            is_copy_damaged: self.is_copy_damaged,
            trial: trial
                .map(|(facts, trial)| crate::model::Trial { outcome: trial.outcome.clone(), ..facts }),
            rejected: self.failed_trial.as_ref().and_then(FailedTrial::in_force),
            expired: self.lifetimes.iter().any(|lifetime| lifetime.not_after < now),
            served: own.is_some() && self.is_served(),
            reads_leaves_once: own.map(|own| &own.settings).is_some_and(|it| {
                !it.version.has(Capability::ReloadCertificates)
                    || it.site.modes().peers == Mode::IssuedAutoTls
            }),
            heard: self.enquiry.guidance(),
            ..self.facts.clone()
        }
    }

    fn is_served(&self) -> bool {
        self.facts.installed.as_ref().is_some_and(|installed| self.served == Some(installed.leaves))
    }

    /// Checks by new handshakes that the member serves the installed leaves.
    /// Open connections are never checked again, so only a new one shows what the member really serves.
    pub async fn prove_served(&mut self, site: &Site) {
        let Some(set) = self.installed.as_ref().filter(|_| !self.is_served()) else { return };
        let shows = async |client: &Identity, url: String, server: &Identity| {
            client.dialer().served_certificate(&url).await.is_ok_and(|served| server.is_leaf(&served))
        };
        let ports = ports_with_leaves(set, site);
        let proofs = ports.into_iter().map(|(client, url, server)| shows(client, url, server));
        if !join_all(proofs).await.contains(&false) {
            let serials = self.lifetimes.iter().take(2).map(|it| format!("{} {}", it.name, it.serial));
            let serials = serials.collect::<Vec<_>>().join(", ");
            if site.modes().show_leaves() == [true; 2] {
                tracing::info!(serials, "the member serves the installed certificates on both ports");
            }
            self.served = Some(set.leaves());
        }
    }

    pub async fn run_trial(&mut self, world: &World) {
        let is_served = self.is_served();
        if let (Some(trial), Some(set), Some(own)) =
            (&mut self.trial, &self.installed, &world.node_state.member)
            && world.node_state.reload.is_none()
        {
            trial.run(set, &own.settings.site, world, is_served).await;
        }
    }

    /// Why the revocation lists of `spec` are unfit for this node, as an entry for [`LocalTls::revoked_by`].
    pub fn revocation_by(&self, world: &World, spec: &Spec) -> Option<(Spec, Problem)> {
        let (set, own) = self.installed.as_ref().zip(world.node_state.member.as_ref())?;
        let fault = revocation::check_change(set, &own.settings, spec, &self.copies).err()?;
        Some((spec.clone(), fault.0.within(format!("on {}", world.node.name))))
    }

    /// Asks the other wardens what the cluster trusts, if this node cannot find that out by itself.
    pub fn enquire(&mut self, world: &World, wardens: &[String]) {
        if self.enquiry.collect(world) {
            self.refresh_facts();
        }
        if self.enquiry.is_due(world)
            && let Some(offered) = self.offered().cloned()
        {
            self.enquiry.begin(&offered, world, wardens);
        }
    }

    pub fn brief(&self, world: &World) {
        self.guide.brief(world, self.offered().or(self.installed.as_ref()), &self.known);
    }
}

/// The member's ports that show a leaf of `set`: who dials each, at which URL, and who answers.
fn ports_with_leaves<'a>(set: &'a TlsSet, site: &Site) -> Vec<(&'a Identity, String, &'a Identity)> {
    let ports = [(&set.peer, site.peer_url(), &set.peer), (&set.operator, site.client_url(), &set.server)];
    ports
        .into_iter()
        .zip(site.modes().show_leaves())
        .filter_map(|(port, shows)| shows.then_some(port))
        .collect()
}
