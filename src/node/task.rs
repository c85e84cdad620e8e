//! Work that runs beside the loop, because it may take longer than the loop can wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use crate::block_on::block_on;
use crate::model::Job;

/// At most one running future, whose result the loop collects. Dropping it cancels that.
pub struct Task<T> {
    running: JoinSet<T>,
    began: Instant,
}

impl<T> Default for Task<T> {
    fn default() -> Self {
        Self { running: JoinSet::new(), began: Instant::now() }
    }
}

impl<T: Send + 'static> Task<T> {
    /// Starts `work`, and cancels any that was running.
    pub fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        *self = Self::default();
        self.running.spawn(work);
    }

    /// Whether there is work whose result has not been collected.
    pub fn is_pending(&self) -> bool {
        !self.running.is_empty()
    }

    /// Takes the result, if the work has ended. Work that panicked has none.
    pub fn collect(&mut self) -> Option<T> {
        self.running.try_join_next()?.ok()
    }

    /// Shows the planner the result, if the work has ended.
    pub fn collect_into(&mut self, job: &mut Job<T>) {
        match self.running.try_join_next() {
            Some(Ok(outcome)) => {
                *job = Job::Ended { outcome, took: self.began.elapsed(), ago: Duration::ZERO }
            }
            Some(Err(_)) => *job = Job::Idle,
            None => {}
        }
    }

    /// Cancels the work, and returns once it has been dropped with the processes and files that it held.
    pub async fn cancel(&mut self) {
        self.running.shutdown().await;
    }
}

/// Wraps `work` so that it wakes the loop when it ends.
pub fn waking<T, F: Future<Output = T>>(wake: &Arc<Notify>, work: F) -> impl Future<Output = T> + use<T, F> {
    let wake = wake.clone();
    async move {
        let outcome = work.await;
        wake.notify_one();
        outcome
    }
}

pub async fn with_error_as_text<T>(work: impl Future<Output = Result<T>>) -> Result<T, String> {
    work.await.map_err(|error| format!("{error:#}"))
}

/// Runs `work` on a thread of its own, so that neither its computing nor a disk that hangs holds up the loop
/// and its lease. Dropping the future cancels the work.
pub async fn on_thread<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let outcome = block_on(async {
            tokio::select! {
                outcome = work() => outcome,
                () = sender.closed() => Err(anyhow!("it was cancelled")),
            }
        });
        sender.send(outcome).ok();
    })?;
    outcome.await.context("it crashed")?
}
