//! Watching a new learner's first seconds.
//! It announces itself through raft, and serves once it has applied that entry. If the entry comes inside the
//! leader's snapshot it is never applied, and etcd waits 7 s before it tries again.

use std::time::{Duration, Instant};

use crate::etcd::{Dialer, peer_members};
use crate::model::OwnMember;

/// How long a learner is watched, from its launch. After that, etcd's own second try is about as near as the end
/// of another start that takes as long, so a slow kubelet gets no restart.
const WORTH_WATCHING: Duration = Duration::from_secs(4);
/// How long a learner gets from receiving the entry to serving clients, which takes a few milliseconds.
const SERVES_WITHIN: Duration = Duration::from_millis(200);

/// When a new learner was started, and when it was first seen to hold its own announcement.
pub struct Announcement {
    began: Instant,
    announced: Option<Instant>,
}

impl Announcement {
    pub fn begin() -> Self {
        Self { began: Instant::now(), announced: None }
    }

    pub fn is_over(&self) -> bool {
        self.began.elapsed() >= WORTH_WATCHING
    }

    /// Checks whether the learner has received its announcement.
    /// The peer port answers all along, and its own list has the member's client URL once the entry has come.
    pub async fn listen(&mut self, dialer: &Dialer, own: &OwnMember) {
        if self.announced.is_none()
            && let Ok(list) = peer_members(dialer, &own.settings.site.peer_url()).await
            && list.members.iter().any(|listed| listed.id == own.id.0 && !listed.client_urls.is_empty())
        {
            self.announced = Some(Instant::now());
        }
    }

    /// How long a probe of the learner may hang. One that is about to be restarted is hardly waited for.
    pub fn probe_limit(&self) -> Duration {
        Duration::from_millis(if self.is_overdue() { 10 } else { 100 })
    }

    /// Whether the learner has held its announcement for so long that it should be serving.
    pub fn is_overdue(&self) -> bool {
        self.announced.is_some_and(|at| at.elapsed() >= SERVES_WITHIN)
    }
}
