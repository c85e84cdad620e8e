//! The warden itself: observe, plan, act, and the endpoints that show it.

pub mod briefing;
pub mod certificates;
pub mod control;
#[cfg(feature = "test-support")]
pub mod crash_point;
mod execute;
pub mod host;
pub mod inputs;
mod jobs;
mod journal;
mod metrics;
pub mod notify;
pub mod observe;
mod pace;
mod port;
pub mod recovery;
mod requests;
mod rollout;
mod scheduled_backup;
mod stall;
pub mod start;
pub mod status;
mod task;
pub mod warden;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::{Notify, mpsc, watch};

pub use journal::JOURNAL;
pub use observe::room_for;

use crate::model::{NodeState, Site};
use crate::runtime::Runtime;
use crate::store::StateDir;

/// What stays the same for as long as a warden runs.
pub struct Options {
    pub node_name: String,
    /// This node's address and ports. Whether they use TLS follows from the spec.
    pub site: Site,
    pub secrets_dir: PathBuf,
    pub data_dir: PathBuf,
}

/// The channels between the main loop and the tasks that run beside it.
#[derive(Clone)]
pub struct Handle {
    pub inputs: watch::Sender<inputs::Inputs>,
    /// The latest status, sent on every pass. `None` until the first.
    pub status: watch::Sender<Option<Arc<status::Status>>>,
    /// A signal to read the spec file and the secrets again, as on SIGHUP.
    pub reload: watch::Sender<()>,
    requests: mpsc::Sender<control::Pending>,
    wake: Arc<Notify>,
    /// Notified once the other wardens have been asked whether this node's epoch is over.
    has_asked: Arc<Notify>,
}

impl Handle {
    /// Has the spec file and the secrets read again at once.
    pub fn reread(&self) {
        self.reload.send_replace(());
        self.wake.notify_one();
    }

    /// Wraps `work` so that it wakes the loop when it ends.
    fn wake_after<T, F: Future<Output = T>>(&self, work: F) -> impl Future<Output = T> + use<T, F> {
        let wake = self.wake.clone();
        async move {
            let outcome = work.await;
            wake.notify_one();
            outcome
        }
    }
}

/// A warden with its endpoints and signal handlers, ready to run.
pub struct Agent {
    pub handle: Handle,
    warden: warden::Warden,
    signals: Signals,
}

impl Agent {
    /// Opens the control socket and the warden port.
    pub fn start(
        options: Options,
        state: StateDir,
        node_state: NodeState,
        runtime: Box<dyn Runtime>,
        inputs: inputs::Inputs,
    ) -> Result<Self> {
        let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let (requests, pending) = mpsc::channel(control::MAX_PENDING);
        let handle = Handle {
            inputs: watch::Sender::new(inputs),
            status: watch::Sender::new(None),
            reload: watch::Sender::new(()),
            requests,
            wake: Arc::default(),
            has_asked: Arc::default(),
        };
        let port = port::Port::open(&options.site, handle.clone())?;
        control::serve(state.path(), handle.clone())?;
        tokio::spawn(certificates::follow_secrets(options.secrets_dir.clone(), handle.clone()));
        let warden = warden::Warden::new(options, state, node_state, runtime, handle.clone(), pending, port);
        Ok(Self { handle, warden, signals })
    }

    /// Runs until SIGTERM or SIGINT. A step that is cut short is no worse than a crash, so none is waited
    /// for.
    pub async fn run(mut self) {
        let signals = async {
            while self.signals.next().await == Some(SIGHUP) {
                tracing::info!("reading the spec and the secrets again");
                self.handle.reread();
            }
        };
        tokio::select! {
            () = signals => {}
            () = self.warden.supervise() => {}
        }
        tracing::info!(target: JOURNAL, "stopping; etcd is left running");
        self.warden.session.end().await;
    }
}
