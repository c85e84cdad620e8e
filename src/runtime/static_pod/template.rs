//! The pods that the kubelet is given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EnvVar, HTTPGetAction, HostPathVolumeSource, Pod, PodSpec, Probe,
    ResourceRequirements, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Map, Value, json};

use super::manifest::{LAUNCH_ANNOTATION, Launch, Owner};
use crate::etcd::MemberConfig;
use crate::spec::{Resources, Spec, Version, quantity};

pub const CONTAINER: &str = "etcd";
pub const DATA_MOUNT: &str = "/var/lib/etcd";
pub const WAL_MOUNT: &str = "/var/lib/etcd-wal";
/// The folder that those two are in.
pub const MOUNTS: &str = "/var/lib";
/// The pod's grace period. etcd may take 7 s to drain each listener, and 7 s to hand over leadership.
pub const GRACE: Duration = Duration::from_secs(30);
const DATA_LINKS_MOUNT: &str = "/etc/etcd/gates";
pub const TLS_MOUNT: &str = "/etc/etcd/tls";
/// kubeadm's annotation, which differs from node to node and so is in no spec.
pub const KUBEADM_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";
const DEFAULT_REPOSITORY: &str = "quay.io/coreos/etcd";
/// The value of `system-node-critical`, which no admission plugin fills in for a static pod.
const CRITICAL_PRIORITY: i32 = 2_000_001_000;

#[derive(Clone)]
pub struct Template {
    pub namespace: String,
    pub repository: Option<String>,
}

/// A pod that is being built.
#[derive(Clone, PartialEq)]
pub struct StaticPod {
    pub metadata: ObjectMeta,
    /// Its containers are those that start before `etcd`.
    pub spec: PodSpec,
    pub etcd: Container,
    /// As JSON, because `PodSecurityContext` would drop a field that only a newer release knows.
    security_context: Map<String, Value>,
}

impl Template {
    pub fn image(&self, spec: &Spec, version: Version) -> String {
        let repository = spec.repository.as_deref().or(self.repository.as_deref());
        let tag =
            spec.image_tag.as_deref().unwrap_or("v{version}").replace("{version}", &version.to_string());
        format!("{}:{tag}", repository.unwrap_or(DEFAULT_REPOSITORY))
    }

    /// The base of every pod, so that what the kubelet refuses is refused in the image trial already.
    pub(super) fn pod(&self, name: &str, spec: &Spec, version: Version, args: &[String]) -> StaticPod {
        let mut security_context = spec.pod.security_context.clone().unwrap_or_default();
        // The files are handed to this user, whichever the image names.
        security_context.insert("runAsUser".into(), Owner::of(spec).ids().0.into());
        let (name, namespace) = (Some(name.into()), Some(self.namespace.clone()));
        StaticPod {
            metadata: ObjectMeta { name, namespace, ..Default::default() },
            spec: PodSpec {
                host_network: Some(true),
                priority_class_name: Some("system-node-critical".into()),
                priority: Some(CRITICAL_PRIORITY),
                restart_policy: Some("Never".into()),
                termination_grace_period_seconds: Some(GRACE.as_secs().cast_signed()),
                enable_service_links: Some(false),
                ..Default::default()
            },
            etcd: Container {
                name: CONTAINER.into(),
                image: Some(self.image(spec, version)),
                image_pull_policy: Some("IfNotPresent".into()),
                command: Some(vec!["etcd".into()]),
                args: Some(args.iter().map(|arg| literal(arg)).collect()),
                resources: Some(requirements(&spec.pod.resources)),
                security_context: Some(confined(None)),
                ..Default::default()
            },
            security_context,
        }
    }

    /// A pod that runs for a moment beside the member. To admit a static pod the kubelet evicts others, so it
    /// requests no processor, memory or storage. Other resources can only be requested in full.
    pub fn auxiliary(&self, name: &str, spec: &Spec, version: Version, args: &[String]) -> StaticPod {
        let mut spec = spec.clone();
        // A request that is left out is taken to equal the limit.
        spec.pod
            .resources
            .requests
            .extend(["cpu", "memory", "ephemeral-storage"].map(|it| (it.into(), "0".into())));
        self.pod(name, &spec, version, args)
    }

