//! Dialling the members as a new peer would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::etcd::{Dialer, peer_reachable};
use crate::model::{Cluster, Member, MemberId, Site, scheme};

const REDIAL_EVERY: Duration = Duration::from_secs(10);
const REDIAL_WHILE_UNREACHABLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reach {
    pub unreachable_peers: BTreeMap<MemberId, String>,
    dialled: Option<(Vec<MemberId>, Instant)>,
}

impl Reach {
    pub fn is_untried(&self) -> bool {
        self.dialled.is_none()
    }

    /// Dials the started members' peer URLs, unless the last results are recent enough.
    pub async fn refresh(&mut self, dialer: &Dialer, site: &Site, cluster: Cluster<'_>, must_be_fresh: bool) {
        let members: Vec<_> = cluster.view.members.iter().filter(|member| member.has_started()).collect();
        let ids: Vec<_> = members.iter().map(|member| member.id).collect();
        let interval =
            if self.unreachable_peers.is_empty() { REDIAL_EVERY } else { REDIAL_WHILE_UNREACHABLE };
        let is_recent = |(dialled, at): &(Vec<_>, Instant)| *dialled == ids && at.elapsed() < interval;
        if !must_be_fresh && self.dialled.as_ref().is_some_and(is_recent) {
            return;
        }
        // In a move to TLS members differ, and each dials both.
        let tls = cluster.state.transport.is_none().then(|| site.modes().peers_listen_with_tls());
        let dials =
            members.iter().map(async |member| Some((member.id, dial(dialer, tls, member).await.err()?)));
        self.unreachable_peers = futures::future::join_all(dials).await.into_iter().flatten().collect();
        self.dialled = Some((ids, Instant::now()));
    }
}

async fn dial(dialer: &Dialer, tls: Option<bool>, member: &Member) -> Result<(), String> {
    let name = member.label();
    let mut outcome = Ok(());
    // One URL will do, as it does for etcd.
    for url in &member.peer_urls {
        outcome = match tls.map(scheme).filter(|scheme| !url.starts_with(&format!("{scheme}://"))) {
            Some(scheme) => {
                let fix = "set TLS in the spec to match";
                Err(format!("{name} has the peer URL {url}, and this node would use {scheme}; {fix}"))
            }
            None => peer_reachable(dialer, url)
                .await
                .map_err(|error| format!("cannot reach {name} at its peer URL {url}: {error}")),
        };
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
