//! The way into the loop, for the tasks that run beside it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::request::{Reply, Request};
use super::spec_file;
use super::status::Status;
use crate::node::{Inputs, Places};

const MAX_PENDING: usize = 64;
/// How long `status` waits for a fresh status before it gets the last one, which carries its age.
/// That one is never `ready`, since it may be from before the change that somebody is waiting for.
pub(super) const STATUS_LIMIT: Duration = Duration::from_secs(7);
pub(super) const REQUEST_LIMIT: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Handle {
    pub inputs: watch::Sender<Inputs>,
    /// The latest status, sent on every pass. `None` until the first.
    pub status: watch::Sender<Option<Arc<Status>>>,
    /// A signal to read the spec file and the secrets again, as on SIGHUP.
    pub reload: watch::Sender<()>,
    pub places: Arc<Places>,
    requests: mpsc::Sender<Pending>,
    /// Ends the loop's sleep.
    pub wake: Arc<Notify>,
    /// Notified once the other wardens have been asked whether this node's epoch is over.
    pub has_asked: Arc<Notify>,
}

pub struct Pending {
    pub request: Request,
    pub reply: oneshot::Sender<Reply>,
}

impl Handle {
    /// A handle, and the loop's end of its queue of requests.
    pub fn new(inputs: Inputs, places: Places) -> (Self, mpsc::Receiver<Pending>) {
        let (requests, pending) = mpsc::channel(MAX_PENDING);
        let (status, reload, wake, has_asked) = Default::default();
        let (inputs, places) = (watch::Sender::new(inputs), places.into());
        (Self { inputs, status, reload, places, requests, wake, has_asked }, pending)
    }

    /// Has the spec file and the secrets read again at once.
    pub fn reread(&self) {
        self.reload.send_replace(());
        self.wake.notify_one();
    }

    /// Queues a request whose reply nobody waits for. Returns false if too many are pending.
    pub fn tell(&self, request: Request) -> bool {
        let (reply, answer) = oneshot::channel();
        let is_queued = self.requests.try_send(Pending { request, reply }).is_ok();
        // The loop drops a request that has lost its asker.
        tokio::spawn(tokio::time::timeout(REQUEST_LIMIT, answer));
        self.wake.notify_one();
        is_queued
    }

    pub async fn ask(&self, request: Request) -> Reply {
        if matches!(request, Request::Reread) {
            spec_file::reread(&self.inputs).await;
        }
        let wants_status = matches!(request, Request::Status);
        let (reply, answer) = oneshot::channel();
        let answer = async {
            self.requests.send(Pending { request, reply }).await.ok()?;
            self.wake.notify_one();
            answer.await.ok()
        };
        let limit = if wants_status { STATUS_LIMIT } else { REQUEST_LIMIT - Duration::from_secs(5) };
        let last_status = || {
            let status = self.status.borrow().as_deref().cloned()?;
            wants_status.then(|| Reply::Status(Status { ready: false, ..status }.into()))
        };
        let answer = tokio::time::timeout(limit, answer).await.ok().flatten();
        answer.or_else(last_status).unwrap_or(Reply::Blocked("the warden is busy with a long step".into()))
    }
}
