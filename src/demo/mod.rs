//! The `demo` command: pivots, grows, heals and shrinks a real etcd cluster on loopback.

pub mod lab;
mod story;

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;

use self::lab::Lab;
use crate::spec::{self, VersionReq};

#[derive(clap::Args)]
pub struct Args {
    /// Searched for DIR/etcd and DIR/*/etcd before PATH
    #[arg(long, value_name = "DIR")]
    etcd_dir: Option<PathBuf>,
    /// The etcd to run [default: the newest installed]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<VersionReq>,
    /// Start from this spec. Its size, version and boot endpoint are replaced
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Leave the cluster running afterwards
    #[arg(long)]
    keep: bool,
    /// End a cluster that --keep left, and delete its folder
    #[arg(long, value_name = "DIR", conflicts_with = "keep")]
    clean_up: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(dir) = &args.clean_up {
        return lab::clean_up(dir);
    }
    lab::catch_interrupts()?;
    let mut lab = Lab::new(std::env::current_exe()?, args.etcd_dir.clone(), args.etcd_version)?;
    if let Some(path) = &args.from {
        lab.cluster = spec::read_file(path)?.cluster;
    }
    story::play(&lab).inspect_err(|_| {
        if !lab::INTERRUPTED.load(Ordering::Relaxed) {
            say!("{}", lab.report());
        }
    })?;
    if args.keep {
        let (program, node) = (lab.warden_program().display().to_string(), lab.node(1).state_dir());
        let dir = lab.keep();
        say!("\nThe cluster is still running. To look at it, and to end it:");
        say!("  {program} status --state-dir {}", node.display());
        say!("  {program} demo --clean-up {}", dir.display());
    }
    Ok(())
}
