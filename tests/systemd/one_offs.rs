//! The two runs of etcd that must never be repeated: founding a cluster, and forcing one.

use anyhow::{Result, ensure};

use crate::host::{Host, MEMBER};
use crate::site::on_hosts;

const ONE_OFF_UNIT: &str = "/run/systemd/system/etcd-member@default.service";

#[test]
fn founding_and_forcing_leave_nothing_behind() -> Result<()> {
    // Only before etcd 3.4 can a join cost the first member its quorum.
    on_hosts("3.1", |site, [first, second]| {
        site.step("kill the warden while it founds");
        first.write("/etc/etcd-warden/cluster.yaml", "size: 2\n")?;
        first.sh("systemctl start etcd-warden")?;
        first.sh(&format!(
            "etcd-warden init & timeout 60 sh -c 'until [ -e {ONE_OFF_UNIT} ] && pgrep -x etcd; do sleep 0.01; done'
             systemctl kill --signal=KILL etcd-warden; wait"
        ))?;
        let founded = first.await_status("a cluster", |status| status.quorum)?;
        check_sealed(first)?;

        site.step("a second voter is added, and never starts");
        second.write("/etc/etcd-warden/cluster.yaml", "size: 2\n")?;
        second.set_join(&format!("http://{}:2379", first.address))?;
        second.arm_crash("after-record-adding")?;
        let member = first.pid(MEMBER)?;
        second.sh("systemctl start etcd-warden")?;
        first.await_new_pid(MEMBER, member)?;
        let forced =
            first.await_status("quorum again", |status| status.quorum && status.members.len() == 1)?;
        ensure!(forced.cluster_id == founded.cluster_id, "it is another cluster");
        check_sealed(first)
    })
}

fn check_sealed(host: &Host) -> Result<()> {
    let member = host.pid(MEMBER)?;
    host.sh(&format!(
        "test ! -e {ONE_OFF_UNIT}; test ! -e /run/{MEMBER}/first-start; systemctl is-enabled {MEMBER}
         ! grep -qaEi 'state=new|force.new' /etc/systemd/system/{MEMBER}.service /proc/{member}/environ"
    ))
    .map(drop)
}
