//! The `defrag` command: asks for a defragmentation, waits for it, and prints the sizes before and after.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::warden::Warden;
use crate::api::Request;
use crate::api::status::Status;
use crate::model::{MemberId, Purpose};
use crate::paint::warn;
use crate::spec::Bytes;

#[derive(clap::Args)]
pub struct Args {
    /// Go on where the cluster must pause for it: with one voter or two, and on a leader before etcd 3.3
    #[arg(long)]
    allow_pause: bool,
    /// How long to wait. The request stands either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn run(warden: Warden, args: &Args) -> Result<()> {
    let before = warden.status()?;
    let done = warden.request(&Request::Defrag { allow_pause: args.allow_pause })?;
    warn(&done.warnings);
    let after = warden.wait_until(args.timeout, "defragmented", |status| {
        // A status from a busy warden may be from before the request.
        let is_new = status.observed_at > before.observed_at;
        let holds_slot = status.slot.as_ref().is_some_and(|hold| hold.purpose == Purpose::Defrag);
        is_new && status.quorum && status.maintenance.defrag_pending.is_empty() && !holds_slot
    })?;
    for member in &after.members {
        match after.maintenance.defrag_failed.get(&member.id) {
            Some(why) => say!("{}: {why}", member.name),
            None => say!("{}: {} -> {}", member.name, size(&before, member.id), size(&after, member.id)),
        }
    }
    ensure!(after.maintenance.defrag_failed.is_empty(), "not every member was defragmented");
    Ok(())
}

fn size(status: &Status, id: MemberId) -> String {
    let size = status.members.iter().find(|member| member.id == id).and_then(|member| member.db_size);
    size.map_or("unknown".into(), |size| Bytes(size).to_string())
}
