//! Gathering the facts that `doctor` judges.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tokio::net::TcpSocket;

use super::dials::{self, Dial};
use crate::adopt::way_to_start;
use crate::agent::start::{self, Flags, RuntimeKind, Stored};
use crate::etcd::{self, DataDir, Dialer, Rbac};
use crate::model::{MemberId, Node, RunId, Site, Source, World};
use crate::node::certificates::{Copies, offer};
use crate::node::preflight::listeners;
use crate::node::{Connections, Inputs, Options};
use crate::observe::{Observation, Targets, observe_cluster};
use crate::pki::{Lifetime, TlsSet};
use crate::plan::tls::Demands;
use crate::plan::version_to_join;
use crate::problem::Problem;
use crate::runtime::static_pod::GatewayPod;
use crate::spec::{self, Version};

/// About what etcd appends to its log at a time.
const RECORD: [u8; 2300] = [0x5a; 2300];
/// The limit on timed syncs. It is low, because the disk may be a running member's.
const MAX_SYNCS: usize = 200;
const LONGEST_TRIAL: Duration = Duration::from_secs(2);

/// What only a running warden knows.
#[derive(Default)]
pub struct FromWarden {
    /// The spec that it was given, until there is a cluster.
    pub source: Option<Source>,
    /// Its `PATH`.
    pub path: Option<String>,
    /// Why its spec file or resource is not in force.
    pub problem: Option<Problem>,
}

pub struct Facts {
    pub world: World,
    /// Whether a warden is running, or why that is not known.
    pub warden: Result<bool, String>,
    pub way_to_start: String,
    /// Why the running warden's spec file or resource is not in force.
    pub spec_problem: Option<Problem>,
    pub secrets: Secrets,
    pub ports: Vec<Port>,
    pub dials: Vec<Dial>,
    /// etcd's users and roles. `None` without a quorum to ask.
    pub rbac: Option<Result<Rbac, etcd::Error>>,
    pub disk: Disk,
    /// That of `--wal-dir`.
    pub wal_disk: Option<Disk>,
    pub has_wal_with_data: bool,
    /// The quotas that the members report. The others have the spec's.
    pub quotas: BTreeMap<MemberId, u64>,
    /// The etcd that this node's member would be started on. `None` where that is an image.
    pub program: Option<Result<(PathBuf, Version), Problem>>,
}

#[derive(Default)]
pub struct Secrets {
    /// Why a warden would refuse them.
    pub fault: Option<Problem>,
    /// The node's own copy of the last good set still works.
    pub has_good_copy: bool,
    /// The lifetimes of the copy while that is good, and otherwise of the secrets.
    pub lifetimes: Vec<Lifetime>,
}

pub struct Port {
    pub address: SocketAddr,
    pub flag: &'static str,
    pub is_free: Result<bool, String>,
}

pub struct Disk {
    /// The data directory, or the nearest above it that exists.
    pub path: PathBuf,
    pub free: Result<u64, String>,
    pub is_memory: bool,
    /// The time that each sync took, fastest first.
    pub syncs: Result<Vec<Duration>, String>,
}

/// Examines the node as `run` would configure it. `warden` is `Ok(None)` if none is running.
pub async fn examine(
    state_dir: &Path,
    flags: Flags,
    spec_file: Option<&Path>,
    warden: Result<Option<FromWarden>, String>,
) -> anyhow::Result<Facts> {
    let is_running = warden.as_ref().map(Option::is_some).map_err(Clone::clone);
    let FromWarden { source, path, problem } = warden.ok().flatten().unwrap_or_default();
    let Stored { node_state, last_run, adopted } = Stored::read(state_dir)?;
    let flags = flags.with_absolute_paths()?.or(&last_run.unwrap_or_default())?.or(&adopted)?;
    let mut inputs = Inputs { source, problem, ..flags.inputs() };
    if let Some(file) = spec_file {
        inputs.take_file(&Ok(spec::read_file(file)?));
    }
    let options = start::options(&flags, &node_state, state_dir)?;

    let (name, labels, taints) = (options.node_name.clone(), inputs.labels.clone(), inputs.taints.clone());
    let node = Node { name, site: options.site.clone(), labels, taints, cordoned: false };
    let mut world = World::unobserved(node, node_state, RunId(fastrand::u64(..)));
    (world.source, world.now) = (inputs.source.clone(), Timestamp::now());
    let (posture, inputs) = (inputs.posture(&world), inputs.brought_up_to_date(&world));
    let running = world.node_state.member.as_ref().map(|own| &own.settings.site);
    Arc::make_mut(&mut world.node).site = posture.site(&options.site, running);

    let installed = Copies::in_state_dir(state_dir).load();
    let (_, in_use) = read_secrets(&world, &options, installed.clone());
    let lack = Problem::new("this node has no certificates to dial with", "mend those first");
    let connections = Connections::new(in_use.as_ref(), posture, &lack);
    connections.pool.dialer.login.look_in(&options.secrets_dir, world.specs());
    let targets = Targets::new(&world, &inputs);
    let mut observation = observe_cluster(&connections, &targets, None).await;
    observation.show(&mut world);

    Ok(Facts {
        // Again, since the cluster's spec may name other secrets than this node's.
        secrets: read_secrets(&world, &options, installed).0,
        ports: ports(&world.node.site, GatewayPod::in_dir(&flags.manifest_dir()).address()),
        dials: dials::dial_all(&world, &targets, &connections).await,
        rbac: rbac(&world, &observation, &connections, &options).await,
        quotas: quotas(&observation, &connections.pool.dialer).await,
        program: program(&world, &flags, state_dir, path.as_deref()).await,
        wal_disk: options.wal_dir.map(|dir| disk(&DataDir(dir))),
        has_wal_with_data: options.data_dir.join("member/wal").exists()
            && !DataDir(options.data_dir.clone()).wal_link().is_symlink(),
        disk: disk(&DataDir(options.data_dir)),
        spec_problem: inputs.problem,
        warden: is_running,
        way_to_start: way_to_start(state_dir, flags.runtime() == RuntimeKind::Systemd),
        world,
    })
}

