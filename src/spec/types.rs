//! The `EtcdCluster` resource, its `Spec`, and the spec's smaller sections.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backup, Defrag, Pod, Transport, Upgrade, VersionReq, env, is_default};

/// The parts of the resource that matter here: its name and its spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EtcdCluster {
    pub name: String,
    pub spec: Spec,
}

/// The desired state of a cluster. Serialized, it is a valid spec file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The number of voting members, from 1 to 9.
    pub size: usize,
    /// The version of etcd from 3.1 to 3.7, such as `3.5.16`, or `3.5` for any patch.
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub version: Option<VersionReq>,
    /// The image repository for static pods, formerly called `baseImage`.
    #[serde(default, alias = "baseImage", skip_serializing_if = "is_default")]
    pub repository: Option<String>,
    /// The image's tag, by default `v{version}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_tag: Option<String>,
    /// `true` acts as `pause`, and `false` as `resume`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_hosted: Option<SelfHosted>,
    #[serde(default, rename = "TLS", skip_serializing_if = "is_default")]
    pub tls: Option<Tls>,
    /// The secret with the `username` and `password` of the wardens' user in etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth_secret: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub transport: Transport,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: Pod,
    #[serde(default, skip_serializing_if = "is_default")]
    pub healing: Healing,
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade: Upgrade,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: Option<Backup>,
    /// With `false`, the members' nodes keep no snapshots of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local_backups: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub defrag: Option<Defrag>,
}

/// The running etcd whose data the cluster takes over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct SelfHosted {
    /// The URL at which the boot members are found.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_member_client_endpoint: Option<String>,
    /// Keeps the boot members in the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_boot_member_removal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, schemars(with = "TlsFields"))]
pub enum Tls {
    Static(StaticTls),
    CaSecret(String),
}

