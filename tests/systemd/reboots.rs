//! What docs/systemd.md describes: founding on bare hosts, rebooting them, and replacing a dead one.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::Status;

use crate::debian::url;
use crate::host::{Host, MEMBER, lists};
use crate::site::{Site, on_hosts};
use crate::support::{self, STATE, output, seal};

const SPEC: &str = "\
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata: {name: kube-etcd}
spec:
  size: 3
  TLS:
    static:
      member: {peerSecret: etcd-peer-tls, serverSecret: etcd-server-tls}
      operatorSecret: etcd-client-tls
";

#[test]
fn hosts_reboot_one_at_a_time_and_dead_ones_are_replaced() -> Result<()> {
    on_hosts("3.6", |site, hosts| {
        found(site)?;
        replace_a_dead_host_at_the_same_address(site)?;
        race_to_drain(site)?;
        reboot_the_leader_while_a_restart_is_due(site, hosts)?;
        clear_an_overdue_drain(site)?;
        replace_a_drained_host_at_a_new_address(site)
    })
}

fn are_healthy(status: &Status) -> bool {
    status.members.iter().all(|member| member.healthy)
}

fn replace_after(host: &Host, patience: &str) -> Result<()> {
    host.write("/root/cluster.yaml", &format!("{SPEC}  healing: {{replaceAfter: {patience}}}\n"))?;
    host.await_output("etcd-warden apply -f /root/cluster.yaml", "unchanged")
}

fn configure_like(admin: &Host, host: &Host) -> Result<()> {
    host.receive(&admin.file("/etc/etcd-warden"), "/etc/etcd-warden")?;
    host.sh("rm -r /etc/etcd-warden/secrets/etcd-ca; systemctl enable --now etcd-warden").map(drop)
}

fn found(site: &Site) -> Result<()> {
    site.step("found");
    let admin = &site.hosts[0];
    let addresses: Vec<_> = site.hosts.iter().map(|host| host.address.as_str()).collect();
    let urls: Vec<_> = site.hosts.iter().map(url).collect();
    admin.write("/etc/etcd-warden/cluster.yaml", SPEC)?;
    admin.sh(&format!("echo ETCD_WARDEN_JOIN={} >>/etc/etcd-warden/warden.env", urls.join(",")))?;
    admin.sh(&format!("etcd-warden pki init --host {}", addresses.join(",")))?;
    site.hosts[1..].iter().try_for_each(|host| configure_like(admin, host))?;
    // etcd is on the unit's PATH, and not on this shell's.
    admin.sh("systemctl enable --now etcd-warden; etcd-warden doctor")?;
    admin.sh("etcd-warden init; etcd-warden wait --for ready --timeout 2m")?;
    admin.await_ready(3)?;
    site.hosts.iter().try_for_each(|host| host.sh("etcd-warden doctor").map(drop))?;
    admin.sh("! grep -qrEi 'state=new|force.new' /etc/systemd/system/etcd-member* /run/systemd/system /run/etcd-member*").map(drop)
}

fn replace_a_dead_host_at_the_same_address(site: &Site) -> Result<()> {
    site.step("reinstall a host");
    let (admin, dead) = (&site.hosts[0], &site.hosts[2]);
    let name = dead.member_name()?;
    dead.cut_power()?;
    dead.erase_disk()?;
    replace_after(admin, "2s")?;
    admin.await_status("a wait for a spare", |status| status.activity.reason == "NoSpare")?;
    replace_after(admin, "5m")?;
    site.install(dead)?;
    configure_like(admin, dead)?;
    admin.await_status("a successor", |status| status.is_ready_with(3) && !lists(status, &name)).map(drop)
}

