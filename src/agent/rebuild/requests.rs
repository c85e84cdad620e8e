//! What the `restore` and `recover` commands, and a peer's call, ask of the loop.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::draft::SNAPSHOT;
use crate::agent::control::Reply;
use crate::agent::warden::Warden;
use crate::etcd::DataDir;
use crate::plan::rebuild::request::{self, Briefing, Wish};
use crate::plan::request::Refusal;
use crate::plan::{Basis, ClusterId, Draft, EpochId, Fence, Part, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Preview(Wish),
    /// Where to put the snapshot. The warden's unit or pod may be unable to read it where it is.
    Inbox(EpochId),
    Begin(Wish),
    Progress(EpochId),
    Stop(Arc<Fence>),
}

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
    /// With whether a step was taken.
    pub(in crate::agent) async fn answer_for_rebuild(&mut self, ask: Ask) -> (Reply, bool) {
        let refused = |error: anyhow::Error| Reply::Refused(format!("{error:#}"));
        match ask {
            Ask::Preview(wish) => (self.consider(&wish, false).await.unwrap_or_else(refused), false),
            Ask::Begin(wish) => (self.consider(&wish, true).await.unwrap_or_else(refused), true),
            Ask::Inbox(id) => (self.open_inbox(id).map_or_else(refused, Reply::Rebuild), false),
            Ask::Progress(id) => (Reply::Rebuild(self.progress(id)), false),
            Ask::Stop(fence) => (Reply::Done(Default::default()), self.take_call(fence).await),
        }
    }

    /// With whether a step was taken.
    async fn take_call(&mut self, fence: Arc<Fence>) -> bool {
        if !self.world.memory.rebuild.has_fence(fence.epoch.id) {
            self.canvass_about(&fence).await;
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

    async fn consider(&mut self, wish: &Wish, begins: bool) -> Result<Reply> {
        let mut briefing = Briefing::default();
        if matches!(&self.world.memory.rebuild.part, Some(Part::Leading { order, .. }) if order.id() == wish.id)
        {
            return Ok(Reply::Rebuild(Answer::Briefed { briefing, refusal: None }));
        }
        self.canvass(true).await;
        let refusal = match request::begin(&self.world, wish, &mut briefing) {
            Err(Refusal::Blocked(wait)) => return Ok(Reply::Blocked(wait.explained())),
            Err(Refusal::Invalid(why)) => Some(why),
            Ok(Some(step)) if begins => self.begin(wish, &step).await.map(|()| None)?,
            Ok(_) => None,
        };
        Ok(Reply::Rebuild(Answer::Briefed { briefing, refusal }))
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

    async fn begin(&mut self, wish: &Wish, step: &Step) -> Result<()> {
        if wish.snapshot.is_some() {
            let (staged, dir) =
                (self.inbox().join(format!("{}.db", wish.id)), DataDir(self.work_dir(wish.id)));
            let take = dir.create().and_then(|()| fs::rename(&staged, dir.0.join(SNAPSHOT)));
            take.with_context(|| format!("cannot take {}", staged.display()))?;
            // With it goes whatever a command that was killed has left.
            fs::remove_dir_all(self.inbox()).ok();
        }
        self.world.outlook.basis = Basis::of(&self.world);
        Ok(self.act(step).await?)
    }

    fn progress(&self, id: EpochId) -> Answer {
        let (state, known) = (&self.world.memory.rebuild, self.world.memory.cluster.as_ref());
        let activity = || self.handle.status.borrow().as_ref().map(|status| status.activity.message.clone());
        let is_leading = matches!(&state.part, Some(Part::Leading { order, .. }) if order.id() == id);
        match (known.filter(|known| known.epoch.id == id), &self.world.outlook.draft) {
            (Some(known), _) if self.world.sight.current().is_some() => Answer::Serving {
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