/// Either static or caSecret.
#[cfg(test)]
#[derive(schemars::JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code, reason = "Kubernetes takes no schema with alternatives")]
struct TlsFields {
    r#static: StaticTls,
    /// A CA with its key, from which each node issues its own certificates.
    ca_secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct StaticTls {
    pub member: MemberSecrets,
    /// The secret with which wardens connect to members.
    pub operator_secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct MemberSecrets {
    /// The secret for traffic between members.
    pub peer_secret: String,
    /// The secret with which members serve clients.
    #[serde(alias = "clientSecret")]
    pub server_secret: String,
}

/// The secrets for member-to-member traffic, for the client port, and for the warden as a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SecretNames {
    pub peer: String,
    pub server: String,
    pub operator: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Healing {
    /// How long a member may be unreachable before it is replaced, by default `5m`.
    #[serde(with = "humantime_serde", skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub replace_after: Option<Duration>,
}

impl SecretNames {
    /// The names that bootkube gave the three secrets.
    pub fn conventional() -> Self {
        Self {
            peer: "etcd-peer-tls".into(),
            server: "etcd-server-tls".into(),
            operator: "etcd-client-tls".into(),
        }
    }
}

impl Spec {
    pub const DEFAULT_QUOTA: u64 = 2 << 30;
    pub const DEFAULT_SNAPSHOT_COUNT: u64 = 10_000;
    /// The secret that is tried when none that a spec names will do.
    pub const CONVENTIONAL_AUTH_SECRET: &str = "etcd-auth";

    /// A spec with every other field at its default.
    pub fn of_size(size: usize) -> Self {
        Self {
            size,
            version: None,
            repository: None,
            image_tag: None,
            paused: false,
            self_hosted: None,
            tls: None,
            auth_secret: None,
            transport: Transport::default(),
            pod: Pod::default(),
            healing: Healing::default(),
            upgrade: Upgrade::default(),
            backup: None,
            local_backups: None,
            defrag: None,
        }
    }

    pub fn has_local_backups(&self) -> bool {
        self.local_backups != Some(false)
    }

    pub fn boot_endpoint(&self) -> Option<&str> {
        let endpoint = self.self_hosted.as_ref()?.boot_member_client_endpoint.as_deref()?;
        Some(endpoint.trim_end_matches('/'))
    }

    /// Whether the members' pods have the label by which kubeadm knows its own.
    pub fn is_kubeadms(&self) -> bool {
        self.pod.labels.get("component").is_some_and(|component| component == "etcd")
    }

    pub fn keeps_boot_members(&self) -> bool {
        self.self_hosted.as_ref().is_some_and(|boot| boot.skip_boot_member_removal)
    }

    /// How long a member may be unreachable before a spare node takes its place.
    pub fn replace_after(&self) -> Duration {
        self.healing.replace_after.unwrap_or(Duration::from_mins(5))
    }

    /// The secret names of `TLS.static`. `None` with `TLS.caSecret`, or with no TLS.
    pub fn secrets(&self) -> Option<SecretNames> {
        let Some(Tls::Static(secrets)) = &self.tls else { return None };
        Some(secrets.names())
    }

    /// The backend quota in bytes. To etcd a negative quota is none at all, which here is `u64::MAX`.
    pub fn quota(&self) -> u64 {
        let given = self.etcd_env().get("ETCD_QUOTA_BACKEND_BYTES").and_then(|it| env::integer(it));
        given.filter(|quota| *quota != 0).map_or(Self::DEFAULT_QUOTA, |it| it.try_into().unwrap_or(u64::MAX))
    }

    /// How many entries etcd 3.6 or later applies between two snapshots on its disk.
    pub fn snapshot_count(&self) -> u64 {
        let given = self.etcd_env().get("ETCD_SNAPSHOT_COUNT").and_then(|it| env::integer(it));
        given.and_then(|it| it.try_into().ok()).filter(|it| *it != 0).unwrap_or(Self::DEFAULT_SNAPSHOT_COUNT)
    }

    /// A copy for logs, without the values of variables and annotations, which may hold secrets.
    pub fn redacted(&self) -> Self {
        let mut spec = self.clone();
        let variables = spec.pod.etcd_env.iter_mut().map(|var| &mut var.value);
        variables.chain(spec.pod.annotations.values_mut()).for_each(|value| *value = "(hidden)".into());
        spec
    }

    pub fn etcd_env(&self) -> BTreeMap<String, String> {
        self.pod.etcd_env.iter().map(|var| (var.name.clone(), var.value.clone())).collect()
    }
}

impl StaticTls {
    pub fn names(&self) -> SecretNames {
        let Self { member, operator_secret } = self.clone();
        SecretNames { peer: member.peer_secret, server: member.server_secret, operator: operator_secret }
    }
}

impl Tls {
    pub fn secret_names(&self) -> Vec<String> {
        match self {
            Self::Static(secrets) => {
                let SecretNames { peer, server, operator } = secrets.names();
                vec![peer, server, operator]
            }
            Self::CaSecret(name) => vec![name.clone()],
        }
    }
}

impl From<SecretNames> for Tls {
    fn from(names: SecretNames) -> Self {
        let member = MemberSecrets { peer_secret: names.peer, server_secret: names.server };
        Self::Static(StaticTls { member, operator_secret: names.operator })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn defaults_are_not_written() {
        assert_eq!(to_value(Spec::of_size(3)).unwrap(), json!({"size": 3}));
        assert_eq!(Spec::of_size(3).replace_after(), Duration::from_secs(300));
    }

    #[test]
    fn a_stored_spec_may_have_fields_of_a_later_release() {
        let stored = json!({"size": 3, "mirror": {}, "pod": {"priority": 1}, "healing": {"eager": true}});
        assert_eq!(from_value::<Spec>(stored).unwrap(), Spec::of_size(3));
    }

    #[test]
    fn an_unknown_kind_of_tls_is_not_read_as_none() {
        assert!(from_value::<Spec>(json!({"size": 3, "TLS": {"vault": "ca"}})).is_err());
    }
}
