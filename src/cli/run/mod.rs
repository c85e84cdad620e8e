//! `run`: from flags and stored state to a running agent.

mod address;
mod flags;

use std::path::Path;

use anyhow::{Result, ensure};

use self::flags::{Flags, RuntimeKind};
use super::{BadInput, logging};
use crate::agent::inputs::{self, Inputs};
use crate::agent::{Agent, Options, notify};
use crate::etcd::{Contents, DataDir};
use crate::plan::{Memory, Site};
use crate::runtime::process::ProcessRuntime;
use crate::runtime::{Binaries, Runtime, systemd};
use crate::spec;
use crate::store::StateDir;

const LAST_RUN: &str = "flags.json";

#[derive(clap::Args)]
pub struct Args {
    /// The EtcdCluster spec. It creates the cluster's spec; after that, only edits of the file count
    #[arg(long, value_name = "FILE")]
    spec: Option<std::path::PathBuf>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    logging: logging::Args,
}

pub fn run(state_dir: &Path, args: Args) -> Result<()> {
    let state = StateDir::lock(state_dir)?;
    let memory = state.load_memory()?;
    let last: Option<Flags> = state.load(LAST_RUN)?;
    let mut flags = args.flags.with_absolute_paths()?;
    if let Some(last) = last.as_ref().filter(|_| args.spec.is_none()) {
        flags = flags.or(last)?;
    }
    if let Some(last) = last.as_ref().filter(|_| memory.member.is_some()) {
        refuse_to_strand_member(last, &flags, state.path())?;
    }
    logging::start(&args.logging, flags.debug_logfile_path.as_deref())?;

    let mut inputs = Inputs {
        labels: flags.label.iter().cloned().collect(),
        taints: flags.taint.clone(),
        join: flags.join.clone(),
        ..Inputs::default()
    };
    let spec_file = args.spec.map(std::path::absolute).transpose()?;
    match spec_file.as_deref().map(spec::read_file) {
        // A node that has a cluster must start its member, whatever has become of the file.
        Some(Err(error)) if memory.cluster.is_none() => return Err(error.into()),
        Some(reading) => _ = inputs.take_file(&reading),
        None => ensure!(
            memory.cluster.is_some() || !flags.join.is_empty(),
            BadInput(format!(
                "{} holds no cluster to resume\n  fix: pass --spec FILE, or --join URL",
                state_dir.display()
            ))
        ),
    }
    let options = options(&flags, &memory, state.path())?;
    let flags = Flags {
        node_name: Some(options.node_name.clone()),
        address: Some(options.site.host.clone()),
        ..flags
    };
    if last.as_ref() != Some(&flags) {
        state.save(LAST_RUN, &flags)?;
    }

    tokio::runtime::Builder::new_current_thread().enable_all().build().map(|executor| {
        let outcome = executor.block_on(async {
            let runtime = runtime(&flags, state.path()).await?;
            let agent = Agent::start(options, state, memory, runtime, inputs)?;
            if let Some(path) = spec_file {
                tokio::spawn(inputs::follow_file(path, agent.handle.clone()));
            }
            tokio::spawn(notify::follow(agent.handle.clone()));
            agent.run().await;
            Ok(())
        });
        // A name lookup that hangs must not hold up the exit.
        executor.shutdown_background();
        outcome
    })?
}

async fn runtime(flags: &Flags, state_dir: &Path) -> Result<Box<dyn Runtime>> {
    let binaries = Binaries::new(flags.etcd_dir.clone());
    Ok(match flags.runtime() {
        RuntimeKind::Process => Box::new(ProcessRuntime::new(state_dir, binaries)),
        RuntimeKind::Systemd => systemd::open(state_dir, binaries).await?,
    })
}

fn options(flags: &Flags, memory: &Memory, state_dir: &Path) -> Result<Options> {
    let (host, ip) =
        address::resolve(flags.address.as_deref(), memory.member.as_ref().map(|own| &own.settings.site))?;
    let site = Site {
        host,
        ip,
        tls: false,
        client_port: flags.client_port.unwrap_or(2379),
        peer_port: flags.peer_port.unwrap_or(2380),
        metrics_port: flags.metrics_port.unwrap_or(2381),
        warden_port: flags.warden_port.unwrap_or(2390),
    };
    let ports = std::collections::BTreeSet::from([
        0,
        site.client_port,
        site.peer_port,
        site.metrics_port,
        site.warden_port,
    ]);
    ensure!(
        ports.len() == 5,
        BadInput("the client, peer, metrics and warden ports must differ, and none may be 0".into())
    );
    let node_name = match &flags.node_name {
        Some(name) => name.clone(),
        None => nix::unistd::gethostname()?.to_string_lossy().to_lowercase(),
    };
    let data_dir = flags.data_dir(state_dir);
    let is_text = data_dir.to_str().is_some() && state_dir.to_str().is_some();
    ensure!(is_text, BadInput("the state and data directories must have UTF-8 names".into()));
    Ok(Options {
        node_name,
        site,
        secrets_dir: flags.secrets_dir.clone().unwrap_or("/etc/etcd-warden/secrets".into()),
        data_dir,
    })
}

/// A forgotten flag must not look like a lost disk, nor start a second etcd beside the first.
fn refuse_to_strand_member(last: &Flags, now: &Flags, state_dir: &Path) -> Result<()> {
    let (old, new) = (last.runtime(), now.runtime());
    ensure!(
        old == new,
        BadInput(format!(
            "this node's member runs under --runtime {old}, not {new}\n  fix: pass --runtime {old}, or `member remove` it first"
        ))
    );
    let (old, new) = (last.data_dir(state_dir), now.data_dir(state_dir));
    let is_same =
        old == new || old.canonicalize().is_ok_and(|old| new.canonicalize().is_ok_and(|new| old == new));
    let is_vacated = DataDir(old.clone()).contents().is_ok_and(|contents| contents == Contents::Nothing);
    let (old, new) = (old.display(), new.display());
    ensure!(
        is_same || is_vacated,
        BadInput(format!(
            "this node's member has its data in {old}, not in {new}\n  fix: pass --data-dir {old}, or stop the member and move the data"
        ))
    );
    Ok(())
}
