//! The Helm chart, beside the kustomization.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use test_case::test_case;

use crate::bed::kubernetes;
use crate::support::{self, ROOT, output};

pub const HELM: &str = "helm/helm";

/// Runs `verb` on the chart.
pub fn helm(verb: &str, flags: &[&str]) -> Result<String> {
    let mut helm = Command::new(support::tools().join(HELM));
    output(
        helm.args(verb.split(' '))
            .arg(format!("{ROOT}/manifests/chart"))
            .arg("--namespace=kube-system")
            .args(flags),
    )
}

fn objects(documents: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(documents)?;
    objects.sort_by_key(|object| [&object["kind"], &object["metadata"]["name"]].map(Value::to_string));
    Ok(objects)
}

#[test_case("manifests", &[]; "by default")]
#[test_case("manifests/examples/adopted", &["--set=adopted.enabled=true"]; "for adopted members")]
fn it_passes_the_linter_and_has_the_objects_of_the_kustomization(path: &str, flags: &[&str]) -> Result<()> {
    if [HELM, "kubernetes/kubectl"].iter().any(|tool| support::tool(tool).is_none()) {
        return Ok(());
    }
    helm("lint --strict", flags)?;
    let rendered = objects(&helm("template --include-crds etcd-warden", flags)?)?;
    let expected = objects(&output(kubernetes("kubectl").arg("kustomize").arg(format!("{ROOT}/{path}")))?)?;
    ensure!(rendered.len() == expected.len(), "it has {} objects, not {}", rendered.len(), expected.len());
    for (rendered, expected) in rendered.iter().zip(&expected) {
        ensure!(rendered == expected, "the chart has {rendered:#}\nand the kustomization {expected:#}");
    }
    Ok(())
}

#[test]
fn values_stay_text_and_a_misspelt_one_is_refused() -> Result<()> {
    if support::tool(HELM).is_none() {
        return Ok(());
    }
    let flags =
        ["--set-string=manifestDir=/a b: #$(c),walDir=/w $(l),clusterName=123,extraArgs[0]=--label=a=b: c"];
    let rendered = objects(&helm("template etcd-warden", &flags)?)?;
    let pod = &rendered.iter().find(|it| it["kind"] == "DaemonSet").unwrap_or(&Value::Null)["spec"]["template"]
        ["spec"];
    let args = [
        "run",
        "--kube=kube-system/123",
        "--runtime=static-pod",
        "--manifest-dir=/a b: #$$(c)",
        "--wal-dir=/w $$(l)",
        "--label=a=b: c",
    ];
    ensure!(pod["containers"][0]["args"] == serde_json::json!(args), "{pod:#}");
    ensure!(pod["volumes"][2]["hostPath"]["path"] == "/a b: #$(c)", "{pod:#}");
    ensure!(pod["volumes"][4]["hostPath"]["path"] == "/w $(l)", "{pod:#}");
    ensure!(pod["containers"][0]["volumeMounts"][4]["mountPath"] == "/w $(l)", "{pod:#}");
    // An empty list of names in a Role allows every Secret.
    for (flag, named) in
        [("--set=clustername=a", "clustername"), ("--set-json=secretNames=[]", "secretNames")]
    {
        let refusal = helm("template etcd-warden", &[flag]).err().map(|error| error.to_string());
        ensure!(
            refusal.is_some_and(|it| it.lines().skip(1).any(|line| line.contains(named))),
            "{flag} was taken"
        );
    }
    Ok(())
}
