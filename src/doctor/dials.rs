//! Dialling the other hosts: whether they answer, how fast, and what their clocks say.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use url::Url;

use crate::etcd::{Dialer, Error};
use crate::model::World;
use crate::node::Connections;
use crate::observe::{Targets, site_beside};

const LIMIT: Duration = Duration::from_millis(1500);
/// How many round trips are timed. The fastest counts, since this host may be busy.
const ROUNDS: usize = 3;

pub struct Dial {
    pub url: String,
    /// The member whose peer URL this is. Any other port may have nothing behind it yet.
    pub member: Option<String>,
    /// The time that the host took to accept or refuse a connection.
    pub round_trip: Result<Duration, Error>,
    /// Whether something listens there.
    pub is_open: bool,
    pub skew: Option<Skew>,
}

/// How far the other host's clock is ahead. HTTP tells the time in whole seconds.
#[derive(Clone, Copy)]
pub struct Skew {
    pub least: SignedDuration,
    pub most: SignedDuration,
}

impl Dial {
    pub fn host(&self) -> String {
        let host = Url::parse(&self.url).ok().and_then(|url| Some(url.host()?.to_string()));
        host.unwrap_or_else(|| self.url.clone())
    }
}

/// Dials the other members, the other wardens, and the ports of hosts that have no member yet.
pub async fn dial_all(world: &World, targets: &Targets, connections: &Connections) -> Vec<Dial> {
    let site = &world.node.site;
    let members = match world.cluster_view.any() {
        Some(view) => view.entries(),
        None => world.node_state.cluster.iter().flat_map(|known| known.members.clone()).collect(),
    };
    let others = members.iter().filter(|member| member.has_started() && Some(member.id) != targets.own);
    let peers = others.flat_map(|member| member.peer_urls.iter().map(|url| (url, member.label())));
    let peers =
        peers.map(|(url, name)| dial(&connections.peer_dialer, url.clone(), Some(name), Some("/version")));

    let dialer = &connections.pool.dialer;
    let wardens = targets.wardens.iter().map(|url| dial(dialer, url.clone(), None, Some("/livez")));
    // A firewall in front of a host that has no member yet would otherwise show only at its join.
    let vacant = targets.client_urls().filter(|url| {
        **url != site.client_url() && members.iter().all(|member| !member.client_urls.contains(url))
    });
    let vacant = vacant.flat_map(|url| {
        let is_alike = site.peer_hosts() == [&*site.host] && targets.boot.as_ref() != Some(url);
        let peer_url = site_beside(url, site).filter(|_| is_alike).map(|it| it.peer_url());
        [url.clone()].into_iter().chain(peer_url)
    });
    let vacant = vacant.map(|url| dial(dialer, url, None, None));
    futures::future::join_all(peers.chain(wardens).chain(vacant)).await
}

async fn dial(dialer: &Dialer, url: String, member: Option<String>, page: Option<&str>) -> Dial {
    let timed = round_trip(dialer, &url).await;
    let is_open = matches!(timed, Ok((_, true)));
    let (mut round_trip, mut skew) = (timed.map(|(time, _)| time), None);
    if let Some(page) = page
        && round_trip.is_ok()
    {
        match ask_time(dialer, &url, page).await {
            Ok(told) => skew = told,
            Err(Error::ConnectionRefused) if member.is_none() => {}
            Err(error) => round_trip = Err(error),
        }
    }
    Dial { url, member, round_trip, is_open, skew }
}

/// The fastest round trip, and whether the port is open.
async fn round_trip(dialer: &Dialer, url: &str) -> Result<(Duration, bool), Error> {
    let (without_tls, mut fastest, mut is_open) = (url.replacen("https://", "http://", 1), LIMIT, false);
    for _ in 0..ROUNDS {
        let began = Instant::now();
        match tokio::time::timeout(LIMIT, dialer.connect(&without_tls, b"")).await {
            Ok(Ok(_)) => is_open = true,
            Ok(Err(Error::ConnectionRefused)) => {}
            Ok(Err(error)) => return Err(error),
            Err(_) => return Err(Error::Timeout(LIMIT)),
        }
        fastest = fastest.min(began.elapsed());
    }
    Ok((fastest, is_open))
}

async fn ask_time(dialer: &Dialer, url: &str, page: &str) -> Result<Option<Skew>, Error> {
    let before = Timestamp::now();
    let response = dialer.get(url, page, LIMIT).await?;
    let after = Timestamp::now();
    let date = response.headers().get("date");
    let told = date.and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
    Ok(told.map(|told| Skew {
        least: told.duration_since(after),
        most: told.duration_since(before).saturating_add(SignedDuration::from_secs(1)),
    }))
}
