//! The actions on this node's member and its data.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::monitor::ProcessMonitor;
use crate::JOURNAL;
use crate::etcd::{Bootstrap, Contents, DataDir, Error, MemberConfig, Pool, auto_tls, exit_reason};
use crate::fs::create_private_dir;
use crate::model::{
    ClusterId, Endpoint, Entry, Launch, Listener, Listeners, Mode, OwnMember, Settings, Site,
};
use crate::runtime::{Liveness, Runtime};

/// How long a one-off run may take to answer. It opens the whole database first.
const ONE_OFF_LIMIT: Duration = Duration::from_mins(10);

pub struct Host {
    pub runtime: Box<dyn Runtime>,
    pub data: DataDir,
    /// `--wal-dir`.
    pub wal_dir: Option<PathBuf>,
    pub monitor: ProcessMonitor,
    pub tls_dir: PathBuf,
}

impl Host {
    /// The configuration of an etcd whose log is with its data, as that of a draft is.
    pub fn config(&self, name: &str, settings: &Settings, bootstrap: Bootstrap) -> MemberConfig {
        let Settings { site, version, .. } = settings.clone();
        MemberConfig {
            name: name.into(),
            version,
            spec: settings.as_spec(),
            data_dir: self.data.0.clone(),
            wal: None,
            tls_dir: site.modes().reads_secrets().then(|| self.tls_dir.clone()),
            modes: site.modes(),
            peer_urls: site.peer_urls(),
            client_urls: site.client_urls(),
            listeners: site.listeners(),
            max_learners: settings.max_learners,
            bootstrap,
        }
    }

    /// The configuration of this node's member.
    pub fn member_config(&self, own: &OwnMember, bootstrap: Bootstrap) -> Result<MemberConfig> {
        Ok(MemberConfig { wal: self.own_wal()?, ..self.config(&own.name, &own.settings, bootstrap) })
    }

    /// Creates the member's directories, and gives it access to them and to its certificates.
    fn prepare(&self, config: &MemberConfig) -> Result<()> {
        match config.modes.peers {
            Mode::IssuedAutoTls => auto_tls::lend_peer_certificate(&self.data.0, &self.tls_dir)
                .with_context(|| format!("cannot write to {}/fixtures", self.data.0.display()))?,
            // A leftover is no reason to keep the member down.
            Mode::MutualTls => _ = auto_tls::forget_peer_certificate(&self.data.0),
            Mode::AutoTls if auto_tls::has_lent_certificate(&self.data.0, &self.tls_dir) => {
                _ = auto_tls::forget_peer_certificate(&self.data.0)
            }
            _ => {}
        }
        for dir in config.wal.iter().map(|wal| &wal.root).chain([&self.data.0]) {
            create_private_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
            self.runtime.grant(dir, &config.spec)?;
        }
        let copies = config.tls_dir.as_deref().and_then(Path::parent);
        copies.map_or(Ok(()), |copies| self.runtime.grant(copies, &config.spec))
    }

    fn prepare_launch(&self, own: &OwnMember, launch: &Launch) -> Result<MemberConfig> {
        let bootstrap = match launch {
            Launch::Resume | Launch::Restart => Bootstrap::Sealed,
            Launch::Empty(members) => {
                let named = self.data.await_wal_in(self.wal_dir.as_deref());
                named.with_context(|| format!("cannot write to {}", self.data.0.display()))?;
                Bootstrap::Join(others(own, members))
            }
        };
        let mut config = self.member_config(own, bootstrap)?;
        // etcd joins only with the peer URLs that it was added with. It gets the others as a voter.
        if let Launch::Empty(members) = launch
            && let Some(listed) =
                members.iter().find(|it| it.id == own.id && it.listens_at(&config.peer_urls[0]))
        {
            config.peer_urls.clone_from(&listed.peer_urls);
        }
        self.prepare(&config).map(|()| config)
    }

    pub async fn launch(&mut self, own: &OwnMember, launch: &Launch) -> Result<()> {
        let started = match (self.prepare_launch(own, launch), launch) {
            (Err(error), _) => Err(error),
            (Ok(config), Launch::Restart) => {
                tracing::info!(target: JOURNAL, "stopping this node's member, to start it on etcd {}", config.version);
                self.runtime.restart(&config).await
            }
            (Ok(config), _) => self.runtime.start(&config).await,
        };
        let is_learner = |entry: &Arc<Entry>| entry.id == own.id && !entry.is_voter();
        let is_new_learner = matches!(launch, Launch::Empty(members) if members.iter().any(is_learner));
        self.monitor.launched(is_new_learner, started.as_ref().err());
        self.monitor.was_restarted |= *launch == Launch::Restart && started.is_ok();
        started
    }

    /// Stores a configuration with which the member can never start from an empty directory.
    pub async fn seal(&mut self, own: &OwnMember) -> Result<()> {
        self.runtime.seal(&self.member_config(own, Bootstrap::Sealed)?).await
    }

