//! The `adopt` command: takes over the etcd that a manifest or a unit runs.

mod examine;
mod messages;
mod node_flags;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::geteuid;

use self::examine::examine;
use self::messages::{document, one_line, report, require_consent, summary};
pub use self::node_flags::defaults;
use super::turn::take_turn;
use super::{
    ADOPTED, Patience, RECORD, Record, announce_pauses, catch_signals, config_dir, finish, migrator, resume,
};
use crate::adopt::installed_certificates;
use crate::adopt::standalone::{self, Place};
use crate::adopt::unit_order::Followers;
use crate::block_on::block_on;
use crate::cli::run::flags::Flags;
use crate::cli::run::{LAST_RUN, address};
use crate::fs::write_atomically;
use crate::model::{Desired, NodeState};
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::plan::adopt::{self, Side};
use crate::problem::BadInput;
use crate::runtime::systemd;
use crate::spec;
use crate::store::StateDir;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The static pod that runs etcd [default: etcd.yaml in --manifest-dir]
    #[arg(long, value_name = "FILE", conflicts_with = "unit")]
    manifest: Option<PathBuf>,
    /// The systemd unit that runs etcd [default: etcd.service, or the one that release left]
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Show the spec and what is not carried over, check the cluster, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on without this setting, which cannot be carried over. Repeat it
    #[arg(long, value_name = "SETTING", value_delimiter = ',')]
    without: Vec<String>,
    /// The cluster's name, if this is the first of its members to be adopted
    #[arg(long, value_name = "NAME", default_value = "kube-etcd", value_parser = spec::parse_cluster_name)]
    cluster_name: String,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    flags: Flags,
}

pub fn adopt(state_dir: &Path, args: &Args) -> Result<()> {
    let state_dir = &std::path::absolute(state_dir)?;
    block_on(async {
        if state_dir.join(RECORD).exists() {
            ensure!(!args.dry_run, "an adopt or a release is unfinished here\n  fix: run it again");
            if resume(&take_turn(state_dir)?.state, args.patience.timeout, true).await? == Some(Side::Warden)
            {
                return Ok(());
            }
        }
        let (node_state, given) =
            (StateDir::peek_node_state(state_dir)?, args.flags.clone().with_absolute_paths()?);
        let last: Flags = StateDir::peek(state_dir, LAST_RUN)?.unwrap_or_default();
        let found = find(args, &given.or(&last)?, state_dir).await;
        match (&node_state.member, found) {
            (Some(own), Ok(place)) => bail!(
                "this node's warden has {} already, and {place} is there too\n  \
                 fix: remove it if it is a leftover; for a second cluster, pass another --state-dir",
                own.name
            ),
            (Some(own), Err(_)) => {
                say!("unchanged: this node's warden has {}", own.name);
                if state_dir.join(ADOPTED).exists() && !args.dry_run {
                    write_spec_and_secrets(state_dir, &last, &node_state);
                }
                Ok(())
            }
            (None, place) => take_over(state_dir, args, place?, (given, last), node_state).await,
        }
    })
}

/// Finds the manifest or the unit that runs etcd on this host.
async fn find(args: &Args, flags: &Flags, state_dir: &Path) -> Result<Place> {
    let usual = flags.manifest_dir().join("etcd.yaml");
    let manifest = args.manifest.as_ref().map(std::path::absolute).transpose()?.unwrap_or(usual);
    if args.unit.is_none()
        && manifest.try_exists().with_context(|| format!("cannot read {}", manifest.display()))?
    {
        return Ok(Place::Pod { manifest, name: None });
    }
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
        if standalone::is_active(name).await {
            return Ok(Place::Unit { name: name.clone(), text: None });
        }
    }
    ensure!(
        geteuid().is_root(),
        "this user's systemd runs no {}\n  fix: run this as root",
        units.join(" or ")
    );
    let pod =
        if args.unit.is_none() { format!("there is no {}, and ", manifest.display()) } else { String::new() };
    bail!(
        "{pod}no unit called {} is running\n  fix: start it, or name it with --manifest or --unit",
        units.join(" or ")
    )
}

