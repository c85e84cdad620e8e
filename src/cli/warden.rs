//! The client through which commands reach this node's warden.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::ticker::Ticker;
use crate::api::control::Unreached;
use crate::api::status::Status;
use crate::api::{Done, Reply, Request, control};
use crate::problem::Problem;
use crate::spec::Span;

/// How long to keep asking a blocked warden: enough for an election, or for new wardens to register.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

pub fn unexpected(answer: impl std::fmt::Debug) -> anyhow::Error {
    anyhow::anyhow!("the warden gave an unexpected answer: {answer:?}")
}

/// A client of the warden that has this state directory.
#[derive(Clone, Copy)]
pub struct Warden<'a>(pub &'a Path);

impl Warden<'_> {
    pub fn ask_once(self, request: &Request) -> Result<Reply> {
        control::ask(self.0, request)
    }

    /// Asks until the warden is no longer blocked, for at most `patience`.
    pub fn ask(self, request: &Request, patience: Duration) -> Result<Reply> {
        let mut progress = Ticker::begin();
        loop {
            match self.ask_once(request)? {
                Reply::Blocked(why) if progress.elapsed() >= patience => bail!(why),
                Reply::Refused(why) => bail!(why),
                Reply::Blocked(why) if patience > DEFAULT_PATIENCE => progress.show(&why),
                Reply::Blocked(_) => {}
                reply => return Ok(reply),
            }
            std::thread::sleep(POLL * 2);
        }
    }

    pub fn request(self, request: &Request) -> Result<Done> {
        self.request_within(request, DEFAULT_PATIENCE)
    }

    pub fn request_within(self, request: &Request, patience: Duration) -> Result<Done> {
        match self.ask(request, patience)? {
            Reply::Done(done) => Ok(done),
            other => Err(unexpected(other)),
        }
    }

    pub fn status(self) -> Result<Status> {
        match self.ask(&Request::Status, Duration::ZERO)? {
            Reply::Status(status) => Ok(*status),
            other => Err(unexpected(other)),
        }
    }

    /// Polls the status until `is_reached`, showing progress. The warden may restart, or start only later.
    pub fn wait_until(
        self,
        timeout: Duration,
        goal: &str,
        mut is_reached: impl FnMut(&Status) -> bool,
    ) -> Result<Status> {
        let mut progress = Ticker::begin();
        loop {
            let asked = Instant::now();
            let state = match self.status() {
                Ok(status) if is_reached(&status) => return Ok(status),
                Ok(Status { ready: true, spec_problem: Some(why), .. }) => Problem::without_fix(why),
                Ok(Status { activity, .. }) => Problem { message: activity.message, fix: activity.fix },
                Err(error) if matches!(error.downcast_ref(), Some(Unreached::Forbidden(_))) => {
                    return Err(error);
                }
                Err(error) => Problem::without_fix(format!("{error:#}")),
            };
            let has_time = progress.elapsed() < timeout;
            ensure!(has_time, state.within(format!("not {goal} after {}", Span(timeout))));
            progress.show(state.message.lines().next().unwrap_or_default());
            // Each request makes the warden observe the whole cluster.
            std::thread::sleep(asked.elapsed().clamp(POLL, POLL * 10));
        }
    }
}
