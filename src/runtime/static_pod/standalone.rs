//! The manifest that `release` leaves. It has the names and the annotation by which kubeadm knows its own.

use serde_json::{Value, json};

use super::manifest::Owner;
use super::template::{Template, add_readiness_probe, literal, set_volumes_and_env};
use crate::etcd::MemberConfig;

/// The pod, with the user and the group that it runs as. Each folder is mounted at its path on the host.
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

    let certificates = config.tls_dir.iter().map(|dir| ("etcd-certs", dir, dir));
    let volumes: Vec<_> =
        [("etcd-data", &config.data_dir, &config.data_dir)].into_iter().chain(certificates).collect();
    pod["spec"]["restartPolicy"] = json!("Always");
    set_volumes_and_env(&mut pod, &volumes, &config.env());
    add_readiness_probe(&mut pod, config);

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
    (pod, Owner::of(&config.spec).ids())
}
