//! `adopt`: from a running manifest or unit to a transfer.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::turn::take_turn;
use super::{
    ADOPTED, ON_PATH, Patience, RECORD, Record, announce_pauses, block_on, config_dir, finish, lookout,
    mover, outlast_signals, resume,
};
use crate::agent::transfer::{Lookout, installed_certificates};
use crate::cli::run::flags::{Flags, RuntimeKind};
use crate::cli::run::{LAST_RUN, address, options};
use crate::cli::{BadInput, warn};
use crate::etcd::{Contents, DataDir};
use crate::pki::TlsSet;
use crate::plan::transfer::{self, Side, Transfer};
use crate::plan::{ClusterId, Desired, MemberId, Memory};
use crate::runtime::systemd;
use crate::spec::{self, SecretNames};
use crate::standalone::{self, Derived, Findings, Found, Place, Standalone};
use crate::store::{StateDir, write_atomically};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The static pod that runs etcd [default: etcd.yaml in --manifest-dir]
    #[arg(long, value_name = "FILE", conflicts_with = "unit")]
    manifest: Option<PathBuf>,
    /// The systemd unit that runs etcd [default: etcd.service, or the one that release left]
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Show the spec and what is not carried over, make every check, and change nothing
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
        let (memory, given) = (StateDir::peek_memory(state_dir)?, args.flags.clone().with_absolute_paths()?);
        let last: Flags = StateDir::peek(state_dir, LAST_RUN)?.unwrap_or_default();
        let found = find(args, &given.or(&last)?, state_dir).await;
        match (&memory.member, found) {
            (Some(own), Ok(place)) => bail!(
                "this node's warden has {} already, and {place} is there too\n  \
                 fix: remove it if it is a leftover; for a second cluster, pass another --state-dir",
                own.name
            ),
            (Some(own), Err(_)) => {
                say!("unchanged: this node's warden has {}", own.name);
                if state_dir.join(ADOPTED).exists() && !args.dry_run {
                    furnish(state_dir, &last, &memory);
                }
                Ok(())
            }
            (None, place) => take_over(state_dir, args, place?, (given, last), memory).await,
        }
    })
}

async fn find(args: &Args, flags: &Flags, state_dir: &Path) -> Result<Place> {
    let usual = flags.manifest_dir.clone().unwrap_or("/etc/kubernetes/manifests".into()).join("etcd.yaml");
    let manifest = args.manifest.as_ref().map(std::path::absolute).transpose()?.unwrap_or(usual);
    if args.unit.is_none()
        && manifest.try_exists().with_context(|| format!("cannot read {}", manifest.display()))?
    {
        return Ok(Place::Pod { manifest, name: None });
    }
    let units = match (&args.unit, &args.manifest) {
        (Some(unit), _) => vec![unit.clone()],
        (None, Some(_)) => bail!(BadInput(format!("{} does not exist", manifest.display()))),
        (None, None) => vec![systemd::standalone_name(state_dir), "etcd".into()],
    };
    for name in &units {
        if standalone::is_active(name).await {
            return Ok(Place::Unit { name: name.clone(), text: None });
        }
    }
    let pod =
        if args.unit.is_none() { format!("there is no {}, and ", manifest.display()) } else { String::new() };
    bail!(
        "{pod}no unit called {} is running\n  fix: start it, or name it with --manifest or --unit",
        units.join(" or ")
    )
}

