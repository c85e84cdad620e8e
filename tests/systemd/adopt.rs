//! `adopt` and `release`, on Debian's unit.

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Status, until};

use crate::debian::{DATA, install_debian, start_debian, start_writer, url};
use crate::host::{Host, MEMBER, WARDEN};
use crate::isolation::{on_hosts, output};
use crate::site::Site;

const STANDALONE: &str = "etcd-standalone";
const POISON: &str = "[Service]\nEnvironment=ETCD_HEARTBEAT_INTERVAL=soon\n";
const API_SERVER: &str = "[Unit]\nAfter=etcd.service\n[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";

#[test]
fn a_unit_is_put_back_adopted_and_released() -> Result<()> {
    on_hosts(1, "3.5", |site| {
        let (writer, host) = (start_debian(site)?, &site.hosts[0]);
        let before = identity(site, host)?;
        show_and_refuse(site, host)?;
        put_back(site, host)?;
        adopt(site, host)?;
        release(site, host)?;
        ensure!(identity(site, host)? == before && records(site)? == 0);
        writer.finish()?.check()
    })
}

#[test]
fn three_debian_members_are_adopted_replaced_rotated_and_released() -> Result<()> {
    on_hosts(3, "3.5", |site| {
        let (writer, [first, second, third]) = (start_debian(site)?, &site.hosts[..]) else {
            anyhow::bail!("three hosts")
        };
        let (cluster, member) = identity(site, first)?;
        refuse_an_unhealthy_cluster(site, first, third)?;

        let untouched = second.pid("etcd")?;
        lead(site, first)?;
        ensure!(adopt(site, first)?.contains("handing leadership"), "the leader did not hand over");
        live_half_adopted(site, first, third)?;
        ensure!(second.pid("etcd")? == untouched, "a member that no warden owns was restarted");

        site.step("adopt the other two at once, one with its warden running");
        second.receive(&first.file("/etc/etcd-warden"), "/etc/etcd-warden")?;
        second.write("/etc/etcd-warden/warden.env", &format!("ETCD_WARDEN_JOIN={}\n", url(first)))?;
        second.sh("systemctl start etcd-warden")?;
        first.await_status("a second warden", |status| status.nodes.len() == 2)?;
        second.refuses("etcd-warden adopt", "Nice: a spec has no such field")?;
        let adoptions = [
            second.command("etcd-warden adopt --without Nice").spawn()?,
            third.command("etcd-warden adopt").spawn()?,
        ];
        for mut adoption in adoptions {
            ensure!(adoption.wait()?.success(), "an adoption failed");
        }
        site.hosts.iter().try_for_each(|host| host.sh("systemctl enable --now etcd-warden").map(drop))?;
        first.await_status("three wardens", |status| status.ready && status.nodes.len() == 3)?;
        ensure!(identity(site, first)? == (cluster, member) && second.member_name()? == second.name);

        site.step("replace one");
        first.sh("etcd-warden member replace master-3")?;
        let is_replaced =
            |status: &Status| status.members.iter().any(|member| member.name == "kube-etcd-0000");
        first.await_status("a successor", |status| {
            status.ready && status.members.len() == 3 && is_replaced(status)
        })?;
        rotate_leaves(site)?;

        lead(site, first)?;
        for host in &site.hosts {
            ensure!(records(site)? > 0, "the records went before the last node");
            release(site, host)?;
        }
        ensure!(records(site)? == 0 && identity(site, first)? == (cluster, member));
        let tally = writer.finish()?;
        let gap = tally.longest_gap();
        site.step(&format!(
            "{} writes acknowledged, {} lost; longest gap {gap:.1?}",
            tally.acknowledged, tally.lost
        ));
        tally.check()?;

        site.step("remove every trace of the wardens, and cut the power");
        for host in &site.hosts {
            host.sh("dpkg --no-triggers --purge etcd-warden; rm -r /var/lib/etcd-warden /etc/etcd-warden")?;
            host.cut_power()?;
        }
        site.hosts.iter().try_for_each(Host::boot)?;
        start_writer(site)?.finish()?.check()?;
        site.hosts.iter().try_for_each(|host| host.pid(STANDALONE).map(drop))?;
        ensure!(identity(site, first)? == (cluster, member) && first.pid("etcd").is_err());
        Ok(())
    })
}

