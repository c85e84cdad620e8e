//! What the warden's loop knows, as far as the API is told of it.

use std::net::SocketAddr;

use crate::model::{ClusterId, Edition, MemberId};
use crate::spec::Version;

/// The part of a warden's status from which the resource's status and the Service are made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub listener: Option<SocketAddr>,
    /// The cluster's ID, once the wardens have taken charge of it, not when it merely answers.
    pub cluster: Option<ClusterId>,
    pub epoch: u32,
    pub edition: Option<Edition>,
    pub is_coordinator: bool,
    pub quorum: bool,
    pub ready: bool,
    pub paused: bool,
    /// This node has looked for a cluster, found none, and is not founding one.
    pub finds_nothing: bool,
    /// Why this node could not start a member.
    pub obstacle: Option<String>,
    pub members: Vec<Member>,
    /// What the warden is doing or waiting for, in a word and in a sentence.
    pub reason: String,
    pub message: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: MemberId,
    pub name: String,
    pub boot: bool,
    pub voter: bool,
    pub healthy: bool,
    pub version: Option<Version>,
    pub client_urls: Vec<String>,
}

impl Observation {
    /// The members that wardens run.
    pub(super) fn own_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| self.cluster.is_some() && !member.boot)
    }

    pub(super) fn serves(&self, member: &Member) -> bool {
        self.quorum && member.voter && member.healthy
    }
}

#[cfg(test)]
impl Observation {
    /// A steady cluster with a member at each of 192.0.2.1 and up.
    pub(super) fn example(size: u8) -> Self {
        let member = |number: u8| Member {
            id: MemberId(number.into()),
            name: format!("kube-etcd-000{number}"),
            boot: false,
            voter: true,
            healthy: true,
            version: Some(Version::new(3, 5, 16)),
            client_urls: vec![format!("https://192.0.2.{}:2379", number + 1)],
        };
        Self {
            cluster: Some(ClusterId(0xc1)),
            edition: Some(Edition { epoch: 0, created: jiff::Timestamp::UNIX_EPOCH, generation: 1 }),
            quorum: true,
            ready: true,
            members: (0..size).map(member).collect(),
            reason: "Steady".into(),
            ..Self::default()
        }
    }
}
