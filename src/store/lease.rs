//! A lease that is granted when a write first needs it, and kept alive from then on.

use std::time::Duration;

use tokio::sync::watch;

use crate::etcd::{Client, Error};

const RENEWALS_PER_TTL: u32 = 4;
const ATTEMPT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub struct Lease {
    seconds: i64,
    held: watch::Sender<Option<i64>>,
}

impl Lease {
    pub(super) fn new(seconds: i64) -> Self {
        Self { seconds, held: watch::Sender::new(None) }
    }

    /// Runs `write` with the lease's ID.
    pub async fn attach<T>(
        &self,
        client: &Client,
        write: impl AsyncFnOnce(i64) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let held = *self.held.borrow();
        let id = match held {
            Some(id) => id,
            None => client.grant_lease(self.seconds).await?,
        };
        self.held.send_replace(Some(id));
        write(id).await.inspect_err(|error| self.forget_if_gone(id, error))
    }

    pub fn let_lapse(&self) {
        self.held.send_replace(None);
    }

    /// If this fails, the lease runs out anyway.
    pub(super) async fn revoke(&self, client: Option<&Client>) {
        if let Some((client, id)) = client.zip(self.held.send_replace(None)) {
            client.revoke_lease(id, ATTEMPT).await.ok();
        }
    }

    /// Renews it through the first of `voters` that answers, and never returns.
    pub(super) async fn keep_alive(self, voters: watch::Receiver<Vec<Client>>) {
        let mut held = self.held.subscribe();
        while held.wait_for(Option::is_some).await.is_ok() {
            tokio::time::sleep(Duration::from_secs(self.seconds.unsigned_abs()) / RENEWALS_PER_TTL).await;
            let (Some(id), voters) = (*held.borrow(), voters.borrow().clone()) else { continue };
            for client in voters {
                match client.renew_lease(id, ATTEMPT).await {
                    Ok(()) => break,
                    Err(error) => self.forget_if_gone(id, &error),
                }
            }
        }
    }

    fn forget_if_gone(&self, id: i64, error: &Error) {
        if error.is_lease_gone() && *self.held.borrow() == Some(id) {
            self.let_lapse();
        }
    }
}
