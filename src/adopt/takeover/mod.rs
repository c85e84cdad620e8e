//! The `adopt` command: takes over the etcd that a manifest or a unit runs.

mod distributions;
mod examine;
mod node_flags;
mod summary;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;

use self::examine::examine;
use self::summary::{is_among, one_line, report, require_consent, summary};
use super::args::Args;
use super::gateway;
use super::migrator::{Migrator, Record, catch_signals};
use super::paths::kubeadms_manifest;
use super::record::{
    announce_pauses, document, finish, leave_placeholder, resume, unfinished, write_spec_and_secrets,
};
use super::standalone::{self, Place, placeholder};
use super::turn::take_turn;
use super::unit_order::Followers;
use crate::agent::start::{ADOPTED, Flags, LAST_RUN, RuntimeKind, is_migrating};
use crate::block_on::block_on;
use crate::etcd::DataDir;
use crate::model::{Desired, NodeState};
use crate::paint::warn;
use crate::plan::adopt::{self, Side};
use crate::plan::restart_pauses_writes;
use crate::problem::{BadInput, Problem};
use crate::runtime::static_pod::{GatewayPod, Manifest};
use crate::runtime::systemd::{self, Service};
use crate::spec;
use crate::store::StateDir;

/// How long the kubelet is given to delete the image trial's mirror pod, which nothing on the node shows. If
/// the API server has lost its etcd by then, that call hangs, and the kubelet starts no pod meanwhile.
const AFTER_TRIAL: Duration = Duration::from_secs(10);

/// Adopts the standalone member of this host, or finishes an adoption that was interrupted.
/// Returns whether it changed anything, or in a dry run would.
pub fn adopt(state_dir: &Path, args: &Args, dry_run: bool) -> Result<bool> {
    let (state_dir, patience) = (&std::path::absolute(state_dir)?, args.patience.timeout);
    block_on(async {
        if is_migrating(state_dir) {
            ensure!(!dry_run, unfinished());
            if resume(&take_turn(state_dir)?.state, patience, true).await? == Some(Side::Warden) {
                return Ok(true);
            }
        }
        let node_state = StateDir::peek_node_state(state_dir)?;
        let given = args.flags.clone().with_absolute_paths()?;
        let last: Flags = StateDir::peek(state_dir, LAST_RUN)?.unwrap_or_default();
        let found = find(args, &given.or(&last)?, state_dir).await;
        let runs_pods = last.runtime() == RuntimeKind::StaticPod;
        // `kubeadm reset` deletes every manifest, and leaves the state directory.
        let was_reset = runs_pods && found.is_ok() && !Manifest::of_member(&last.manifest_dir()).0.exists();
        match (node_state.member.as_ref().filter(|_| !was_reset), found) {
            (Some(own), Ok(place)) => bail!(Problem::new(
                format!("this node's warden has {} already, and {place} is there too", own.name),
                "remove it if it is a leftover; for a second cluster, pass another --state-dir"
            )),
            (Some(own), Err(_)) => {
                say!("unchanged: this node's warden has {}", own.name);
                if state_dir.join(ADOPTED).exists() && !dry_run {
                    write_spec_and_secrets(state_dir, &last, &node_state);
                    if runs_pods {
                        leave_placeholder(&last, &own.settings.as_spec())?;
                    }
                }
                Ok(false)
            }
            (None, place) => {
                take_over(state_dir, args, dry_run, place?, [&given, &last], node_state).await.map(|()| true)
            }
        }
    })
}

async fn find(args: &Args, flags: &Flags, state_dir: &Path) -> Result<Place> {
    let usual = kubeadms_manifest(flags);
    let manifest = args.manifest.as_ref().map(std::path::absolute).transpose()?.unwrap_or(usual);
    if args.unit.is_none()
        && manifest.try_exists().with_context(|| format!("cannot read {}", manifest.display()))?
        && !placeholder::is_at(&manifest)
    {
        distributions::of_manifest(&manifest).map_or(Ok(()), Err)?;
        return Ok(Place::Pod { manifest, name: None });
    }
    args.unit.as_deref().and_then(distributions::of_unit).map_or(Ok(()), Err)?;
    let units = match (&args.unit, &args.manifest) {
        (Some(unit), _) => vec![unit.clone()],
        (None, Some(_)) => bail!(BadInput(format!("{} does not exist", manifest.display()))),
        (None, None) => {
            // `release` named its unit after the real path.
            let real = state_dir.canonicalize().unwrap_or(state_dir.into());
            vec![systemd::standalone_name(&real), "etcd".into()]
        }
    };
    for name in &units {
        if Service::is_running(name).await? {
            return Ok(Place::Unit { name: name.clone(), text: None });
        }
    }
    distributions::of_host(Path::new("/")).filter(|_| args.unit.is_none()).map_or(Ok(()), Err)?;
    let units = units.join(" or ");
    if !geteuid().is_root() {
        bail!(Problem::new(format!("this user's systemd runs no {units}"), "run this as root"));
    }
    let message = match args.unit {
        Some(_) => format!("no unit called {units} is running"),
        None => format!("there is no {}, and no unit called {units} is running", manifest.display()),
    };
    bail!(Problem::new(message, "start it, or name it with --manifest or --unit"))
}

