//! `EtcdBackup` and `EtcdRestore`, with an API server that stores in the cluster that they are about.
//! The wardens have the `process` runtime and the shipped Role. It needs no kubelet, and so no isolation.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Node, until, until_ok};
use serde_json::{Value, json};

use crate::s3::{KEY_ID, SECRET_KEY, SeaweedFs};
use crate::support::api_server::ApiServer;
use crate::support::{self, ROOT, feed, output};

const GROUP: &str = "etcd.database.coreos.com/v1beta2";
const BACKUP: &str = "EtcdBackup";
const RESTORE: &str = "EtcdRestore";
const SERVICE: &str = "https://kube-etcd-client:2379";

struct Site<'a> {
    lab: &'a Lab,
    nodes: [&'a Node; 2],
    api: ApiServer,
    s3: SeaweedFs,
}

#[test]
fn a_restore_acts_once_whatever_copies_it_brings_back() -> Result<()> {
    let Some(lab) = support::lab("3.6") else { return Ok(()) };
    let (Some(api), Some(s3)) = (ApiServer::beside(&lab)?, SeaweedFs::start(&lab)?) else { return Ok(()) };
    let mut site = Site { lab: &lab, nodes: [lab.node(1), lab.node(2)], api, s3 };
    let story = site.bring_up().and_then(|()| {
        backups_are_taken_or_refused(&site)?;
        a_failed_restore_stops_no_member(&site)?;
        restores_act_once(&site)?;
        nothing_leaves_an_encrypted_cluster_in_the_clear(&site)
    });
    story.with_context(|| site.nodes.map(Node::log).join("\n"))
}

