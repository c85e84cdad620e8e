//! Control-plane nodes that kubeadm has set up, each with its own containerd, kubelet and API server.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Status, block_on, until_ok};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::host::Host;
use crate::site::Site;
use crate::support::api_server::cache_lists;
use crate::support::traffic::{Tally, Traffic};
use crate::support::{self, ROOT, output};

/// The tools' folders with Kubernetes, and with the minor version before it.
pub const CURRENT: &str = "kubernetes";
pub const PREVIOUS: &str = "kubernetes-previous";
const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const ADMIN: &str = "/etc/kubernetes/admin.conf";
const KUBELET: &str = "[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStartPre=sh -c 'mount --make-rshared /; ln -sf null /dev/kmsg'
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1s
[Install]
WantedBy=multi-user.target
";

pub fn kubectl(host: &Host, arguments: &str) -> Result<String> {
    host.sh(&format!("kubectl --kubeconfig={ADMIN} --namespace=kube-system {arguments}"))
}

/// Gives every host what kubeadm expects to find, with that release of Kubernetes, and the manifests.
pub fn prepare(site: &Site, release: &str) -> Result<()> {
    site.step("prepare");
    start_containerd(site)?;
    for host in &site.hosts {
        host.receive(&Path::new(ROOT).join("manifests"), "/root/manifests")?;
    }
    let warden = format!("etcd-warden:{}", env!("CARGO_PKG_VERSION"));
    import_image(site, support::WARDEN.as_ref(), &warden, &["--engine", "buildah"])?;
    install(site, release)
}

/// Gives every host a container runtime with an image of etcd, and a unit for its kubelet.
pub fn start_containerd(site: &Site) -> Result<()> {
    for host in &site.hosts {
        host.write("/etc/containerd/config.toml", include_str!("../kube/config/containerd.toml"))?;
        host.write(
            "/etc/systemd/system/containerd.service.d/bare.conf",
            "[Service]\nExecStartPre=\nLimitNOFILE=\nOOMScoreAdjust=\n",
        )?;
        host.write("/etc/systemd/system/kubelet.service", KUBELET)?;
        host.sh("systemctl daemon-reload; systemctl enable kubelet containerd; systemctl start containerd")?;
    }
    let pause = site.lab.dir().join("pause");
    support::compile_pause(&pause)?;
    import_image(site, &pause, "pause:1", &[])?;
    import_image(site, &site.lab.etcd, &format!("etcd:{}-0", site.lab.version), &[])
}

/// Installs that release's programs and images. A kubelet that runs goes on as the old one.
pub fn install(site: &Site, release: &str) -> Result<()> {
    let program = |name: &str| -> PathBuf { support::tools().join(release).join(name) };
    for name in ["kubeadm", "kubelet", "kubectl"] {
        for host in &site.hosts {
            host.sh(&format!("rm -f /usr/bin/{name}"))?;
            host.receive(&program(name), &format!("/usr/bin/{name}"))?;
        }
    }
    let version = version(&site.hosts[0])?;
    CONTROL_PLANE
        .iter()
        .try_for_each(|name| import_image(site, &program(name), &format!("{name}:{version}"), &[]))
}

/// Gives every host an image of that program, since there is no registry.
pub fn import_image(site: &Site, program: &Path, tag: &str, options: &[&str]) -> Result<()> {
    let (archive, mut image) =
        (site.lab.dir().join("image.tar"), Command::new(format!("{ROOT}/scripts/image")));
    image.arg("--binary").arg(program).args(["--tag", &format!("localhost/{tag}")]).args(options);
    output(image.arg("--output").arg(&archive))?;
    for host in &site.hosts {
        output(host.command("ctr -n k8s.io images import -").stdin(std::fs::File::open(&archive)?))?;
    }
    Ok(())
}

pub fn version(host: &Host) -> Result<String> {
    host.sh("kubeadm version -o short")
}

/// `kubeadm init` with its own etcd.
pub fn init(site: &Site, host: &Host) -> Result<()> {
    init_with(site, host, &format!("{{local: {{imageTag: {}-0}}}}", site.lab.version))
}

/// No pod needs a network, so there are no add-ons.
pub fn init_with(site: &Site, host: &Host, etcd: &str) -> Result<()> {
    site.step("kubeadm init");
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {}
imageRepository: localhost
controlPlaneEndpoint: {}:6443
networking: {{serviceSubnet: 198.51.100.0/24}}
etcd: {etcd}
---
{}",
        version(host)?,
        host.address,
        include_str!("../kube/config/kubelet.yaml")
    );
    host.write("/root/kubeadm.yaml", &config)?;
    host.sh("kubeadm init --config /root/kubeadm.yaml --ignore-preflight-errors all --skip-phases preflight,addon")
        .map(drop)
}

/// `kubeadm join --control-plane`, through the first host.
pub fn join_whole(site: &Site, host: &Host) -> Result<()> {
    site.step(&format!("kubeadm join, on {}", host.name));
    let first = &site.hosts[0];
    let uploaded = first.sh("kubeadm init phase upload-certs --upload-certs --config /root/kubeadm.yaml")?;
    let key = uploaded.lines().last().context("no key")?;
    let join = first.sh(&format!("kubeadm token create --print-join-command --certificate-key {key}"))?;
    host.sh(&format!("{join} --skip-phases preflight")).map(drop)
}