fn race_to_drain(site: &Site) -> Result<()> {
    site.step("three hosts drain at once");
    for _ in 0..3 {
        let drain = |host: &Host| {
            host.command("etcd-warden drain --timeout 2s").stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let racers = site.hosts.iter().map(drain).collect::<Result<Vec<_>, _>>()?;
        let results = racers.into_iter().map(|mut racer| racer.wait()).collect::<Result<Vec<_>, _>>()?;
        let winners = results.iter().filter(|result| result.success()).count();
        ensure!(winners <= 1, "{winners} hosts may reboot at once");
        // On a slow machine the winner may have run out of time too.
        if let Some(hold) = site.hosts[0].status()?.slot {
            let holder =
                site.hosts.iter().find(|host| host.name == hold.node).context("a stranger holds the slot")?;
            holder.sh("etcd-warden drain --timeout 1m")?;
            ensure!(holder.sh("etcd-warden undrain")? == "undrained");
        } else {
            ensure!(winners == 0, "a host may reboot, and does not hold the slot");
        }
    }
    ensure!(site.hosts[0].sh("etcd-warden undrain")? == "unchanged");
    Ok(())
}

fn reboot_the_leader_while_a_restart_is_due(site: &Site, [first, second, third]: &[Host; 3]) -> Result<()> {
    site.step("drain the leader");
    let name = first.member_name()?;
    first.sh(&format!("etcd-warden member move-leader {name}"))?;
    ensure!(first.sh("etcd-warden drain --timeout 1m")?.starts_with("drained"));
    let leader = first.status()?.members.into_iter().find(|member| member.leader).context("none leads")?;
    ensure!(leader.node.is_some_and(|node| node != first.name), "the drained host leads");
    ensure!(first.sh("etcd-warden drain --timeout 1m")?.starts_with("unchanged"));
    third.refuses("etcd-warden drain --timeout 1s", &first.name)?;

    site.step("another member is due to restart, and a spare is ready");
    let (spare, waiting) = (site.add_host(4)?, second.pid(MEMBER)?);
    first.sh(&format!("etcd-warden pki init --host {}", spare.address))?;
    configure_like(first, &spare)?;
    second.sh(
        "echo ETCD_WARDEN_METRICS_PORT=2391 >>/etc/etcd-warden/warden.env; systemctl restart etcd-warden",
    )?;
    second.await_status("the restart to wait", |status| status.activity.reason == "SlotHeld")?;
    let is_spare =
        |status: &Status| status.nodes.iter().any(|node| node.name == spare.name && node.unfit.is_none());
    third.await_status("a spare", is_spare)?;
    ensure!(spare.sh("etcd-warden drain")?.starts_with("drained"), "a host with no member must wait");
    third.await_status("the drained host to be no spare", |status| !is_spare(status))?;
    ensure!(spare.sh("etcd-warden undrain")? == "undrained");
    third.await_status("the spare to be back", is_spare)?;
    replace_after(third, "2s")?;
    first.shut_down()?;
    let is_down = |status: &Status| status.failure_tolerance == 0 && !are_healthy(status);
    let since = third.await_status("the drained member to be down", is_down)?.observed_at;
    let status = third.await_status("replaceAfter to be long past", |status| {
        status.observed_at.duration_since(since).as_secs() >= 6
    })?;
    ensure!(lists(&status, &name), "the drained member was replaced");
    third.refuses("etcd-warden drain --timeout 1s", &first.name)?;

    site.step("boot, and undrain");
    replace_after(third, "5m")?;
    spare.cut_power()?;
    first.boot()?;
    ensure!(second.pid(MEMBER)? == waiting, "a second member was restarted during the drain");
    ensure!(first.sh("etcd-warden undrain")? == "undrained");
    second.await_new_pid(MEMBER, waiting)?;
    first.await_ready(3)?;
    ensure!(first.member_name()? == name, "the reboot cost the member");
    Ok(())
}

fn clear_an_overdue_drain(site: &Site) -> Result<()> {
    site.step("an overdue drain");
    let (admin, drained) = (&site.hosts[0], &site.hosts[1]);
    drained.sh("etcd-warden drain --timeout 1m")?;
    let is_overdue =
        |status: &Status| status.warnings.iter().any(|text| text.starts_with("overdue: master-2"));
    ensure!(!is_overdue(&admin.status()?), "a fresh drain is overdue");
    backdate_the_hold(site, admin)?;
    admin.await_status("a warning", is_overdue)?;

    // With no program the member stays down.
    drained.sh("mv /usr/local/bin/etcd /root; systemctl stop etcd-member@default")?;
    drained.refuses("etcd-warden undrain --timeout 2s", "")?;
    ensure!(admin.status()?.slot.is_some(), "the slot was given back for a member that is down");
    admin.refuses("etcd-warden undrain --node master-22", "no node is called")?;
    drained.sh("mv /root/etcd /usr/local/bin")?;
    admin.await_status("the member", are_healthy)?;
    ensure!(admin.sh("etcd-warden undrain --node master-2")? == "undrained");
    admin.await_ready(3).map(drop)
}

/// No namespace can move the wall clock, so the record is moved instead.
fn backdate_the_hold(site: &Site, admin: &Host) -> Result<()> {
    let (secrets, url) = (admin.file("/etc/etcd-warden/secrets"), url(admin));
    let mut etcdctl = support::etcdctl(&site.lab, &url);
    etcdctl.current_dir(secrets.join("etcd-client-tls")).args(["get", STATE, "--print-value-only"]);
    let mut state = serde_json::from_str::<serde_json::Value>(&output(&mut etcdctl)?)?["record"].take();
    state["slot"]["since"] =
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)).to_string().into();
    site.lab.put_as_warden(&secrets, &url, STATE, &seal(1, &state))
}

fn replace_a_drained_host_at_a_new_address(site: &Site) -> Result<()> {
    site.step("a drained host never returns");
    let (admin, dead) = (&site.hosts[0], &site.hosts[2]);
    let name = dead.member_name()?;
    dead.sh("etcd-warden drain --timeout 1m")?;
    dead.cut_power()?;
    admin.await_status("the member to be down", |status| !are_healthy(status))?;
    admin.sh(&format!("etcd-warden member replace {name}"))?;
    admin.await_status("the hold to end", |status| status.slot.is_none())?;

    site.step("a host with a new address takes its place");
    let successor = site.add_host(5)?;
    admin.sh(&format!("etcd-warden pki init --host {}", successor.address))?;
    configure_like(admin, &successor)?;
    admin.await_status("a successor", |status| status.is_ready_with(3) && !lists(status, &name))?;
    successor.pid(MEMBER).map(drop)
}
