//! What the work on a resource needs of the warden's loop and of the API.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::sync::watch;

use crate::api::status::Status;
use crate::api::{Briefing, Handle, Reply, Request};
use crate::backup::Access;
use crate::kube::{self, Backups, Denied, Options, Restores, Seen};
use crate::model::resources::Surroundings;
use crate::plan::resources::Place;
use crate::problem::Problem;

/// How long to keep asking a loop that is blocked, as by an election.
const PATIENCE: Duration = Duration::from_secs(20);
pub const POLL: Duration = Duration::from_secs(1);
/// How often the API may deny the write of a result. One that has just started denies for a moment.
const DENIALS: u32 = 30;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Link {
    client: ::kube::Client,
    pub(super) options: Options,
    pub(super) seen: watch::Sender<Seen>,
    pub(super) handle: Handle,
    pub(super) backups: Backups,
    pub(super) restores: Restores,
}

/// A copy of the secret that a resource names, for as long as its work lasts. It is apart from the copies of
/// the spec's secrets, since a resource may name one of those.
pub struct Credentials {
    dir: PathBuf,
    pub access: Access,
}

impl Drop for Credentials {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.dir).ok();
    }
}

fn is_coordinating(status: &Status) -> bool {
    status.quorum && status.coordinator.as_ref() == Some(&status.node)
}

impl Link {
    pub fn new(client: ::kube::Client, options: Options, seen: watch::Sender<Seen>, handle: Handle) -> Self {
        let namespace = &options.target.namespace;
        let (backups, restores) = (Backups::new(&client, namespace), Restores::new(&client, namespace));
        Self { client, options, seen, handle, backups, restores }
    }

    pub(super) async fn until_coordinating(&self, is: bool) {
        let mut statuses = self.handle.status.subscribe();
        statuses.wait_for(|status| status.as_deref().is_some_and(is_coordinating) == is).await.ok();
    }

    /// `None` unless this warden coordinates, and sees the `EtcdCluster` in the API.
    pub(super) fn surroundings(&self) -> Option<Surroundings> {
        let status = self.handle.status.borrow().clone().filter(|status| is_coordinating(status))?;
        let seen = self.seen.borrow();
        Some(Surroundings {
            namespace: self.options.target.namespace.clone(),
            name: self.options.target.name.clone(),
            cluster: status.cluster_id?,
            backup: seen.cache.resource.as_ref()?.spec.backup.clone(),
            client_urls: status.members.iter().flat_map(|member| member.client_urls.clone()).collect(),
            node: status.node.clone(),
            nodes: status.nodes.iter().map(|node| node.name.clone()).collect(),
            confirmation: seen.resource.as_ref()?.confirmation.clone(),
            now: now(),
        })
    }

    /// Asks the loop, and again while it is blocked and `may_ask` agrees.
    pub(super) async fn ask(&self, request: Request, may_ask: impl Fn() -> Result<()>) -> Result<Reply> {
        let began = Instant::now();
        loop {
            may_ask()?;
            match self.handle.ask(request.clone()).await {
                Reply::Blocked(_) if began.elapsed() < PATIENCE => tokio::time::sleep(POLL).await,
                Reply::Blocked(why) | Reply::Refused(why) => bail!(why),
                reply => return Ok(reply),
            }
        }
    }

    pub(super) async fn briefing(&self, with_backup_job: bool) -> Result<Briefing> {
        match self.ask(Request::Briefing { with_backup_job }, || Ok(())).await? {
            Reply::Briefing(briefing) => Ok(*briefing),
            _ => bail!("the warden gave no briefing"),
        }
    }

    /// Fetches the secret that `place` names. Work that may run at the same time has another `purpose`.
    pub(super) async fn credentials(&self, purpose: &str, place: &Place) -> Result<Credentials> {
        let dir = self.options.state_dir.join(format!("{purpose}-credentials"));
        // A warden that was killed leaves its copy.
        fs::remove_dir_all(&dir).ok();
        let credentials =
            Credentials { access: Access::from_spec(&place.access, &kube::secrets_folder(&dir)), dir };
        if let Some(name) = place.access.credentials_secret() {
            kube::copy_secret(&self.client, &self.options.target.namespace, name, &credentials.dir).await?;
        }
        Ok(credentials)
    }
}

/// The time in whole seconds, as Kubernetes writes it.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// Repeats the write of a result through an outage of any length, but not against a lasting denial.
pub async fn insist<Write: Future<Output = Result<()>>>(write: impl Fn() -> Write) {
    let mut denials = 0;
    while let Err(error) = write().await {
        denials += u32::from(error.is::<Denied>());
        if denials == DENIALS {
            let fix = "apply this release's CRDs and Role";
            tracing::warn!("Kubernetes: {}", Problem::new(format!("{error:#}"), fix));
            return;
        }
        tokio::time::sleep(WRITE_AGAIN_AFTER).await;
    }
}

/// An error as a status has it, with any fix on the same line.
pub fn reason(error: &anyhow::Error) -> String {
    Problem::from_text(&format!("{error:#}")).one_line().replace('\n', " ")
}