#[test]
fn adopt_and_release_are_finished_after_a_death_at_each_point() -> Result<()> {
    on_hosts(3, "3.5", |site| {
        let (writer, host) = (start_debian(site)?, &site.hosts[0]);
        let before = identity(site, host)?;
        let die_at = |point: &str, command: &str| {
            site.step(&format!("{command} dies at {point}"));
            host.sh(&format!("rm -rf /srv/fired; mkdir /srv/fired; echo transfer-{point} >/srv/armed"))?;
            host.sh(&format!(
                "! ETCD_WARDEN_CRASH_POINTS=/srv etcd-warden {command}; test -e /srv/fired/transfer-{point}"
            ))
        };
        for point in ["recorded", "stopping", "stopped", "started"] {
            for (command, unit) in [("adopt", MEMBER), ("release", STANDALONE)] {
                die_at(point, command)?;
                host.sh(&format!("etcd-warden {command}"))?;
                ensure!(
                    host.sh("pgrep -x etcd")? == host.pid(unit)?.to_string()
                        && identity(site, host)? == before
                );
            }
            ensure!(records(site)? == 0, "records are left");
        }

        site.step("a warden finishes what a power cut has interrupted");
        host.sh("systemctl enable etcd-warden")?;
        die_at("stopped", "adopt")?;
        host.cut_power()?;
        host.boot()?;
        host.await_ready(3)?;
        ensure!(host.sh("pgrep -x etcd")? == host.pid(MEMBER)?.to_string());

        site.step("a release that fails is put back, also after a death");
        host.write("/etc/systemd/system/etcd-standalone.service.d/poison.conf", POISON)?;
        die_at("reverted", "release")?;
        host.await_ready(3)?;
        ensure!(
            host.sh("pgrep -x etcd")? == host.pid(MEMBER)?.to_string() && identity(site, host)? == before
        );
        writer.finish()?.check()
    })
}

#[test]
fn a_leader_that_cannot_hand_over_is_adopted_and_released() -> Result<()> {
    on_hosts(3, "3.1", |site| {
        let writer = start_debian(site)?;
        let leads = |host: &&Host| {
            let status = site.lab.call(&url(host), async |client| client.status().await);
            status.is_ok_and(|status| status.leader == Some(status.member))
        };
        let host = site.hosts.iter().find(leads).context("no member leads")?;
        host.sh("rm -rf /etc/systemd/system/etcd.service.d; systemctl daemon-reload")?;
        let before = identity(site, host)?;
        adopt(site, host)?;
        release(site, host)?;
        ensure!(identity(site, host)? == before && records(site)? == 0);
        writer.finish()?.check()
    })
}

#[test]
fn a_founded_cluster_is_released_and_adopted_again() -> Result<()> {
    on_hosts(2, "3.5", |site| {
        let (host, spare) = (&site.hosts[0], &site.hosts[1]);
        let spec = site.lab.write_spec(|spec| (spec.size, spec.pod) = (1, Default::default()))?;
        for each in &site.hosts {
            each.receive(&spec, "/etc/etcd-warden/cluster.yaml")?;
            each.receive(&site.lab.dir().join("secrets"), "/etc/etcd-warden/secrets")?;
        }
        host.sh("systemd-run --unit by-hand etcd-warden run --spec /etc/etcd-warden/cluster.yaml")?;
        host.await_output("etcd-warden init", "founded")?;
        spare.write("/etc/etcd-warden/warden.env", &format!("ETCD_WARDEN_JOIN={}\n", url(host)))?;
        spare.sh("systemctl start etcd-warden")?;
        host.await_status("a spare", |status| status.ready && status.nodes.len() == 2)?;
        let (writer, before, warden) = (start_writer(site)?, identity(site, host)?, host.pid("by-hand")?);

        site.step("release a plain process, and then the spare");
        ensure!(host.sh("etcd-warden release")?.contains("so do not delete the state directory"));
        until("one etcd", || Ok(host.sh("pgrep -x etcd")? == host.pid(STANDALONE)?.to_string()))?;
        ensure!(records(site)? > 0, "the records went before the last node");
        ensure!(spare.sh("etcd-warden release")?.contains("has no member") && records(site)? == 0);

        site.step("the released unit is found however the state directory is spelt");
        let said = host.sh("etcd-warden adopt --dry-run --state-dir /var/lib/etcd-warden/")?;
        ensure!(said.contains("From etcd-standalone.service"), "{said}");

        site.step("etcd's own RBAC is refused");
        for arguments in ["user add root:word", "role add root", "user grant-role root root", "auth enable"] {
            etcdctl(site, arguments)?;
        }
        host.refuses("etcd-warden adopt", "etcd's own RBAC")?;
        etcdctl(site, "--user root:word auth disable")?;

        site.step("adopt what release left, and lose the terminal half-way");
        host.sh(
            "etcd-warden adopt 2>/root/said & until grep -q stopping /root/said || ! kill -0 $!; do :; done
            kill -HUP $!; wait $! || { cat /root/said; exit 1; }",
        )?;
        host.await_ready(1)?;
        ensure!(host.pid("by-hand")? == warden && host.sh("pgrep -x etcd")? == host.pid(MEMBER)?.to_string());
        ensure!(identity(site, host)? == before);
        writer.finish()?.check()
    })
}

