//! Boot members: plain etcd processes, as an installer would start them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Lab;
use super::common::{NODES, locked, until_ok};
use crate::block_on::block_on;
use crate::etcd::Client;
use crate::fs::write_private_files;
use crate::model::Modes;

impl Lab {
    /// Starts a boot member for each name, up to three. Returns once they have quorum.
    pub fn start_boot(&self, names: &[&str]) -> Result<()> {
        let url = |host, port| format!("{}://{}:{port}", self.scheme(), self.common.address(host));
        let member = |(name, host)| (name, url(host, 12379), url(host, 12380));
        let members: Vec<_> = names.iter().copied().zip(NODES + 1..).map(member).collect();
        let cluster: Vec<_> = members.iter().map(|(name, _, peer)| format!("{name}={peer}")).collect();
        let tls = self
            .plain_tls_dir()?
            .map(|dir| crate::etcd::tls_args(&dir, Modes::of(&self.cluster.spec)))
            .unwrap_or_default();
        for (name, client, peer) in &members {
            let mut etcd = Command::new(&self.etcd);
            let data_dir = self.dir().join(format!("{name}.etcd"));
            etcd.env_clear().args(["--name", name, "--data-dir"]).arg(data_dir);
            etcd.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
            etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            etcd.args(["--initial-cluster", &cluster.join(",")]).args(&tls);
            let process = self.common.spawn(&mut etcd, &format!("{name}.log"))?;
            locked(&self.boot_processes).push(process);
        }
        let urls = self.boot_urls.get_or_init(|| members.into_iter().map(|(_, client, _)| client).collect());
        let dialer = self.dialer()?;
        urls.iter().try_for_each(|url| {
            until_ok("the boot member", || {
                block_on(async { Ok(Client::new(&dialer, url).await?.quorum_read().await?) })
            })
        })
    }

    /// The secrets in one folder, for an etcd that has no warden.
    pub fn plain_tls_dir(&self) -> Result<Option<PathBuf>> {
        let Some(set) = self.secrets()? else { return Ok(None) };
        let dir = self.dir().join("boot-tls");
        if !dir.exists() {
            write_private_files(&dir, &set.files())?;
        }
        Ok(Some(dir))
    }

    pub fn kill_boot(&self) -> Result<()> {
        for mut process in locked(&self.boot_processes).drain(..) {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }
}
