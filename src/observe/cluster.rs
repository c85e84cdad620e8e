//! One observation of the cluster: the records, then the member list, then each member.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};

use super::peers::ask_peers;
use super::probe::{Reply, ask, ask_briefly, contact, match_replies, rejection};
use super::targets::{Targets, distinct};
use crate::etcd::{Client, Consistency, Error, ListedMember, MemberList, Pool, peer_members};
use crate::execute::Failure;
use crate::model::{
    ClusterId, ClusterView, Contact, MemberId, PeerStatus, Rejection, Revisions, View, World,
};
use crate::node::Connections;
use crate::plan::records;
use crate::store::shared::{self, Author};

/// How long the member that answered last time has before the others are asked too.
const HEAD_START: Duration = Duration::from_millis(200);
/// How long a quorum read may take while a second voter is being added.
const EXPECTED_PAUSE: Duration = Duration::from_millis(250);
/// How old the evidence of members' health may be when a step relies on it.
const FRESH: Duration = Duration::from_secs(3);

pub struct Observation {
    pub cluster_view: ClusterView,
    contacts: Vec<Contact>,
    rejections: Vec<Rejection>,
    peer_statuses: Vec<PeerStatus>,
    /// The client URL at which each member answered.
    pub routes: HashMap<MemberId, String>,
    /// When the probes began. No member's health is older than this.
    probed_at: Instant,
}

impl Default for Observation {
    fn default() -> Self {
        let (contacts, rejections, peer_statuses, routes) = Default::default();
        let (cluster_view, probed_at) = (ClusterView::Unobserved, Instant::now());
        Self { cluster_view, contacts, rejections, peer_statuses, routes, probed_at }
    }
}

impl Observation {
    pub fn of(cluster_view: ClusterView) -> Self {
        Self { cluster_view, ..Self::default() }
    }

    /// Puts what was seen into the world, less the records that are not to be trusted.
    pub fn show(&mut self, world: &mut World) {
        (world.cluster_view, world.now) = (self.cluster_view.clone(), jiff::Timestamp::now());
        world.contacts = std::mem::take(&mut self.contacts);
        world.rejections = std::mem::take(&mut self.rejections);
        world.peer_statuses = std::mem::take(&mut self.peer_statuses);
        records::drop_untrusted(world);
    }

    pub fn is_fresh(&self) -> bool {
        self.probed_at.elapsed() <= FRESH
    }

    /// The revisions that a commit which follows from this observation is conditional on.
    pub fn revisions(&self) -> anyhow::Result<Revisions> {
        let records = self.cluster_view.current().and_then(|view| view.records.as_ref().ok());
        Ok(records.context("the records have not been read")?.revisions)
    }

    pub fn author<'a>(&self, node: &'a str, connections: &'a Connections) -> anyhow::Result<Author<'a>> {
        Ok(Author { node, signer: &*connections.signer, seen: self.revisions()? })
    }

    /// A client of the member that the records were read from.
    pub async fn home_client(&self, connections: &Connections) -> Result<Client, Failure> {
        Ok(connections.pool.client(self.home().context("no member answers")?).await?)
    }

    /// The client URL of the member that the records and the member list were read from.
    pub fn home(&self) -> Option<&str> {
        self.routes.get(&self.cluster_view.any()?.witness).map(String::as_str)
    }
}