    pub fn member(&self, config: &MemberConfig, launch: &Launch, data_links: &Path) -> StaticPod {
        let (tls_copies, tls_dir) = tls_paths(config).unzip();
        let link = Path::new(DATA_LINKS_MOUNT).join(&launch.uid);
        let by_link = |mount: &str| link.join(Path::new(mount).file_name().unwrap_or_default());
        let wal = config.wal.as_ref().map(|wal| wal.under(by_link(WAL_MOUNT)));
        let data_dir = if wal.is_some() { by_link(DATA_MOUNT) } else { link };
        let inside = MemberConfig { data_dir, wal, tls_dir, ..config.clone() };
        let mut pod = self.pod(&launch.pod_name, &config.spec, config.version, &inside.args());
        let cluster = config.name.rsplit_once('-').map_or(&*config.name, |(cluster, _)| cluster);
        pod.metadata.uid = Some(launch.uid.clone());
        pod.set_metadata(
            &config.spec,
            &[("app", "etcd"), ("etcd_node", &config.name), ("etcd_cluster", cluster)],
            &[("etcd.version", &config.version.to_string()), (LAUNCH_ANNOTATION, &json!(launch).to_string())],
        );
        // By this, `kubeadm join` and `reset` on other nodes find the member.
        if config.spec.is_kubeadms() {
            pod.metadata
                .annotations
                .get_or_insert_default()
                .insert(KUBEADM_URLS.into(), config.client_urls.join(","));
        }
        let mut volumes = vec![
            ("data", &*config.data_dir, Path::new(DATA_MOUNT)),
            ("gates", data_links, Path::new(DATA_LINKS_MOUNT)),
        ];
        volumes.extend(tls_copies.as_deref().map(|copies| ("tls", copies, Path::new(TLS_MOUNT))));
        pod.allow_data_of_any_owner(&config.spec);
        pod.spec.restart_policy = Some(if launch.once { "Never" } else { "Always" }.into());
        pod.set_volumes_and_env(&volumes, &config.env());
        config.wal.iter().for_each(|wal| pod.add_wal_volume(&wal.root, Path::new(WAL_MOUNT)));
        pod.add_readiness_probe(config);
        pod
    }
}

/// The pod that `release` leaves, with the user and the group that it runs as. It has the names and the
/// annotation by which kubeadm knows its own, and each folder is mounted at its path on the host.
pub fn standalone_pod(
    config: &MemberConfig,
    repository: Option<String>,
    has_one_ca: bool,
) -> (Value, (u32, u32)) {
    let template = Template { namespace: "kube-system".into(), repository };
    let mut pod = template.pod("etcd", &config.spec, config.version, &[]);
    pod.set_metadata(
        &config.spec,
        &[("component", "etcd"), ("tier", "control-plane")],
        &[(KUBEADM_URLS, &config.client_urls.join(","))],
    );
    let mut volumes = vec![("etcd-data", &*config.data_dir, &*config.data_dir)];
    volumes.extend(config.tls_dir.as_deref().map(|dir| ("etcd-certs", dir, dir)));
    pod.allow_data_of_any_owner(&config.spec);
    pod.spec.restart_policy = Some("Always".into());
    pod.set_volumes_and_env(&volumes, &config.env());
    if let Some(wal) = config.wal.as_ref().filter(|wal| wal.root != config.data_dir) {
        pod.add_wal_volume(&wal.root, &wal.root);
    }
    pod.add_readiness_probe(config);

    let flag = |arg: &String| match arg.rsplit_once('/') {
        Some((start, _)) if has_one_ca && arg.contains("trusted-ca-file=") => {
            literal(&format!("{start}/ca.crt"))
        }
        _ => literal(arg),
    };
    pod.etcd.args = None;
    pod.etcd.command = Some(["etcd".into()].into_iter().chain(config.args().iter().map(flag)).collect());
    (pod.to_json(), Owner::of(&config.spec).ids())
}

impl StaticPod {
    pub fn to_json(&self) -> Value {
        let Self { metadata, mut spec, etcd, security_context } = self.clone();
        spec.containers.push(etcd);
        let mut pod = json!(Pod { metadata, spec: Some(spec), status: None });
        pod["spec"]["securityContext"] = security_context.into();
        pod
    }

