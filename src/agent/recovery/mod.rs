//! The warden's side of `restore` and `recover`: what it observes for them, and the steps that it takes.

mod draft;
mod first_start;
mod poll_peers;
mod requests;
mod work_dir;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use tokio::sync::watch;

pub use self::first_start::objection_to_start;
pub use self::requests::{Answer, Ask};
use super::execute::Failure;
use super::observe::{Observation, ProcessMonitor};
use super::task::Task;
use super::warden::Warden;
use crate::etcd::{self, Contents, DataDir, LogReader};
use crate::model::{
    ClusterView, Data, DataStatus, Draft, EpochId, Fence, LogEnd, MemberId, NewEpoch, Node, RecoveryStep,
    Step, World,
};

/// The route of the warden port's one call that changes something.
pub const STOP_ROUTE: &str = "/stop";
const CALL_LIMIT: Duration = Duration::from_secs(3);
/// How often peers are asked again to stop. A peer acts on its next pass, and etcd takes seconds to stop.
const CALL_EVERY: Duration = Duration::from_secs(3);
/// How long quorum must be lacking before the write-ahead log is read. Anything shorter is an election.
const READ_LOG_AFTER: Duration = Duration::from_secs(2);

/// The state of a restore or a recovery that is kept only in memory.
#[derive(Default)]
pub struct RecoveryDriver {
    peer_poll: poll_peers::PeerPoll,
    /// Whether the check before the member's first start has been made.
    has_asked: bool,
    log: LogReader,
    /// The member whose log was found to hold its own add.
    joined: Option<MemberId>,
    halted: bool,
    /// When the peers were last asked to stop their members.
    called: Option<Instant>,
    draft: watch::Sender<Draft>,
    drafting: Task<()>,
}

impl Warden {
    /// The folder of the work directories.
    /// It is inside the data directory, so that the draft moves in by a rename.
    fn work_dirs(&self) -> PathBuf {
        self.host.data.0.join("rebuild")
    }

    fn work_dir(&self, id: EpochId) -> PathBuf {
        self.work_dirs().join(id.to_string())
    }

    /// Brings the recovery view up to date.
    /// It comes before the observation of the cluster, whose evidence it must not age.
    pub async fn observe_recovery(&mut self) {
        let state = &self.world.node_state.recovery;
        // A process that was seen after the halt was started by somebody else, and may be started again.
        self.recovery_driver.halted &= !state.fences.is_empty() && !self.world.local.process.is_up();
        if !state.is_busy() && self.world.node_state.too_new.is_none() {
            self.discard_draft().await;
        }
        self.read_log();
        match self.world.node_state.recovery.is_under_way() {
            true => self.poll_peers(self.world.node_state.recovery.is_busy()).await,
            false => self.poll_peers_in_background(),
        }
        let (recovery_view, recovery_driver) = (&mut self.world.recovery_view, &self.recovery_driver);
        recovery_view.halted = recovery_driver.halted;
        recovery_view.has_called = recovery_driver.called.is_some_and(|at| at.elapsed() < CALL_EVERY);
        recovery_view.draft = recovery_driver.draft.borrow().clone();
    }

    async fn discard_draft(&mut self) {
        self.recovery_driver.drafting.cancel().await;
        self.recovery_driver.draft.send_replace(Draft::None);
        self.world.recovery_view.basis = None;
        if self.work_dirs().exists() {
            // A pod may still be writing there. The next pass tries again.
            tokio::fs::remove_dir_all(self.work_dirs()).await.ok();
        }
    }

    /// Finds where the member's write-ahead log ends, once the member is halted or quorum has been lacking.
    fn read_log(&mut self) {
        let is_due = self.recovery_driver.halted || self.without_quorum_for() >= READ_LOG_AFTER;
        self.world.recovery_view.log = match self.world.local.data {
            Data::Holds { member, .. } if is_due => self
                .log_of(member)
                .unwrap_or_else(|error| DataStatus::Unusable(format!("its log cannot be read: {error}"))),
            _ => {
                self.recovery_driver.log = LogReader::default();
                DataStatus::Unread
            }
        };
    }

    fn log_of(&mut self, member: MemberId) -> std::io::Result<DataStatus> {
        let (end, written) = self.recovery_driver.log.end(&self.host.data)?;
        let has_voted = self.world.node_state.cluster.as_ref().is_some_and(|known| known.has_voter(member));
        let is_known = (has_voted && end.index > 0) || self.recovery_driver.joined == Some(member);
        if !is_known && !etcd::has_joined(&self.host.data, member.0)? {
            return Ok(DataStatus::Unusable("its member never caught up with the cluster".into()));
        }
        self.recovery_driver.joined = Some(member);
        let written = written.try_into().unwrap_or_default();
        Ok(DataStatus::Log(LogEnd { term: end.term, index: end.index, written }))
    }

    /// Saves the fence and halts the member, and returns whether the fence was saved.
    /// There is no observation between the two: among members that are stopping, one takes seconds.
    async fn fence(&mut self, step: &Step) -> bool {
        let is_saved = self.act(step).await.is_ok();
        if is_saved {
            self.act(&Step::Recovery(RecoveryStep::Halt)).await.ok();
        }
        is_saved
    }

