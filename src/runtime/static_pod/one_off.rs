//! One-off runs as static pods. The kubelet shows no exit status without an API server, but it starts a
//! container that has failed again, and that leaves a second log.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;

use super::logs;
use super::manifest::{Manifest, Owner, new_pod_name, new_uid};
use super::signs::{self, wait_for_exit};
use super::template::{GRACE, TLS_MOUNT, Template, tls_paths};
use crate::etcd::MemberConfig;
use crate::problem::Problem;
use crate::runtime::one_off::{Job, OneOffRunner, failure_reason};
use crate::spec::{Version, VersionReq};

const POD: &str = "etcd-warden-errand";
const BACKGROUND_POD: &str = "etcd-warden-drill";
const WORK_MOUNT: &str = "/var/lib/etcd-errand";
/// How long the kubelet has to accept the pod and to pull its image.
const START_LIMIT: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct InPods {
    template: Template,
    manifest_dir: PathBuf,
    name: &'static str,
}

struct Pod {
    manifest: Manifest,
    uid: String,
    image: String,
    began: Instant,
    data_dir: PathBuf,
}

impl InPods {
    pub fn new(template: Template, manifest_dir: &Path) -> Result<Self> {
        let runner = Self { template, manifest_dir: manifest_dir.into(), name: POD };
        for name in [POD, BACKGROUND_POD] {
            runner.manifest(name).remove()?;
        }
        Ok(runner)
    }

    fn manifest(&self, name: &str) -> Manifest {
        Manifest(self.manifest_dir.join(format!("{name}.yaml")))
    }
}

#[async_trait]
impl OneOffRunner for InPods {
    async fn version(&mut self, wanted: Option<VersionReq>) -> Result<Version> {
        let exact = wanted.and_then(|wanted| wanted.exact());
        let fix = "pass one such as --etcd-version 3.5.16";
        exact.context(Problem::new("an image takes an exact version", fix))
    }

    fn in_background(&mut self) {
        self.name = BACKGROUND_POD;
    }

    async fn begin(&mut self, dir: &Path, config: MemberConfig) -> Result<Box<dyn Job>> {
        let (tls_copies, tls_dir) = tls_paths(&config).unzip();
        let inside = MemberConfig { tls_dir, ..config };
        let (spec, version) = (&inside.spec, inside.version);
        Owner::check(spec)?;
        Owner::of(spec).take(dir)?;

        let (uid, mut pod) =
            (new_uid(), self.template.auxiliary(&new_pod_name(self.name), spec, version, &inside.args()));
        let mut volumes = vec![("work", dir, Path::new(WORK_MOUNT))];
        volumes.extend(tls_copies.as_deref().map(|copies| ("tls", copies, Path::new(TLS_MOUNT))));
        pod.metadata.uid = Some(uid.clone());
        pod.spec.restart_policy = Some("OnFailure".into());
        if self.name == BACKGROUND_POD {
            (pod.spec.priority_class_name, pod.spec.priority) = (None, None);
        }
        pod.set_volumes_and_env(&volumes, &inside.env());
        pod.etcd.working_dir = Some(WORK_MOUNT.into());

        let (manifest, image) = (self.manifest(self.name), self.template.image(spec, version));
        manifest.write(&pod.to_json())?;
        Ok(Box::new(Pod {
            manifest,
            uid,
            image,
            began: Instant::now(),
            data_dir: dir.join(&inside.data_dir),
        }))
    }
}

#[async_trait]
impl Job for Pod {
    fn outcome(&mut self) -> Result<Option<String>> {
        let (logs, image) = (logs::of_pod(&self.uid)?, &self.image);
        let Some(first) = logs.first() else {
            let fix = format!("check that it runs, and can pull {image}");
            ensure!(
                self.began.elapsed() < START_LIMIT,
                Problem::new("the kubelet has not started etcd", fix)
            );
            return Ok(None);
        };
        match (logs.iter().any(|log| log.restarts > 0), first.tail()) {
            (true, output) if output.is_empty() => bail!("etcd does not start; is it in the image {image}?"),
            (true, output) => bail!("etcd failed: {}", failure_reason(&output)),
            (false, _) => Ok(None),
        }
    }

    async fn stop(&mut self) -> Result<()> {
        let has_exited = || Ok(!signs::is_locked(&self.data_dir)?);
        self.manifest.end(GRACE, has_exited).await?;
        wait_for_exit(has_exited).await
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.manifest.remove().ok();
    }
}
