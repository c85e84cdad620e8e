//! Real wardens and real etcd on loopback addresses, for the demo and the integration tests.
//! Dropping the lab ends every process that it started.

mod boot;
mod common;
mod node;
mod report;
#[cfg(feature = "test-support")]
mod testing;
mod writer;

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::ClientConfig;

use self::common::{BOOT_HOSTS, Common, MARK, NODES, PATIENCE, kill_holders};
pub use self::common::{INTERRUPTED, catch_interrupts, until};
#[cfg(feature = "test-support")]
pub use self::common::{locked, poll, until_ok};
pub use self::node::{Node, ids};
#[cfg(feature = "test-support")]
pub use self::writer::Tally;
pub use self::writer::{ClientFiles, Writer};
pub use crate::api::status::{MemberStatus, Status};
#[cfg(feature = "test-support")]
pub use crate::backup::folders;
pub use crate::block_on::block_on;
pub use crate::etcd::Client;
use crate::etcd::{self, Dialer};
#[cfg(feature = "test-support")]
pub use crate::etcd::{Bootstrap, Consistency, Error as EtcdError};
use crate::fs::write_atomically;
#[cfg(feature = "test-support")]
pub use crate::model::MemberId;
use crate::pki::{self, InitOptions, TlsSet};
use crate::problem::Problem;
use crate::runtime::Binaries;
use crate::spec::{self, EtcdCluster, SelfHosted, VersionReq};
#[cfg(feature = "test-support")]
pub use crate::spec::{Backup, Defrag, Encryption, EnvVar, Retention, S3, Security, Tls, Transport};
pub use crate::spec::{Spec, Version};
use crate::store::shared;
use crate::store::signature::Checksum;

/// The spec that bootkube gave etcd-operator.
const BOOTKUBE_SPEC: &str = include_str!("../kube-etcd.yaml");

/// A set of nodes on loopback, with their files in one temporary folder.
pub struct Lab {
    /// What `write_spec` starts from.
    pub cluster: EtcdCluster,
    pub version: Version,
    pub etcd: PathBuf,
    pub client_files: ClientFiles,
    common: Arc<Common>,
    nodes: Vec<Node>,
    /// The client URLs of the boot members, once they have been started.
    boot_urls: OnceLock<Vec<String>>,
    boot_processes: Mutex<Vec<Child>>,
    /// Keeps other labs out of this one's subnet.
    reservation: Option<TcpListener>,
}

/// Reserves a loopback subnet that no other lab has, for as long as the listener is open.
fn reserve_subnet() -> Result<([u8; 3], TcpListener)> {
    let reserve = |_| {
        let subnet @ [a, b, c] = [127, fastrand::u8(1..255), fastrand::u8(..)];
        Some((subnet, TcpListener::bind((Ipv4Addr::new(a, b, c, 254), node::CLIENT_PORT)).ok()?))
    };
    (0..100)
        .find_map(reserve)
        .with_context(|| format!("cannot listen on port {} of loopback", node::CLIENT_PORT))
}

impl Lab {
    /// Makes a lab on loopback addresses of its own.
    pub fn new(warden: PathBuf, etcd_dir: Option<PathBuf>, version: Option<VersionReq>) -> Result<Self> {
        let (subnet, reservation) = reserve_subnet()?;
        let mut lab = Self::in_subnet(subnet, warden, etcd_dir, version)?;
        lab.reservation = Some(reservation);
        Ok(lab)
    }

