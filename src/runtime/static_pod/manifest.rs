//! The pods that the kubelet is given, and the file that holds one.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::etcd::MemberConfig;
use crate::fs::{remove_durably, write_atomically};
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
const LAUNCH_ANNOTATION: &str = "etcd.database.coreos.com/launch";
/// The value of `system-node-critical`, which no admission plugin fills in for a static pod.
const CRITICAL_PRIORITY: i32 = 2_000_001_000;

/// A static pod's manifest file.
pub struct Manifest(pub PathBuf);

/// What a later warden must know of the member's pod. It is kept in an annotation of the manifest, so the two
/// cannot disagree.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub uid: String,
    pub pod_name: String,
    pub once: bool,
    pub data_dir: PathBuf,
    pub peer_listener: SocketAddr,
    pub owner: Owner,
}

/// The user and the group that a pod runs as, and that own its files.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    user: u32,
    group: u32,
}

/// Builds this node's pods.
#[derive(Clone)]
pub struct Template {
    pub namespace: String,
    pub repository: Option<String>,
}

pub fn new_uid() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// `stem` with a random suffix. The kubelet puts a pod off for 10 to 15 s if it is still clearing away
/// another of the same name.
pub fn new_pod_name(stem: &str) -> String {
    format!("{stem}-{:05x}", fastrand::u32(..1 << 20))
}

impl Manifest {
    /// Writes the pod as JSON, which is YAML in which no text can be taken for anything else.
    pub fn write(&self, pod: &Value) -> Result<()> {
        write_atomically(&self.0, &serde_json::to_vec_pretty(pod)?, 0o600)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    pub fn remove(&self) -> Result<()> {
        remove_durably(&self.0).map(drop)
    }

    /// Has the kubelet end the pod, and kill it after `grace`. It is still the same pod, since it names its
    /// UID.
    pub fn expire(&self, grace: Duration) -> Result<()> {
        let mut pod: Value = serde_json::from_slice(&fs::read(&self.0)?)?;
        pod["spec"]["terminationGracePeriodSeconds"] = json!(grace.as_secs());
        pod["spec"]["activeDeadlineSeconds"] = json!(1);
        self.write(&pod)
    }

    pub fn is_expired(&self) -> bool {
        let pod: Value = serde_json::from_slice(&fs::read(&self.0).unwrap_or_default()).unwrap_or_default();
        pod["spec"].get("activeDeadlineSeconds").is_some()
    }

    /// The launch that the manifest records. `None` if there is no manifest.
    pub fn launch(&self) -> Result<Option<Launch>> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let pod: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let launch = pod["metadata"]["annotations"][LAUNCH_ANNOTATION].as_str().unwrap_or_default();
        serde_json::from_str(launch).map(Some).ok().with_context(|| {
            format!("{} is not as a warden wrote it; delete it, and it is written again", self.0.display())
        })
    }
}

