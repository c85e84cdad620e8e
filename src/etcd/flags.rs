//! A member's command line, for each version of etcd.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::WalDir;
use crate::model::{Capability, Listener, Listeners, Mode, Modes};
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
    /// The directory with the nine TLS files, under etcd-operator's names. `None` if the member reads none.
    pub tls_dir: Option<PathBuf>,
    pub modes: Modes,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub listeners: Listeners,
    pub max_learners: Option<usize>,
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
        let Listeners { peers, clients, metrics } = &self.listeners;
        let urls = |listeners: &[Listener]| listeners.iter().map(Listener::url).collect::<Vec<_>>().join(",");
        let mut args = vec![
            format!("--name={}", self.name),
            format!("--data-dir={}", self.data_dir.display()),
            format!("--listen-peer-urls={}", urls(peers)),
            format!("--listen-client-urls={}", urls(clients)),
            format!("--initial-advertise-peer-urls={}", self.peer_urls.join(",")),
            format!("--advertise-client-urls={}", self.client_urls.join(",")),
        ];
        args.extend(self.metrics_address().map(|_| format!("--listen-metrics-urls={}", urls(metrics))));
        args.extend(self.wal.iter().map(|wal| format!("--wal-dir={}", wal.log().display())));
        args.extend(self.election_arg().map(String::from));
        let max_learners = self.max_learners.filter(|_| self.version.has(Capability::MaxLearners));
        args.extend(max_learners.map(|limit| format!("--max-learners={limit}")));
        args.extend(tls_args(self.tls_dir.as_deref().unwrap_or(Path::new("")), self.modes));
        args.extend(self.bootstrap_args());
        args
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        let mut env = spec::spelt_for(self.version, self.spec.etcd_env());
        // etcd's flag for the peers' CA also demands their certificates. Without it, Go's roots decide.
        let peer_ca = self.tls_dir.as_ref().filter(|_| self.modes.peers == Mode::ServerTls);
        env.extend(
            peer_ca.map(|dir| ("SSL_CERT_FILE".into(), dir.join("peer-ca.crt").display().to_string())),
        );
        env
    }

    /// Where the node itself can probe the member's health with no certificate.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        let plain = self.listeners.metrics.iter().filter(|it| !it.tls).map(Listener::local_address);
        plain.min_by_key(|it| !it.ip().is_loopback()).filter(|_| self.version.has(Capability::MetricsPort))
    }

    /// The member's own entries in `--initial-cluster`.
    pub fn own_entries(&self) -> Vec<String> {
        self.peer_urls.iter().map(|url| format!("{}={url}", self.name)).collect()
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
        let mut cluster = self.own_entries();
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

/// The flags that secure both ports.
pub fn tls_args(dir: &Path, modes: Modes) -> Vec<String> {
    let side = |prefix: &str, stem: &str, mode| {
        let path = dir.join(stem);
        let path = path.display();
        let shows = [format!("--{prefix}cert-file={path}.crt"), format!("--{prefix}key-file={path}.key")];
        let verifies =
            [format!("--{prefix}trusted-ca-file={path}-ca.crt"), format!("--{prefix}client-cert-auth=true")];
        match mode {
            Mode::Http => vec![],
            Mode::AutoTls | Mode::IssuedAutoTls => vec![format!("--{prefix}auto-tls=true")],
            Mode::ServerTls => shows.into(),
            Mode::HttpOrTls | Mode::MutualTls => [shows, verifies].concat(),
        }
    };
    [side("", "server", modes.clients), side("peer-", "peer", modes.peers)].concat()
}

#[cfg(test)]
impl MemberConfig {
    pub fn example(version: Version) -> Self {
        let site = crate::model::Site::new("::1".into(), "::1".parse().unwrap(), [2379, 2380, 2381, 2390]);
        let site = site.secured(true, Modes::both(Mode::MutualTls));
        Self {
            name: "kube-etcd-0001".into(),
            version,
            spec: Spec::of_size(3),
            data_dir: "/state/data".into(),
            wal: None,
            tls_dir: Some("/state/tls/current".into()),
            modes: site.modes(),
            peer_urls: site.peer_urls(),
            client_urls: site.client_urls(),
            listeners: site.listeners(),
            max_learners: None,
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
