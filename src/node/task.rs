//! Work that runs beside the loop, because it may take longer than the loop can wait.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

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
