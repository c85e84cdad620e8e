//! One host: instances, confinement, awkward text, a user's manager, and managers that cannot be used.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::host::{Host, MEMBER, WARDEN};
use crate::site::{Site, on_hosts};

const AWKWARD_VALUE: &str = "100% %n $HOME ${PATH} $$ \"a\" 'b' \\n \\ ; é\n[Service]\nUser=root\\";
const AWKWARD_DIR: &str = "/srv/closed: \"50%n\" \\ $HOME/it's ${x}; é";
const EVENTS: &str = "etcd-member@events";
const UNITS: [&str; 4] = [WARDEN, "etcd-warden@events", MEMBER, EVENTS];

#[test]
fn two_confined_clusters_share_a_host() -> Result<()> {
    on_hosts("3.5", |site, [host]| {
        found_two(site, host)?;
        check_confinement(site, host)?;
        check_awkward_text(site, host)?;
        check_exit_reason(site, host)
    })
}

fn found_two(site: &Site, host: &Host) -> Result<()> {
    site.step("found two clusters");
    host.write("/etc/etcd-warden/cluster.yaml", "size: 1\n")?;
    let pod = json!({
        "etcdEnv": [{"name": "ETCDCTL_NOTE", "value": AWKWARD_VALUE}],
        "resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": "1500m", "memory": "1Gi"}},
    });
    host.write("/etc/etcd-warden@events/cluster.yaml", &json!({"size": 1, "pod": pod}).to_string())?;
    let data_dir = AWKWARD_DIR.replace('\\', r"\\").replace('"', "\\\"");
    let settings = format!(
        "ETCD_WARDEN_CLIENT_PORT=2479\nETCD_WARDEN_PEER_PORT=2480\nETCD_WARDEN_METRICS_PORT=2481\n\
         ETCD_WARDEN_WARDEN_PORT=2490\nETCD_WARDEN_DATA_DIR=\"{data_dir}\"\nETCD_WARDEN_ETCD_DIR='/opt/5%n $x'\n"
    );
    host.write("/etc/etcd-warden@events/warden.env", &settings)?;
    host.sh("mkdir -m 700 '/opt/5%n $x'; cp /usr/local/bin/etcd '/opt/5%n $x'")?;
    host.sh("systemctl enable --now etcd-warden etcd-warden@events")?;
    host.await_property(WARDEN, "StatusText", "no cluster")?;
    for instance in ["", "@events"] {
        host.sh(&format!(
            "export ETCD_WARDEN_STATE_DIR=/var/lib/etcd-warden{instance}
                          etcd-warden init; etcd-warden wait --for ready --timeout 2m"
        ))?;
    }
    host.refuses("etcd-warden drain --timeout 1s", "stop kube-etcd-0000")?;

    site.step("an upgrade restarts both wardens and neither member");
    let pids = || UNITS.iter().map(|unit| host.pid(unit)).collect::<Result<Vec<_>>>();
    let before = pids()?;
    host.sh("dpkg --force-unsafe-io --no-triggers --install /root/etcd-warden.deb")?;
    let kept: Vec<_> = before.into_iter().zip(pids()?).map(|(before, after)| before == after).collect();
    ensure!(kept == [false, false, true, true], "processes kept: {kept:?}");
    Ok(())
}

fn check_confinement(site: &Site, host: &Host) -> Result<()> {
    site.step("confinement");
    for unit in UNITS {
        let report = host.sh(&format!("systemd-analyze security --threshold=25 {unit}.service"))?;
        println!("{}", report.lines().last().unwrap_or_default());
        let complaints = host.sh(&format!("systemd-analyze verify --man=no {unit}.service 2>&1"))?;
        ensure!(complaints.is_empty(), "{complaints}");
    }
    let member = host.pid(MEMBER)?;
    ensure!(host.sh(&format!("ps -o user:20= -p {member}"))? == "etcd-member");
    ensure!(host.sh("stat -c '%a %U' /var/lib/etcd-warden")? == "700 root");
    ensure!(host.sh(&format!("ls /proc/{member}/root/var/lib/etcd-warden"))? == "data");
    for (name, value) in
        [("MemoryMax", "1073741824"), ("CPUQuotaPerSecUSec", "1.500000s"), ("CPUWeight", "25")]
    {
        ensure!(host.property(EVENTS, name)? == value, "{name} is {}", host.property(EVENTS, name)?);
    }
    // A slice that asks for nothing would leave the member no weight and no protected memory.
    let group = host.property(EVENTS, "ControlGroup")?;
    ensure!(group == "/etcd-member@events.service", "it runs in {group}");
    let log = host.sh("journalctl -t etcd-warden -p info..info -o cat")?;
    let is_bare = log.lines().any(|line| line.starts_with("founding a cluster"));
    ensure!(is_bare, "the log has a time stamp or a level of its own: {log}");
    Ok(())
}

