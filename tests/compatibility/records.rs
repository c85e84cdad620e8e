//! Reading and writing the stored records behind the wardens' backs, as another release would.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::harness::*;

pub const HISTORY: &str = "/etcd-warden/history";

/// Frames, by key or by file name.
pub type Frames = BTreeMap<String, Value>;

pub fn in_etcd(lab: &Lab, node: &Node) -> Result<Frames> {
    let listed = etcdctl(lab, node, "get --prefix /etcd-warden/")?;
    let lines: Vec<_> = listed.lines().collect();
    let (pairs, _) = lines.as_chunks();
    pairs.iter().map(|[key, frame]| Ok((key.to_string(), serde_json::from_str(frame)?))).collect()
}

/// The spec or the cluster state, as a warden of another release would write it.
pub fn commit(lab: &Lab, node: &Node, key: &str, frame: &str) -> Result<()> {
    lab.put_as_warden(&lab.dir().join("secrets"), &lab.client_url(node), key, frame)
}

pub fn on_disk(node: &Node) -> Result<Frames> {
    let files =
        node.state_dir().read_dir()?.flatten().map(|file| file.file_name().to_string_lossy().into_owned());
    let read =
        |name: String| Ok((name.clone(), serde_json::from_slice(&fs::read(node.state_dir().join(name))?)?));
    files.filter(|name| name.ends_with(".json")).map(read).collect()
}

/// Whether the first release could open all that is stored.
pub fn require_format_1(lab: &Lab, nodes: &[&Node]) -> Result<()> {
    let on_disks = nodes.iter().map(|node| on_disk(node)).collect::<Result<Vec<_>>>()?;
    for (name, frame) in in_etcd(lab, nodes[0])?.into_iter().chain(on_disks.into_iter().flatten()) {
        ensure!(frame["format"] == 1, "{name} has format {}", frame["format"]);
    }
    Ok(())
}
