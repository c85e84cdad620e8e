//! A static pod's manifest file, and what it records of the launch.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::signs::wait_for_exit;
use super::template::WAL_MOUNT;
use crate::etcd::MemberConfig;
use crate::fs::{chown_tree, if_present, publish, remove_durably, stage, write_atomically};
use crate::spec::Spec;

pub const LAUNCH_ANNOTATION: &str = "etcd.database.coreos.com/launch";
/// How long the kubelet gets to act on an expired manifest before that is removed.
const EXPIRY_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Manifest(pub PathBuf);

/// What a later warden must know of the pod. It is an annotation of the manifest, so the two agree.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub uid: String,
    pub pod_name: String,
    pub once: bool,
    pub data_dir: PathBuf,
    /// The folder of a log that is apart from the data, as the container sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wal: Option<PathBuf>,
    pub peer_listener: SocketAddr,
    pub owner: Owner,
}

/// The user and the group that a pod runs as, and that own its files.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    user: u32,
    group: u32,
}

pub fn new_uid() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// `stem` with a random suffix. The kubelet puts a pod off for 10 to 15 s while it clears away a namesake.
pub fn new_pod_name(stem: &str) -> String {
    format!("{stem}-{:05x}", fastrand::u32(..1 << 20))
}

impl Manifest {
    pub fn of_member(manifest_dir: &Path) -> Self {
        Self(manifest_dir.join("etcd-warden-member.yaml"))
    }

    /// Writes the pod as JSON, which is YAML in which no text can be taken for anything else.
    pub fn write(&self, pod: &Value) -> Result<()> {
        write_atomically(&self.0, &serde_json::to_vec_pretty(pod)?, 0o600)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// As [`Self::write`], and the pod that was here goes on as `former`.
    pub(super) fn write_beside(&self, pod: &Value, former: &Self) -> Result<()> {
        self.write_after(pod, || fs::hard_link(&self.0, &former.0))
    }

    /// As [`Self::write`], for a pod of another name. Without the removal, the kubelet would keep the old pod
    /// until its next scan of the folder, in up to 20 s.
    pub(super) fn write_as_new_file(&self, pod: &Value) -> Result<()> {
        self.write_after(pod, || fs::remove_file(&self.0))
    }

    /// Runs `step` once the disk has had room for `pod`, and before the kubelet can see it.
    fn write_after(&self, pod: &Value, step: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(pod)?;
        let staged = stage(&self.0, 0o600, |file| file.write_all(&bytes));
        let written = staged.and_then(|()| step()).and_then(|()| publish(&self.0));
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }

    pub fn remove(&self) -> Result<()> {
        remove_durably(&self.0).map(drop)
    }

    /// Has the kubelet end the pod, and kill it after `grace`, and removes the manifest.
    /// A kubelet that has not reached the API server since it started stops no pod for the removal alone.
    pub async fn end(&self, grace: Duration, has_exited: impl Fn() -> Result<bool>) -> Result<()> {
        // On a full disk the removal has to do.
        if !has_exited().unwrap_or(false) && self.expire(grace).is_ok() {
            tokio::time::timeout(EXPIRY_LIMIT, wait_for_exit(has_exited)).await.ok();
        }
        self.remove()
    }

    pub fn expire(&self, grace: Duration) -> Result<()> {
        self.write_expired(serde_json::from_slice(&fs::read(&self.0)?)?, grace)
    }

    /// Writes `pod` with a deadline that has passed. Its UID keeps it the same pod.
    pub(super) fn write_expired(&self, mut pod: Value, grace: Duration) -> Result<()> {
        pod["spec"]["terminationGracePeriodSeconds"] = json!(grace.as_secs());
        pod["spec"]["activeDeadlineSeconds"] = json!(1);
        self.write(&pod)
    }

    pub fn is_expired(&self) -> bool {
        self.pod()["spec"].get("activeDeadlineSeconds").is_some()
    }

    /// `Null` if the file cannot be read.
    pub(super) fn pod(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.0).unwrap_or_default()).unwrap_or_default()
    }

    pub fn launch(&self) -> Result<Option<Launch>> {
        let cannot_read = || format!("cannot read {}", self.0.display());
        let Some(bytes) = if_present(fs::read(&self.0)).with_context(cannot_read)? else { return Ok(None) };
        let pod: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let launch = pod["metadata"]["annotations"][LAUNCH_ANNOTATION].as_str().unwrap_or_default();
        serde_json::from_str(launch).map(Some).ok().with_context(|| {
            format!("{} is not as a warden wrote it; delete it, and it is written again", self.0.display())
        })
    }
}

impl Launch {
    pub fn new(config: &MemberConfig, once: bool) -> Self {
        Self {
            uid: new_uid(),
            pod_name: new_pod_name(&config.name),
            once,
            data_dir: config.data_dir.clone(),
            wal: config.wal.as_ref().map(|wal| wal.under(WAL_MOUNT).log()),
            peer_listener: config.listeners.peers[0].local_address(),
            owner: Owner::of(&config.spec),
        }
    }
}

fn security_setting<'a>(spec: &'a Spec, name: &str) -> Option<&'a Value> {
    spec.pod.security_context.as_ref()?.get(name)
}

impl Owner {
    pub fn of(spec: &Spec) -> Self {
        let id = |name| u32::try_from(security_setting(spec, name)?.as_u64()?).ok();
        Self { user: id("runAsUser").unwrap_or(0), group: id("runAsGroup").or(id("fsGroup")).unwrap_or(0) }
    }

    pub fn ids(self) -> (u32, u32) {
        (self.user, self.group)
    }

    pub fn is_root(self) -> bool {
        self.user == 0
    }

    pub fn check(spec: &Spec) -> Result<()> {
        ensure!(
            !Self::of(spec).is_root() || security_setting(spec, "runAsNonRoot") != Some(&Value::Bool(true)),
            "pod.securityContext has runAsNonRoot; add a runAsUser other than 0 to own the member's files"
        );
        Ok(())
    }

    /// Makes this user the owner of `path` and all below it. The kubelet applies no `fsGroup` to a host path.
    pub fn take(self, path: &Path) -> Result<()> {
        chown_tree(path, self.ids()).with_context(|| {
            format!("cannot hand {} to user {}, which takes CAP_CHOWN", path.display(), self.user)
        })
    }
}
