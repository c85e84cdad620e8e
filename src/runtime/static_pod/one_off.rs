//! One-off runs as static pods. The kubelet shows no exit status without an API server, but it starts a
//! container that has failed again, and that leaves a second log.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;

use super::logs;
use super::manifest::{Manifest, Owner, new_pod_name, new_uid};
use super::signs::{self, wait_for_exit};
use super::template::{TLS_MOUNT, Template, tls_paths};
use crate::etcd::MemberConfig;
use crate::problem::Problem;
use crate::runtime::one_off::{Job, OneOff, OneOffRunner, failure_reason, tool_env, tools_of};
use crate::spec::{Version, VersionReq};

const POD: &str = "etcd-warden-errand";
const WORK_MOUNT: &str = "/var/lib/etcd-errand";
/// How long the kubelet has to accept the pod and to pull its image.
const START_LIMIT: Duration = Duration::from_mins(5);

/// Starts one-off runs as static pods.
#[derive(Clone)]
pub struct InPods {
    template: Template,
    manifest: Manifest,
}

struct Pod {
    manifest: Manifest,
    uid: String,
    program: &'static str,
    image: String,
    began: Instant,
    dir: PathBuf,
    data_dir: Option<PathBuf>,
    /// `None` for etcd, which runs until it is stopped.
    is_done: Option<fn(&str, &Path) -> bool>,
}

impl InPods {
    pub fn new(template: Template, manifest_dir: &Path) -> Result<Self> {
        let manifest = Manifest(manifest_dir.join(format!("{POD}.yaml")));
        manifest.remove()?;
        Ok(Self { template, manifest })
    }
}

#[async_trait]
impl OneOffRunner for InPods {
    async fn version(&mut self, wanted: Option<VersionReq>) -> Result<Version> {
        let exact = wanted.and_then(|wanted| wanted.exact());
        let fix = "pass one such as --etcd-version 3.5.16";
        exact.context(Problem::new("an image takes an exact version", fix))
    }

    async fn begin(&mut self, dir: &Path, one_off: OneOff) -> Result<Box<dyn Job>> {
        let (mut tls_copies, mut data_dir) = (None, None);
        let (program, version, spec, args, env, is_done) = match one_off {
            OneOff::Tool { version, spec, args, is_done } => {
                (tools_of(version)[0], version, *spec, args, tool_env(), Some(is_done))
            }
            OneOff::Etcd(config) => {
                let (copies, tls_dir) = tls_paths(&config).unzip();
                let inside = MemberConfig { tls_dir, ..*config };
                (tls_copies, data_dir) = (copies, Some(dir.join(&inside.data_dir)));
                let (args, env) = (inside.args(), inside.env());
                ("etcd", inside.version, inside.spec, args, env, None)
            }
        };
        Owner::check(&spec)?;
        Owner::of(&spec).take(dir)?;

        let (uid, mut pod) = (new_uid(), self.template.pod(&new_pod_name(POD), &spec, version, &args));
        let mut volumes = vec![("work", dir, Path::new(WORK_MOUNT))];
        volumes.extend(tls_copies.as_deref().map(|copies| ("tls", copies, Path::new(TLS_MOUNT))));
        pod.metadata.uid = Some(uid.clone());
        pod.spec.restart_policy = Some("OnFailure".into());
        pod.set_volumes_and_env(&volumes, &env);
        pod.etcd.command = Some(vec![program.into()]);
        pod.etcd.working_dir = Some(WORK_MOUNT.into());

        let (manifest, image) = (self.manifest.clone(), self.template.image(&spec, version));
        manifest.write(&pod.to_json())?;
        let (began, dir) = (Instant::now(), dir.into());
        Ok(Box::new(Pod { manifest, uid, program, image, began, dir, data_dir, is_done }))
    }
}

#[async_trait]
impl Job for Pod {
    fn outcome(&mut self) -> Result<Option<String>> {
        let (logs, Self { program, image, .. }) = (logs::of_pod(&self.uid)?, &*self);
        let Some(first) = logs.first() else {
            if self.began.elapsed() < START_LIMIT {
                return Ok(None);
            }
            let fix = format!("check that it runs, and can pull {image}");
            bail!(Problem::new(format!("the kubelet has not started {program}"), fix));
        };
        let output = first.tail();
        match logs.iter().any(|log| log.restarts > 0) {
            true if output.is_empty() => bail!("{program} does not start; is it in the image {image}?"),
            true => bail!("{program} failed: {}", failure_reason(&output)),
            false => Ok(self.is_done.is_some_and(|is_done| is_done(&output, &self.dir)).then_some(output)),
        }
    }

    async fn stop(&mut self) -> Result<()> {
        self.manifest.remove()?;
        let Some(data_dir) = self.data_dir.clone() else { return Ok(()) };
        wait_for_exit(move || Ok(!signs::is_locked(&data_dir)?)).await
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.manifest.remove().ok();
    }
}
