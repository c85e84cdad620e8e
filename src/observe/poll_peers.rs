//! Asking the other wardens for their recovery status.
//! They are asked now and then even while all looks well: old members that return may have their own quorum.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::pace;
use super::peers::{PeerStatusResponse, ask_warden};
use super::targets::warden_beside;
use crate::etcd::{Dialer, Error, Pool};
use crate::model::{Answer, ClusterId, Contact, Fence, Member, RecoveryStatus, RunId, Site, Step, World};
use crate::node::{Systems, Task};
use crate::plan::recovery;

const POLL_WHILE_HEALTHY: Duration = Duration::from_secs(30);
const POLL_WHILE_UNHEALTHY: Duration = Duration::from_secs(2);
/// The limit on the rounds of one poll. Each round asks the nodes that the last one heard of.
const MAX_ROUNDS: usize = 3;

/// The periodic poll of the peers. It runs beside the loop, which must not wait for a host that is down.
#[derive(Default)]
pub struct PeerPoll {
    asked: Option<Instant>,
    task: Task<Vec<Arc<RecoveryStatus>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    client_url: String,
    warden_url: Option<String>,
}

type PeerAnswer = (Place, Result<PeerStatusResponse, Error>);

fn place_of(site: &Site) -> Place {
    Place { client_url: site.client_url(), warden_url: Some(site.warden_url()) }
}

async fn ask_peers(dialer: Dialer, places: BTreeSet<Place>) -> Vec<PeerAnswer> {
    join_all(places.into_iter().map(|place| ask_peer(&dialer, place))).await
}

async fn ask_peer(dialer: &Dialer, place: Place) -> PeerAnswer {
    let Some(url) = &place.warden_url else { return (place, Err(Error::ConnectionRefused)) };
    let answer = ask_warden(dialer, url).await;
    (place, answer)
}

/// One status for each other warden. A warden may answer at several URLs, and this one at some of them.
fn recovery_statuses(answers: &[PeerAnswer], own: RunId) -> Vec<Arc<RecoveryStatus>> {
    let mut seen = BTreeSet::from([own]);
    let response = answers.iter().flat_map(|(_, answer)| answer).filter(|response| seen.insert(response.run));
    response.filter_map(|response| response.recovery_status.clone()).collect()
}

fn places(world: &World, join: &[String]) -> BTreeSet<Place> {
    let (node_state, own) = (&world.node_state, &world.node.site);
    let sites = node_state.cluster.iter().flat_map(|known| &known.sites);
    let mut places: BTreeSet<_> =
        sites.chain(node_state.recovery.fences.iter().map(|fence| &fence.site)).map(place_of).collect();
    for url in join {
        if places.iter().all(|place| place.client_url != *url) {
            places.insert(Place { client_url: url.clone(), warden_url: warden_beside(url, own) });
        }
    }
    places.retain(|place| place.client_url != own.client_url());
    places
}

/// The step that fences this node, as soon as a warden turns out to be in a later epoch.
pub async fn find_descendant(world: &mut World, dialer: &Dialer, join: &[String]) -> Option<Step> {
    // A host that is booting, or a warden that is busy, may miss the first call.
    let ask = async |url: String| match ask_warden(dialer, &url).await {
        Err(error) if error != Error::ConnectionRefused => ask_warden(dialer, &url).await,
        answer => answer,
    };
    let mut answers: FuturesUnordered<_> =
        places(world, join).into_iter().filter_map(|place| place.warden_url).map(&ask).collect();
    while let Some(answer) = answers.next().await {
        let response = answer.ok().filter(|response| response.run != world.caller.owner.run);
        world.recovery_view.peers.extend(response.and_then(|response| response.recovery_status));
        if let Some(fence) = recovery::fence_for_descendant(world) {
            return Some(fence);
        }
    }
    None
}

impl PeerPoll {
    /// Cancels the periodic poll, whose answers would be older than those that follow.
    fn forget(&mut self) {
        *self = Self::default();
    }

