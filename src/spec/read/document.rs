//! Finds the one cluster among a file's documents.

use super::field::{Field, Notes};
use super::spec::{self, read_spec};
use super::tree::Node;
use crate::spec::error::excerpt;
use crate::spec::names::check_cluster_name;
use crate::spec::{EtcdCluster, Result, SpecError};

/// The cluster's name when the file holds only a spec, with no `metadata`.
const BARE_SPEC_NAME: &str = "kube-etcd";

const CURRENT_TYPE: (&str, &str) = ("etcd.database.coreos.com/v1beta2", "EtcdCluster");

/// Each `apiVersion` and `kind` that etcd-operator has used.
const CLUSTER_TYPES: [(&str, &str); 3] =
    [CURRENT_TYPE, ("etcd.coreos.com/v1beta1", "Cluster"), ("coreos.com/v1", "EtcdCluster")];

/// Kubernetes' `ObjectMeta`, of which only the name matters here.
const METADATA_FIELDS: [&str; 17] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "generateName",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
    "clusterName",
    "initializers",
];

/// A file's resources, sorted into clusters and the rest.
#[derive(Default)]
struct Contents<'a> {
    clusters: Vec<Field<'a>>,
    /// The `apiVersion` and `kind` of every other resource.
    others: Vec<String>,
}

pub(super) fn read_cluster(documents: &[Node], notes: &Notes) -> Result<EtcdCluster> {
    let mut contents = Contents::default();
    for document in documents {
        contents.add(Field::root(document, notes))?;
    }
    match contents.clusters.as_slice() {
        [] => Err(no_cluster(&contents.others)),
        [only] if is_bare_spec(only) => {
            Ok(EtcdCluster { name: BARE_SPEC_NAME.to_owned(), spec: read_spec(only)? })
        }
        [only] => read_resource(only),
        [first, second, ..] => {
            let cause = format!("a second cluster begins here, after the one on line {}", first.line);
            Err(second.error(cause, "give each cluster a file of its own"))
        }
    }
}

impl<'a> Contents<'a> {
    fn add(&mut self, document: Field<'a>) -> Result<()> {
        if document.is_empty() {
            return Ok(());
        }
        let (api_version, kind) = (document.get("apiVersion").text()?, document.get("kind").text()?);
        if document.is_list() {
            self.add_each(&document)?;
        } else if kind.ends_with("List") {
            self.add_each(&document.get("items"))?;
        } else if api_version.is_empty() || kind.is_empty() || CLUSTER_TYPES.contains(&(&api_version, &kind))
        {
            // What does not say that it is something else is taken for a cluster, so its faults are reported.
            self.clusters.push(document);
        } else {
            self.others.push(format!("apiVersion {}, kind {}", excerpt(&api_version), excerpt(&kind)));
        }
        Ok(())
    }

    fn add_each(&mut self, list: &Field<'a>) -> Result<()> {
        list.list(|item| Ok(item.clone().into_root()))?.into_iter().try_for_each(|item| self.add(item))
    }
}

fn is_bare_spec(document: &Field) -> bool {
    ["apiVersion", "kind", "metadata", "spec"].iter().all(|key| document.get(key).is_empty())
}

fn read_resource(resource: &Field) -> Result<EtcdCluster> {
    let fix =
        "move it under spec; or in a file with no apiVersion and kind, take the other fields out of spec";
    resource.refuse_strays(&spec::FIELDS, fix)?;
    let [api_version, kind, metadata, spec, _status] =
        resource.fields(["apiVersion", "kind", "metadata", "spec", "status"])?;
    if let Some(missing) = [api_version, kind].iter().find(|field| field.is_empty()) {
        return Err(missing.error("is missing", use_current_type()));
    }
    let [name, ..] = metadata.fields(METADATA_FIELDS)?;
    Ok(EtcdCluster {
        name: name.parse(|name| check_cluster_name(name).map(|()| name.to_owned()))?,
        spec: read_spec(&spec.required()?.clone().into_root())?,
    })
}

fn no_cluster(others: &[String]) -> SpecError {
    const MAX_LISTED: usize = 5;
    if others.is_empty() {
        return SpecError::new("is empty", "write a spec; the shortest is \"size: 3\"");
    }
    let mut found: Vec<&str> = others.iter().take(MAX_LISTED).map(String::as_str).collect();
    if others.len() > MAX_LISTED {
        found.push("and more");
    }
    let cause = format!("holds no cluster of etcd-operator's API group and kind, only {}", found.join("; "));
    SpecError::new(cause, use_current_type())
}

fn use_current_type() -> String {
    let (api_version, kind) = CURRENT_TYPE;
    format!("write the cluster with apiVersion: {api_version} and kind: {kind}")
}