fn backups_are_taken_or_refused(site: &Site) -> Result<()> {
    let policy = json!({ "backupIntervalInSecond": 1, "maxBackups": 2 });
    site.backup("periodic", json!({ "backupPolicy": policy, "s3": site.object("prod/periodic") }))?;
    site.backup("foreign", json!({ "etcdEndpoints": ["https://other-client:2379"] }))?;
    site.backup("oss", json!({ "storageType": "OSS", "oss": { "path": "etcd/x", "ossSecret": "oss" } }))?;
    site.backup(
        "unlisted",
        json!({ "s3": { "path": "etcd/x", "awsSecret": "other", "endpoint": site.s3.url } }),
    )?;
    site.await_reason(BACKUP, "oss", "OSS is not supported")?;
    site.await_reason(BACKUP, "unlisted", "add its name to the secrets in the warden's Role")?;

    let status = site.await_phase(BACKUP, "periodic", "Succeeded")?;
    let first = status["path"].as_str().and_then(|path| path.strip_prefix("etcd/")).context("no path")?;
    ensure!(first.starts_with(&format!("prod/periodic_v{}_2", status["etcdRevision"])), "{status}");
    ensure!(status["succeeded"] == true && status["etcdVersion"] == site.lab.version.to_string(), "{status}");
    ensure!(status["lastSuccessDate"].is_string() && status["Reason"].is_null(), "{status}");
    until("the first backup to be pruned", || {
        let keys = site.s3.keys()?;
        Ok(keys.len() == 3 && keys.contains(&"prod/notes.txt".into()) && !keys.contains(&first.into()))
    })?;
    ensure!(site.get(BACKUP, "foreign")?["status"].is_null(), "another cluster's backup was touched");

    // As etcd-operator leaves it. The deletion waits for the finalizer.
    site.kubectl(r#"patch etcdbackup periodic --type=merge -p {"metadata":{"finalizers":["backup-operator-periodic"]}}"#)?;
    site.kubectl("delete etcdbackup periodic --timeout=60s").map(drop)
}

fn a_failed_restore_stops_no_member(site: &Site) -> Result<()> {
    let members = || site.nodes.iter().map(|node| node.member_pid()).collect::<Result<Vec<_>>>();
    let before = members()?;
    site.restore("bad", "prod/notes.txt")?;
    site.kubectl(&site.await_command("bad")?)?;
    site.await_reason(RESTORE, "bad", "nothing was restored: cannot use s3://etcd/prod/notes.txt")?;
    ensure!(members()? == before, "a member was stopped");
    Ok(())
}

fn restores_act_once(site: &Site) -> Result<()> {
    // The first snapshot holds this restore while it waits, and its own backup unfinished.
    site.restore("first", "once")?;
    let (command, uid) =
        (site.await_command("first")?, site.get(RESTORE, "first")?["metadata"]["uid"].take());
    site.kubectl("create configmap kept")?;
    site.backup("once", json!({ "s3": site.object("once") }))?;
    site.await_phase(BACKUP, "once", "Succeeded")?;
    let saved = site.s3.curl(&[], "/once")?;
    site.kubectl("create configmap lost")?;

    // The second holds it confirmed and unfinished, which takes wardens that are not looking.
    support::kill_wardens(&site.nodes)?;
    site.kubectl(&command)?;
    let confirmed = support::path_in(site.lab, "confirmed.db");
    output(
        support::etcdctl(site.lab, &site.lab.client_url(site.nodes[0]))
            .args(["snapshot", "save", &confirmed]),
    )?;
    site.s3.curl(&["-T", &confirmed], "/confirmed")?;
    site.nodes.iter().try_for_each(|node| node.start())?;

    site.await_phase(RESTORE, "first", "Succeeded")?;
    ensure!(site.get(RESTORE, "first")?["metadata"]["uid"] == uid, "it is not the older copy");
    ensure!(site.kubectl("get configmap kept").is_ok() && site.kubectl("get configmap lost").is_err());
    site.await_phase(BACKUP, "once", "Succeeded")?;
    ensure!(site.s3.curl(&[], "/once")? == saved, "the backup that came back has replaced its file");
    site.await_epoch(1)?;

    // No snapshot holds this one. Its warden is killed before it can put it back.
    site.restore("second", "confirmed")?;
    site.kubectl(&site.await_command("second")?)?;
    let leader = site.lab.node_named(&site.nodes[0].status()?.coordinator.context("no coordinator")?)?;
    until("the second epoch", || {
        let state: Value = serde_json::from_slice(&fs::read(leader.state_dir().join("state.json"))?)?;
        Ok(state["record"]["cluster"]["epoch"]["number"] == 2)
    })?;
    leader.kill()?;
    leader.start()?;
    ensure!(site.await_phase(RESTORE, "second", "Succeeded")?["succeeded"] == true);
    site.await_phase(RESTORE, "first", "Outdated")?;
    let annotations = site.get("EtcdCluster", "kube-etcd")?["metadata"]["annotations"].to_string();
    ensure!(annotations.contains(uid.as_str().context("no UID")?), "the old confirmation did not come back");
    site.kubectl("get configmap lost")?;
    site.await_epoch(2)?;

    let logs = site.nodes.map(Node::log).concat();
    ensure!(logs.matches(" is confirmed; ").count() == 3, "not each of the three restores acted once");
    let left = ["restore-resource.json", "restore-credentials"].map(|name| leader.state_dir().join(name));
    until("the attempt to be forgotten", || Ok(!left.iter().any(|path| path.exists())))
}

fn nothing_leaves_an_encrypted_cluster_in_the_clear(site: &Site) -> Result<()> {
    let key = format!("{ROOT}/tests/fixtures/format-2/key.txt");
    site.kubectl(&format!("create secret generic etcd-backup-identity --from-file=identity={key}"))?;
    let recipient = output(Command::new("age-keygen").args(["-y", &key]))?;
    let encryption = json!({ "recipients": [recipient.trim()], "identitySecret": "etcd-backup-identity" });
    let backup = json!({ "destination": support::path_in(site.lab, "backups"), "encryption": encryption });
    site.kubectl(&format!(
        "patch etcdcluster kube-etcd --type=merge -p {}",
        json!({ "spec": { "backup": backup } })
    ))?;
    site.nodes[0].await_status("the new spec", |status| status.maintenance.last_backup.is_some())?;

    site.backup("clear", json!({ "s3": site.object("clear.db") }))?;
    site.await_reason(BACKUP, "clear", "must be encrypted")?;
    site.backup("sealed", json!({ "s3": site.object("sealed.db.age") }))?;
    site.await_phase(BACKUP, "sealed", "Succeeded")?;
    ensure!(site.s3.curl(&[], "/sealed.db.age")?.starts_with(b"age-encryption.org/"), "it is in the clear");
    site.restore("third", "sealed.db.age")?;
    site.kubectl(&site.await_command("third")?)?;
    site.await_phase(RESTORE, "third", "Succeeded").map(drop)
}

impl Site<'_> {
    /// Pivots to two wardens. The two CRDs come only once the wardens have gone without them in silence.
    fn bring_up(&mut self) -> Result<()> {
        let (lab, manifest) = (self.lab, |name| format!("apply -f {ROOT}/manifests/base/{name}.yaml"));
        lab.start_boot(&["boot"])?;
        let urls = lab.client_urls();
        (self.api.authorizes, self.api.watch_cache) = (true, true);
        self.api.restart(&urls[..3], &lab.dir().join("secrets/etcd-client-tls"))?;
        self.kubectl(&manifest("crd"))?;
        let rendered = self.kubectl(&format!("kustomize {ROOT}/manifests"))?;
        let is_rbac =
            |it: &&str| !it.contains("kind: CustomResourceDefinition") && !it.contains("kind: DaemonSet");
        self.apply(&rendered.split("\n---\n").filter(is_rbac).collect::<Vec<_>>().join("\n---\n"))?;
        for name in crate::bed::SECRETS {
            self.kubectl(&format!(
                "create secret generic {name} --from-file={}/secrets/{name}",
                lab.dir().display()
            ))?;
        }
        let credentials =
            format!("[default]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET_KEY}\n");
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "etcd-backup-s3" },
            "stringData": { "credentials": credentials, "config": "[default]\nregion = us-east-1\n" },
        });
        self.apply(&secret.to_string())?;
        let resource = fs::read_to_string(lab.write_spec(|spec| spec.size = 2)?)?;
        until_ok("the CRD", || self.apply(&resource))?;

        let kubeconfig = self.api.kubeconfig_for(&self.kubectl("create token etcd-warden")?)?;
        for node in self.nodes {
            self.apply(
                &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": node.name } }).to_string(),
            )?;
            node.setup()
                .env
                .extend(["SPEC", "SECRETS_DIR"].map(|it| (format!("ETCD_WARDEN_{it}"), String::new())));
            node.set_flags(&[
                "--kube=kube-system/kube-etcd",
                &format!("--kubeconfig={}", kubeconfig.display()),
            ]);
        }
        self.nodes[0].start()?;
        self.nodes[0].await_status("a member", |it| it.members.iter().any(|it| !it.boot && it.healthy))?;
        self.nodes[1].start()?;
        let said =
            format!("{:?}{}", self.nodes[0].await_ready(2)?.warnings, self.nodes[0].log()).to_lowercase();
        ensure!(!said.contains("etcdbackup") && !said.contains("etcdrestore"), "the absent CRDs were missed");
        ["crd-backup", "crd-restore"].into_iter().try_for_each(|name| self.kubectl(&manifest(name)).map(drop))
    }

    fn kubectl(&self, arguments: &str) -> Result<String> {
        output(self.api.kubectl().arg("--namespace=kube-system").args(arguments.split_whitespace()))
    }

    fn apply(&self, documents: &str) -> Result<()> {
        let arguments = ["--namespace=kube-system", "apply", "--validate=false", "-f", "-"];
        feed(self.api.kubectl().args(arguments), documents).map(drop)
    }

    fn path(kind: &str) -> String {
        format!("/apis/{GROUP}/namespaces/kube-system/{}s", kind.to_lowercase())
    }

    fn create(&self, kind: &str, name: &str, spec: &Value) -> Result<()> {
        let object = json!({ "apiVersion": GROUP, "kind": kind, "metadata": { "name": name }, "spec": spec });
        let path = format!("{}?fieldValidation=Strict", Self::path(kind));
        until_ok(name, || self.api.request("POST", &path, &object.to_string())).map(drop)
    }

    fn get(&self, kind: &str, name: &str) -> Result<Value> {
        let response = self.api.request("GET", &format!("{}/{name}", Self::path(kind)), "")?;
        Ok(serde_json::from_str(response.split_once("\r\n\r\n").context("no body")?.1)?)
    }

    fn object(&self, key: &str) -> Value {
        let path = format!("etcd/{key}");
        json!({ "path": path, "awsSecret": "etcd-backup-s3", "endpoint": self.s3.url, "forcePathStyle": true })
    }

    fn backup(&self, name: &str, fields: Value) -> Result<()> {
        let mut spec =
            json!({ "etcdEndpoints": [SERVICE], "storageType": "S3", "clientTLSSecret": "etcd-client-tls" });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| spec[key] = value.clone());
        self.create(BACKUP, name, &spec)
    }

    fn restore(&self, name: &str, key: &str) -> Result<()> {
        let spec = json!({ "etcdCluster": { "name": "kube-etcd" }, "backupStorageType": "S3", "s3": self.object(key) });
        self.create(RESTORE, name, &spec)
    }

    fn await_status(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        until_ok(&format!("{kind} {name}"), || {
            let status = self.get(kind, name)?["status"].take();
            ensure!(holds(&status), "its status is {status}");
            Ok(status)
        })
    }

    fn await_phase(&self, kind: &str, name: &str, phase: &str) -> Result<Value> {
        self.await_status(kind, name, |status| status["phase"] == phase)
    }

    fn await_reason(&self, kind: &str, name: &str, words: &str) -> Result<()> {
        let field = if kind == BACKUP { "Reason" } else { "reason" };
        let says =
            |it: &Value| it["succeeded"] == false && it[field].as_str().is_some_and(|it| it.contains(words));
        self.await_status(kind, name, says).map(drop)
    }

    /// The arguments of the `kubectl` command that a restore's status gives.
    fn await_command(&self, name: &str) -> Result<String> {
        let status = self.await_phase(RESTORE, name, "Pending")?;
        Ok(status["reason"].as_str().and_then(|it| it.split_once("kubectl ")).context("no command")?.1.into())
    }

    fn await_epoch(&self, epoch: u32) -> Result<()> {
        self.nodes[0].await_status("the epoch", |it| it.epoch == epoch && it.is_ready_with(2)).map(drop)
    }
}