    /// Collects the last periodic poll, and starts the next if it is due.
    /// The loop is woken if a peer turns out to be in another cluster.
    pub(super) fn poll_in_background(
        &mut self,
        world: &mut World,
        Systems { connections, jobs, .. }: &Systems,
        join: &[String],
        without_quorum_for: Duration,
    ) {
        if let Some(peers) = self.task.collect() {
            world.recovery_view.peers = peers;
        }
        let Some(cluster) = world.cluster_id() else { return };
        let is_well = world.cluster_view.current().is_some_and(|view| view.voters().all(Member::is_healthy));
        let is_calm = is_well || pace::delays_asking_peers(world, without_quorum_for);
        let interval =
            if is_calm { POLL_WHILE_HEALTHY } else { POLL_WHILE_UNHEALTHY } * pace::slowdown(world);
        if self.task.is_pending() || self.asked.is_some_and(|at| at.elapsed() < interval) {
            return;
        }
        let answers = ask_peers(connections.pool.dialer.clone(), places(world, join));
        let (run, wake) = (world.caller.owner.run, jobs.wake.clone());
        self.asked = Some(Instant::now());
        self.task.start(async move {
            let peers = recovery_statuses(&answers.await, run);
            if peers.iter().flat_map(|peer| &peer.known).any(|known| known.id != cluster) {
                wake.notify_one();
            }
            peers
        });
    }

    /// Asks every node that any warden knows of, and the one that sent `fence`.
    /// That may be a new one, which has had no quorum to register with.
    pub async fn poll(&mut self, world: &mut World, pool: &Pool, join: &[String], fence: Option<&Fence>) {
        let places = places(world, join).into_iter().chain(fence.map(|fence| place_of(&fence.site)));
        self.forget();
        ask_all(world, &pool.dialer, places.collect()).await;
    }

    /// Asks every node that any warden knows of, and etcd itself where no warden answers.
    pub async fn take_inventory(&mut self, world: &mut World, pool: &Pool, join: &[String]) {
        self.forget();
        let answers = ask_all(world, &pool.dialer, places(world, join)).await;
        let contacts = join_all(answers.iter().map(|answer| unattended(pool, answer))).await;
        world.recovery_view.unattended = contacts.into_iter().flatten().collect();
    }
}

async fn ask_all(world: &mut World, dialer: &Dialer, mut places: BTreeSet<Place>) -> Vec<PeerAnswer> {
    let (run, mut answers) = (world.caller.owner.run, Vec::<PeerAnswer>::new());
    for _ in 0..MAX_ROUNDS {
        places.retain(|place| answers.iter().all(|(asked, _)| asked.client_url != place.client_url));
        answers.extend(ask_peers(dialer.clone(), places).await);
        let peers = recovery_statuses(&answers, run);
        let ours = peers.iter().filter(|peer| recovery::is_of_this_cluster(world, peer));
        places = ours.flat_map(|peer| &peer.known).flat_map(|known| &known.sites).map(place_of).collect();
    }
    world.recovery_view.peers = recovery_statuses(&answers, run);
    answers
}

/// What etcd answers at a client URL for which no warden has answered. `None` if one has.
async fn unattended(pool: &Pool, (place, answer): &PeerAnswer) -> Option<Contact> {
    let url = &place.client_url;
    // The etcd on another port of a warden's host is somebody else's.
    let is_its_own =
        |status: &Arc<RecoveryStatus>| url.ends_with(&format!(":{}", status.node.site.client_port));
    if answer.as_ref().is_ok_and(|response| response.recovery_status.as_ref().is_some_and(is_its_own)) {
        return None;
    }
    let answer = match (pool.call(url, async |client| client.status().await).await, answer) {
        (Ok(status), _) => Answer::Cluster(ClusterId(status.cluster)),
        (Err(Error::ConnectionRefused), Ok(_) | Err(Error::ConnectionRefused)) => Answer::Refused,
        (Err(error), _) => Answer::Unknown(error.problem()),
    };
    Some(Contact { url: url.clone(), answer })
}
