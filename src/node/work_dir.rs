//! A work directory, and running etcd's programs to their end in it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::host::on_private_ports;
use crate::etcd::{Client, Dialer, Error, MemberConfig};
use crate::model::Site;
use crate::runtime::one_off::{Job, OneOff, OneOffRunner};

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
    pub async fn run_tool(&mut self, args: Vec<String>, is_done: fn(&str, &Path) -> bool) -> Result<String> {
        let (version, spec) = (self.config.version, self.config.spec.clone().into());
        let mut job = self.one_off.begin(&self.dir, OneOff::Tool { version, spec, args, is_done }).await?;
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
    pub async fn serve(&mut self, data_dir: &str) -> Result<(Box<dyn Job>, Client)> {
        let config = MemberConfig { data_dir: data_dir.into(), ..self.config.clone() };
        let (mut config, url) = on_private_ports(config, &self.site)?;
        // A database that has outgrown its quota must still take the new records.
        let size = self.dir.join(data_dir).join("member/snap/db").metadata()?.len();
        config.spec.pod = config.spec.pod.with_quota(size.saturating_add(1 << 30));

        let client = Client::new(&self.dialer, &url).await?;
        let mut job = self.one_off.begin(&self.dir, OneOff::Etcd(config.into())).await?;
        let began = Instant::now();
        while let Err(error) = client.quorum_read().await {
            if job.outcome()?.is_some() {
                bail!("etcd has stopped itself");
            }
            let is_hopeless = matches!(error, Error::Certificate(_) | Error::Denied(_))
                || (self.site.tls && !self.dialer.has_identity());
            ensure!(began.elapsed() < LIMIT && !is_hopeless, "etcd does not serve the warden: {error}");
            tokio::time::sleep(POLL).await;
        }
        Ok((job, client))
    }
}
