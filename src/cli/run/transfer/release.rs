//! `release`: from a warden's member to a manifest or a unit that needs no warden.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::order::{self, Followers};
use super::turn::take_turn;
use super::{
    ADOPTED, Patience, RECORD, RELEASED, Record, announce_pauses, etcd_dir, finish, forget, lookout, mover,
    outlast_signals, resume,
};
use crate::agent::transfer::{Lookout, installed_certificates};
use crate::cli::run::flags::{Flags, RuntimeKind};
use crate::cli::run::{LAST_RUN, options};
use crate::cli::warn;
use crate::etcd::MemberConfig;
use crate::executor::block_on;
use crate::pki::TlsSet;
use crate::plan::transfer::{self, Side, Transfer};
use crate::plan::{Memory, Scene, Site};
use crate::runtime::{Binaries, static_pod, systemd};
use crate::standalone::{self, Place, Secrets, Standalone};
use crate::store::{StateDir, write_private_files};

pub fn release(state_dir: &Path, Patience { timeout }: &Patience) -> Result<()> {
    let (state_dir, patience) = (&std::path::absolute(state_dir)?, *timeout);
    block_on(async {
        if state_dir.join(RECORD).exists()
            && resume(&take_turn(state_dir)?.state, patience, true).await? == Some(Side::Standalone)
        {
            return Ok(());
        }
        if let Some(report) = StateDir::peek::<Vec<String>>(state_dir, RELEASED)? {
            say!("unchanged: {}", report.join("\n"));
            return Ok(());
        }
        let flags: Flags = StateDir::peek(state_dir, LAST_RUN)?.with_context(|| {
            format!(
                "no warden has run on {}\n  fix: name its directory with --state-dir",
                state_dir.display()
            )
        })?;
        // Once while the warden still runs, and again on what it has left.
        examine(state_dir, &flags, patience).await?;
        let turn = take_turn(state_dir)?;
        match examine(state_dir, &flags, patience).await? {
            (_, Some(transfer)) => hand_back(&turn.state, flags, transfer, patience).await,
            (lookout, None) => leave(&turn.state, lookout, patience).await,
        }
    })
}

async fn examine(state_dir: &Path, flags: &Flags, patience: Duration) -> Result<(Lookout, Option<Transfer>)> {
    let memory = StateDir::peek_memory(state_dir)?;
    let options = options(flags, &memory, state_dir)?;
    let names = memory.cluster.as_ref().and_then(|known| known.desired.spec.secrets());
    // A node that can have no member may have no copy either.
    let tls = installed_certificates(state_dir).or_else(|| TlsSet::load(&options.secrets_dir, &names?).ok());
    let site = memory
        .member
        .as_ref()
        .map_or(Site { tls: tls.is_some(), ..options.site }, |own| own.settings.site.clone());
    let mut lookout = lookout(flags, &site, memory, None, tls.as_ref())?;
    let transfer = transfer::release(&lookout.world);
    match &transfer {
        Some(transfer) => _ = lookout.until(patience, |world| transfer::admit(world, transfer)).await?,
        None => lookout.until(patience, transfer::may_leave).await?,
    }
    Ok((lookout, transfer))
}

async fn leave(state: &StateDir, mut lookout: Lookout, patience: Duration) -> Result<()> {
    let is_last = |lookout: &Lookout| {
        lookout.world.memory.cluster.is_some()
            && Scene::current(&lookout.world).is_some_and(transfer::nobody_is_left)
    };
    while is_last(&lookout) && !lookout.clear_records().await? {
        lookout.until(patience, transfer::may_leave).await?;
    }
    let report = ["released this node, which has no member".to_owned()];
    conclude(state, &report)?;
    say!("{}", report.join("\n"));
    Ok(())
}

/// The mark goes first, so that no warden finds a node that merely has no memory.
pub fn conclude(state: &StateDir, report: &[String]) -> Result<()> {
    state.save(RELEASED, &report.to_vec())?;
    state.save_memory(&Memory::default())?;
    forget(state, ADOPTED)
}