    pub fn in_subnet(
        subnet: [u8; 3],
        warden: PathBuf,
        etcd_dir: Option<PathBuf>,
        version: Option<VersionReq>,
    ) -> Result<Self> {
        let (etcd, version) = block_on(async {
            Ok(Binaries::new(etcd_dir.map(std::path::absolute).transpose()?).find(version).await?)
        })?;
        let dir = tempfile::Builder::new().prefix("etcd-warden-").tempdir()?.keep();
        File::create(dir.join(MARK))?;
        let common =
            Arc::new(Common { dir, warden, etcd_dir: etcd.parent().unwrap_or(&etcd).into(), subnet });
        let nodes = (1..=NODES).map(|number| Node::new(common.clone(), number)).collect();
        let cluster = spec::read_bytes(BOOTKUBE_SPEC.as_bytes(), "the demo's spec")?.cluster;
        Ok(Self {
            cluster,
            version,
            etcd,
            client_files: ClientFiles::default(),
            common,
            nodes,
            boot_urls: OnceLock::new(),
            boot_processes: Mutex::default(),
            reservation: None,
        })
    }

    pub fn dir(&self) -> &Path {
        &self.common.dir
    }

    pub fn warden_program(&self) -> &Path {
        &self.common.warden
    }

    /// The node with this number, from 1 to 9. All but the last are labelled, tainted masters.
    pub fn node(&self, number: u8) -> &Node {
        &self.nodes[usize::from(number.clamp(1, NODES) - 1)]
    }

    pub fn node_named(&self, name: &str) -> Result<&Node> {
        self.nodes.iter().find(|node| node.name == name).with_context(|| format!("there is no node {name:?}"))
    }

    pub fn node_of(&self, member: &MemberStatus) -> Result<&Node> {
        self.node_named(member.node.as_deref().unwrap_or_default())
    }

    /// The one node that lacks the masters' label.
    pub fn worker(&self) -> &Node {
        self.node(NODES)
    }

