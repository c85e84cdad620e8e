//! Snapshot tests of the help text, JSON output and reason codes, as far as they follow from the types.
//! `tests/compatibility` has the rest of what programs rely on.

use std::collections::BTreeSet;
use std::iter::zip;

use anyhow::Result;
use clap::Command;
use strum::VariantNames;

use super::probe::{Kind, Shape, shape_of};
use super::snapshot;
use crate::api::status::{Activity, MemberStatus, Status};
use crate::cli::manual::commands_and_groups;
use crate::model::{MaintenanceWait, TlsWait, Wait};
use crate::store::Event;

#[test]
fn help() -> Result<()> {
    let page =
        |(name, mut command): (String, Command)| format!("$ {name} --help\n{}\n", command.render_long_help());
    let pages: String = commands_and_groups().into_iter().map(page).collect();
    snapshot::hold("help", pages.lines().filter(|line| !line.trim().is_empty()))
}

/// Each path in a shape with its type, in jq's notation. An optional value may be null.
fn paths(path: &str, shape: &Shape) -> Vec<String> {
    match shape.kind {
        Kind::Scalar(name) => vec![format!("{path}: {name}")],
        Kind::Enum(_, variants) => vec![format!("{path}: string, one of {}", variants.join(" "))],
        Kind::Optional => [vec![format!("{path}: null")], paths(path, &shape.inner[0])].concat(),
        Kind::List | Kind::Map => paths(&format!("{path}[]"), &shape.inner[0]),
        Kind::Struct(_, names) => {
            zip(names, &shape.inner).flat_map(|(name, it)| paths(&format!("{path}.{name}"), it)).collect()
        }
        Kind::Nothing => vec![],
    }
}

#[test]
fn json() -> Result<()> {
    let hold = |name, shape: Shape| snapshot::hold(name, BTreeSet::from_iter(paths("", &shape)));
    hold("json/status", shape_of::<Status>())?;
    hold("json/member-list", shape_of::<Vec<MemberStatus>>())?;
    hold("json/history", shape_of::<Vec<Event>>())
}

#[test]
fn each_command_that_prints_json_has_a_snapshot() {
    for (name, command) in commands_and_groups() {
        let path = snapshot::path_of(&name.replace("etcd-warden ", "json/").replace(' ', "-"));
        let prints_json = command.get_arguments().any(|arg| arg.get_long() == Some("output"));
        assert_eq!(path.exists(), prints_json, "{}", path.display());
    }
}

#[test]
fn reasons() -> Result<()> {
    let of_waits = [Wait::VARIANTS, TlsWait::VARIANTS, MaintenanceWait::VARIANTS].concat();
    let of_waits = of_waits.into_iter().filter(|name| !["Tls", "Maintenance"].contains(name));
    let others = [Activity::STEADY, Activity::WORKING, Activity::RETRYING];
    snapshot::hold("reasons", BTreeSet::from_iter(of_waits.chain(others)))
}
