//! The `gateway` command.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::logging;
use crate::block_on::block_on;
use crate::etcd::canonical_url;
use crate::gateway::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// Where clients connect. The members' server certificates must name the host that clients dial
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_listener)]
    listen: SocketAddr,
    /// A client URL to relay to until this node knows a cluster, such as the boot member's. Repeat it
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = canonical_url)]
    endpoints: Vec<String>,
    /// Wait for the address, and leave it to this static pod whenever its etcd listens there. Repeat it
    #[arg(long, value_name = "MANIFEST")]
    yield_to: Vec<PathBuf>,
    #[command(flatten)]
    logging: logging::Args,
}

fn parse_listener(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.trim().parse().ok().filter(|address: &SocketAddr| address.port() != 0);
    address.ok_or("write an IP address and a port, such as 127.0.0.1:2378 or [::1]:2378")
}

pub fn run(state_dir: PathBuf, Args { listen, endpoints, yield_to, logging }: Args) -> Result<()> {
    logging::start(&logging, None)?;
    block_on(gateway::run(Options { state_dir, listen, endpoints, yield_to }))
}
