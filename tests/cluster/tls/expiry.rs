//! Certificates and the clock.

use std::fs;

use anyhow::{Result, ensure};
use rcgen::{CertificateParams, KeyPair};

use super::secrets::*;
use crate::harness::*;

/// Every member is started again on certificates that have expired, and then `command` makes new ones.
fn recover_from_expiry(version: &str, command: &str) -> Result<()> {
    on(version, |lab| {
        let nodes @ [first, ..] = nodes::<3>(lab);
        let writer = found(lab, &nodes, 3, |_| {})?;
        let before = first.status()?;
        lab.restart_clients(first)?;
        // Taking turns, the last node might find them expired, and keep its old ones.
        power_off(&nodes)?;
        nodes.iter().try_for_each(|node| fs::remove_file(node.state_dir().join("tls/current")))?;
        pki(lab, "rotate --validity 20s")?;
        nodes.iter().try_for_each(|node| node.start())?;
        for node in nodes {
            await_words(node, &["(peer, server, client) expire", "pki rotate"])?;
        }
        await_words(first, &["(peer, server, client) expired at"])?;
        power_off(&nodes)?;
        start(&nodes)?;
        let status = await_words(first, &["peer.crt expired at"])?;
        ensure!(!status.quorum, "a quorum on expired certificates");

        pki(lab, command)?;
        for node in nodes {
            let status = await_other_leaves(node, serial(&status).as_ref())?;
            ensure!(ids(&status) == ids(&before), "a member was replaced");
            lacks(&words(&status), "expire")?;
        }
        lab.restart_clients(first)?;
        await_writes(&writer)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_cluster_whose_certificates_have_expired_recovers_on_those_of_a_new_ca() -> Result<()> {
    recover_from_expiry("3.5", "rotate-ca")
}

#[test]
fn a_cluster_whose_certificates_have_expired_recovers_on_new_leaves() -> Result<()> {
    ["3.1", "3.6"].iter().try_for_each(|version| recover_from_expiry(version, "rotate"))
}

#[test]
fn a_certificate_from_a_clock_that_is_ahead_is_reported_once_and_used_when_it_is_valid() -> Result<()> {
    on("3.5", |lab| {
        let [node] = nodes(lab);
        let writer = found(lab, &[node], 1, |_| {})?;
        let (old, read) = (serial(&node.status()?), |file| fs::read_to_string(origin(lab).join(file)));
        let ca = issuer(lab)?;
        let mut early = CertificateParams::new([node.address(), "127.0.0.1".into()])?;
        early.not_before = time::OffsetDateTime::now_utc() + time::Duration::seconds(15);
        let certificate = early.signed_by(&KeyPair::from_pem(&read("etcd-peer-tls/peer.key")?)?, &ca)?;
        fs::write(origin(lab).join("etcd-peer-tls/peer.crt"), certificate.pem())?;

        let fault = "peer.crt is not valid until";
        ensure!(serial(&await_words(node, &[fault, "clock"])?) == old, "it is in use too early");
        let status = await_other_leaves(node, old.as_ref())?;
        ensure!(status.observed_at.as_second() >= early.not_before.unix_timestamp(), "it was used too early");
        ensure!(node.log().matches(fault).count() == 1, "it is not logged exactly once");
        writer.finish()?.check()
    })
}
