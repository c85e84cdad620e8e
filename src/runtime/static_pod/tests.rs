//! Tests of the pods and their manifests.

use std::fs;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::data_link::DataLinks;
use super::manifest::{Launch, Manifest, Owner};
use super::template::{StaticPod, Template};
use crate::etcd::MemberConfig;
use crate::spec::{Spec, Version};

const VERSION: Version = Version::new(3, 5, 16);

fn template(repository: Option<&str>) -> Template {
    Template { namespace: "kube-system".into(), repository: repository.map(String::from) }
}

fn spec(yaml: &str) -> Spec {
    crate::spec::read_bytes(yaml.as_bytes(), "test").unwrap().cluster.spec
}

pub fn member(yaml: &str, once: bool) -> StaticPod {
    let config = MemberConfig { spec: spec(yaml), ..MemberConfig::example(VERSION) };
    template(None).member(&config, &Launch::new(&config, once), Path::new("/state/gates"))
}

/// etcd's part of the manifest, and the sealed data link's name and target, for the launch in `stored`.
pub fn launch_again(stored: &Path, config: &MemberConfig, state_dir: &Path) -> (String, String) {
    let (dir, launch) = (tempfile::tempdir().unwrap(), Manifest(stored.into()).launch().unwrap().unwrap());
    let (manifest, data_links) = (Manifest(dir.path().join("manifest")), DataLinks::durable(dir.path()));
    let pod = template(None).member(config, &launch, DataLinks::durable(state_dir).dir());
    manifest.write(&pod.to_json()).unwrap();
    data_links.seal(&launch).unwrap();
    let target = data_links.dir().join(&launch.uid).read_link().unwrap();
    (fs::read_to_string(manifest.0).unwrap(), format!("{} {}", launch.uid, target.display()))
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
    let pod = member("{size: 1, pod: {labels: {a: b}, resources: {limits: {memory: 1Gi}}}}", false).to_json();
    assert_eq!(json!(serde_json::from_value::<Pod>(pod.clone()).unwrap()), pod);
    let labels = json!({"a": "b", "app": "etcd", "etcd_cluster": "kube-etcd", "etcd_node": "kube-etcd-0001"});
    assert_eq!(pod["metadata"]["labels"], labels);
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(container["readinessProbe"]["httpGet"]["port"], 2381);
    assert!(container["livenessProbe"].is_null() && container["startupProbe"].is_null());
}

#[test]
fn only_a_pod_with_kubeadms_label_has_its_annotation() {
    let urls = |yaml| member(yaml, false).to_json()["metadata"]["annotations"][super::KUBEADM_URLS].take();
    assert_eq!(urls("{size: 1, pod: {labels: {component: etcd}}}"), "https://[::1]:2379");
    assert!(urls("size: 1").is_null());
}

#[test]
fn only_a_member_that_is_root_may_use_data_of_any_owner() {
    let added = |yaml| {
        member(yaml, false).to_json()["spec"]["containers"][0]["securityContext"]["capabilities"]["add"]
            .take()
    };
    assert_eq!(added("size: 1"), json!(["DAC_OVERRIDE"]));
    assert!(added("{size: 1, pod: {securityContext: {runAsUser: 9000}}}").is_null());
}

#[test]
fn a_trial_or_a_tool_requests_nothing_that_the_kubelet_would_evict_for() {
    let resources = "{requests: {cpu: '2'}, limits: {memory: 8Gi}}";
    let spec = spec(&format!("{{size: 1, pod: {{resources: {resources}}}}}"));
    let pod = template(None).auxiliary("trial", &spec, VERSION, &[]).to_json();
    let expected = json!({"requests": {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}, "limits": {"memory": "8Gi"}});
    assert_eq!(pod["spec"]["containers"][0]["resources"], expected);
}

#[test]
fn a_request_above_its_limit_is_refused_before_a_member_gets_it() {
    let check = |request| {
        let resources = format!("{{requests: {{memory: {request}}}, limits: {{memory: 1Gi}}}}");
        super::template::check_requests(
            &spec(&format!("{{size: 1, pod: {{resources: {resources}}}}}")).pod.resources,
        )
    };
    assert!(check("1024Mi").is_ok() && check("1025Mi").is_err());
}

#[test]
fn a_variable_stays_text() {
    let pod = member("{size: 1, pod: {etcdEnv: [{name: TZ, value: '$(B) $$'}]}}", false).to_json();
    assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"], "$$(B) $$$$");
}

#[test]
fn a_one_off_run_is_never_restarted_and_is_known_again_from_its_file() {
    let dir = tempfile::tempdir().unwrap();
    let (manifest, pod) = (Manifest(dir.path().join("member.yaml")), member("size: 1", true).to_json());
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
    let check = |context| Owner::check(&spec(&format!("{{size: 1, pod: {{securityContext: {context}}}}}")));
    assert!(check("{runAsNonRoot: true}").is_err());
    assert!(check("{runAsNonRoot: true, runAsUser: 9000}").is_ok());
}
