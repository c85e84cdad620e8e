//! The folder that the `pki` commands keep: a CA, the three secrets, and clients' certificates.
//! Every change is safe to repeat and to interrupt.

mod batch;
mod dropped;
mod inspect;
mod issue;
mod manifest;
mod rotate_ca;
mod secret;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use self::batch::Journal;
use self::dropped::Dropped;
pub use self::inspect::Findings;
pub use self::manifest::ManifestFile;
pub use self::rotate_ca::NewCa;
use self::secret::{CLIENTS, Secret};
use super::profile::Profiles;
use super::role::Role;
use super::terms::{Terms, parse_hosts};
use super::{Authority, PkiError, Result, disk};
use crate::spec::SecretNames;

const CA_FOLDER: &str = "etcd-ca";
const RUN_INIT: &str = "`etcd-warden pki init` makes one for a new cluster";

/// The secrets folder on which a `pki` command works.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    contents: Contents,
}

/// Which secrets the wardens are given.
#[derive(Clone, Debug)]
pub enum Contents {
    /// Three secrets. Their CA stays here, in `etcd-ca`.
    Secrets(SecretNames),
    /// The CA itself, under this name.
    Ca(String),
}

/// What a command asks to change in the certificates, besides what they already hold.
#[derive(Clone, Debug, Default)]
pub struct Order {
    pub hosts: Vec<String>,
    pub drop_hosts: Vec<String>,
    /// Clients to make, or to move to the present CA.
    pub clients: Vec<String>,
    pub validity: Option<Duration>,
    /// A rotation leaves alone what is younger than this, and is as asked otherwise.
    pub if_older_than: Option<Duration>,
    pub dry_run: bool,
}

/// What a command did, for its report.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub finished_earlier_run: bool,
    /// Where the replaced CA and secrets now are.
    pub retired: Option<PathBuf>,
    /// The folder of a new CA.
    pub ca: Option<PathBuf>,
    pub secrets: Vec<String>,
    pub hosts: Vec<String>,
    /// The folders of the clients that were issued.
    pub clients: Vec<PathBuf>,
    /// Clients that were left on another CA, because only their owner knows when the members trust this one.
    pub clients_behind: Vec<String>,
    /// The CA's expiry, if it cut the certificates short.
    pub cut_short: Option<Timestamp>,
    /// The hosts that were taken out of the certificates.
    pub dropped: Vec<String>,
    /// When an earlier run did what was asked, if that is why this one did nothing.
    pub done_at: Option<Timestamp>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        !self.finished_earlier_run && self.ca.is_none() && self.secrets.is_empty() && self.clients.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct InitOptions {
    pub out: PathBuf,
    pub hosts: Vec<String>,
    pub names: SecretNames,
    pub validity: Duration,
}

/// Runs [`Store::init`] for three secrets, at the present time.
pub fn init(InitOptions { out, hosts, names, validity }: &InitOptions) -> Result<Changes> {
    let order = Order { hosts: hosts.clone(), validity: Some(*validity), ..Order::default() };
    Store::new(out.clone(), Contents::Secrets(names.clone()))?.init(&order, None, Timestamp::now())
}

impl Store {
    pub fn new(root: PathBuf, contents: Contents) -> Result<Self> {
        match &contents {
            Contents::Ca(name) => check_name(name, "a secret's name")?,
            Contents::Secrets(names) => {
                names.check()?;
                if Role::ALL.iter().any(|role| role.secret(names) == CA_FOLDER) {
                    let fix = "give the secret another name";
                    return Err(PkiError::new(CA_FOLDER, "is the CA's own folder", fix));
                }
            }
        }
        Ok(Self { root, contents })
    }

    fn ca_name(&self) -> &str {
        match &self.contents {
            Contents::Secrets(_) => CA_FOLDER,
            Contents::Ca(name) => name,
        }
    }

    fn ca_folder(&self) -> PathBuf {
        self.root.join(self.ca_name())
    }

    /// Loads the CA. `None` if there is no trace of one; part of one is an error.
    fn find_ca(&self) -> Result<Option<Authority>> {
        if Authority::read_folder(&self.ca_folder())?.is_empty() {
            return Ok(None);
        }
        Authority::load(&self.root, self.ca_name()).map(Some)
    }

