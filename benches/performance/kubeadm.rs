//! What the clients of a kubeadm cluster see of each act, by the wardens and by hand.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_warden::lab::{until, until_ok};

use crate::host::Host;
use crate::masters::{self, CURRENT, await_api_server, kubectl, patch_spec};
use crate::report::Target::{Under, Zero};
use crate::report::{Row, Table};
use crate::site::Site;
use crate::support::traffic::Tally;

const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; etcdctl --cacert ca.crt --cert peer.crt --key peer.key";
const LEAVES: &str = "etcd-server etcd-peer etcd-healthcheck-client";
const SETTING: &str = r#"{"pod": {"etcdEnv": [{"name": "ETCD_SNAPSHOT_COUNT", "value": "9000"},
    {"name": "ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL", "value": "5s"}]}}"#;
const SETTING_BY_HAND: &str = "s/snapshot-count=10000/snapshot-count=9999/";
/// What an act leaves behind is watched for this long, in which gateways return to their local members.
const MARGIN: Duration = Duration::from_secs(13);

pub fn judge(
    site: &Site,
    what: &str,
    hosts: &[Host],
    act: impl FnOnce() -> Result<()>,
) -> Result<Vec<Tally>> {
    masters::judge(site, what, hosts, || act().map(|()| std::thread::sleep(MARGIN)))
}

/// The rows of one act: its failed requests, its slowest, and its relists.
pub fn rows(name: &str, bound: f64, by_hand: Option<Vec<Tally>>, by_wardens: Vec<Tally>) -> [Row; 3] {
    let row = |what: &str, unit, target, figure: fn(&[Tally]) -> f64| {
        let mut row = Row::new(&format!("{name}: {what}"), unit, target);
        row.floor.extend(by_hand.as_deref().map(figure));
        row.wardens.push(figure(&by_wardens));
        row
    };
    [
        row("failed requests", "", Zero, |all| all.iter().map(|it| it.failures.len() as f64).sum()),
        row("the slowest", "s", Under(bound), |all| {
            all.iter().map(|it| it.slowest.as_secs_f64()).fold(0.0, f64::max)
        }),
        row("relists", "", Zero, |all| all.iter().map(|it| it.relists as f64).sum()),
    ]
}