/// Observes the cluster: through a quorum if there is one, or else by asking every known URL and warden.
/// The client URL `home` is tried first.
pub async fn observe_cluster(
    connections: &Connections,
    targets: &Targets,
    home: Option<&str>,
) -> Observation {
    if let Some(cluster) = targets.cluster
        && !(targets.expects_pause && awaits_second_voter(&connections.pool, home).await)
        && let Some(observation) = with_quorum(connections, cluster, targets, home).await
    {
        return observation;
    }
    let replies = join_all(targets.client_urls().map(|url| ask(&connections.pool, url.clone(), false)));
    let wardens = if targets.delays_asking_peers { &[] } else { targets.wardens.as_slice() };
    let peers = ask_peers(&connections.pool.dialer, targets, wardens);
    let (replies, (peer_statuses, silent)) = tokio::join!(replies, peers);
    let first_to_answer =
        replies.iter().find_map(|reply| Some((ClusterId(reply.status.as_ref().ok()?.cluster), &reply.url)));
    let mut observation = match (targets.cluster, first_to_answer) {
        (Some(known), _) => without_quorum(connections, known, targets, &replies).await,
        (None, Some((found, url))) => match with_quorum(connections, found, targets, Some(url)).await {
            Some(observation) => observation,
            None => without_quorum(connections, found, targets, &replies).await,
        },
        (None, None) => Observation::of(ClusterView::Unreachable),
    };
    let named = replies.iter().filter(|reply| targets.named.contains(&reply.url));
    let errors = replies.iter().filter_map(|reply| reply.status.as_ref().err());
    observation.rejections.extend(errors.filter_map(rejection));
    observation.peer_statuses.retain(|heard| peer_statuses.iter().all(|it| it.node != heard.node));
    observation.peer_statuses.extend(peer_statuses);
    Observation { contacts: named.map(contact).chain(silent).collect(), ..observation }
}

/// Whether the cluster has two members, of which one is a voter that has not started.
/// Then there is no quorum to wait for, and each moment spent trying is one without writes.
async fn awaits_second_voter(pool: &Pool, home: Option<&str>) -> bool {
    let Some(url) = home else { return false };
    let list = pool.call(url, async |client| client.members().await).await;
    let is_unstarted_voter = |member: &ListedMember| member.name.is_empty() && !member.is_learner;
    list.is_ok_and(|list| list.members.len() == 2 && list.members.iter().any(is_unstarted_voter))
}

async fn with_quorum(
    connections: &Connections,
    cluster: ClusterId,
    targets: &Targets,
    home: Option<&str>,
) -> Option<Observation> {
    let urls = distinct(home.map(String::from).into_iter().chain(targets.client_urls().cloned()));
    let first = first_quorum_reading(connections, cluster, &urls);
    let (url, reading, list) = match targets.expects_pause {
        true => tokio::time::timeout(EXPECTED_PAUSE, first).await.ok()??,
        false => first.await?,
    };
    // A member that has moved, or has yet to publish its client URL, is found by its warden's registration.
    let nodes = reading.records.iter().flat_map(|records| &records.nodes);
    let reported: Vec<_> = nodes.filter_map(|node| Some(node.member.as_ref()?.site.client_url())).collect();
    // A member's further URLs may be on networks that this node cannot reach, and each would cost a timeout.
    let unreported =
        list.members.iter().filter(|it| !it.client_urls.iter().any(|url| reported.contains(url)));
    let advertised: Vec<_> =
        unreported.clone().flat_map(|member| targets.to_dial(&member.client_urls)).collect();
    let vouched_for: Vec<_> =
        [url.to_owned()].into_iter().chain(reported.clone()).chain(targets.boot.clone()).collect();
    let urls = distinct(
        [url.to_owned()].into_iter().chain(reported.clone()).chain(advertised).chain(targets.boot.clone()),
    );
    connections.pool.dialer.login.use_voter(url);
    let probed_at = Instant::now();
    let replies = urls.into_iter().map(async |url| match &targets.short_probe {
        Some((own, limit)) if *own == url => ask_briefly(&connections.pool, url, *limit).await,
        _ => ask(&connections.pool, url, true).await,
    });
    let wardens = reading.records.as_ref().map(|it| targets.wardens_to_judge(it)).unwrap_or_default();
    let peers = ask_peers(&connections.pool.dialer, targets, &wardens);
    let root = async { connections.pool.client(url).await?.require_root().await };
    let (replies, (peer_statuses, _), root) = tokio::join!(join_all(replies), peers, root);
    // A member that refuses this warden would pass for an unhealthy one, and be replaced.
    let denial_at =
        |urls: &[String]| replies.iter().filter(|it| urls.contains(&it.url)).find_map(Reply::denial);
    let mut denial = root.as_ref().err().or_else(|| denial_at(&vouched_for));
    for member in unreported {
        let has_answered =
            replies.iter().any(|it| it.status.as_ref().is_ok_and(|status| status.member == member.id));
        if denial.is_none()
            && !has_answered
            && let Some(its) = denial_at(&member.client_urls)
        {
            denial = is_at_its_address(connections, cluster, member).await.then_some(its);
        }
    }
    if let Some(denial) = denial {
        let rejections = rejection(denial).into_iter().collect();
        return Some(Observation { rejections, peer_statuses, ..Observation::of(ClusterView::Unreachable) });
    }
    let (members, routes) = match_replies(cluster, list, &replies);
    let view = View { cluster, witness: reading.witness, members, records: reading.records };
    Some(Observation { routes, probed_at, peer_statuses, ..Observation::of(ClusterView::Current(view)) })
}

