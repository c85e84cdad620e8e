//! The warden port: probes for anybody, and the status only for a client with a certificate.

use std::io::{Read, Write};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::harness::*;

const WARDEN_PORT: u16 = 22390;

fn request(node: &Node, config: &ClientConfig, line: &str, body: &str) -> Result<String> {
    let mut stream = connect_tls(config.clone(), &node.address(), WARDEN_PORT)?;
    write!(stream, "{line} HTTP/1.1\r\nhost: warden\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

#[test]
fn probes_are_open_status_takes_a_certificate_and_livez_needs_no_quorum() -> Result<()> {
    on_nodes("3.5", |lab, [first, spare]| {
        let writer = found(lab, &[first, spare], 1, |_| {})?;
        spare.await_ready(1)?;
        let known = lab.secrets()?.context("no TLS")?.operator.client_config()?;
        let mut roots = RootCertStore::empty();
        let ca = lab.dir().join("secrets/etcd-client-tls/etcd-client-ca.crt");
        roots.add(CertificateDer::from_pem_file(ca)?)?;
        let trusting = ClientConfig::builder_with_provider(known.crypto_provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let anonymous = trusting.clone().with_no_client_auth();
        let answers = |config, line, parts: &[&str]| in_order(&request(spare, config, line, "")?, parts);

        answers(&anonymous, "GET /livez", &["200 OK"])?;
        answers(&anonymous, "GET /readyz", &["200 OK"])?;
        answers(&anonymous, "GET /metrics", &["200 OK", "etcd_warden_has_quorum 1", "etcd_warden_voters 1"])?;
        let expiry = ["etcd_warden_certificate_expiry_timestamp_seconds{certificate=\"peer-ca\"} "];
        answers(&anonymous, "GET /metrics", &expiry)?;
        answers(&anonymous, "GET /status", &["403", "client certificate"])?;
        answers(&anonymous, "GET /testimony", &["403", "client certificate"])?;
        answers(&known, "GET /status", &["200 OK", "application/json", "kube-etcd-0000"])?;
        answers(&known, "GET /testimony", &["200 OK", &spare.name])?;
        answers(&known, "POST /status", &["405"])?;
        answers(&known, "GET /", &["404", "/livez"])?;
        answers(&anonymous, "POST /stop", &["403", "client certificate"])?;
        answers(&known, "POST /stop", &["400"])?;
        for (name, refusal) in [("events", "belongs to kube-etcd"), ("kube-etcd", "does not descend")] {
            let site = r#""host": "::1", "ip": "::1", "tls": true, "clientPort": 1, "peerPort": 2, "metricsPort": 3, "wardenPort": 4"#;
            let call =
                format!(r#"{{"cluster": "{name}", "by": "a", "site": {{{site}}}, "epoch": {{"id": "7"}}}}"#);
            in_order(&request(first, &known, "POST /stop", &call)?, &["409", refusal])?;
        }

        let pki_init = format!("pki init --secrets-dir {}/secrets-of-another-ca", lab.dir().display());
        expect(spare, &pki_init, 0, &[])?;
        let other = lab.dir().join("secrets-of-another-ca/etcd-client-tls");
        let stranger = trusting.with_client_auth_cert(
            vec![CertificateDer::from_pem_file(other.join("etcd-client.crt"))?],
            PemObject::from_pem_file(other.join("etcd-client.key"))?,
        )?;
        let answer = request(spare, &stranger, "GET /status", "");
        ensure!(answer.is_err(), "another CA's certificate was accepted");
        writer.finish()?.check()?;

        power_off(&[first])?;
        until_ok("the loss of quorum", || answers(&anonymous, "GET /readyz", &["503"]))?;
        answers(&anonymous, "GET /livez", &["200 OK"])?;
        answers(&anonymous, "GET /metrics", &["etcd_warden_has_quorum 0"])
    })
}
