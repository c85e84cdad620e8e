//! Checks what a manifest or a unit says against the host and the running member.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use crate::adopt::observer::CommandObserver;
use crate::adopt::standalone::{Derived, Place, Standalone};
use crate::agent::start::{Flags, address, options};
use crate::etcd::{self, Contents, DataDir, WalDir};
use crate::model::{ClusterId, MemberId, NodeState};
use crate::pki::TlsSet;
use crate::problem::Problem;
use crate::runtime::static_pod::has_locked_segment;
use crate::spec::SecretNames;

/// Checks that the data directory is in use, and by the very member that answers at this address.
pub async fn examine(
    place: &Place,
    derived: &Derived,
    flags: &Flags,
    names: &SecretNames,
    node_state: NodeState,
    state_dir: &Path,
) -> Result<(CommandObserver, MemberId, Standalone, Option<TlsSet>)> {
    let (site, host, dir) = (&derived.site, &derived.site.host, derived.data_dir.display());
    ensure!(address::is_on_this_host(site.ip), "{place} advertises {host}, which is no address of this host");
    let secrets_dir = options(flags, &node_state, state_dir)?.secrets_dir;
    let log = derived.wal.as_ref().map_or_else(|| derived.data_dir.join("member/wal"), WalDir::log);
    let contents = DataDir(derived.data_dir.clone())
        .contents_with_log(&log)
        .with_context(|| format!("cannot read {dir}"))?;
    let Contents::Member { cluster, member } = contents else {
        bail!("{dir}, the data directory that {place} names, holds no member's data");
    };
    let (cluster, id) = (ClusterId(cluster), MemberId(member));
    if let Some(known) = node_state.cluster.as_ref().filter(|known| known.id != cluster) {
        let message = format!("this node belongs to cluster {}, and {place} to cluster {cluster}", known.id);
        bail!(Problem::new(message, "pass another --state-dir"));
    }
    let data = derived.data_dir.join("member").metadata()?;
    let name = if let Place::Pod { manifest, .. } = place { manifest.file_name() } else { None };
    let standalone = Standalone {
        place: place.clone(),
        parked: state_dir.join("parked").join(name.unwrap_or_default()),
        data_dir: derived.data_dir.clone(),
        wal_dir: derived.wal.as_ref().map(|wal| wal.root.clone()),
        owner: (data.uid(), data.gid()),
    };
    ensure!(standalone.is_running()?, "no etcd is running on {dir}, the data directory that {place} names");
    // A file may have been edited since etcd read it, and name a copy of the log that has fallen behind.
    let is_in_use =
        has_locked_segment(&log).with_context(|| format!("cannot look into {}", log.display()))?;
    ensure!(is_in_use, "no etcd is writing to {}, where {place} has its log", log.display());

    let tls = derived.secrets.as_ref().map(|secrets| match TlsSet::load(&secrets_dir, names).ok() {
        // A member with less than mutual TLS has only some of the files.
        Some(given) if site.modes.is_some() => {
            Ok(given.check_site(site, Timestamp::now()).map(|()| given)?)
        }
        given => secrets.load(given.map(|set| set.operator), site),
    });
    let tls = tls.transpose()?;
    let observer = CommandObserver::at(flags, state_dir, site, node_state, Some(cluster), tls.as_ref())?;
    let url = site.client_url();
    if let Err(etcd::Error::Denied(problem)) = observer.try_reading(&url).await {
        bail!(problem.within("etcd refuses this node's requests"));
    }
    let own = observer.ask(&url).await.with_context(|| format!("the member does not answer at {url}"))?;
    ensure!(
        (own.cluster, own.member) == (cluster.0, id.0),
        "{dir} holds member {id} of cluster {cluster}, but {url} is member {:x} of cluster {:x}",
        own.member,
        own.cluster
    );
    observer.try_reading(&url).await.context("its keys cannot be read")?;
    if let Some(wanted) = derived.spec.version.filter(|wanted| !wanted.accepts(own.version)) {
        bail!("{place} names etcd {wanted}, but the member runs {}", own.version);
    }
    for url in &flags.join {
        let theirs = match observer.ask(url).await {
            // The list may have every master, with a member or not.
            Err(etcd::Error::ConnectionRefused) => continue,
            answer => answer.with_context(|| format!("{url}, of --join, does not answer"))?.cluster,
        };
        if theirs != cluster.0 {
            bail!("{place} is a member of cluster {cluster}, and {url}, of --join, of cluster {theirs:x}");
        }
    }
    if !derived.has_metrics {
        TcpListener::bind(site.metrics_address()).with_context(|| {
            format!("port {} is not free for the member's metrics; pass --metrics-port", site.metrics_port)
        })?;
    }
    Ok((observer, id, standalone, tls))
}