    /// Sets the spec's labels and annotations, and these over them.
    fn set_metadata(&mut self, spec: &Spec, labels: &[(&str, &str)], annotations: &[(&str, &str)]) {
        let merged = |given: &BTreeMap<String, String>, own: &[(&str, &str)]| {
            let mut all = given.clone();
            all.extend(own.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
            Some(all)
        };
        self.metadata.labels = merged(&spec.pod.labels, labels);
        self.metadata.annotations = merged(&spec.pod.annotations, annotations);
    }

    /// The CIS benchmark has the data given to the user `etcd`, while the member goes on running as root.
    fn allow_data_of_any_owner(&mut self, spec: &Spec) {
        if Owner::of(spec).is_root() {
            self.etcd.security_context = Some(confined(Some(vec!["DAC_OVERRIDE".into()])));
        }
    }

    /// Adds the only probe. A liveness probe could not tell a hang from a log's replay or a wait for quorum.
    fn add_readiness_probe(&mut self, config: &MemberConfig) {
        self.etcd.readiness_probe = config.metrics_address().map(|metrics| Probe {
            http_get: Some(HTTPGetAction {
                host: Some(metrics.ip().to_string()),
                port: IntOrString::Int(metrics.port().into()),
                path: Some("/health".into()),
                ..Default::default()
            }),
            period_seconds: Some(5),
            timeout_seconds: Some(5),
            ..Default::default()
        });
    }

    fn add_wal_volume(&mut self, on_host: &Path, inside: &Path) {
        self.spec.volumes.get_or_insert_default().push(host_volume("wal", on_host, Some("Directory")));
        self.etcd.volume_mounts.get_or_insert_default().push(mount("wal", inside, Some(false)));
    }

    /// Sets the pod's volumes and environment. Each volume is a name, a path on the host and one in the
    /// container. Only the first can be written to.
    pub fn set_volumes_and_env(&mut self, volumes: &[(&str, &Path, &Path)], env: &BTreeMap<String, String>) {
        let on_host = volumes.iter().map(|(name, path, _)| host_volume(name, path, Some("Directory")));
        let mounts =
            volumes.iter().enumerate().map(|(index, (name, _, path))| mount(name, path, Some(index > 0)));
        let variable = |name, value| EnvVar { name, value: Some(literal(value)), value_from: None };
        self.spec.volumes = Some(on_host.collect());
        self.etcd.volume_mounts = Some(mounts.collect());
        self.etcd.env = Some(env.iter().map(|(name, value)| variable(name.clone(), value)).collect());
    }
}

/// The folder to mount at [`TLS_MOUNT`], and where the TLS directory then is in the container.
/// The parent is mounted, since the directory itself is a link that moves when certificates change.
pub fn tls_paths(config: &MemberConfig) -> Option<(PathBuf, PathBuf)> {
    let dir = config.tls_dir.as_ref()?;
    Some((dir.parent()?.into(), Path::new(TLS_MOUNT).join(dir.file_name()?)))
}

pub fn host_volume(name: &str, path: &Path, kind: Option<&str>) -> Volume {
    let source = HostPathVolumeSource { path: path.display().to_string(), type_: kind.map(String::from) };
    Volume { name: name.into(), host_path: Some(source), ..Default::default() }
}

pub fn mount(name: &str, path: &Path, read_only: Option<bool>) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.display().to_string(), read_only, ..Default::default() }
}

/// The security context of a container with a read-only root, and no capabilities but those in `add`.
pub fn confined(add: Option<Vec<String>>) -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add }),
        ..Default::default()
    }
}

/// Refuses what the kubelet would refuse in the member's pod and not in an [auxiliary](Template::auxiliary) one.
pub fn check_requests(Resources { requests, limits }: &Resources) -> Result<()> {
    for (name, request) in requests {
        let Some(limit) = limits.get(name) else { continue };
        ensure!(
            quantity(request) <= quantity(limit),
            "pod.resources requests {request} of {name}; raise its limit of {limit}"
        );
    }
    Ok(())
}

fn requirements(Resources { requests, limits }: &Resources) -> ResourceRequirements {
    let [requests, limits] = [requests, limits].map(|given| {
        let quantities = given.iter().map(|(name, amount)| (name.clone(), Quantity(amount.clone())));
        (!given.is_empty()).then(|| quantities.collect())
    });
    ResourceRequirements { requests, limits, claims: None }
}

/// Escapes `$`, since the kubelet expands `$(NAME)` in arguments and variables.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
