//! The pods that the kubelet is given.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::manifest::{LAUNCH_ANNOTATION, Launch, Owner};
use crate::etcd::MemberConfig;
use crate::spec::{Spec, Version};

pub const CONTAINER: &str = "etcd";
pub const TRIAL: &str = "etcd-warden-trial";
pub const DATA_MOUNT: &str = "/var/lib/etcd";
/// The pod's grace period. etcd may spend 7 s draining each listener, and as long again handing over
/// leadership.
pub const GRACE_SECONDS: u64 = 30;
const DATA_LINKS_MOUNT: &str = "/etc/etcd/gates";
pub const TLS_MOUNT: &str = "/etc/etcd/tls";
const DEFAULT_REPOSITORY: &str = "quay.io/coreos/etcd";
/// The value of `system-node-critical`, which no admission plugin fills in for a static pod.
const CRITICAL_PRIORITY: i32 = 2_000_001_000;

/// Builds this node's pods.
#[derive(Clone)]
pub struct Template {
    pub namespace: String,
    pub repository: Option<String>,
}

impl Template {
    pub fn image(&self, spec: &Spec, version: Version) -> String {
        let repository = spec.repository.as_deref().or(self.repository.as_deref());
        let tag =
            spec.image_tag.as_deref().unwrap_or("v{version}").replace("{version}", &version.to_string());
        format!("{}:{tag}", repository.unwrap_or(DEFAULT_REPOSITORY))
    }

    /// The base that every pod shares, so that what the kubelet refuses is refused in the image trial
    /// already.
    pub fn pod(&self, name: &str, spec: &Spec, version: Version, args: &[String]) -> Value {
        let mut security = spec.pod.security_context.clone().unwrap_or_default();
        // The files are handed to this user, whichever the image names.
        security.insert("runAsUser".into(), Owner::of(spec).user.into());
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "namespace": self.namespace },
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "priority": CRITICAL_PRIORITY,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "enableServiceLinks": false,
                "securityContext": security,
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image(spec, version),
                    "imagePullPolicy": "IfNotPresent",
                    "command": ["etcd"],
                    "args": args.iter().map(|arg| literal(arg)).collect::<Vec<_>>(),
                    "resources": spec.pod.resources,
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": { "drop": ["ALL"] },
                    },
                }],
            },
        })
    }

    pub fn trial(&self, spec: &Spec, version: Version) -> Value {
        self.pod(TRIAL, spec, version, &["--version".into()])
    }

    pub fn member(&self, config: &MemberConfig, launch: &Launch, data_links: &Path) -> Value {
        // The parent is mounted, since the directory itself is a link that moves when certificates change.
        let tls = config.tls_dir.as_ref().and_then(|dir| dir.parent().zip(dir.file_name()));
        let inside = MemberConfig {
            data_dir: Path::new(DATA_LINKS_MOUNT).join(&launch.uid),
            tls_dir: tls.map(|(_, current)| Path::new(TLS_MOUNT).join(current)),
            ..config.clone()
        };
        let mut pod = self.pod(&launch.pod_name, &config.spec, config.version, &inside.args());

        let metadata = &mut pod["metadata"];
        metadata["uid"] = json!(launch.uid);
        metadata["annotations"] = json!(config.spec.pod.annotations);
        metadata["annotations"]["etcd.version"] = json!(config.version);
        metadata["annotations"][LAUNCH_ANNOTATION] = json!(launch).to_string().into();
        metadata["labels"] = json!(config.spec.pod.labels);
        metadata["labels"]["app"] = json!("etcd");
        metadata["labels"]["etcd_node"] = json!(config.name);
        metadata["labels"]["etcd_cluster"] =
            json!(config.name.rsplit_once('-').map_or(&*config.name, |(cluster, _)| cluster));

        let volumes = [("data", &*config.data_dir, DATA_MOUNT), ("gates", data_links, DATA_LINKS_MOUNT)];
        let volumes = volumes.into_iter().chain(tls.map(|(copies, _)| ("tls", copies, TLS_MOUNT)));
        pod["spec"]["restartPolicy"] = json!(if launch.once { "Never" } else { "Always" });
        set_volumes_and_env(&mut pod, &volumes.collect::<Vec<_>>(), &config.env());
        add_readiness_probe(&mut pod, config);
        pod
    }
}

/// Adds a readiness probe on the metrics port. There is no liveness probe: none can tell a hung member from
/// one that replays its log or waits for quorum.
pub fn add_readiness_probe(pod: &mut Value, config: &MemberConfig) {
    if let Some(metrics) = config.metrics_address() {
        pod["spec"]["containers"][0]["readinessProbe"] = json!({
            "httpGet": { "host": metrics.ip(), "port": metrics.port(), "path": "/health" },
            "periodSeconds": 5,
            "timeoutSeconds": 5,
        });
    }
}

/// Sets the pod's volumes and environment. Each volume is a name, a path on the host and one in the
/// container. Only the first can be written to.
pub fn set_volumes_and_env(
    pod: &mut Value,
    volumes: &[(&str, impl Serialize, impl Serialize)],
    env: &BTreeMap<String, String>,
) {
    pod["spec"]["volumes"] = volumes
        .iter()
        .map(|(name, path, _)| json!({ "name": name, "hostPath": { "path": path, "type": "Directory" } }))
        .collect();
    let container = &mut pod["spec"]["containers"][0];
    container["volumeMounts"] = volumes
        .iter()
        .enumerate()
        .map(|(index, (name, _, mount))| json!({ "name": name, "mountPath": mount, "readOnly": index > 0 }))
        .collect();
    container["env"] =
        env.iter().map(|(name, value)| json!({ "name": name, "value": literal(value) })).collect();
}

/// Escapes `$`, since the kubelet expands `$(NAME)` in arguments and variables.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
