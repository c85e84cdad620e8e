//! Looking at continuous backup from outside: its files, what `backup list` says of them, and the keys to compare.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcd_client::GetOptions;
use etcd_warden::lab::{Backup, Consistency, Lab, Node, until};
use serde_json::Value;

/// A key, its value, and its creation, modification, version and lease.
pub type Pair = (Vec<u8>, Vec<u8>, [i64; 4]);

const PAGE: i64 = 5000;

pub fn continuous(folder: &Path) -> Backup {
    Backup { destination: folder.display().to_string(), continuous: true, ..Backup::default() }
}

/// The files among the deltas whose names begin with `kind`, in order, with their first and last revisions.
pub fn entries(folder: &Path, kind: &str) -> Vec<(i64, i64, PathBuf)> {
    let within = |dir: &Path| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let entry = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_prefix(kind)?.to_owned();
        let mut numbers = name.split('-').skip(1).map_while(|it| it.parse().ok());
        Some((numbers.next()?, numbers.next()?, path))
    };
    let mut entries: Vec<_> = within(folder).flat_map(|dir| within(&dir)).filter_map(entry).collect();
    entries.sort();
    entries
}

/// Waits until the newest chain reaches the cluster's present revision, and returns that.
pub fn await_saved(lab: &Lab, node: &Node) -> Result<i64> {
    let revision = lab.call(&lab.client_url(node), async |client| client.revision().await)?;
    until(&format!("revision {revision} to be saved"), || {
        let list: Value = serde_json::from_str(&node.command(&["backup", "list", "-o", "json"])?)?;
        let newest = list.as_array().and_then(|list| list.last()).context("there is no backup")?;
        Ok(newest["reach"]["lastRevision"].as_i64() >= Some(revision))
    })?;
    Ok(revision)
}

/// The keys that begin with `prefix` as etcd has them, and its revision.
pub fn pairs(lab: &Lab, node: &Node, prefix: &str) -> Result<(i64, Vec<Pair>)> {
    let pair = |it: &etcd_client::KeyValue| {
        (
            it.key().into(),
            it.value().into(),
            [it.create_revision(), it.mod_revision(), it.version(), it.lease()],
        )
    };
    let (mut revision, mut all, end) =
        (0, Vec::<Pair>::new(), GetOptions::new().with_range(after_prefix(prefix)));
    loop {
        let from = all.last().map_or(prefix.into(), |(key, ..)| [key, &b"\0"[..]].concat());
        let page = end.clone().with_revision(revision).with_limit(PAGE);
        let found = lab
            .call(&lab.client_url(node), async |client| client.get(&from, page, Consistency::Quorum).await)?;
        if revision == 0 {
            revision = found.header().context("no header")?.revision();
        }
        all.extend(found.kvs().iter().map(pair));
        if !found.more() {
            return Ok((revision, all));
        }
    }
}

/// No key of a test has this byte.
fn after_prefix(prefix: &str) -> Vec<u8> {
    [prefix.as_bytes(), &[0xff]].concat()
}
