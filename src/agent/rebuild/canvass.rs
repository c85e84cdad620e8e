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

impl Warden {
    fn places(&self) -> BTreeSet<Place> {
        let (memory, own) = (&self.world.memory, &self.world.node.site);
        let sites = memory.cluster.iter().flat_map(|known| &known.sites);
        let mut places: BTreeSet<_> =
            sites.chain(memory.rebuild.fences.iter().map(|fence| &fence.site)).map(place_of).collect();
        for url in &self.inputs.borrow().join {
            if places.iter().all(|place| place.client_url != *url) {
                places.insert(Place {
                    client_url: url.clone(),
                    warden_url: warden_beside(url, own.warden_port),
                });
            }
        }
        places.retain(|place| place.client_url != own.client_url());
        places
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

    /// Once in a run, since the host may have been off while its cluster was replaced. Only an answer keeps
    /// the member down, and silence holds it up for seconds.
    pub async fn ask_before_first_start(&mut self) {
        if std::mem::replace(&mut self.rebuilder.has_asked, true) {
            return;
        }
        self.observe_member().await;
        let World { memory, local, .. } = &self.world;
        let is_due = memory.member.is_some() && memory.too_new.is_none() && !memory.rebuild.is_under_way();
        if is_due
            && !local.process.is_up()
            && let Some(fence) = self.hear_of_descendant().await
        {
            self.fence(&fence).await;
        }
        self.handle.has_asked.notify_one();
    }

    async fn hear_of_descendant(&mut self) -> Option<Step> {
        let dialer = self.surveyor.pool.dialer().clone();
        // A host that is booting, or a warden that is busy, may miss the first call.
        let ask = async |url: String| match ask_warden(&dialer, &url).await {
            Err(error) if error != Error::ConnectionRefused => ask_warden(&dialer, &url).await,
            answer => answer,
        };
        let mut answers: FuturesUnordered<_> =
            self.places().into_iter().filter_map(|place| place.warden_url).map(&ask).collect();
        while let Some(answer) = answers.next().await {
            let signed = answer.ok().filter(|signed| signed.run != self.world.caller.owner.run);
            self.world.outlook.peers.extend(signed.and_then(|signed| signed.standing));
            if let Some(fence) = rebuild::fence_for_descendant(&self.world) {
                return Some(fence);
            }
        }
        None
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
