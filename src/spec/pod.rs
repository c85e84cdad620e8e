//! The spec's `pod` section, and its validation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::error::{Result, SpecError, child_path, require};
use super::names::{check_label, check_label_key};
use super::{Affinity, NodeSelector, Toleration, is_default};

/// Where members run, and with what.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    /// The labels that a node must have to be eligible for a member.
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    /// The taints that an eligible node may have.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    /// The node affinity that an eligible node must match.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Option<Affinity>,
    /// The member's resources, for static pods and systemd.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Variables for etcd.
    #[serde(skip_serializing_if = "is_default")]
    pub etcd_env: Vec<EnvVar>,
    /// The labels of a static pod.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The annotations of a static pod.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// The `PodSecurityContext` of a static pod.
    #[serde(skip_serializing_if = "is_default")]
    pub security_context: Option<Map<String, Value>>,
}

/// Kubernetes quantities, by resource name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, String>,
}

/// One variable of `pod.etcdEnv`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EnvVar {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}

impl Pod {
    pub(super) fn required_affinity(&self) -> Option<&NodeSelector> {
        self.affinity.as_ref()?.node_affinity.required.as_ref()
    }

    pub(super) fn check(&self) -> Result<()> {
        check_entries("pod.nodeSelector", &self.node_selector, check_label)?;
        check_entries("pod.labels", &self.labels, check_pod_label)?;
        check_entries("pod.annotations", &self.annotations, |key, _| check_label_key(key))?;
        check_entries("pod.resources.requests", &self.resources.requests, check_resource)?;
        check_entries("pod.resources.limits", &self.resources.limits, check_resource)?;
        for (i, toleration) in self.tolerations.iter().enumerate() {
            toleration.check().map_err(|e| e.at(format!("pod.tolerations[{i}]")))?;
        }
        self.required_affinity().map_or(Ok(()), NodeSelector::check)
    }

    /// A copy without the placement rules, which do not affect the running process.
    pub fn without_placement(&self) -> Self {
        Self { node_selector: BTreeMap::new(), tolerations: vec![], affinity: None, ..self.clone() }
    }

    /// Removes the labels, annotations and resources that `check` would refuse.
    pub(super) fn drop_malformed(&mut self) {
        self.labels.retain(|key, value| check_pod_label(key, value).is_ok());
        self.annotations.retain(|key, _| check_label_key(key).is_ok());
        for quantities in [&mut self.resources.requests, &mut self.resources.limits] {
            quantities.retain(|name, quantity| check_resource(name, quantity).is_ok());
        }
    }
}

fn check_entries(
    path: &str,
    entries: &BTreeMap<String, String>,
    check: fn(&str, &str) -> Result<()>,
) -> Result<()> {
    entries.iter().try_for_each(|(key, value)| check(key, value).map_err(|e| e.at(child_path(path, key))))
}

fn check_pod_label(key: &str, value: &str) -> Result<()> {
    if key == "app" || key.starts_with("etcd_") {
        return Err(SpecError::new("the labels app and etcd_* are reserved", "choose another key"));
    }
    check_label(key, value)
}

fn check_resource(name: &str, amount: &str) -> Result<()> {
    let standard = matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    let fix = "use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME";
    require(standard || name.contains('/'), name, "a resource", fix)?;
    check_label_key(name)?;
    require(quantity(amount).is_some(), amount, "a quantity", "write one such as 2, 0.5, 100m or 512Mi")
}

/// Parses a Kubernetes quantity, such as `250m` or `1.5Gi`.
pub fn quantity(text: &str) -> Option<f64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(suffix)?;
    if let Some((_, power)) = BINARY.into_iter().zip(1..).find(|(unit, _)| *unit == suffix) {
        return Some(number.parse::<f64>().ok()? * 1024_f64.powi(power));
    }
    let power: i32 = match DECIMAL.into_iter().zip(-3..).find(|(unit, _)| *unit == suffix) {
        Some((_, thousands)) => 3 * thousands,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    format!("{number}e{power}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_follow_kubernetes() {
        for text in ["1", "0.5", ".5", "100m", "1.5Gi", "129e6", "1E", "1E-3", "+2k"] {
            assert!(quantity(text).is_some(), "{text}");
        }
        for text in ["", ".", "Mi", "-1", "1MB", "1 Gi", "1K", "1.2.3", "1e", "1,5"] {
            assert!(quantity(text).is_none(), "{text}");
        }
    }
}