    fn scheme(&self) -> &'static str {
        if self.cluster.spec.secrets().is_some() { "https" } else { "http" }
    }

    /// The lab's certificates, made on first use. `None` if the spec has no TLS.
    pub fn secrets(&self) -> Result<Option<TlsSet>> {
        let Some(names) = self.cluster.spec.secrets() else { return Ok(None) };
        let out = self.dir().join("secrets");
        if !out.exists() {
            let boot_hosts = (1..=BOOT_HOSTS).map(|host| self.common.address(NODES + host));
            let hosts = self.nodes.iter().map(Node::address).chain(boot_hosts).collect();
            let validity = Duration::from_hours(24 * 30);
            pki::init(&InitOptions { out: out.clone(), hosts, names: names.clone(), validity })?;
        }
        Ok(Some(TlsSet::load(&out, &names)?))
    }

    /// The TLS configuration of the lab's own clients, which a change of CA has to reach too.
    pub fn client_config(&self) -> Result<Option<ClientConfig>> {
        match self.client_files.config() {
            Some(config) => Ok(Some(config)),
            None => Ok(self.secrets()?.map(|set| set.operator.client_config()).transpose()?),
        }
    }

    /// An etcd client for `url`. It works only on the async runtime that made it.
    pub async fn client(&self, url: &str) -> Result<Client> {
        Ok(Client::new(&self.dialer()?, url).await?)
    }

    fn dialer(&self) -> Result<Dialer> {
        let dialer =
            Dialer::new(self.client_config()?.ok_or_else(|| Problem::without_fix("the lab has no TLS")));
        // The lab's clients have a password if a test puts one in `clients/etcd-auth`.
        dialer.login.look_in(&self.dir().join("clients"), []);
        Ok(dialer)
    }

    /// Writes the spec file that every node reads. The spec pivots if boot members have been started.
    pub fn write_spec(&self, edit: impl FnOnce(&mut Spec)) -> Result<PathBuf> {
        self.secrets()?;
        let mut spec = Spec {
            version: Some(VersionReq::any_patch_of(self.version)),
            self_hosted: self.boot_url().map(|url| SelfHosted {
                boot_member_client_endpoint: Some(url),
                skip_boot_member_removal: false,
            }),
            ..self.cluster.spec.clone()
        };
        edit(&mut spec);
        let document = serde_json::json!({
            "apiVersion": "etcd.database.coreos.com/v1beta2",
            "kind": "EtcdCluster",
            "metadata": { "name": self.cluster.name },
            "spec": spec,
        });
        let path = self.dir().join("spec/cluster.json");
        fs::create_dir_all(self.dir().join("spec"))?;
        write_atomically(&path, &serde_json::to_vec_pretty(&document)?, 0o644)?;
        Ok(path)
    }

    pub fn client_url(&self, node: &Node) -> String {
        format!("{}://{}:{}", self.scheme(), node.address(), node::CLIENT_PORT)
    }

    /// The client URL of the first boot member, once that has been started.
    pub fn boot_url(&self) -> Option<String> {
        self.boot_urls.get()?.first().cloned()
    }

    /// Every URL at which a member may turn up.
    pub fn client_urls(&self) -> Vec<String> {
        let boot = self.boot_urls.get().into_iter().flatten().cloned();
        boot.chain(self.nodes.iter().map(|node| self.client_url(node))).collect()
    }

    pub fn start_writer(&self) -> Result<Writer> {
        self.start_writer_at(self.client_urls())
    }

    pub fn start_writer_at(&self, urls: Vec<String>) -> Result<Writer> {
        Ok(Writer::start(self.dialer()?, self.client_files.clone(), urls))
    }

    /// Kills `victim`'s warden as soon as a membership operation begins, and returns what the operation was.
    /// The cluster state is read without pause, since an operation may last only milliseconds.
    pub fn kill_once_an_operation_begins(
        &self,
        victim: &Node,
        watching: std::sync::mpsc::Sender<()>,
    ) -> Result<String> {
        let members = victim.await_status("a member", |status| status.ready)?.members;
        let url =
            members.iter().find_map(|member| member.client_urls.first()).context("no member has a URL")?;
        block_on(async {
            let client = self.client(url).await?;
            let read = async || {
                let read = shared::read(&client, &Checksum, etcd::Consistency::Local).await?;
                read.records.map_err(anyhow::Error::msg)
            };
            let (began, before) = (Instant::now(), read().await?);
            watching.send(())?;
            loop {
                let is_interrupted = INTERRUPTED.load(Ordering::Relaxed);
                ensure!(began.elapsed() < PATIENCE && !is_interrupted, "no operation began");
                let records = read().await?;
                let task = records.state.as_ref().and_then(|state| state.task()).map(ToString::to_string);
                if task.is_some() || records.revisions.state != before.revisions.state {
                    victim.kill()?;
                    return Ok(task.unwrap_or("finishing".into()));
                }
            }
        })
    }

    /// Leaves everything running, and returns the lab's folder.
    pub fn keep(self) -> PathBuf {
        std::mem::ManuallyDrop::new(self).dir().into()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let keeps_logs = std::env::var_os("ETCD_WARDEN_KEEP_LOGS").is_some();
        if let Err(error) = if keeps_logs { end_processes(self.dir()) } else { clean_up(self.dir()) } {
            eprintln!("cannot clean up {}: {error:#}", self.dir().display());
        }
        // Reaps them.
        self.nodes.iter().for_each(|node| _ = node.kill());
        _ = self.kill_boot();
    }
}

/// Ends a lab's processes and deletes its folder. It refuses a folder that is not a lab's.
pub fn clean_up(dir: &Path) -> Result<()> {
    let is_lab = dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with("etcd-warden-"));
    let is_marked = dir.join(MARK).exists() && !dir.join("state.json").exists();
    ensure!(is_lab && is_marked, "{} is not a folder of the demo's", dir.display());
    end_processes(dir)?;
    Ok(fs::remove_dir_all(dir)?)
}

/// Kills every process of a lab. The wardens go first, or they would restart their members.
fn end_processes(dir: &Path) -> Result<()> {
    kill_holders(dir)?;
    let paths = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_dir()).try_for_each(|node| kill_holders(&node))
}
