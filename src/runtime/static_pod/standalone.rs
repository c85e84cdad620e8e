//! The manifest that `release` leaves. It has the names and the annotation by which kubeadm knows its own.

use serde_json::{Value, json};

use super::manifest::{Owner, Template, literal};
use crate::etcd::MemberConfig;

/// With the user and the group that it runs as. Each folder has the host's path.
pub fn standalone_pod(
    config: &MemberConfig,
    repository: Option<String>,
    has_one_ca: bool,
) -> (Value, (u32, u32)) {
    let template = Template { namespace: "kube-system".into(), repository };
    let mut pod = template.pod("etcd", &config.spec, config.version, &[]);
    let metadata = &mut pod["metadata"];
    metadata["labels"] = json!(config.spec.pod.labels);
    metadata["labels"]["component"] = json!("etcd");
    metadata["labels"]["tier"] = json!("control-plane");
    metadata["annotations"] = json!(config.spec.pod.annotations);
    metadata["annotations"]["kubeadm.kubernetes.io/etcd.advertise-client-urls"] = json!(config.client_url);

    let volumes = [("etcd-data", &config.data_dir)]
        .into_iter()
        .chain(config.tls_dir.iter().map(|dir| ("etcd-certs", dir)));
    pod["spec"]["restartPolicy"] = json!("Always");
    pod["spec"]["volumes"] = volumes
        .clone()
        .map(|(name, path)| json!({ "name": name, "hostPath": { "path": path, "type": "Directory" } }))
        .collect();

    let flag = |arg: &String| match arg.rsplit_once('/') {
        Some((start, _)) if has_one_ca && arg.contains("trusted-ca-file=") => {
            literal(&format!("{start}/ca.crt"))
        }
        _ => literal(arg),
    };
    let container = &mut pod["spec"]["containers"][0];
    container.as_object_mut().map(|fields| fields.remove("args"));
    container["command"] =
        ["etcd".into()].into_iter().chain(config.args().iter().map(flag)).collect::<Vec<String>>().into();
    container["env"] =
        config.env().iter().map(|(name, value)| json!({ "name": name, "value": literal(value) })).collect();
    container["volumeMounts"] = volumes
        .map(|(name, path)| json!({ "name": name, "mountPath": path, "readOnly": name != "etcd-data" }))
        .collect();
    if let Some(metrics) = config.metrics_address() {
        let health = json!({ "host": metrics.ip(), "port": metrics.port(), "path": "/health" });
        container["readinessProbe"] = json!({ "httpGet": health, "periodSeconds": 5, "timeoutSeconds": 5 });
    }
    (pod, Owner::of(&config.spec).ids())
}