/// Checks the secrets, and also returns the set to dial with.
fn read_secrets(world: &World, options: &Options, installed: Option<TlsSet>) -> (Secrets, Option<TlsSet>) {
    let (site, now) = (&world.node.site, world.now);
    if !world.needs_certificates() {
        return Default::default();
    }
    let tls = world.spec().and_then(|spec| spec.tls.as_ref());
    let version = world.node_state.member.as_ref().map(|own| own.settings.version);
    let demands = world.spec().map(|spec| Demands::of(spec, version)).unwrap_or_default();
    let read = offer::load(&options.secrets_dir, tls)
        .and_then(|offer| offer::set_from(offer, &demands, [site].into_iter(), installed.iter(), now));
    let checked = read.as_ref().map_err(Clone::clone).and_then(|set| {
        set.check_site(site, now)?;
        set.check_demands(&demands)
    });
    let copy = installed.filter(|set| set.check_site(site, now).is_ok());
    let has_good_copy = copy.is_some();
    let in_use = copy.or(read.ok());
    let lifetimes = in_use.iter().flat_map(TlsSet::lifetimes).collect();
    (Secrets { fault: checked.err().map(|error| error.0), has_good_copy, lifetimes }, in_use)
}

fn ports(site: &Site, gateway: Option<SocketAddr>) -> Vec<Port> {
    let all = listeners(site, gateway).chain([((site.ip, site.warden_port).into(), "--warden-port")]);
    all.map(|(address, flag)| Port { address, flag, is_free: is_free(address) }).collect()
}

/// Whether `address` can be bound. The socket does not listen, so it hinders no member that starts just then.
fn is_free(address: SocketAddr) -> Result<bool, String> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    match socket.and_then(|socket| socket.set_reuseaddr(true).and_then(|()| socket.bind(address))) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(false),
        Err(error) => Err(error.to_string()),
    }
}

async fn rbac(
    world: &World,
    observation: &Observation,
    connections: &Connections,
    options: &Options,
) -> Option<Result<Rbac, etcd::Error>> {
    world.cluster_view.current()?;
    connections.pool.dialer.login.look_in(&options.secrets_dir, world.specs());
    Some(observation.home_client(connections).await.ok()?.rbac().await)
}

async fn quotas(observation: &Observation, dialer: &Dialer) -> BTreeMap<MemberId, u64> {
    let asked =
        observation.routes.iter().map(async |(id, url)| Some((*id, etcd::quota(dialer, url).await.ok()??)));
    futures::future::join_all(asked).await.into_iter().flatten().collect()
}

async fn program(
    world: &World,
    flags: &Flags,
    state_dir: &Path,
    path: Option<&str>,
) -> Option<Result<(PathBuf, Version), Problem>> {
    if flags.runtime() == RuntimeKind::StaticPod {
        return None;
    }
    let mut binaries = flags.binaries(state_dir).with_path(path);
    Some(match world.node_state.member.as_ref().map(|own| own.settings.version) {
        Some(version) => binaries.nearest_to(version).await,
        None => binaries.find(version_to_join(world)).await,
    })
}

fn disk(data: &DataDir) -> Disk {
    let path = data.nearest_existing();
    Disk {
        path: path.into(),
        free: data.free_space().map_err(|error| error.to_string()),
        is_memory: statfs(path).is_ok_and(|disk| disk.filesystem_type() == TMPFS_MAGIC),
        syncs: time_syncs(path).map_err(|error| error.to_string()),
    }
}

/// Times appends and syncs like those of etcd's log, in a file with no name, which cannot be left behind.
fn time_syncs(dir: &Path) -> io::Result<Vec<Duration>> {
    let (mut file, began, mut syncs) = (tempfile::tempfile_in(dir)?, Instant::now(), Vec::new());
    // As etcd does with its log, so that no sync has to record a new length.
    file.set_len((RECORD.len() * MAX_SYNCS) as u64)?;
    file.sync_all()?;
    while syncs.is_empty() || (syncs.len() < MAX_SYNCS && began.elapsed() < LONGEST_TRIAL) {
        file.write_all(&RECORD)?;
        let written = Instant::now();
        file.sync_data()?;
        syncs.push(written.elapsed());
    }
    syncs.sort();
    Ok(syncs)
}
