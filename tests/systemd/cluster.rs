//! One cluster's life on three hosts, with clients writing throughout.

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Status, ids, until};

use crate::host::{Host, MEMBER, WARDEN, lists};
use crate::site::{Site, on_hosts};
use crate::support::variable;

const GATEWAY: &str = "etcd-warden-gateway.service";

#[test]
fn members_depend_on_systemd_alone() -> Result<()> {
    on_hosts("3.5", |site, [first, second, third]| {
        site.lab.start_boot(&["boot-etcd"])?;
        let writer = site.lab.start_writer()?;
        pivot_and_grow(site)?;
        disturb_the_warden(site, first)?;
        kill_the_member(site, second)?;
        wipe_a_member_that_no_warden_has_sealed(site, third)?;
        rotate_the_leaves_and_the_ca(site)?;
        upgrade(site)?;
        restart_every_manager_with_no_warden(site)?;
        remove_a_member_whose_warden_is_away(site)?;
        writer.finish()?.check()
    })
}

fn pivot_and_grow(site: &Site) -> Result<()> {
    site.step("pivot");
    let spec = site.lab.write_spec(|spec| spec.size = 1)?;
    let join: Vec<_> = (1..=3).map(|number| site.lab.client_url(site.lab.node(number))).collect();
    let settings = format!(
        "ETCD_WARDEN_JOIN={}\nETCD_WARDEN_CLIENT_PORT=22379\nETCD_WARDEN_LABEL=node-role.kubernetes.io/master=\n",
        join.join(",")
    );
    for host in &site.hosts {
        host.receive(&spec, "/etc/etcd-warden/cluster.yaml")?;
        host.receive(&site.lab.dir().join("secrets"), "/etc/etcd-warden/secrets")?;
        host.write("/etc/etcd-warden/warden.env", &settings)?;
        host.sh("systemctl enable --now etcd-warden")?;
    }
    let host = &site.hosts[0];
    host.await_status("the pivot", |status| {
        status.ready && status.members.iter().all(|member| !member.boot)
    })?;

    site.step("grow to three, by a reload");
    // inotify does not see a change behind a link.
    host.sh("cd /etc/etcd-warden; mv cluster.yaml /srv; ln -s /srv/cluster.yaml")?;
    host.receive(&site.lab.write_spec(|spec| spec.size = 3)?, "/srv/cluster.yaml")?;
    let warden = host.pid(WARDEN)?;
    host.sh("systemctl reload etcd-warden")?;
    host.await_output("journalctl -u etcd-warden -o cat", "reading the spec and the secrets again")?;
    host.await_ready(3)?;
    host.await_property(WARDEN, "StatusText", "3/3 members healthy; nothing to do")?;
    ensure!(host.pid(WARDEN)? == warden, "the reload restarted the warden");
    Ok(())
}

fn disturb_the_warden(site: &Site, host: &Host) -> Result<()> {
    let member = host.pid(MEMBER)?;
    host.sh("systemctl enable --now etcd-warden-gateway")?;
    let gateway = host.pid(GATEWAY)?;
    host.receive(&site.lab.etcd.with_file_name("etcdctl"), "/usr/bin/etcdctl")?;
    host.sh("cd /var/lib/etcd-warden/client; etcdctl --endpoints=https://127.0.0.1:2378 --cacert=etcd-client-ca.crt \
        --cert=etcd-client.crt --key=etcd-client.key member list")?;
    let survives = |what, script| {
        site.step(what);
        let warden = host.pid(WARDEN)?;
        host.sh(script)?;
        host.await_new_pid(WARDEN, warden)?;
        host.await_ready(3)?;
        ensure!(host.pid(MEMBER)? == member, "{what}: the member was restarted");
        ensure!(host.pid(GATEWAY)? == gateway, "{what}: the gateway was restarted");
        Ok(())
    };
    survives("restart the warden", "systemctl restart etcd-warden")?;
    survives("kill the warden", "systemctl kill --signal=KILL etcd-warden")?;
    survives("upgrade the package", "dpkg --force-unsafe-io --no-triggers --install /root/etcd-warden.deb")?;
    host.write("/run/systemd/system/etcd-warden.service.d/short.conf", "[Service]\nWatchdogSec=8s\n")?;
    survives("shorten the watchdog", "systemctl daemon-reload; systemctl restart etcd-warden")?;
    let fed = host.property(WARDEN, "WatchdogTimestampMonotonic")?;
    until("food for the watchdog", || Ok(host.property(WARDEN, "WatchdogTimestampMonotonic")? != fed))?;

    // With the bus frozen only the loop is stuck. A timer beside it would go on feeding the watchdog.
    survives(
        "let the watchdog expire",
        "warden=$(systemctl show --value -p MainPID etcd-warden); bus=$(pgrep -x dbus-daemon); kill -STOP $bus
         timeout 60 tail --sleep-interval=0.1 --pid=$warden -f /dev/null; kill -CONT $bus",
    )?;
    host.await_output("journalctl -u etcd-warden -o cat", "Watchdog timeout")?;
    survives("restore the watchdog", "systemctl revert etcd-warden; systemctl restart etcd-warden")?;

    site.step("restart D-Bus");
    let warden = host.pid(WARDEN)?;
    host.sh("systemctl restart dbus; systemctl stop etcd-member@default")?;
    host.await_new_pid(MEMBER, member)?;
    ensure!(host.pid(WARDEN)? == warden, "the warden did not outlive its bus");
    host.await_ready(3).map(drop)
}

