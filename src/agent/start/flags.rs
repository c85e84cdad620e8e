//! The flags that describe a node. They are stored, so that a bare `run` resumes with them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::etcd::canonical_url;
use crate::kube::{self, Target};
use crate::model::{Addresses, Endpoint};
use crate::node::Inputs;
use crate::runtime::Binaries;
use crate::spec::{self, Taint};

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Flags {
    /// Take the spec, this node's labels and address, and the secrets from Kubernetes
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with = "secrets_dir")]
    pub kube: Option<Target>,
    /// A client URL of any member. Repeat it; listing every master on every master is fine
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = canonical_url)]
    pub join: Vec<String>,
    /// This node's name [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    pub node_name: Option<String>,
    /// Where the member and the warden listen [default: the address of the default route]
    #[arg(long, value_name = "IP|HOST")]
    pub address: Option<String>,
    /// A label of this node, for nodeSelector and affinity. Repeat it
    #[arg(long, value_name = "K=V", value_delimiter = ',', value_parser = spec::parse_label)]
    pub label: Vec<(String, String)>,
    /// A taint of this node, for tolerations. Repeat it
    #[arg(long, value_name = "K[=V]:EFFECT", value_delimiter = ',')]
    pub taint: Vec<Taint>,
    /// Holds a folder for each secret that the spec names [default: /etc/etcd-warden/secrets]
    #[arg(long, value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// Searched for DIR/etcd and DIR/*/etcd before PATH
    #[arg(long, value_name = "DIR")]
    pub etcd_dir: Option<PathBuf>,
    /// Fetch each etcd that is needed and not installed from this URL or folder of release archives
    #[arg(long, value_name = "URL|DIR")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_source: Option<String>,
    /// The SHA-256 of each release archive that may be fetched, as in a release's SHA256SUMS
    #[arg(long, value_name = "FILE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_sha256sums: Option<PathBuf>,
    /// The member's data [default: data, in --state-dir]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Holds the member's write-ahead log, on a disk of its own [default: with the data]
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_dir: Option<PathBuf>,
    /// What runs the member [default: process]
    #[arg(long)]
    pub runtime: Option<RuntimeKind>,
    /// The member's port for clients [default: 2379]
    #[arg(long, value_name = "PORT")]
    pub client_port: Option<u16>,
    /// The member's port for other members [default: 2380]
    #[arg(long, value_name = "PORT")]
    pub peer_port: Option<u16>,
    /// The member's port for metrics, on loopback [default: 2381]
    #[arg(long, value_name = "PORT")]
    pub metrics_port: Option<u16>,
    /// The warden's port for probes, metrics and other wardens [default: 2390]
    #[arg(long, value_name = "PORT")]
    pub warden_port: Option<u16>,
    /// Where other members dial this one, as on a network of their own. Repeat it [default: --address and --peer-port]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advertise_peer: Vec<Endpoint>,
    /// A further address that the member gives its clients. Repeat it
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advertise_client: Vec<Endpoint>,
    /// Where the member listens for other members. Repeat it [default: where they dial]
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen_peer: Vec<Endpoint>,
    /// Where the member listens for clients, such as 0.0.0.0:2379. Repeat it [default: --address and loopback]
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen_client: Vec<Endpoint>,
    /// Where the member also serves its metrics, such as 0.0.0.0:2381. Repeat it
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen_metrics: Vec<Endpoint>,
    /// Append every start, spec update and member change to this file
    #[arg(long, value_name = "FILE")]
    pub debug_logfile_path: Option<PathBuf>,
    /// Credentials for --kube [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The API server for --kube [default: the kubeconfig's, or this node's own at https://127.0.0.1:6443]
    #[arg(long, value_name = "URL", value_parser = kube::parse_server)]
    pub api_server: Option<String>,
    /// Let a resource with no selfHosted found an empty cluster, once
    #[arg(long, requires = "kube")]
    pub allow_founding: bool,
    /// The kubelet's staticPodPath [default: /etc/kubernetes/manifests]
    #[arg(long, value_name = "DIR")]
    pub manifest_dir: Option<PathBuf>,
    /// The image repository for a spec that names none [default: quay.io/coreos/etcd]
    #[arg(long, value_name = "REPO", value_parser = spec::parse_repository)]
    pub etcd_repository: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RuntimeKind {
    Process,
    Systemd,
    StaticPod,
}

