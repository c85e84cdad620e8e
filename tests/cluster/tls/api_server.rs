//! A real kube-apiserver as a client of the lab's etcd, and a load on it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::*;
use crate::support;

const PORT: u16 = 22443;
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub struct ApiServer {
    program: PathBuf,
    dir: PathBuf,
    address: String,
    token: String,
    tls: Arc<ClientConfig>,
    process: Option<KilledOnDrop>,
    pub watch_cache: bool,
}

#[derive(Debug, Default)]
pub struct Requests {
    pub created: Vec<String>,
    pub failures: Vec<String>,
}

impl ApiServer {
    /// `None` after saying that Kubernetes is missing.
    pub fn beside(lab: &Lab) -> Result<Option<Self>> {
        let Some(program) = support::tool("kubernetes/kube-apiserver") else { return Ok(None) };
        let (dir, address) = (lab.dir().join("api-server"), lab.node(8).address());
        let token = format!("{:032x}", fastrand::u128(..));
        let serving = rcgen::generate_simple_self_signed([address.clone()])?;
        fs::create_dir(&dir)?;
        fs::write(dir.join("tls.crt"), serving.cert.pem())?;
        fs::write(dir.join("tls.key"), serving.signing_key.serialize_pem())?;
        fs::write(dir.join("accounts.pub"), serving.signing_key.public_key_pem())?;
        fs::write(dir.join("tokens.csv"), format!("{token},admin,1,system:masters\n"))?;
        let cluster = serde_json::json!({ "server": format!("https://{address}:{PORT}"), "certificate-authority": dir.join("tls.crt") });
        let kubeconfig = serde_json::json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "admin", "user": { "token": token } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "admin" } }],
        });
        fs::write(dir.join("kubeconfig"), kubeconfig.to_string())?;

        let mut roots = RootCertStore::empty();
        roots.add(serving.cert.der().clone())?;
        let provider = lab.client_config()?.context("no TLS")?.crypto_provider().clone();
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
        Ok(Some(Self { program, dir, address, token, tls, process: None, watch_cache: false }))
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// Ends it if it runs, and starts it on the three files in `client_dir`.
    pub fn restart(&mut self, etcd_servers: &[String], client_dir: &Path) -> Result<()> {
        self.process = None;
        let log = File::options().append(true).create(true).open(self.dir.join("log"))?;
        let mut command = Command::new(&self.program);
        for (flag, end) in
            [("--etcd-cafile", "-ca.crt"), ("--etcd-certfile", ".crt"), ("--etcd-keyfile", ".key")]
        {
            command.arg(flag).arg(client_dir.join(format!("etcd-client{end}")));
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
        command.args(flags.split_whitespace()).current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        self.process = Some(KilledOnDrop(command.spawn()?));
        until_ok("the API server", || self.request("GET", "/api/v1/namespaces/default", "")).map(drop)
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let connection =
            ClientConnection::new(self.tls.clone(), ServerName::try_from(self.address.clone())?)?;
        let mut stream = StreamOwned::new(connection, TcpStream::connect((self.address.as_str(), PORT))?);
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
            match self.create() {
                Ok(name) => requests.created.push(name),
                Err(error) => requests.failures.push(format!("{error:#}")),
            }
            Ok(())
        };
        alongside(Duration::from_millis(100), load, story)?;
        let stored = until_ok("the list of objects", || self.request("GET", CONFIG_MAPS, ""))?;
        ensure!(!requests.created.is_empty(), "the API server created nothing: {:?}", requests.failures);
        ensure!(requests.created.iter().all(|name| stored.contains(name)), "an object is lost");
        Ok(requests)
    }

    pub fn apply(&self, manifests: &str) -> Result<()> {
        let mut kubectl = Command::new(self.program.with_file_name("kubectl"));
        kubectl.env("HOME", &self.dir).env("KUBECONFIG", self.kubeconfig());
        kubectl.args(["apply", "--server-side", "--validate=false", "-f", "-"]);
        let mut kubectl =
            kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        kubectl.stdin.take().context("no input")?.write_all(manifests.as_bytes())?;
        judge(kubectl.wait_with_output()?, 0, &[]).map(drop)
    }
}
