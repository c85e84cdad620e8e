//! The `release` command: hands a warden's member over to a manifest or a unit that needs no warden.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::migrator::{Migrator, Record, catch_signals};
use super::observer::CommandObserver;
use super::paths::{etcd_dir, installed_certificates, kubeadms_manifest};
use super::record::{RELEASED, announce_pauses, finish, mark_released, resume, unfinished};
use super::standalone::{Place, Secrets, Standalone, placeholder};
use super::turn::take_turn;
use super::unit_order::{DROP_IN, Followers};
use super::unit_tuning::{self, UnitTuning};
use crate::agent::start::{Flags, LAST_RUN, RuntimeKind, is_migrating, options};
use crate::block_on::block_on;
use crate::etcd::MemberConfig;
use crate::fs::write_private_files;
use crate::gateway::BEFORE_RELEASE;
use crate::model::{Cluster, Posture};
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::plan::adopt::{self, Migration, Side};
use crate::problem::Problem;
use crate::runtime::static_pod::GatewayPod;
use crate::runtime::systemd::{self, Service};
use crate::runtime::{Binaries, static_pod};
use crate::store::StateDir;

/// Returns whether it changed anything, or in a dry run would.
pub fn release(state_dir: &Path, patience: Duration, dry_run: bool) -> Result<bool> {
    let state_dir = &std::path::absolute(state_dir)?;
    block_on(async {
        if is_migrating(state_dir) {
            ensure!(!dry_run, unfinished());
            if resume(&take_turn(state_dir)?.state, patience, true).await? == Some(Side::Standalone) {
                return Ok(true);
            }
        }
        if let Some(report) = StateDir::peek::<Vec<String>>(state_dir, RELEASED)? {
            say!("unchanged: {}", report.join("\n"));
            return Ok(false);
        }
        let flags = last_run(state_dir)?;
        // Check once while the warden still runs, and again on the state that it has left.
        let (_, migration) = examine(state_dir, &flags, patience).await?;
        if dry_run {
            let what = migration.map_or("this node, which has no member,".into(), |it| it.member.name);
            say!("{what} can be released (dry run)");
            return Ok(true);
        }
        let turn = take_turn(state_dir)?;
        match examine(state_dir, &flags, patience).await? {
            (_, Some(migration)) => hand_back(&turn.state, flags, migration, patience).await?,
            (observer, None) => leave(&turn.state, &flags, observer, patience).await?,
        }
        Ok(true)
    })
}

pub(super) fn last_run(state_dir: &Path) -> Result<Flags> {
    StateDir::peek(state_dir, LAST_RUN)?.with_context(|| {
        let message = format!("no warden has run on {}", state_dir.display());
        Problem::new(message, "name its directory with --state-dir")
    })
}

/// An observer that knows what this node's warden has saved.
pub(super) fn observer(state_dir: &Path, flags: &Flags) -> Result<CommandObserver> {
    let node_state = StateDir::peek_node_state(state_dir)?;
    let options = options(flags, &node_state, state_dir)?;
    let known = node_state.cluster.as_ref();
    let names = known.and_then(|known| known.desired.spec.secrets());
    // A node that can have no member may have no copy of the certificates either.
    let tls = installed_certificates(state_dir).or_else(|| TlsSet::load(&options.secrets_dir, &names?).ok());
    let site = match &node_state.member {
        Some(own) => own.settings.site.clone(),
        None => known
            .map_or(Posture::implied(tls.is_some()), |it| Posture::of(&it.desired.spec, it.transport))
            .site(&options.site, None),
    };
    CommandObserver::at(flags, state_dir, &site, node_state, None, tls.as_ref().filter(|_| site.tls))
}

/// Waits until this node may be released. Returns the migration of its member, if it has one.
async fn examine(
    state_dir: &Path,
    flags: &Flags,
    patience: Duration,
) -> Result<(CommandObserver, Option<Migration>)> {
    let mut observer = observer(state_dir, flags)?;
    let migration = adopt::release(&observer.world);
    match &migration {
        Some(migration) => _ = observer.until(patience, |world| adopt::admit(world, migration)).await?,
        None => observer.until(patience, adopt::may_leave).await?,
    }
    Ok((observer, migration))
}

