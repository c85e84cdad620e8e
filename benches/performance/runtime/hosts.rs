//! The `systemd` and `static-pod` runtimes, with a host for each node. Wardens and gateways are the package's units.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Node, Spec, until};
use nix::sys::signal::Signal;
use serde_json::json;

use super::Runtime;
use crate::bystander::insist;
use crate::host::Host;
use crate::masters;
use crate::site::Site;
use crate::support::{output, signal};

const STATE: &str = "/var/lib/etcd-warden";
const LOG: &str = "/var/log/etcd-warden.log";
/// A host's copies of files in the lab's folder.
const COPIES: &str = "/srv";
const BARE_POD: &str = "/etc/kubernetes/manifests/etcd.yaml";
const KUBELET: &str =
    "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config=/etc/kubernetes/kubelet.yaml\n";
/// The lab's settings that are paths of its own.
const PATHS: [&str; 3] = ["PATH", "_DIR", "_SPEC"];

/// What keeps a member running.
#[derive(Clone, Copy, PartialEq)]
pub enum Supervisor {
    Systemd,
    Kubelet,
}

pub struct Hosts<'a> {
    site: &'a Site,
    lab: &'a Lab,
    supervisor: Supervisor,
}

impl Supervisor {
    /// A warden that is killed stays down, so that another has to take over. The kubelets have no API server.
    pub fn install(self, site: &Site) -> Result<()> {
        let mut warden = format!("[Service]\nRestart=no\nStandardOutput=append:{LOG}\n");
        if self == Self::Kubelet {
            masters::start_containerd(site)?;
            warden += "ReadWritePaths=/etc/kubernetes/manifests\nExecStart=\nExecStart=etcd-warden run --runtime=static-pod\n";
        }
        for host in &site.hosts {
            host.write("/etc/systemd/system/etcd-warden.service.d/bench.conf", &warden)?;
            host.sh("mkdir -p /etc/kubernetes/manifests; systemctl daemon-reload")?;
            if self == Self::Kubelet {
                host.receive(
                    &crate::support::tools().join(masters::CURRENT).join("kubelet"),
                    "/usr/bin/kubelet",
                )?;
                host.write(
                    "/etc/kubernetes/kubelet.yaml",
                    include_str!("../../../tests/kube/config/kubelet.yaml"),
                )?;
                host.write("/etc/systemd/system/kubelet.service.d/alone.conf", KUBELET)?;
                host.sh("systemctl daemon-reload; systemctl start kubelet")?;
                host.await_output("journalctl -u kubelet -o cat", "Starting kubelet main sync loop")?;
            }
        }
        Ok(())
    }
}

