//! Snapshot tests of the help text, JSON output and reason codes, as far as they follow from the types.
//! `tests/compatibility` has the rest of what programs rely on.

use std::collections::BTreeSet;
use std::iter::zip;

use anyhow::Result;
use clap::Command;
use strum::VariantNames;

use super::probe::{Kind, Shape, shape_of};
use super::snapshot;
use crate::api::status::{Activity, MemberStatus, NodeStatus, Status};
use crate::cli::history::Line;
use crate::cli::manual::{commands, commands_and_groups, read};
use crate::model::{MaintenanceWait, TlsWait, Wait};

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
    hold("json/node-list", shape_of::<Vec<NodeStatus>>())?;
    hold("json/history", shape_of::<Vec<Line>>())
}

#[test]
fn each_command_prints_json_that_has_a_snapshot_and_each_that_changes_something_has_a_dry_run() {
    let with_no_result = ["run", "gateway", "demo", "completions"];
    // These print no more than every change does, or than `restore`, and take more than a cluster of one.
    let like_others = ["adopt", "drain", "recover"];
    for (name, command) in commands().into_iter().filter(|(name, _)| !with_no_result.contains(&&**name)) {
        let takes = |flag| command.get_arguments().any(|arg| arg.get_long() == Some(flag));
        let shape = match like_others.contains(&&*name) {
            true => ".changed".into(),
            false => read(&snapshot::path_of(&format!("json/{}", name.replace(' ', "-")))),
        };
        let changes = shape.contains(".changed") && name != "plan";
        assert!(takes("output") && (takes("dry-run") || !changes), "{name}");
    }
}

#[test]
fn reasons() -> Result<()> {
    let of_waits = [Wait::VARIANTS, TlsWait::VARIANTS, MaintenanceWait::VARIANTS].concat();
    let of_waits = of_waits.into_iter().filter(|name| !["Tls", "Maintenance"].contains(name));
    let others = [Activity::STEADY, Activity::WORKING, Activity::RETRYING];
    snapshot::hold("reasons", BTreeSet::from_iter(of_waits.chain(others)))
}
