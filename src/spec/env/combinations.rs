//! Settings that etcd accepts one by one, but not together.

use super::value::integer;
use crate::spec::{EnvVar, SpecError};

const HEARTBEAT: &str = "ETCD_HEARTBEAT_INTERVAL";
const ELECTION: &str = "ETCD_ELECTION_TIMEOUT";
const SUITES: &str = "ETCD_CIPHER_SUITES";
const TLS_MIN: &str = "ETCD_TLS_MIN_VERSION";
const TLS_MAX: &str = "ETCD_TLS_MAX_VERSION";
const ALLOWED_CN: &str = "ETCD_PEER_CERT_ALLOWED_CN";
const ALLOWED_HOSTNAME: &str = "ETCD_PEER_CERT_ALLOWED_HOSTNAME";

/// The first conflict among `vars`, with the index of the variable that is to blame.
pub fn first_conflict(vars: &[EnvVar], minor: u32) -> Option<(usize, SpecError)> {
    let index = |name: &str| vars.iter().position(|var| var.name == name && !var.value.is_empty());
    let value = |name: &str| Some(vars.get(index(name)?)?.value.as_str());
    let blame = |name: &str, cause: String, fix: &str| Some((index(name)?, SpecError::new(cause, fix)));

    let heartbeat = value(HEARTBEAT).and_then(integer).unwrap_or(100);
    if value(ELECTION).and_then(integer).unwrap_or(1000) < heartbeat.saturating_mul(5) {
        let cause = format!("{ELECTION} must be at least five times {HEARTBEAT}");
        let culprit = if index(ELECTION).is_some() { ELECTION } else { HEARTBEAT };
        return blame(culprit, cause, "set both; their defaults are 1000 and 100");
    }
    if value(ALLOWED_CN).is_some() && value(ALLOWED_HOSTNAME).is_some() {
        let cause = format!("{ALLOWED_HOSTNAME} cannot go with {ALLOWED_CN}");
        return blame(ALLOWED_HOSTNAME, cause, "keep one");
    }
    let only_tls_1_3 = value(TLS_MIN) == Some("TLS1.3");
    if only_tls_1_3 && value(TLS_MAX) == Some("TLS1.2") {
        return blame(TLS_MAX, format!("{TLS_MAX} is below {TLS_MIN}"), "remove one of them");
    }
    let mut suites = value(SUITES)?.split(',').filter(|suite| suite.starts_with("TLS_ECDHE_"));
    if only_tls_1_3 {
        let cause = format!("{SUITES} cannot go with a {TLS_MIN} of TLS1.3, whose suites are fixed");
        return blame(SUITES, cause, "remove one of them");
    }
    // From 3.5 etcd needs the suite that HTTP/2 requires. Before, any that a warden supports will do.
    let is_enough = |suite: &str| {
        suite.ends_with("AES_128_GCM_SHA256")
            || (minor < 5 && (suite.contains("GCM") || suite.contains("CHACHA")))
    };
    if suites.any(is_enough) {
        return None;
    }
    let fix = "add TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 and TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    blame(SUITES, format!("{SUITES} lacks a suite that HTTP/2 requires"), fix)
}
