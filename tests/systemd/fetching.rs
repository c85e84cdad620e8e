//! Fetching etcd within the warden's sandbox, for a member in its own.

use anyhow::{Result, ensure};

use crate::host::MEMBER;
use crate::site::on_hosts;
use crate::support::releases::publish;

#[test]
fn the_member_runs_a_fetched_etcd_that_it_cannot_alter_and_boots_without_the_source() -> Result<()> {
    on_hosts("3.6", |site, [host]| {
        let folder = site.lab.dir().join("releases");
        let Some(pin) = publish(&folder, "3.6")? else { return Ok(()) };
        let (sha256, name) = pin.trim().split_once("  ").unwrap_or_default();
        host.receive(&folder, "/srv/releases")?;
        host.write("/etc/etcd-warden/warden.env", "ETCD_WARDEN_ETCD_SOURCE=/srv/releases\n")?;
        let spec = format!("size: 1\nversion: '3.6'\nupgrade:\n  sha256:\n    {name}: {sha256}\n");
        host.write("/etc/etcd-warden/cluster.yaml", &spec)?;
        host.sh("rm /usr/local/bin/etcd; systemctl enable --now etcd-warden; etcd-warden init")?;
        host.await_ready(1)?;

        site.step("the member's user may run the program, and can change neither it nor its folder");
        let (pid, program) =
            (host.pid(MEMBER)?, format!("/var/lib/etcd-warden/etcd/{}/etcd", site.lab.version));
        ensure!(host.sh(&format!("readlink /proc/{pid}/exe"))? == program, "it runs another etcd");
        let modes = host.sh(&format!("stat -c %U:%a {program} $(dirname {program})"))?;
        ensure!(modes.split_whitespace().eq(["root:755"; 2]), "{modes}");
        let as_member =
            format!("nsenter -m -t {pid} setpriv --reuid etcd-member --regid etcd-member --clear-groups");
        host.sh(&format!("{as_member} {program} --version"))?;
        host.refuses(&format!("{as_member} chmod 777 {program}"), "Read-only file system")?;
        host.refuses(&format!("{as_member} mv {program} {program}.old"), "Read-only file system")?;

        site.step("the host boots with neither the source nor a warden");
        host.sh("rm -r /srv/releases; systemctl disable etcd-warden; sync")?;
        host.cut_power()?;
        host.boot()?;
        host.await_property(MEMBER, "ActiveState", "active")?;
        host.sh("systemctl start etcd-warden")?;
        host.await_ready(1).map(drop)
    })
}
