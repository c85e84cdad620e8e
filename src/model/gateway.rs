//! What wardens and gateways know of each other. A gateway is the process that relays a node's clients to etcd.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::MemberId;

/// What a node's gateway has done about the members that are about to stop serving.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayReport {
    /// The members whose departure it knows of, and from which it has no more connections to move.
    pub drained: BTreeSet<MemberId>,
    /// The leader for whose handover it holds requests back, or has held them for as long as it may.
    pub paused_for: Option<MemberId>,
}

/// How a member is about to stop serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Departure {
    /// A graceful stop, in which etcd sends its clients GOAWAY and answers the requests that it has.
    #[strum(to_string = "is about to restart")]
    Restart,
    /// A defragmentation or a reboot, of which clients may get no warning.
    #[strum(to_string = "is about to fall silent")]
    Silence,
    #[strum(to_string = "is being removed")]
    Removal,
}