/// As [`join_whole`], and then with no scheduler or controller manager, to spare the processors.
pub fn join(site: &Site, host: &Host) -> Result<()> {
    join_whole(site, host)?;
    host.sh("cd /etc/kubernetes/manifests; rm kube-controller-manager.yaml kube-scheduler.yaml").map(drop)
}

pub fn reset(site: &Site, host: &Host) -> Result<()> {
    site.step(&format!("kubeadm reset, on {}", host.name));
    let said = host.sh("kubeadm reset --force 2>&1")?;
    ensure!(said.contains("Deleted contents of the etcd data directory"), "{said}");
    Ok(())
}

/// Installs the DaemonSet, whose wardens wait for their nodes' adoption.
pub fn install_wardens(first: &Host) -> Result<()> {
    kubectl(first, "apply -k /root/manifests/examples/adopted").map(drop)
}

pub fn adopt(host: &Host) -> Result<()> {
    host.sh("etcd-warden adopt")?;
    host.await_status("its warden", |status| status.edition.is_some() && status.ready).map(drop)
}

/// Changes the resource, and waits until that is in force.
pub fn patch_spec(hosts: &[Host], spec: &str) -> Result<()> {
    kubectl(&hosts[0], &format!(r#"patch etcd kube-etcd --type=merge -p '{{"spec": {spec}}}'"#))?;
    await_ready(hosts, hosts.len())
}

/// Waits until every warden has the resource's newest generation in force, with that many members.
pub fn await_ready(hosts: &[Host], size: usize) -> Result<()> {
    let generation =
        || Ok(kubectl(&hosts[0], "get etcd kube-etcd -o jsonpath={.metadata.generation}")?.parse()?);
    let generation: i64 = until_ok("the resource", generation)?;
    let is_whole = |status: &Status| {
        status.is_ready_with(size)
            && status.members.iter().all(|member| member.node.is_some())
            && status.edition.is_some_and(|edition| edition.generation == generation)
    };
    hosts.iter().try_for_each(|host| host.await_status("members with wardens", is_whole).map(drop))
}

/// Renews etcd's certificates as kubeadm's manual has it, and waits until the member serves them.
pub fn renew_certificates(host: &Host, which: &str) -> Result<()> {
    let old = host.await_serial(None)?;
    host.sh(&format!("for name in {which}; do kubeadm certs renew $name; done"))?;
    host.await_serial(Some(&old)).map(drop)
}

pub fn await_api_server(host: &Host) -> Result<()> {
    until_ok("the API server", || ask_own(host, "/readyz")).map(drop)
}

fn ask_own(host: &Host, path: &str) -> Result<String> {
    kubectl(host, &format!("--server=https://{}:6443 get --raw {path}", host.address))
}

/// Runs `act` while a client writes and watches through the API server of each of `hosts`.
/// A watch cache that an API server fills again counts as a relist.
pub fn judge(
    site: &Site,
    what: &str,
    hosts: &[Host],
    act: impl FnOnce() -> Result<()>,
) -> Result<Vec<Tally>> {
    hosts.iter().try_for_each(await_api_server)?;
    let lists = |host: &Host| cache_lists(&ask_own(host, "/metrics")?);
    let before = hosts.iter().map(lists).collect::<Result<Vec<_>>>()?;
    site.step(what);
    let clients = hosts.iter().map(start_traffic).collect::<Result<Vec<_>>>()?;
    act()?;
    let tallies = clients.into_iter().map(Traffic::tally).collect::<Result<Vec<_>>>()?;
    let with_lists = |((host, before), tally): ((&Host, Vec<String>), Tally)| {
        // A resource that is first used meanwhile is listed once.
        let again = lists(host)?.into_iter().filter(|line| !before.contains(line) && !line.ends_with(" 1"));
        Ok(Tally { relists: tally.relists + again.count(), ..tally })
    };
    hosts.iter().zip(before).zip(tallies).map(with_lists).collect()
}

/// As [`judge`]. It fails unless every write went through by its second attempt, with no relist.
pub fn unnoticed(site: &Site, what: &str, hosts: &[Host], act: impl FnOnce() -> Result<()>) -> Result<()> {
    let tallies = judge(site, what, hosts, act)?;
    ensure!(tallies.iter().all(|it| it.attempts <= 2 && it.relists == 0), "{what} was noticed: {tallies:?}");
    Ok(())
}

fn start_traffic(host: &Host) -> Result<Traffic> {
    let kubeconfig = Kubeconfig::read_from(host.file(ADMIN))?;
    let mut config = block_on(async {
        Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
    })?;
    (config.cluster_url, config.default_retry) = (format!("https://{}:6443", host.address).parse()?, false);
    Ok(Traffic::start(config, format!("{}-{:08x}", host.name, fastrand::u32(..))))
}
