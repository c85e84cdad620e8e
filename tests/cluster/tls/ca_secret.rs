//! `TLS.caSecret`: each warden issues its own node's certificates.

use std::fs;

use super::secrets::*;
use crate::harness::*;
use crate::support::api_server::ApiServer;

fn from_the_ca() -> Option<Tls> {
    Some(Tls::CaSecret("etcd-ca".into()))
}

#[test]
fn a_warden_renews_at_two_thirds_and_not_because_it_restarts() -> Result<()> {
    on_cluster("3.5", |lab, [node], _| {
        let (member, first) = (node.member_pid()?, serial(&node.status()?));
        lab.restart_clients(node)?;
        pki(lab, "rotate --validity 36s")?;
        let short = await_other_leaves(node, first.as_ref())?;
        lab.write_spec(|spec| (spec.size, spec.tls) = (1, from_the_ca()))?;

        let renewed = await_other_leaves(node, serial(&short).as_ref())?;
        let end = |status: &Status| {
            status.tls.as_ref().map(|tls| tls.certificates[0].not_after).unwrap_or_default()
        };
        let left = end(&short).duration_since(renewed.observed_at).as_secs();
        ensure!(left <= 14 && end(&renewed) > end(&short), "renewed with {left} s left");

        node.kill()?;
        node.start()?;
        let again = node.await_ready(1)?;
        ensure!(serial(&again) == serial(&renewed) && again.warnings.is_empty(), "{again:?}");
        ensure!(node.member_pid()? == member, "the member was restarted");
        Ok(())
    })
}

#[test]
fn nodes_that_are_reimaged_or_off_while_the_ca_changes_find_their_way_back() -> Result<()> {
    on_nodes("3.7", |lab, nodes @ [first, second, third, spare]| {
        let writer = found(lab, &nodes, 3, |spec| spec.tls = from_the_ca())?;
        ensure!(served(lab, first)? != served(lab, second)?, "two nodes share their leaves");
        lab.restart_clients(first)?;
        power_off(&[spare])?;
        pki(lab, "rotate-ca")?;

        let lost = member_on(&await_gate(first, "ClientsTrust")?, third)?.id;
        reimage(third)?;
        third.start()?;
        await_replacement(first, lost, 3)?;
        lab.restart_clients(first)?;

        power_off(&[second])?;
        confirm(first, "clients-trust")?;
        await_words(first, &["changing the CA", "no warden reports on it"])?;
        second.start()?;
        await_gate(first, "ClientsReissued")?;
        lab.restart_clients(first)?;
        confirm(first, "clients-reissued")?;
        await_end_of_rotation(first)?;

        spare.start()?;
        first.command(&["scale", "4", "--allow-pending"])?;
        spare.await_ready(4)?;
        writer.finish()?.check()
    })
}

/// The API server runs on an etcd of its own, so that there is one before the cluster is founded.
#[test]
fn a_secret_object_gives_the_ca_and_then_another() -> Result<()> {
    on_nodes("3.6", |lab, [node, other]| {
        let Some(mut api) = ApiServer::beside(lab)? else { return Ok(()) };
        give_each_its_own(lab, &[other])?;
        drop(found(lab, &[other], 1, |_| {})?);
        api.restart(&[lab.client_url(other)], &exported_by(other))?;

        let put_ca = || {
            let file = |name| fs::read_to_string(origin(lab).join("etcd-ca").join(name));
            let data = serde_json::json!({ "ca.crt": file("ca.crt")?, "ca.key": file("ca.key")? });
            api.apply(&format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{name: etcd-ca}}, stringData: {data}}}"
            ))
        };
        api.apply(include_str!("../../../manifests/base/crd.yaml"))?;
        api.apply("apiVersion: v1\nkind: Node\nmetadata: {name: master-1}")?;
        let resource = "apiVersion: etcd.database.coreos.com/v1beta2\nkind: EtcdCluster\nmetadata: {name: events}\n\
                        spec: {size: 1, TLS: {caSecret: etcd-ca}}";
        until_ok("the CRD", || api.apply(resource))?;
        let unset = ["ETCD_WARDEN_SPEC", "ETCD_WARDEN_SECRETS_DIR", "ETCD_WARDEN_TAINT"];
        node.setup().env.extend(unset.map(|name| (name.into(), String::new())));
        let kubeconfig = api.kubeconfig().display().to_string();
        node.set_flags(&["--kube", "default/events", "--allow-founding", "--kubeconfig", &kubeconfig]);
        node.start()?;
        await_words(node, &["the secret etcd-ca does not exist"])?;
        put_ca()?;
        let founded = node.await_ready(1)?;
        let writer = lab.start_writer_at(vec![lab.client_url(node)])?;
        await_writes(&writer)?;

        lab.restart_clients(node)?;
        pki(lab, "rotate-ca")?;
        put_ca()?;
        await_gate(node, "ClientsTrust")?;
        drop(api);
        pass_both_gates(lab, node)?;
        await_other_leaves(node, serial(&founded).as_ref())?;
        await_writes(&writer)?;
        writer.finish()?.check()
    })
}
