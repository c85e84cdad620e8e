//! The CustomResourceDefinitions, generated from the types. `UPDATE_CRD=1 cargo test --lib crd` writes them.
//!
//! The schema gives the shape and refuses the grossest faults. It keeps unknown fields, so that resources
//! written for etcd-operator apply unchanged, and so that a misspelt field is reported by the warden instead
//! of being pruned in silence.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::objects::{BACKUP_KIND, RESTORE_KIND};
use super::resource::{GROUP, KIND, VERSION};
use super::status::ClusterStatus;
use crate::model::resources::{BackupSpec, BackupStatus, RestoreSpec, RestoreStatus};
use crate::spec::Spec;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/base");
const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// The string fields that people may write as a number: `version: 3.5`, `cpu: 1`, `value: 5000`.
const TEXT_OR_NUMBER: [&str; 4] = [
    "/properties/version",
    "/properties/pod/properties/etcdEnv/items/properties/value",
    "/properties/pod/properties/resources/properties/requests/additionalProperties",
    "/properties/pod/properties/resources/properties/limits/additionalProperties",
];

fn schema_of<T: JsonSchema>(keeps_unknown: bool) -> Value {
    let generator =
        SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
    structural(generator.into_root_schema_for::<T>().as_value(), keeps_unknown)
}

/// The part of a JSON schema that Kubernetes calls structural.
fn structural(schema: &Value, keeps_unknown: bool) -> Value {
    let mut kept = json!({ "type": schema["type"] });
    if let Some(description) = schema["description"].as_str() {
        kept["description"] = description.into();
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        kept["properties"][name] = structural(property, keeps_unknown);
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| schema[inner].is_object()) {
        kept[inner] = structural(&schema[inner], keeps_unknown);
    }
    if keeps_unknown && schema["type"] == "object" && kept["additionalProperties"].is_null() {
        kept[KEEP_UNKNOWN] = true.into();
    }
    kept
}

fn spec_schema() -> Value {
    let mut spec = schema_of::<Spec>(true);
    for path in TEXT_OR_NUMBER {
        let field = spec.pointer_mut(path).unwrap().as_object_mut().unwrap();
        field.remove("type");
        field.insert(KEEP_UNKNOWN.into(), true.into());
    }
    spec["description"] = json!("The desired state of the cluster.");
    spec["required"] = json!(["size"]);
    spec["properties"]["size"]["minimum"] = json!(1);
    spec["properties"]["size"]["maximum"] = json!(9);
    spec["x-kubernetes-validations"] = json!([{
        "rule": "has(self.TLS) || has(self.transport) \
                 || !has(self.selfHosted) || !has(self.selfHosted.bootMemberClientEndpoint) \
                 || !self.selfHosted.bootMemberClientEndpoint.startsWith('https:')",
        "message": "an https bootMemberClientEndpoint takes TLS.static or TLS.caSecret",
    }]);
    spec
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({ "name": name, "type": kind, "jsonPath": path })
}

fn definition() -> Value {
    let condition = |name| column(name, "string", &format!(".status.conditions[?(@.type=='{name}')].status"));
    let mut reason = column("Reason", "string", ".status.reason");
    reason["priority"] = json!(1);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("etcdclusters.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": KIND, "plural": "etcdclusters", "singular": "etcdcluster", "shortNames": ["etcd"] },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {
                    "status": {},
                    "scale": { "specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size" },
                },
                "additionalPrinterColumns": [
                    column("Phase", "string", ".status.phase"),
                    column("Size", "integer", ".spec.size"),
                    column("Voters", "integer", ".status.size"),
                    condition("Available"),
                    condition("Ready"),
                    column("Version", "string", ".status.currentVersion"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                    reason,
                ],
                "schema": { "openAPIV3Schema": {
                    "type": "object",
                    "description": "An etcd cluster that etcd-warden supervises, a member to a node.",
                    "required": ["spec"],
                    "properties": { "spec": spec_schema(), "status": schema_of::<ClusterStatus>(false) },
                    "x-kubernetes-validations": [
                        {
                            "rule": "self.metadata.name.size() <= 56 && !self.metadata.name.contains('.')",
                            "message": "the name may have up to 56 characters and no dot, as it names a Service",
                        },
                        {
                            "rule": "has(self.spec.TLS) || !has(oldSelf.spec.TLS) || !has(oldSelf.status) \
                                     || !has(oldSelf.status.clusterID)",
                            "message": "TLS cannot be switched off in a running cluster",
                        },
                    ],
                }},
            }],
        },
    })
}

/// The definition of `EtcdBackup` or `EtcdRestore`. `reason` is how its status spells that field.
fn definition_of<Spec: JsonSchema, Status: JsonSchema>(kind: &str, description: &str, reason: &str) -> Value {
    let singular = kind.to_lowercase();
    let mut reason = column("Reason", "string", &format!(".status.{reason}"));
    reason["priority"] = json!(1);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{singular}s.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": format!("{singular}s"), "singular": singular },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": [
                    column("Phase", "string", ".status.phase"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                    reason,
                ],
                "schema": { "openAPIV3Schema": {
                    "type": "object",
                    "description": description,
                    "required": ["spec"],
                    "properties": { "spec": schema_of::<Spec>(true), "status": schema_of::<Status>(false) },
                }},
            }],
        },
    })
}

fn require_manifest(name: &str, definition: &Value) {
    let file = format!("{FOLDER}/{name}");
    if std::env::var_os("UPDATE_CRD").is_some() {
        let header = "# Generated from the Rust types by `UPDATE_CRD=1 cargo test --lib crd`.";
        std::fs::write(&file, format!("{header}\n{}", serde_saphyr::to_string(definition).unwrap())).unwrap();
    }
    let stored: Value = serde_saphyr::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
    assert!(stored == *definition, "{file} is out of date; run `UPDATE_CRD=1 cargo test --lib crd`");
}

#[test]
fn the_manifest_is_what_the_types_generate() {
    require_manifest("crd.yaml", &definition());
}

#[test]
fn so_are_those_of_backups_and_restores() {
    let about = "A backup of an EtcdCluster to a bucket, once or periodically.";
    let backup = definition_of::<BackupSpec, BackupStatus>(BACKUP_KIND, about, "Reason");
    require_manifest("crd-backup.yaml", &backup);
    let about =
        "A restore of an EtcdCluster from a bucket. It waits for the confirmation that its status names.";
    let restore = definition_of::<RestoreSpec, RestoreStatus>(RESTORE_KIND, about, "reason");
    require_manifest("crd-restore.yaml", &restore);
}
