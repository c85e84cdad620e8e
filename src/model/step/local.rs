//! The steps that keep up this node's own files and programs.

use std::fmt;
use std::sync::Arc;

use crate::model::RecordsCopy;
use crate::spec::{Spec, Version, VersionReq};

/// A step that changes nothing in the cluster or in the member, and so outdates no observation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LocalStep {
    /// Save this node's copy of the spec and the cluster state.
    SaveRecords(Arc<RecordsCopy>),
    /// Save this node's copy of the history.
    SaveHistory,
    /// Write the installed certificates again.
    MendCertificates,
    /// Stop preparing a new epoch's data, and delete what there is of it.
    DiscardDraft,
    /// Find the etcd that a new member would run here. For an image that takes a trial pod.
    FindEtcd { version: Option<VersionReq>, spec: Arc<Spec> },
    /// Try the images that this generation of the spec has ahead of the member.
    TryImages { generation: u64, versions: Vec<Version>, spec: Arc<Spec> },
}

impl fmt::Display for LocalStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SaveRecords(_) => "saving this node's copy of the records",
            Self::SaveHistory => "saving this node's copy of the history",
            Self::MendCertificates => "writing this node's copy of the certificates again",
            Self::DiscardDraft => "deleting the data that was prepared for a new epoch",
            Self::FindEtcd { .. } => "looking for etcd",
            Self::TryImages { .. } => "trying the images of the rollout",
        })
    }
}
