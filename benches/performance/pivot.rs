//! What the clients of three control-plane nodes see of a pivot from a boot member, by the wardens and by hand.

use anyhow::{Context, Result};
use etcd_warden::lab::{until, until_ok};

use crate::host::Host;
use crate::kubeadm::{judge, rows};
use crate::masters::{self, CURRENT, kubectl};
use crate::report::Table;
use crate::site::Site;
use crate::support::ROOT;

const CLIENT: &str = "/etc/kubernetes/pki/secrets/etcd-client-tls/etcd-client";
const SECRETS: &str = "/etc/kubernetes/pki/secrets";

/// An etcd on the first host, whose ports begin with that digit.
struct Boot<'a>(&'a Host, u8);

pub fn measure(site: &Site, hosts @ [first, ..]: &[Host; 3]) -> Result<Table> {
    let (old, new) = (Boot(first, 1), Boot(first, 2));
    masters::prepare(site, CURRENT)?;
    first.receive(&site.lab.etcd.with_file_name("etcdctl"), "/usr/bin/etcdctl")?;
    let addresses = hosts.each_ref().map(|host| &*host.address).join(",");
    first.sh(&format!("etcd-warden pki init --secrets-dir {SECRETS} --host {addresses}"))?;
    old.start(&old.peer(), "new")?;
    let both = format!("{},{}", old.url(), new.url());
    let files = format!("caFile: {CLIENT}-ca.crt, certFile: {CLIENT}.crt, keyFile: {CLIENT}.key");
    masters::init_with(
        site,
        first,
        &format!("{{external: {{endpoints: ['{}', '{}'], {files}}}}}", old.url(), new.url()),
    )?;
    hosts[1..].iter().try_for_each(|host| masters::join(site, host))?;

    let by_hand = judge(site, "pivot by hand", hosts, || {
        old.etcdctl(&format!("member add boot-2 --learner --peer-urls {}", new.peer_url()))?;
        new.start(&format!("{},{}", old.peer(), new.peer()), "existing")?;
        until_ok("the promotion", || old.etcdctl(&format!("member promote {}", new.id(&old)?)))?;
        until_ok("the handover", || old.etcdctl(&format!("move-leader {}", new.id(&old)?)))?;
        until_ok("the removal", || new.etcdctl(&format!("member remove {}", old.id(&new)?))).map(drop)
    })?;

    for host in hosts {
        host.write("/etc/etcd-warden/gateway.env", &format!("ETCD_WARDEN_ENDPOINTS={}\n", new.url()))?;
        let api_server = host.sh("pgrep -x kube-apiserver")?;
        host.sh(&format!(
            "systemctl enable --now etcd-warden-gateway; cd /etc/kubernetes
            sed 's|{both}|https://127.0.0.1:2378|' manifests/kube-apiserver.yaml >next; mv next manifests/kube-apiserver.yaml
            kill -KILL {api_server}"
        ))?;
        until_ok("the new API server", || host.sh("pgrep -f '^kube-apiserver.*127.0.0.1:2378'"))?;
        masters::await_api_server(host)?;
    }
    kubectl(first, "apply -k /root/manifests")?;
    first.sh(&format!("etcd-warden pki issue --secrets-dir {SECRETS} --manifests - >/root/secrets.yaml"))?;
    kubectl(first, "apply --server-side -f /root/secrets.yaml")?;
    let example = std::fs::read_to_string(format!("{ROOT}/manifests/examples/pivot-control-plane.yaml"))?;
    let mut resource: serde_json::Value = serde_saphyr::from_str(&example)?;
    let spec = &mut resource["spec"];
    (spec["version"], spec["repository"], spec["imageTag"]) =
        (site.lab.version.to_string().into(), "localhost/etcd".into(), "{version}-0".into());
    spec["selfHosted"]["bootMemberClientEndpoint"] = new.url().into();
    spec["pod"]["resources"]["requests"]["cpu"] = "100m".into();
    first.write("/root/resource.json", &resource.to_string())?;
    until("the wardens", || Ok(hosts.iter().all(|host| host.status().is_ok())))?;

    let by_wardens = judge(site, "pivot", hosts, || {
        kubectl(first, "apply -f /root/resource.json")?;
        masters::await_ready(hosts, 1)
    })?;
    Ok(Table::new(site.lab.version, 1, rows("the pivot", 2.0, Some(by_hand), by_wardens).into()))
}

impl Boot<'_> {
    fn url(&self) -> String {
        format!("https://{}:{}2379", self.0.address, self.1)
    }

    fn peer_url(&self) -> String {
        format!("https://{}:{}2380", self.0.address, self.1)
    }

    fn peer(&self) -> String {
        format!("boot-{}={}", self.1, self.peer_url())
    }

    fn start(&self, cluster: &str, state: &str) -> Result<()> {
        let (name, url, peer_url) = (format!("boot-{}", self.1), self.url(), self.peer_url());
        let tls = |flag: &str, files: &str| {
            let files = format!("{SECRETS}/{files}");
            format!(
                "--{flag}cert-file={files}.crt --{flag}key-file={files}.key --{flag}trusted-ca-file={files}-ca.crt"
            )
        };
        let command = format!(
            "systemd-run --unit {name} /usr/local/bin/etcd --name={name} --data-dir=/var/lib/{name} \
            --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer_url} \
            --initial-advertise-peer-urls={peer_url} --initial-cluster={cluster} --initial-cluster-state={state} \
            --watch-progress-notify-interval=5s {} {}",
            tls("", "etcd-server-tls/server"),
            tls("peer-", "etcd-peer-tls/peer")
        );
        self.0.sh(&command).map(drop)
    }

    fn etcdctl(&self, arguments: &str) -> Result<String> {
        let files = format!("--cacert {CLIENT}-ca.crt --cert {CLIENT}.crt --key {CLIENT}.key");
        self.0.sh(&format!("etcdctl {files} --endpoints {} {arguments}", self.url()))
    }

    /// Its ID, as `other` lists it.
    fn id(&self, other: &Self) -> Result<String> {
        let list = other.etcdctl("member list")?;
        let line = list.lines().find(|line| line.contains(&self.peer_url()));
        Ok(line.and_then(|line| line.split_once(',')).context("it is not listed")?.0.into())
    }
}
