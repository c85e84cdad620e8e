//! Snapshots of what programs rely on, as a running warden gives it. The library's `cli::compatibility` has
//! `--help`, the reasons, and the JSON that follows from the types.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;
use crate::snapshot;
use crate::wardens::stop;

const WARDEN_PORT: u16 = 22390;
/// The objects whose keys are data.
const MAPS: [&str; 1] = [".fleet.versions"];

const GROUPS: [&str; 5] = ["backup", "member", "node", "pki", "spec"];

/// In jq's notation.
fn paths(path: &str, value: &Value) -> BTreeSet<String> {
    let kind = match value {
        Value::Object(map) if MAPS.contains(&path) => return paths(path, &map.values().cloned().collect()),
        Value::Object(map) => {
            return map.iter().flat_map(|(key, it)| paths(&format!("{path}.{key}"), it)).collect();
        }
        Value::Array(items) if items.is_empty() => "list",
        Value::Array(items) => return items.iter().flat_map(|it| paths(&format!("{path}[]"), it)).collect(),
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    [format!("{path}: {kind}")].into()
}

fn json(lab: &Lab, node: &Node) -> Result<()> {
    let shape = |command: &str| {
        let line = command.replace("LAB", &lab.dir().display().to_string());
        let output = node.try_command(&line.split(' ').chain(["-o", "json"]).collect::<Vec<_>>())?;
        let value =
            serde_json::from_slice(&output.stdout).with_context(|| format!("{command}: {output:?}"))?;
        let words = if GROUPS.iter().any(|group| command.starts_with(group)) { 2 } else { 1 };
        anyhow::Ok((
            format!("json/{}", Vec::from_iter(command.split(' ').take(words)).join("-")),
            paths("", &value),
        ))
    };
    let of_backups =
        ["backup save", "backup list", "backup verify", "backup extract --prefix /", "backup drill"];
    let of_changes = [
        "init",
        "apply --file LAB/spec/cluster.json",
        "scale 2 --allow-pending --dry-run",
        "pause",
        "resume",
        "undrain",
        "member claim",
        "member move-leader master-1",
        "member replace worker-1",
        "member remove worker-1",
        "node cordon worker-1",
        "node uncordon worker-1",
        "node retire worker-1",
        "release --dry-run",
        "defrag --allow-pause",
        "restore LAB/backups --confirm kube-etcd --dry-run",
        "pki confirm clients-moved",
        "pki init --secrets-dir LAB/made --host a",
        "pki issue --secrets-dir LAB/made --host b",
        "pki rotate --secrets-dir LAB/made",
        "pki rotate-ca --secrets-dir LAB/made",
    ];
    let others = [
        "endpoints",
        "doctor",
        "wait --for ready",
        "validate --file LAB/spec/cluster.json",
        "spec get",
        "plan --file LAB/spec/cluster.json",
        "pki check --secrets-dir LAB/secrets",
    ];
    for command in others.into_iter().chain(of_backups).chain(of_changes) {
        let (name, paths) = shape(command)?;
        snapshot::hold(&name, paths)?;
    }
    // These have parts that only some states show, so their snapshots come from their types.
    for command in ["status", "member list", "node list", "history"] {
        let (name, paths) = shape(command)?;
        let held = fs::read_to_string(snapshot::path_of(&name))?;
        let is_held =
            |path: &String| held.lines().any(|line| line.starts_with(&path.replace(": list", "[]")));
        ensure!(!paths.is_empty() && paths.iter().all(is_held), "`{command}` prints {paths:#?}");
    }
    Ok(())
}

/// The body, and the status with the content type.
fn request(lab: &Lab, node: &Node, line: &str, with_certificate: bool) -> Result<(String, String)> {
    let (method, path) = line.split_once(' ').context("no method")?;
    let mut curl = Command::new("curl");
    curl.current_dir(lab.dir().join("secrets/etcd-client-tls"));
    curl.args(["-sS", "--noproxy", "*", "--cacert", "etcd-client-ca.crt", "-X", method]);
    if with_certificate {
        curl.args(["--cert", "etcd-client.crt", "--key", "etcd-client.key"]);
    }
    curl.args(["-w", "\n%{http_code} %{content_type}"]);
    curl.arg(format!("https://{}:{WARDEN_PORT}{path}", node.address()));
    let text = judge(curl.output()?, 0, &[])?;
    let (body, answer) = text.rsplit_once('\n').context("no status")?;
    Ok((body.into(), answer.into()))
}

fn routes(lab: &Lab, node: &Node, state: &str) -> Result<Vec<String>> {
    let gets = ["/livez", "/readyz", "/metrics", "/status", "/testimony", "/journal", "/diagnostics", "/"]
        .map(|path| format!("GET {path}"));
    let mut lines = vec![format!("# {state}")];
    for line in gets.iter().map(String::as_str).chain(["POST /stop", "POST /status"]) {
        for (with_certificate, how) in [(true, "with"), (false, "without")] {
            let (_, answer) = request(lab, node, line, with_certificate)?;
            lines.push(format!("{line} {how} a client certificate: {answer}"));
        }
    }
    Ok(lines)
}

fn metrics(lab: &Lab, node: &Node) -> Result<()> {
    let (page, _) = request(lab, node, "GET /metrics", false)?;
    let described = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let with_labels = described.map(|(name, kind)| {
        let series =
            page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.split_once('}'));
        let labels =
            series.flat_map(|(pairs, _)| pairs.split("\",")).filter_map(|pair| pair.split('=').next());
        format!("{name}{{{}}} {kind}", Vec::from_iter(BTreeSet::from_iter(labels)).join(","))
    });
    snapshot::hold("metrics", BTreeSet::from_iter(with_labels))
}

