//! The certificates that the secrets offer: the three static ones, or what this node issues itself from a CA.

use std::path::Path;

use jiff::Timestamp;

use crate::model::Site;
use crate::pki::{Authority, PkiError, TlsSet};
use crate::plan::tls::Demands;
use crate::spec::{SecretNames, Tls};

/// Where `pki init` puts the CA.
const CONVENTIONAL_CA: &str = "etcd-ca";

/// What the secrets hold.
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
    // etcd matches a peer's certificate against its source address, whatever name it advertises.
    let hosts: Vec<_> = sites.flat_map(|site| [site.host.clone(), site.ip.to_string()]).collect();
    let fits = |set: &TlsSet| {
        hosts.iter().all(|host| set.check(host, now).is_ok())
            && (!demands.can_serve(false) || set.check_demands(demands).is_ok())
    };
    let held: Vec<_> = held.collect();
    let kept = held.iter().filter_map(|set| authority.still_issues(set, now)).find(fits);
    kept.map_or_else(|| authority.renew_set(held.first().copied(), demands, &hosts, now), Ok)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pki::{self, InitOptions};

    fn site(host: &str) -> Site {
        let (host, ip) = (host.into(), host.parse().unwrap());
        Site { host, ip, tls: true, client_port: 1, peer_port: 2, metrics_port: 3, warden_port: 4 }
    }

    fn secrets() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let (out, names, validity) =
            (dir.path().into(), SecretNames::conventional(), Duration::from_hours(1));
        pki::init(&InitOptions { out, hosts: vec![], names, validity }).unwrap();
        dir
    }

    #[test]
    fn a_node_issues_again_only_at_two_thirds_for_a_new_address_or_from_a_new_ca() {
        let (ca, other_ca, tls) = (secrets(), secrets(), Tls::CaSecret(CONVENTIONAL_CA.into()));
        let issue = |dir: &tempfile::TempDir, host, held: Option<&TlsSet>, days: u64| {
            let now = Timestamp::now() + Duration::from_hours(24 * days);
            let set = set_from(
                load(dir.path(), Some(&tls)).unwrap(),
                &Demands::default(),
                [site(host)].iter(),
                held.into_iter(),
                now,
            )
            .unwrap();
            set.check(host, now).map(|()| set).unwrap()
        };
        let first = issue(&ca, "192.0.2.11", None, 0);
        assert_eq!(issue(&ca, "192.0.2.11", Some(&first), 242), first);
        assert_ne!(issue(&ca, "192.0.2.11", Some(&first), 244).leaves(), first.leaves());
        assert_ne!(issue(&ca, "192.0.2.12", Some(&first), 0).leaves(), first.leaves());
        assert_ne!(issue(&other_ca, "192.0.2.11", Some(&first), 0).leaves(), first.leaves());
    }

    #[test]
    fn a_node_issues_the_names_that_the_members_demand_and_a_renewal_keeps_them() {
        let (ca, tls) = (secrets(), Tls::CaSecret(CONVENTIONAL_CA.into()));
        let issue = |demands: &Demands, host, held: Option<&TlsSet>| {
            set_from(
                load(ca.path(), Some(&tls)).unwrap(),
                demands,
                [site(host)].iter(),
                held.into_iter(),
                Timestamp::now(),
            )
            .unwrap()
        };
        let mut demands = Demands::default();
        (demands.peer_common_names, demands.client_hosts) = (vec!["members".into()], vec!["clients".into()]);
        let first = issue(&demands, "192.0.2.11", None);
        let renewed = issue(&Demands::default(), "192.0.2.12", Some(&first));
        assert_ne!(renewed.leaves(), first.leaves());
        assert_eq!([first.check_demands(&demands), renewed.check_demands(&demands)], [Ok(()), Ok(())]);
        assert!(renewed.as_leaves().server.names("192.0.2.11"));
    }
}
