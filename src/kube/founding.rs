//! Decides which node founds a new cluster, so that it is founded exactly once.
//! A node claims it by writing the marker, an immutable ConfigMap, so the first claim is the only one.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::resource::Resource;
use super::{Observation, Options, Seen};
use crate::problem::Problem;
use crate::spec::{self, EtcdCluster};

#[derive(Debug, PartialEq)]
pub enum Founding {
    /// There is a cluster, or the spec pivots, or this node does not know yet.
    NotCalledFor,
    Blocked(String),
    /// Write the marker.
    Claim,
    /// The marker is this node's, so found the cluster.
    Found,
}

pub fn marker_name(cluster: &str) -> String {
    format!("{cluster}-founding")
}

pub fn marker(options: &Options, claim: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": marker_name(&options.target.name) },
        "immutable": true,
        "data": { "node": options.node, "claim": claim },
    })
}

/// This node's next step. Only the live resource counts, since a cached one lacks the newest status.
/// `marker` is the ConfigMap as last seen.
pub fn decide(options: &Options, seen: &Seen, own: &Observation, marker: Option<&ConfigMap>) -> Founding {
    let cluster = seen.resource.as_ref().and_then(Resource::cluster);
    let (Some(EtcdCluster { spec, .. }), Some(node)) = (cluster, &seen.cache.node) else {
        return Founding::NotCalledFor;
    };
    if spec.boot_endpoint().is_some() || seen.cache.cluster.is_some() || !own.finds_nothing {
        return Founding::NotCalledFor;
    }
    if !options.allow_founding {
        let message = "the resource has no selfHosted, and the wardens may not found a cluster";
        let fix = "set selfHosted.bootMemberClientEndpoint to pivot, \
                   or give the wardens --allow-founding for an empty cluster";
        return Founding::Blocked(Problem::new(message, fix).into());
    }
    let field = |name| marker?.data.as_ref()?.get(name);
    let is_own = field("node") == Some(&options.node)
        && field("claim").is_some()
        && field("claim") == seen.cache.claim.as_ref();
    if marker.is_some() && !is_own {
        let claimant = field("node").map_or("another node", String::as_str);
        let message = format!("{claimant} has claimed the founding, and no other disk will found");
        let name = marker_name(&options.target.name);
        let fix = format!("if that cluster is gone for good, delete the ConfigMap {name}");
        return Founding::Blocked(Problem::new(message, fix).into());
    }
    // The marker never expires, so only a node that could found may claim it.
    let misfit = spec::misfit(&spec.pod, &options.node, &node.labels, &node.taints);
    match misfit.map(|why| format!("it {why}")).or(own.obstacle.clone()) {
        Some(why) => Founding::Blocked(format!("{} cannot found the cluster: {why}", options.node)),
        None if is_own => Founding::Found,
        None => Founding::Claim,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::Cache;
    use crate::model::ClusterId;

    struct Case {
        options: Options,
        seen: Seen,
        own: Observation,
        marker: Option<ConfigMap>,
    }

    fn decide_with(change: impl FnOnce(&mut Case)) -> Founding {
        let target = "kube-system/kube-etcd".parse().unwrap();
        let options = Options {
            target,
            node: "master-1".into(),
            state_dir: "/state".into(),
            allow_founding: true,
            creates_resource: false,
        };
        let cache = Cache { node: Some(Default::default()), claim: Some("mine".into()), ..Cache::default() };
        let seen = Seen { cache, resource: Some(Resource::example(json!({"size": 3}))), ..Seen::default() };
        let own = Observation { finds_nothing: true, ..Observation::default() };
        let mut case = Case { options, seen, own, marker: None };
        change(&mut case);
        decide(&case.options, &case.seen, &case.own, case.marker.as_ref())
    }

    fn claim(case: &mut Case, claim: &str) {
        case.marker = serde_json::from_value(marker(&case.options, claim)).ok();
    }

    #[test]
    fn a_node_claims_and_founds_once_the_marker_is_its_own() {
        assert_eq!(decide_with(|_| {}), Founding::Claim);
        assert_eq!(decide_with(|case| claim(case, "mine")), Founding::Found);
    }

    #[test]
    fn nothing_is_founded_without_the_flag_by_an_unfit_node_or_by_a_wiped_one() {
        let for_other_nodes = || Resource::example(json!({"size": 1, "pod": {"nodeSelector": {"a": "b"}}}));
        let changes: [&dyn Fn(&mut Case); 4] = [
            &|case| case.options.allow_founding = false,
            &|case| case.own.obstacle = Some("no image".into()),
            &|case| case.seen.resource = Some(for_other_nodes()),
            &|case| claim(case, "from before the wipe"),
        ];
        for change in changes {
            assert!(matches!(decide_with(change), Founding::Blocked(_)));
        }
    }

    #[test]
    fn any_sign_of_a_cluster_ends_the_matter() {
        let changes: [fn(&mut Case); 4] = [
            |case| case.seen.cache.cluster = Some(ClusterId(1)),
            |case| case.seen.resource = Some(crate::kube::facts::tests::pivoting()),
            |case| case.seen.resource = None,
            |case| case.own.finds_nothing = false,
        ];
        for change in changes {
            assert_eq!(decide_with(change), Founding::NotCalledFor);
        }
    }
}