/// Derives a spec from the manifest or unit, checks it, and adopts the member unless this is a dry run.
async fn take_over(
    state_dir: &Path,
    args: &Args,
    dry_run: bool,
    place: Place,
    [given, last]: [&Flags; 2],
    node_state: NodeState,
) -> Result<()> {
    let former = node_state.member.as_ref().map(|own| own.id);
    let bad_input = |error: anyhow::Error| BadInput(format!("{error:#}"));
    let mut found = match &place {
        Place::Pod { manifest, .. } => standalone::read_manifest(manifest).map_err(bad_input)?,
        Place::Unit { name, .. } => standalone::read_unit(name).await?,
    };
    let derived = found.derive(&given.or(last)?);
    let mut derived = derived.with_context(|| format!("cannot adopt {}", found.place)).map_err(bad_input)?;
    let (flags, names) = node_flags::derive(&found, &derived, given, last, state_dir)?;
    derived.spec.tls = derived.secrets.is_some().then(|| names.clone().into());
    let followers = match &found.place {
        Place::Unit { name, .. } => {
            Some(Followers::of(name).await?.without_cycles(&mut derived.findings).await?)
        }
        Place::Pod { .. } => None,
    };
    let name = args.cluster_name.clone();
    let desired = Desired { name, generation: 1, spec: derived.spec.clone().into(), edition: None };

    let examined = examine(&found.place, &derived, &flags, &names, node_state.clone(), state_dir).await;
    let proposal = async {
        let (mut observer, id, standalone, tls) = examined?;
        let migration =
            observer.until(args.patience.timeout, |world| adopt::adoption(world, id, &desired)).await?;
        anyhow::Ok((observer, migration, standalone, tls))
    };
    let proposal = proposal.await;
    let in_force = proposal.as_ref().map_or(&desired, |(_, migration, ..)| &migration.known.desired);
    derived.compare_with(&in_force.spec);
    let is_unwanted = is_among(&args.without, gateway::SETTING)
        || gateway::has_other(&flags.manifest_dir(), state_dir).await;
    let gateway = gateway::address(&found.place, &derived.site).filter(|_| !is_unwanted);
    let summary = summary(&derived, &flags, followers.as_ref(), gateway);
    if dry_run {
        let size = if proposal.is_ok() { "" } else { "; its size will be the number of members" };
        let place = one_line(&found.place.to_string());
        say!("# From {place}{size}\n{}{}", document(in_force)?, summary.trim_end());
    }
    let (mut observer, migration, standalone, tls) = proposal?;
    require_consent(&derived.findings, &args.without)?;
    // Validate the spec again, now with its size, and by the stricter rules for a file.
    spec::read_bytes(document(&migration.known.desired)?.as_bytes(), "the derived spec")?;
    observer.until(args.patience.timeout, |world| adopt::admit(world, &migration)).await?;
    announce_pauses(&migration, &standalone, gateway.is_some());
    let (running, wanted) = (migration.member.settings.version, migration.known.desired.spec.version);
    if let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(running)) {
        warn([format!(
            "it runs etcd {running}, and the cluster's spec asks for {wanted}, so a rollout follows"
        )]);
    }
    if dry_run {
        let (name, id) = (one_line(&migration.member.name), migration.member.id);
        say!("# {name} ({id}) of cluster {} can be adopted.", migration.known.id);
        return Ok(());
    }
    eprint!("{summary}");

    let turn = take_turn(state_dir)?;
    let state = &turn.state;
    let is_unchanged =
        state.load_node_state()?.member.is_none_or(|own| Some(own.id) == former) && !is_migrating(state_dir);
    ensure!(is_unchanged, "this node has changed; try again");
    let data = DataDir(derived.data_dir.clone());
    data.link_wal(derived.wal.as_ref())
        .with_context(|| format!("cannot write {}", data.wal_link().display()))?;
    let mut migrator = Migrator::open(state, &flags, &migration, tls.as_ref(), args.patience.timeout).await?;
    migrator.prepare(&migration.member, tls.as_ref()).await?;
    if let Place::Pod { manifest, .. } = &standalone.place {
        match gateway {
            Some(address) => {
                gateway::start(address, manifest, &migration, &migrator.config(&migration.member)?, state_dir)
                    .await?
            }
            None => GatewayPod::in_dir(&flags.manifest_dir()).remove(state_dir)?,
        }
        if gateway.is_none() || restart_pauses_writes(&observer.world) {
            tokio::time::sleep(AFTER_TRIAL).await;
        }
    }
    if let Some(followers) = followers {
        followers.keep(state.path())?;
        derived.findings.unit_tuning.keep(state.path())?;
    }
    catch_signals()?;
    let report = report(&migration, &standalone, state_dir)?;
    finish(state, &mut migrator, Record { migration, standalone, flags, report }).await?
}