pub fn measure_three(site: &Site, hosts @ [first, _, third]: &[Host; 3]) -> Result<Table> {
    let (next, others) = (crate::lab("3.7")?, &hosts[..2]);
    masters::prepare(site, CURRENT)?;
    masters::import_image(site, &next.etcd, &format!("etcd:{}-0", next.version), &[])?;
    first.receive(&site.lab.etcd.with_file_name("etcdctl"), "/usr/bin/etcdctl")?;
    masters::init(site, first)?;
    hosts[1..].iter().try_for_each(|host| masters::join(site, host))?;
    await_mirror_pods(hosts)?;

    let renew =
        |host: &Host| host.sh(&format!("for name in {LEAVES}; do kubeadm certs renew $name; done")).map(drop);
    let leaves = judge(site, "renew by kubeadm", hosts, || hosts.iter().try_for_each(renew))?;
    let defrag = judge(site, "defragment by hand", hosts, || {
        first.sh(&format!("{ETCDCTL} defrag --cluster")).map(drop)
    })?;
    // On one node each. Its reset then undoes both edits.
    let setting = judge(site, "a setting by hand", hosts, || edit_manifest(third, SETTING_BY_HAND))?;
    restart_api_server(third)?;
    let image = format!("s/etcd:{}-0/etcd:{}-0/", site.lab.version, next.version);
    let upgrade = judge(site, "an upgrade by hand", hosts, || edit_manifest(third, &image))?;
    restart_api_server(third)?;
    let replace = judge(site, "replace by kubeadm", others, || {
        masters::reset(site, third).and_then(|()| masters::join(site, third))
    })?;
    let reboot = judge(site, "reboot by hand", others, || power_cycle(third))?;

    masters::install_wardens(first)?;
    let mut table = vec![];
    let mut measure = |name, bound, hosts: &[Host], by_hand, act: &dyn Fn() -> Result<()>| {
        table.extend(rows(name, bound, by_hand, judge(site, name, hosts, act)?));
        anyhow::Ok(())
    };
    measure("adopt all three", 2.0, hosts, None, &|| hosts.iter().try_for_each(masters::adopt))?;
    measure("roll out a setting", 1.0, hosts, Some(setting), &|| patch_spec(hosts, SETTING))?;
    let version = format!(r#"{{"version": "{}"}}"#, next.version);
    measure("upgrade etcd", 1.0, hosts, Some(upgrade), &|| patch_spec(hosts, &version))?;
    let renew = |host| masters::renew_certificates(host, LEAVES);
    measure("rotate the leaves", 1.0, hosts, Some(leaves), &|| hosts.iter().try_for_each(renew))?;
    measure("defragment", 1.0, hosts, Some(defrag), &|| first.sh("etcd-warden defrag").map(drop))?;
    measure("replace a member", 1.0, others, Some(replace), &|| {
        first.sh(&format!("etcd-warden member replace {} --wait", third.member_name()?))?;
        masters::await_ready(hosts, 3)
    })?;
    measure("drain and reboot a node", 1.0, others, Some(reboot), &|| {
        third.sh("etcd-warden drain")?;
        power_cycle(third)?;
        third.await_status("its warden", |status| status.quorum)?;
        third.sh("etcd-warden undrain")?;
        masters::await_ready(hosts, 3)
    })?;
    measure("release all three", 2.0, hosts, None, &|| hosts.iter().try_for_each(release))?;
    Ok(Table::new(site.lab.version, 1, table))
}

pub fn measure_one(site: &Site, hosts @ [only]: &[Host; 1]) -> Result<Table> {
    masters::prepare(site, CURRENT)?;
    masters::init(site, only)?;
    await_mirror_pods(hosts)?;
    let away = |name: &str, act: &dyn Fn() -> Result<()>| {
        let tally = judge(site, name, hosts, act)?.pop().context("there is no client")?;
        anyhow::Ok(tally.longest_gap.as_secs_f64())
    };
    let by_hand = away("a setting by hand", &|| edit_manifest(only, SETTING_BY_HAND))?;
    restart_api_server(only)?;
    masters::install_wardens(only)?;
    let acts: [(&str, &dyn Fn() -> Result<()>); 3] = [
        ("adopt", &|| masters::adopt(only)),
        ("a rollout", &|| patch_spec(hosts, SETTING)),
        ("release", &|| release(only)),
    ];
    let row = |(name, act)| {
        let mut row = Row::new(&format!("{name}: the API is away"), "s", Under(10.0));
        (row.floor, row.wardens) = (vec![by_hand], vec![away(name, act)?]);
        Ok(row)
    };
    Ok(Table::new(site.lab.version, 1, acts.into_iter().map(row).collect::<Result<_>>()?))
}

/// kubeadm restarts the kubelet as it ends, and one that is starting treats its pods differently.
fn await_mirror_pods(hosts: &[Host]) -> Result<()> {
    let ready = |host: &Host| kubectl(host, &format!("wait --for=condition=Ready pod/etcd-{}", host.name));
    hosts.iter().try_for_each(|host| until_ok("etcd's mirror pod", || ready(host)).map(drop))
}

/// Edits kubeadm's manifest, and waits for the new member.
fn edit_manifest(host: &Host, script: &str) -> Result<()> {
    let old = host.sh("pgrep -x etcd")?;
    host.sh(&format!(
        "cd /etc/kubernetes; sed '{script}' manifests/etcd.yaml >etcd.yaml; mv etcd.yaml manifests"
    ))?;
    until("a new member", || Ok(host.sh("pgrep -x etcd")?.lines().all(|pid| pid != old)))
}

/// After an outage its connections would take minutes to redial.
fn restart_api_server(host: &Host) -> Result<()> {
    host.sh("pkill -KILL -x kube-apiserver || true")?;
    await_api_server(host)
}

/// Stops the member as a shutdown does, and the rest at once.
fn power_cycle(host: &Host) -> Result<()> {
    host.sh("systemctl stop kubelet; pkill -KILL -x kube-apiserver; pkill -x etcd")?;
    until("the member to stop", || Ok(host.sh("pgrep -x etcd").is_err()))?;
    host.cut_power()?;
    host.boot()?;
    await_api_server(host)
}

fn release(host: &Host) -> Result<()> {
    host.sh("etcd-warden release")?;
    until("the gateway to exit", || Ok(host.sh("pgrep -x etcd-gateway").is_err()))
}
