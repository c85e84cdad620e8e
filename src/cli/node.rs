//! The `node` commands: `list`, `cordon`, `uncordon` and `retire`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::outcome::{Changing, Outcome};
use super::output::Output;
use super::peers::Peers;
use super::warden::Warden;
use super::{bundle, table};
use crate::adopt;
use crate::api::status::{NodeCondition, Status};
use crate::api::{Diagnostics, Request};
use crate::model::Reason;
use crate::node::Holding;
use crate::problem::{BadInput, Problem};
use crate::spec::Bytes;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, also those whose wardens are silent
    List(Output),
    /// Put no new member on a node. The one that it has stays
    Cordon {
        name: String,
        #[command(flatten)]
        how: Changing,
    },
    /// Let a cordoned node take members again
    Uncordon {
        name: String,
        /// Also if it is retired
        #[arg(long)]
        retired: bool,
        #[command(flatten)]
        how: Changing,
    },
    /// Move a node's member to a successor, and keep the node out whatever spec is applied later
    Retire(RetireArgs),
}

#[derive(clap::Args)]
pub struct RetireArgs {
    name: String,
    /// Show progress, and return when the member has left the node
    #[arg(long)]
    wait: bool,
    /// As --wait, and then delete the data, backups and keys that the warden keeps. Run it on that node
    #[arg(long)]
    wipe: bool,
    /// How long to wait. The node is retired either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    how: Changing,
}

pub fn run(warden: Warden, command: Command) -> Result<()> {
    match command {
        Command::List(output) => {
            let status = warden.status()?;
            output.print(&status.all_nodes(), |_| table::nodes(&status))?;
            ensure!(status.quorum, "no quorum, so the list may be out of date");
            Ok(())
        }
        Command::Cordon { name, how } => {
            how.run(warden, |it| it.tell(Request::Cordon(name.clone()), &format!("cordoned {name}")))
        }
        Command::Uncordon { name, retired, how } => {
            let request = Request::Uncordon { node: name.clone(), even_if_retired: retired };
            how.run(warden, |it| it.tell(request, &format!("uncordoned {name}")))
        }
        Command::Retire(args) => args.how.run(warden, |it| retire(it, &args)),
    }
}

fn retire(outcome: &mut Outcome, args: &RetireArgs) -> Result<()> {
    let (warden @ Warden(state_dir), name) = (outcome.warden, &args.name);
    let is_here = Peers::of(state_dir).own_name()? == *name;
    if args.wipe && !is_here {
        bail!(BadInput::new(
            format!("--wipe deletes files of this node, which is not {name}"),
            format!("run it on {name}")
        ));
    }
    // A wiped node has no keys, and so no warden that could ask the cluster.
    if !(is_here && adopt::is_wiped(state_dir)) {
        outcome.request(Request::Retire(name.clone()))?;
        if (args.wait || args.wipe) && !outcome.dry_run {
            warden.wait_until(args.timeout, "retired", |status| is_vacated(status, name))?;
        }
    }
    let held = if is_here { Ok(adopt::holdings(state_dir)?) } else { holdings_of(warden, name)? };
    let (wiped, held) = match held {
        Ok(held) if args.wipe && outcome.dry_run => {
            held.into_iter().partition(|it| it.kept_because.is_none())
        }
        Ok(_) if args.wipe => (adopt::wipe(state_dir, args.timeout)?, adopt::holdings(state_dir)?),
        Ok(held) => (vec![], held),
        Err(why) => {
            outcome
                .warn([format!("{name} does not answer ({why}), and may still hold data, backups and keys")]);
            Default::default()
        }
    };
    outcome.changed_if(!wiped.is_empty());
    outcome.conclude(&format!("retired {name}"));
    list(if outcome.dry_run { "would delete:" } else { "deleted:" }, &wiped);
    list(&format!("{name} still holds:"), &held);
    if held.iter().any(|it| it.kept_because.is_none()) {
        say!("next: run `etcd-warden node retire {name} --wipe` on {name}");
    } else if args.wipe && wiped.iter().chain(&held).any(Holding::is_keys) {
        let message = "a copy of its keys would still give access to all data";
        outcome.warn([Problem::new(
            message,
            "if one may have been made: etcd-warden pki rotate --drop-host HOST",
        )]);
    }
    outcome.add(json!({ "deleted": wiped, "holdings": held }))
}

/// Whether the member has left, and the cluster has done what it can about a successor.
fn is_vacated(status: &Status, name: &str) -> bool {
    let is_settled = status.ready || status.activity.is(Reason::NotEnoughNodes);
    is_settled && status.all_nodes().iter().any(|it| it.name == name && it.is(NodeCondition::Retired))
}

fn holdings_of(warden: Warden, name: &str) -> Result<Result<Vec<Holding>, String>> {
    let answer = bundle::diagnostics(warden, |node| node == name)?.remove(name);
    let answer = answer.unwrap_or(Err("its warden is silent".into()));
    Ok(answer.and_then(|it| {
        let diagnostics = serde_json::from_value::<Diagnostics>(it).map_err(|it| it.to_string())?;
        diagnostics.holdings.ok_or("one of its disks does not answer".into())
    }))
}

fn list(heading: &str, holdings: &[Holding]) {
    if !holdings.is_empty() {
        say!("{heading}");
    }
    for Holding { what, path, bytes, kept_because } in holdings {
        let kept =
            kept_because.as_ref().map(|why| format!("; not for --wipe, since {why}")).unwrap_or_default();
        say!("  {what}: {} ({}{kept})", path.display(), Bytes(*bytes));
    }
}
