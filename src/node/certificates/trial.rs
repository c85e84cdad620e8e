//! Testing newly installed certificates. Open connections are never checked again, so it takes new ones.

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::etcd::{Error, peer_reachable};
use crate::model::{Rejected, Site, World};
use crate::pki::{Identity, TlsSet};

/// How long handshakes must keep failing. A member that is killed in mid-handshake has not refused.
const LASTING: Duration = Duration::from_secs(3);
/// The least time between two rounds of dials. Without quorum a trial stays open, and the loop is busiest.
const DIAL_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(30);
const LONGEST_RETRY_DELAY: Duration = Duration::from_hours(1);

/// The test of a newly installed set, with the former set to go back to.
pub struct Trial {
    pub former: TlsSet,
    pub outcome: Option<Result<(), String>>,
    dialled_at: Option<Instant>,
    failing_since: Option<Instant>,
}

impl Trial {
    pub fn new(former: TlsSet) -> Self {
        Self { former, outcome: None, dialled_at: None, failing_since: None }
    }

    /// Dials the members with the new and the former certificates, and updates the outcome.
    /// `is_served` says that the member's own ports have shown the leaves of `set`.
    pub async fn run(&mut self, set: &TlsSet, own: &Site, world: &World, is_served: bool) {
        if self.dialled_at.is_some_and(|at| at.elapsed() < DIAL_EVERY) {
            return;
        }
        // A client certificate that the members refuse leaves this node with no view.
        let view = world.cluster_view.any();
        let members: Vec<_> = match view {
            Some(view) => view.members.iter().map(|member| &member.entry).collect(),
            None => world.node_state.cluster.iter().flat_map(|known| &known.members).collect(),
        };
        let to_peers = members.iter().flat_map(|it| &it.peer_urls);
        let to_peers = to_peers.map(|url| compare(&set.peer, &self.former.peer, url));
        let to_clients = members.iter().flat_map(|it| &it.client_urls);
        let to_clients = to_clients.map(|url| compare(&set.operator, &self.former.operator, url));
        let own_ports = super::ports_with_leaves(set, own);
        let (outward, inward) = tokio::join!(
            join_all(to_peers.chain(to_clients)),
            join_all(own_ports.iter().map(|(client, url, _)| client.dialer().served_certificate(url)))
        );
        self.dialled_at = Some(Instant::now());
        let inward = inward.into_iter().zip(&own_ports).map(|(shown, (_, url, _))| match shown {
            Err(why) if why.is_rejection() => {
                Some(Err(format!("its member fails handshakes at {url}: {why}")))
            }
            shown => shown.ok().map(|_| Ok(())),
        });
        let findings: Vec<_> = inward.chain(outward).collect();
        let failure = findings.iter().flatten().find_map(|finding| finding.clone().err());
        self.failing_since = failure.as_ref().map(|_| self.failing_since.unwrap_or_else(Instant::now));
        self.outcome = match failure {
            Some(why) => self.failing_since.filter(|since| since.elapsed() >= LASTING).map(|_| Err(why)),
            None => (is_served && view.is_some() && findings.iter().all(Option::is_some)).then_some(Ok(())),
        };
    }
}

/// Dials `url` with both certificates. `Err` if only the old one works, and `None` if that is unknown.
async fn compare(new: &Identity, old: &Identity, url: &str) -> Option<Result<(), String>> {
    // A whole request, because etcd checks names and revocation only after the handshake.
    let ask = async |identity: &Identity| peer_reachable(&identity.dialer(), url).await;
    match tokio::join!(ask(new), ask(old)) {
        (Err(why), Ok(())) if why.is_rejection() => {
            Some(Err(format!("{url} refuses the new certificates: {why}")))
        }
        (Err(_), Ok(())) => None,
        (Err(Error::Timeout(_)), Err(old)) if old.is_rejection() => None,
        _ => Some(Ok(())),
    }
}

/// A set that has failed its trial. It is tried again, ever more seldom, since the cause may lie elsewhere.
pub struct FailedTrial {
    rejected: Rejected,
    since: Instant,
    retry_delay: Duration,
}

impl FailedTrial {
    pub fn after(last: Option<Self>, rejected: Rejected) -> Self {
        let last = last.filter(|last| last.rejected.leaves == rejected.leaves);
        let retry_delay =
            last.map_or(FIRST_RETRY_DELAY, |last| (last.retry_delay * 2).min(LONGEST_RETRY_DELAY));
        Self { rejected, since: Instant::now(), retry_delay }
    }

    pub fn in_force(&self) -> Option<Rejected> {
        (self.since.elapsed() < self.retry_delay).then(|| self.rejected.clone())
    }
}
