//! Things that go wrong with a node.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
pub use nix::sys::signal::Signal;

use super::{Lab, Node, add_flags, output, power_off};

/// Kills the node's member, and waits for its next process.
pub fn await_restart(node: &Node) -> Result<()> {
    let old = node.member_pid()?;
    node.kill_member()?;
    crate::support::await_new_process(node, old)
}

pub fn reimage(node: &Node) -> Result<()> {
    power_off(&[node])?;
    Ok(fs::remove_dir_all(node.state_dir())?)
}

/// Copies the disk of a node that is off.
pub fn clone_disk(template: &Node, clone: &Node) -> Result<()> {
    let dirs = [template.state_dir(), clone.state_dir()];
    output(Command::new("cp").args(["-a", "--sparse=always"]).args(dirs)).map(drop)
}

/// The node reads the spec through a link from another folder, so that no file event announces an edit.
pub fn hide_spec_edits(lab: &Lab, node: &Node) -> Result<()> {
    fs::create_dir(lab.dir().join("links"))?;
    let link = super::path_in(lab, "links/cluster.json");
    add_flags(node, &["--spec", &link]);
    Ok(std::os::unix::fs::symlink("../spec/cluster.json", link)?)
}

/// The node's warden dies the first time that it passes `point`. The file that is returned then exists.
pub fn arm(lab: &Lab, node: &Node, point: &str) -> Result<PathBuf> {
    let dir = lab.dir().join(format!("crash-points-{}", node.name));
    fs::create_dir_all(dir.join("fired"))?;
    fs::write(dir.join("armed"), point)?;
    node.setup().env.push(("ETCD_WARDEN_CRASH_POINTS".into(), dir.display().to_string()));
    Ok(dir.join("fired").join(point))
}

/// Stands between a node's warden and the real etcd, and can delay or fail a start.
pub struct Gate(PathBuf);

const GATE: &str = r#"#!/bin/sh
here=${0%/*}
if [ "$1" != --version ]; then
    echo "$*" >>"$here/starts"
    while [ -e "$here/held" ]; do sleep 0.2; done
    if [ -e "$here/cursed" ]; then
        echo "words that nobody has listed"
        exit 1
    fi
    if [ -e "$here/broken" ]; then
        echo "this start fails on purpose"
        exit 1
    fi
fi
exec "$here/real" "$@"
"#;

impl Gate {
    pub fn before(lab: &Lab, node: &Node) -> Result<Self> {
        let dir = lab.dir().join(format!("gate-{}", node.name));
        fs::create_dir(&dir)?;
        std::os::unix::fs::symlink(&lab.etcd, dir.join("real"))?;
        fs::write(dir.join("etcd"), GATE)?;
        fs::set_permissions(dir.join("etcd"), fs::Permissions::from_mode(0o755))?;
        add_flags(node, &["--etcd-dir", &dir.display().to_string()]);
        Ok(Self(dir))
    }

    pub fn hold(&self) -> Result<()> {
        Ok(fs::write(self.0.join("held"), "")?)
    }

    pub fn fail_starts(&self) -> Result<()> {
        Ok(fs::write(self.0.join("broken"), "")?)
    }

    /// Starts fail until the member's data has been moved aside.
    pub fn fail_on_present_data(&self, node: &Node) -> Result<()> {
        let mark = node.state_dir().join("data/member/mark");
        fs::write(&mark, "")?;
        Ok(std::os::unix::fs::symlink(mark, self.0.join("cursed"))?)
    }

    pub fn release(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.join("held")).or_else(|_| fs::remove_file(self.0.join("broken")))?)
    }

    /// The command line of each start so far.
    pub fn starts(&self) -> Vec<String> {
        fs::read_to_string(self.0.join("starts")).unwrap_or_default().lines().map(String::from).collect()
    }
}