/// Releases a node that has no member. The last warden to leave deletes the wardens' records from etcd.
async fn leave(
    state: &StateDir,
    flags: &Flags,
    mut observer: CommandObserver,
    patience: Duration,
) -> Result<()> {
    let is_last = |observer: &CommandObserver| {
        observer.world.node_state.cluster.is_some()
            && Cluster::current(&observer.world).is_some_and(adopt::nobody_is_left)
    };
    while is_last(&observer) && !observer.clear_records().await? {
        observer.until(patience, adopt::may_leave).await?;
    }
    let report = "released this node, which has no member";
    let gateway = GatewayPod::in_dir(&flags.manifest_dir());
    if gateway.address().is_some() {
        state.save(BEFORE_RELEASE, &observer.world.node_state)?;
    }
    mark_released(state, &[report.into()])?;
    say!("{report}");
    if let Some(address) = gateway.address() {
        let message =
            format!("the gateway stays at {address} for the API server, and learns of no new member now");
        warn([Problem::new(
            message,
            format!("list the members in --etcd-servers, and delete {}", gateway.path().display()),
        )]);
    }
    Ok(())
}

/// Releases a node that has a member, to a static pod or a systemd unit.
async fn hand_back(state: &StateDir, flags: Flags, migration: Migration, patience: Duration) -> Result<()> {
    let tls = installed_certificates(state.path()).filter(|_| migration.member.settings.site.tls);
    let mut migrator = Migrator::open(state, &flags, &migration, tls.as_ref(), patience).await?;
    // The others may be released or replaced by a tool that knows nothing of the flag.
    let config = MemberConfig { max_learners: None, ..migrator.config(&migration.member)? };
    let log = config.wal.as_ref().map(|wal| format!("its write-ahead log is in {}", wal.log().display()));
    let (standalone, tls_dir) = match flags.runtime() {
        RuntimeKind::StaticPod => draft_pod(state.path(), &flags, &migration, config, tls.as_ref())?,
        RuntimeKind::Systemd | RuntimeKind::Process => draft_unit(state.path(), &flags, config, tls.as_ref())
            .await
            .context("cannot leave a systemd unit in the warden's place")?,
    };
    announce_pauses(&migration, &standalone, GatewayPod::in_dir(&flags.manifest_dir()).address().is_some());
    let (member, data_dir) = (&migration.member, &standalone.data_dir);
    let mut report = vec![format!("released {} ({}) to {}", member.name, member.id, standalone.place)];
    let inside =
        if data_dir.starts_with(state.path()) { ", so do not delete the state directory" } else { "" };
    report.push(format!("its data is in {}{inside}", data_dir.display()));
    report.extend(log);
    if let Some((set, dir)) = tls.as_ref().zip(tls_dir) {
        report.push(format!("its certificates are in {}, and no warden renews them now:", dir.display()));
        report.extend(set.lifetimes().iter().map(|it| format!("  {:<9}  expires {}", it.name, it.not_after)));
    }
    if migration.known.desired.spec.backup.is_some() {
        report.push("scheduled backups end when the last warden leaves".into());
    }
    catch_signals()?;
    finish(state, &mut migrator, Record { migration, standalone, flags, report }).await?
}

