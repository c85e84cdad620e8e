//! The `check-epoch` command, which a member's static pod runs before etcd.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::agent::{EpochCheck, check_before_kubelet};
use crate::block_on::block_on;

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
    match block_on(check_before_kubelet(state_dir, data_link))? {
        EpochCheck::Waived => say!("a warden has launched this pod since the host booted"),
        EpochCheck::Refused(why) => say!("the member is not to start: {why}"),
        EpochCheck::Passed => say!("no warden knows of a later epoch"),
    }
    Ok(())
}
