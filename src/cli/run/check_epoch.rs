//! The `check-epoch` command, which a member's static pod runs before etcd.

use std::path::{Path, PathBuf};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Stored;
use crate::agent::recovery::objection_to_start;
use crate::block_on::block_on;
use crate::fs::remove_durably;
use crate::model::Node;

#[derive(clap::Args)]
pub struct Args {
    /// The link to the member's data, which is removed if its cluster has been replaced
    #[arg(long, value_name = "PATH")]
    data_link: PathBuf,
    /// Afterwards, wait for a signal
    #[arg(long)]
    stay: bool,
}

pub fn check_epoch(state_dir: &Path, Args { data_link, stay }: &Args) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    match objection(state_dir)? {
        Some(why) => {
            remove_durably(data_link)?;
            say!("the member is not to start: {why}");
        }
        None => say!("no warden knows of a later epoch"),
    }
    if *stay {
        signals.forever().next();
    }
    Ok(())
}

/// Why this node's member must not start, if there is a reason.
fn objection(state_dir: &Path) -> Result<Option<String>> {
    let Stored { node_state, last_run, .. } = Stored::read(state_dir)?;
    // A member that is being adopted is not in the state yet.
    let Some((own, flags)) = node_state.member.as_ref().zip(last_run) else { return Ok(None) };
    let (name, site) = (flags.node_name()?, own.settings.site.clone());
    let node = Node { name, site, labels: Default::default(), taints: vec![], cordoned: false };
    block_on(async { Ok(objection_to_start(node, node_state, &flags.inputs().join, state_dir).await) })
}
