//! The main loop: observe, plan, answer commands, act, and sleep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::certificates::Certificates;
use super::control::Pending;
use super::host::Host;
use super::inputs::Inputs;
use super::jobs::JobRunner;
use super::journal::Journal;
use super::observe::{Observation, Observer, ProcessMonitor, Reach};
use super::port::Port;
use super::recovery::RecoveryDriver;
use super::rollout::UpgradeSnapshot;
use super::status::Status;
use super::{Handle, Options, pace};
use crate::etcd::DataDir;
use crate::model::{Clocks, ClusterView, Jobs, Node, NodeState, RecordsCopy, RunId, World};
use crate::plan::{Plan, plan, tls};
use crate::runtime::Runtime;
use crate::store::{HistoryCopy, RECORDS_COPY, Session, StateDir};

/// The most time that is counted between two observations.
/// A longer gap means that the warden itself stood still, and saw nothing.
pub const LONGEST_GAP: Duration = Duration::from_secs(10);

/// The state of the main loop. Its methods are spread over this folder, by concern.
pub struct Warden {
    pub options: Options,
    pub state: StateDir,
    pub host: Host,
    pub observer: Observer,
    pub session: Session,
    pub history: HistoryCopy,
    pub journal: Journal,
    pub world: World,
    /// The last observation of the cluster, which `world` was updated from.
    pub observation: Observation,
    /// Whether the last observation was abandoned because the member's process changed.
    pub was_cut_short: bool,
    pub no_quorum_since: Option<Instant>,
    pub handle: Handle,
    pub certificates: Certificates,
    pub reach: Reach,
    pub job_runner: JobRunner,
    pub recovery_driver: RecoveryDriver,
    pub upgrade_snapshot: UpgradeSnapshot,
    pub port: Port,
    pub inputs: watch::Receiver<Inputs>,
    pub reload: watch::Receiver<()>,
    pending: mpsc::Receiver<Pending>,
}

impl Warden {
    pub fn new(
        options: Options,
        state: StateDir,
        node_state: NodeState,
        runtime: Box<dyn Runtime>,
        handle: Handle,
        pending: mpsc::Receiver<Pending>,
        port: Port,
    ) -> Self {
        let mut certificates = Certificates::new(options.secrets_dir.clone(), state.path());
        certificates.may_mend = node_state.too_new.is_none();
        let data = DataDir(options.data_dir.clone());
        let node = Node {
            name: options.node_name.clone(),
            site: options.site.clone(),
            labels: Default::default(),
            taints: vec![],
            cordoned: false,
        };
        // A damaged copy is as good as none: the next observation replaces it.
        let copy: Option<Arc<RecordsCopy>> = state.load(RECORDS_COPY).ok().flatten();
        let copy =
            copy.filter(|copy| node_state.cluster.as_ref().is_some_and(|known| !copy.is_behind(known)));
        Self {
            host: Host {
                runtime,
                data,
                monitor: ProcessMonitor::default(),
                tls_dir: certificates.member_dir(),
            },
            observer: Observer::with(&certificates),
            session: Session::start(options.node_name.clone(), handle.wake.clone()),
            history: HistoryCopy::load(&state),
            journal: Journal::begin(&node, &node_state),
            world: World { copy, ..World::unobserved(node, node_state, RunId(fastrand::u64(..))) },
            observation: Observation::of(ClusterView::Unobserved),
            was_cut_short: false,
            no_quorum_since: None,
            reach: Reach::default(),
            job_runner: JobRunner::default(),
            recovery_driver: RecoveryDriver::default(),
            upgrade_snapshot: UpgradeSnapshot::default(),
            inputs: handle.inputs.subscribe(),
            reload: handle.reload.subscribe(),
            options,
            state,
            handle,
            certificates,
            port,
            pending,
        }
    }

    /// Runs the loop, and never returns.
    pub async fn supervise(&mut self) {
        let mut requests = Vec::new();
        let mut last_observed = Instant::now();
        self.port.publish_status(&self.world);
        loop {
            self.take_inputs();
            if self.renew_certificates().await {
                continue;
            }
            self.ask_before_first_start().await;
            if self.start_from_disk().await {
                continue;
            }
            // Jobs are collected first, so that the observation shows the effect of one that has ended.
            self.job_runner.collect(&mut self.world.jobs);
            // A request is judged by an observation that began after it came.
            requests.extend(std::iter::from_fn(|| self.pending.try_recv().ok()));
            if !self.observe().await {
                continue;
            }
            self.world.clocks = Clocks::advanced(&self.world, last_observed.elapsed().min(LONGEST_GAP));
            self.world.jobs = Jobs::advanced(&self.world, last_observed.elapsed().min(LONGEST_GAP));
            last_observed = Instant::now();
            let plan = plan(&self.world);
            self.publish(&plan);
            if self.answer(&mut requests).await {
                continue;
            }
            let progress = self.act_on(&plan).await;
            let Some(rest) = pace::rest(&self.world, &plan, progress, &mut self.host.monitor) else {
                continue;
            };
            tokio::select! {
                () = tokio::time::sleep(rest) => {}
                () = self.handle.wake.notified() => {}
                () = self.session.changed(pace::lag(&self.world)) => {}
                () = self.host.runtime.changed() => {}
                _ = self.inputs.changed() => self.certificates.expire(),
            }
        }
    }

    /// Starts a member that is down from local state alone, and returns whether it took a step.
    /// This comes before the cluster is asked anything, since the member may be the missing majority.
    async fn start_from_disk(&mut self) -> bool {
        self.observe_member().await;
        if self.world.local.process.is_up() || self.world.node_state.member.is_none() {
            return false;
        }
        match plan(&World { cluster_view: ClusterView::Unobserved, ..self.world.clone() }).member {
            Some(Ok(step)) => self.act(&step).await.is_ok(),
            _ => false,
        }
    }

    /// Takes the certificate renewal step if one is due, and returns whether it did.
    /// This comes before the member is started and before the cluster is asked anything:
    /// both need certificates.
    async fn renew_certificates(&mut self) -> bool {
        match tls::renew(&self.world) {
            Some(step) => self.act(&step).await.is_ok(),
            None => false,
        }
    }

    /// Builds this pass's status, logs what is new in it, and hands it to the endpoints.
    fn publish(&mut self, plan: &Plan) {
        let matters =
            self.world.node.site.tls && (self.world.node_state.member.is_some() || self.is_candidate());
        let certificates = self.certificates.problem.clone().filter(|_| matters);
        let mut status = Status::new(&self.world, plan, self.journal.failure());
        status.add_spec(&self.world, plan, self.inputs.borrow().problem.as_deref());
        status.warnings.extend(certificates.into_iter().chain(self.inputs.borrow().warnings.clone()));
        status.from_inputs.extend(self.inputs.borrow().warnings.clone());
        status.add_tls(&self.world, plan, self.certificates.lifetimes());
        self.journal.note_status(&status);
        self.port.publish_status(&self.world);
        self.handle.status.send_replace(Some(Arc::new(status)));
    }
}
