//! A kubeadm cluster of three control-plane nodes is adopted, and neither its clients nor kubeadm notice.

use anyhow::{Result, ensure};
use etcd_warden::lab::{ids, until};

use crate::host::Host;
use crate::masters::{self, CURRENT, PREVIOUS, await_ready, kubectl, unnoticed};
use crate::site::{has, is_isolated, on_hosts};
use crate::support;

fn can_run(release: &str) -> bool {
    is_isolated()
        || (support::tool(&format!("{release}/kubeadm")).is_some() && has(&["containerd", "runc", "buildah"]))
}

fn processes(hosts: &[Host], name: &str) -> Result<Vec<String>> {
    hosts.iter().map(|host| host.sh(&format!("pgrep -x {name}"))).collect()
}

#[test]
fn three_masters_are_adopted_maintained_and_released_under_their_api_servers() -> Result<()> {
    if !can_run(CURRENT) {
        return Ok(());
    }
    on_hosts("3.6", |site, hosts @ [first, second, third]| {
        masters::prepare(site, CURRENT)?;
        masters::init(site, first)?;
        masters::join(site, second)?;
        masters::install_wardens(first)?;
        unnoticed(site, "adopt one of two", &hosts[..2], || masters::adopt(first))?;
        kubectl(first, "scale etcd kube-etcd --replicas=3")?;
        masters::join(site, third)?;
        masters::await_api_server(third)?;
        let api_servers = processes(hosts, "kube-apiserver")?;
        unnoticed(site, "adopt the rest", hosts, || hosts[1..].iter().try_for_each(masters::adopt))?;
        await_ready(hosts, 3)?;

        unnoticed(site, "roll out", hosts, || {
            masters::patch_spec(hosts, r#"{"pod": {"labels": {"rolled": "out"}}}"#)
        })?;
        until("the new pods", || Ok(kubectl(first, "get pods -l rolled=out -o name")?.lines().count() == 3))?;
        applying_the_resource_again_changes_nothing(first)?;
        unnoticed(site, "defragment", hosts, || first.sh("etcd-warden defrag").map(drop))?;

        unnoticed(site, "release", hosts, || {
            hosts.iter().try_for_each(|host| host.sh("etcd-warden release").map(drop))?;
            until("the gateways to exit", || {
                Ok(hosts.iter().all(|host| host.sh("pgrep -x etcd-gateway").is_err()))
            })
        })?;
        ensure!(processes(hosts, "kube-apiserver")? == api_servers, "an API server was restarted");
        hosts.iter().try_for_each(|host| host.sh("! ls /etc/kubernetes/manifests/etcd-warden-*").map(drop))
    })
}

/// As a GitOps tool does at each sync.
fn applying_the_resource_again_changes_nothing(host: &Host) -> Result<()> {
    let generation = || kubectl(host, "get etcd kube-etcd -o jsonpath={.metadata.generation}");
    let (before, spec) = (generation()?, kubectl(host, "get etcd kube-etcd -o jsonpath={.spec}")?);
    let head = "apiVersion: etcd.database.coreos.com/v1beta2\nkind: EtcdCluster\nmetadata: {name: kube-etcd}";
    host.write("/root/resource.yaml", &format!("{head}\nspec: {spec}\n"))?;
    kubectl(host, "apply --server-side --field-manager=gitops -f /root/resource.yaml")?;
    ensure!(generation()? == before, "it is a new generation");
    Ok(())
}

#[test]
#[ignore = "it keeps two cores busy for twelve minutes; scripts/masters runs it"]
fn kubeadm_upgrades_renews_resets_and_joins_a_half_adopted_cluster() -> Result<()> {
    if !can_run(PREVIOUS) {
        return Ok(());
    }
    on_hosts("3.6", |site, hosts @ [first, second, third]| {
        masters::prepare(site, PREVIOUS)?;
        masters::init(site, first)?;
        masters::join_whole(site, second)?;
        masters::join_whole(site, third)?;
        masters::install_wardens(first)?;
        site.step("adopt two of three");
        [first, third].into_iter().try_for_each(masters::adopt)?;

        site.step("kubeadm upgrade");
        masters::install(site, CURRENT)?;
        let (members, version) =
            ([first, third].map(|host| host.sh("pgrep -x etcd").ok()), masters::version(first)?);
        first.sh(&format!("kubeadm upgrade apply {version} --yes --skip-phases preflight,addon"))?;
        for host in [second, third] {
            site.step(&format!("kubeadm upgrade node, on {}", host.name));
            host.sh("kubeadm upgrade node --skip-phases preflight,addon")?;
        }
        for host in hosts {
            host.sh(&format!(
                "grep -q kube-apiserver:{version} /etc/kubernetes/manifests/kube-apiserver.yaml"
            ))?;
        }
        site.step("kubeadm certs renew");
        masters::renew_certificates(third, "all")?;
        ensure!(
            [first, third].map(|host| host.sh("pgrep -x etcd").ok()) == members,
            "a member was restarted"
        );

        let old = ids(&first.await_ready(3)?);
        masters::reset(site, third)?;
        let left =
            ids(&first.await_status("two members", |status| status.quorum && status.members.len() == 2)?);
        ensure!(left.is_subset(&old), "the node got a new member while it was reset");
        // Its Node stays, so its warden's pod starts before kubeadm has added a member.
        masters::join(site, third)?;
        let joined = ids(&first.await_status("three members", |status| status.members.len() == 3)?);
        [third, second].into_iter().try_for_each(masters::adopt)?;
        await_ready(hosts, 3)?;
        ensure!(ids(&first.status()?) == joined, "a member that kubeadm joined was replaced");

        unnoticed(site, "scale down and up", hosts, || {
            [2, 3].into_iter().try_for_each(|size| {
                kubectl(first, &format!("scale etcd kube-etcd --replicas={size}"))?;
                await_ready(hosts, size)
            })
        })?;

        site.step("the new kubelet");
        let ours = || first.sh("pgrep -x etcd; pgrep -x etcd-gateway");
        let (before, api_server) = (ours()?, first.sh("pgrep -x kube-apiserver")?);
        first.sh("systemctl restart kubelet")?;
        until("it to replace kubeadm's pods", || Ok(first.sh("pgrep -x kube-apiserver")? != api_server))?;
        masters::await_api_server(first)?;
        ensure!(ours()? == before, "it has restarted the member or the gateway");
        Ok(())
    })
}
