//! The `member` commands: `list`, `replace`, `remove`, `move-leader` and `claim`.

use std::time::Duration;

use anyhow::Result;

use super::show::Output;
use super::table;
use super::warden::Warden;
use crate::api::Request;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the members
    List(Output),
    /// Replace a member with a new one: on a spare node if there is one, or else on its own
    Replace(Target),
    /// Remove a member, and lower the size by one
    Remove(Target),
    /// Make a member the leader
    MoveLeader {
        /// A name or a hexadecimal ID
        member: String,
    },
    /// Confirm that this node, with its present name, address and disk, is where its member belongs
    Claim,
}

#[derive(clap::Args)]
pub struct Target {
    /// A name or a hexadecimal ID
    member: String,
    /// Show progress, and return when the member is gone and the cluster is ready
    #[arg(long)]
    wait: bool,
    /// How long --wait waits. The request stands either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn run(warden: Warden, command: Command) -> Result<()> {
    match command {
        Command::List(output) => {
            let status = warden.status()?;
            output.print(&status.members, |members| table::members(members))?;
            anyhow::ensure!(status.quorum, "no quorum, so the list may be out of date");
            Ok(())
        }
        Command::Replace(target) => take_out(warden, Request::Replace, &target, "replaced"),
        Command::Remove(target) => take_out(warden, Request::Remove, &target, "removed"),
        Command::Claim => warden.tell(&Request::Claim, "the member belongs on this node as it is now"),
        Command::MoveLeader { member } => {
            warden.tell(&Request::MoveLeader(member.clone()), &format!("{member} is the leader"))
        }
    }
}

fn take_out(warden: Warden, request: fn(String) -> Request, target: &Target, verb: &str) -> Result<()> {
    let done = warden.request(&request(target.member.clone()))?;
    say!("{}", if done.changed { format!("{} will be {verb}", target.member) } else { "unchanged".into() });
    if target.wait {
        warden.wait_until(target.timeout, verb, |status| {
            status.ready && status.members.iter().all(|member| Some(member.id) != done.member)
        })?;
        say!("{verb}");
    }
    Ok(())
}