#[test]
fn a_member_without_tls_is_adopted_grown_and_released() -> Result<()> {
    on_hosts(2, "3.5", |site| {
        let (host, second) = (&site.hosts[0], &site.hosts[1]);
        let (client, peer) =
            (format!("http://{}:2379", host.address), format!("http://{}:2380", host.address));
        install_debian(
            host,
            &format!(
                "ETCD_LISTEN_CLIENT_URLS={client},http://localhost:2379\nETCD_ADVERTISE_CLIENT_URLS={client}
                ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n"
            ),
        )?;
        host.await_property("etcd", "SubState", "running")?;
        let writer = site.lab.start_writer_at(vec![client.clone()])?;

        host.sh("etcd-warden adopt; systemctl enable --now etcd-warden")?;
        ensure!(host.await_ready(1)?.tls.is_none() && host.member_name()? == host.name);
        second.receive(&host.file("/etc/etcd-warden"), "/etc/etcd-warden")?;
        second.write("/etc/etcd-warden/warden.env", &format!("ETCD_WARDEN_JOIN={client}\n"))?;
        second.sh("systemctl start etcd-warden")?;
        host.sh("etcd-warden scale 2 --wait")?;
        for each in &site.hosts {
            each.sh("etcd-warden release; test ! -e /etc/etcd-standalone/pki")?;
            ensure!(each.sh("pgrep -x etcd")? == each.pid(STANDALONE)?.to_string());
        }
        writer.finish()?.check()
    })
}

#[test]
fn debians_etcd_is_adopted_as_the_package_leaves_it() -> Result<()> {
    on_hosts(1, "3.4", |site| {
        let host = &site.hosts[0];
        host.receive(&site.lab.etcd.with_file_name("etcdctl"), "/usr/bin/etcdctl")?;
        install_debian(host, "")?;
        host.await_output("etcdctl put kept yes", "OK")?;
        host.write("/etc/systemd/system/kube-apiserver.service", API_SERVER)?;
        host.sh("systemctl enable --now kube-apiserver")?;
        let require_after = |unit: &str| {
            let earlier = host.property("kube-apiserver", "After")?;
            ensure!(earlier.contains(unit), "the API server comes after {earlier}");
            Ok(())
        };
        host.sh("etcd-warden adopt; systemctl enable --now etcd-warden")?;
        host.await_ready(1)?;
        ensure!(host.sh("pgrep -x etcd")? == host.pid(MEMBER)?.to_string());
        require_after(MEMBER)?;
        ensure!(!host.sh("etcd-warden release 2>&1")?.contains("does not apply"));
        require_after(STANDALONE)?;
        ensure!(host.sh("etcdctl get kept --print-value-only")? == "yes");
        Ok(())
    })
}

/// The cluster's ID and the member's.
fn identity(site: &Site, host: &Host) -> Result<(u64, u64)> {
    let mut ids = (0, 0);
    until("the member to answer", || {
        ids = site
            .lab
            .call(&url(host), async |client| client.status().await)
            .map(|it| (it.cluster, it.member))?;
        Ok(true)
    })?;
    Ok(ids)
}

fn etcdctl(site: &Site, arguments: &str) -> Result<String> {
    let mut etcdctl = std::process::Command::new(site.lab.etcd.with_file_name("etcdctl"));
    etcdctl.env("ETCDCTL_API", "3").current_dir(site.lab.dir().join("secrets/etcd-client-tls"));
    etcdctl.args(["--cert=etcd-client.crt", "--key=etcd-client.key", "--cacert=etcd-client-ca.crt"]);
    etcdctl.args(["--endpoints", &url(&site.hosts[0]), "--command-timeout=30s"]);
    output(etcdctl.args(arguments.split(' ')))
}

fn records(site: &Site) -> Result<usize> {
    Ok(etcdctl(site, "get --prefix --keys-only /etcd-warden/")?.split_whitespace().count())
}

