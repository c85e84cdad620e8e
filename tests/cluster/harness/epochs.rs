//! What a cluster holds after a `restore` or a `recover`, as etcd's own client tells it.

use anyhow::{Context, Result, ensure};

use super::{Lab, Node, Status};

/// `line` is split at spaces.
pub fn etcdctl(lab: &Lab, node: &Node, line: &str) -> Result<String> {
    let mut etcdctl = crate::support::etcdctl(lab, &lab.client_url(node));
    let output =
        etcdctl.args(["--dial-timeout=20s", "--command-timeout=20s"]).args(line.split(' ')).output()?;
    ensure!(output.status.success(), "etcdctl {line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Those of `wanted` that exist.
pub fn keys<'a>(lab: &Lab, node: &Node, wanted: &[&'a str]) -> Result<Vec<&'a str>> {
    let found =
        wanted.iter().map(|key| Ok((!etcdctl(lab, node, &format!("get {key}"))?.is_empty()).then_some(*key)));
    found.filter_map(Result::transpose).collect()
}

pub fn revision(lab: &Lab, node: &Node) -> Result<i64> {
    Ok(lab.call(&lab.client_url(node), async |client| client.status().await)?.revision)
}

/// Waits until all of `nodes` have a member in one ready cluster of that epoch.
pub fn await_epoch(nodes: &[&Node], epoch: u32) -> Result<Status> {
    let is_whole =
        |status: &Status| status.epoch == epoch && status.ready && status.members.len() == nodes.len();
    let seen = nodes.iter().map(|node| node.await_status(&format!("epoch {epoch}"), is_whole));
    let mut seen = seen.collect::<Result<Vec<_>>>()?;
    let last = seen.pop().context("no node")?;
    ensure!(seen.iter().all(|status| status.cluster_id == last.cluster_id), "there is more than one cluster");
    Ok(last)
}