    async fn halt(&mut self) -> Result<()> {
        // etcd waits for an open watch before it stops.
        self.session.use_voters(vec![]);
        self.host.runtime.halt().await
    }

    pub(super) async fn act_for_recovery(&mut self, step: &RecoveryStep) -> Result<(), Failure> {
        match step {
            RecoveryStep::Advance { state, .. } => {
                self.save_state(self.world.node_state.with_recovery(state.clone()))?
            }
            RecoveryStep::Draft(blueprint) => self.begin_draft(blueprint).await,
            RecoveryStep::Call { fence, nodes } => self.call_to_stop(fence, nodes).await?,
            RecoveryStep::Halt => {
                self.halt().await?;
                (self.recovery_driver.halted, self.host.monitor) = (true, ProcessMonitor::default());
            }
            RecoveryStep::Enter(new_epoch) => {
                self.move_data(new_epoch).await?;
                if let Err(error) = self.keep_upgrade_snapshots() {
                    tracing::warn!(
                        "the next upgrade may overwrite the snapshot from before the last: {error}"
                    );
                }
                self.save_state(self.world.node_state.entered(new_epoch))?;
                self.forget_old_epoch();
            }
        }
        Ok(())
    }

    async fn call_to_stop(&mut self, fence: &Fence, nodes: &[std::sync::Arc<Node>]) -> Result<()> {
        self.recovery_driver.called = Some(Instant::now());
        let (dialer, body) = (self.observer.pool.dialer(), serde_json::to_vec(fence)?);
        let calls = nodes.iter().map(async |node| {
            let answer = dialer
                .request(hyper::Method::POST, &node.site.warden_url(), STOP_ROUTE, body.clone(), CALL_LIMIT)
                .await;
            answer.map(drop).with_context(|| node.name.clone())
        });
        join_all(calls).await.into_iter().collect()
    }

    /// Sets the old data aside and moves the draft in, where the new epoch asks for each.
    /// A crash at any point leaves each of the two sets of data whole, in one place or the other.
    async fn move_data(&mut self, new_epoch: &NewEpoch) -> Result<()> {
        self.halt().await?;
        let (data, draft) =
            (&self.host.data, DataDir(self.work_dir(new_epoch.cluster.epoch.id).join(draft::DRAFT)));
        let is_new = |contents| matches!(contents, Contents::Member { cluster, .. } if cluster == new_epoch.cluster.id.0);
        if new_epoch.member.is_some() {
            if data.contents().is_ok_and(is_new) {
                return Ok(());
            }
            if !is_new(draft.contents()?) {
                let why = format!("the prepared data is gone from {}", draft.0.display());
                self.recovery_driver.draft.send_replace(Draft::Failed(why.clone()));
                bail!(why);
            }
        }
        if let Some(name) = &new_epoch.set_aside_as
            && data.0.join("member").try_exists()?
        {
            self.host.set_aside(name)?;
            #[cfg(feature = "test-support")]
            super::crash_point::pass_point("after-set-aside", &self.world);
        }
        if new_epoch.member.is_some() {
            data.take_data_from(&draft).with_context(|| format!("cannot move {} in", draft.0.display()))?;
            #[cfg(feature = "test-support")]
            super::crash_point::pass_point("after-move-in", &self.world);
        }
        Ok(())
    }

    /// Gives each upgrade snapshot a second name, by a hard link.
    /// The new epoch need not hold their data, and its own upgrades replace the files of the first name.
    fn keep_upgrade_snapshots(&self) -> std::io::Result<()> {
        let extension = format!("epoch-{}.db", self.world.epoch().map_or(0, |epoch| epoch.number));
        for file in self.state.path().join("upgrades").read_dir().into_iter().flatten() {
            let (path, name) =
                file.map(|file| (file.path(), file.file_name().to_string_lossy().into_owned()))?;
            let minor = name.strip_prefix("etcd-3.").and_then(|rest| rest.strip_suffix(".db"));
            if minor.is_some_and(|minor| minor.parse::<u32>().is_ok()) && path.metadata()?.nlink() == 1 {
                std::fs::hard_link(&path, path.with_extension(&extension))?;
            }
        }
        Ok(())
    }

    /// Drops all that was observed in the old epoch.
    /// Member names begin again, so nothing that was learned under one may stay.
    fn forget_old_epoch(&mut self) {
        let World { node, node_state, source, .. } = self.world.clone();
        let run = self.world.caller.owner.run;
        self.world = World { source, ..World::unobserved(Node::clone(&node), node_state, run) };
        self.observation = Observation::of(ClusterView::Unobserved);
        self.host.monitor = ProcessMonitor::default();
        self.recovery_driver = RecoveryDriver { has_asked: true, ..RecoveryDriver::default() };
        (self.job_runner, self.upgrade_snapshot, self.no_quorum_since) = Default::default();
        self.port.publish_status(&self.world);
    }
}
