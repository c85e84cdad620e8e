//! The `pki` commands, and the files of other tools.

mod chains;
mod differential;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use test_case::test_case;

use crate::harness::*;
use crate::support;

fn pki_in(dir: &std::path::Path, line: &str, code: i32, parts: &[&str]) -> Result<String> {
    let mut command = Command::new(support::WARDEN);
    command.current_dir(dir).arg("pki").args(line.split(' ')).arg("--secrets-dir=made");
    judge(command.output()?, code, parts)
}

#[test]
fn each_command_says_what_it_did_or_what_to_do() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let pki = |line: &str, code, parts: &[&str]| pki_in(dir.path(), line, code, parts);
    pki("issue --host a", 2, &["holds no CA", "pki init"])?;
    pki("init --host a --manifests absent/secrets.yaml", 2, &["a folder that does not exist"])?;
    pki("init --host a --manifests secrets.yaml", 0, &["the CA", "clients/kube-apiserver", "secrets.yaml"])?;
    ensure!(fs::metadata(dir.path().join("secrets.yaml"))?.permissions().mode() & 0o777 == 0o600);
    pki("check --host a,b", 2, &["peer.crt does not name b", "pki issue --host b"])?;
    pki("issue --host b", 0, &["wrote etcd-peer-tls and etcd-server-tls", "a, b"])?;
    pki("check --host a,b", 0, &["etcd-peer-tls/peer.crt", "CA CN=etcd-ca", "valid for a and b"])?;
    pki("issue --client ../x", 2, &["cannot be a client's name"])?;
    pki("issue --manifests - --namespace etcd", 0, &["kind: Secret", "namespace: etcd", "unchanged"])?;

    let printed = ["ca.key: ", "name: own", "the CA in made/own"];
    lacks(&pki("init --ca-secret own --manifests -", 0, &printed)?, "peer")?;
    pki("check --ca-secret own --host c", 0, &["CA CN=etcd-ca", "valid for c"])?;

    pki("rotate --validity 1s", 0, &["wrote etcd-peer-tls, etcd-server-tls and etcd-client-tls"])?;
    until_ok("the expiry", || pki("check", 2, &["peer.crt expired at", "pki issue"]))?;
    pki("rotate-ca --ca-validity 1h", 0, &["etcd-ca/retired/1", "--client kube-apiserver", "end early"])?;
    pki("issue --client kube-apiserver", 0, &["clients/kube-apiserver"])?;
    lacks(&pki("check --host a,b", 0, &["CA CN=etcd-ca-", "valid"])?, "warning")
}

#[test]
fn dropping_a_host_begins_a_change_of_ca() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let pki = |line: &str, code, parts: &[&str]| pki_in(dir.path(), line, code, parts);
    let trusted = || fs::read(dir.path().join("made/etcd-server-tls/server-ca.crt"));
    pki("init --host a,b,c", 0, &[])?;
    let before = trusted()?;
    pki("rotate --drop-host c", 0, &["c holds keys", "only a new CA", "etcd-ca/retired/1", "status"])?;
    let after = trusted()?;
    ensure!(after != before, "the dropped host's certificates are still trusted");
    pki("check --host c", 2, &["does not name c"])?;

    pki("rotate --drop-host b --keep-ca", 0, &["warning", "b", "still", "rotate-ca"])?;
    ensure!(trusted()? == after, "the CA has changed");
    pki("rotate --ca-secret etcd-ca --drop-host a", 0, &["only a new CA", "etcd-ca/retired/2"]).map(drop)
}

/// One member runs on the tool's certificates. The other's, and a client's, are issued from the tool's CA.
#[test_case("openssl")]
#[test_case("cfssl")]
#[test_case("kubeadm")]
fn the_files_of_another_tool_serve_a_cluster(tool: &str) -> Result<()> {
    let path = format!("{}:{}", support::tools().join("kubernetes").display(), std::env::var("PATH")?);
    if !std::env::split_paths(&path).any(|folder| folder.join(tool).exists()) {
        support::missing(tool);
        return Ok(());
    }
    on_nodes("3.6", |lab, [first, second]| {
        let [theirs, ours] = ["secrets", "issued"].map(|name| lab.dir().join(name));
        [&theirs, &ours].into_iter().try_for_each(fs::create_dir)?;
        let mut script = Command::new(format!("{ROOT}/tests/cluster/pki/{tool}.sh"));
        judge(script.arg(first.address()).env("PATH", &path).current_dir(&theirs).output()?, 0, &[])?;
        let place = |folder: &std::path::Path, node: &Node| {
            format!("--secrets-dir {} --host {}", folder.display(), node.address())
        };
        expect(first, &format!("pki check {}", place(&theirs, first)), 0, &["valid for"])?;

        symlink(theirs.join("etcd-ca"), ours.join("etcd-ca"))?;
        expect(second, &format!("pki issue --client reader {}", place(&ours, second)), 0, &["wrote"])?;
        add_flags(second, &["--secrets-dir", &ours.display().to_string()]);
        let writer = found(lab, &[first, second], 2, |_| {})?;

        let mut etcdctl = Command::new(lab.etcd.with_file_name("etcdctl"));
        etcdctl.current_dir(ours.join("clients/reader"));
        etcdctl.args(["--cacert=ca.crt", "--cert=tls.crt", "--key=tls.key"]);
        etcdctl.args(["--endpoints", &lab.client_url(second), "--dial-timeout=30s", "--command-timeout=30s"]);
        judge(etcdctl.args(["put", "key", "value"]).output()?, 0, &["OK"])?;
        writer.finish()?.check()
    })
}
