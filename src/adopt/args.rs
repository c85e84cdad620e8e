//! The arguments of `adopt` and `release`.

use std::path::PathBuf;
use std::time::Duration;

use crate::agent::start::Flags;
use crate::spec;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The static pod that runs etcd [default: etcd.yaml in --manifest-dir]
    #[arg(long, value_name = "FILE", conflicts_with = "unit")]
    pub manifest: Option<PathBuf>,
    /// The systemd unit that runs etcd [default: etcd.service, or the one that release left]
    #[arg(long, value_name = "NAME")]
    pub unit: Option<String>,
    /// Go on without this setting, which cannot be carried over, or without the gateway. Repeat it
    #[arg(long, value_name = "SETTING", value_delimiter = ',')]
    pub without: Vec<String>,
    /// The cluster's name, if this is the first of its members to be adopted
    #[arg(long, value_name = "NAME", default_value = "kube-etcd", value_parser = spec::parse_cluster_name)]
    pub cluster_name: String,
    #[command(flatten)]
    pub patience: Patience,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for this node's turn, and then for the member before it is put back
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_timeout)]
    pub timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_secs(5)..=Duration::from_hours(24);
    range.contains(&timeout).then_some(timeout).ok_or("choose from 5s to 24h".into())
}
