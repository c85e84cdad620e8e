//! Reading and writing a cluster's keys, as a client of etcd does.

use anyhow::Result;
use etcd_client::{DeleteOptions, Txn, TxnOp};

use super::{Lab, Node, judge, output, until, until_ok};

pub const MEGABYTE: usize = 1_000_000;
pub const COORDINATOR: &str = "/etcd-warden/live/coordinator";

/// `line` is split at spaces.
pub fn etcdctl(lab: &Lab, node: &Node, line: &str) -> Result<String> {
    output(patient_etcdctl(lab, node).args(line.split(' ')))
}

/// Runs `etcdctl put` with a key, a value that may have spaces, and perhaps flags.
pub fn overwrite(lab: &Lab, node: &Node, args: &[&str]) -> Result<()> {
    judge(patient_etcdctl(lab, node).arg("put").args(args).output()?, 0, &["OK"]).map(drop)
}

fn patient_etcdctl(lab: &Lab, node: &Node) -> std::process::Command {
    let mut etcdctl = crate::support::etcdctl(lab, &lab.client_url(node));
    etcdctl.args(["--dial-timeout=20s", "--command-timeout=20s"]);
    etcdctl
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

/// From etcd itself, not from a warden.
pub fn member_count(lab: &Lab, url: &str) -> Result<usize> {
    Ok(lab.call(url, async |client| client.members().await)?.members.len())
}

pub fn put(lab: &Lab, node: &Node, key: &str, value: impl Into<Vec<u8>>) -> Result<()> {
    let txn = Txn::new().and_then([TxnOp::put(key, value, None)]);
    lab.call(&lab.client_url(node), async |client| client.txn(txn).await).map(drop)
}

pub fn add_ballast(lab: &Lab, node: &Node, megabytes: usize) -> Result<()> {
    let add = |number| put(lab, node, &format!("/ballast/{number}"), vec![b'x'; MEGABYTE]);
    (0..megabytes).try_for_each(|number| until_ok("a large write", || add(number)))
}

pub fn delete_ballast(lab: &Lab, node: &Node) -> Result<()> {
    let txn = Txn::new().and_then([TxnOp::delete("/ballast/", Some(DeleteOptions::new().with_prefix()))]);
    until("a delete", || lab.call(&lab.client_url(node), async |client| client.txn(txn.clone()).await))
}

pub fn compact(lab: &Lab, node: &Node) -> Result<()> {
    let url = lab.client_url(node);
    until_ok("a compaction", || lab.call(&url, async |client| client.compact(client.revision().await?).await))
}