fn parse_node_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let fits = is_plain && (1..=253).contains(&text.len());
    fits.then(|| text.into()).ok_or("use up to 253 letters, digits, '-', '.' or '_'")
}

impl Flags {
    pub fn runtime(&self) -> RuntimeKind {
        self.runtime.unwrap_or(RuntimeKind::Process)
    }

    pub fn data_dir(&self, state_dir: &Path) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| state_dir.join("data"))
    }

    /// Where the warden reads its secrets. In Kubernetes those are its own copies.
    pub fn secrets_in_use(&self, state_dir: &Path) -> PathBuf {
        match self.kube {
            Some(_) => crate::kube::secrets_folder(state_dir),
            None => self.secrets_dir.clone().unwrap_or("/etc/etcd-warden/secrets".into()),
        }
    }

    /// The etcd programs that this node has, installed or fetched.
    pub fn binaries(&self, state_dir: &Path) -> Binaries {
        Binaries::new(self.etcd_dir.clone()).with_fetched(state_dir)
    }

    pub fn manifest_dir(&self) -> PathBuf {
        self.manifest_dir.clone().unwrap_or("/etc/kubernetes/manifests".into())
    }

    pub fn metrics_port(&self) -> u16 {
        self.metrics_port.unwrap_or(2381)
    }

    pub fn warden_port(&self) -> u16 {
        self.warden_port.unwrap_or(2390)
    }

    pub fn addresses(&self) -> Addresses {
        let Self { advertise_peer, advertise_client, listen_peer, listen_client, listen_metrics, .. } =
            self.clone();
        Addresses { advertise_peer, advertise_client, listen_peer, listen_client, listen_metrics }
    }

    pub fn with_addresses(self, addresses: Addresses) -> Self {
        let Addresses { advertise_peer, advertise_client, listen_peer, listen_client, listen_metrics } =
            addresses;
        Self { advertise_peer, advertise_client, listen_peer, listen_client, listen_metrics, ..self }
    }

    pub fn inputs(&self) -> Inputs {
        let (taints, join) = (self.taint.clone(), self.join.clone());
        Inputs { labels: self.label.iter().cloned().collect(), taints, join, ..Inputs::default() }
    }

    pub fn node_name(&self) -> Result<String> {
        match &self.node_name {
            Some(name) => Ok(name.clone()),
            None => Ok(nix::unistd::gethostname()?.to_string_lossy().to_lowercase()),
        }
    }

    pub fn with_absolute_paths(mut self) -> Result<Self> {
        if let Some(folder) = self.etcd_source.as_mut().filter(|source| !source.contains(':')) {
            *folder = std::path::absolute(&folder)?.display().to_string();
        }
        let folders = [&mut self.secrets_dir, &mut self.etcd_dir, &mut self.data_dir, &mut self.manifest_dir];
        let files = [&mut self.debug_logfile_path, &mut self.kubeconfig, &mut self.etcd_sha256sums];
        for path in folders.into_iter().chain([&mut self.wal_dir]).chain(files).flatten() {
            *path = std::path::absolute(&path)?;
        }
        Ok(self)
    }

    /// These flags where they are given, and `last` elsewhere.
    pub fn or(&self, last: &Self) -> Result<Self> {
        let mut merged = serde_json::to_value(last)?;
        if let (Value::Object(merged), Value::Object(given)) = (&mut merged, serde_json::to_value(self)?) {
            merged.extend(given.into_iter().filter(|(_, value)| {
                !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
            }));
        }
        Ok(serde_json::from_value(merged)?)
    }
}