fn lead(site: &Site, host: &Host) -> Result<()> {
    let (_, id) = identity(site, host)?;
    until("a handover", || {
        site.hosts
            .iter()
            .for_each(|via| _ = site.lab.call(&url(via), async |client| client.move_leader(id).await));
        Ok(site.lab.call(&url(host), async |client| client.status().await)?.leader == Some(id))
    })
}

fn show_and_refuse(site: &Site, host: &Host) -> Result<()> {
    site.step("a dry run, and refusals");
    let etcd = host.pid("etcd")?;
    let spec = host.sh("etcd-warden adopt --dry-run | tee /root/spec.yaml")?;
    println!("{spec}");
    ensure!(spec.contains("ETCD_SNAPSHOT_COUNT") && spec.contains("can be adopted"));
    ensure!(host.sh("etcd-warden validate -f /root/spec.yaml")?.contains("size 1, etcd 3.5, mutual TLS"));
    host.refuses(
        "etcd-warden adopt --data-dir /var/lib/other",
        "--data-dir is \"/var/lib/other\", but etcd.service has",
    )?;
    host.refuses("etcd-warden adopt --unit dbus-broker", "no unit called dbus-broker is running")?;
    host.refuses("etcd-warden release", "no warden has run")?;

    site.lab.start_boot(&["stranger"])?;
    let stranger = site.lab.client_urls().into_iter().next().context("no stranger")?;
    host.refuses(&format!("etcd-warden adopt --join {stranger}"), "of --join, of cluster")?;
    site.lab.kill_boot()?;
    ensure!(
        host.pid("etcd")? == etcd && records(site)? == 0 && host.sh("ls /var/lib/etcd-warden")?.is_empty()
    );
    Ok(())
}

fn put_back(site: &Site, host: &Host) -> Result<()> {
    site.step("a member that does not come up is put back");
    host.write("/etc/systemd/system/etcd-member@.service.d/poison.conf", POISON)?;
    host.refuses("etcd-warden adopt", "was not adopted, and is left to etcd.service")?;
    ensure!(host.sh("pgrep -x etcd")? == host.pid("etcd")?.to_string() && records(site)? == 0);
    ensure!(host.sh(&format!("find {DATA} ! -user etcd"))?.is_empty(), "its data was not given back");
    host.sh("cd /etc/systemd/system; rm -r etcd-member@.service.d; test ! -e etcd-member@default.service")
        .map(drop)
}

fn refuse_an_unhealthy_cluster(site: &Site, host: &Host, other: &Host) -> Result<()> {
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
fn adopt(site: &Site, host: &Host) -> Result<String> {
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
    host.refuses(
        &format!("etcd-warden adopt --state-dir /srv/other --unit {MEMBER}"),
        "it is a warden's own",
    )?;
    ensure!(host.pid(MEMBER)? == member, "it took a second restart");
    Ok(said)
}

fn live_half_adopted(site: &Site, host: &Host, standalone: &Host) -> Result<()> {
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

fn rotate_leaves(site: &Site) -> Result<()> {
    site.step("rotate the leaves");
    let serial = |status: &Status| {
        status.tls.as_ref().filter(|tls| tls.served).map(|tls| tls.certificates[0].serial.clone())
    };
    for host in &site.hosts {
        let before = serial(&host.await_status("its certificate", |status| serial(status).is_some())?);
        host.receive(&site.lab.dir().join("secrets/etcd-ca"), "/etc/etcd-warden/secrets/etcd-ca")?;
        host.sh("etcd-warden pki rotate")?;
        host.await_status("a new certificate", |status| {
            serial(status).is_some() && serial(status) != before
        })?;
    }
    site.hosts[0].await_status("the end of the rotation", |status| status.ready).map(drop)
}

fn release(site: &Site, host: &Host) -> Result<()> {
    site.step(&format!("release {}", host.name));
    let said = host.sh("etcd-warden release 2>&1")?;
    println!("{said}");
    ensure!(said.contains("server     expires 20"), "it does not say when the certificates expire");
    let member = host.pid(STANDALONE)?;
    host.await_output("journalctl -u etcd-warden -o cat", "this node was released")?;
    host.pid(WARDEN)?;
    ensure!(
        host.sh("etcd-warden release")?.starts_with("unchanged")
            && host.sh("pgrep -x etcd")? == member.to_string()
    );
    host.sh("cd /etc/systemd/system; test ! -e etcd-member@default.service; ! grep -v '^#' etcd-standalone.service | grep warden")
        .map(drop)
}
