//! The manifest that `release` leaves. It has the names and the annotation by which kubeadm knows its own.

use serde_json::Value;

use super::manifest::Owner;
use super::template::{Template, literal};
use crate::etcd::MemberConfig;

/// The pod, with the user and the group that it runs as. Each folder is mounted at its path on the host.
pub fn standalone_pod(
    config: &MemberConfig,
    repository: Option<String>,
    has_one_ca: bool,
) -> (Value, (u32, u32)) {
    let template = Template { namespace: "kube-system".into(), repository };
    let mut pod = template.pod("etcd", &config.spec, config.version, &[]);
    pod.set_labels_and_annotations(
        &config.spec,
        &[("component", "etcd"), ("tier", "control-plane")],
        &[("kubeadm.kubernetes.io/etcd.advertise-client-urls", &config.client_url)],
    );
    let mut volumes = vec![("etcd-data", &*config.data_dir, &*config.data_dir)];
    volumes.extend(config.tls_dir.as_deref().map(|dir| ("etcd-certs", dir, dir)));
    pod.spec.restart_policy = Some("Always".into());
    pod.set_volumes_and_env(&volumes, &config.env());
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
