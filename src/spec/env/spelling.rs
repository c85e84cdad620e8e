//! Translates `pod.etcdEnv` into the variable names that a version of etcd reads.
//!
//! 3.6 renamed the experimental settings and 3.7 dropped the old names. etcd only warns of a variable that it
//! does not know, so an upgrade would silently lose the tuning.

use std::collections::BTreeMap;

use crate::spec::Version;

const EXPERIMENTAL: &str = "ETCD_EXPERIMENTAL_";
const RENAMED_IN: u32 = 6;
const FEATURE_GATES: &str = "ETCD_FEATURE_GATES";

/// The experimental settings that became feature gates in 3.6, each with its gate's name.
const BECAME_GATES: [(&str, &str); 6] = [
    ("INITIAL_CORRUPT_CHECK", "InitialCorruptCheck"),
    ("COMPACT_HASH_CHECK_ENABLED", "CompactHashCheck"),
    ("STOP_GRPC_SERVICE_ON_DEFRAG", "StopGRPCServiceOnDefrag"),
    ("ENABLE_LEASE_CHECKPOINT", "LeaseCheckpoint"),
    ("ENABLE_LEASE_CHECKPOINT_PERSIST", "LeaseCheckpointPersist"),
    ("TXN_MODE_WRITE_WITH_SHARED_BUFFER", "TxnModeWriteWithSharedBuffer"),
];

/// The variable from which etcd reads a flag, which is given without its dashes.
pub fn variable_of(flag: &str) -> String {
    format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))
}

/// The name by which an operator knows a variable's setting: its flag, if it has one.
pub fn flag_of(variable: &str) -> String {
    variable.strip_prefix("ETCD_").map_or(variable.into(), |flag| flag.to_lowercase().replace('_', "-"))
}

/// The name of a setting, which is a variable without `ETCD_`, once it is no longer experimental.
pub fn renamed(setting: &str) -> &str {
    setting.strip_prefix("EXPERIMENTAL_").unwrap_or(setting)
}

/// The name under which to look a setting up for that minor version. A feature gate keeps its old name.
pub fn read_as(setting: &str, minor: u32) -> &str {
    let is_gate = BECAME_GATES.iter().any(|(old, _)| *old == renamed(setting));
    if minor < RENAMED_IN || is_gate { setting } else { renamed(setting) }
}

/// Rewrites `env` with the names that `version` reads. Where both spellings are given, the new one counts.
pub fn spelt_for(version: Version, env: BTreeMap<String, String>) -> BTreeMap<String, String> {
    if version.minor < RENAMED_IN {
        return env;
    }
    let (old, mut env): (BTreeMap<_, _>, BTreeMap<_, _>) =
        env.into_iter().partition(|(name, _)| name.starts_with(EXPERIMENTAL));
    for (name, value) in old {
        let setting = name.trim_start_matches(EXPERIMENTAL);
        let Some((_, gate)) = BECAME_GATES.iter().find(|(old, _)| *old == setting) else {
            env.entry(format!("ETCD_{setting}")).or_insert(value);
            continue;
        };
        if value.is_empty() {
            continue;
        }
        let gates = env.entry(FEATURE_GATES.into()).or_default();
        if !gates.split(',').any(|set| set.split('=').next().map(str::trim) == Some(gate)) {
            *gates += &format!("{}{gate}={value}", if gates.is_empty() { "" } else { "," });
        }
    }
    env
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(minor: u32, env: &str) -> String {
        let pairs = env.split(' ').filter_map(|it| it.split_once('='));
        let env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let env = spelt_for(Version::new(3, minor, 0), env);
        env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn experimental_settings_survive_an_upgrade() {
        let old =
            "ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=1h ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true GOGC=50";
        assert_eq!(spelt(5, old), old);
        let new = "ETCD_CORRUPT_CHECK_TIME=1h ETCD_FEATURE_GATES=InitialCorruptCheck=true GOGC=50";
        assert_eq!(spelt(7, old), new);
    }

    #[test]
    fn the_new_spelling_wins() {
        let both = "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true ETCD_FEATURE_GATES=InitialCorruptCheck=false \
                    ETCD_EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT=true";
        assert_eq!(spelt(6, both), "ETCD_FEATURE_GATES=InitialCorruptCheck=false,LeaseCheckpoint=true");
    }
}
