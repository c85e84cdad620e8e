//! The `run` command: starts the agent from the flags and the stored state.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::logging;
use crate::adopt;
use crate::agent::start::{Flags, Stored, exit_on_signals_as_process_one, supervise};
use crate::block_on::block_on;

#[derive(clap::Args)]
pub struct Args {
    /// The EtcdCluster spec. It creates the cluster's spec; after that, only edits of the file count
    #[arg(long, value_name = "FILE", conflicts_with = "kube")]
    spec: Option<PathBuf>,
    /// Wait for `adopt`, keep the secrets that it found, and create the resource of --kube if there is none
    #[arg(long, requires = "kube")]
    adopted: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    logging: logging::Args,
}

pub fn run(state_dir: &Path, args: Args) -> Result<()> {
    let is_starting = exit_on_signals_as_process_one()?;
    let state = if args.adopted { adopt::await_adoption(state_dir) } else { adopt::await_turn(state_dir) }?;
    let stored = Stored::read(state.path())?;
    let flags = stored.flags_to_run(args.flags, args.spec.is_some(), state.path())?;
    logging::start(&args.logging, flags.debug_logfile_path.as_deref())?;
    let spec_file = args.spec.map(std::path::absolute).transpose()?;

    block_on(supervise(state, stored.node_state, flags, spec_file, args.adopted, &is_starting))?;
    adopt::restart_if_stood_aside(state_dir)
}
