//! Backups and defragmentation from inside the hardened unit.

use anyhow::{Result, ensure};
use etcd_warden::lab::Backup;

use crate::isolation::on_hosts;

#[test]
fn the_unit_backs_up_where_it_may_and_says_where_it_may_not() -> Result<()> {
    on_hosts(1, "3.5", |site| {
        let host = &site.hosts[0];
        let back_up_to = |destination: &str| {
            let backup = Backup { destination: destination.into(), ..Backup::default() };
            let spec = site.lab.write_spec(|spec| {
                spec.backup = Some(Backup { backup_interval_in_second: Some(2), ..backup })
            })?;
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

        site.step("the commands are outside the sandbox");
        host.sh("etcd-warden backup save /root/etcd.db; etcd-warden defrag --allow-pause")?;
        let modes = host.sh("stat -c %a /root/etcd.db /var/backups/etcd")?;
        ensure!(modes.split_whitespace().eq(["600", "700"]), "{modes}");
        Ok(())
    })
}
