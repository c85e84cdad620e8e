//! etcd-operator's `EtcdBackup` and `EtcdRestore` resources, with the fields that wardens add to their status.
//!
//! A status is written as a merge patch, so a field that is `None` is written too: null removes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ClusterId;
use crate::spec::Backup;

/// A resource as the API server last gave it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object<Spec, Status> {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub created: Timestamp,
    pub is_deleted: bool,
    pub finalizers: Vec<String>,
    pub spec: Spec,
    pub status: Status,
}

pub type EtcdBackup = Object<BackupSpec, BackupStatus>;
pub type EtcdRestore = Object<RestoreSpec, RestoreStatus>;

/// What the coordinator knows of its cluster when it looks at these resources.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub namespace: String,
    /// The name of the `EtcdCluster`.
    pub name: String,
    pub cluster: ClusterId,
    /// The `backup` of its spec.
    pub backup: Option<Backup>,
    pub client_urls: Vec<String>,
    /// The coordinator's node.
    pub node: String,
    /// The nodes whose wardens are running.
    pub nodes: Vec<String>,
    /// The annotation on the `EtcdCluster` that confirms a restore.
    pub confirmation: Option<String>,
    pub now: Timestamp,
}

/// Which cluster to back up, where to, and how often.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct BackupSpec {
    /// They say which cluster is meant, and are never dialled.
    pub etcd_endpoints: Vec<String>,
    /// S3, GCS or ABS.
    pub storage_type: String,
    pub backup_policy: BackupPolicy,
    #[serde(flatten)]
    pub storage: Storage,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct BackupPolicy {
    /// How long one backup may take, by default 3600.
    pub timeout_in_second: i64,
    /// The seconds between two backups. With 0 there is only one.
    pub backup_interval_in_second: i64,
    /// How many periodic backups are kept. With 0 all are kept.
    pub max_backups: i64,
}

/// Which cluster to restore, and from where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreSpec {
    pub etcd_cluster: ClusterReference,
    /// S3, GCS or ABS.
    pub backup_storage_type: String,
    #[serde(flatten)]
    pub storage: Storage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ClusterReference {
    /// An EtcdCluster in this namespace.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Storage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gcs: Option<GcsObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abs: Option<AbsObject>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct S3Object {
    /// BUCKET/KEY.
    pub path: String,
    /// The secret with the credentials.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub aws_secret: String,
    /// The URL of a server other than Amazon's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub endpoint: String,
    /// It has no effect: buckets are always addressed by path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_path_style: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct GcsObject {
    /// BUCKET/KEY.
    pub path: String,
    /// The secret with the credentials.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gcp_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct AbsObject {
    /// CONTAINER/KEY.
    pub path: String,
    /// The secret with the credentials.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub abs_secret: String,
}

/// How far a resource has come. A status that etcd-operator wrote has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Its spec cannot be carried out. An edit mends that.
    Invalid,
    /// A backup waits for its turn, or a restore for its confirmation.
    Pending,
    Running,
    Succeeded,
    Failed,
    /// It was unfinished in a cluster that has since been replaced, and will not act.
    Outdated,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    /// Whether the last backup was saved.
    pub succeeded: bool,
    /// Why it was not.
    #[serde(rename = "Reason")]
    pub reason: Option<String>,
    pub etcd_version: Option<String>,
    /// The revision at which the last saved backup began.
    pub etcd_revision: Option<i64>,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub last_success_date: Option<Timestamp>,
    /// When the last attempt ended, or began if it has not.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub last_attempt_date: Option<Timestamp>,
    /// The path of the last saved backup, as an EtcdRestore takes it.
    pub path: Option<String>,
    /// Invalid, Pending, Running, Succeeded, Failed or Outdated.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub phase: Option<Phase>,
    /// The EtcdCluster that the endpoints belong to.
    pub etcd_cluster: Option<String>,
    /// The ID of the cluster in which this status was written.
    #[serde(rename = "clusterID")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub cluster_id: Option<ClusterId>,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreStatus {
    /// Whether the restored cluster has served.
    pub succeeded: bool,
    /// Why it has failed, or how to confirm it.
    pub reason: Option<String>,
    /// Invalid, Pending, Running, Succeeded, Failed or Outdated.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub phase: Option<Phase>,
    /// The ID of the cluster in which this status was written.
    #[serde(rename = "clusterID")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub cluster_id: Option<ClusterId>,
    /// The node whose warden carries it out.
    pub node: Option<String>,
}
