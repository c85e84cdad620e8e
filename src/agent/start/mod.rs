//! Starting a warden from its flags and its stored state.

pub mod address;
mod flags;
mod kube;
pub mod site;
mod stored;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use self::flags::{Flags, RuntimeKind};
pub use self::stored::{ADOPTED, LAST_RUN, MIGRATION, Stored, is_migrating};
use super::notify;
use super::warden::Warden;
use crate::model::NodeState;
use crate::node::{Inputs, Options};
use crate::problem::BadInput;
use crate::runtime::process::ProcessRuntime;
use crate::runtime::static_pod::{self, StaticPodRuntime, host_binary};
use crate::runtime::{Runtime, systemd};
use crate::spec;
use crate::store::StateDir;

/// If this is PID 1, makes SIGTERM and SIGINT end the process for as long as the returned flag is set.
/// The first process of a container ignores a signal that it has no handler for, and a warden may wait long
/// before its agent starts: on a released node, or for its Node.
pub fn exit_on_signals_as_process_one() -> Result<Arc<AtomicBool>> {
    let is_starting = Arc::new(AtomicBool::new(true));
    if std::process::id() == 1 {
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_shutdown(signal, 0, is_starting.clone())?;
        }
    }
    Ok(is_starting)
}

pub async fn supervise(
    state: StateDir,
    node_state: NodeState,
    mut flags: Flags,
    spec_file: Option<PathBuf>,
    is_adopted: bool,
    is_starting: &AtomicBool,
) -> Result<()> {
    let link = kube::Link::open(&flags, &node_state, state.path(), is_adopted).await?;
    let inputs = match &link {
        Some(link) => link.inputs(),
        None => inputs_from_flags(&flags, spec_file.as_deref(), &node_state, state.path())?,
    };
    flags.address = flags.address.or_else(|| Some(link.as_ref()?.address()?.to_string()));
    let options = options(&flags, &node_state, state.path())?;
    flags.node_name = Some(options.node_name.clone());
    flags.address = Some(options.site.host.clone());
    let may_write = node_state.too_new.is_none();
    if may_write && state.load(LAST_RUN)?.as_ref() != Some(&flags) {
        // The last flags may be all that tells whose disk this is.
        state.save_provenance(&node_state)?;
        state.save(LAST_RUN, &flags)?;
    }
    if may_write && flags.runtime() == RuntimeKind::StaticPod {
        let state_dir = state.path().to_owned();
        tokio::task::spawn_blocking(move || host_binary::install(&state_dir));
    }

    let listener = SocketAddr::new(options.site.ip, options.site.warden_port);
    let runtime = runtime(&flags, state.path()).await?;
    is_starting.store(false, Ordering::SeqCst);
    let (handle, running) = Warden::start(options, state, node_state, runtime, inputs)?;
    if let Some(link) = link {
        tokio::spawn(link.serve(handle.clone(), listener));
    }
    tokio::spawn(notify::follow(handle));
    running.await;
    Ok(())
}

fn inputs_from_flags(
    flags: &Flags,
    spec_file: Option<&Path>,
    node_state: &NodeState,
    state_dir: &Path,
) -> Result<Inputs> {
    // A pipe gives its contents once.
    let file = spec_file.filter(|path| path.is_file() || !path.exists()).map(Path::to_owned);
    let mut inputs = Inputs { file, ..flags.inputs() };
    let may_have_cluster = node_state.cluster.is_some() || node_state.too_new.is_some();
    match spec_file.map(spec::read_form_of_file) {
        // A node that has a cluster must start its member, whatever has become of the file.
        Some(Err(error)) if !may_have_cluster => return Err(error.into()),
        Some(reading) => _ = inputs.take_file(&reading),
        None if may_have_cluster || !flags.join.is_empty() => {}
        None => bail!(BadInput::new(
            format!("{} holds no cluster to resume", state_dir.display()),
            "pass --spec FILE, --kube NAMESPACE/NAME, or --join URL"
        )),
    }
    Ok(inputs)
}

pub async fn runtime(flags: &Flags, state_dir: &Path) -> Result<Box<dyn Runtime>> {
    let binaries = flags.binaries(state_dir);
    Ok(match flags.runtime() {
        RuntimeKind::Process => Box::new(ProcessRuntime::new(state_dir, binaries)),
        RuntimeKind::Systemd => systemd::open(state_dir, binaries).await?,
        RuntimeKind::StaticPod => {
            let options = static_pod::Options {
                manifest_dir: flags.manifest_dir(),
                data_dir: flags.data_dir(state_dir),
                wal_dir: flags.wal_dir.clone(),
                namespace: flags.kube.as_ref().map_or("kube-system", |target| &target.namespace).into(),
                repository: flags.etcd_repository.clone(),
            };
            Box::new(StaticPodRuntime::open(state_dir, options).await?)
        }
    })
}

pub fn options(flags: &Flags, node_state: &NodeState, state_dir: &Path) -> Result<Options> {
    let site = site::from_flags(flags, node_state.member.as_ref().map(|own| &own.settings.site))?;
    let secrets_dir = flags.secrets_in_use(state_dir);
    let data_dir = flags.data_dir(state_dir);
    let is_text = data_dir.to_str().is_some() && state_dir.to_str().is_some();
    ensure!(is_text, BadInput("the state and data directories must have UTF-8 names".into()));
    let etcd_source = flags.etcd_source.as_deref().map(str::parse).transpose();
    let etcd_source = etcd_source.map_err(|why| BadInput(format!("--etcd-source {why}")))?;
    let etcd_sha256sums = flags.etcd_sha256sums.clone();
    let wal_dir = flags.wal_dir.clone();
    wal_dir.iter().try_for_each(|wal_dir| check_wal_dir(wal_dir, &data_dir, state_dir))?;
    Ok(Options {
        node_name: flags.node_name()?,
        site,
        secrets_dir,
        data_dir,
        wal_dir,
        etcd_source,
        etcd_sha256sums,
    })
}

fn check_wal_dir(wal_dir: &Path, data_dir: &Path, state_dir: &Path) -> Result<()> {
    let is_moved = |folder: &&str| wal_dir.starts_with(data_dir.join(folder));
    let why = match ["member", "retired", "rebuild", "founding", "incoming"].into_iter().find(is_moved) {
        _ if wal_dir.to_str().is_none() => "has no UTF-8 name".into(),
        _ if state_dir.starts_with(wal_dir) => {
            "holds the state directory, which the member must not own".into()
        }
        Some(folder) => format!("is in {}, which a warden moves or deletes", data_dir.join(folder).display()),
        None => return Ok(()),
    };
    bail!(BadInput::new(
        format!("--wal-dir {} {why}", wal_dir.display()),
        "give the log a directory of its own"
    ))
}
