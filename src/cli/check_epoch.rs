//! The `check-epoch` command, which a member's static pod runs before etcd.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::agent::objection_to_start;
use crate::agent::start::Stored;
use crate::block_on::block_on;
use crate::fs::remove_durably;
use crate::model::Node;
use crate::runtime::static_pod::epoch_check;

/// The other wardens have 3 s of this to answer.
const LIMIT: Duration = Duration::from_secs(5);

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
    if !stay {
        // The kubelet waits for a hook for ever, and a disk may hang.
        thread::spawn(|| {
            thread::sleep(LIMIT);
            std::process::exit(0);
        });
        return check(state_dir, data_link);
    }
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    if let Err(error) = check(state_dir, data_link) {
        say!("the member starts unchecked: {error:#}");
    }
    signals.forever().next();
    Ok(())
}

fn check(state_dir: &Path, data_link: &Path) -> Result<()> {
    if epoch_check::is_waived(data_link) {
        say!("a warden has launched this pod since the host booted");
    } else if let Some(why) = objection(state_dir)? {
        remove_durably(data_link)?;
        say!("the member is not to start: {why}");
    } else {
        say!("no warden knows of a later epoch");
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
