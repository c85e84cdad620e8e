//! Reading a unit by its running etcd. That process has its flags and variables as systemd worked them out,
//! from drop-ins, environment files, specifiers and any shell in between.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::options::Options;
use super::{Findings, Found, Place, is_among};
use crate::adopt::unit_tuning;
use crate::problem::Problem;
use crate::runtime::ask_version;
use crate::runtime::systemd::{self, Service};
use crate::spec::{Spec, VersionReq};

/// The settings that are carried over, by reading their effect from the process or from systemd.
const READ: &str = "ExecStart Environment EnvironmentFile PassEnvironment UnsetEnvironment WorkingDirectory \
    MemoryMax MemoryLimit MemoryLow CPUQuota CPUWeight Before";
/// The settings that the warden replaces, beside those in the template of the member's unit.
const REPLACED: &str = "Group DynamicUser PermissionsStartOnly NotifyAccess KillMode TimeoutSec TimeoutStartSec \
    StartLimitInterval StartLimitBurst StandardOutput StandardError StateDirectory ReadWritePaths \
    TemporaryFileSystem BindPaths BindReadOnlyPaths RequiresMountsFor";
/// The targets that the member's unit starts after too.
const AWAITED: &str = "network.target network-online.target local-fs.target basic.target sysinit.target";
const OPEN_FILES: u64 = 65536;

pub async fn read(unit: &str) -> Result<Found> {
    from_unit(unit).await.with_context(|| format!("cannot adopt the unit {unit}"))
}

async fn from_unit(unit: &str) -> Result<Found> {
    let mut service = Service::named(unit)?;
    let (name, main) = (service.id().await?, service.main_pid().await?);
    let fix = "start that warden, with --join if it has lost its state";
    ensure!(!name.starts_with("etcd-member@"), Problem::new("it is a warden's own", fix));
    ensure!(main != 0, Problem::new("it is not running", "start it, or name the right one with --unit"));
    let process = etcd_process(&main.to_string())
        .context("it runs no program called etcd; one in a container cannot be adopted")?;
    let words = |file: &str| {
        let text =
            fs::read_to_string(process.join(file)).with_context(|| format!("cannot read its {file}"))?;
        anyhow::Ok(text.split_terminator('\0').map(String::from).collect::<Vec<_>>())
    };
    let env = words("environ")?.into_iter().filter_map(|pair| {
        let (name, value) = pair.split_once('=').filter(|(name, _)| is_read_by_etcd(name))?;
        Some((name.to_owned(), value.to_owned()))
    });
    let mut options = Options::new(words("cmdline")?.get(1..).unwrap_or_default(), env)?;
    let text = service.text().await?;
    // Fedora's unit spells Go's default out. In the spec, this host's count would bind all the others.
    if text.lines().any(|line| line.starts_with("ExecStart=") && line.contains("GOMAXPROCS=$(nproc)")) {
        options.0.remove("GOMAXPROCS");
    }

    // A package manager brings new patches, and each host gets them in its own time.
    let version = ask_version(&process.join("exe")).await.map_err(|why| anyhow::anyhow!("its etcd {why}"))?;
    let mut spec = Spec { version: Some(VersionReq::any_patch_of(version)), ..Spec::of_size(1) };
    spec.pod.resources = service.resources().await?;
    let mut findings = sort_settings(&text);
    for relation in ["RequiredBy", "BoundBy", "ConsistsOf"] {
        for other in service.related(relation).await? {
            let why = format!("it is tied to {name}, and would stop with it; let it use Wants= instead");
            findings.lose(other, why);
        }
    }
    Ok(Found {
        place: Place::Unit { name, text: None },
        options,
        spec,
        program: fs::read_link(process.join("exe")).ok(),
        mounts: [("/".into(), "/".into())].into(),
        working_dir: fs::read_link(process.join("cwd"))?,
        findings,
    })
}

/// The `/proc` folder of the unit's etcd: the main process, or its child if that is a shell.
fn etcd_process(main: &str) -> Option<PathBuf> {
    let is_child = |process: &PathBuf| {
        let status = fs::read_to_string(process.join("status")).unwrap_or_default();
        status.lines().any(|line| line.strip_prefix("PPid:").is_some_and(|parent| parent.trim() == main))
    };
    let is_etcd = |process: &PathBuf| {
        let program = fs::read_link(process.join("exe")).unwrap_or_default();
        program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("etcd"))
    };
    let children = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path()).filter(is_child);
    [Path::new("/proc").join(main)].into_iter().chain(children).find(is_etcd)
}

/// Whether etcd or Go's runtime reads that variable. The rest are systemd's, or made the command line.
fn is_read_by_etcd(name: &str) -> bool {
    ["ETCD_", "GO", "GRPC_", "SSL_CERT_", "LD_"].iter().any(|start| name.starts_with(start))
        || name.to_uppercase().ends_with("_PROXY")
        || name == "TZ"
}

/// Sorts the `[Unit]` and `[Service]` settings of a unit and its drop-ins into kept, replaced and lost ones.
pub(super) fn sort_settings(text: &str) -> Findings {
    let (mut findings, mut section) = (Findings::default(), "");
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let joined = lines.join("\n").replace("\\\n", " ");
    for line in joined.lines() {
        section = if line.starts_with('[') { line } else { section };
        let ("[Unit]" | "[Service]", Some((key, value))) = (section, line.split_once('=')) else { continue };
        let (key, value) = (key.trim(), value.trim());
        findings.unit_tuning.0.remove(key);
        let is_fewer_files = key == "LimitNOFILE" && value.parse().is_ok_and(|most: u64| most <= OPEN_FILES);
        let is_condition = key == "ExecCondition" && !value.contains("/member/");
        // The member's unit has some of these settings too, but with values of its own.
        let is_other_dependency =
            ["After", "Wants"].contains(&key) && !value.split_whitespace().all(|it| is_among(AWAITED, it));
        let is_replaced = is_among(REPLACED, key) || systemd::member_unit_sets(key);
        if is_among(READ, key) || value.is_empty() || line == systemd::ROOT_SLICE {
            findings.losses.remove(key);
        } else if is_among(unit_tuning::SETTINGS, key) && !is_fewer_files {
            findings.unit_tuning.0.insert(key.into(), value.into());
        } else if is_replaced && !is_condition && !is_other_dependency {
            findings.replaced.push(key.into());
        } else {
            findings.lose(key, "a spec has no such field; a drop-in for etcd-member@.service can set it");
        }
    }
    findings
}