fn kill_the_member(site: &Site, host: &Host) -> Result<()> {
    let name = host.member_name()?;
    let returns = |signal| {
        let member = host.pid(MEMBER)?;
        host.sh(&format!("kill -{signal} {member}"))?;
        host.await_new_pid(MEMBER, member)?;
        site.hosts[0].await_ready(3)
    };
    site.step("kill the member");
    returns("KILL")?;
    host.await_output("journalctl -u etcd-warden -p warning -o cat", "is down: etcd exited")?;
    site.step("kill the member, with no warden");
    host.sh("systemctl stop etcd-warden")?;
    returns("KILL")?;
    returns("TERM")?;
    host.sh("systemctl start etcd-warden")?;
    ensure!(host.member_name()? == name, "the member was replaced");
    Ok(())
}

/// A voter that came back empty under its old ID would have forgotten its votes.
fn wipe_a_member_that_no_warden_has_sealed(site: &Site, host: &Host) -> Result<()> {
    const WIPE: &str =
        "rm -r /var/lib/etcd-warden/data/member; systemctl kill --signal=KILL etcd-member@default";
    site.step("wipe a member");
    host.arm_crash("after-first-start")?;
    let first = host.member_name()?;
    host.sh(&format!("systemctl stop etcd-warden; {WIPE}; systemctl start etcd-warden"))?;
    host.await_property(WARDEN, "SubState", "failed")?;
    site.hosts[0].await_status("a successor", |status| status.ready && !lists(status, &first))?;

    site.step("wipe its successor, whose warden died just after the first start");
    host.sh("test -e /run/etcd-member@default/first-start")?;
    host.sh(WIPE)?;
    host.await_output("journalctl -u etcd-member@default -o cat -n 2", "'exec-condition'")?;
    host.sh("systemctl start etcd-member@default; test ! -e /var/lib/etcd-warden/data/member")?;
    ensure!(host.pid(MEMBER).is_err(), "the wiped member runs");
    host.sh("systemctl revert etcd-warden; systemctl start etcd-warden")?;
    host.await_ready(3).map(drop)
}

fn upgrade(site: &Site) -> Result<()> {
    site.step("try a bad setting, and then upgrade with a memory limit");
    let (admin, newer) = (&site.hosts[0], crate::support::lab("3.6").context("etcd 3.6 is missing")?);
    site.hosts.iter().try_for_each(|host| host.receive(&newer.etcd, "/usr/bin/etcd"))?;
    let apply = |name: &str, value: &str| {
        let file = site.lab.write_spec(|spec| {
            (spec.size, spec.version) = (3, "3.6".parse().ok());
            spec.pod.resources.limits.insert("memory".into(), "1Gi".into());
            spec.pod.etcd_env = vec![variable(name, value)];
        })?;
        admin.receive(&file, "/root/next.json")?;
        admin.await_output("etcd-warden apply -f /root/next.json", "unchanged")
    };
    apply("ETCD_AUTH_TOKEN", "jwt,sign-method=RS256,priv-key=/no/such/key")?;
    admin.await_status("a stop", |status| status.activity.reason == "RolloutStopped")?;
    apply("ETCD_SNAPSHOT_COUNT", "5000")?;
    let is_upgraded = |status: &Status| status.members.iter().all(|it| it.version == Some(newer.version));
    admin.await_status("the upgrade", |status| status.ready && is_upgraded(status))?;
    site.hosts.iter().try_for_each(|host| host.await_property(MEMBER, "MemoryMax", "1073741824"))
}