async fn take_over(
    state_dir: &Path,
    args: &Args,
    place: Place,
    (given, last): (Flags, Flags),
    memory: Memory,
) -> Result<()> {
    let bad_input = |error: anyhow::Error| BadInput(format!("{error:#}"));
    let mut found = match &place {
        Place::Pod { manifest, .. } => standalone::read_manifest(manifest).map_err(bad_input)?,
        Place::Unit { name, .. } => standalone::read_unit(name).await?,
    };
    let wanted = given.or(&last)?;
    let resolve = |host: &str| Ok(address::resolve(Some(host), None)?.1);
    let derived =
        found.derive(resolve, wanted.metrics_port.unwrap_or(2381), wanted.warden_port.unwrap_or(2390));
    let mut derived = derived.with_context(|| format!("cannot adopt {}", found.place)).map_err(bad_input)?;
    let (flags, names) = flags(&found, &derived, &given, &last, state_dir)?;
    derived.spec.tls = derived.secrets.is_some().then(|| names.clone().into());
    let desired = Desired {
        name: args.cluster_name.clone(),
        generation: 1,
        spec: derived.spec.clone().into(),
        edition: None,
    };

    let examined = examine(&found, &derived, &flags, &names, memory.clone(), state_dir).await;
    let proposal = async {
        let (mut lookout, id, standalone, tls) = examined?;
        let transfer =
            lookout.until(args.patience.timeout, |world| transfer::adoption(world, id, &desired)).await?;
        anyhow::Ok((lookout, transfer, standalone, tls))
    };
    let proposal = proposal.await;
    let in_force = proposal.as_ref().map_or(&desired, |(_, transfer, ..)| &transfer.known.desired);
    derived.compare_with(&in_force.spec);
    if args.dry_run {
        let size = if proposal.is_ok() { "" } else { "; its size will be the number of members" };
        let (place, account) = (one_line(&found.place.to_string()), account(&derived, &flags));
        say!("# From {place}{size}\n{}{}", document(in_force)?, account.trim_end());
    }
    let (mut lookout, transfer, standalone, tls) = proposal?;
    require_consent(&derived.findings, &args.without)?;
    in_force_is_valid(&transfer)?;
    lookout.until(args.patience.timeout, |world| transfer::admit(world, &transfer)).await?;
    announce_pauses(&transfer, &standalone);
    let (running, wanted) = (transfer.member.settings.version, transfer.known.desired.spec.version);
    if let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(running)) {
        warn(&[format!(
            "it runs etcd {running}, and the cluster's spec asks for {wanted}, so a rollout follows"
        )]);
    }
    if args.dry_run {
        say!(
            "# {} ({}) of cluster {} can be adopted.",
            one_line(&transfer.member.name),
            transfer.member.id,
            transfer.known.id
        );
        return Ok(());
    }
    eprint!("{}", account(&derived, &flags));

    let turn = take_turn(state_dir)?;
    let state = &turn.state;
    ensure!(
        state.load_memory()?.member.is_none() && !state_dir.join(RECORD).exists(),
        "this node has changed; try again"
    );
    let mut mover = mover(state, &flags, &transfer, tls.as_ref(), args.patience.timeout).await?;
    mover.prepare(&transfer.member, tls.as_ref()).await?;
    outlast_signals(&mover)?;
    let report = report(&transfer, &standalone, state_dir)?;
    finish(state, &mut mover, Record { transfer, standalone, flags, report })
        .await?
        .map_err(|why| anyhow!(why))
}

/// The size is known only now.
fn in_force_is_valid(transfer: &Transfer) -> Result<()> {
    spec::read_bytes(document(&transfer.known.desired)?.as_bytes(), "the derived spec")?;
    Ok(())
}

/// The flags of this node's warden, and the names of its secrets.
fn flags(
    found: &Found,
    derived: &Derived,
    given: &Flags,
    last: &Flags,
    state_dir: &Path,
) -> Result<(Flags, SecretNames)> {
    let (site, manifest) =
        (&derived.site, if let Place::Pod { manifest, .. } = &found.place { Some(manifest) } else { None });
    let fixed = Flags {
        address: Some(site.host.clone()),
        data_dir: Some(derived.data_dir.clone()),
        runtime: Some(if manifest.is_some() { RuntimeKind::StaticPod } else { RuntimeKind::Systemd }),
        client_port: Some(site.client_port),
        peer_port: Some(site.peer_port),
        metrics_port: Some(site.metrics_port),
        manifest_dir: manifest.and_then(|manifest| Some(manifest.parent()?.into())),
        ..Flags::default()
    };
    let (asked, actual) = (serde_json::to_value(given.or(&fixed)?)?, serde_json::to_value(fixed.or(given)?)?);
    if let Some((key, value)) =
        asked.as_object().into_iter().flatten().find(|(key, value)| actual[key] != **value)
    {
        let flag = key.replace("Dir", "-dir").replace("Port", "-port");
        let fix = "leave the flag out; a member is adopted where it is";
        bail!("--{flag} is {value}, but {} has {}\n  fix: {fix}", found.place, actual[key]);
    }

    // The packaged unit names its own secrets directory, so only a pod's files can stay where they are.
    let kubeadm = derived.secrets.as_ref().and_then(|secrets| secrets.kubeadm_folder());
    let kubeadm =
        kubeadm.filter(|_| manifest.is_some()).and_then(|it| it.parent().zip(it.file_name()?.to_str()));
    let kubeadm = kubeadm.filter(|(parent, _)| given.secrets_dir.as_deref().is_none_or(|dir| dir == *parent));
    let names = kubeadm.map_or_else(SecretNames::conventional, |(_, name)| SecretNames {
        peer: name.into(),
        server: name.into(),
        operator: name.into(),
    });
    let etcd_dir = found
        .program
        .as_deref()
        .and_then(Path::parent)
        .filter(|dir| !ON_PATH.iter().any(|it| Path::new(it) == *dir));
    let preferred = Flags {
        secrets_dir: kubeadm.map(|(parent, _)| parent.into()),
        etcd_dir: etcd_dir.map(PathBuf::from),
        ..fixed
    };
    let mut flags = given.or(&preferred)?.or(last)?;
    flags.secrets_dir.get_or_insert(config_dir(state_dir).join("secrets"));
    flags.node_name = Some(flags.node_name()?);
    Ok((flags, names))
}

