//! What `pod.etcdEnv` may set.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::error::{SpecError, excerpt, malformed};
use super::is_default;

/// The settings that the warden owns, without their `ETCD_`. A `*` stands for any start or end.
const OWNED: &[(&str, &[&str])] = &[
    ("the member's name", &["NAME"]),
    ("the data directory", &["DATA_DIR", "WAL_DIR"]),
    ("the member's addresses", &["LISTEN_*", "ADVERTISE_*", "INITIAL_ADVERTISE_*"]),
    ("the TLS settings", &["*CERT_FILE", "*KEY_FILE", "*CA_FILE", "*CLIENT_CERT_AUTH", "*AUTO_TLS"]),
    ("the membership", &["INITIAL_CLUSTER*", "FORCE_NEW_CLUSTER*", "DISCOVERY*", "PROXY*"]),
    ("the guards on membership changes", &["STRICT_RECONFIG_CHECK", "*MAX_LEARNERS"]),
    ("the guards against needless elections", &["PRE_VOTE", "INITIAL_ELECTION_TICK_ADVANCE"]),
    ("the flags, all of which a configuration file would replace", &["CONFIG_FILE"]),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EnvVar {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}

pub(super) fn check(vars: &[EnvVar]) -> Result<(), SpecError> {
    let mut seen = BTreeSet::new();
    for (i, EnvVar { name, value }) in vars.iter().enumerate() {
        let path = |field| format!("pod.etcdEnv[{i}].{field}");
        check_name(name).map_err(|e| e.at(path("name")))?;
        if !seen.insert(name) {
            return Err(
                SpecError::new(format!("{} is set twice", excerpt(name)), "keep one").at(path("name"))
            );
        }
        if value.contains('\0') {
            return Err(SpecError::new("contains a NUL character", "remove it").at(path("value")));
        }
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), SpecError> {
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        let fix = "use letters, digits and '_', as in ETCD_SNAPSHOT_COUNT";
        return Err(malformed(name, "the name of an environment variable", fix));
    }
    let refusal = |why: &str| SpecError::new(format!("{} may not be set: {why}", excerpt(name)), "remove it");
    // The spec lives in etcd, and the right to write there must not be the right to run code on every host.
    if name.starts_with("LD_") {
        return Err(refusal("it would change the code that a member runs"));
    }
    owner_of(name).map_or(Ok(()), |what| Err(refusal(&format!("the warden owns {what}"))))
}

fn owner_of(name: &str) -> Option<&'static str> {
    let setting = name.strip_prefix("ETCD_")?;
    let matches = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => setting.starts_with(start) && setting.ends_with(end),
        None => setting == *pattern,
    };
    OWNED.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(what, _)| *what)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_warden_owns_is_refused() {
        let names = "ETCD_NAME ETCD_WAL_DIR ETCD_LISTEN_METRICS_URLS ETCD_INITIAL_CLUSTER_STATE ETCD_CERT_FILE
            ETCD_INITIAL_ADVERTISE_PEER_URLS ETCD_PEER_TRUSTED_CA_FILE ETCD_PEER_CLIENT_CERT_AUTH ETCD_PROXY
            ETCD_PEER_AUTO_TLS ETCD_FORCE_NEW_CLUSTER ETCD_DISCOVERY_SRV ETCD_EXPERIMENTAL_MAX_LEARNERS LD_PRELOAD";
        for name in names.split_whitespace() {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn tuning_is_allowed() {
        for name in ["ETCD_SNAPSHOT_COUNT", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK", "GOMAXPROCS", "NAME"] {
            assert_eq!(check_name(name), Ok(()));
        }
    }

    #[test]
    fn a_name_must_be_an_identifier() {
        for name in ["", "1A", "A=B", "--debug", "A B"] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