fn check_awkward_text(site: &Site, host: &Host) -> Result<()> {
    site.step("text stays text, also after a reboot with no warden");
    host.sh("systemctl disable etcd-warden@events")?;
    host.shut_down()?;
    host.boot()?;
    let member = host.pid(EVENTS)?;
    for (file, wanted) in [
        ("environ", format!("ETCDCTL_NOTE={AWKWARD_VALUE}")),
        ("cmdline", format!("--data-dir={AWKWARD_DIR}")),
    ] {
        let words = host.sh(&format!("cat /proc/{member}/{file}"))?;
        ensure!(words.split('\0').any(|word| word == wanted), "{wanted:?} is not in {words:?}");
    }
    host.await_output("journalctl -b -u etcd-member@events -o cat", "ready to serve client requests")
}

fn check_exit_reason(site: &Site, host: &Host) -> Result<()> {
    site.step("why a member exits is read from the journal");
    host.await_ready(1)?;
    let fatal = "[Service]\nEnvironment=ETCD_ELECTION_TIMEOUT=1\n";
    host.write("/run/systemd/system/etcd-member@.service.d/bad.conf", fatal)?;
    host.sh("systemctl daemon-reload; systemctl restart etcd-member@default")?;
    host.await_output("journalctl -b -u etcd-warden -p warning -o cat", "--election-timeout")?;

    site.step("a member that keeps failing still gets its new settings");
    host.await_output("journalctl -b -u etcd-member@default -o cat | grep ^Started | sed -n 8p", "Started")?;
    host.sh("mv /usr/local/bin/etcd /usr/local/sbin
             rm -r /run/systemd/system/etcd-member@.service.d; systemctl daemon-reload")?;
    host.await_ready(1).map(drop)
}

const USER_MANAGER: &str = "\
[Service]
Type=notify
User=alice
Delegate=yes
KillMode=mixed
RuntimeDirectory=alice
Environment=XDG_RUNTIME_DIR=/run/alice
ExecStart=/usr/lib/systemd/systemd --user
";

fn as_alice(script: &str) -> String {
    format!(
        "setpriv --reuid=alice --regid=alice --init-groups env HOME=/home/alice XDG_RUNTIME_DIR=/run/alice sh -ec 'cd; {script}'"
    )
}

#[test]
fn a_user_manager_runs_the_member_too() -> Result<()> {
    on_hosts("3.6", |_, [host]| {
        let run = "etcd-warden run --runtime systemd --state-dir state --spec /srv/cluster.yaml";
        host.write("/srv/cluster.yaml", "size: 1\n")?;
        host.write("/etc/systemd/system/alice.service", USER_MANAGER)?;
        host.sh("useradd --create-home --user-group alice")?;
        host.refuses(&as_alice(run), "cannot reach this user's systemd over D-Bus")?;

        host.sh("systemctl start alice")?;
        host.sh(&as_alice(&format!("systemd-run --user --unit=warden --same-dir -p Type=notify {run}")))?;
        host.sh(&as_alice(
            "etcd-warden init --state-dir state; etcd-warden wait --for ready --state-dir state",
        ))?;
        let member = host.sh("pgrep -u alice -x etcd")?;
        host.sh(&as_alice("systemctl --user stop warden"))?;
        ensure!(host.sh("pgrep -u alice -x etcd")? == member, "the member ended with its warden");

        host.sh("systemctl stop alice; ! pgrep -x etcd")?;
        host.sh("systemctl start alice")?;
        host.await_output("ps -o comm= -u alice", "etcd")?;
        host.sh(&as_alice(&format!("systemd-run --user --unit=warden --same-dir -p Type=notify {run}")))?;
        host.sh(&as_alice("etcd-warden wait --for ready --state-dir state")).map(drop)
    })
}

const DENIAL: &str = r#"<busconfig><policy context="mandatory">
  <deny send_destination="org.freedesktop.systemd1"/>
</policy></busconfig>"#;

#[test]
fn a_manager_that_cannot_be_used_is_explained() -> Result<()> {
    on_hosts("3.5", |site, [host]| {
        let run = "timeout 60 etcd-warden run --runtime systemd --spec /etc/etcd-warden/cluster.yaml";
        host.write("/etc/etcd-warden/cluster.yaml", "size: 1\n")?;
        // The test's own namespace has no systemd.
        site.lab.write_spec(|_| ())?;
        let ran =
            site.lab.node(1).run_command().args(["--runtime=systemd", "--address=127.0.0.1"]).output()?;
        let said = String::from_utf8(ran.stderr).context("not text")?;
        ensure!(ran.status.code() == Some(1) && said.contains("this host does not run systemd"), "{said}");
        host.refuses(&format!("{run} --state-dir '/srv/a\nb'"), "no control character")?;

        host.sh("userdel etcd-member; systemctl start etcd-warden")?;
        host.refuses("etcd-warden init", "there is no user etcd-member")?;
        host.sh("systemd-sysusers etcd-warden.conf; systemctl mask etcd-member@default")?;
        host.refuses("etcd-warden init", "is masked")?;

        host.write("/etc/dbus-1/system.d/denial.conf", DENIAL)?;
        host.sh("systemctl stop etcd-warden; systemctl restart dbus")?;
        host.refuses(run, "D-Bus refuses the warden access to the system's systemd")?;
        host.sh("systemctl stop dbus.socket dbus")?;
        host.refuses(run, "cannot reach the system's systemd over D-Bus")
    })
}
