//! What common installers leave is adopted with no `--without`. The files are in `tests/fixtures/adopt`.

use std::fs;

use anyhow::{Result, ensure};
use etcd_warden::lab::until;

use super::steps::*;
use crate::debian::start_writer;
use crate::host::{Host, MEMBER};
use crate::site::{Site, on_hosts};
use crate::support::ROOT;

/// Installs a fixture's unit, and its file of settings at `settings`.
fn install(site: &Site, host: &Host, fixture: &str, settings: Option<&str>) -> Result<()> {
    site.step(&format!("install {fixture} on {}", host.name));
    let peers = site.hosts.iter().map(|host| format!("{}=https://{}:2380", host.name, host.address));
    let peers = peers.collect::<Vec<_>>().join(",");
    for path in settings.into_iter().chain(["/etc/systemd/system/etcd.service"]) {
        let name = path.rsplit('/').next().unwrap_or_default();
        let text = fs::read_to_string(format!("{ROOT}/tests/fixtures/adopt/{fixture}/{name}"))?;
        let text = text.replace("{name}", &host.name).replace("{address}", &host.address);
        host.write(path, &text.replace("{peers}", &peers))?;
    }
    host.sh("systemctl enable --now --no-block etcd").map(drop)
}

/// Gives the host one certificate for all that etcd does, as these installers do.
fn give_certificate(site: &Site, host: &Host, dir: &str, stem: &str) -> Result<()> {
    site.lab.secrets()?;
    host.sh(&format!("install -d -m 700 {dir}"))?;
    let secret = site.lab.dir().join("secrets/etcd-server-tls");
    host.receive(&secret.join("server.crt"), &format!("{dir}/{stem}.pem"))?;
    host.receive(&secret.join("server.key"), &format!("{dir}/{stem}-key.pem"))?;
    host.receive(&secret.join("server-ca.crt"), &format!("{dir}/ca.pem"))
}

/// Adopts the host's member, and returns what the command said.
fn take_over(site: &Site, host: &Host, members: usize) -> Result<String> {
    until("a healthy cluster", || host.sh("etcd-warden adopt --dry-run").map(|_| true))?;
    site.step(&format!("adopt {}", host.name));
    let said = host.sh("etcd-warden adopt 2>&1; systemctl enable --now etcd-warden")?;
    println!("{said}");
    host.await_ready(members)?;
    ensure!(host.runs_only(MEMBER)? && !said.contains("not carried over"));
    Ok(said)
}

fn environment(host: &Host, unit: &str) -> Result<String> {
    host.sh(&format!("tr '\\0' ' ' </proc/{}/environ", host.pid(unit)?))
}

#[test]
fn kubesprays_members_keep_their_settings_and_their_priority() -> Result<()> {
    on_hosts("3.6", |site, [first, second]| {
        for host in &site.hosts {
            give_certificate(site, host, "/etc/ssl/etcd/ssl", &format!("member-{}", host.name))?;
            install(site, host, "kubespray", Some("/etc/etcd.env"))?;
        }
        let (before, writer) = (identity(site, first)?, start_writer(site)?);
        let priority = |unit| first.sh(&format!("ionice -p {}", first.pid(unit)?));
        ensure!(take_over(site, first, 2)?.contains("ignored by this version of etcd: enable-v2"));
        take_over(site, second, 2)?;
        ensure!(environment(second, MEMBER)?.contains("ETCD_ELECTION_TIMEOUT=5000"));
        ensure!(priority(MEMBER)? == "best-effort: prio 0");
        ensure!(!first.sh("etcd-warden release 2>&1")?.contains("does not apply"));
        ensure!(priority(STANDALONE)? == "best-effort: prio 0" && identity(site, first)? == before);
        writer.finish()?.check()
    })
}

#[test]
fn the_hard_way_with_tls_is_adopted() -> Result<()> {
    on_hosts("3.3", |site, [host]| {
        give_certificate(site, host, "/etc/etcd", "kubernetes")?;
        install(site, host, "hard-way-tls", None)?;
        let (before, writer) = (identity(site, host)?, start_writer(site)?);
        take_over(site, host, 1)?;
        ensure!(identity(site, host)? == before);
        writer.finish()?.check()
    })
}