    /// Stops the member for good, and sets its data aside if a name is given for it.
    /// `holder` is the cluster whose quorum has just answered.
    pub async fn retire(&mut self, set_aside_as: Option<&str>, holder: Option<ClusterId>) -> Result<()> {
        self.runtime.stop().await?;
        if let Some(name) = set_aside_as {
            self.set_aside(name)?;
        }
        holder.into_iter().for_each(|cluster| self.prune(cluster));
        self.monitor.retired();
        Ok(())
    }

    pub fn set_aside(&self, name: &str) -> Result<()> {
        let data = &self.data;
        let place =
            data.set_aside(name).with_context(|| format!("cannot move {} aside", data.0.display()))?;
        tracing::info!(target: JOURNAL, "the data of {name} is kept in {}", place.display());
        Ok(())
    }

    /// Deletes old data of former members, whose writes `cluster` holds.
    /// A failure holds nothing up. The next retirement tries again.
    fn prune(&self, cluster: ClusterId) {
        let (data, wal_dir) = (&self.data, self.wal_dir.as_deref());
        let logs = || wal_dir.map_or(Ok(vec![]), |root| data.prune_unlinked_wals(root, cluster.0));
        match data.prune_retired(cluster.0, wal_dir).and_then(|retired| Ok([retired, logs()?].concat())) {
            Ok(pruned) => pruned.iter().for_each(|place| {
                tracing::info!(target: JOURNAL, "deleted {}, whose writes the cluster holds", place.display());
            }),
            Err(error) => tracing::warn!("cannot prune the data of former members: {error}"),
        }
    }

    /// Creates the data of a new cluster of one member.
    /// The data is made beside its place and then moved in, so that an interrupted founding leaves none.
    pub async fn found(&mut self, name: &str, settings: &Settings, pool: &Pool) -> Result<()> {
        self.runtime.stop().await?;
        let draft = DataDir(self.data.0.join("founding"));
        if draft.0.exists() {
            std::fs::remove_dir_all(&draft.0)?;
        }
        draft.create().with_context(|| format!("cannot create {}", draft.0.display()))?;
        // etcd derives the cluster ID from the addresses and the token alone.
        let token = format!("{:032x}", fastrand::u128(..));
        let config = self.config(name, settings, Bootstrap::Found { token });
        self.run_once(MemberConfig { data_dir: draft.0.clone(), ..config }, &settings.site, pool).await?;
        let has_data = matches!(draft.contents()?, Contents::Member { .. });
        ensure!(has_data, "etcd left no data in {}", draft.0.display());
        Self::place_wal(&draft, self.wal_dir.as_deref());
        self.data.take_data_from(&draft)?;
        Ok(std::fs::remove_dir_all(&draft.0)?)
    }

    /// Rewrites the member's data so that it is the only member, by a one-off run.
    pub async fn force_alone(&mut self, own: &OwnMember, pool: &Pool) -> Result<()> {
        self.runtime.stop().await?;
        self.run_once(self.member_config(own, Bootstrap::ForceAlone)?, &own.settings.site, pool).await
    }

    /// Runs etcd until it has quorum, on ports that no client or peer knows.
    async fn run_once(&mut self, config: MemberConfig, site: &Site, pool: &Pool) -> Result<()> {
        let (config, url) = on_private_ports(config, site)?;
        self.prepare(&config)?;
        self.runtime.start_once(&config).await?;
        let outcome = self.await_quorum(&url, pool).await;
        self.runtime.stop().await?;
        self.monitor = ProcessMonitor::default();
        outcome
    }

    async fn await_quorum(&mut self, url: &str, pool: &Pool) -> Result<()> {
        let began = Instant::now();
        while let Err(error) = pool.call(url, async |client| client.quorum_read().await).await {
            // etcd checks a permission or a password only after it has heard from a quorum.
            if matches!(error, Error::Denied(_)) {
                break;
            }
            if let Ok(Liveness::Down(status)) = self.runtime.inspect().await {
                let reason = exit_reason(&self.runtime.log_tail().await).or(status);
                bail!("etcd exited: {}", reason.unwrap_or_default());
            }
            ensure!(began.elapsed() < ONE_OFF_LIMIT, "etcd did not become ready: {error}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

/// The same member on ports that no client or peer knows, with the URL at which it then serves.
pub fn on_private_ports(config: MemberConfig, site: &Site) -> Result<(MemberConfig, String)> {
    let (client, peer) = (TcpListener::bind((site.ip, 0))?, TcpListener::bind((site.ip, 0))?);
    let client = Listener { address: client.local_addr()?, tls: config.modes.clients_listen_with_tls() };
    let peer = Listener { address: peer.local_addr()?, tls: config.modes.peers_listen_with_tls() };
    let url = Endpoint::at(&site.host, client.address.port()).url(client.tls);
    let listeners = Listeners { peers: vec![peer], clients: vec![client], metrics: vec![] };
    Ok((MemberConfig { listeners, ..config }, url))
}

/// The other members' names and peer URLs for `--initial-cluster`, with their IDs as the names.
/// etcd compares only the URLs, and wants the names distinct, which the real ones need not be.
fn others(own: &OwnMember, members: &[Arc<Entry>]) -> Vec<(String, String)> {
    let others = members.iter().filter(|member| member.id != own.id);
    others.flat_map(|it| it.peer_urls.iter().map(|url| (it.id.to_string(), url.clone()))).collect()
}
