//! Changing which release runs on a node, as an update of the DaemonSet or of the package does.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::*;
use crate::support;

pub const TODAY: &str = env!("CARGO_PKG_VERSION");
pub const LAST: &str = "0.1.0";
const NO_SUCH_COMMIT: i32 = 3;

/// Its program, built if need be. `None` after `missing`.
pub fn last_release() -> Result<Option<PathBuf>> {
    let script = Path::new(ROOT).join("scripts/last-release");
    let built = Command::new(script).stderr(Stdio::inherit()).output()?;
    if built.status.code() == Some(NO_SUCH_COMMIT) {
        support::missing("the last release, whose commit is not in this checkout");
        return Ok(None);
    }
    ensure!(built.status.success(), "scripts/last-release: {}", built.status);
    let program = PathBuf::from(String::from_utf8(built.stdout)?.trim_end());
    judge(Command::new(&program).arg("--version").output()?, 0, &[LAST])?;
    Ok(Some(program))
}

pub fn stop(node: &Node) -> Result<()> {
    signal(node.warden_pid(), Signal::SIGTERM)?;
    until("the warden to exit", || Ok(node.warden_pid().is_none()))
}

/// To today's build with no `program`. Returns once the new warden has registered.
pub fn switch(node: &Node, program: Option<&Path>) -> Result<()> {
    if node.warden_pid().is_some() {
        stop(node)?;
    }
    node.setup().program = program.map(PathBuf::from);
    node.start()?;
    let is_registered = |status: &Status| status.nodes.iter().any(|it| it.name == node.name);
    let status = node.await_status("its registration", |status| status.ready && is_registered(status))?;
    ensure!(status.version.as_deref() == program.is_none().then_some(TODAY), "{:?} runs", status.version);
    Ok(())
}

/// Until `witness`, which runs today's build, shows the nodes on these versions.
pub fn await_versions(witness: &Node, wanted: &[&str]) -> Result<Status> {
    witness.await_status(&format!("wardens of {wanted:?}"), |status| {
        status.ready
            && status.nodes.iter().map(|node| node.version.as_deref()).eq(wanted.iter().copied().map(Some))
    })
}
