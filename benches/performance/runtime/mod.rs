//! Where wardens and members run, so that each operation is written once for all of the runtimes.

mod hosts;
mod process;

use std::process::Command;

use anyhow::Result;
use etcd_warden::lab::{Node, Spec};
use nix::sys::signal::Signal;

pub use self::hosts::{Hosts, Supervisor};
pub use self::process::Process;

/// The nodes of one lab. A node's state directory and its warden's log are at the lab's paths in every runtime.
pub trait Runtime {
    fn write_spec(&self, edit: &dyn Fn(&mut Spec)) -> Result<()>;
    fn start_warden(&self, node: &Node) -> Result<()>;
    fn signal_warden(&self, node: &Node, how: Signal) -> Result<()>;
    /// Returns once it has exited.
    fn kill_warden(&self, node: &Node) -> Result<()>;
    /// It relays to `endpoint` until the node knows a cluster.
    fn start_gateway(&self, node: &Node, endpoint: &str) -> Result<()>;
    /// Runs a command of `etcd-warden`, which must succeed.
    fn command(&self, node: &Node, args: &[&str]) -> Result<()>;
    fn member_pid(&self, node: &Node) -> Result<Option<u32>>;

    /// Starts an etcd that has no warden, as a person would in this runtime.
    fn start_bare(&self, node: &Node, etcd: Command) -> Result<()>;
    /// Returns once it has exited.
    fn stop_bare(&self, node: &Node, how: Signal) -> Result<()>;
    /// Kills it, and has it started again as soon as this runtime can.
    fn crash_bare(&self, node: &Node, etcd: Command) -> Result<()> {
        self.stop_bare(node, Signal::SIGKILL)?;
        self.start_bare(node, etcd)
    }
}
