//! Backups, `restore` and `recover` within the warden's sandbox, against units that start at boot.

use anyhow::{Result, ensure};
use etcd_warden::lab::Backup;

use crate::host::{Host, MEMBER};
use crate::site::on_hosts;

#[test]
fn the_unit_backs_up_where_it_may_and_says_where_it_may_not() -> Result<()> {
    on_hosts("3.5", |site, [host]| {
        let back_up_to = |destination: &str| {
            let mut backup = Backup { destination: destination.into(), ..Backup::default() };
            backup.backup_interval_in_second = Some(2);
            let spec = site.lab.write_spec(|spec| spec.backup = Some(backup))?;
            host.receive(&spec, "/etc/etcd-warden/cluster.yaml")
        };
        back_up_to("/tmp/etcd")?;
        host.receive(&site.lab.dir().join("secrets"), "/etc/etcd-warden/secrets")?;
        host.write("/etc/etcd-warden/warden.env", "ETCD_WARDEN_LABEL=node-role.kubernetes.io/master=\n")?;
        host.sh("systemctl enable --now etcd-warden; etcd-warden init")?;
        host.await_output("etcd-warden status", "is private to the warden's unit")?;
        back_up_to("/etc/etcd-backups")?;
        host.await_output("etcd-warden status", "Read-only file system")?;
        back_up_to("/var/backups/etcd")?;
        host.await_output("etcd-warden backup verify", "verified /var/backups/etcd/kube-etcd-")?;

        site.step("a drill runs inside it, at the lowest priority");
        let nice =
            "timeout 60 sh -c 'until ps -C etcd -o ni=,args= | grep -q \"19.*--name=drill\"; do :; done'";
        host.sh(&format!("etcd-warden backup drill & {nice}; wait $!"))?;

        site.step("the commands are outside the sandbox");
        host.sh("etcd-warden backup save /root/etcd.db; etcd-warden defrag --allow-pause")?;
        let modes = host.sh("stat -c %a /root/etcd.db /var/backups/etcd")?;
        ensure!(modes.split_whitespace().eq(["600", "700"]), "{modes}");
        Ok(())
    })
}

#[test]
fn a_fence_outlasts_a_reboot_and_both_commands_work_in_the_sandbox() -> Result<()> {
    on_hosts("3.6", |site, [first, second]| {
        for host in [first, second] {
            host.receive(&site.lab.etcd.with_file_name("etcdutl"), "/usr/local/bin/etcdutl")?;
            host.write("/etc/etcd-warden/cluster.yaml", "size: 2\n")?;
            host.set_join(&format!("http://{}:2379", first.address))?;
        }
        first.sh("systemctl enable --now etcd-warden; etcd-warden init")?;
        second.sh("systemctl enable --now etcd-warden")?;
        let old = first.await_ready(2)?;

        site.step("restore from a place that the warden's unit cannot read; it dies with the others fenced");
        first.sh("etcd-warden backup save /root/snapshot.db; systemctl stop etcd-warden")?;
        first.arm_crash("after-save-entering")?;
        first.sh("systemctl start etcd-warden; etcd-warden wait --for ready")?;
        first.sh("etcd-warden restore /root/snapshot.db --confirm kube-etcd >/root/said 2>&1 &")?;
        first.await_output("ls /srv/fired", "after-save-entering")?;

        site.step("the fenced host reboots");
        second.cut_power()?;
        second.boot()?;
        second.await_status("the fence", |status| status.activity.reason == "Fenced")?;
        ensure!(second.pid(MEMBER).is_err(), "the old member started at boot");
        first.sh("systemctl revert etcd-warden; systemctl start etcd-warden")?;
        first.await_output("cat /root/said", "restored")?;
        await_epoch(second, 1)?;
        ensure!(first.await_ready(2)?.cluster_id != old.cluster_id, "the cluster ID was kept");

        site.step("recover while the other host is off");
        first.cut_power()?;
        second.await_status("the loss of quorum", |status| !status.quorum)?;
        second.sh("etcd-warden recover --confirm kube-etcd --assume-down master-1")?;
        first.boot()?;
        await_epoch(first, 2)?;
        let said = first.sh("journalctl -u etcd-warden -o cat")?;
        ensure!(
            said.contains("master-2 is in epoch 2"),
            "it did not ask before its old member started:\n{said}"
        );
        first.sh("test $(ls /var/lib/etcd-warden/data/retired | wc -l) = 2").map(drop)
    })
}

fn await_epoch(host: &Host, epoch: u32) -> Result<()> {
    host.await_status(&format!("epoch {epoch}"), |status| status.epoch == epoch && status.ready).map(drop)
}
