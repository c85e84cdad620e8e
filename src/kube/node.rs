//! The facts that a warden takes from its Kubernetes Node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use serde::{Deserialize, Serialize};

use crate::spec::Taint;

/// The taints that Kubernetes adds for a temporary state. They say nothing of where etcd belongs.
const TRANSIENT_TAINTS: [&str; 11] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.alpha.kubernetes.io/notReady",
    "node.alpha.kubernetes.io/unreachable",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// The Node's IP addresses, the internal ones first.
    pub addresses: Vec<IpAddr>,
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let lasting =
            spec.taints.into_iter().flatten().filter(|taint| !TRANSIENT_TAINTS.contains(&&*taint.key));
        let taints = lasting.filter_map(|taint| {
            let effect = serde_json::from_value(taint.effect.into()).ok()?;
            Some(Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect })
        });
        let mut addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        addresses.sort_by_key(|address| address.type_ != "InternalIP");
        Self {
            labels: node.metadata.labels.unwrap_or_default(),
            taints: taints.collect(),
            cordoned: spec.unschedulable.unwrap_or_default(),
            addresses: addresses.iter().filter_map(|address| address.address.parse().ok()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cordoned_node_that_is_not_ready_keeps_only_the_taints_that_a_person_gave_it() {
        let node = json!({
            "metadata": {},
            "spec": { "unschedulable": true, "taints": [
                { "key": "node.kubernetes.io/not-ready", "effect": "NoExecute" },
                { "key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule" },
                { "key": "dedicated", "value": "db", "effect": "NoSchedule" },
            ]},
            "status": { "addresses": [
                { "type": "Hostname", "address": "master-1" },
                { "type": "ExternalIP", "address": "203.0.113.1" },
                { "type": "InternalIP", "address": "192.0.2.1" },
            ]},
        });
        let facts = NodeFacts::from(serde_json::from_value::<Node>(node).unwrap());
        assert_eq!(facts.taints, ["dedicated=db:NoSchedule".parse().unwrap()]);
        assert!(facts.cordoned);
        assert_eq!(json!(facts.addresses), json!(["192.0.2.1", "203.0.113.1"]));
    }
}
