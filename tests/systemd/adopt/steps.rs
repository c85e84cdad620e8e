//! The steps of an adoption or a release, each with its checks.

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{until, until_ok};

use crate::debian::{DATA, url};
use crate::host::{Host, MEMBER, WARDEN};
use crate::site::Site;
use crate::support::{self, output};

pub const STANDALONE: &str = "etcd-standalone";
pub const POISON: &str = "[Service]\nEnvironment=ETCD_HEARTBEAT_INTERVAL=soon\n";

/// The cluster's ID and the member's.
pub fn identity(site: &Site, host: &Host) -> Result<(u64, u64)> {
    let ask = || site.lab.call(&url(host), async |client| client.status().await);
    until_ok("the member to answer", ask).map(|status| (status.cluster, status.member))
}

pub fn etcdctl(site: &Site, arguments: &str) -> Result<String> {
    let mut etcdctl = support::etcdctl(&site.lab, &url(&site.hosts[0]));
    output(etcdctl.arg("--command-timeout=30s").args(arguments.split(' ')))
}

pub fn records(site: &Site) -> Result<usize> {
    Ok(etcdctl(site, "get --prefix --keys-only /etcd-warden/")?.split_whitespace().count())
}

pub fn lead(site: &Site, host: &Host) -> Result<()> {
    let (_, id) = identity(site, host)?;
    until("a handover", || {
        site.hosts
            .iter()
            .for_each(|via| _ = site.lab.call(&url(via), async |client| client.move_leader(id).await));
        Ok(site.lab.call(&url(host), async |client| client.status().await)?.leader == Some(id))
    })
}

pub fn show_and_refuse(site: &Site, host: &Host) -> Result<()> {
    site.step("a dry run, and refusals");
    let etcd = host.pid("etcd")?;
    let spec = host.sh("etcd-warden adopt --dry-run | tee /root/spec.yaml")?;
    println!("{spec}");
    ensure!(spec.contains("ETCD_SNAPSHOT_COUNT") && spec.contains("can be adopted"));
    ensure!(host.sh("etcd-warden validate -f /root/spec.yaml")?.contains("size 1, etcd 3.5, mutual TLS"));
    let conflict = "--data-dir is \"/var/lib/other\", but etcd.service has";
    host.refuses("etcd-warden adopt --data-dir /var/lib/other", conflict)?;
    host.refuses("etcd-warden adopt --unit dbus-broker", "no unit called dbus-broker is running")?;
    host.refuses("etcd-warden release", "no warden has run")?;

    site.lab.start_boot(&["stranger"])?;
    let stranger = site.lab.client_urls().into_iter().next().context("no stranger")?;
    host.refuses(&format!("etcd-warden adopt --join {stranger}"), "of --join, of cluster")?;
    site.lab.kill_boot()?;
    ensure!(host.pid("etcd")? == etcd && records(site)? == 0);
    ensure!(host.sh("ls /var/lib/etcd-warden")?.is_empty());
    Ok(())
}

pub fn put_back(site: &Site, host: &Host) -> Result<()> {
    site.step("a member that does not come up is put back");
    host.write("/etc/systemd/system/etcd-member@.service.d/poison.conf", POISON)?;
    host.refuses("etcd-warden adopt", "was not adopted, and is left to etcd.service")?;
    ensure!(host.runs_only("etcd")? && records(site)? == 0);
    ensure!(host.sh(&format!("find {DATA} ! -user etcd"))?.is_empty(), "its data was not given back");
    host.sh("cd /etc/systemd/system; rm -r etcd-member@.service.d; test ! -e etcd-member@default.service")
        .map(drop)
}

pub fn refuse_an_unhealthy_cluster(site: &Site, host: &Host, other: &Host) -> Result<()> {
    site.step("an unhealthy cluster and a wrong data directory are refused");
    let pids = [host.pid("etcd")?, other.pid("etcd")?];
    other.sh(&format!(
        "cp -a {DATA} /var/lib/etcd/copy; sed -i s,{DATA},/var/lib/etcd/copy, /etc/etcd/etcd.yaml"
    ))?;
    other.refuses("etcd-warden adopt", "no etcd is running on /var/lib/etcd/copy")?;
    other
        .sh(&format!("rm -r /var/lib/etcd/copy; sed -i s,/var/lib/etcd/copy,{DATA}, /etc/etcd/etcd.yaml"))?;
    ensure!(other.pid("etcd")? == pids[1]);
    other.sh("systemctl stop etcd")?;
    host.refuses("etcd-warden adopt", "not every voter is healthy (master-3: ")?;
    ensure!(host.pid("etcd")? == pids[0] && records(site)? == 0);
    other.sh("systemctl start etcd").map(drop)
}

