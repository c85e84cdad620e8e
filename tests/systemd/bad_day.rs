//! `restore` and `recover` within the warden's sandbox, against units that start at boot.

use anyhow::{Result, ensure};

use crate::host::{Host, MEMBER};
use crate::isolation::on_hosts;

#[test]
fn a_fence_outlasts_a_reboot_and_both_commands_work_in_the_sandbox() -> Result<()> {
    on_hosts(2, "3.6", |site| {
        let (first, second) = (&site.hosts[0], &site.hosts[1]);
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
