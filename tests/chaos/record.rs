//! What happened in a run, as plain data. A time is the time since the run began.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

pub type Host = u8;
pub type Time = Duration;

pub const HOSTS: [Host; 5] = [1, 2, 3, 4, 5];

#[derive(Default)]
pub struct Record {
    /// The minor version of etcd.
    pub minor: u32,
    pub end: Time,
    pub harms: Vec<Harm>,
    /// When a warden had its own member stopped by choice.
    pub restarts: Vec<(Host, Range<Time>)>,
    /// One for each change of the members or the leader, in order.
    pub views: Vec<View>,
    /// When each host acknowledged the watcher's writes, in order.
    pub writes: BTreeMap<Host, Vec<Time>>,
    pub other_writes: Vec<Time>,
    /// When the machine itself did not run a thread, or finish an fsync, in time.
    pub hiccups: Vec<Range<Time>>,
    pub cluster_ids: BTreeSet<u64>,
}

impl Record {
    pub fn has_learners(&self) -> bool {
        self.minor >= 4
    }

    pub fn has_pre_vote(&self) -> bool {
        self.minor >= 4
    }

    pub fn can_move_leader(&self) -> bool {
        self.minor >= 3
    }

    pub fn view_at(&self, at: Time) -> Option<&View> {
        self.views.iter().rfind(|view| view.at <= at)
    }
}

/// What a fault did, from just before it was injected until just after it was healed.
#[derive(Clone, Debug)]
pub struct Harm {
    pub effect: Effect,
    pub during: Range<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The host's member is frozen, and needs no warden to go on.
    Frozen(Host),
    /// The host's member is dead until its warden starts it.
    Dead(Host),
    /// The member with this ID never comes back.
    Lost(u64),
    /// The host's warden is dead or frozen.
    Unattended(Host),
    /// These hosts are cut off from the rest, in one direction at least.
    Split(Vec<Host>),
    /// etcd refuses every write, until the wardens have lifted it.
    Alarm,
    /// No warden is ready while it refuses its spec file.
    CutFile,
    /// The wardens repair nothing.
    Paused,
}

/// The members, as the leader listed them.
#[derive(Clone, Debug)]
pub struct View {
    pub at: Time,
    pub leader: Host,
    pub voters: Vec<Member>,
    pub learners: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub id: u64,
    pub host: Host,
    pub has_started: bool,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl View {
    pub fn voter_on(&self, host: Host) -> Option<&Member> {
        self.voters.iter().find(|voter| voter.host == host)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.voters.iter().chain(&self.learners)
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = |members: &[Member]| members.iter().map(|member| member.host).collect::<Vec<_>>();
        write!(f, "voters {:?}, led by {}", hosts(&self.voters), self.leader)?;
        if !self.learners.is_empty() {
            write!(f, ", learners {:?}", hosts(&self.learners))?;
        }
        Ok(())
    }
}