/// Returns what the command said.
pub fn adopt(site: &Site, host: &Host) -> Result<String> {
    site.step(&format!("adopt {}", host.name));
    let said = host.sh("etcd-warden adopt 2>&1")?;
    println!("{said}");
    let member = host.pid(MEMBER)?;
    let start = "systemctl enable --now etcd-warden";
    ensure!(said.contains(start) && host.sh("etcd-warden doctor")?.contains(start));
    host.sh(start)?;
    let status = host.await_ready(site.hosts.len())?;
    println!("warnings: {:?}", status.warnings);
    ensure!(host.sh("etcd-warden doctor")?.contains("this node's own, or free"));
    ensure!(host.member_name()? == host.name && status.members.iter().all(|member| !member.boot));
    ensure!(status.tls.is_some_and(|tls| tls.secrets_usable), "the warden has no secrets");
    host.sh(&format!("grep -qz ETCD_SNAPSHOT_COUNT=5000 /proc/{member}/environ"))?;
    host.sh("! systemctl start etcd && ! systemctl start etcd2")?;
    ensure!(host.pid("etcd").is_err() && host.sh("etcd-warden adopt")?.starts_with("unchanged"));
    let adopt_again = format!("etcd-warden adopt --state-dir /srv/other --unit {MEMBER}");
    host.refuses(&adopt_again, "it is a warden's own")?;
    ensure!(host.pid(MEMBER)? == member, "it took a second restart");
    Ok(said)
}

pub fn live_half_adopted(site: &Site, host: &Host, standalone: &Host) -> Result<()> {
    site.step("a member that no warden owns stays, also when it is down or surplus");
    host.sh("cd /etc/etcd-warden; sed 's/size: 3/size: 1\\n  healing: {replaceAfter: 1s}/' cluster.yaml >/root/one.yaml")?;
    host.sh("etcd-warden apply -f /root/one.yaml")?;
    standalone.sh("systemctl stop etcd")?;
    let down = host.await_status("a report", |status| status.activity.reason == "Degraded")?.observed_at;
    host.refuses("etcd-warden drain --timeout 1s", "quorum takes 2")?;
    host.refuses("etcd-warden release", "not every voter is healthy")?;
    let later =
        host.await_status("time to pass", |status| status.observed_at.duration_since(down).as_secs() >= 10)?;
    ensure!(later.members.len() == 3 && later.operation.is_none());
    standalone.sh("systemctl start etcd")?;
    host.sh("etcd-warden apply -f /etc/etcd-warden/cluster.yaml --wait").map(drop)
}

pub fn rotate_leaves(site: &Site) -> Result<()> {
    site.step("rotate the leaves");
    for host in &site.hosts {
        let before = host.await_serial(None)?;
        host.receive(&site.lab.dir().join("secrets/etcd-ca"), "/etc/etcd-warden/secrets/etcd-ca")?;
        host.sh("etcd-warden pki rotate")?;
        host.await_serial(Some(&before))?;
    }
    site.hosts[0].await_status("the end of the rotation", |status| status.ready).map(drop)
}

pub fn release(site: &Site, host: &Host) -> Result<()> {
    site.step(&format!("release {}", host.name));
    let said = host.sh("etcd-warden release 2>&1")?;
    println!("{said}");
    ensure!(said.contains("server     expires 20"), "it does not say when the certificates expire");
    let member = host.pid(STANDALONE)?;
    host.await_output("journalctl -u etcd-warden -o cat", "this node was released")?;
    host.pid(WARDEN)?;
    ensure!(host.sh("etcd-warden release")?.starts_with("unchanged"));
    ensure!(host.sh("pgrep -x etcd")? == member.to_string());
    host.sh("cd /etc/systemd/system; test ! -e etcd-member@default.service; ! grep -v '^#' etcd-standalone.service | grep warden")
        .map(drop)
}
