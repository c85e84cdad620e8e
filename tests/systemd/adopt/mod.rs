//! `adopt` and `release`, on Debian's unit.

mod addresses;
mod chaos;
mod installers;
mod steps;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{until, until_ok};

use self::steps::*;
use crate::debian::{install_debian, start_debian, start_writer, url};
use crate::host::{Host, MEMBER, lists};
use crate::site::on_hosts;

const API_SERVER: &str = "[Unit]\nAfter=etcd.service\n[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";

#[test]
fn a_unit_is_put_back_adopted_and_released() -> Result<()> {
    on_hosts("3.5", |site, [host]| {
        let writer = start_debian(site)?;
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
    on_hosts("3.5", |site, [first, second, third]| {
        let writer = start_debian(site)?;
        let (cluster, member) = identity(site, first)?;
        refuse_an_unhealthy_cluster(site, first, third)?;

        let untouched = second.pid("etcd")?;
        lead(site, first)?;
        ensure!(adopt(site, first)?.contains("handing leadership"), "the leader did not hand over");
        live_half_adopted(site, first, third)?;
        ensure!(second.pid("etcd")? == untouched, "a member that no warden owns was restarted");

        site.step("adopt the other two at once, one with its warden running");
        second.receive(&first.file("/etc/etcd-warden"), "/etc/etcd-warden")?;
        second.set_join(&url(first))?;
        second.sh("systemctl start etcd-warden")?;
        first.await_status("a second warden", |status| status.nodes.len() == 2)?;
        second.refuses("etcd-warden adopt", "ExecStartPre: a spec has no such field")?;
        let adoptions = [
            second.command("etcd-warden adopt --without ExecStartPre").spawn()?,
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
        first.await_status("a successor", |status| {
            status.is_ready_with(3) && lists(status, "kube-etcd-0000")
        })?;
        rotate_leaves(site)?;

        lead(site, first)?;
        for host in &site.hosts {
            ensure!(records(site)? > 0, "the records went before the last node");
            release(site, host)?;
        }
        ensure!(records(site)? == 0 && identity(site, first)? == (cluster, member));
        let tally = writer.finish()?;
        let (acknowledged, lost, gap) = (tally.acknowledged, tally.lost, tally.longest_gap());
        site.step(&format!("{acknowledged} writes acknowledged, {lost} lost; longest gap {gap:.1?}"));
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
    on_hosts("3.5", |site, [host, _, _]| {
        let writer = start_debian(site)?;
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
                ensure!(host.runs_only(unit)? && identity(site, host)? == before);
            }
            ensure!(records(site)? == 0, "records are left");
        }

        site.step("a warden finishes what a power cut has interrupted");
        host.sh("systemctl enable etcd-warden")?;
        die_at("stopped", "adopt")?;
        host.cut_power()?;
        host.boot()?;
        host.await_ready(3)?;
        ensure!(host.runs_only(MEMBER)?);

        site.step("a release that fails is put back, also after a death");
        host.write("/etc/systemd/system/etcd-standalone.service.d/poison.conf", POISON)?;
        die_at("reverted", "release")?;
        host.await_ready(3)?;
        ensure!(host.runs_only(MEMBER)? && identity(site, host)? == before);
        writer.finish()?.check()
    })
}

#[test]
fn a_leader_that_cannot_hand_over_is_adopted_and_released() -> Result<()> {
    on_hosts::<3>("3.1", |site, hosts| {
        let writer = start_debian(site)?;
        let leads = |host: &&Host| {
            let status = site.lab.call(&url(host), async |client| client.status().await);
            status.is_ok_and(|status| status.leader == Some(status.member))
        };
        let host = until_ok("a leader", || hosts.iter().find(leads).context("none says that it leads"))?;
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
    on_hosts("3.5", |site, [host, spare]| {
        let spec = site.lab.write_spec(|spec| (spec.size, spec.pod) = (1, Default::default()))?;
        for each in &site.hosts {
            each.receive(&spec, "/etc/etcd-warden/cluster.yaml")?;
            each.receive(&site.lab.dir().join("secrets"), "/etc/etcd-warden/secrets")?;
        }
        host.sh("systemd-run --unit by-hand etcd-warden run --spec /etc/etcd-warden/cluster.yaml")?;
        host.await_output("etcd-warden init", "founded")?;
        spare.set_join(&url(host))?;
        spare.sh("systemctl start etcd-warden")?;
        host.await_status("a spare", |status| status.ready && status.nodes.len() == 2)?;
        let (writer, before, warden) = (start_writer(site)?, identity(site, host)?, host.pid("by-hand")?);

        site.step("release a plain process, and then the spare");
        ensure!(host.sh("etcd-warden release")?.contains("so do not delete the state directory"));
        until("one etcd", || host.runs_only(STANDALONE))?;
        ensure!(records(site)? > 0, "the records went before the last node");
        ensure!(spare.sh("etcd-warden release")?.contains("has no member") && records(site)? == 0);

        site.step("the released unit is found however the state directory is spelt");
        let said = host.sh("etcd-warden adopt --dry-run --state-dir /var/lib/etcd-warden/")?;
        ensure!(said.contains("From etcd-standalone.service"), "{said}");

        site.step("with authentication on, adopt needs a user");
        for arguments in ["user add root:word", "role add root", "user grant-role root root", "auth enable"] {
            etcdctl(site, arguments)?;
        }
        host.refuses("etcd-warden adopt", "lacks the role root")?;
        let secret = site.lab.dir().join("clients/etcd-auth");
        std::fs::create_dir_all(&secret)?;
        std::fs::write(secret.join("username"), "root")?;
        std::fs::write(secret.join("password"), "word")?;
        host.receive(&secret, "/etc/etcd-warden/secrets/etcd-auth")?;

        site.step("adopt what release left, and lose the terminal half-way");
        host.sh(
            "etcd-warden adopt 2>/root/said & until grep -q stopping /root/said || ! kill -0 $!; do :; done
            kill -HUP $!; wait $! || { cat /root/said; exit 1; }",
        )?;
        host.await_ready(1)?;
        ensure!(host.pid("by-hand")? == warden && host.runs_only(MEMBER)?);
        etcdctl(site, "--user root:word auth disable")?;
        ensure!(identity(site, host)? == before);
        writer.finish()?.check()
    })
}

#[test]
fn a_member_without_tls_is_adopted_grown_and_released() -> Result<()> {
    on_hosts("3.5", |site, [host, second]| {
        let [client, peer] = [2379, 2380].map(|port| format!("http://{}:{port}", host.address));
        let defaults = format!(
            "ETCD_LISTEN_CLIENT_URLS={client},http://localhost:2379\nETCD_ADVERTISE_CLIENT_URLS={client}
                ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n"
        );
        install_debian(host, &defaults)?;
        host.await_property("etcd", "SubState", "running")?;
        let writer = site.lab.start_writer_at(vec![client.clone()])?;

        host.sh("etcd-warden adopt; systemctl enable --now etcd-warden")?;
        ensure!(host.await_ready(1)?.tls.is_none() && host.member_name()? == host.name);
        second.receive(&host.file("/etc/etcd-warden"), "/etc/etcd-warden")?;
        second.set_join(&client)?;
        second.sh("systemctl start etcd-warden")?;
        host.sh("etcd-warden scale 2 --wait")?;
        for each in &site.hosts {
            each.sh("etcd-warden release; test ! -e /etc/etcd-standalone/pki")?;
            ensure!(each.runs_only(STANDALONE)?);
        }
        writer.finish()?.check()
    })
}

#[test]
fn debians_etcd_is_adopted_as_the_package_leaves_it() -> Result<()> {
    on_hosts("3.4", |site, [host]| {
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
        ensure!(host.runs_only(MEMBER)?);
        require_after(MEMBER)?;
        ensure!(!host.sh("etcd-warden release 2>&1")?.contains("does not apply"));
        require_after(STANDALONE)?;
        ensure!(host.sh("etcdctl get kept --print-value-only")? == "yes");
        Ok(())
    })
}
