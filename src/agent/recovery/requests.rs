//! What the `restore` and `recover` commands, and a peer's request to stop, ask of the loop.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::draft::SNAPSHOT;
use crate::agent::control::Reply;
use crate::agent::warden::Warden;
use crate::etcd::DataDir;
use crate::model::{Basis, ClusterId, Draft, EpochId, Fence, RecoveryPhase, Step};
use crate::plan::recovery::request::{self, Briefing, RecoveryRequest};
use crate::plan::request::Refusal;

/// A request that is part of a restore or a recovery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Preview(RecoveryRequest),
    /// Asks where to put the snapshot. The warden's unit or pod may be unable to read it where it is.
    Inbox(EpochId),
    Begin(RecoveryRequest),
    Progress(EpochId),
    Stop(Arc<Fence>),
}

/// The reply to an [`Ask`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Briefed { briefing: Briefing, refusal: Option<String> },
    Inbox(PathBuf),
    UnderWay(String),
    Failed(String),
    Serving { cluster: ClusterId, epoch: u32, is_bumped: bool },
}

impl Warden {
    /// Returns the reply, and whether a step was taken.
    pub(in crate::agent) async fn answer_for_recovery(&mut self, ask: Ask) -> (Reply, bool) {
        let refused = |error: anyhow::Error| Reply::Refused(format!("{error:#}"));
        match ask {
            Ask::Preview(request) => (self.consider(&request, false).await.unwrap_or_else(refused), false),
            Ask::Begin(request) => (self.consider(&request, true).await.unwrap_or_else(refused), true),
            Ask::Inbox(id) => (self.open_inbox(id).map_or_else(refused, Reply::Recovery), false),
            Ask::Progress(id) => (Reply::Recovery(self.progress(id)), false),
            Ask::Stop(fence) => (Reply::Done(Default::default()), self.handle_stop_request(fence).await),
        }
    }

    /// Fences this node at a peer's request, if the planner agrees. Returns whether a step was taken.
    async fn handle_stop_request(&mut self, fence: Arc<Fence>) -> bool {
        if !self.world.node_state.recovery.has_fence(fence.epoch.id) {
            self.poll_peers_about(&fence).await;
        }
        match request::stop(&self.world, fence) {
            Ok(Some(step)) => self.fence(&step).await,
            Err(Refusal::Invalid(why)) => {
                tracing::warn!("refusing a call to stop this node's member: {why}");
                false
            }
            Ok(None) | Err(Refusal::Blocked(_)) => false,
        }
    }

    /// Previews a restore or a recovery, and starts it if `begins` is set and nothing is against it.
    async fn consider(&mut self, request: &RecoveryRequest, begins: bool) -> Result<Reply> {
        let mut briefing = Briefing::default();
        if matches!(&self.world.node_state.recovery.part, Some(RecoveryPhase::Leading { order, .. }) if order.id() == request.id)
        {
            return Ok(Reply::Recovery(Answer::Briefed { briefing, refusal: None }));
        }
        self.poll_peers(true).await;
        let refusal = match request::begin(&self.world, request, &mut briefing) {
            Err(Refusal::Blocked(wait)) => return Ok(Reply::Blocked(wait.explained())),
            Err(Refusal::Invalid(why)) => Some(why),
            Ok(Some(step)) if begins => self.begin(request, &step).await.map(|()| None)?,
            Ok(_) => None,
        };
        Ok(Reply::Recovery(Answer::Briefed { briefing, refusal }))
    }

    fn inbox(&self) -> PathBuf {
        self.host.data.0.join("incoming")
    }

    fn open_inbox(&self, id: EpochId) -> Result<Answer> {
        DataDir(self.inbox())
            .create()
            .with_context(|| format!("cannot create {}", self.inbox().display()))?;
        Ok(Answer::Inbox(self.inbox().join(format!("{id}.db"))))
    }

    async fn begin(&mut self, request: &RecoveryRequest, step: &Step) -> Result<()> {
        if request.snapshot.is_some() {
            let (staged, dir) =
                (self.inbox().join(format!("{}.db", request.id)), DataDir(self.work_dir(request.id)));
            let take = dir.create().and_then(|()| fs::rename(&staged, dir.0.join(SNAPSHOT)));
            take.with_context(|| format!("cannot take {}", staged.display()))?;
            // With it goes whatever a command that was killed has left.
            fs::remove_dir_all(self.inbox()).ok();
        }
        self.world.recovery_view.basis = Basis::of(&self.world);
        Ok(self.act(step).await?)
    }

    fn progress(&self, id: EpochId) -> Answer {
        let (state, known) = (&self.world.node_state.recovery, self.world.node_state.cluster.as_ref());
        let activity = || self.handle.status.borrow().as_ref().map(|status| status.activity.message.clone());
        let is_leading =
            matches!(&state.part, Some(RecoveryPhase::Leading { order, .. }) if order.id() == id);
        match (known.filter(|known| known.epoch.id == id), &self.world.recovery_view.draft) {
            (Some(known), _) if self.world.cluster_view.current().is_some() => Answer::Serving {
                cluster: known.id,
                epoch: known.epoch.number,
                is_bumped: known.epoch.is_bumped,
            },
            (Some(_), _) => Answer::UnderWay("waiting for the first member to serve".into()),
            _ if let Some(why) = state.why_called_off(id) => Answer::Failed(why.into()),
            (_, Draft::Working(what)) if is_leading => Answer::UnderWay((*what).into()),
            _ if state.is_under_way() => Answer::UnderWay(activity().unwrap_or_default()),
            _ => Answer::Failed("another restore or recovery has taken its place".into()),
        }
    }
}
