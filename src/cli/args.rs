//! The list of commands. Each command's own flags are defined beside its code.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, Parser, Subcommand};

use super::outcome::Changing;
use super::output::Output;
use super::{
    backup, change, check_epoch, defrag, doctor, examples, gateway, history, member, node, pki, reboot,
    recovery, run, show,
};
use crate::adopt;

/// Supervises a control plane's etcd from each master node, without ever costing quorum.
#[derive(Parser)]
#[command(name = "etcd-warden", version)]
pub struct Cli {
    /// The node's state, and the socket through which commands reach its warden
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/etcd-warden")]
    pub state_dir: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Supervise this node's member. With no spec, resume as last run
    Run(Box<run::Args>),
    /// Relay a local address to the best voter, so that API servers need no list of members
    Gateway(gateway::Args),
    /// Found a new cluster on this node. Run it once, on one node
    Init(Changing),
    /// Take over the etcd that kubeadm or a systemd unit runs on this host, with one restart
    Adopt {
        #[command(flatten)]
        how: Changing,
        #[command(flatten)]
        args: Box<adopt::Args>,
    },
    /// Leave this node's member to a manifest or a unit that needs no warden
    Release {
        #[command(flatten)]
        patience: adopt::Patience,
        #[command(flatten)]
        how: Changing,
    },
    /// Show the members and what the wardens are doing. Exits 0 only with quorum
    Status(show::StatusArgs),
    /// Wait until the cluster is ready, has a number of members, or is at a gate
    Wait(show::WaitArgs),
    /// Check this node and its cluster, and say how to fix what is wrong. It needs no warden
    Doctor(Box<doctor::Args>),
    /// Check a spec file, offline
    Validate {
        #[command(flatten)]
        file: change::File,
        #[command(flatten)]
        output: Output,
    },
    /// Read the live spec
    #[command(subcommand)]
    Spec(change::SpecCommand),
    /// Show what applying a spec file would do
    Plan(change::PlanArgs),
    /// Make a spec file the cluster's spec
    Apply {
        #[command(flatten)]
        file: change::File,
        #[command(flatten)]
        options: change::Options,
    },
    /// Change the number of members
    Scale {
        /// From 1 to 9; an odd number is best
        #[arg(value_parser = clap::value_parser!(u8).range(1..=9))]
        size: u8,
        #[command(flatten)]
        options: change::Options,
    },
    /// Begin no more membership changes. Exited members are still restarted
    Pause(Changing),
    /// Undo `pause`
    Resume(Changing),
    /// Show what has happened, from every node's journal. It needs no quorum
    History(history::Args),
    /// Print the voters' client URLs, for --etcd-servers or etcdctl
    Endpoints(Output),
    /// List, replace or remove members, or move leadership
    #[command(subcommand)]
    Member(member::Command),
    /// List, cordon or retire nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Replace the cluster's data with a snapshot, also on new hosts
    Restore(recovery::RestoreArgs),
    /// Recover the cluster from its newest survivor, when a majority is gone for good
    Recover(recovery::Args),
    /// Return 0 once this node may reboot
    Drain(reboot::DrainArgs),
    /// Give the disruption slot back after a reboot
    Undrain(reboot::UndrainArgs),
    /// Save, list, verify and drill backups, or take keys out of one
    #[command(subcommand)]
    Backup(backup::Command),
    /// Give the databases' unused space back to the disks, one member at a time
    Defrag(defrag::Args),
    /// Make, check and rotate certificates
    #[command(subcommand)]
    Pki(pki::Command),
    /// Pivot, grow, heal, shrink and power-cycle a real cluster on loopback
    Demo(crate::demo::Args),
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder, for a package
    #[command(hide = true)]
    ManPages { dir: PathBuf },
    /// Keep the member from starting if its cluster has been replaced, for its static pod
    #[command(hide = true)]
    CheckEpoch(check_epoch::Args),
}

pub fn command() -> clap::Command {
    examples::add_to(with_variables(Cli::command()))
}

/// Lets every flag be set by an `ETCD_WARDEN_*` variable too.
fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_args(with_variable).mut_subcommands(with_variables)
}

fn with_variable(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let variable = format!("ETCD_WARDEN_{}", long.to_uppercase().replace('-', "_"));
    let arg = arg.env(variable).hide_env_values(true);
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definitions_are_consistent() {
        super::command().debug_assert();
    }

    #[test]
    fn the_command_line_in_manifests_that_are_on_disk_still_parses() {
        let line = "etcd-warden check-epoch --state-dir=/state --data-link=/state/gates/uid --stay";
        super::command().try_get_matches_from(line.split(' ')).unwrap();
    }
}