    fn no_ca(&self, otherwise: &str) -> PkiError {
        let fix = format!("run this where the CA is kept, or put its ca.crt and ca.key there; {otherwise}");
        PkiError::new(self.ca_folder().display(), "holds no CA", fix)
    }

    /// Keeps other runs out, and finishes one that was interrupted.
    fn lock(&self, order: &Order) -> Result<(Option<File>, Option<Journal>)> {
        if order.dry_run {
            return self.require_finished().map(|()| (None, None));
        }
        if !self.root.exists() {
            return Err(self.no_ca(RUN_INIT));
        }
        Ok((Some(disk::lock(&self.root)?), Journal::finish(&self.root)?))
    }

    fn require_finished(&self) -> Result<()> {
        let fault = "holds a change that is under way or was interrupted";
        let error = PkiError::new(self.root.display(), fault, "`etcd-warden pki issue` finishes it");
        if Journal::is_pending(&self.root) { Err(error) } else { Ok(()) }
    }

    fn secrets(&self) -> Result<Vec<Secret>> {
        let Contents::Secrets(names) = &self.contents else { return Ok(Vec::new()) };
        Role::ALL.into_iter().map(|role| Secret::of_role(&self.root, role, names)).collect()
    }

    /// The clients that have a folder, and those named in `more`.
    fn clients(&self, more: &[String]) -> Result<Vec<Secret>> {
        let entries = fs::read_dir(self.root.join(CLIENTS)).into_iter().flatten().flatten();
        let folders =
            entries.filter(|it| it.path().is_dir()).filter_map(|it| it.file_name().into_string().ok());
        let mut names: BTreeSet<_> = folders.filter(|name| check_client_name(name).is_ok()).collect();
        names.extend(more.iter().cloned());
        names.iter().map(|name| Secret::of_client(&self.root, name)).collect()
    }
}

impl Order {
    /// Finds what is wrong with it before anything is written.
    fn check(&self, now: Timestamp) -> Result<()> {
        self.clients.iter().try_for_each(|name| check_client_name(name))?;
        Terms::new(&self.hosts, now, self.validity).map(drop)
    }

    /// Whether something that was made at `time` is too young to be replaced.
    fn spares(&self, time: Timestamp, now: Timestamp) -> bool {
        self.if_older_than
            .is_some_and(|age| !age.is_zero() && time.checked_add(age).ok().is_none_or(|due| now < due))
    }

    /// The hosts and the validity to issue with. No host of `secrets` is lost, unless it is dropped by name.
    fn terms(&self, secrets: &[Secret], earlier: &Dropped, now: Timestamp) -> Result<Terms> {
        let mut terms = Terms::new(&self.hosts, now, self.validity)?;
        terms.hosts.extend(secrets.iter().flat_map(Secret::hosts));
        for host in &parse_hosts(&self.drop_hosts)? {
            if Profiles::get()?.loopback.contains(host) {
                return Err(PkiError::new(host, "is always named, for local clients", "do not drop it"));
            }
            // With no secrets here, each warden names its own host.
            if !terms.hosts.remove(host) && !secrets.is_empty() && !earlier.has(host) {
                let fix = "`etcd-warden pki check` lists the hosts that they name";
                return Err(PkiError::new(host, "is not named by the certificates", fix));
            }
        }
        Ok(terms)
    }
}

fn check_client_name(name: &str) -> Result<()> {
    const MAX_COMMON_NAME: usize = 64;
    if name.len() > MAX_COMMON_NAME {
        let fix = format!("use up to {MAX_COMMON_NAME} characters");
        return Err(PkiError::new(format!("{name:?}"), "is too long for a common name", fix));
    }
    check_name(name, "a client's name")
}

/// Checks a name that becomes a folder's, by the same rule as the names of the three secrets.
fn check_name(name: &str, what: &str) -> Result<()> {
    SecretNames { peer: name.into(), ..SecretNames::conventional() }.check().map_err(|_| {
        let fix = "use lower-case letters, digits and inner '-' or '.'";
        PkiError::new(format!("{name:?}"), format!("cannot be {what}"), fix)
    })
}
