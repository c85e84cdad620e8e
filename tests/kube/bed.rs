//! A control plane on a boot etcd. master-1 is this machine, with the kubelet. The other masters are
//! network namespaces with a Node object and a warden in the `process` runtime.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::block_on;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::host::{self, STATE, shell, until, until_ok, warden};
use crate::support::traffic::Traffic;
use crate::support::{self, ROOT, feed};

pub const SECRETS: [&str; 3] = ["etcd-peer-tls", "etcd-server-tls", "etcd-client-tls"];
/// The DaemonSet does not tolerate it, and so keeps off the masters that have no kubelet.
pub const NO_KUBELET: &str = "example.com/no-kubelet";
const WARDEN_USER: &str = "system:serviceaccount:kube-system:etcd-warden";
const SERVER: &str = "https://192.0.2.1:6443";

pub type Story = fn(&mut Bed) -> Result<()>;

pub struct Bed {
    pub etcd_version: String,
    dir: PathBuf,
    etcd_servers: &'static str,
    admin_token: String,
    running: BTreeMap<String, Child>,
}

/// The version of etcd 3.6 that is installed, if all else that the bed needs is there too.
pub fn etcd_version() -> Option<String> {
    let versions = fs::read_dir(support::etcd_dir()).ok()?.flatten();
    let mut versions = versions.filter_map(|entry| entry.file_name().into_string().ok());
    let has_tools =
        ["kubernetes/kubelet", crate::chart::HELM].iter().all(|it| support::tools().join(it).exists());
    let has_all = has_tools && shell("command -v containerd && command -v runc").is_ok();
    versions.find(|version| version.starts_with("3.6.")).filter(|_| has_all)
}

pub fn kubernetes(program: &str) -> Command {
    Command::new(support::tools().join("kubernetes").join(program))
}

impl Bed {
    pub fn run(etcd_version: String, etcd_servers: &'static str, story: Story) -> Result<()> {
        let dir = tempfile::Builder::new().prefix("etcd-warden-kube-").tempdir()?.keep();
        std::env::set_current_dir(&dir)?;
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let mut bed = Self { etcd_version, dir, etcd_servers, admin_token, running: BTreeMap::new() };
        let Err(error) = bed.bring_up().and_then(|()| story(&mut bed)) else {
            return Ok(fs::remove_dir_all(&bed.dir)?);
        };
        shell("cp -r /var/log/pods .").ok();
        eprintln!("{}", bed.report());
        Err(error)
    }

