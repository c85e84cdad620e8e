//! A member's command line, for each version of etcd.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::WalDir;
use crate::model::Capability;
use crate::spec::{self, Spec, Version};

/// All that a runtime needs to run a member.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberConfig {
    pub name: String,
    pub version: Version,
    /// The image and the pod policy. Size and placement mean nothing here.
    pub spec: Spec,
    pub data_dir: PathBuf,
    /// `None` for a log that is with the data.
    pub wal: Option<WalDir>,
    /// The directory with the nine TLS files, under etcd-operator's names. `None` means plain HTTP.
    pub tls_dir: Option<PathBuf>,
    pub peer_url: String,
    pub client_url: String,
    pub listen_peer: SocketAddr,
    pub listen_clients: Vec<SocketAddr>,
    pub listen_metrics: Option<SocketAddr>,
    pub bootstrap: Bootstrap,
}

/// What etcd does if it finds no data. Only the first two are ever stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Bootstrap {
    /// Fail: with no peer to ask, it can neither join nor found.
    Sealed,
    /// Join these other members, given by name and peer URL.
    Join(Vec<(String, String)>),
    /// Found a new cluster of one.
    Found { token: String },
    /// Run with `--force-new-cluster`, which removes every other member.
    ForceAlone,
}

impl MemberConfig {
    pub fn args(&self) -> Vec<String> {
        let scheme = if self.tls_dir.is_some() { "https" } else { "http" };
        let clients: Vec<_> =
            self.listen_clients.iter().map(|address| format!("{scheme}://{address}")).collect();
        let mut args = vec![
            format!("--name={}", self.name),
            format!("--data-dir={}", self.data_dir.display()),
            format!("--listen-peer-urls={scheme}://{}", self.listen_peer),
            format!("--listen-client-urls={}", clients.join(",")),
            format!("--initial-advertise-peer-urls={}", self.peer_url),
            format!("--advertise-client-urls={}", self.client_url),
        ];
        args.extend(self.metrics_address().map(|address| format!("--listen-metrics-urls=http://{address}")));
        args.extend(self.wal.iter().map(|wal| format!("--wal-dir={}", wal.log().display())));
        args.extend(self.election_arg().map(String::from));
        args.extend(self.tls_dir.iter().flat_map(|dir| tls_args(dir)));
        args.extend(self.bootstrap_args());
        args
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        spec::spelt_for(self.version, self.spec.etcd_env())
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        if self.version.has(Capability::MetricsPort) { self.listen_metrics } else { None }
    }

    /// The flag that keeps a restarting member from deposing a healthy leader, as far as each version can.
    fn election_arg(&self) -> Option<&'static str> {
        if self.version.has(Capability::PreVoteByDefault) {
            None
        } else if self.version.has(Capability::PreVote) {
            Some("--pre-vote=true")
        } else {
            self.version.has(Capability::ElectionTickFlag).then_some("--initial-election-tick-advance=false")
        }
    }

    fn bootstrap_args(&self) -> Vec<String> {
        let mut cluster = vec![format!("{}={}", self.name, self.peer_url)];
        if let Bootstrap::Join(others) = &self.bootstrap {
            cluster.extend(others.iter().map(|(name, url)| format!("{name}={url}")));
        }
        let state = if matches!(self.bootstrap, Bootstrap::Found { .. }) { "new" } else { "existing" };
        let mut args = vec![
            format!("--initial-cluster={}", cluster.join(",")),
            format!("--initial-cluster-state={state}"),
        ];
        match &self.bootstrap {
            Bootstrap::Found { token } => args.push(format!("--initial-cluster-token={token}")),
            Bootstrap::ForceAlone => args.push("--force-new-cluster=true".into()),
            Bootstrap::Sealed | Bootstrap::Join(_) => {}
        }
        args
    }
}

/// The flags for mutual TLS on both ports.
pub fn tls_args(dir: &Path) -> Vec<String> {
    let side = |prefix: &str, stem: &str| {
        let path = dir.join(stem);
        let path = path.display();
        [
            format!("--{prefix}cert-file={path}.crt"),
            format!("--{prefix}key-file={path}.key"),
            format!("--{prefix}trusted-ca-file={path}-ca.crt"),
            format!("--{prefix}client-cert-auth=true"),
        ]
    };
    [side("", "server"), side("peer-", "peer")].concat()
}

#[cfg(test)]
impl MemberConfig {
    pub fn example(version: Version) -> Self {
        Self {
            name: "kube-etcd-0001".into(),
            version,
            spec: Spec::of_size(3),
            data_dir: "/state/data".into(),
            wal: None,
            tls_dir: Some("/state/tls/current".into()),
            peer_url: "https://[::1]:2380".into(),
            client_url: "https://[::1]:2379".into(),
            listen_peer: "[::1]:2380".parse().unwrap(),
            listen_clients: vec!["[::1]:2379".parse().unwrap()],
            listen_metrics: "[::1]:2381".parse().ok(),
            bootstrap: Bootstrap::Sealed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command_line(minor: u32, patch: u32) -> String {
        MemberConfig::example(Version::new(3, minor, patch)).args().join(" ")
    }

    #[test]
    fn a_sealed_member_can_neither_found_nor_join() {
        let alone = "--initial-cluster=kube-etcd-0001=https://[::1]:2380 --initial-cluster-state=existing";
        assert!(command_line(5, 16).ends_with(alone));
    }

    #[test]
    fn no_version_gets_a_flag_that_it_lacks() {
        assert!(!command_line(1, 8).contains("tick-advance"));
        assert!(command_line(1, 16).contains("--initial-election-tick-advance=false"));
        assert!(!command_line(2, 21).contains("metrics"));
        assert!(command_line(3, 15).contains("--listen-metrics-urls=http://[::1]:2381"));
        assert!(!command_line(3, 15).contains("pre-vote"));
        assert!(command_line(4, 16).contains("--pre-vote=true"));
    }
}
