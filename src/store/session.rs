//! A warden's session with etcd: the leases that show it alive, and the watch that wakes it.
//! They run beside the loop, so that a slow step does not look like death.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::envelope;
use super::keys::{CLUSTER_STATE, COORDINATOR, LIVE};
use super::lease::Lease;
use crate::etcd::Client;
use crate::model::{ClusterState, JoinStage};

/// A registration that lapses holds operations up, so its lease allows for a slow host.
const REGISTRATION_SECONDS: i64 = 4;
/// The shortest that etcd grants. A coordinator that lapses is only succeeded: with etcd's half-second scan for
/// expired leases, within three seconds of its death.
const COORDINATOR_SECONDS: i64 = 2;
const WATCH_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The leases and the watch, with the background tasks that keep them going.
pub struct Session {
    /// Healthy voters, the preferred one first.
    voters: watch::Sender<Vec<Client>>,
    watched: watch::Sender<Option<Client>>,
    pub registration: Lease,
    pub coordinator: Lease,
    changed: Arc<Notify>,
    _tasks: JoinSet<()>,
}

impl Session {
    /// Starts the tasks. `wake` is notified of the changes that `node` must react to at once.
    pub fn start(node: String, wake: Arc<Notify>) -> Self {
        let (voters, watched) = (watch::Sender::new(vec![]), watch::Sender::new(None));
        let [registration, coordinator] = [REGISTRATION_SECONDS, COORDINATOR_SECONDS].map(Lease::new);
        let (mut tasks, changed) = (JoinSet::new(), Arc::<Notify>::default());
        for lease in [&registration, &coordinator] {
            tasks.spawn(lease.clone().keep_alive(voters.subscribe()));
        }
        tasks.spawn(follow(watched.subscribe(), node, wake, changed.clone()));
        Self { voters, watched, registration, coordinator, changed, _tasks: tasks }
    }

    /// Waits for a change of the records that is not urgent, and then for `lag`.
    pub async fn changed(&self, lag: Duration) {
        self.changed.notified().await;
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
        }
    }

    /// With `may_watch` false the leases are renewed, but the records are not watched.
    pub fn use_voters(&self, voters: Vec<Client>, may_watch: bool) {
        let watched = voters.first().filter(|_| may_watch);
        if self.watched.borrow().as_ref() != watched {
            self.watched.send_replace(watched.cloned());
        }
        if *self.voters.borrow() != voters {
            self.voters.send_replace(voters);
        }
    }

    /// Revokes the leases, so that a successor can begin at once.
    pub async fn end(&self) {
        let client = self.voters.borrow().first().cloned();
        tokio::join!(self.coordinator.revoke(client.as_ref()), self.registration.revoke(client.as_ref()));
    }
}

/// Whether the cluster may be waiting for `node` to hear of this, even if it has no member.
fn is_urgent_for(change: &etcd_client::Event, node: &str) -> bool {
    let Some(pair) = change.kv() else { return false };
    // Any host may have clients that a new member must wait for, and has to say so before the promotion.
    let concerns = |state: ClusterState| {
        state.join().is_some_and(|join| join.node == node || matches!(join.stage, JoinStage::CatchingUp(_)))
    };
    match pair.key_str() {
        Ok(CLUSTER_STATE) => envelope::open(pair.value()).is_ok_and(concerns),
        key => key.is_ok_and(|key| key == COORDINATOR),
    }
}

async fn follow(
    mut watched: watch::Receiver<Option<Client>>,
    node: String,
    wake: Arc<Notify>,
    changed: Arc<Notify>,
) {
    loop {
        let client = watched.borrow_and_update().clone();
        let watching = async {
            let Some(client) = &client else { return std::future::pending().await };
            if let Ok(mut stream) = client.watch_prefix(LIVE).await {
                // The first message confirms the watch, and covers whatever changed before it.
                while let Some(message) = stream.message().await.ok().flatten().filter(|it| !it.canceled()) {
                    let is_urgent =
                        message.created() || message.events().iter().any(|event| is_urgent_for(event, &node));
                    if is_urgent { &wake } else { &changed }.notify_one();
                }
            }
            wake.notify_one();
            tokio::time::sleep(WATCH_AGAIN_AFTER).await;
        };
        tokio::select! {
            () = watching => {}
            _ = watched.changed() => {}
        }
    }
}
