//! The certificates that the secrets offer: the three static ones, or what this node issues itself from a CA.

use std::path::Path;

use jiff::Timestamp;

use crate::model::Site;
use crate::pki::{Authority, PkiError, TlsSet};
use crate::plan::tls::Demands;
use crate::spec::{SecretNames, Tls};

/// Where `pki init` puts the CA.
const CONVENTIONAL_CA: &str = "etcd-ca";

pub enum Offer {
    Static(Box<TlsSet>),
    Ca(Box<Authority>),
}

/// Loads the secrets that `tls` names, or with none the conventional ones.
pub fn load(secrets_dir: &Path, tls: Option<&Tls>) -> Result<Offer, PkiError> {
    let load_set = |names| TlsSet::load(secrets_dir, &names).map(|set| Offer::Static(set.into()));
    let load_ca = |name| Authority::load(secrets_dir, name).map(|it| Offer::Ca(it.into()));
    match tls {
        Some(Tls::Static(secrets)) => load_set(secrets.names()),
        Some(Tls::CaSecret(name)) => load_ca(name),
        // A node with only --join needs certificates in order to read the spec that names them.
        None => {
            load_set(SecretNames::conventional()).or_else(|error| load_ca(CONVENTIONAL_CA).or(Err(error)))
        }
    }
}

/// The static set, or one that is issued from the CA.
/// `sites` is where the member is to listen, and where it still may. Of the `held` sets, the first that the
/// CA need not issue again is kept, so that neither a rereading nor a new warden makes new keys.
pub fn set_from<'a>(
    offer: Offer,
    demands: &Demands,
    sites: impl Iterator<Item = &'a Site>,
    held: impl Iterator<Item = &'a TlsSet>,
    now: Timestamp,
) -> Result<TlsSet, PkiError> {
    let authority = match offer {
        Offer::Static(set) => return Ok(*set),
        Offer::Ca(authority) => authority,
    };
    let hosts: Vec<_> = sites.flat_map(Site::hosts).collect();
    let fits = |set: &TlsSet| {
        hosts.iter().all(|host| set.check(host, now).is_ok())
            && (!demands.can_serve(false) || set.check_demands(demands).is_ok())
    };
    let held: Vec<_> = held.collect();
    let kept = held.iter().filter_map(|set| authority.still_issues(set, now)).find(fits);
    kept.map_or_else(|| authority.issue_set(held.first().copied(), demands, &hosts, now), Ok)
}