/// Each is a cluster of one, on its host's loopback.
#[test]
fn fedoras_package_and_the_hard_way_are_adopted_and_what_owns_its_etcd_is_not() -> Result<()> {
    on_hosts("3.5", |site, [fedora, hard_way]| {
        fedora.sh("mkdir -p /var/lib/rancher/k3s/server/db/etcd/member")?;
        fedora.refuses("etcd-warden adopt", "k3s embeds etcd")?;
        fedora.refuses("etcd-warden adopt --unit k3s", "k3s embeds etcd")?;
        for (fixture, cause) in [("rke2", "RKE2 owns this etcd"), ("kops", "kOps owns this etcd")] {
            fedora
                .receive(format!("{ROOT}/tests/fixtures/adopt/{fixture}.yaml").as_ref(), "/root/etcd.yaml")?;
            fedora.refuses("etcd-warden adopt --manifest /root/etcd.yaml", cause)?;
        }

        fedora
            .sh("useradd --system etcd; install -d -o etcd /var/lib/etcd; mv /usr/local/bin/etcd /usr/bin")?;
        install(site, fedora, "fedora", Some("/etc/etcd/etcd.conf"))?;
        install(site, hard_way, "hard-way", None)?;
        for host in &site.hosts {
            host.receive(&site.lab.etcd.with_file_name("etcdctl"), "/usr/bin/etcdctl")?;
            host.await_output("etcdctl put kept yes", "OK")?;
            take_over(site, host, 1)?;
            ensure!(host.sh("etcdctl get kept --print-value-only")? == "yes");
        }
        ensure!(
            !environment(fedora, MEMBER)?.contains("GOMAXPROCS"),
            "one host's processors are in the spec"
        );
        Ok(())
    })
}

/// Mounts the disk of the write-ahead log, until the host is off.
const MOUNT: &str = "mkdir -p /srv/disk /srv/wal; mount --bind /srv/disk /srv/wal";

#[test]
fn a_configuration_file_with_a_wal_dir_is_adopted_replaced_and_released() -> Result<()> {
    on_hosts("3.5", |site, [host, second, _]| {
        for each in &site.hosts {
            give_certificate(site, each, "/etc/etcd", "member")?;
            each.sh(&format!("useradd --system etcd; mkdir /var/lib/etcd; {MOUNT}"))?;
            each.sh("chown -R etcd /etc/etcd /var/lib/etcd /srv/wal")?;
            install(site, each, "config-file", Some("/etc/etcd/etcd.conf.yml"))?;
        }
        let (before, writer) = (identity(site, host)?, start_writer(site)?);
        until("a healthy cluster", || host.sh("etcd-warden adopt --dry-run").map(|_| true))?;

        site.step("a copy of the log that no etcd writes to is refused");
        let edit = |from, to| format!("sed -i s,wal-dir:.{from},wal-dir:\\ {to}, /etc/etcd/etcd.conf.yml");
        host.sh(&format!("cp -a /srv/wal/etcd /srv/copy; {}", edit("/srv/wal/etcd", "/srv/copy")))?;
        host.refuses("etcd-warden adopt", "no etcd is writing to /srv/copy")?;
        host.sh(&edit("/srv/copy", "/srv/wal/etcd"))?;

        site.step("a member that is put back gets its log back");
        host.write("/etc/systemd/system/etcd-member@.service.d/poison.conf", POISON)?;
        host.refuses("etcd-warden adopt", "was not adopted, and is left to etcd.service")?;
        ensure!(host.runs_only("etcd")? && host.sh("find /srv/wal ! -user etcd")?.is_empty());
        host.sh("rm -r /etc/systemd/system/etcd-member@.service.d")?;

        ensure!(take_over(site, host, 3)?.contains("write-ahead log: stays in /srv/wal/etcd"));
        ensure!(identity(site, host)? == before && host.sh("stat -c %U /srv/wal")? == "etcd");
        take_over(site, second, 3)?;

        site.step("without its disk the member does not start, and is not lost");
        host.cut_power()?;
        host.boot()?;
        host.await_status("a missing mount", |status| status.activity.reason == "NotMounted")?;
        ensure!(host.sh("pgrep -x etcd").is_err());
        host.sh(&format!("{MOUNT}; systemctl restart etcd-warden"))?;
        host.await_ready(3)?;
        ensure!(identity(site, host)? == before);

        site.step("its successor makes a log of its own there, from within the sandbox");
        host.sh("etcd-warden member replace master-1")?;
        host.await_status("a successor", |status| {
            status.is_ready_with(3) && crate::host::lists(status, "kube-etcd-0000")
        })?;
        let log = host.sh("test ! -e /var/lib/etcd/member/wal; ls -d /srv/wal/etcd/log-*")?;
        ensure!(host.sh("etcd-warden release")?.contains(&format!("its write-ahead log is in {log}")));
        host.sh(&format!(
            "systemctl stop {STANDALONE}; mv {log} /srv/wal/away; systemctl start {STANDALONE}"
        ))?;
        ensure!(host.property(STANDALONE, "ActiveState")? == "inactive", "it was started with no log");
        host.sh(&format!("test ! -e {log}; mv /srv/wal/away {log}; systemctl start {STANDALONE}"))?;
        ensure!(take_over(site, host, 3)?.contains(&format!("stays in {log}")));
        writer.finish()?.check()
    })
}