/// What a `run` that is given other flags must still know.
pub fn defaults(flags: &Flags) -> Flags {
    let Flags { node_name, address, secrets_dir, etcd_dir, data_dir, runtime, manifest_dir, .. } =
        flags.clone();
    let Flags { client_port, peer_port, metrics_port, warden_port, .. } = *flags;
    let ports = Flags { client_port, peer_port, metrics_port, warden_port, ..Flags::default() };
    Flags { node_name, address, secrets_dir, etcd_dir, data_dir, runtime, manifest_dir, ..ports }
}

/// The data directory must be in use, and by the very member that answers at this address.
async fn examine(
    found: &Found,
    derived: &Derived,
    flags: &Flags,
    names: &SecretNames,
    memory: Memory,
    state_dir: &Path,
) -> Result<(Lookout, MemberId, Standalone, Option<TlsSet>)> {
    let (site, place, dir) = (&derived.site, &found.place, derived.data_dir.display());
    ensure!(
        address::is_on_this_host(site.ip),
        "{place} advertises {}, which is no address of this host",
        site.host
    );
    let secrets_dir = options(flags, &memory, state_dir)?.secrets_dir;
    let contents =
        DataDir(derived.data_dir.clone()).contents().with_context(|| format!("cannot read {dir}"))?;
    let Contents::Member { cluster, member } = contents else {
        bail!("{dir}, the data directory that {place} names, holds no member's data");
    };
    let (cluster, id) = (ClusterId(cluster), MemberId(member));
    if let Some(known) = memory.cluster.as_ref().filter(|known| known.id != cluster) {
        bail!(
            "this node belongs to cluster {}, and {place} to cluster {cluster}\n  fix: pass another --state-dir",
            known.id
        );
    }
    let data = derived.data_dir.join("member").metadata()?;
    let name = if let Place::Pod { manifest, .. } = place { manifest.file_name() } else { None };
    let standalone = Standalone {
        place: place.clone(),
        parked: state_dir.join("parked").join(name.unwrap_or_default()),
        data_dir: derived.data_dir.clone(),
        owner: (data.uid(), data.gid()),
    };
    ensure!(standalone.is_running()?, "no etcd is running on {dir}, the data directory that {place} names");

    let given = TlsSet::load(&secrets_dir, names).ok().map(|set| set.operator);
    let tls = derived.secrets.as_ref().map(|secrets| secrets.load(given, &site.host)).transpose()?;
    let lookout = lookout(flags, site, memory, Some(cluster), tls.as_ref())?;
    let url = site.client_url();
    let own = lookout.ask(&url).await.with_context(|| format!("the member does not answer at {url}"))?;
    ensure!(
        (own.cluster, own.member) == (cluster.0, id.0),
        "{dir} holds member {id} of cluster {cluster}, but {url} is member {:x} of cluster {:x}",
        own.member,
        own.cluster
    );
    lookout
        .try_reading(&url)
        .await
        .context("its keys cannot be read, and a warden does not support etcd's own RBAC")?;
    let wanted = derived.spec.version.filter(|wanted| !wanted.accepts(own.version));
    wanted.map_or(Ok(()), |wanted| {
        Err(anyhow!("{place} names etcd {wanted}, but the member runs {}", own.version))
    })?;
    for url in &flags.join {
        let theirs =
            lookout.ask(url).await.with_context(|| format!("{url}, of --join, does not answer"))?.cluster;
        ensure!(
            theirs == cluster.0,
            "{place} is a member of cluster {cluster}, and {url}, of --join, of cluster {theirs:x}"
        );
    }
    if !derived.has_metrics {
        let local = if site.ip.is_loopback() { site.ip } else { [127, 0, 0, 1].into() };
        TcpListener::bind((local, site.metrics_port)).with_context(|| {
            format!("port {} is not free for the member's metrics; pass --metrics-port", site.metrics_port)
        })?;
    }
    Ok((lookout, id, standalone, tls))
}

