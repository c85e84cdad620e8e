//! Reading a static pod's manifest, such as kubeadm's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::options::{Options, read_yaml, text_of};
use super::{Findings, Found, Place, is_among};
use crate::problem::Problem;
use crate::runtime::static_pod::KUBEADM_URLS;
use crate::spec::{Spec, VersionReq};

const POD_READ: &str = "containers hostNetwork securityContext volumes";
const POD_REPLACED: &str =
    "priority priorityClassName restartPolicy terminationGracePeriodSeconds enableServiceLinks dnsPolicy";
const CONTAINER_READ: &str = "name image command args env resources volumeMounts workingDir";
const CONTAINER_REPLACED: &str = "imagePullPolicy ports livenessProbe readinessProbe startupProbe";

pub fn read(path: &Path) -> Result<Found> {
    let pod = Value::Object(read_yaml(path)?);
    from_pod(&pod, path)
        .and_then(|found| require_no_copy(path, &pod).map(|()| found))
        .with_context(|| format!("cannot adopt {}", path.display()))
}

/// Fails if another file beside the manifest defines the same pod. The kubelet reads every file there that is
/// not hidden, and would start `etcd.yaml.bak` in its place.
fn require_no_copy(path: &Path, pod: &Value) -> Result<()> {
    let beside = path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    let mut others =
        beside.filter(|it| !it.file_name().to_string_lossy().starts_with('.')).map(|it| it.path());
    let name = &pod["metadata"]["name"];
    let is_copy = |other: &PathBuf| {
        other != path
            && read_yaml(other).is_ok_and(|it| it.get("metadata").is_some_and(|it| it["name"] == *name))
    };
    let Some(copy) = others.find(is_copy) else { return Ok(()) };
    let fix = "move that file out of the kubelet's directory";
    bail!(Problem::new(format!("{} is the same pod", copy.display()), fix))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(map: &Value) -> BTreeMap<String, String> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text_of(value))).collect()
}

fn from_pod(pod: &Value, path: &Path) -> Result<Found> {
    ensure!(pod["kind"] == "Pod", "it is not a Pod");
    ensure!(pod["spec"]["hostNetwork"] == true, "its pod is not on the host's network");
    let words = |container: &Value| {
        items(&container["command"]).chain(items(&container["args"])).map(text_of).collect()
    };
    let is_etcd =
        |words: &Vec<String>| words.first().is_some_and(|program| Path::new(program).ends_with("etcd"));
    let mut containers = items(&pod["spec"]["containers"]).map(|container| (container, words(container)));
    let (container, words) = containers.find(|(_, words)| is_etcd(words)).context(Problem::new(
        "no container's command begins with etcd",
        "give it `command: [etcd]` and its flags, with no shell",
    ))?;

    let mut findings = Findings::default();
    for other in items(&pod["spec"]["containers"]).filter(|other| *other != container) {
        findings
            .lose(format!("containers.{}", text_of(&other["name"])), "the member's pod has one container");
    }
    sort_fields(&pod["spec"], POD_READ, POD_REPLACED, &mut findings);
    sort_fields(container, CONTAINER_READ, CONTAINER_REPLACED, &mut findings);

    let mut spec = Spec::of_size(1);
    read_image(&text_of(&container["image"]), &mut spec, &mut findings)?;
    spec.pod.labels = texts(&pod["metadata"]["labels"]);
    for (label, _) in spec.pod.labels.extract_if(.., |label, _| label == "app" || label.starts_with("etcd_"))
    {
        findings.lose(format!("labels.{label}"), "the warden sets that label itself");
    }
    spec.pod.annotations = texts(&pod["metadata"]["annotations"]);
    findings.replaced.extend(spec.pod.annotations.remove(KUBEADM_URLS).map(|_| KUBEADM_URLS.into()));
    let mut security = pod["spec"]["securityContext"].as_object().cloned().unwrap_or_default();
    // That is a member's user by default.
    security.retain(|field, value| field != "runAsUser" || *value != 0);
    spec.pod.security_context = Some(security).filter(|it| !it.is_empty());
    spec.pod.resources.requests = texts(&container["resources"]["requests"]);
    spec.pod.resources.limits = texts(&container["resources"]["limits"]);

    let mut env = vec![];
    for variable in items(&container["env"]) {
        let name = text_of(&variable["name"]);
        match variable["valueFrom"].is_null() {
            true => env.push((name, unescape(&text_of(&variable["value"]))?)),
            false => findings.lose(format!("env.{name}"), "a spec has no valueFrom"),
        }
    }
    let args: Vec<_> = words.iter().skip(1).map(|word| unescape(word)).collect::<Result<_>>()?;
    Ok(Found {
        place: Place::Pod { manifest: path.into(), name: pod["metadata"]["name"].as_str().map(String::from) },
        options: Options::new(&args, env)?,
        spec,
        program: None,
        mounts: mounts(pod, container, &mut findings),
        working_dir: container["workingDir"].as_str().unwrap_or("/").into(),
        findings,
    })
}

fn sort_fields(object: &Value, read: &str, replaced: &str, findings: &mut Findings) {
    // The member's own container has all of these.
    let confinement = serde_json::json!({
        "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] },
    });
    let as_root = serde_json::json!({ "capabilities": { "drop": ["ALL"], "add": ["DAC_OVERRIDE"] } });
    let is_kept = |value: &Value| {
        let is_own = |(key, it): (&String, &Value)| confinement[key] == *it || as_root[key] == *it;
        value.as_object().is_some_and(|it| it.iter().all(is_own))
    };
    for (field, value) in object.as_object().into_iter().flatten() {
        if is_among(replaced, field) {
            findings.replaced.push(field.clone());
        } else if !is_among(read, field) && !value.is_null() && !is_kept(value) {
            findings.lose(field, "a spec has no such field");
        }
    }
}

fn read_image(image: &str, spec: &mut Spec, findings: &mut Findings) -> Result<()> {
    let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
    if !digest.is_empty() {
        findings.lose("image-digest", "a spec names an image by its tag");
    }
    let (repository, tag) =
        tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, ""));
    let mut numbers = tag.split(|c: char| !c.is_ascii_digit() && c != '.');
    let Some((text, version)) = numbers.find_map(|text| Some((text, text.parse().ok()?))) else {
        let fix = "use a tag such as 3.5.16-0 or v3.5.16";
        bail!(Problem::new(format!("the tag of {image} names no version"), fix));
    };
    spec.version = Some(VersionReq::exactly(version));
    spec.repository = Some(repository.into());
    spec.image_tag = Some(tag.replacen(text, "{version}", 1)).filter(|tag| tag != "v{version}");
    Ok(())
}

/// Turns `$$` into `$` as the kubelet does, and refuses a `$(NAME)`, which the kubelet would expand.
fn unescape(text: &str) -> Result<String> {
    let has_reference = text.replace("$$", "").contains("$(");
    ensure!(!has_reference, Problem::new("it refers to a variable with $(…)", "write the value out"));
    Ok(text.replace("$$", "$"))
}

fn mounts(pod: &Value, container: &Value, findings: &mut Findings) -> BTreeMap<PathBuf, PathBuf> {
    let mut mounts = BTreeMap::new();
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]);
        let inside = text_of(&mount["mountPath"]);
        match volume.and_then(|volume| volume["hostPath"]["path"].as_str()) {
            Some(host) => _ = mounts.insert(inside.into(), Path::new(host).join(text_of(&mount["subPath"]))),
            None => findings.lose(inside, "the member's pod mounts only its data and its certificates"),
        }
    }
    mounts
}