/// Whether the member's peer port answers for `cluster`. Another etcd may have a dead member's address.
async fn is_at_its_address(connections: &Connections, cluster: ClusterId, member: &ListedMember) -> bool {
    let Some(url) = member.peer_urls.first() else { return false };
    peer_members(&connections.peer_dialer, url).await.is_ok_and(|list| list.cluster == cluster.0)
}

/// The first quorum read of `cluster` that succeeds at any of `urls`. The first URL gets a head start.
async fn first_quorum_reading<'a>(
    connections: &Connections,
    cluster: ClusterId,
    urls: &'a [String],
) -> Option<(&'a str, shared::Reading, MemberList)> {
    let attempt = async |url: &'a String| {
        let (reading, list) = read_records_and_members(connections, url, Consistency::Quorum).await.ok()?;
        (reading.cluster == cluster && list.cluster == cluster.0).then_some((url.as_str(), reading, list))
    };
    let mut attempts: FuturesUnordered<_> = urls.iter().take(1).map(attempt).collect();
    if let Ok(Some(Some(found))) = tokio::time::timeout(HEAD_START, attempts.next()).await {
        return Some(found);
    }
    attempts.extend(urls.iter().skip(1).map(attempt));
    while let Some(outcome) = attempts.next().await {
        if outcome.is_some() {
            return outcome;
        }
    }
    None
}

/// A stale view, from this node's own member if it answers, or else from the member with the longest log.
async fn without_quorum(
    connections: &Connections,
    cluster: ClusterId,
    targets: &Targets,
    replies: &[Reply],
) -> Observation {
    let own = targets.own.map(|id| id.0);
    let mut answering: Vec<_> =
        replies.iter().filter_map(|reply| Some((reply.status.as_ref().ok()?, &reply.url))).collect();
    answering.retain(|(status, _)| status.cluster == cluster.0);
    answering.sort_by_key(|(status, _)| std::cmp::Reverse((Some(status.member) == own, status.applied)));
    let stale = |witness, list, records| {
        let (members, routes) = match_replies(cluster, list, replies);
        let view = View { cluster, witness, members, records };
        Observation { routes, ..Observation::of(ClusterView::Stale(view)) }
    };
    let mut rejections = vec![];
    for (status, url) in answering {
        match read_records_and_members(connections, url, Consistency::Local).await {
            Ok((reading, list)) => return stale(reading.witness, list, reading.records),
            // Its status shows that quorum is lost, and no permission can be granted until it is back.
            Err(Error::Denied(_)) if status.leader.is_none() => {}
            Err(error) => rejections.extend(rejection(&error)),
        }
    }
    if let Some((id, peer_url)) = &targets.peer
        && let Ok(list) = peer_members(&connections.peer_dialer, peer_url).await
        && list.cluster == cluster.0
    {
        return Observation { rejections, ..stale(*id, list, Err("no member serves clients".into())) };
    }
    Observation { rejections, ..Observation::of(ClusterView::Unreachable) }
}

/// Reads the records and then the member list, so that the list is no older than the cluster state.
async fn read_records_and_members(
    connections: &Connections,
    url: &str,
    consistency: Consistency,
) -> Result<(shared::Reading, MemberList), Error> {
    let read = async |client: &Client| {
        Ok((shared::read(client, &*connections.signer, consistency).await?, client.members().await?))
    };
    connections.pool.call(url, read).await
}