fn require_consent(findings: &Findings, without: &[String]) -> Result<()> {
    let is_allowed = |setting: &String| without.iter().any(|it| it.trim().trim_start_matches('-') == setting);
    let open: Vec<_> = findings.losses.iter().filter(|(setting, _)| !is_allowed(setting)).collect();
    let lines: String = open.iter().map(|(setting, why)| format!("\n  {setting}: {why}")).collect();
    let names = open.iter().map(|(setting, _)| setting.as_str()).collect::<Vec<_>>().join(",");
    ensure!(
        open.is_empty(),
        "these settings cannot be carried over:{lines}\n  fix: change them first, or pass --without {names}"
    );
    Ok(())
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn document(desired: &Desired) -> Result<String> {
    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Document<'a> {
        api_version: &'a str,
        kind: &'a str,
        metadata: serde_json::Value,
        spec: &'a spec::Spec,
    }
    let (api_version, metadata) =
        ("etcd.database.coreos.com/v1beta2", serde_json::json!({ "name": desired.name }));
    Ok(serde_saphyr::to_string(&Document {
        api_version,
        kind: "EtcdCluster",
        metadata,
        spec: &desired.spec,
    })?)
}

/// As comments, so that the output of a dry run is a spec file.
fn account(derived: &Derived, flags: &Flags) -> String {
    let Derived { site, data_dir, findings, .. } = derived;
    let mut lines = vec![format!("kept: {}, {}, {}", site.client_url(), site.peer_url(), data_dir.display())];
    lines.extend(
        flags.secrets_dir.iter().filter(|_| site.tls).map(|dir| format!("secrets: in {}", dir.display())),
    );
    let replaced = findings.replaced.iter().map(String::as_str).collect::<std::collections::BTreeSet<_>>();
    lines.push(format!("replaced by the warden's own: {}", Vec::from_iter(replaced).join(", ")));
    lines.extend(findings.losses.iter().map(|(setting, why)| format!("not carried over: {setting}: {why}")));
    lines.iter().map(|line| format!("# {}\n", one_line(line))).collect()
}

fn report(transfer: &Transfer, standalone: &Standalone, state_dir: &Path) -> Result<Vec<String>> {
    let (member, place, parking) = (&transfer.member, &standalone.place, standalone.parking_place()?);
    let unit = config_dir(state_dir).strip_prefix("/etc").ok().map(|name| name.display().to_string());
    let start = match (place, unit) {
        (Place::Unit { .. }, Some(unit)) => format!("systemctl enable --now {unit}"),
        _ => format!("etcd-warden run --state-dir {}", state_dir.display()),
    };
    let parked = if matches!(place, Place::Pod { .. }) { "as" } else { "by" };
    Ok(vec![
        format!("adopted {} ({}) of cluster {}", member.name, member.id, transfer.known.id),
        format!("{place} is parked {parked} {}", parking.display()),
        format!("unless this node's warden runs already, start it: {start}"),
    ])
}

/// Writes the spec file and the secrets that the warden will look for, if they are not there.
/// The member needs neither, so a failure only warns.
pub fn furnish(state_dir: &Path, flags: &Flags, memory: &Memory) {
    let write = || {
        let desired = &memory.cluster.as_ref().context("this node knows no cluster")?.desired;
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