async fn hand_back(state: &StateDir, flags: Flags, transfer: Transfer, patience: Duration) -> Result<()> {
    let tls = installed_certificates(state.path()).filter(|_| transfer.member.settings.site.tls);
    let mut mover = mover(state, &flags, &transfer, tls.as_ref(), patience).await?;
    let config = mover.config(&transfer.member);
    let (standalone, tls_dir) = match flags.runtime() {
        RuntimeKind::StaticPod => draft_pod(state.path(), &flags, &transfer, config, tls.as_ref())?,
        RuntimeKind::Systemd | RuntimeKind::Process => draft_unit(state.path(), &flags, config, tls.as_ref())
            .await
            .context("cannot leave a systemd unit in the warden's place")?,
    };
    announce_pauses(&transfer, &standalone);
    let (member, data_dir) = (&transfer.member, &standalone.data_dir);
    let mut report = vec![format!("released {} ({}) to {}", member.name, member.id, standalone.place)];
    let inside =
        if data_dir.starts_with(state.path()) { ", so do not delete the state directory" } else { "" };
    report.push(format!("its data is in {}{inside}", data_dir.display()));
    if let Some((set, dir)) = tls.as_ref().zip(tls_dir) {
        report.push(format!("its certificates are in {}, and no warden renews them now:", dir.display()));
        report.extend(set.lifetimes().iter().map(|it| format!("  {:<9}  expires {}", it.name, it.not_after)));
    }
    if transfer.known.desired.spec.backup.is_some() {
        report.push("scheduled backups end when the last warden leaves".into());
    }
    outlast_signals()?;
    finish(state, &mut mover, Record { transfer, standalone, flags, report })
        .await?
        .map_err(|why| anyhow!(why))
}

fn draft_pod(
    state_dir: &Path,
    flags: &Flags,
    transfer: &Transfer,
    config: MemberConfig,
    tls: Option<&TlsSet>,
) -> Result<(Standalone, Option<PathBuf>)> {
    let manifest_dir = flags.manifest_dir();
    let manifest = manifest_dir.join("etcd.yaml");
    ensure!(
        !manifest.exists(),
        "{} exists\n  fix: move it out of the kubelet's directory",
        manifest.display()
    );

    // kubeadm's own folder serves again if it holds what the member runs on, so that kubeadm can renew it.
    let secret = flags.secrets_dir.as_ref().zip(transfer.known.desired.spec.secrets());
    let is_current = |folder: &PathBuf| {
        let theirs = Secrets::in_kubeadm_folder(folder).load(None, &transfer.member.settings.site.host).ok();
        let is_root = config
            .spec
            .pod
            .security_context
            .as_ref()
            .is_none_or(|it| it.get("runAsUser").is_none_or(|user| *user == 0));
        is_root
            && theirs
                .zip(tls)
                .is_some_and(|(theirs, ours)| (&theirs.peer, &theirs.server) == (&ours.peer, &ours.server))
    };
    let kubeadm = secret.map(|(dir, names)| dir.join(names.server)).filter(is_current);
    let copy = manifest_dir.with_file_name("pki").join(systemd::standalone_name(state_dir));
    let tls_dir = tls.map(|_| kubeadm.clone().unwrap_or(copy.clone()));

    let config = MemberConfig { tls_dir: tls_dir.clone(), ..config };
    let (pod, owner) = static_pod::standalone_pod(&config, flags.etcd_repository.clone(), kubeadm.is_some());
    tls.filter(|_| kubeadm.is_none()).map(|set| copy_certificates(set, &copy, owner)).transpose()?;
    let parked = state_dir.join("parked/standalone.yaml");
    let standalone = Standalone {
        place: Place::Pod { manifest, name: pod["metadata"]["name"].as_str().map(String::from) },
        parked,
        data_dir: config.data_dir,
        owner,
    };
    standalone.keep_manifest(&serde_json::to_vec_pretty(&pod)?)?;
    Ok((standalone, tls_dir))
}

async fn draft_unit(
    state_dir: &Path,
    flags: &Flags,
    config: MemberConfig,
    tls: Option<&TlsSet>,
) -> Result<(Standalone, Option<PathBuf>)> {
    let stem = systemd::standalone_name(state_dir);
    let (name, folder) = (format!("{stem}.service"), systemd::config_dir()?.join(stem));
    ensure!(!standalone::is_active(&name).await, "{name} is running already");
    let program = Binaries::new(etcd_dir(flags, config.version).await).for_member(config.version).await?;
    let config = MemberConfig { tls_dir: tls.map(|_| folder.join("pki")), ..config };
    let (mut text, owner) = systemd::standalone_unit(&config, &program)?;
    tls.map(|set| copy_certificates(set, &folder.join("pki"), owner)).transpose()?;
    let member_unit = systemd::member_unit_name(state_dir);
    text.extend(Followers::of(&member_unit).await?.section());
    for drop_in in standalone::property(&member_unit, "DropInPaths").await?.split_whitespace() {
        if drop_in.contains("/etcd-member@") && !drop_in.ends_with(order::DROP_IN) {
            warn(&[format!("{drop_in} does not apply to {name}; copy it to {name}.d if it should")]);
        }
    }
    let place = Place::Unit { name, text: Some(text) };
    Ok((Standalone { place, parked: PathBuf::new(), data_dir: config.data_dir, owner }, config.tls_dir))
}

fn copy_certificates(set: &TlsSet, folder: &Path, owner: (u32, u32)) -> Result<()> {
    let write = || {
        fs::create_dir_all(folder.parent().unwrap_or(folder))?;
        write_private_files(folder, &set.files())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))?;
    systemd::give(folder, owner)
}
