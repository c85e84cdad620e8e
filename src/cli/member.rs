//! The `member` commands: `list`, `replace`, `remove`, `move-leader` and `claim`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::outcome::{Changing, Outcome};
use super::output::Output;
use super::table;
use super::warden::Warden;
use crate::api::Request;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the members
    List(Output),
    /// Replace a member with a new one: on a spare node if there is one, or else on its own
    Replace {
        #[command(flatten)]
        target: Target,
        /// The spare node for the new member
        #[arg(long, value_name = "NODE")]
        to: Option<String>,
    },
    /// Remove a member, and lower the size by one
    Remove(Target),
    /// Make a member the leader
    MoveLeader {
        /// A member's name or hexadecimal ID, or its node's name
        member: String,
        #[command(flatten)]
        how: Changing,
    },
    /// Confirm that this node, with its present name, address and disk, is where its member belongs
    Claim(Changing),
}

#[derive(clap::Args)]
pub struct Target {
    /// A member's name or hexadecimal ID, or its node's name
    member: String,
    /// Show progress, and return when the member is gone and the cluster is ready
    #[arg(long)]
    wait: bool,
    /// How long --wait waits. The request stands either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    how: Changing,
}

pub fn run(warden: Warden, command: Command) -> Result<()> {
    match command {
        Command::List(output) => {
            let status = warden.status()?;
            output.print(&status.members, |members| table::members(members))?;
            anyhow::ensure!(status.quorum, "no quorum, so the list may be out of date");
            Ok(())
        }
        Command::Replace { target, to } => {
            let member = target.member.clone();
            let request = match to {
                Some(node) => Request::ReplaceOn { member, node },
                None => Request::Replace(member),
            };
            target.how.run(warden, |it| take_out(it, request, &target, "replaced"))
        }
        Command::Remove(target) => target
            .how
            .run(warden, |it| take_out(it, Request::Remove(target.member.clone()), &target, "removed")),
        Command::Claim(how) => {
            how.run(warden, |it| it.tell(Request::Claim, "the member belongs on this node as it is now"))
        }
        Command::MoveLeader { member, how } => how.run(warden, |it| {
            it.tell(Request::MoveLeader(member.clone()), &format!("{member} is the leader"))
        }),
    }
}

fn take_out(outcome: &mut Outcome, request: Request, target: &Target, verb: &str) -> Result<()> {
    let done = outcome.request(request)?;
    outcome.conclude(&format!("{} will be {verb}", target.member));
    if target.wait && !outcome.dry_run {
        outcome.warden.wait_until(target.timeout, verb, |status| {
            status.ready && status.members.iter().all(|member| Some(member.id) != done.member)
        })?;
        done.member.iter().for_each(|_| say!("{verb}"));
    }
    outcome.add(json!({ "member": done.member }))
}
