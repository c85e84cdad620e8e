//! Backups from the DaemonSet's pod, with its read-only root and its Role.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use anyhow::Result;
use serde_json::json;

use crate::bed::Bed;
use crate::host::{self, STATE, until, warden};

fn await_warning(words: &str) -> Result<()> {
    until(words, || Ok(host::local_status()?["warnings"].to_string().contains(words)))
}

/// For a cluster of one that is ready. It is left with no backups in its spec.
pub fn story(bed: &Bed) -> Result<()> {
    bed.patch_spec(json!({ "backup": { "destination": "/backups", "backupIntervalInSecond": 2 } }))?;
    await_warning("below the state directory")?;
    bed.patch_spec(json!({ "backup": { "destination": format!("{STATE}/backups") } }))?;
    until("a backup", || Ok(warden("backup verify")?.contains("-auto.db")))?;
    warden("backup save by-hand.db")?;
    warden("defrag --allow-pause")?;

    // The cluster suite has the real server. This one only shows whose keys sign the request.
    let server = TcpListener::bind("127.0.0.1:0")?;
    let s3 = json!({ "awsSecret": "other", "endpoint": format!("http://{}", server.local_addr()?) });
    bed.patch_spec(json!({ "backup": { "destination": "s3://etcd/prod", "s3": s3 } }))?;
    await_warning("add its name to the secrets in the warden's Role")?;
    bed.patch_spec(json!({ "backup": { "s3": { "awsSecret": "etcd-backup-s3" } } }))?;
    await_warning("the secret etcd-backup-s3 does not exist")?;
    bed.kubectl("create secret generic etcd-backup-s3 --from-literal=AWS_ACCESS_KEY_ID=from-the-api --from-literal=AWS_SECRET_ACCESS_KEY=x")?;
    server.set_nonblocking(true)?;
    until("a request with the secret's key", || {
        let lines = BufReader::new(server.accept()?.0).lines().map_while(Result::ok);
        let mut head = lines.take_while(|line| !line.is_empty());
        Ok(head.any(|line| line.contains("Credential=from-the-api/")))
    })?;
    bed.patch_spec(json!({ "backup": null }))?;
    bed.await_ready(1)
}
