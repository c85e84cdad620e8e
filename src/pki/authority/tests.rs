//! Tests of reading a CA and issuing from it.

use std::time::Duration;

use jiff::SignedDuration;
use rcgen::{GeneralSubtree, IsCa, NameConstraints};

use super::*;
use crate::pki::testing::{HOST, Issued, Openssl, assert_says, handshake};

const DAY: Duration = Duration::from_hours(24);

fn read(files: &[(&str, &str)]) -> Result<Authority> {
    Authority::from_secret("ca", &files.iter().map(|(name, pem)| ((*name).into(), (*pem).into())).collect())
}

fn lasting(now: Timestamp, validity: Duration) -> Authority {
    Authority::generate("ca", "test", now, validity).unwrap()
}

fn issue(ca: &Authority, now: Timestamp) -> Result<TlsSet> {
    ca.issue_set(None, &Demands::default(), &[HOST.into()], now)
}

#[track_caller]
fn working_set(ca: &Authority) -> TlsSet {
    let set = issue(ca, Timestamp::now()).unwrap();
    assert_eq!(set.check(HOST, Timestamp::now()), Ok(()));
    assert_eq!(handshake(&set.operator, &set.server), Ok(true));
    set
}

#[test]
fn every_kind_of_key_signs_in_every_layout() {
    let openssl = Openssl::new();
    let commands = [
        "genrsa -traditional -out own.key 2048",
        "genpkey -algorithm RSA -out own.key",
        "ecparam -genkey -name prime256v1 -out own.key",
        "ecparam -genkey -name secp384r1 -out own.key",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out own.key",
        "ecparam -genkey -name secp521r1 -out own.key",
        "genpkey -algorithm ed25519 -out own.key",
    ];
    for (command, [cert_name, key_name]) in commands.into_iter().zip(Authority::LAYOUTS.into_iter().cycle()) {
        openssl.run(command);
        let cert = openssl.run("req -x509 -key own.key -subj /CN=own");
        working_set(&read(&[(cert_name, &cert), (key_name, &openssl.read("own.key"))]).unwrap());
    }
}

#[test]
fn any_name_and_form_of_a_root_will_do() {
    let openssl = Openssl::new();
    openssl.run("req -new -key ca.key -subj /CN=version-1 -out ca.csr");
    for command in [
        "req -x509 -key ca.key -subj /DC=com/DC=example/OU=a/OU=b/CN=ca",
        "req -x509 -key ca.key -utf8 -multivalue-rdn -subj /O=caf\u{E9}+CN=ca",
        "req -x509 -key ca.key -subj /CN=ca -addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none",
        "x509 -req -in ca.csr -signkey ca.key",
        "x509 -in ca.crt -trustout -addtrust serverAuth",
    ] {
        let cert = openssl.run(command);
        working_set(&read(&[("ca.crt", &cert), ("ca.key", &openssl.read("ca.key"))]).unwrap());
    }
}

#[test]
fn an_intermediate_goes_with_each_leaf_and_the_bundle_is_as_given() {
    let root = Issued::ca("root", None, |_| {});
    let upper = Issued::ca("upper", Some(&root), |_| {});
    let own = Issued::ca("own", Some(&upper), |_| {});
    let (chain, all) = ([&*own.cert, &upper.cert].concat(), [&*root.cert, &own.cert, &upper.cert].concat());
    let shape = |files: &[(&str, &str)]| {
        let peer = working_set(&read(files).unwrap()).peer;
        (peer.intermediates.len(), peer.ca_pem)
    };
    let with_its_chain = shape(&[("tls.crt", &chain), ("tls.key", &own.key), ("ca.crt", &root.cert)]);
    assert_eq!(with_its_chain, (2, root.cert.clone()));
    assert_eq!(shape(&[("ca.crt", &all), ("ca.key", &own.key)]), (2, all.clone()));
    assert_eq!(shape(&[("tls.crt", &own.cert), ("tls.key", &own.key)]), (1, own.cert.clone()));
    let with_a_gap = shape(&[("tls.crt", &own.cert), ("tls.key", &own.key), ("ca.crt", &root.cert)]);
    assert_eq!(with_a_gap, (1, [root.cert, own.cert].concat()));
}

#[test]
fn renewal_is_due_at_two_thirds_however_short_the_life() {
    let now = Timestamp::from_second(2_000_000_000).unwrap();
    let (ca, at) = (lasting(now, 1000 * DAY), |seconds| now + SignedDuration::from_secs(seconds));
    for (validity, start, due) in [(30, -3, 19), (86_400, -3600, 56_400)] {
        let terms = Terms::new(&[HOST], now, Some(Duration::from_secs(validity))).unwrap();
        let peer = ca.issue(Profiles::get().unwrap().of(Role::Peer), &terms, None).unwrap();
        assert_eq!((peer.leaf.not_before, peer.leaf.renew_at()), (at(start), at(due)));
        let times = [start - 1, start, due - 1, due];
        assert_eq!(times.map(|time| ca.should_renew(&peer, at(time))), [true, false, false, true]);
        assert!(lasting(now, DAY).should_renew(&peer, now));
    }
}

#[test]
fn nothing_outlives_the_ca_or_is_renewed_in_vain() {
    let now = Timestamp::now();
    let ca = lasting(now, DAY);
    let peer = working_set(&ca).peer;
    assert_eq!(peer.leaf.not_after, ca.not_after());
    assert!(!ca.should_renew(&peer, ca.not_after()));
    assert_says(issue(&ca, now + 2 * DAY), "ca/ca.crt holds the CA CN=test, which expired");
    assert_says(issue(&ca, now - DAY), "is not valid until");

    let root = Issued::ca("root", None, |it| it.not_after = time::OffsetDateTime::now_utc() + DAY);
    let own = Issued::ca("own", Some(&root), |_| {});
    let ca = read(&[("tls.crt", &own.cert), ("tls.key", &own.key), ("ca.crt", &root.cert)]).unwrap();
    assert!(working_set(&ca).peer.leaf.not_after < now + 2 * DAY);
}

#[test]
fn a_ca_that_cannot_sign_is_named() {
    let (ca, other) = (Issued::ca("ca", None, |_| {}), Issued::ca("other", None, |_| {}));
    let pair = |it: &Issued| read(&[("ca.crt", &it.cert), ("ca.key", &it.key)]);
    assert_says(read(&[]), "ca holds no CA (looked for ca.crt, ca.key; or");
    assert_says(read(&[("ca.crt", &ca.cert)]), "ca lacks ca.key");
    assert_says(read(&[("ca.crt", &ca.cert), ("tls.crt", &ca.cert)]), "ca lacks tls.key");
    assert_says(pair(&Issued { cert: ca.cert.clone(), ..other }), "ca/ca.key is not the key of ca/ca.crt");
    assert_says(pair(&ca.leaf(&[], |it| it.is_ca = IsCa::ExplicitNoCa)), "which is not a CA");

    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
    let constraints = NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() };
    let narrow = pair(&Issued::ca("narrow", None, |it| it.name_constraints = Some(constraints))).unwrap();
    assert_says(issue(&narrow, Timestamp::now()), "name constraints that forbid localhost");
}

#[test]
fn debug_output_has_no_key() {
    let ca = Issued::ca("ca", None, |_| {});
    let printed = format!("{:?}", read(&[("ca.crt", &ca.cert), ("ca.key", &ca.key)]).unwrap());
    assert_eq!(printed, r#"Authority { file: "ca/ca.crt", subject: "CN=ca", .. }"#);
}
