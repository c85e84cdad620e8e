//! Asking the other wardens how they stand. Old members that return may have a quorum of their own, so it
//! is asked now and then even while all looks well.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::task::JoinSet;

use crate::agent::observe::{Signed, ask_warden, warden_beside};
use crate::agent::pace;
use crate::agent::warden::Warden;
use crate::etcd::{Dialer, Error};
use crate::plan::*;

const WHILE_WELL: Duration = Duration::from_secs(30);
const WHILE_AILING: Duration = Duration::from_secs(2);
/// Each round asks at the places that the last one heard of.
const MOST_ROUNDS: usize = 3;

/// Beside the loop, which must not wait for a host that is down.
#[derive(Default)]
pub struct Lookout {
    asked: Option<Instant>,
    task: JoinSet<Vec<Arc<Standing>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    client_url: String,
    warden_url: Option<String>,
}

type Hearing = (Place, Result<Signed, Error>);

fn place_of(site: &Site) -> Place {
    Place { client_url: site.client_url(), warden_url: Some(site.warden_url()) }
}

async fn hear(dialer: Dialer, places: Vec<Place>) -> Vec<Hearing> {
    let asks = places.into_iter().map(|place| {
        let dialer = dialer.clone();
        async move {
            let answer = match &place.warden_url {
                Some(url) => ask_warden(&dialer, url).await,
                None => Err(Error::ConnectionRefused),
            };
            (place, answer)
        }
    });
    join_all(asks).await
}

/// A warden may answer at several places, and this one at some of them.
fn standings(hearings: &[Hearing], own: RunId) -> Vec<Arc<Standing>> {
    let mut seen = BTreeSet::from([own]);
    let signed = hearings.iter().flat_map(|(_, answer)| answer).filter(|signed| seen.insert(signed.run));
    signed.filter_map(|signed| signed.standing.clone()).collect()
}

fn places(world: &World, join: &[String]) -> BTreeSet<Place> {
    let (memory, own) = (&world.memory, &world.node.site);
    let sites = memory.cluster.iter().flat_map(|known| &known.sites);
    let mut places: BTreeSet<_> =
        sites.chain(memory.rebuild.fences.iter().map(|fence| &fence.site)).map(place_of).collect();
    for url in join {
        if places.iter().all(|place| place.client_url != *url) {
            places.insert(Place { client_url: url.clone(), warden_url: warden_beside(url, own.warden_port) });
        }
    }
    places.retain(|place| place.client_url != own.client_url());
    places
}

/// The step that fences this node, as soon as a warden turns out to be in a later epoch.
pub async fn hear_of_descendant(world: &mut World, dialer: &Dialer, join: &[String]) -> Option<Step> {
    // A host that is booting, or a warden that is busy, may miss the first call.
    let ask = async |url: String| match ask_warden(dialer, &url).await {
        Err(error) if error != Error::ConnectionRefused => ask_warden(dialer, &url).await,
        answer => answer,
    };
    let mut answers: FuturesUnordered<_> =
        places(world, join).into_iter().filter_map(|place| place.warden_url).map(&ask).collect();
    while let Some(answer) = answers.next().await {
        let signed = answer.ok().filter(|signed| signed.run != world.caller.owner.run);
        world.outlook.peers.extend(signed.and_then(|signed| signed.standing));
        if let Some(fence) = rebuild::fence_for_descendant(world) {
            return Some(fence);
        }
    }
    None
}

impl Warden {
    fn places(&self) -> BTreeSet<Place> {
        places(&self.world, &self.inputs.borrow().join)
    }

    pub(super) fn keep_watch(&mut self) {
        if let Some(Ok(peers)) = self.rebuilder.lookout.task.try_join_next() {
            self.world.outlook.peers = peers;
        }
        let is_well = self.world.sight.current().is_some_and(|view| view.voters().all(Member::is_healthy));
        let (Lookout { asked, task }, Some(cluster)) = (&self.rebuilder.lookout, self.world.cluster_id())
        else {
            return;
        };
        let interval =
            if is_well || self.is_patient() { WHILE_WELL } else { WHILE_AILING } * pace::leisure(&self.world);
        if !task.is_empty() || asked.is_some_and(|at| at.elapsed() < interval) {
            return;
        }
        let hearings = hear(self.surveyor.pool.dialer().clone(), self.places().into_iter().collect());
        let (run, wake) = (self.world.caller.owner.run, self.handle.wake.clone());
        self.rebuilder.lookout.asked = Some(Instant::now());
        self.rebuilder.lookout.task.spawn(async move {
            let peers = standings(&hearings.await, run);
            if peers.iter().flat_map(|peer| &peer.known).any(|known| known.id != cluster) {
                wake.notify_one();
            }
            peers
        });
    }

    /// Everywhere that any warden knows of. For a `census`, etcd itself is asked where no warden answers.
    pub(super) async fn canvass(&mut self, census: bool) {
        self.canvass_from(self.places(), census).await;
    }

    /// The node that calls may be a new one, which has had no quorum to register with.
    pub(super) async fn canvass_about(&mut self, fence: &Fence) {
        self.canvass_from(self.places().into_iter().chain([place_of(&fence.site)]).collect(), false).await;
    }

    async fn canvass_from(&mut self, mut places: BTreeSet<Place>, census: bool) {
        self.rebuilder.lookout = Lookout::default();
        let (run, dialer) = (self.world.caller.owner.run, self.surveyor.pool.dialer());
        let mut hearings = Vec::<Hearing>::new();
        for _ in 0..MOST_ROUNDS {
            places.retain(|place| hearings.iter().all(|(asked, _)| asked.client_url != place.client_url));
            hearings.extend(hear(dialer.clone(), places.into_iter().collect()).await);
            let peers = standings(&hearings, run);
            let ours = peers.iter().filter(|peer| rebuild::is_of_this_cluster(&self.world, peer));
            places = ours.flat_map(|peer| &peer.known).flat_map(|known| &known.sites).map(place_of).collect();
        }
        self.world.outlook.peers = standings(&hearings, run);
        if census {
            let contacts = join_all(hearings.iter().map(|hearing| self.unattended(hearing))).await;
            self.world.outlook.unattended = contacts.into_iter().flatten().collect();
        }
    }

    async fn unattended(&self, (place, answer): &Hearing) -> Option<Contact> {
        let url = &place.client_url;
        // The etcd on another port of a warden's host is somebody else's.
        let is_its_own =
            |standing: &Arc<Standing>| url.ends_with(&format!(":{}", standing.node.site.client_port));
        if answer.as_ref().is_ok_and(|signed| signed.standing.as_ref().is_some_and(is_its_own)) {
            return None;
        }
        let answer = match (self.surveyor.pool.call(url, async |client| client.status().await).await, answer)
        {
            (Ok(status), _) => Answer::Cluster(ClusterId(status.cluster)),
            (Err(Error::ConnectionRefused), Ok(_) | Err(Error::ConnectionRefused)) => Answer::Refused,
            (Err(error), _) => Answer::Unknown(error.to_string()),
        };
        Some(Contact { url: url.clone(), answer })
    }
}
