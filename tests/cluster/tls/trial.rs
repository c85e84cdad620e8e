//! Leaves that etcd or its settings cannot use, and secrets that reach only some nodes.

use std::fs;

use rcgen::{CertificateParams, CertificateRevocationListParams, KeyIdMethod, KeyPair, RevokedCertParams};

use super::secrets::*;
use crate::harness::*;

/// With rcgen's own common name.
fn write_peer_certificate(lab: &Lab, nodes: &[&Node], key: &KeyPair) -> Result<()> {
    let folder = origin(lab).join("etcd-peer-tls");
    let hosts: Vec<_> = nodes.iter().map(|node| node.address()).chain(["127.0.0.1".into()]).collect();
    fs::write(folder.join("peer.crt"), CertificateParams::new(hosts)?.signed_by(key, &issuer(lab)?)?.pem())?;
    Ok(fs::write(folder.join("peer.key"), key.serialize_pem())?)
}

/// Go has Ed25519 from 1.13, which is newer than what built these versions of etcd.
pub fn offer_a_key_that_etcd_cannot_read(lab: &Lab, nodes: &[&Node]) -> Result<()> {
    let old = newest_leaves(lab)?;
    write_peer_certificate(lab, nodes, &KeyPair::generate_for(&rcgen::PKCS_ED25519)?)?;
    nodes.iter().try_for_each(|node| deliver(lab, node))?;

    for node in nodes {
        let status = await_words(node, &["went back to its former certificates", "correct the secrets"])?;
        ensure!(!status.ready, "it is ready on certificates that were to be replaced");
    }
    nodes.iter().try_for_each(|node| until("the old leaves", || Ok(served(lab, node)? == old)))
}

#[test]
fn leaves_that_a_member_cannot_serve_are_put_back() -> Result<()> {
    on_nodes::<3>("3.3", |lab, nodes| {
        give_each_its_own(lab, &nodes)?;
        let writer = found(lab, &nodes, 3, |_| {})?;
        let (members, old) = (pids(&nodes)?, serial(&nodes[0].status()?));
        offer_a_key_that_etcd_cannot_read(lab, &nodes)?;

        pki(lab, "rotate")?;
        nodes.iter().try_for_each(|node| deliver(lab, node))?;
        nodes.iter().try_for_each(|node| await_other_leaves(node, old.as_ref()).map(drop))?;
        ensure!(pids(&nodes)? == members, "a member was restarted");
        writer.finish()?.check()
    })
}

#[test]
fn settings_and_certificates_must_suit_each_other_whichever_changes() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let allowed = variable("ETCD_PEER_CERT_ALLOWED_CN", "etcd-peer");
        let writer = found(lab, &[node], 1, |spec| spec.pod.etcd_env = vec![allowed])?;
        let (member, old) = (node.member_pid()?, served(lab, node)?);

        let [absent, list] = ["absent.crl", "list.crl"].map(|name| path_in(lab, name));
        fs::write(&list, revoking(lab, &serial(&node.status()?).context("no serial")?)?)?;
        let refuses = |env: &[(&str, &str)], fault: &str| {
            let env: Vec<_> = env.iter().map(|(name, value)| variable(name, value)).collect();
            let file = edited_spec(lab, |spec| spec["pod"]["etcdEnv"] = serde_json::json!(env))?;
            until_ok(fault, || expect(node, &format!("apply -f {file}"), 1, &[fault, "fix:"]))
        };
        let tls_1_2 = ("ETCD_TLS_MAX_VERSION", "TLS1.2");
        let only_rsa = ("ETCD_CIPHER_SUITES", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256");
        refuses(&[tls_1_2, only_rsa], "server certificate on master-1 needs an ECDHE_ECDSA")?;
        refuses(&[("ETCD_PEER_CERT_ALLOWED_CN", "other")], "has the common name")?;
        let other_host = ("ETCD_CLIENT_CERT_ALLOWED_HOSTNAME", "other");
        refuses(&[other_host], "client certificate on master-1 names no host")?;
        refuses(&[("ETCD_PEER_CRL_FILE", &absent)], "absent.crl cannot be read")?;
        refuses(&[("ETCD_PEER_CRL_FILE", &list)], "is revoked in")?;

        let key = KeyPair::from_pem(&fs::read_to_string(origin(lab).join("etcd-peer-tls/peer.key"))?)?;
        write_peer_certificate(lab, &[node], &key)?;
        await_words(node, &["peer.crt has the common name", "ETCD_PEER_CERT_ALLOWED_CN"])?;
        ensure!((node.member_pid()?, served(lab, node)?) == (member, old), "the member was disturbed");
        writer.finish()?.check()
    })
}

/// The path of a revocation list that passes the wardens' check, and on which etcd fails every handshake.
pub fn damaged_revocation_list(lab: &Lab) -> Result<String> {
    const ECDSA_WITH_SHA256: [u8; 8] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
    let (mut list, path) = (revoking(lab, "1")?, lab.dir().join("damaged.crl"));
    // etcd 3.6 minds that its two algorithms differ, and 3.5 the byte after its end.
    let outer = list.windows(8).rposition(|oid| oid == ECDSA_WITH_SHA256).context("no algorithm")?;
    list[outer + 7] += 1;
    list.push(0);
    fs::write(&path, list)?;
    Ok(path.display().to_string())
}

fn revoking(lab: &Lab, serial: &str) -> Result<Vec<u8>> {
    let now = time::OffsetDateTime::now_utc();
    let revoked = RevokedCertParams {
        serial_number: u128::from_str_radix(serial, 16)?.to_be_bytes().to_vec().into(),
        revocation_time: now,
        reason_code: None,
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update: now,
        next_update: now + time::Duration::DAY,
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    Ok(list.signed_by(&issuer(lab)?)?.der().to_vec())
}
