//! A warden's session with etcd: the lease that shows it alive, and the watch that wakes it.
//! Both run beside the loop, so that a slow step does not look like death.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::envelope;
use super::keys::{CLUSTER_STATE, COORDINATOR, LIVE};
use crate::etcd::{Client, Error};
use crate::model::{ClusterState, JoinStage};

/// The lease's TTL. With etcd's half-second expiry scan, a dead coordinator is succeeded within five seconds.
const LEASE_SECONDS: i64 = 4;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const ATTEMPT: Duration = Duration::from_millis(700);

/// The lease and the watch, with the background tasks that keep them going.
pub struct Session {
    /// Healthy voters, the preferred one first.
    voters: watch::Sender<Vec<Client>>,
    watched: watch::Sender<Option<Client>>,
    lease: watch::Sender<Option<i64>>,
    changed: Arc<Notify>,
    _tasks: JoinSet<()>,
}

impl Session {
    /// Starts the tasks. `wake` is notified of the changes that `node` must react to at once.
    pub fn start(node: String, wake: Arc<Notify>) -> Self {
        let (voters, watched, lease) =
            (watch::Sender::new(vec![]), watch::Sender::new(None), watch::Sender::new(None));
        let (mut tasks, changed) = (JoinSet::new(), Arc::<Notify>::default());
        tasks.spawn(renew(voters.subscribe(), lease.clone()));
        tasks.spawn(follow(watched.subscribe(), node, wake, changed.clone()));
        Self { voters, watched, lease, changed, _tasks: tasks }
    }

    /// Waits for a change of the records that is not urgent, and then for `lag`.
    pub async fn changed(&self, lag: Duration) {
        self.changed.notified().await;
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
        }
    }

    /// With `may_watch` false the lease is renewed, but the records are not watched.
    pub fn use_voters(&self, voters: Vec<Client>, may_watch: bool) {
        let watched = voters.first().filter(|_| may_watch);
        if self.watched.borrow().as_ref() != watched {
            self.watched.send_replace(watched.cloned());
        }
        if *self.voters.borrow() != voters {
            self.voters.send_replace(voters);
        }
    }

    /// Runs `write` with a lease, which is granted first if there is none.
    pub async fn with_lease<T>(
        &self,
        client: &Client,
        write: impl AsyncFnOnce(i64) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let held = *self.lease.borrow();
        let lease = match held {
            Some(lease) => lease,
            None => client.grant_lease(LEASE_SECONDS).await?,
        };
        self.lease.send_replace(Some(lease));
        write(lease).await.inspect_err(|error| forget_if_gone(&self.lease, lease, error))
    }

    /// Revokes the lease, so that a successor can begin at once. If that fails, the lease runs out anyway.
    pub async fn end(&self) {
        let client = self.voters.borrow().first().cloned();
        if let (Some(client), Some(lease)) = (client, self.lease.send_replace(None)) {
            client.revoke_lease(lease, ATTEMPT).await.ok();
        }
    }
}

fn forget_if_gone(held: &watch::Sender<Option<i64>>, lease: i64, error: &Error) {
    if error.is_lease_gone() && *held.borrow() == Some(lease) {
        held.send_replace(None);
    }
}

async fn renew(voters: watch::Receiver<Vec<Client>>, held: watch::Sender<Option<i64>>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let (Some(lease), voters) = (*held.borrow(), voters.borrow().clone()) else { continue };
        for client in voters {
            match client.renew_lease(lease, ATTEMPT).await {
                Ok(()) => break,
                Err(error) => forget_if_gone(&held, lease, &error),
            }
        }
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
            tokio::time::sleep(RENEW_EVERY).await;
        };
        tokio::select! {
            () = watching => {}
            _ = watched.changed() => {}
        }
    }
}
