//! A work directory, and running etcd's programs to their end in it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::host::on_private_ports;
use crate::etcd::{Bootstrap, Client, Dialer, Error, MemberConfig};
use crate::model::Site;
use crate::problem::Problem;
use crate::runtime::one_off::{Job, OneOffRunner, begin_tool};

const POLL: Duration = Duration::from_millis(100);
/// How long one program may take to get through a whole database.
const LIMIT: Duration = Duration::from_mins(30);

/// The directory in which a new epoch's data is prepared, and the means to run etcd there.
pub struct WorkDir {
    pub dir: PathBuf,
    pub one_off: Box<dyn OneOffRunner>,
    pub dialer: Dialer,
    pub site: Site,
    /// The configuration of the new epoch's first member.
    pub config: MemberConfig,
}

impl WorkDir {
    /// Runs etcd's snapshot tool to its end, and returns its output.
    pub async fn run_tool(&mut self, tool: &Path, args: Vec<String>) -> Result<String> {
        let mut job = begin_tool(tool, args, &self.dir)?;
        let began = Instant::now();
        loop {
            if let Some(output) = job.outcome()? {
                return job.stop().await.map(|()| output);
            }
            ensure!(began.elapsed() < LIMIT, "etcd's snapshot tool has not finished");
            tokio::time::sleep(POLL).await;
        }
    }

    /// Runs etcd on `data_dir` until it has quorum, on ports that no client or peer knows.
    pub async fn serve(&mut self, data_dir: &str, bootstrap: Bootstrap) -> Result<(Box<dyn Job>, Client)> {
        let config = MemberConfig { data_dir: data_dir.into(), bootstrap, ..self.config.clone() };
        let (mut config, url) = on_private_ports(config, &self.site)?;
        // A database that has outgrown its quota must still take the new records.
        let size = self.dir.join(data_dir).join("member/snap/db").metadata()?.len();
        config.spec.pod = config.spec.pod.with_quota(size.saturating_add(1 << 30));
        // What the database holds is in no entry of a new log. Only a raft snapshot makes joiners fetch it.
        if matches!(config.bootstrap, Bootstrap::Found { .. }) {
            config.spec.pod = config.spec.pod.with_variable("ETCD_SNAPSHOT_COUNT", 1);
        }

        let client = Client::new(&self.dialer, &url).await?;
        let mut job = self.one_off.begin(&self.dir, config).await?;
        let began = Instant::now();
        while let Err(error) = client.quorum_read().await {
            ensure!(job.outcome()?.is_none(), "etcd has stopped itself");
            if let Error::Denied(Problem { message, .. }) = &error {
                let fix = format!("{}; any that the data knows will do", self.dialer.login.how_to_supply());
                let message =
                    format!("the data has its own users and passwords, and refuses this node: {message}");
                bail!(Problem::new(message, fix));
            }
            let is_hopeless = matches!(error, Error::Certificate(_))
                || (url.starts_with("https:") && !self.dialer.has_identity());
            ensure!(began.elapsed() < LIMIT && !is_hopeless, "etcd does not serve the warden: {error}");
            tokio::time::sleep(POLL).await;
        }
        Ok((job, client))
    }
}
