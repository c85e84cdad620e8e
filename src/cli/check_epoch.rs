//! The `check-epoch` command, which a member's static pod runs before etcd.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::agent::objection_to_start;
use crate::block_on::block_on;
use crate::fs::remove_durably;
use crate::runtime::static_pod::epoch_check::is_waived;
use crate::runtime::static_pod::is_listening;

/// The other wardens have 3 s of this to answer.
const LIMIT: Duration = Duration::from_secs(5);
/// How long the etcd that this pod replaces gets to exit: its grace period, and the kubelet's delay.
const PREDECESSOR_LIMIT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// The link to the member's data, which is removed if its cluster has been replaced
    #[arg(long, value_name = "PATH")]
    data_link: PathBuf,
    /// First wait until the etcd that listens here has exited
    #[arg(long, value_name = "ADDR:PORT")]
    after: Option<SocketAddr>,
    /// Afterwards, wait for a signal
    #[arg(long)]
    stay: bool,
}

pub fn run(state_dir: &Path, Args { data_link, after, stay }: &Args) -> Result<()> {
    let began = Instant::now();
    while after.is_some_and(is_listening) && began.elapsed() < PREDECESSOR_LIMIT {
        thread::sleep(Duration::from_millis(20));
    }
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
    if is_waived(data_link) {
        say!("a warden has launched this pod since the host booted");
    } else if let Some(why) = block_on(objection_to_start(state_dir))? {
        remove_durably(data_link)?;
        say!("the member is not to start: {why}");
    } else {
        say!("no warden knows of a later epoch");
    }
    Ok(())
}
