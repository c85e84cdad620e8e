//! The unit that `release` leaves: the member's own, under another name and with nothing of a warden's in it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::{getegid, geteuid};

use super::files::Lifetime;
use super::manager::Manager;
use super::unit;
use crate::etcd::MemberConfig;

const HEADER: &str = "# A standalone etcd member, left by `etcd-warden release`. It is yours to edit.";

pub fn member_unit_name(state_dir: &Path) -> String {
    unit::name(state_dir)
}

/// The standalone unit's name, without its `.service`.
pub fn standalone_name(state_dir: &Path) -> String {
    match unit::name(state_dir).trim_start_matches("etcd-member@").trim_end_matches(".service") {
        "default" => "etcd-standalone".into(),
        instance => format!("etcd-standalone-{instance}"),
    }
}

pub fn config_dir() -> Result<PathBuf> {
    Ok(match Manager::of_this_user()? {
        Manager::System => "/etc".into(),
        Manager::User { config_dir, .. } => config_dir,
    })
}

pub fn unit_dir() -> Result<PathBuf> {
    Ok(config_dir()?.join(if geteuid().is_root() { "systemd/system" } else { "systemd/user" }))
}

/// The standalone unit's text, with the user and the group that it runs as.
pub fn standalone_unit(config: &MemberConfig, program: &Path) -> Result<(String, (u32, u32))> {
    let manager = Manager::of_this_user()?;
    let text = unit::render(config, program, &manager, Lifetime::Lasting)?;
    let is_the_wardens = |line: &&str| {
        ["#", "Documentation=", "EnvironmentFile=", "RuntimeDirectory"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines = text.lines().filter(|line| !is_the_wardens(line)).map(|line| match line.split_once('=') {
        Some(("Description", _)) => "Description=etcd member",
        Some(("ExecCondition", _)) => line.rsplit_once(" -o ").map_or(line, |(has_data, _)| has_data),
        _ => line,
    });
    let text = [HEADER].into_iter().chain(lines).flat_map(|line| [line, "\n"]).collect();
    let (user, group) = manager.member_user()?.map_or((geteuid(), getegid()), |user| (user.uid, user.gid));
    Ok((text, (user.as_raw(), group.as_raw())))
}