fn restart_every_manager_with_no_warden(site: &Site) -> Result<()> {
    site.step("remove the package, and stop every host");
    let before = site.hosts[0].await_ready(3)?;
    for (host, how) in site.hosts.iter().zip(["--remove", "--remove", "--purge"]) {
        let member = host.pid(MEMBER)?;
        host.sh(&format!("cp /etc/etcd-warden/warden.env /root; dpkg --no-triggers {how} etcd-warden"))?;
        ensure!(host.pid(MEMBER)? == member && host.pid(WARDEN).is_err(), "{how} must stop the warden alone");
    }
    site.hosts[0].shut_down()?;
    site.hosts[1..].iter().try_for_each(Host::cut_power)?;

    site.step("boot them, the first with no quorum");
    for host in site.hosts.iter().rev() {
        host.boot()?;
        host.sh("test ! -e /usr/bin/etcd-warden")?;
        host.pid(MEMBER)?;
    }
    site.lab.start_writer()?.finish()?.check()?;

    site.step("install the package again");
    for host in &site.hosts {
        let member = host.pid(MEMBER)?;
        host.sh("dpkg --force-unsafe-io --no-triggers --install /root/etcd-warden.deb
                 cp /root/warden.env /etc/etcd-warden; systemctl enable --now etcd-warden")?;
        ensure!(ids(&host.await_ready(3)?) == ids(&before), "a member was replaced");
        ensure!(host.pid(MEMBER)? == member, "a member was restarted");
    }
    Ok(())
}

fn remove_a_member_whose_warden_is_away(site: &Site) -> Result<()> {
    site.step("remove a member whose warden is away");
    let (host, other) = (&site.hosts[2], &site.hosts[0]);
    let name = host.member_name()?;
    host.sh("systemctl stop etcd-warden")?;
    other.sh(&format!("etcd-warden member remove {name}"))?;
    other.await_ready(2)?;
    host.await_property(MEMBER, "SubState", "dead")?;

    site.step("retire it, and reboot");
    host.sh("systemctl start etcd-warden")?;
    host.await_output("ls /var/lib/etcd-warden/data/retired", &name)?;
    host.shut_down()?;
    host.boot()?;
    host.await_ready(2)?;
    host.sh(&format!("test ! -e /etc/systemd/system/{MEMBER}.service; ! pgrep -x etcd"))?;
    ensure!(host.sh("systemctl --failed --no-legend")?.is_empty(), "a unit has failed");
    Ok(())
}

fn rotate_the_leaves_and_the_ca(site: &Site) -> Result<()> {
    let (admin, secrets) = (&site.hosts[0], site.lab.dir().join("secrets"));
    let deliver = |command| {
        site.lab.node(1).command(&["pki", command, "--secrets-dir", &secrets.to_string_lossy()])?;
        site.hosts.iter().try_for_each(|host| host.receive(&secrets, "/etc/etcd-warden/secrets"))
    };
    let pids = || site.hosts.iter().map(|host| host.pid(MEMBER)).collect::<Result<Vec<_>>>();

    site.step("rotate the leaves");
    let old = admin.await_serial(None)?;
    let members = pids()?;
    deliver("rotate")?;
    site.hosts.iter().try_for_each(|host| host.await_serial(Some(&old)).map(drop))?;
    ensure!(pids()? == members, "a member was restarted");

    site.step("rotate the CA");
    deliver("rotate-ca")?;
    for (reason, gate) in [("ClientsTrust", "clients-trust"), ("ClientsReissued", "clients-reissued")] {
        admin.await_status(gate, |status| status.ready && status.activity.reason == reason)?;
        site.lab.restart_clients_on(&admin.file("/var/lib/etcd-warden/client"))?;
        admin.sh(&format!("etcd-warden pki rotate-ca --confirm {gate}"))?;
    }
    admin.await_output("etcd-warden history", "finished the CA rotation")?;
    ensure!(pids()? != members, "no member read the new CA");
    Ok(())
}
