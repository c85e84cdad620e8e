//! What stands in for kubeadm's `etcd.yaml` while a warden has the member.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::adopt::paths::write_file;

const FIRST_LINE: &str = "# etcd-warden runs this node's etcd. `etcd-warden release` is the way back.\n";
const REST: &str = "\
# This pod never runs. kubeadm reads it: `upgrade` leaves an etcd of a later version alone,
# and with an external etcd, `reset` finds no data directory to empty.
apiVersion: v1
kind: Pod
metadata:
  name: etcd-placeholder
  namespace: kube-system
spec:
  nodeSelector: {etcd.database.coreos.com/placeholder: never-runs}
  containers:
    - {name: etcd, image: 'localhost/managed-by-etcd-warden:999.0.0', imagePullPolicy: Never}
";

pub fn is_at(manifest: &Path) -> bool {
    fs::read(manifest).is_ok_and(|bytes| bytes.starts_with(FIRST_LINE.as_bytes()))
}

/// Writes it, unless some file is there.
pub fn leave_at(manifest: &Path) -> Result<()> {
    if manifest.try_exists()? {
        Ok(())
    } else {
        write_file(manifest, [FIRST_LINE, REST].concat().as_bytes(), 0o600)
    }
}