impl Launch {
    pub fn new(config: &MemberConfig, once: bool) -> Self {
        let (data_dir, owner) = (config.data_dir.clone(), Owner::of(&config.spec));
        Self {
            uid: new_uid(),
            pod_name: new_pod_name(&config.name),
            once,
            data_dir,
            peer_listener: config.listen_peer,
            owner,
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

    pub fn check(spec: &Spec) -> Result<()> {
        ensure!(
            Self::of(spec).user != 0 || security_setting(spec, "runAsNonRoot") != Some(&Value::Bool(true)),
            "pod.securityContext has runAsNonRoot; add a runAsUser other than 0 to own the member's files"
        );
        Ok(())
    }

    /// Makes this user the owner of `path` and all below it. The kubelet applies no `fsGroup` to a host path.
    pub fn take(self, path: &Path) -> Result<()> {
        self.take_tree(path).with_context(|| {
            format!("cannot hand {} to user {}, which takes CAP_CHOWN", path.display(), self.user)
        })
    }

    /// Changes a tree's owner, and follows no link: the member can write here, and is not trusted with the
    /// rest of the host.
    fn take_tree(self, path: &Path) -> io::Result<()> {
        let take = || {
            let file = path.symlink_metadata()?;
            if file.is_dir() {
                fs::read_dir(path)?.try_for_each(|entry| self.take_tree(&entry?.path()))?;
            }
            let is_owned = (file.uid(), file.gid()) == (self.user, self.group);
            if is_owned { Ok(()) } else { lchown(path, Some(self.user), Some(self.group)) }
        };
        // A running member deletes files as it goes.
        take().or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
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

#[cfg(test)]
pub(super) mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    const VERSION: Version = Version::new(3, 5, 16);

    fn template(repository: Option<&str>) -> Template {
        Template { namespace: "kube-system".into(), repository: repository.map(String::from) }
    }

    fn spec(yaml: &str) -> Spec {
        crate::spec::read_bytes(yaml.as_bytes(), "test").unwrap().cluster.spec
    }

    pub fn member(yaml: &str, once: bool) -> Value {
        let config = MemberConfig { spec: spec(yaml), ..MemberConfig::example(VERSION) };
        template(None).member(&config, &Launch::new(&config, once), Path::new("/state/gates"))
    }

    #[test]
    fn the_spec_beats_the_flag_which_beats_the_default_repository() {
        let (plain, own) = (spec("size: 1"), spec("{size: 1, repository: own, imageTag: '{version}-0'}"));
        assert_eq!(template(None).image(&plain, VERSION), "quay.io/coreos/etcd:v3.5.16");
        assert_eq!(template(Some("mirror")).image(&plain, VERSION), "mirror:v3.5.16");
        assert_eq!(template(Some("mirror")).image(&own, VERSION), "own:3.5.16-0");
    }

    #[test]
    fn a_member_is_a_pod_with_no_field_that_kubernetes_lacks_and_no_probe_that_kills() {
        let pod = member("{size: 1, pod: {labels: {a: b}, resources: {limits: {memory: 1Gi}}}}", false);
        assert_eq!(json!(serde_json::from_value::<Pod>(pod.clone()).unwrap()), pod);
        let labels =
            json!({"a": "b", "app": "etcd", "etcd_cluster": "kube-etcd", "etcd_node": "kube-etcd-0001"});
        assert_eq!(pod["metadata"]["labels"], labels);
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
        assert_eq!(pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"], 2381);
        assert!(container["livenessProbe"].is_null() && container["startupProbe"].is_null());
    }

    #[test]
    fn a_variable_stays_text() {
        let pod = member("{size: 1, pod: {etcdEnv: [{name: TZ, value: '$(B) $$'}]}}", false);
        assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"], "$$(B) $$$$");
    }

    #[test]
    fn a_one_off_run_is_never_restarted_and_is_known_again_from_its_file() {
        let dir = tempfile::tempdir().unwrap();
        let (manifest, pod) = (Manifest(dir.path().join("member.yaml")), member("size: 1", true));
        assert_eq!(pod["spec"]["restartPolicy"], "Never");
        manifest.write(&pod).unwrap();
        assert!(manifest.launch().unwrap().unwrap().once && !manifest.is_expired());
        manifest.expire(Duration::from_secs(1)).unwrap();
        assert!(manifest.launch().unwrap().unwrap().once && manifest.is_expired());
        fs::write(&manifest.0, "[edited").unwrap();
        assert!(manifest.launch().is_err());
    }

    #[test]
    fn a_non_root_member_needs_a_user_to_own_its_files() {
        let check =
            |context| Owner::check(&spec(&format!("{{size: 1, pod: {{securityContext: {context}}}}}")));
        assert!(check("{runAsNonRoot: true}").is_err());
        assert!(check("{runAsNonRoot: true, runAsUser: 9000}").is_ok());
    }
}
