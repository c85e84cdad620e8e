//! Starting, stopping and inspecting this node's one member. A runtime decides nothing.

mod binaries;
pub mod one_off;
pub mod process;
pub mod static_pod;
pub mod systemd;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use binaries::{Binaries, FETCHED, ask_version};

use crate::etcd::MemberConfig;
use crate::spec::{Spec, Version, VersionReq};

/// The grace period of `halt`: enough for etcd to turn its clients away and to write its database out.
pub const BRIEF_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// Running, or on its way there. The number changes with each new process.
    Up(u64),
    /// Not running, with how it ended where that is known.
    Down(Option<String>),
}

/// When a new pod is taken up while the old one still runs. That is quicker, and needs the warden to finish.
#[derive(Clone, Copy, Default)]
pub enum Overlap {
    #[default]
    Never,
    /// For a restart in which there is no quorum. The gateway's pod shows that an API server then has no etcd.
    BesideGateway,
    /// For a learner, on which nothing depends.
    Always,
}

/// A way to run the member: as a plain process, a systemd unit or a static pod. No method may take longer
/// than a graceful stop, since the warden's loop waits for it.
#[async_trait(?Send)]
pub trait Runtime {
    /// The version that a member would run here, or an error that says what to install.
    /// It is asked on every pass, so it answers from a cache, or with an error while it finds out.
    async fn provide(&mut self, wanted: Option<VersionReq>, spec: &Spec) -> Result<Version>;

    /// Every version that is on this host. `None` where any image may be pulled.
    async fn installed(&mut self) -> Option<BTreeSet<Version>>;

    /// Whether the member is running. An error means "unknown", which is not "down".
    async fn inspect(&mut self) -> Result<Liveness>;

    /// A count of bytes that moves with what the member reads, writes and pages in. `None` if hidden.
    fn work_done(&self) -> Option<u64> {
        None
    }

    /// Returns when `inspect` may have news. It is cancelled and called again all the time.
    async fn changed(&mut self);

    /// Starts the member so that it outlives the warden. It does not wait for quorum.
    async fn start(&mut self, config: &MemberConfig) -> Result<()>;

    /// Leaves the process alone, and stores a configuration that cannot start from an empty directory.
    async fn seal(&mut self, config: &MemberConfig) -> Result<()>;

    /// Stops the member gracefully, returns once it has exited, and keeps it down. Safe to repeat.
    async fn stop(&mut self) -> Result<()>;

    /// As `stop`, for when every member stops. etcd would wait 7 s for open watches, and as long again for
    /// another to take its leadership, so it is killed after a brief grace.
    async fn halt(&mut self) -> Result<()>;

    /// Stops the member and starts it with `config`. A runtime that keeps members running by itself should
    /// finish this even if the warden dies half-way.
    async fn restart(&mut self, config: &MemberConfig) -> Result<()> {
        self.stop().await?;
        self.start(config).await
    }

    /// Starts etcd with a configuration that must never be used twice. `stop` ends it.
    async fn start_once(&mut self, config: &MemberConfig) -> Result<()>;

    /// Makes the next start reuse the name of the pod that it replaces.
    fn follow_pod(&mut self, _name: &str) {}

    /// Says whether the next start's pod may be taken up beside the one that it replaces.
    fn overlap_next_start(&mut self, _: Overlap) {}

    /// Whether the process that runs is one that a `restart` has yet to end, as under a kubelet that hangs.
    fn is_restart_pending(&self) -> bool {
        false
    }

    /// Lets go of what was kept while the API server had no etcd.
    fn quorum_is_back(&mut self) {}

    /// The client address that a member leaves to this node's gateway.
    fn gateway_address(&self) -> Option<SocketAddr> {
        None
    }

    /// A runner for etcd and its tools on other data than the member's.
    fn one_off(&self) -> Box<dyn one_off::OneOffRunner>;

    /// The end of what the last process wrote.
    async fn log_tail(&mut self) -> String;

    /// Lets the member use `path` and all below it, where it runs as another user than the warden.
    fn grant(&self, _path: &Path, _spec: &Spec) -> Result<()> {
        Ok(())
    }
}
