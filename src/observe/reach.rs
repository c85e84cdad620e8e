//! Dialling the members as a new peer would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::etcd::{Dialer, peer_reachable};
use crate::model::{Member, MemberId, Site, View};

const REDIAL_EVERY: Duration = Duration::from_secs(10);
const REDIAL_WHILE_UNREACHABLE: Duration = Duration::from_secs(2);

/// Which members this node cannot reach as a peer.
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
    pub async fn refresh(&mut self, dialer: &Dialer, site: &Site, view: &View, must_be_fresh: bool) {
        let members: Vec<_> = view.members.iter().filter(|member| member.has_started()).collect();
        let ids: Vec<_> = members.iter().map(|member| member.id).collect();
        let interval =
            if self.unreachable_peers.is_empty() { REDIAL_EVERY } else { REDIAL_WHILE_UNREACHABLE };
        if !must_be_fresh
            && self.dialled.as_ref().is_some_and(|(dialled, at)| *dialled == ids && at.elapsed() < interval)
        {
            return;
        }
        let dials =
            members.iter().map(async |member| Some((member.id, dial(dialer, site, member).await.err()?)));
        self.unreachable_peers = futures::future::join_all(dials).await.into_iter().flatten().collect();
        self.dialled = Some((ids, Instant::now()));
    }
}

async fn dial(dialer: &Dialer, site: &Site, member: &Member) -> Result<(), String> {
    let name = member.label();
    for url in &member.peer_urls {
        if !url.starts_with(&format!("{}://", site.scheme())) {
            return Err(format!(
                "{name} has the peer URL {url}, and this node would use {}; set TLS in the spec to match",
                site.scheme()
            ));
        }
        peer_reachable(dialer, url)
            .await
            .map_err(|error| format!("cannot reach {name} at its peer URL {url}: {error}"))?;
    }
    Ok(())
}
