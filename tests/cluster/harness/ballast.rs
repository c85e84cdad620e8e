//! Making a database large, and hollow.

use anyhow::Result;
use etcd_client::{DeleteOptions, Txn, TxnOp};

use super::{Lab, Node, until, until_ok};

pub const MEGABYTE: usize = 1_000_000;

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
