//! A real kube-apiserver as a client of the lab's etcd, and a load on it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Node, until_ok};
use rustls::{ClientConfig, RootCertStore};

use super::{KilledOnDrop, alongside, connect_tls, feed, kubeconfig, tool};

const PORT: u16 = 22443;
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub struct ApiServer {
    program: PathBuf,
    dir: PathBuf,
    address: String,
    token: String,
    tls: ClientConfig,
    process: Option<KilledOnDrop>,
    pub watch_cache: bool,
    /// Whether RBAC decides what others than the administrator may do.
    pub authorizes: bool,
    /// The milliseconds between two requests of the load.
    pub pause: Range<u64>,
}

#[derive(Debug, Default)]
pub struct Requests {
    pub created: Vec<String>,
    pub failures: Vec<String>,
    pub slowest: Duration,
}

impl ApiServer {
    /// `None` after saying that Kubernetes is missing.
    pub fn beside(lab: &Lab) -> Result<Option<Self>> {
        Self::on(lab, lab.node(8))
    }

    pub fn on(lab: &Lab, node: &Node) -> Result<Option<Self>> {
        let Some(program) = tool("kubernetes/kube-apiserver") else { return Ok(None) };
        let (dir, address) = (lab.dir().join(format!("api-server-{}", node.name)), node.address());
        let token = format!("{:032x}", fastrand::u128(..));
        let serving = rcgen::generate_simple_self_signed([address.clone()])?;
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("tls.crt"), serving.cert.pem())?;
        fs::write(dir.join("tls.key"), serving.signing_key.serialize_pem())?;
        fs::write(dir.join("accounts.pub"), serving.signing_key.public_key_pem())?;
        fs::write(dir.join("tokens.csv"), format!("{token},admin,1,system:masters\n"))?;
        let server = format!("https://{address}:{PORT}");
        let kubeconfig = kubeconfig(&server, &dir.join("tls.crt"), &token, "default");
        fs::write(dir.join("kubeconfig"), kubeconfig)?;

        let mut roots = RootCertStore::empty();
        roots.add(serving.cert.der().clone())?;
        let provider = lab.client_config()?.context("no TLS")?.crypto_provider().clone();
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        Ok(Some(Self {
            program,
            dir,
            address,
            token,
            tls,
            process: None,
            watch_cache: false,
            authorizes: false,
            pause: 100..101,
        }))
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// Ends it if it runs, and starts it on the three files in `client_dir`.
    pub fn restart(&mut self, etcd_servers: &[String], client_dir: &Path) -> Result<()> {
        self.process = None;
        let log = File::options().append(true).create(true).open(self.dir.join("log"))?;
        let mut command = Command::new(&self.program);
        for (flag, end) in [("ca", "-ca.crt"), ("cert", ".crt"), ("key", ".key")] {
            command.arg(format!("--etcd-{flag}file")).arg(client_dir.join(format!("etcd-client{end}")));
        }
        // It refuses to advertise loopback. With no reconciler that address is never used.
        let flags = format!(
            "--etcd-servers={} --bind-address={} --secure-port={PORT} --advertise-address=192.0.2.1
            --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key
            --token-auth-file=tokens.csv --service-account-key-file=accounts.pub
            --service-account-signing-key-file=tls.key --service-account-issuer=lab
            --service-cluster-ip-range=198.51.100.0/24 --enable-priority-and-fairness=false --watch-cache={}",
            etcd_servers.join(","),
            self.address,
            self.watch_cache
        );
        command.args(self.authorizes.then_some("--authorization-mode=RBAC"));
        command.args(flags.split_whitespace()).current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        self.process = Some(KilledOnDrop(command.spawn()?));
        until_ok("the API server", || self.request("GET", "/api/v1/namespaces/default", "")).map(drop)
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = connect_tls(self.tls.clone(), &self.address, PORT)?;
        stream.sock.set_read_timeout(Some(Duration::from_secs(60)))?;
        let head = format!("authorization: Bearer {}\r\ncontent-type: application/json", self.token);
        let request =
            format!("{method} {path} HTTP/1.0\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        ensure!(response.starts_with("HTTP/1.0 20"), "{method} {path}: {response}");
        Ok(response)
    }

    pub fn create(&self) -> Result<String> {
        let name = format!("load-{:016x}", fastrand::u64(..));
        self.request("POST", CONFIG_MAPS, &format!(r#"{{"metadata": {{"name": "{name}"}}}}"#)).map(|_| name)
    }

    /// Creates objects for as long as `story` runs, and then checks that those acknowledged are there.
    pub fn under_load(&self, story: impl FnOnce() -> Result<()>) -> Result<Requests> {
        let mut requests = Requests::default();
        let load = || {
            let began = Instant::now();
            match self.create() {
                Ok(name) => requests.created.push(name),
                Err(error) => requests.failures.push(format!("{error:#}")),
            }
            requests.slowest = requests.slowest.max(began.elapsed());
            std::thread::sleep(Duration::from_millis(fastrand::u64(self.pause.clone())));
            Ok(())
        };
        alongside(Duration::ZERO, load, story)?;
        let stored = until_ok("the list of objects", || self.request("GET", CONFIG_MAPS, ""))?;
        ensure!(!requests.created.is_empty(), "the API server created nothing: {:?}", requests.failures);
        ensure!(requests.created.iter().all(|name| stored.contains(name)), "an object is lost");
        Ok(requests)
    }

    pub fn cache_lists(&self) -> Result<Vec<String>> {
        cache_lists(&self.request("GET", "/metrics", "")?)
    }

    pub fn kubectl(&self) -> Command {
        let mut kubectl = Command::new(self.program.with_file_name("kubectl"));
        kubectl.env("HOME", &self.dir).env("KUBECONFIG", self.kubeconfig());
        kubectl
    }

    pub fn apply(&self, manifests: &str) -> Result<()> {
        feed(self.kubectl().args(["apply", "--server-side", "--validate=false", "-f", "-"]), manifests)
            .map(drop)
    }

    /// Writes a kubeconfig with another token than the administrator's, and returns its path.
    pub fn kubeconfig_for(&self, token: &str) -> Result<PathBuf> {
        let (server, path) = (format!("https://{}:{PORT}", self.address), self.dir.join("other-kubeconfig"));
        fs::write(&path, kubeconfig(&server, &self.dir.join("tls.crt"), token, "default"))?;
        Ok(path)
    }
}

/// How often an API server has filled the watch cache of each resource. Each time ends its clients' watches.
pub fn cache_lists(metrics: &str) -> Result<Vec<String>> {
    let lists =
        metrics.lines().filter(|line| line.starts_with("apiserver_watch_cache_initializations_total"));
    let lists: Vec<_> = lists.map(String::from).collect();
    ensure!(lists.iter().any(|line| line.contains("configmaps")), "the API server counts no lists");
    Ok(lists)
}
