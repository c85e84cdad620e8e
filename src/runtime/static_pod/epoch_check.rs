//! The container that asks, before etcd starts, whether a `restore` or `recover` has replaced its cluster.
//!
//! After a reboot the kubelet starts the member with no warden. It starts a pod's containers in order, and
//! waits for each one's `postStart` hook, but goes on if that fails. An init container would hold etcd up
//! for as long as the program on the host was missing or broken.

use std::path::Path;
use std::{fs, io};

use serde_json::{Value, json};

use super::host_binary;
use super::template::{CONTAINER, literal};
use crate::fs::replace_link;

const NAME: &str = "epoch-check";
/// The host's libraries, mounted if this program is not statically linked. An image of etcd has none.
const LIBRARIES: [(&str, &str); 2] = [("lib", "/lib"), ("lib64", "/lib64")];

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
pub fn add_to(pod: &mut Value, state_dir: &Path, data_link: &Path) {
    let check = [
        host_binary::path(state_dir).display().to_string(),
        "check-epoch".into(),
        format!("--state-dir={}", state_dir.display()),
        format!("--data-link={}", data_link.display()),
    ];
    let libraries = LIBRARIES.map(|(name, dir)| (name, Path::new(dir)));
    let libraries =
        libraries.into_iter().filter(|(_, dir)| !cfg!(target_feature = "crt-static") && dir.exists());
    let read: Vec<_> = [("state", state_dir), ("until-reboot", Path::new(UNTIL_REBOOT))]
        .into_iter()
        .chain(libraries)
        .collect();
    let mounts = read.iter().map(|(name, dir)| json!({ "name": name, "mountPath": dir, "readOnly": true }));

    let etcd = pod["spec"]["containers"][0].take();
    let container = json!({
        "name": NAME,
        "image": etcd["image"],
        "imagePullPolicy": etcd["imagePullPolicy"],
        // A hook's output is in no log, so the container asks too. Its exit would leave the pod unready.
        "command": check.iter().map(|word| literal(word)).chain(["--stay".into()]).collect::<Vec<_>>(),
        "lifecycle": { "postStart": { "exec": { "command": check } } },
        "resources": resources_beside(&etcd),
        "volumeMounts": mounts.chain([json!({ "name": "gates", "mountPath": data_link.parent() })]).collect::<Value>(),
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": false,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            // The certificates belong to the member's user.
            "capabilities": { "drop": ["ALL"], "add": ["DAC_OVERRIDE"] },
        },
    });
    pod["spec"]["containers"] = json!([container, etcd]);
    pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = json!(CONTAINER);
    if let Some(volumes) = pod["spec"]["volumes"].as_array_mut() {
        // With no type, since one that the kubelet finds fault with keeps the whole pod from starting.
        volumes.extend(read.iter().map(|(name, dir)| json!({ "name": name, "hostPath": { "path": dir } })));
    }
}

/// The resources of the check's container. They keep the pod's QoS class, which is Guaranteed only if every
/// container's requests are its limits.
fn resources_beside(etcd: &Value) -> Value {
    let fixed = json!({ "cpu": "100m", "memory": "64Mi" });
    match etcd["resources"]["limits"].get("cpu") {
        Some(_) => json!({ "requests": fixed, "limits": fixed }),
        None => json!({ "requests": { "cpu": "20m", "memory": "16Mi" } }),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::super::tests::member;
    use super::*;

    fn checked(yaml: &str) -> Value {
        let mut pod = member(yaml, false);
        add_to(&mut pod, Path::new("/$(state)"), Path::new("/$(state)/gates/uid"));
        assert_eq!(json!(serde_json::from_value::<Pod>(pod.clone()).unwrap()), pod);
        pod["spec"]["containers"].take()
    }

    #[test]
    fn it_comes_before_etcd_and_its_paths_stay_text() {
        let containers = checked("size: 1");
        assert_eq!((&containers[0]["name"], &containers[1]["name"]), (&json!(NAME), &json!(CONTAINER)));
        assert_eq!(containers[0]["command"][3], "--data-link=/$$(state)/gates/uid");
        assert_eq!(
            containers[0]["lifecycle"]["postStart"]["exec"]["command"][3],
            "--data-link=/$(state)/gates/uid"
        );
    }

    #[test]
    fn a_guaranteed_pod_stays_one() {
        let containers = checked("{size: 1, pod: {resources: {limits: {cpu: '2', memory: 1Gi}}}}");
        assert_eq!(containers[0]["resources"]["requests"], containers[0]["resources"]["limits"]);
        assert!(checked("size: 1")[0]["resources"]["limits"].is_null());
    }
}