    /// The resource's status, and each warden's own with the end of its log.
    fn report(&self) -> String {
        let objects = self.kubectl("get etcd,pods --request-timeout=10s").unwrap_or_default();
        let status = self.status().unwrap_or_default();
        let wardens = shell(&format!(
            "exec 2>&1
            for dir in {STATE} /var/lib/master-?; do echo --- $dir; '{}' status --state-dir $dir || true; done
            tail --verbose --lines 20 master-?.log host-warden.log pods/*_etcd-warden-*/*/*.log || true",
            support::WARDEN
        ));
        let wardens = wardens.unwrap_or_else(|error| format!("{error:#}"));
        format!("{objects}\n{status:#}\n{wardens}\nthe logs are in {}", self.dir.display())
    }

    fn bring_up(&mut self) -> Result<()> {
        shell(
            "hostname master-1
            mkdir /run/etc /run/etc-work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
            mkdir -p /etc/kubernetes/manifests
            ip link add masters type bridge; ip addr add 192.0.2.1/24 dev masters; ip link set masters up
            for n in 2 3; do
              ip netns add master-$n; ip link add to-$n type veth peer name eth0 netns master-$n
              ip link set to-$n master masters up; ip -n master-$n addr add 192.0.2.$n/24 dev eth0
              ip -n master-$n link set eth0 up; ip -n master-$n link set lo up
            done",
        )?;
        warden("pki init --secrets-dir=secrets --host=192.0.2.1,192.0.2.2,192.0.2.3")?;
        for file in ["containerd.toml", "kubelet.yaml", "audit-policy.yaml"] {
            fs::copy(format!("{ROOT}/tests/kube/config/{file}"), file)?;
        }
        fs::write("tokens.csv", format!("{},admin,1,system:masters\n", self.admin_token))?;
        let key = rcgen::KeyPair::generate()?;
        fs::write("accounts.key", key.serialize_pem())?;
        fs::write("accounts.pub", key.public_key_pem())?;
        self.write_kubeconfig("admin.json", &self.admin_token)?;

        self.start("containerd", Command::new("containerd").arg("--config=containerd.toml"))?;
        self.import_images()?;
        match self.etcd_servers {
            crate::kubeadm::ETCD_SERVERS => crate::kubeadm::start_etcd(self)?,
            _ => self.start_boot_member()?,
        }
        if self.etcd_servers == crate::gateway::ETCD_SERVERS {
            crate::gateway::start(self)?;
        }
        self.start_api_server()?;
        let common = "--kubeconfig=admin.json --leader-elect=false --secure-port=0";
        self.start_kubernetes("kube-scheduler", common)?;
        let controllers = "daemonset,serviceaccount,root-ca-cert-publisher,garbagecollector,nodelifecycle";
        let flags = format!("{common} --root-ca-file=certs/apiserver.crt --controllers={controllers}");
        self.start_kubernetes("kube-controller-manager", &flags)?;
        self.start_kubelet()?;
        until_ok("master-1 to register", || self.kubectl("get node master-1"))?;
        self.kubectl("label node master-1 node-role.kubernetes.io/master=")?;
        self.kubectl("taint node master-1 node-role.kubernetes.io/master:NoSchedule").map(drop)
    }

    fn import_images(&self) -> Result<()> {
        until_ok("containerd", || shell("ctr version"))?;
        host::import_image(&["--binary", support::WARDEN])?;
        let etcd = format!("quay.io/coreos/etcd:v{}", self.etcd_version);
        host::import_image(&["--binary", &self.etcd("etcd"), "--tag", &etcd])?;
        support::compile_pause("pause".as_ref())?;
        host::import_image(&["--binary", "pause", "--tag", "localhost/pause:1"])
    }

    /// The path of one of etcd's programs.
    pub fn etcd(&self, program: &str) -> String {
        support::etcd_dir().join(&self.etcd_version).join(program).display().to_string()
    }

    fn start_boot_member(&mut self) -> Result<()> {
        let (peer, server) = ("secrets/etcd-peer-tls/peer", "secrets/etcd-server-tls/server");
        let flags = format!(
            "--name=boot-etcd --data-dir=/run/boot-etcd --initial-cluster=boot-etcd=https://192.0.2.1:12380
            --listen-client-urls=https://127.0.0.1:12379,https://192.0.2.1:12379 --advertise-client-urls=https://192.0.2.1:12379
            --listen-peer-urls=https://192.0.2.1:12380 --initial-advertise-peer-urls=https://192.0.2.1:12380
            --client-cert-auth --cert-file={server}.crt --key-file={server}.key --trusted-ca-file={server}-ca.crt
            --peer-client-cert-auth --peer-cert-file={peer}.crt --peer-key-file={peer}.key --peer-trusted-ca-file={peer}-ca.crt"
        );
        self.start("boot-etcd", Command::new(self.etcd("etcd")).args(flags.split_whitespace()))
    }

    pub fn start_api_server(&mut self) -> Result<()> {
        let client = "secrets/etcd-client-tls/etcd-client";
        let flags = format!(
            "--etcd-servers={} --etcd-certfile={client}.crt --etcd-keyfile={client}.key
            --etcd-cafile={client}-ca.crt --cert-dir=certs --advertise-address=192.0.2.1 --token-auth-file=tokens.csv
            --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
            --service-account-issuer=https://kubernetes.default.svc --authorization-mode=RBAC
            --service-cluster-ip-range=198.51.100.0/24 --audit-policy-file=audit-policy.yaml --audit-log-path=audit.log
            --kubelet-preferred-address-types=InternalIP",
            self.etcd_servers
        );
        self.start_kubernetes("kube-apiserver", &flags)?;
        until("the API server", || {
            let request = hyper::Request::get("/readyz").body(vec![])?;
            block_on(async { Ok(Client::try_from(self.config()?)?.request_text(request).await? == "ok") })
        })
    }

    pub fn start_kubelet(&mut self) -> Result<()> {
        self.start_kubelet_with("admin.json")
    }

    fn start_kubelet_with(&mut self, kubeconfig: &str) -> Result<()> {
        let flags = format!("--config=kubelet.yaml --kubeconfig={kubeconfig} --node-ip=192.0.2.1");
        self.start_kubernetes("kubelet", &flags)
    }

    /// Leaves the kubelet as a reboot does that the API server has not survived. Until it has reached one, it stops
    /// no pod whose manifest has gone.
    pub fn restart_kubelet_without_api(&mut self) -> Result<()> {
        let starts =
            || anyhow::Ok(fs::read_to_string("kubelet.log")?.matches("kubelet main sync loop").count());
        let before = starts()?;
        fs::write("cut-off.json", fs::read_to_string("admin.json")?.replace(":6443", ":1"))?;
        self.kill("kubelet")?;
        self.start_kubelet_with("cut-off.json")?;
        until("the kubelet, with no API server", || Ok(starts()? > before))
    }

    fn start_kubernetes(&mut self, program: &str, flags: &str) -> Result<()> {
        self.start(program, kubernetes(program).args(flags.split_whitespace()))
    }

    pub fn start(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::options().append(true).create(true).open(format!("{name}.log"))?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn().context(name.to_owned())?;
        self.running.insert(name.into(), child);
        Ok(())
    }

    pub fn kill(&mut self, name: &str) -> Result<()> {
        let mut child = self.running.remove(name).with_context(|| format!("{name} was never started"))?;
        child.kill()?;
        Ok(child.wait().map(drop)?)
    }

    pub fn has_exited(&mut self, name: &str) -> Result<bool> {
        Ok(self.running.get_mut(name).context("it was never started")?.try_wait()?.is_some())
    }

    fn write_kubeconfig(&self, file: &str, token: &str) -> Result<()> {
        let config = support::kubeconfig(SERVER, "certs/apiserver.crt".as_ref(), token, "kube-system");
        Ok(fs::write(file, config)?)
    }

    /// A client of this configuration retries nothing.
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::new(SERVER.parse()?);
        let authorities = pem::parse_many(fs::read("certs/apiserver.crt")?)?;
        config.root_cert = Some(authorities.into_iter().map(pem::Pem::into_contents).collect());
        config.auth_info.token = Some(self.admin_token.clone().into());
        config.default_retry = false;
        Ok(config)
    }

    pub fn start_traffic(&self, label: &str) -> Result<Traffic> {
        Ok(Traffic::start(self.config()?, label.into()))
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.kubectl_with(&arguments.split_whitespace().collect::<Vec<_>>(), "")
    }

    pub fn kubectl_with(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut kubectl = kubernetes("kubectl");
        feed(kubectl.args(["--kubeconfig=admin.json", "--cache-dir=kubectl-cache"]).args(arguments), input)
    }

    /// With the pod's mounts, capabilities and limits, every check can still be made.
    pub fn doctor_in_the_pod(&self) -> Result<()> {
        let report = self.kubectl("exec ds/etcd-warden -- etcd-warden doctor")?;
        print!("{report}");
        ensure!(!report.lines().any(|line| line.starts_with("unknown")), "a check was not made");
        Ok(())
    }

    pub fn apply(&self, document: &str) -> Result<()> {
        self.kubectl_with(&["apply", "-f", "-"], document).map(drop)
    }

    /// With room for a debug build. It is ten times slower, and its copy of 90 MB lies in memory here.
    pub fn apply_kustomization(&self, path: &str) -> Result<()> {
        let rendered = self.kubectl_with(&["kustomize", &format!("{ROOT}/{path}")], "")?;
        let roomy = rendered.replace("cpu: 100m", "cpu: 1000m").replace("memory: 100Mi", "memory: 200Mi");
        self.kubectl_with(&["apply", "-f", "-"], &roomy).map(drop)
    }

    pub fn install(&self, kustomization: &str) -> Result<()> {
        self.apply_kustomization(kustomization)?;
        let is_established =
            "get crd etcdclusters.etcd.database.coreos.com -o jsonpath={.status.conditions[*].type}";
        until("the CRD", || Ok(self.kubectl(is_established)?.contains("Established")))
    }

    /// An example, on the etcd that is installed.
    pub fn example(&self, path: &str) -> Result<Value> {
        let mut resource: Value =
            serde_saphyr::from_str(&fs::read_to_string(format!("{ROOT}/manifests/examples/{path}"))?)?;
        resource["spec"]["version"] = json!(self.etcd_version);
        // With no request its container gets 2 CPU shares to every other process's 1024, and starves among the tests.
        resource["spec"]["pod"]["resources"] = json!({ "requests": { "cpu": "500m" } });
        Ok(resource)
    }

    pub fn patch_spec(&self, spec: Value) -> Result<()> {
        let patch = json!({ "spec": spec }).to_string();
        self.kubectl_with(&["patch", "etcd", "kube-etcd", "--type=merge", "-p", &patch], "").map(drop)
    }

    pub fn create_secret(&self, name: &str) -> Result<()> {
        self.kubectl(&format!("create secret generic {name} --from-file=secrets/{name}")).map(drop)
    }

    /// Registers master-2 or master-3.
    pub fn add_node(&self, number: u8) -> Result<()> {
        let master = "node-role.kubernetes.io/master";
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": format!("master-{number}"), "labels": { master: "" } },
            "spec": { "taints": [{ "key": master, "effect": "NoSchedule" }, { "key": NO_KUBELET, "effect": "NoSchedule" }] },
            "status": { "addresses": [{ "type": "InternalIP", "address": format!("192.0.2.{number}") }] },
        });
        self.apply(&node.to_string())
    }

    /// The flags with which such a master first runs, under the DaemonSet's service account.
    pub fn first_flags(&self, number: u8) -> Result<Vec<String>> {
        self.write_kubeconfig("warden.json", self.kubectl("create token etcd-warden")?.trim())?;
        let etcd_dir = format!("--etcd-dir={}", support::etcd_dir().display());
        let node = format!("--node-name=master-{number}");
        Ok(vec!["--kube=kube-system/kube-etcd".into(), "--kubeconfig=warden.json".into(), node, etcd_dir])
    }

    pub fn start_warden(&mut self, number: u8, flags: &[String]) -> Result<()> {
        let name = format!("master-{number}");
        let mut warden = Command::new("nsenter");
        warden.arg(format!("--net=/run/netns/{name}"));
        warden.args([support::WARDEN, "run", &format!("--state-dir=/var/lib/{name}")]);
        self.start(&name, warden.args(flags))
    }

    pub fn get(&self, (group, version, kind): (&str, &str, &str), name: &str) -> Result<Value> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        block_on(async {
            let client = Client::try_from(self.config()?)?;
            let api = Api::<DynamicObject>::namespaced_with(client, "kube-system", &resource);
            Ok(json!(tokio::time::timeout(std::time::Duration::from_secs(20), api.get(name)).await??))
        })
    }

    pub fn resource(&self) -> Result<Value> {
        self.get(("etcd.database.coreos.com", "v1beta2", "EtcdCluster"), "kube-etcd")
    }

    pub fn status(&self) -> Result<Value> {
        Ok(self.resource()?["status"].take())
    }

    /// Waits for a status of the newest generation.
    pub fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
        until(what, || {
            let resource = self.resource()?;
            Ok(resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
                && holds(&resource["status"]))
        })
    }

    pub fn await_reason(&self, words: &str) -> Result<()> {
        self.await_status(words, |status| {
            status["reason"].as_str().is_some_and(|reason| reason.contains(words))
        })
    }

    pub fn await_ready(&self, size: usize) -> Result<()> {
        self.await_status(&format!("{size} ready"), |status| {
            condition(status, "Ready") && status["size"] == size
        })
    }

    pub fn await_event(&self, reason: &str) -> Result<()> {
        let query =
            format!("get events -o name --field-selector=involvedObject.kind=EtcdCluster,reason={reason}");
        until(&format!("the Event {reason}"), || Ok(!self.kubectl(&query)?.is_empty()))
    }

    /// What the wardens' service account has asked of the API server.
    pub fn audit(&self) -> Result<Vec<Value>> {
        let log = fs::read_to_string("audit.log")?;
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(entries.filter(|entry| entry["user"]["username"] == WARDEN_USER).collect())
    }
}

pub fn condition(status: &Value, name: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == name && it["status"] == "True")
}
