//! Certificates and the clock.

use std::fs;

use rcgen::{CertificateParams, KeyPair};
use test_case::test_case;

use super::secrets::*;
use crate::harness::*;

/// Every member is started again on certificates that have expired, and then `command` makes new ones.
#[test_case("3.5", "rotate-ca")]
#[test_case("3.1", "rotate")]
#[test_case("3.6", "rotate")]
fn a_cluster_whose_certificates_have_expired_recovers(version: &str, command: &str) -> Result<()> {
    on_cluster(version, |lab, nodes @ [first, _, _], writer| {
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
        await_writes(writer)
    })
}

#[test]
fn a_certificate_from_a_clock_that_is_ahead_is_reported_once_and_used_when_it_is_valid() -> Result<()> {
    on_cluster("3.5", |lab, [node], _| {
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
        Ok(())
    })
}
