//! The `defrag` command: asks for a defragmentation, waits for it, and prints the sizes before and after.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::outcome::{Changing, Outcome};
use crate::api::Request;
use crate::api::status::{MemberStatus, Status};
use crate::model::{MemberId, Purpose};
use crate::spec::Bytes;

#[derive(clap::Args)]
pub struct Args {
    /// Go on where the cluster must pause for it: with one voter or two, and on a leader before etcd 3.3
    #[arg(long)]
    allow_pause: bool,
    /// Only if at least this much of some member's database is unused
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u64).range(1..=100))]
    if_unused: Option<u64>,
    /// How long to wait. The request stands either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    pub how: Changing,
}

pub fn run(outcome: &mut Outcome, args: &Args) -> Result<()> {
    let (warden, before) = (outcome.warden, outcome.warden.status()?);
    // A member that does not say how much it uses may need it.
    let needs_it = |member: &MemberStatus| match (args.if_unused, member.db_size, member.db_size_in_use) {
        (Some(percent), Some(size), Some(used)) => size.saturating_sub(used) >= size / 100 * percent,
        _ => true,
    };
    let is_needed = !before.quorum || before.members.iter().any(needs_it);
    if is_needed {
        outcome.request(Request::Defrag { allow_pause: args.allow_pause })?;
    }
    if !is_needed || outcome.dry_run {
        outcome.conclude("each member would be defragmented in turn");
        return Ok(());
    }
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
    let sizes =
        |it: &MemberStatus| json!({ "name": it.name, "before": bytes(&before, it.id), "after": it.db_size });
    outcome.add(json!({ "members": Vec::from_iter(after.members.iter().map(sizes)) }))
}

fn bytes(status: &Status, id: MemberId) -> Option<u64> {
    status.members.iter().find(|member| member.id == id)?.db_size
}

fn size(status: &Status, id: MemberId) -> String {
    bytes(status, id).map_or("unknown".into(), |size| Bytes(size).to_string())
}
