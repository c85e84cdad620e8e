//! The search for a path from a leaf to a trusted CA. Every certificate on it is checked, the CA's own too.

use jiff::Timestamp;

use super::policy;
use crate::pki::certificate::Certificate;
use crate::pki::role::Usage;

/// The limit on one search. It is Go's own, and keeps a crafted chain from taking long.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// Why a chain is refused. Each text is a phrase that follows the certificate's name.
pub enum Rejection<'a> {
    UnknownIssuer,
    /// The certificate has expired, or is not valid yet.
    OutOfDate(&'a Certificate, String),
    Unfit(&'a Certificate, String),
}

struct Search<'a> {
    intermediates: &'a [Certificate],
    trusted: &'a [Certificate],
    usage: Usage,
    now: Timestamp,
    checks_left: usize,
}

pub fn verify<'a>(
    leaf: &'a Certificate,
    intermediates: &'a [Certificate],
    trusted: &'a [Certificate],
    usage: Usage,
    now: Timestamp,
) -> Result<(), Rejection<'a>> {
    let mut search = Search { intermediates, trusted, usage, now, checks_left: MAX_SIGNATURE_CHECKS };
    search.admit(leaf)?;
    if trusted.contains(leaf) { Ok(()) } else { search.extend(&[], leaf) }
}

impl<'a> Search<'a> {
    /// Searches on from `last` towards a trusted CA. Any one path will do.
    /// If there is none, the error is that of the first path that came to a certificate at fault.
    fn extend(&mut self, below: &[&'a Certificate], last: &'a Certificate) -> Result<(), Rejection<'a>> {
        let chain = [below, &[last]].concat();
        let (trusted, intermediates) = (self.trusted, self.intermediates);
        let candidates =
            trusted.iter().map(|ca| (ca, true)).chain(intermediates.iter().map(|ca| (ca, false)));
        let is_new = |ca: &Certificate| {
            chain.iter().all(|it| (&it.subject_der, &it.public_key) != (&ca.subject_der, &ca.public_key))
        };
        let mut rejection = Rejection::UnknownIssuer;
        for (ca, is_trusted) in candidates.filter(|(ca, _)| ca.subject_der == last.issuer_der && is_new(ca)) {
            let Some(left) = self.checks_left.checked_sub(1) else { break };
            self.checks_left = left;
            let outcome = check_signature(last, ca)
                .and_then(|()| self.admit_issuer(ca, is_trusted, &chain))
                .and_then(|()| if is_trusted { check_policies(&chain) } else { self.extend(&chain, ca) });
            match outcome {
                Ok(()) => return Ok(()),
                Err(why) if matches!(rejection, Rejection::UnknownIssuer) => rejection = why,
                Err(_) => {}
            }
        }
        Err(rejection)
    }

    /// Checks what every certificate on a path must meet: its critical extensions, usage and dates.
    fn admit(&self, it: &'a Certificate) -> Result<(), Rejection<'a>> {
        if let Some(name) = &it.unknown_critical {
            let fault = format!("has a critical extension that etcd does not understand ({name})");
            return Err(Rejection::Unfit(it, fault));
        }
        if !it.usages.contains(&self.usage) {
            let fault = format!("does not allow {} among its extended key usages", self.usage);
            return Err(Rejection::Unfit(it, fault));
        }
        it.date_fault(self.now).map_or(Ok(()), |fault| Err(Rejection::OutOfDate(it, fault)))
    }

    /// Checks that `ca` may issue the certificates `below` it.
    fn admit_issuer(
        &self,
        ca: &'a Certificate,
        is_trusted: bool,
        below: &[&Certificate],
    ) -> Result<(), Rejection<'a>> {
        let mut names = below.iter().flat_map(|it| &it.names);
        let fault = if let Some(fault) = ca.signing_fault() {
            fault.into()
        } else if !is_trusted && !ca.is_ca {
            "is not a CA".into()
        } else if let Some(most) = ca.path_length.filter(|most| below.len() - 1 > *most) {
            format!("allows no more than {most} intermediates below it")
        } else if let Some(name) = names.find(|name| !ca.constraints.allow(name)) {
            format!("has name constraints that forbid {name}")
        } else {
            return self.admit(ca);
        };
        Err(Rejection::Unfit(ca, fault))
    }
}

fn check_signature<'a>(signed: &'a Certificate, ca: &Certificate) -> Result<(), Rejection<'a>> {
    match signed.verify_signature(ca) {
        Some(true) => Ok(()),
        Some(false) => Err(Rejection::UnknownIssuer),
        None => {
            let fault = "is signed with SHA-1 or another unsupported algorithm (SHA-256 and SHA-384 work)";
            Err(Rejection::Unfit(signed, fault.into()))
        }
    }
}

/// Checks the policies of `chain`, which runs from the leaf to just below the trusted CA.
fn check_policies<'a>(chain: &[&'a Certificate]) -> Result<(), Rejection<'a>> {
    let [leaf, intermediates @ ..] = chain else { return Ok(()) };
    let downwards = intermediates.iter().rev().map(|ca| (&ca.policies, ca.issuer_der == ca.subject_der));
    let unmet = || Rejection::Unfit(leaf, "has no certificate policy that its chain requires".into());
    if policy::are_met(&leaf.policies, downwards) { Ok(()) } else { Err(unmet()) }
}
