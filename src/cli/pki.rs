//! `pki init`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::BadInput;
use crate::pki::{self, InitOptions, Initialized};
use crate::spec::{self, SecretNames};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA and the three secrets. Run it again with a new --host to add that host
    Init {
        /// Receives a folder for each secret, and etcd-ca
        #[arg(long, value_name = "DIR", default_value = "/etc/etcd-warden/secrets")]
        secrets_dir: PathBuf,
        /// A node's address or name. Repeat it for every node
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        host: Vec<String>,
        /// Take the secrets' names from this spec
        #[arg(long, value_name = "FILE")]
        spec: Option<PathBuf>,
        /// How long the certificates last. The CA lasts at least ten years
        #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = humantime::parse_duration)]
        validity: Duration,
    },
}

pub fn run(command: Command) -> Result<()> {
    let Command::Init { secrets_dir, host, spec, validity } = command;
    let names = match spec {
        None => SecretNames::conventional(),
        Some(path) => {
            let names = spec::read_file(&path)?.cluster.spec.secrets();
            names.ok_or_else(|| {
                BadInput(format!("{} names no secrets; add TLS.static to it", path.display()))
            })?
        }
    };
    let options = InitOptions { out: secrets_dir, hosts: host, names, validity };
    match pki::init(&options).map_err(|error| BadInput(error.to_string()))? {
        Initialized::Unchanged => say!("unchanged"),
        Initialized::Created => {
            let SecretNames { peer, server, operator } = &options.names;
            say!("wrote {peer}, {server} and {operator} in {}", options.out.display());
            say!("copy those three folders to every node, and keep etcd-ca safe");
        }
    }
    Ok(())
}
