//! The cluster as one member describes it, with what each member said of itself.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Alarm, Capability, ClusterId, ClusterState, Desired, Epoch, MemberId, Records, Role, Site, Unread,
};
use crate::spec::Version;

/// What this warden can see of the cluster, and whether a quorum stands behind it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterView {
    /// The cluster has not been asked yet.
    Unobserved,
    /// No member of the cluster answers.
    Unreachable,
    /// One member's own account, with no quorum behind it. It may be of any age.
    Stale(View),
    /// The records were read through a quorum, and the member list after them.
    Current(View),
}

/// The member list and the records, as read from one member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub cluster: ClusterId,
    /// The member that they were read from.
    pub witness: MemberId,
    pub members: Vec<Member>,
    pub records: Result<Records, Unread>,
}

/// A line of etcd's member list.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: MemberId,
    /// Empty until the member has started once.
    pub name: String,
    pub role: Role,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub entry: Arc<Entry>,
    pub probe: Result<Probe, String>,
}

/// A member's own status, and whether it can serve a linearizable read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub version: Version,
    pub leader: Option<MemberId>,
    /// The index of the last raft entry that it has applied.
    pub applied: u64,
    pub revision: i64,
    pub db_size: u64,
    pub db_in_use: Option<u64>,
    pub alarms: Vec<String>,
    /// The minor of its storage version, which is the oldest etcd that starts from its data. From 3.6.
    pub storage_minor: Option<u32>,
    /// The minor version to which a downgrade is enabled. From 3.6.
    pub downgrade_minor: Option<u32>,
    /// A linearizable read through this member: proof that it follows a leader and is caught up.
    pub quorum_read: Result<(), String>,
}

impl Entry {
    pub fn voter(id: MemberId, name: String, site: &Site) -> Self {
        let (peer_urls, client_urls) = (site.peer_urls(), site.client_urls());
        Self { id, name, role: Role::Voter, peer_urls, client_urls }
    }

    pub fn is_voter(&self) -> bool {
        self.role == Role::Voter
    }

    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    /// Whether it is a voter that has started, and so may hold acknowledged writes as one of their majority.
    pub fn has_voted(&self) -> bool {
        self.is_voter() && self.has_started()
    }

    pub fn listens_at(&self, peer_url: &str) -> bool {
        self.peer_urls.iter().any(|url| url == peer_url)
    }

    /// Whether it is listed at the peer address of `site`, with either scheme.
    pub fn has_address_of(&self, site: &Site) -> bool {
        let own = site.peer_url();
        self.peer_urls.iter().any(|url| url.split("://").last() == own.split("://").last())
    }

    /// Whether it is listed with just the peer URLs of `site`, in any order.
    pub fn is_listed_as(&self, site: &Site) -> bool {
        let urls = site.peer_urls();
        urls.len() == self.peer_urls.len() && urls.iter().all(|url| self.listens_at(url))
    }

    /// Its name, or its ID until it has one.
    pub fn label(&self) -> String {
        if self.has_started() { self.name.clone() } else { self.id.to_string() }
    }
}

impl Deref for Member {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Member {
    pub fn is_healthy(&self) -> bool {
        self.trouble().is_none()
    }

    pub fn has_leader(&self) -> bool {
        self.probe.as_ref().is_ok_and(|probe| probe.leader.is_some())
    }

    pub fn trouble(&self) -> Option<&str> {
        match &self.probe {
            Ok(probe) => probe.quorum_read.as_ref().err().map(String::as_str),
            Err(error) => Some(error),
        }
    }
}

impl View {
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn member_at(&self, peer_url: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.listens_at(peer_url))
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.is_voter())
    }

    pub fn healthy_voters(&self) -> impl Iterator<Item = &Member> + Clone {
        self.voters().filter(|voter| voter.is_healthy())
    }

    /// The member list, without the probes.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.members.iter().map(|member| member.entry.clone()).collect()
    }

    pub fn desired(&self) -> Option<&Desired> {
        self.records.as_ref().ok()?.desired.as_ref()
    }

    pub fn state(&self) -> Option<&ClusterState> {
        self.records.as_ref().ok()?.state.as_deref()
    }

    /// The other voter, if `id` is one of exactly two.
    pub fn partner_of(&self, id: MemberId) -> Option<&Member> {
        let mut voters = self.voters();
        match (voters.next()?, voters.next()?, voters.next()) {
            (one, other, None) | (other, one, None) if one.id == id => Some(other),
            _ => None,
        }
    }

    /// The leader, according to a healthy member. One that is cut off goes on naming the old leader.
    pub fn leader(&self) -> Option<MemberId> {
        self.probes().filter(|probe| probe.quorum_read.is_ok()).find_map(|probe| probe.leader)
    }

    /// How many log entries `member` is behind the furthest.
    pub fn lag(&self, member: &Member) -> Option<u64> {
        let furthest = self.probes().map(|probe| probe.applied).max()?;
        Some(furthest.saturating_sub(member.probe.as_ref().ok()?.applied))
    }

    pub fn oldest_version(&self) -> Option<Version> {
        self.probes().map(|probe| probe.version).min()
    }

    /// Whether every member that answers has `capability`. False if none answers.
    pub fn all_have(&self, capability: Capability) -> bool {
        self.oldest_version().is_some_and(|oldest| oldest.has(capability))
    }

    pub fn newest_version(&self) -> Option<Version> {
        self.probes().map(|probe| probe.version).max()
    }

    /// Each voter that is not healthy, with its error.
    pub fn troubles(&self) -> Vec<String> {
        self.voters().filter_map(|voter| Some(format!("{}: {}", voter.label(), voter.trouble()?))).collect()
    }

    /// A new cluster state for this cluster. Its next member's number is above those in the members' names.
    pub fn first_state(&self, name: &str, epoch: Arc<Epoch>) -> ClusterState {
        let ordinal = |it: &Member| it.name.strip_prefix(name)?.strip_prefix('-')?.parse::<u32>().ok();
        let highest = self.members.iter().filter_map(ordinal).max();
        let next_ordinal = highest.map_or(0, |highest| highest.saturating_add(1));
        ClusterState { next_ordinal, cluster: Some(self.cluster), epoch, ..ClusterState::default() }
    }

    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.members.iter().filter_map(|member| member.probe.as_ref().ok())
    }

    /// The alarm that the healthy voters report. One that is cut off never hears of the disarming.
    pub fn alarm(&self) -> Option<Alarm> {
        let raised = self.healthy_voters().flat_map(|voter| &voter.probe).flat_map(|probe| &probe.alarms);
        let is_raised = |alarm: &Alarm| raised.clone().any(|text| text.contains(<&str>::from(alarm)));
        [Alarm::Corrupt, Alarm::NoSpace].into_iter().find(is_raised)
    }
}

impl ClusterView {
    pub fn current(&self) -> Option<&View> {
        if let Self::Current(view) = self { Some(view) } else { None }
    }

    pub fn stale(&self) -> Option<&View> {
        if let Self::Stale(view) = self { Some(view) } else { None }
    }

    pub fn any(&self) -> Option<&View> {
        self.current().or(self.stale())
    }
}
