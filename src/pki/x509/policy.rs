//! Certificate policies (RFC 5280, 6.1). etcd asks for none, so they matter only if a CA requires one.

use std::collections::BTreeSet;

use x509_parser::extensions::ParsedExtension;

const ANY: &str = "2.5.29.32.0";

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Policies {
    asserted: BTreeSet<String>,
    /// Pairs of an issuer's policy and its name in the certificates below.
    mappings: Vec<(String, String)>,
    // Each counts the further certificates until it applies.
    require_explicit: Option<u32>,
    inhibit_mapping: Option<u32>,
    inhibit_any: Option<u32>,
}

impl Policies {
    pub fn read(&mut self, extension: &ParsedExtension) {
        match extension {
            ParsedExtension::CertificatePolicies(policies) => {
                self.asserted = policies.iter().map(|it| it.policy_id.to_id_string()).collect();
            }
            ParsedExtension::PolicyMappings(it) => {
                let pairs =
                    it.mappings.iter().map(|it| (&it.issuer_domain_policy, &it.subject_domain_policy));
                self.mappings = pairs.map(|(from, to)| (from.to_id_string(), to.to_id_string())).collect();
            }
            ParsedExtension::PolicyConstraints(it) => {
                self.require_explicit = it.require_explicit_policy;
                self.inhibit_mapping = it.inhibit_policy_mapping;
            }
            ParsedExtension::InhibitAnyPolicy(it) => self.inhibit_any = Some(it.skip_certs),
            _ => {}
        }
    }

    /// The policies that stay valid at this certificate, out of those that are valid `above` it.
    fn narrow(&self, above: &BTreeSet<String>, any_counts: bool) -> BTreeSet<String> {
        let named =
            self.asserted.iter().filter(|it| *it != ANY && (above.contains(*it) || above.contains(ANY)));
        if any_counts && self.asserted.contains(ANY) {
            named.chain(above).cloned().collect()
        } else {
            named.cloned().collect()
        }
    }
}

/// Whether a chain meets its policy constraints. The trusted CA's own policies do not count.
/// `intermediates` run from that CA down to the leaf, each with whether it is self-issued.
pub(super) fn are_met<'a>(
    leaf: &Policies,
    intermediates: impl Iterator<Item = (&'a Policies, bool)>,
) -> bool {
    let mut valid = BTreeSet::from([ANY.to_owned()]);
    let [mut explicit, mut mapping, mut any] = [u32::MAX; 3];
    for (own, is_self_issued) in intermediates {
        valid = own.narrow(&valid, any > 0 || is_self_issued);
        if mapping > 0 && !valid.is_empty() && own.mappings.iter().any(|(from, to)| from == ANY || to == ANY)
        {
            return false;
        }
        let applies = |from: &String| mapping > 0 && (valid.contains(from) || valid.contains(ANY));
        let mapped: Vec<_> = own.mappings.iter().filter(|it| applies(&it.0)).map(|it| it.1.clone()).collect();
        valid.retain(|policy| own.mappings.iter().all(|(from, _)| from != policy));
        valid.extend(mapped);

        let count = |left: u32, limit: Option<u32>| {
            left.saturating_sub((!is_self_issued).into()).min(limit.unwrap_or(u32::MAX))
        };
        explicit = count(explicit, own.require_explicit);
        mapping = count(mapping, own.inhibit_mapping);
        any = count(any, own.inhibit_any);
    }
    let is_required = explicit <= 1 || leaf.require_explicit == Some(0);
    !is_required || !leaf.narrow(&valid, any > 0).is_empty()
}
