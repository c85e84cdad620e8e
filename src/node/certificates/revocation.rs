//! The revocation lists that `pod.etcdEnv` names, checked against this node's certificates.

use super::Copies;
use crate::model::Settings;
use crate::pki::{Identity, PkiError, RevocationList, TlsSet};
use crate::plan::tls::Demands;
use crate::spec::Spec;

fn lists<'a>(set: &'a TlsSet, demands: &'a Demands) -> impl Iterator<Item = (&'a Identity, &'a String)> {
    let each = [(&set.peer, &demands.peer_crl), (&set.operator, &demands.client_crl)];
    each.into_iter().filter_map(|(identity, path)| Some((identity, path.as_ref()?)))
}

/// Checks `set` against the lists in force. A list that cannot be read is no fault of the certificates.
pub fn check_in_force(set: &TlsSet, demands: &Demands, copies: &Copies) -> Result<(), PkiError> {
    lists(set, demands).try_for_each(|(identity, path)| {
        RevocationList::load(&copies.on_host(path)).map_or(Ok(()), |list| list.check(identity))
    })
}

/// Checks `set` against the lists of `spec`, if they or the minor version are not what the member runs with.
pub fn check_change(set: &TlsSet, running: &Settings, spec: &Spec, copies: &Copies) -> Result<(), PkiError> {
    let [old, new] = [&running.as_spec(), spec].map(|spec| Demands::of(spec, Some(running.version)));
    let minor = spec.version.map_or(running.version.minor, |wanted| wanted.minor());
    if (&old.peer_crl, &old.client_crl, minor) == (&new.peer_crl, &new.client_crl, running.version.minor) {
        return Ok(());
    }
    lists(set, &new).try_for_each(|(identity, path)| {
        let list = RevocationList::load(&copies.on_host(path))?;
        if !list.is_v2_in_der && minor >= 6 {
            let fix = "issue it with a CRL number, and convert it with `openssl crl -outform DER`";
            let fault = "is not a version 2 list in DER, the only kind that etcd reads from 3.6 on";
            return Err(PkiError::new(path, fault, fix));
        }
        list.check(identity)
    })
}