/// Derives a spec from the manifest or unit, checks it, and adopts the member unless this is a dry run.
async fn take_over(
    state_dir: &Path,
    args: &Args,
    place: Place,
    (given, last): (Flags, Flags),
    node_state: NodeState,
) -> Result<()> {
    let bad_input = |error: anyhow::Error| BadInput(format!("{error:#}"));
    let mut found = match &place {
        Place::Pod { manifest, .. } => standalone::read_manifest(manifest).map_err(bad_input)?,
        Place::Unit { name, .. } => standalone::read_unit(name).await?,
    };
    let wanted = given.or(&last)?;
    let resolve = |host: &str| Ok(address::resolve(Some(host), None)?.1);
    let derived = found.derive(resolve, wanted.metrics_port(), wanted.warden_port());
    let mut derived = derived.with_context(|| format!("cannot adopt {}", found.place)).map_err(bad_input)?;
    let (flags, names) = node_flags::derive(&found, &derived, &given, &last, state_dir)?;
    derived.spec.tls = derived.secrets.is_some().then(|| names.clone().into());
    let followers = match &found.place {
        Place::Unit { name, .. } => {
            Some(Followers::of(name).await?.without_cycles(&mut derived.findings).await?)
        }
        Place::Pod { .. } => None,
    };
    let desired = Desired {
        name: args.cluster_name.clone(),
        generation: 1,
        spec: derived.spec.clone().into(),
        edition: None,
    };

    let examined = examine(&found, &derived, &flags, &names, node_state.clone(), state_dir).await;
    let proposal = async {
        let (mut observer, id, standalone, tls) = examined?;
        let migration =
            observer.until(args.patience.timeout, |world| adopt::adoption(world, id, &desired)).await?;
        anyhow::Ok((observer, migration, standalone, tls))
    };
    let proposal = proposal.await;
    let in_force = proposal.as_ref().map_or(&desired, |(_, migration, ..)| &migration.known.desired);
    derived.compare_with(&in_force.spec);
    if args.dry_run {
        let size = if proposal.is_ok() { "" } else { "; its size will be the number of members" };
        let (place, summary) =
            (one_line(&found.place.to_string()), summary(&derived, &flags, followers.as_ref()));
        say!("# From {place}{size}\n{}{}", document(in_force)?, summary.trim_end());
    }
    let (mut observer, migration, standalone, tls) = proposal?;
    require_consent(&derived.findings, &args.without)?;
    // Validate the spec again, now with its size, and by the stricter rules for a file.
    spec::read_bytes(document(&migration.known.desired)?.as_bytes(), "the derived spec")?;
    observer.until(args.patience.timeout, |world| adopt::admit(world, &migration)).await?;
    announce_pauses(&migration, &standalone);
    let (running, wanted) = (migration.member.settings.version, migration.known.desired.spec.version);
    if let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(running)) {
        warn(&[format!(
            "it runs etcd {running}, and the cluster's spec asks for {wanted}, so a rollout follows"
        )]);
    }
    if args.dry_run {
        say!(
            "# {} ({}) of cluster {} can be adopted.",
            one_line(&migration.member.name),
            migration.member.id,
            migration.known.id
        );
        return Ok(());
    }
    eprint!("{}", summary(&derived, &flags, followers.as_ref()));

    let turn = take_turn(state_dir)?;
    let state = &turn.state;
    ensure!(
        state.load_node_state()?.member.is_none() && !state_dir.join(RECORD).exists(),
        "this node has changed; try again"
    );
    let mut migrator = migrator(state, &flags, &migration, tls.as_ref(), args.patience.timeout).await?;
    migrator.prepare(&migration.member, tls.as_ref()).await?;
    followers.map(|followers| followers.keep(state.path())).transpose()?;
    catch_signals()?;
    let report = report(&migration, &standalone, state_dir)?;
    finish(state, &mut migrator, Record { migration, standalone, flags, report })
        .await?
        .map_err(|why| anyhow!(why))
}

/// Writes the spec file and the secrets that the warden will look for, if they are not there.
/// The member needs neither, so a failure only warns.
pub fn write_spec_and_secrets(state_dir: &Path, flags: &Flags, node_state: &NodeState) {
    let write = || {
        let desired = &node_state.cluster.as_ref().context("this node knows no cluster")?.desired;
        let (mut written, file) = (vec![], config_dir(state_dir).join("cluster.yaml"));
        if !file.exists() {
            fs::create_dir_all(config_dir(state_dir))?;
            let text = document(desired)?;
            write_atomically(&file, text.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", file.display()))?;
            written.push(file);
        }
        if let (Some(dir), Some(names), Some(set)) =
            (&flags.secrets_dir, desired.spec.secrets(), installed_certificates(state_dir))
        {
            written.extend(standalone::supply_secrets(dir, &names, &set)?);
            if TlsSet::load(dir, &names).is_ok_and(|it| (&it.peer, &it.server) != (&set.peer, &set.server)) {
                warn(&[format!(
                    "{} has other certificates than the member, and the warden will change to them",
                    dir.display()
                )]);
            }
        }
        anyhow::Ok(written)
    };
    match write() {
        Ok(written) => written.iter().for_each(|path| say!("wrote {}", path.display())),
        Err(error) => {
            warn(&[format!("{error:#}\n  fix: run `etcd-warden adopt` again, as root on the host")])
        }
    }
}
