//! The container that asks, before etcd starts, whether a `restore` or `recover` has replaced its cluster.
//!
//! After a reboot the kubelet starts the member with no warden. It starts a pod's containers in order, and
//! waits for each one's `postStart` hook, but goes on if that fails. An init container would hold etcd up
//! for as long as the program on the host was missing or broken.

use std::net::SocketAddr;
use std::path::Path;
use std::{fs, io};

use k8s_openapi::api::core::v1::{
    Container, ExecAction, Lifecycle, LifecycleHandler, ResourceRequirements, SecurityContext,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::host_binary;
use super::template::{CONTAINER, StaticPod, confined, host_volume, literal, mount};
use crate::fs::{folder_of, replace_link};

const NAME: &str = "epoch-check";
/// A folder that a reboot empties.
const UNTIL_REBOOT: &str = "/run/etcd-warden";
/// In that folder, a link to the data link of the pod that a warden launched last.
const LAUNCHED: &str = "launched";

/// Spares the pod its check until the next boot, since the warden that launches it knows the epoch.
/// Otherwise a host that is down would delay every restart.
pub fn waive(data_link: &Path) -> io::Result<()> {
    fs::create_dir_all(UNTIL_REBOOT)?;
    replace_link(&Path::new(UNTIL_REBOOT).join(LAUNCHED), data_link)
}

pub fn is_waived(data_link: &Path) -> bool {
    Path::new(UNTIL_REBOOT).join(LAUNCHED).read_link().is_ok_and(|launched| launched == data_link)
}

/// Puts the check's container first in a member's pod. It removes `data_link` if the member must not start.
/// With `after`, it also holds etcd back until nothing listens there.
pub(super) fn add_to(pod: &mut StaticPod, state_dir: &Path, data_link: &Path, after: Option<SocketAddr>) {
    let check = [
        host_binary::path(state_dir).display().to_string(),
        "check-epoch".into(),
        format!("--state-dir={}", state_dir.display()),
        format!("--data-link={}", data_link.display()),
    ];
    let mut read = vec![("state", state_dir), ("until-reboot", Path::new(UNTIL_REBOOT))];
    if !cfg!(target_feature = "crt-static") {
        read.extend(host_binary::libraries());
    }
    let mounts = read.iter().map(|(name, dir)| mount(name, dir, Some(true)));
    let command = check.iter().cloned().chain(after.map(|address| format!("--after={address}"))).collect();
    let hook = LifecycleHandler { exec: Some(ExecAction { command: Some(command) }), ..Default::default() };
    pod.spec.containers.push(Container {
        name: NAME.into(),
        image: pod.etcd.image.clone(),
        image_pull_policy: pod.etcd.image_pull_policy.clone(),
        // A hook's output is in no log, so the container asks too. Its exit would leave the pod unready.
        command: Some(check.iter().map(|word| literal(word)).chain(["--stay".into()]).collect()),
        lifecycle: Some(Lifecycle { post_start: Some(hook), ..Default::default() }),
        resources: Some(resources_beside(&pod.etcd)),
        volume_mounts: Some(mounts.chain([mount("gates", folder_of(data_link), None)]).collect()),
        security_context: Some(SecurityContext {
            run_as_user: Some(0),
            run_as_non_root: Some(false),
            // The certificates belong to the member's user.
            ..confined(Some(vec!["DAC_OVERRIDE".into()]))
        }),
        ..Default::default()
    });
    let annotations = pod.metadata.annotations.get_or_insert_default();
    annotations.insert("kubectl.kubernetes.io/default-container".into(), CONTAINER.into());
    // With no type, since one that the kubelet finds fault with keeps the whole pod from starting.
    let volumes = read.iter().map(|(name, dir)| host_volume(name, dir, None));
    pod.spec.volumes.get_or_insert_default().extend(volumes);
}

/// The check's resources. They keep the pod's QoS class: Guaranteed takes requests that equal the limits.
fn resources_beside(etcd: &Container) -> ResourceRequirements {
    let amounts = |cpu: &str, memory: &str| {
        Some([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))].into())
    };
    let (requests, limits) = match etcd.resources.as_ref().and_then(|it| it.limits.as_ref()?.get("cpu")) {
        Some(_) => (amounts("100m", "64Mi"), amounts("100m", "64Mi")),
        None => (amounts("20m", "16Mi"), None),
    };
    ResourceRequirements { requests, limits, claims: None }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::super::tests::member;
    use super::*;

    fn checked(yaml: &str) -> Value {
        let mut pod = member(yaml, false);
        add_to(&mut pod, Path::new("/$(state)"), Path::new("/$(state)/gates/uid"), None);
        let mut pod = pod.to_json();
        assert_eq!(json!(serde_json::from_value::<Pod>(pod.clone()).unwrap()), pod);
        pod["spec"]["containers"].take()
    }

    #[test]
    fn it_comes_before_etcd_and_its_paths_stay_text() {
        let containers = checked("size: 1");
        assert_eq!((&containers[0]["name"], &containers[1]["name"]), (&json!(NAME), &json!(CONTAINER)));
        assert_eq!(containers[0]["command"][3], "--data-link=/$$(state)/gates/uid");
        let hook = &containers[0]["lifecycle"]["postStart"]["exec"];
        assert_eq!(hook["command"][3], "--data-link=/$(state)/gates/uid");
    }

    #[test]
    fn it_has_no_more_access_than_it_needs() {
        let mut container = checked("size: 1")[0].take();
        let mounts = container["volumeMounts"].take();
        assert_eq!(mounts[0], json!({ "name": "state", "mountPath": "/$(state)", "readOnly": true }));
        let last = mounts.as_array().unwrap().last();
        assert_eq!(last, Some(&json!({ "name": "gates", "mountPath": "/$(state)/gates" })));
        assert_eq!(container["resources"], json!({ "requests": { "cpu": "20m", "memory": "16Mi" } }));
        let security = json!({
            "runAsUser": 0,
            "runAsNonRoot": false,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"], "add": ["DAC_OVERRIDE"] },
        });
        assert_eq!(container["securityContext"], security);
    }

    #[test]
    fn a_guaranteed_pod_stays_one() {
        let containers = checked("{size: 1, pod: {resources: {limits: {cpu: '2', memory: 1Gi}}}}");
        assert_eq!(containers[0]["resources"]["requests"], containers[0]["resources"]["limits"]);
        assert!(checked("size: 1")[0]["resources"]["limits"].is_null());
    }
}
