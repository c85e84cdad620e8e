//! The `pki` commands.

mod flags;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use self::flags::{Place, Writing, bad_input};
use super::warden::Warden;
use crate::api::Request;
use crate::model::Stage;
use crate::pki::{NewCa, Order};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA, the three secrets and a client certificate for kube-apiserver
    Init {
        #[command(flatten)]
        writing: Writing,
        /// How long a new CA lasts [default: 3650d]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        ca_validity: Option<Duration>,
    },
    /// Add a host or a client, and renew what is past two thirds of its life
    Issue {
        #[command(flatten)]
        writing: Writing,
        /// Make clients/NAME, or move it to the present CA
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        client: Vec<String>,
    },
    /// Check the secrets as a warden would, and show when they expire
    Check {
        #[command(flatten)]
        place: Place,
        /// A node's address or name that the certificates must hold
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        host: Vec<String>,
    },
    /// Replace every certificate and its key, under the same CA
    Rotate {
        #[command(flatten)]
        writing: Writing,
        /// A host that the certificates are no longer to name. Only a new CA ends its access, so this makes one
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        drop_host: Vec<String>,
        /// Only take the name out. Whoever has the old keys keeps their access
        #[arg(long, requires = "drop_host")]
        keep_ca: bool,
    },
    /// Replace the CA and the three secrets. The wardens bring them in by stages
    RotateCa(RotateCa),
}

#[derive(clap::Args)]
pub struct RotateCa {
    #[command(flatten)]
    writing: Writing,
    /// How long the new CA lasts [default: 3650d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ca_validity: Option<Duration>,
    /// Take the CA in this folder instead of making one
    #[arg(long, value_name = "DIR", conflicts_with = "ca_validity")]
    new_ca: Option<PathBuf>,
    /// A host that the certificates are no longer to name
    #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
    drop_host: Vec<String>,
    /// Go on although the old CA's key is not here
    #[arg(long)]
    old_ca_lost: bool,
    /// Instead, tell the wardens that the clients are ready for the next stage
    #[arg(long, value_name = "GATE", conflicts_with_all = ["ca_validity", "new_ca", "drop_host", "old_ca_lost", "manifests"])]
    confirm: Option<Gate>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Gate {
    /// Every client trusts the new CA, so the members may serve its certificates
    ClientsTrust,
    /// Every client has a certificate from the new CA, so the members may drop the old one
    ClientsReissued,
}

pub fn run(command: Command, warden: Warden) -> Result<()> {
    let now = Timestamp::now();
    match command {
        Command::Init { writing, ca_validity } => {
            writing.run(|store, order| store.init(&order, ca_validity, now))
        }
        Command::Issue { writing, client } => {
            writing.run(|store, order| store.issue(&Order { clients: client, ..order }, now))
        }
        Command::Check { place, host } => report::findings(&place.store()?, &host, now).map_err(bad_input),
        Command::Rotate { writing, drop_host, keep_ca } => writing.run(|store, order| {
            let order = Order { drop_hosts: drop_host, ..order };
            if keep_ca || order.drop_hosts.is_empty() {
                store.rotate(&order, now)
            } else {
                store.retire_hosts(&order, now)
            }
        }),
        Command::RotateCa(RotateCa { confirm: Some(gate), .. }) => {
            let stage = match gate {
                Gate::ClientsTrust => Stage::ClientsTrust,
                Gate::ClientsReissued => Stage::ClientsReissued,
            };
            let message = format!("confirmed {stage}; `etcd-warden status` shows how it goes on");
            warden.tell(&Request::Confirm(stage), &message)
        }
        Command::RotateCa(RotateCa { writing, ca_validity, new_ca, drop_host, old_ca_lost, .. }) => {
            let new = NewCa { from: new_ca, validity: ca_validity, old_is_lost: old_ca_lost };
            writing.run(|store, order| store.rotate_ca(&Order { drop_hosts: drop_host, ..order }, &new, now))
        }
    }
}