/// `LAB` in a command stands for the lab's folder.
fn exit_codes(lab: &Lab, node: &Node, state: &str, commands: &[&str]) -> Result<Vec<String>> {
    let mut lines = vec![format!("# {state}")];
    for command in commands {
        let line = command.replace("LAB", &lab.dir().display().to_string());
        let exit = node.try_command(&line.split(' ').collect::<Vec<_>>())?.status;
        lines.push(format!("{} {command}", exit.code().context("it was killed")?));
    }
    Ok(lines)
}

#[test]
fn json_metrics_routes_and_exit_codes_are_as_in_their_snapshots() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let destination = path_in(lab, "backups");
        lab.write_spec(|spec| spec.backup = Some(Backup { destination, ..Backup::default() }))?;
        fs::write(lab.dir().join("misspelt.yaml"), "size: 3\nlater: true\n")?;
        let offline = [
            "--version",
            "--help",
            "no-such-command",
            "scale 0",
            "status",
            "pause",
            "wait --for ready --timeout 0s",
            "validate -f LAB/spec/cluster.json",
            "validate -f LAB/misspelt.yaml",
            "validate -f LAB/absent.yaml",
            "backup verify LAB/misspelt.yaml",
            "pki check --secrets-dir LAB/secrets",
            "completions bash",
        ];
        let mut codes = exit_codes(lab, node, "with no warden", &offline)?;

        introduce(lab, &[node, lab.worker()]);
        start(&[node])?;
        codes.extend(exit_codes(lab, node, "with no cluster", &["status", "endpoints", "history"])?);
        let mut answers = routes(lab, node, "with no cluster")?;

        until_ok("a founding", || node.command(&["init"]))?;
        node.await_status("a first backup", |status| {
            status.ready && status.maintenance.last_backup.is_some()
        })?;
        start(&[lab.worker()])?;
        node.await_status("the worker", |status| status.nodes.len() == 2)?;
        json(lab, node)?;
        metrics(lab, node)?;
        answers.extend(routes(lab, node, "with quorum")?);
        let online = [
            "status",
            "init",
            "wait --for ready",
            "wait --for members=3 --timeout 0s",
            "plan -f LAB/spec/cluster.json",
            "plan -f LAB/spec/cluster.json --exit-code",
            "apply -f LAB/spec/cluster.json",
            "apply -f LAB/misspelt.yaml",
            "scale 1",
            "pause",
            "resume",
            "member list",
            "member remove no-such-member",
            "drain --timeout 0s",
            "undrain",
            "backup verify",
            "restore LAB/backups --confirm another --dry-run",
            "restore LAB/backups --confirm kube-etcd --dry-run",
        ];
        codes.extend(exit_codes(lab, node, "with a ready cluster of one", &online)?);
        stop(node)?;
        let code = node.exit_status().and_then(|it| it.code()).context("no code")?;
        codes.push(format!("{code} run, after TERM"));
        snapshot::hold("routes", answers)?;
        snapshot::hold("exit-codes", codes)
    })
}
