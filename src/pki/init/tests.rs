use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::pki::TlsSet;
use crate::pki::testing::{HOST, Openssl, Secrets, assert_says};

#[test]
fn keys_and_folders_are_private() {
    let secrets = Secrets::new(&[HOST]);
    let mode = |path: &str| fs::metadata(secrets.path(path)).unwrap().permissions().mode() & 0o777;
    for key in ["etcd-ca/ca.key", "peer/peer.key", "server/server.key", "operator/etcd-client.key"] {
        assert_eq!((mode(key.split_once('/').unwrap().0), mode(key)), (0o700, 0o600), "{key}");
    }
}

#[test]
fn openssl_accepts_the_certificates_in_strict_mode() {
    let (secrets, openssl) = (Secrets::new(&[HOST]), Openssl::new());
    let [ca, server] =
        ["etcd-ca/ca.crt", "server/server.crt"].map(|it| secrets.path(it).display().to_string());
    for purpose in ["sslserver", "sslclient"] {
        openssl
            .run(&format!("verify -x509_strict -purpose {purpose} -verify_ip {HOST} -CAfile {ca} {server}"));
    }
}

#[test]
fn the_same_hosts_in_any_spelling_change_nothing() {
    let secrets = Secrets::new(&[HOST, "2001:db8::1", "master-1"]);
    let before = secrets.load().unwrap();
    assert_eq!(init(&secrets.options(&["[2001:DB8:0::1]", " Master-1."])), Ok(Initialized::Unchanged));
    assert_eq!(secrets.load().unwrap(), before);
}

#[test]
fn a_new_host_is_added_to_the_old_ones_under_the_same_ca() {
    let secrets = Secrets::new(&[HOST]);
    let before = secrets.load().unwrap();
    assert_eq!(init(&secrets.options(&["192.0.2.12"])), Ok(Initialized::Created));
    let after = secrets.load().unwrap();
    for host in [HOST, "192.0.2.12", "::1", "localhost"] {
        assert_eq!(after.check(host, Timestamp::now()), Ok(()));
    }
    assert_eq!((after.peer.ca_pem(), after.peer.key_pem()), (before.peer.ca_pem(), before.peer.key_pem()));
    assert_eq!(after.operator, before.operator);
}

#[test]
fn expired_certificates_are_renewed_but_an_expired_ca_is_not() {
    let secrets = Secrets::new(&[HOST]);
    let later = secrets.load().unwrap().peer.not_after() + Duration::from_secs(1);
    assert_eq!(init_at(&secrets.options(&[]), later), Ok(Initialized::Created));
    assert_eq!(secrets.load().unwrap().check(HOST, later), Ok(()));
    assert_says(init_at(&secrets.options(&[]), later + Duration::from_hours(100_000)), "etcd-ca expired at");
}

#[test]
fn a_run_that_was_cut_short_is_finished() {
    for missing in 1..8 {
        let secrets = Secrets::new(&[HOST]);
        for (_, name) in Role::Peer.layout().iter().enumerate().filter(|(i, _)| missing & (1 << i) != 0) {
            fs::rename(secrets.path("peer").join(name), secrets.path(&format!("peer/.{name}.new"))).unwrap();
        }
        assert_eq!(init(&secrets.options(&[])), Ok(Initialized::Created));
        assert_eq!(secrets.load().unwrap().check(HOST, Timestamp::now()), Ok(()));
        assert_eq!(fs::read_dir(secrets.path("peer")).unwrap().count(), 3);
    }
}

#[test]
fn racing_runs_share_one_ca() {
    let (secrets, hosts) = (Secrets::empty(), ["a", "b", "c", "d"]);
    std::thread::scope(|scope| {
        for options in hosts.map(|host| secrets.options(&[host])) {
            scope.spawn(move || init(&options).unwrap());
        }
    });
    assert!(hosts.iter().all(|host| secrets.load().unwrap().check(host, Timestamp::now()).is_ok()));
}

#[test]
fn secrets_that_cannot_be_reissued_are_left_alone() {
    let (secrets, other) = (Secrets::new(&[HOST]), Secrets::new(&[]));
    let before = secrets.load().unwrap();
    let add_host = || init(&secrets.options(&["192.0.2.12"]));
    fs::remove_file(secrets.path("etcd-ca/ca.key")).unwrap();
    assert_says(add_host(), "etcd-ca lacks ca.key");
    fs::remove_dir_all(secrets.path("etcd-ca")).unwrap();
    assert_says(add_host(), "there is no CA in etcd-ca");
    fs::rename(other.path("etcd-ca"), secrets.path("etcd-ca")).unwrap();
    assert_says(add_host(), "was not made with the CA in etcd-ca");
    assert_eq!(secrets.load().unwrap(), before);
}

#[test]
fn one_secret_may_serve_every_role() {
    let names = SecretNames { peer: "all".into(), server: "all".into(), operator: "all".into() };
    let secrets = Secrets::empty();
    let options = InitOptions { names, ..secrets.options(&[HOST]) };
    assert_eq!([init(&options), init(&options)], [Ok(Initialized::Created), Ok(Initialized::Unchanged)]);
    assert_eq!(TlsSet::load(&options.out, &options.names).unwrap().check(HOST, Timestamp::now()), Ok(()));
}

#[test]
fn bad_options_write_nothing() {
    let secrets = Secrets::empty();
    let good = secrets.options(&[]);
    let with_peer = |peer: &str| {
        init(&InitOptions { names: SecretNames { peer: peer.into(), ..good.names.clone() }, ..good.clone() })
    };
    assert_says(with_peer("../peer"), "a path");
    assert_says(with_peer("etcd-ca"), "the CA's own folder");
    assert_says(init(&secrets.options(&["192.0.2.11:2379"])), "neither an IP address nor a DNS name");
    assert_says(init(&InitOptions { validity: Duration::MAX, ..good.clone() }), "out of range");
    assert!(!good.out.exists());
}