impl<'a> Hosts<'a> {
    /// Clears the hosts of the last lab, and makes them the first nodes of this one.
    pub fn new(site: &'a Site, lab: &'a Lab, supervisor: Supervisor) -> Result<Self> {
        let plain_tls = lab.plain_tls_dir()?.context("the lab has no TLS")?;
        let hosts = Self { site, lab, supervisor };
        for host in &site.hosts {
            host.sh("systemctl kill --signal=KILL 'etcd*' || true; systemctl stop 'etcd*'
                rm -f /etc/kubernetes/manifests/* /etc/systemd/system/etcd-member@default.service
                systemctl daemon-reload; pkill -KILL -x etcd || true")?;
        }
        for (host, node) in site.hosts.iter().zip(lab.masters()) {
            until("the last pod to end", || Ok(host.sh("pgrep -x 'etcd|pause'").is_err()))?;
            host.sh(&format!("rm -rf {STATE} {LOG} {COPIES}/* /etc/etcd-warden/secrets; mkdir {STATE}"))?;
            symlink(host.file(STATE), node.state_dir())?;
            symlink(host.file(LOG), node.state_dir().with_extension("log"))?;
            host.receive(&lab.dir().join("secrets"), "/etc/etcd-warden/secrets")?;
            host.receive(&plain_tls, &hosts.inside(node, plain_tls.as_os_str()))?;
        }
        Ok(hosts)
    }

    fn host(&self, node: &Node) -> Result<&Host> {
        self.site.hosts.iter().find(|host| host.name == node.name).context("the node has no host")
    }

    /// An argument, with the lab's paths as the node's host has them.
    fn inside(&self, node: &Node, argument: &OsStr) -> String {
        let replace = |text: &str, path: &Path, by| text.replace(&*path.to_string_lossy(), by);
        replace(&replace(&argument.to_string_lossy(), &node.state_dir(), STATE), self.lab.dir(), COPIES)
    }

    fn run(&self, node: &Node, words: impl IntoIterator<Item = String>) -> Result<()> {
        output(self.host(node)?.command(r#"exec "$0" "$@""#).args(words)).map(drop)
    }

    /// Under a new name each time, which is the fastest way.
    fn write_bare_pod(&self, node: &Node, args: Vec<String>, env: Vec<(String, String)>) -> Result<()> {
        let folders = [("state", STATE), ("copies", COPIES)];
        let container = json!({
            "name": "etcd", "image": format!("localhost/etcd:{}-0", self.lab.version), "command": ["etcd"], "args": args,
            "env": Vec::from_iter(env.iter().map(|(name, value)| json!({ "name": name, "value": value }))),
            "volumeMounts": folders.map(|(name, path)| json!({ "name": name, "mountPath": path })),
        });
        let volumes = folders.map(|(name, path)| json!({ "name": name, "hostPath": { "path": path } }));
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": format!("etcd-{:x}", fastrand::u32(..)) },
            "spec": { "hostNetwork": true, "containers": [container], "volumes": volumes },
        });
        let (host, staged) = (self.host(node)?, "/etc/kubernetes/etcd.yaml");
        host.write(staged, &pod.to_string())?;
        Ok(fs::rename(host.file(staged), host.file(BARE_POD))?)
    }
}

fn variables(command: &Command) -> impl Iterator<Item = (String, String)> {
    command.get_envs().filter_map(|(name, value)| Some((name.to_str()?.into(), value?.to_str()?.into())))
}

impl Runtime for Hosts<'_> {
    fn write_spec(&self, edit: &dyn Fn(&mut Spec)) -> Result<()> {
        let spec = self.lab.write_spec(|spec| {
            spec.version = self.lab.version.to_string().parse().ok();
            (spec.repository, spec.image_tag) = (Some("localhost/etcd".into()), Some("{version}-0".into()));
            edit(spec);
        })?;
        let text = fs::read_to_string(spec)?;
        self.site.hosts.iter().try_for_each(|host| host.write("/etc/etcd-warden/cluster.yaml", &text))
    }

    fn start_warden(&self, node: &Node) -> Result<()> {
        let (host, run) = (self.host(node)?, node.run_command());
        let settings = variables(&run).filter(|(name, _)| !PATHS.iter().any(|end| name.ends_with(end)));
        let lines = settings.map(|(name, value)| format!("{name}={value}\n"));
        host.write("/etc/etcd-warden/warden.env", &lines.collect::<String>())?;
        host.sh("systemctl start --no-block etcd-warden").map(drop)
    }

    fn signal_warden(&self, node: &Node, how: Signal) -> Result<()> {
        self.host(node)?.sh(&format!("systemctl kill --signal={how} etcd-warden")).map(drop)
    }

    fn kill_warden(&self, node: &Node) -> Result<()> {
        self.host(node)?
            .sh("systemctl kill --signal=KILL etcd-warden || true; systemctl stop etcd-warden")
            .map(drop)
    }

    fn start_gateway(&self, node: &Node, endpoint: &str) -> Result<()> {
        let (host, address) = (self.host(node)?, node.gateway_address());
        let settings = format!("ETCD_WARDEN_LISTEN={address}\nETCD_WARDEN_ENDPOINTS={endpoint}\n");
        host.write("/etc/etcd-warden/gateway.env", &settings)?;
        host.sh("systemctl start etcd-warden-gateway").map(drop)
    }

    fn command(&self, node: &Node, args: &[&str]) -> Result<()> {
        self.run(node, ["etcd-warden"].iter().chain(args).map(|word| self.inside(node, word.as_ref())))
    }

    fn member_pid(&self, node: &Node) -> Result<Option<u32>> {
        let init = self.host(node)?.init().to_string();
        let found = Command::new("pgrep").args(["-x", "etcd", "--ns", &init, "--nslist", "net"]).output()?;
        Ok(String::from_utf8(found.stdout)?.trim().parse().ok())
    }

    fn start_bare(&self, node: &Node, etcd: Command) -> Result<()> {
        let (args, env) = (etcd.get_args().map(|arg| self.inside(node, arg)), variables(&etcd));
        match self.supervisor {
            Supervisor::Kubelet => self.write_bare_pod(node, args.collect(), env.collect()),
            Supervisor::Systemd => {
                let unit = ["systemd-run".into(), format!("--unit=etcd-{:x}", fastrand::u32(..))];
                let env = env.map(|(name, value)| format!("--setenv={name}={value}"));
                self.run(node, unit.into_iter().chain(env).chain(["/usr/local/bin/etcd".into()]).chain(args))
            }
        }
    }

    fn stop_bare(&self, node: &Node, how: Signal) -> Result<()> {
        let pid = self.member_pid(node)?.context("no etcd runs there")?;
        signal(pid, how)?;
        if self.supervisor == Supervisor::Kubelet {
            fs::remove_file(self.host(node)?.file(BARE_POD))?;
        }
        insist("its exit", || {
            ensure!(signal(pid, Signal::SIGCONT).is_err());
            Ok(())
        })
    }

    fn crash_bare(&self, node: &Node, etcd: Command) -> Result<()> {
        match self.supervisor {
            Supervisor::Kubelet => signal(self.member_pid(node)?, Signal::SIGKILL),
            Supervisor::Systemd => {
                self.stop_bare(node, Signal::SIGKILL).and_then(|()| self.start_bare(node, etcd))
            }
        }
    }
}