/// Prepares the standalone manifest and its certificates. Also returns the certificates' folder.
fn draft_pod(
    state_dir: &Path,
    flags: &Flags,
    migration: &Migration,
    config: MemberConfig,
    tls: Option<&TlsSet>,
) -> Result<(Standalone, Option<PathBuf>)> {
    let manifest_dir = flags.manifest_dir();
    let manifest = kubeadms_manifest(flags);
    let fix = "move it out of the kubelet's directory";
    ensure!(
        !manifest.exists() || placeholder::is_at(&manifest),
        Problem::new(format!("{} exists", manifest.display()), fix)
    );

    // kubeadm's own folder serves again if it holds what the member runs on, so that kubeadm can renew it.
    let secret = flags.secrets_dir.as_ref().zip(migration.known.desired.spec.secrets());
    let security = config.spec.pod.security_context.as_ref();
    let is_root = security.and_then(|it| it.get("runAsUser")).is_none_or(|user| *user == 0);
    let is_current = |folder: &PathBuf| {
        let theirs = Secrets::in_kubeadm_folder(folder).load(None, &migration.member.settings.site).ok();
        theirs.zip(tls).is_some_and(|(theirs, ours)| theirs.peer == ours.peer && theirs.server == ours.server)
    };
    let kubeadm = secret.map(|(dir, names)| dir.join(names.server)).filter(|it| is_root && is_current(it));
    let copy = manifest_dir.with_file_name("pki").join(systemd::standalone_name(state_dir));
    let tls_dir = tls.map(|_| kubeadm.clone().unwrap_or(copy.clone()));

    let config = MemberConfig { tls_dir: tls_dir.clone(), ..config };
    let (pod, owner) = static_pod::standalone_pod(&config, flags.etcd_repository.clone(), kubeadm.is_some());
    if let (Some(set), None) = (tls, &kubeadm) {
        copy_certificates(set, &copy, owner)?;
    }
    let standalone = Standalone {
        place: Place::Pod { manifest, name: pod["metadata"]["name"].as_str().map(String::from) },
        parked: state_dir.join("parked/standalone.yaml"),
        // Root can use data of any owner.
        owner: if owner.0 == 0 { config.data_dir.metadata().map(|it| (it.uid(), it.gid()))? } else { owner },
        data_dir: config.data_dir,
        wal_dir: config.wal.map(|wal| wal.root),
    };
    standalone.keep_manifest(&serde_json::to_vec_pretty(&pod)?)?;
    Ok((standalone, tls_dir))
}

/// Prepares the standalone unit and its certificates. Also returns the certificates' folder.
async fn draft_unit(
    state_dir: &Path,
    flags: &Flags,
    config: MemberConfig,
    tls: Option<&TlsSet>,
) -> Result<(Standalone, Option<PathBuf>)> {
    let stem = systemd::standalone_name(state_dir);
    let (name, folder) = (format!("{stem}.service"), systemd::config_dir()?.join(stem));
    ensure!(!Service::is_running(&name).await?, "{name} is running already");
    let mut binaries = Binaries::new(etcd_dir(flags, config.version).await).with_fetched(state_dir);
    let program = binaries.for_member(config.version).await?;
    let config = MemberConfig { tls_dir: tls.map(|_| folder.join("pki")), ..config };
    let (mut text, owner) = systemd::standalone_unit(&config, &program)?;
    tls.map(|set| copy_certificates(set, &folder.join("pki"), owner)).transpose()?;
    let member_unit = systemd::member_unit_name(state_dir);
    text.extend(Followers::of(&member_unit).await?.section());
    text.push_str(&UnitTuning::kept_section(state_dir)?);
    for drop_in in Service::named(&member_unit)?.drop_ins().await? {
        if drop_in.contains("/etcd-member@")
            && ![DROP_IN, unit_tuning::DROP_IN].iter().any(|it| drop_in.ends_with(it))
        {
            warn([format!("{drop_in} does not apply to {name}; copy it to {name}.d if it should")]);
        }
    }
    let place = Place::Unit { name, text: Some(text) };
    Ok((
        Standalone {
            place,
            parked: PathBuf::new(),
            data_dir: config.data_dir,
            wal_dir: config.wal.map(|wal| wal.root),
            owner,
        },
        config.tls_dir,
    ))
}

fn copy_certificates(set: &TlsSet, folder: &Path, owner: (u32, u32)) -> Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))
        .and_then(|()| write_private_files(folder, &set.files()))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    systemd::give(folder, owner)
}
