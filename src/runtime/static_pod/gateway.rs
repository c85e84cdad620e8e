//! The gateway's pod that `adopt` leaves. It takes the member's loopback address over, which is what kubeadm's
//! API server dials, so that neither the API server nor kubeadm's configuration has to change.
//!
//! It runs the host's copy of this program in the member's image, and so needs no image of its own.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::host_binary;
use super::manifest::{Manifest, new_uid};
use super::template::{Template, host_volume, literal, mount};
use crate::etcd::MemberConfig;
use crate::fs::{folder_of, remove_durably};
use crate::spec::Spec;

const NAME: &str = "etcd-warden-gateway";
const LISTEN: &str = "--listen=";

pub struct GatewayPod(Manifest);

impl GatewayPod {
    pub fn in_dir(manifest_dir: &Path) -> Self {
        Self(Manifest(manifest_dir.join(format!("{NAME}.yaml"))))
    }

    pub fn path(&self) -> &Path {
        &self.0.0
    }

    /// Where it listens, if there is such a pod.
    pub fn address(&self) -> Option<SocketAddr> {
        let pod = self.0.pod();
        let mut args = pod["spec"]["containers"][0]["args"].as_array()?.iter().filter_map(Value::as_str);
        args.find_map(|arg| arg.strip_prefix(LISTEN)?.parse().ok())
    }

    /// Writes the manifest. The gateway yields `address` to the warden's member and to the pod at `standalone`.
    pub fn write(
        &self,
        member: &MemberConfig,
        address: SocketAddr,
        endpoints: &[String],
        standalone: &Path,
        state_dir: &Path,
    ) -> Result<()> {
        let program = host_binary::gateway_path(state_dir);
        host_binary::copy_to(&program).with_context(|| format!("cannot write {}", program.display()))?;
        let manifest_dir = folder_of(self.path());
        let yielded_to: [PathBuf; 2] = [standalone.into(), Manifest::of_member(manifest_dir).0];
        let mut args = vec!["gateway".into(), format!("{LISTEN}{address}")];
        args.push(format!("--state-dir={}", state_dir.display()));
        args.extend(endpoints.iter().map(|url| format!("--endpoints={url}")));
        args.extend(yielded_to.iter().map(|manifest| format!("--yield-to={}", manifest.display())));

        let Spec { repository, image_tag, .. } = member.spec.clone();
        let mut spec = Spec { repository, image_tag, ..Spec::of_size(1) };
        // With no CPU limit, which would throttle every request of the API server.
        spec.pod.resources.requests =
            [("cpu", "100m"), ("memory", "16Mi")].map(|(k, v)| (k.into(), v.into())).into();
        let template = Template { namespace: "kube-system".into(), repository: None };
        let mut pod = template.pod(NAME, &spec, member.version, &args);
        // The UID that a kubelet derives changes with its release, and the pod would be replaced.
        pod.metadata.uid = Some(new_uid());
        pod.etcd.name = "gateway".into();
        pod.etcd.command = Some(vec![literal(&program.display().to_string())]);
        pod.spec.restart_policy = Some("Always".into());
        // With the libraries in any case, since a later copy may need them.
        let read: Vec<_> =
            [("manifests", manifest_dir)].into_iter().chain(host_binary::libraries()).collect();
        let mounts = read.iter().map(|(name, dir)| mount(name, dir, Some(true)));
        pod.etcd.volume_mounts = Some(mounts.chain([mount("state", state_dir, None)]).collect());
        let volumes = read.iter().copied().chain([("state", state_dir)]);
        pod.spec.volumes = Some(volumes.map(|(name, dir)| host_volume(name, dir, None)).collect());
        self.0.write(&pod.to_json())
    }

    pub fn remove(&self, state_dir: &Path) -> Result<()> {
        self.0.remove()?;
        remove_durably(&host_binary::gateway_path(state_dir)).map(drop)
    }
}
