//! The `adopt` command: takes over the etcd that a manifest or a unit runs.

mod examine;
mod messages;
mod node_flags;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;

use self::examine::examine;
use self::messages::{one_line, report, require_consent, summary};
use super::migrator::{Migrator, catch_signals};
use super::record::{Record, announce_pauses, finish, resume};
use super::spec_file::{document, write_spec_and_secrets};
use super::standalone::{self, Place};
use super::turn::take_turn;
use super::unit_order::Followers;
use crate::agent::start::{ADOPTED, Flags, LAST_RUN, address, is_migrating};
use crate::block_on::block_on;
use crate::model::{Desired, NodeState};
use crate::paint::warn;
use crate::plan::adopt::{self, Side};
use crate::problem::{BadInput, Problem};
use crate::runtime::systemd::{self, Service};
use crate::spec;
use crate::store::StateDir;

/// What to adopt, and on what terms.
pub struct Request {
    pub manifest: Option<PathBuf>,
    pub unit: Option<String>,
    pub dry_run: bool,
    /// The settings that the operator agrees to lose.
    pub without: Vec<String>,
    /// The cluster's name, if this is the first of its members to be adopted.
    pub cluster_name: String,
    /// How long to wait for this node's turn, and then for the member.
    pub patience: Duration,
    pub flags: Flags,
}

/// Adopts the standalone member of this host, or finishes an adoption that was interrupted.
pub fn adopt(state_dir: &Path, request: &Request) -> Result<()> {
    let state_dir = &std::path::absolute(state_dir)?;
    block_on(async {
        if is_migrating(state_dir) {
            if request.dry_run {
                bail!(Problem::new("an adopt or a release is unfinished here", "run it again"));
            }
            if resume(&take_turn(state_dir)?.state, request.patience, true).await? == Some(Side::Warden) {
                return Ok(());
            }
        }
        let node_state = StateDir::peek_node_state(state_dir)?;
        let given = request.flags.clone().with_absolute_paths()?;
        let last: Flags = StateDir::peek(state_dir, LAST_RUN)?.unwrap_or_default();
        let found = find(request, &given.or(&last)?, state_dir).await;
        match (&node_state.member, found) {
            (Some(own), Ok(place)) => bail!(Problem::new(
                format!("this node's warden has {} already, and {place} is there too", own.name),
                "remove it if it is a leftover; for a second cluster, pass another --state-dir"
            )),
            (Some(own), Err(_)) => {
                say!("unchanged: this node's warden has {}", own.name);
                if state_dir.join(ADOPTED).exists() && !request.dry_run {
                    write_spec_and_secrets(state_dir, &last, &node_state);
                }
                Ok(())
            }
            (None, place) => take_over(state_dir, request, place?, &given, &last, node_state).await,
        }
    })
}

/// Finds the manifest or the unit that runs etcd on this host.
async fn find(request: &Request, flags: &Flags, state_dir: &Path) -> Result<Place> {
    let usual = flags.manifest_dir().join("etcd.yaml");
    let manifest = request.manifest.as_ref().map(std::path::absolute).transpose()?.unwrap_or(usual);
    if request.unit.is_none()
        && manifest.try_exists().with_context(|| format!("cannot read {}", manifest.display()))?
    {
        return Ok(Place::Pod { manifest, name: None });
    }
    let units = match (&request.unit, &request.manifest) {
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
    let units = units.join(" or ");
    if !geteuid().is_root() {
        bail!(Problem::new(format!("this user's systemd runs no {units}"), "run this as root"));
    }
    let message = match request.unit {
        Some(_) => format!("no unit called {units} is running"),
        None => format!("there is no {}, and no unit called {units} is running", manifest.display()),
    };
    bail!(Problem::new(message, "start it, or name it with --manifest or --unit"))
}

/// Derives a spec from the manifest or unit, checks it, and adopts the member unless this is a dry run.
async fn take_over(
    state_dir: &Path,
    request: &Request,
    place: Place,
    given: &Flags,
    last: &Flags,
    node_state: NodeState,
) -> Result<()> {
    let bad_input = |error: anyhow::Error| BadInput(format!("{error:#}"));
    let mut found = match &place {
        Place::Pod { manifest, .. } => standalone::read_manifest(manifest).map_err(bad_input)?,
        Place::Unit { name, .. } => standalone::read_unit(name).await?,
    };
    let wanted = given.or(last)?;
    let resolve = |host: &str| Ok(address::resolve(Some(host), None)?.1);
    let derived = found.derive(resolve, wanted.metrics_port(), wanted.warden_port());
    let mut derived = derived.with_context(|| format!("cannot adopt {}", found.place)).map_err(bad_input)?;
    let (flags, names) = node_flags::derive(&found, &derived, given, last, state_dir)?;
    derived.spec.tls = derived.secrets.is_some().then(|| names.clone().into());
    let followers = match &found.place {
        Place::Unit { name, .. } => {
            Some(Followers::of(name).await?.without_cycles(&mut derived.findings).await?)
        }
        Place::Pod { .. } => None,
    };
    let desired = Desired {
        name: request.cluster_name.clone(),
        generation: 1,
        spec: derived.spec.clone().into(),
        edition: None,
    };

    let examined = examine(&found, &derived, &flags, &names, node_state.clone(), state_dir).await;
    let proposal = async {
        let (mut observer, id, standalone, tls) = examined?;
        let migration =
            observer.until(request.patience, |world| adopt::adoption(world, id, &desired)).await?;
        anyhow::Ok((observer, migration, standalone, tls))
    };
    let proposal = proposal.await;
    let in_force = proposal.as_ref().map_or(&desired, |(_, migration, ..)| &migration.known.desired);
    derived.compare_with(&in_force.spec);
    let summary = summary(&derived, &flags, followers.as_ref());
    if request.dry_run {
        let size = if proposal.is_ok() { "" } else { "; its size will be the number of members" };
        let place = one_line(&found.place.to_string());
        say!("# From {place}{size}\n{}{}", document(in_force)?, summary.trim_end());
    }
    let (mut observer, migration, standalone, tls) = proposal?;
    require_consent(&derived.findings, &request.without)?;
    // Validate the spec again, now with its size, and by the stricter rules for a file.
    spec::read_bytes(document(&migration.known.desired)?.as_bytes(), "the derived spec")?;
    observer.until(request.patience, |world| adopt::admit(world, &migration)).await?;
    announce_pauses(&migration, &standalone);
    let (running, wanted) = (migration.member.settings.version, migration.known.desired.spec.version);
    if let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(running)) {
        warn([format!(
            "it runs etcd {running}, and the cluster's spec asks for {wanted}, so a rollout follows"
        )]);
    }
    if request.dry_run {
        let (name, id) = (one_line(&migration.member.name), migration.member.id);
        say!("# {name} ({id}) of cluster {} can be adopted.", migration.known.id);
        return Ok(());
    }
    eprint!("{summary}");

    let turn = take_turn(state_dir)?;
    let state = &turn.state;
    ensure!(
        state.load_node_state()?.member.is_none() && !is_migrating(state_dir),
        "this node has changed; try again"
    );
    let mut migrator = Migrator::open(state, &flags, &migration, tls.as_ref(), request.patience).await?;
    migrator.prepare(&migration.member, tls.as_ref()).await?;
    followers.map(|followers| followers.keep(state.path())).transpose()?;
    catch_signals()?;
    let report = report(&migration, &standalone, state_dir)?;
    finish(state, &mut migrator, Record { migration, standalone, flags, report }).await?
}
