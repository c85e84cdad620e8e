//! When a gateway closes a connection, so that its client redials and reaches another member.
//!
//! The gateway cannot speak inside TLS. etcd's client resumes a watch and repeats a read on a new connection,
//! but fails a write that was in flight. So a connection is closed between requests, as far as the sizes and
//! the times of its packets show them.

use std::ops::Range;
use std::time::Duration;

use super::routes::{Health, Route};
use crate::model::Departure;

/// The longest that requests are held back for a handover. It outlasts the wardens' passes on slow disks, and
/// ends before the 2 s in which an API server checks its etcd.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(1500);
/// After this a request counts as answered, since etcd has timed it out. Some messages get no reply at all.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// When a connection that must move is closed whatever it is doing.
const DEADLINE: Duration = Duration::from_secs(2);
/// How long a member may be unhealthy and keep its connections. An election looks the same everywhere.
const ELECTION: Duration = Duration::from_secs(3);
/// How long the local member must have been sound before connections return to it.
const SETTLED: Duration = Duration::from_secs(10);
/// When to close after an answer. Sooner, that may have been a watch event that overtook the reply, or the
/// trailers may be to come. Later, a client that pauses between requests may be about to send the next.
const AFTER_ANSWER: Range<Duration> = Duration::from_millis(25)..Duration::from_millis(45);
/// When a connection that has not paused for that long takes a shorter pause, and how short.
const HURRY: (Duration, Duration) = (Duration::from_millis(1200), Duration::from_millis(3));
/// How long busy connections go first. A client that is redialling dozens of idle ones is slow to see a close,
/// and meanwhile sends requests into it.
const HEAD_START: Duration = Duration::from_millis(300);

/// Why a connection is to be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Its member serves it well, but the local one would serve it better.
    Optional,
    /// Its member cannot go on serving it, which has been known for this long.
    Pressing(Duration),
    /// Its member began to stop this long ago. The client sends it no more requests, but may await a reply.
    Lingering(Duration),
}

/// A connection's last request.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub since_request: Duration,
    /// The time since the first message that followed it from the member.
    pub since_answer: Option<Duration>,
    /// The time since the first of the requests that got no message in between.
    pub waited: Duration,
    /// The time since the member last sent a piece of something large, such as a snapshot.
    pub since_transfer: Duration,
}

impl Traffic {
    pub fn awaits_answer(self) -> bool {
        self.since_answer.is_none() && self.since_request < REQUEST_TIMEOUT
    }
}

/// Whether most of the connections that are in use get no answer. It is all that shows, from outside TLS, of a
/// member that runs and has no quorum.
pub fn is_stalled(connections: &[Traffic]) -> bool {
    let in_use = connections.iter().filter(|it| it.since_request < REQUEST_TIMEOUT);
    2 * in_use.clone().filter(|it| it.awaits_answer() && it.waited >= ELECTION).count() > in_use.count()
}

/// Whether a request that was sent since a stall, which was `ago`, has been answered promptly.
pub fn has_recovered(connections: &[Traffic], ago: Duration) -> bool {
    let is_prompt = |it: &Traffic| it.since_answer.is_some_and(|since| it.waited < since + ELECTION);
    connections.iter().any(|it| it.since_request < ago && is_prompt(it))
}

/// Whether the connections to `address` are to move. The routes are in the order of their rank.
pub fn urgency(routes: &[Route], address: &str) -> Option<Urgency> {
    let Some(route) = routes.iter().find(|route| route.backend.address == address) else {
        return Some(Urgency::Pressing(DEADLINE));
    };
    let better = routes.first().filter(|best| best.is_sound() && *best != route);
    match (route.health, route.backend.departure, better) {
        // It has sent GOAWAY, and would wait 7 s for the watches that are left.
        (Health::Closed, ..) => Some(Urgency::Lingering(route.age)),
        (.., None) => None,
        (Health::Unhealthy, ..) => (route.age >= ELECTION).then(|| Urgency::Pressing(route.age - ELECTION)),
        // etcd's own GOAWAY moves clients with no risk at all.
        (_, Some(Departure::Restart), _) => None,
        (_, Some(Departure::Silence | Departure::Removal), _) => Some(Urgency::Pressing(route.age)),
        (_, None, Some(best)) => (best.backend.is_local && best.age >= SETTLED).then_some(Urgency::Optional),
    }
}

/// Whether this is the moment to close a connection. `since_close` is the time since any other was closed.
pub fn may_close(urgency: Urgency, traffic: Traffic, since_close: Duration) -> bool {
    let is_idle = |for_ms, spacing_ms| {
        !traffic.awaits_answer()
            && traffic.since_request >= Duration::from_millis(for_ms)
            && since_close >= Duration::from_millis(spacing_ms)
    };
    match urgency {
        Urgency::Optional => {
            traffic.since_answer.is_some() && traffic.since_transfer >= DEADLINE && is_idle(2000, 50)
        }
        Urgency::Lingering(waited) => waited >= DEADLINE || is_idle(1000, 0),
        Urgency::Pressing(waited) => {
            let is_answered =
                |since| AFTER_ANSWER.contains(&since) || (waited >= HURRY.0 && since >= HURRY.1);
            waited >= DEADLINE
                || traffic.since_answer.is_some_and(is_answered)
                || (waited >= HEAD_START && is_idle(500, 3))
        }
    }
}
