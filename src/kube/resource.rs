//! The `EtcdCluster` resource as the API server gives it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::status::ClusterStatus;
use crate::model::{Desired, Edition};
use crate::plan::resources::restore::CONFIRMATION;
use crate::problem::Problem;
use crate::spec::{self, EtcdCluster, Spec, Toleration, TolerationOperator};

pub const GROUP: &str = "etcd.database.coreos.com";
pub const VERSION: &str = "v1beta2";
pub const KIND: &str = "EtcdCluster";

/// The namespace and name of the resource, as `--kube` gives them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub namespace: String,
    pub name: String,
}

/// The resource as it is now, valid or not.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub uid: String,
    pub version: String,
    pub edition: Edition,
    pub reading: Result<spec::Reading, Problem>,
    pub status: ClusterStatus,
    /// The annotation that confirms an `EtcdRestore`.
    pub confirmation: Option<String>,
}

/// A valid spec, and the edition of the resource that it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub spec: Arc<Spec>,
    pub edition: Edition,
}

/// An `EtcdCluster` as a user would write it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Document<'a> {
    api_version: String,
    kind: &'a str,
    metadata: serde_json::Value,
    spec: &'a Spec,
}

impl<'a> Document<'a> {
    pub fn of(name: &str, spec: &'a Spec) -> Self {
        Self {
            api_version: format!("{GROUP}/{VERSION}"),
            kind: KIND,
            metadata: json!({ "name": name }),
            spec,
        }
    }
}

/// The first resource of an adopted cluster. Its Nodes' taints count from here on, and kubeadm's pods ignored them.
pub fn of_adopted(Desired { name, spec, .. }: &Desired) -> serde_json::Result<DynamicObject> {
    let mut spec = Spec::clone(spec);
    if spec.pod.tolerations.is_empty() {
        spec.pod
            .tolerations
            .push(Toleration { operator: TolerationOperator::Exists, ..Toleration::default() });
    }
    serde_json::from_value(json!(Document::of(name, &spec)))
}

impl Target {
    pub(super) fn api(&self, client: &Client) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND));
        Api::namespaced_with(client.clone(), &self.namespace, &resource)
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) =
            text.trim().split_once('/').ok_or("write NAMESPACE/NAME, such as kube-system/kube-etcd")?;
        Ok(Self { namespace: spec::parse_namespace(namespace)?, name: spec::parse_cluster_name(name)? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Resource {
    pub fn read(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let document = json!({
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "kind": KIND,
            "metadata": { "name": metadata.name },
            "spec": data["spec"],
        });
        let reading = spec::read_form_of_bytes(document.to_string().as_bytes());
        let created =
            metadata.creation_timestamp.and_then(|time| Timestamp::from_second(time.0.as_second()).ok());
        // A status that etcd-operator left in another shape is simply written anew.
        let status = ClusterStatus::deserialize(&data["status"]).unwrap_or_default();
        Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            edition: Edition {
                epoch: status.epoch,
                created: created.unwrap_or_default(),
                generation: metadata.generation.unwrap_or_default(),
            },
            reading: reading.map_err(Problem::from),
            status,
            confirmation: metadata.annotations.and_then(|mut all| all.remove(CONFIRMATION)),
        }
    }

    pub fn cluster(&self) -> Option<&EtcdCluster> {
        Some(&self.reading.as_ref().ok()?.cluster)
    }

    pub fn accepted(&self) -> Option<Accepted> {
        Some(Accepted { spec: self.cluster()?.spec.clone().into(), edition: self.edition })
    }
}

#[cfg(test)]
impl Resource {
    pub fn example(spec: serde_json::Value) -> Self {
        let object = json!({ "metadata": { "name": "kube-etcd", "generation": 1 }, "spec": spec });
        Self::read(serde_json::from_value(object).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_field_is_named_with_no_line_of_a_file_that_nobody_wrote() {
        let error = Resource::example(json!({"size": 3, "pasued": true})).reading.unwrap_err().to_string();
        assert!(error.starts_with("pasued: ") && error.contains("paused"), "{error}");
    }

    #[test]
    fn a_target_is_a_namespace_and_a_name() {
        assert_eq!("kube-system/kube-etcd".parse::<Target>().unwrap().to_string(), "kube-system/kube-etcd");
        for text in ["kube-etcd", "/kube-etcd", "kube-system/", "a/b/c", "../b", "a/B"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
