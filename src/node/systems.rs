//! The things that a running warden observes and acts on, in one place.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::Task;
use super::certificates::Certificates;
use super::connections::Connections;
use super::fetch::Fetcher;
use super::host::Host;
use super::inputs::Options;
use super::jobs::JobRunner;
use super::monitor::ProcessMonitor;
use crate::etcd::{DataDir, LogReader};
use crate::runtime::Runtime;
use crate::store::{HistoryCopy, Session, StateDir};

pub struct Systems {
    pub options: Options,
    pub state: StateDir,
    pub host: Host,
    pub certificates: Certificates,
    pub connections: Connections,
    pub session: Session,
    pub history: HistoryCopy,
    pub jobs: JobRunner,
    pub fetcher: Fetcher,
    /// Ends the gateway's pause once there is a new leader.
    pub handover: Task<()>,
    /// How far the member's log has been read for a rollout.
    pub log_reader: LogReader,
    /// The member was stopped for a fence, and has not been seen to run since.
    pub is_halted: bool,
    /// When the other wardens were last asked to stop their members.
    pub asked_to_stop: Option<Instant>,
    /// etcd refused the last step under an alarm.
    pub has_met_alarm: bool,
}

impl Systems {
    /// `wake` is notified when a job ends, and when the records change in a way that concerns this node.
    pub fn new(options: Options, state: StateDir, runtime: Box<dyn Runtime>, wake: &Arc<Notify>) -> Self {
        let certificates = Certificates::new(options.secrets_dir.clone(), state.path());
        let (data, tls_dir) = (DataDir(options.data_dir.clone()), certificates.copies.member_dir());
        Self {
            host: Host {
                runtime,
                data,
                wal_dir: options.wal_dir.clone(),
                monitor: ProcessMonitor::default(),
                tls_dir,
            },
            connections: Connections::with(&certificates),
            session: Session::start(options.node_name.clone(), wake.clone()),
            history: HistoryCopy::load(&state),
            jobs: JobRunner::new(wake.clone(), state.path()),
            fetcher: Fetcher::default(),
            handover: Task::default(),
            log_reader: LogReader::default(),
            is_halted: false,
            asked_to_stop: None,
            has_met_alarm: false,
            options,
            state,
            certificates,
        }
    }

    /// Drops all that was learned in the old epoch, and cancels its jobs.
    pub fn forget_old_epoch(&mut self) {
        (self.host.monitor, self.is_halted, self.asked_to_stop) = Default::default();
        self.jobs = JobRunner::new(self.jobs.wake.clone(), self.state.path());
    }
}
