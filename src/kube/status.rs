//! The resource's status, as it is stored.

use serde::{Deserialize, Serialize};

use crate::model::ClusterId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Creating, Running from when a member of the wardens' first serves, or Failed while the first spec is invalid.
    pub phase: String,
    /// Why the cluster is not as the spec asks.
    pub reason: String,
    pub control_paused: bool,
    pub conditions: Vec<Condition>,
    /// The number of voters, without the boot members.
    pub size: usize,
    pub service_name: String,
    pub client_port: u16,
    pub members: Members,
    /// The oldest version that a member runs.
    pub current_version: String,
    /// The spec's version, while a member runs another.
    pub target_version: String,
    pub observed_generation: i64,
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// Counts the restores and recoveries.
    pub epoch: u32,
    /// Where a new master finds the cluster.
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    pub warnings: Vec<String>,
    /// The warden that writes this status.
    pub reporter: Reporter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Members {
    pub ready: Vec<String>,
    pub unready: Vec<String>,
    /// The members from before the pivot that have yet to leave.
    pub boot: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Reporter {
    pub node: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Valid, Available, Ready or Pivoted.
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

impl Condition {
    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

impl ClusterStatus {
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster_id.clone()?.try_into().ok()
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }
}
