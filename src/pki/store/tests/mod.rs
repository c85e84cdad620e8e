//! Tests of `pki init` and `pki issue`, and of the manifests.

mod rotation;

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::pki::TlsSet;
use crate::pki::testing::{HOST, Openssl, Secrets, assert_says, names};

/// Whether `init` wrote anything.
fn wrote(options: &InitOptions) -> bool {
    !init(options).unwrap().is_empty()
}

#[test]
fn keys_and_folders_are_private() {
    let secrets = Secrets::new(&[HOST]);
    let mode = |path: &str| fs::metadata(secrets.path(path)).unwrap().permissions().mode() & 0o777;
    let of_roles = ["peer/peer.key", "server/server.key", "operator/etcd-client.key"];
    for key in of_roles.into_iter().chain(["etcd-ca/ca.key", "clients/kube-apiserver/tls.key"]) {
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
    assert!(!wrote(&secrets.options(&["[2001:DB8:0::1]", " Master-1.", ""])));
    assert_eq!(secrets.load().unwrap(), before);
}

#[test]
fn a_new_host_is_added_to_the_old_ones_under_the_same_ca() {
    let secrets = Secrets::new(&[HOST]);
    let before = secrets.load().unwrap();
    assert!(wrote(&secrets.options(&["192.0.2.12"])));
    let after = secrets.load().unwrap();
    for host in [HOST, "192.0.2.12", "::1", "localhost"] {
        assert_eq!(after.check(host, Timestamp::now()), Ok(()));
    }
    assert_eq!((after.peer.ca_pem, after.peer.key_pem), (before.peer.ca_pem, before.peer.key_pem));
    assert_eq!(after.operator, before.operator);
}

#[test]
fn expired_certificates_are_renewed_but_an_expired_ca_is_not() {
    let secrets = Secrets::new(&[HOST]);
    let later = secrets.load().unwrap().peer.leaf.not_after + Duration::from_secs(1);
    assert_eq!(secrets.store().issue(&Order::default(), later).unwrap().secrets.len(), 3);
    assert_eq!(secrets.load().unwrap().check(HOST, later), Ok(()));
    let much_later = later + Duration::from_hours(100_000);
    assert_says(secrets.store().init(&Order::default(), None, much_later), "CN=etcd-ca, which expired at");
}

#[test]
fn files_that_went_missing_are_made_again() {
    for missing in 1..8 {
        let secrets = Secrets::new(&[HOST]);
        for (_, name) in Role::Peer.layout().iter().enumerate().filter(|(i, _)| missing & (1 << i) != 0) {
            fs::rename(secrets.path("peer").join(name), secrets.path(&format!("peer/.{name}.new"))).unwrap();
        }
        assert!(wrote(&secrets.options(&[])));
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
    assert_eq!([wrote(&options), wrote(&options)], [true, false]);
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

#[test]
fn a_secret_of_another_tool_is_not_hidden_by_ours() {
    let secrets = Secrets::new(&[HOST]);
    for (ours, theirs) in Role::Peer.layout().into_iter().zip(["tls.crt", "tls.key", "ca.crt"]) {
        fs::rename(secrets.path("peer").join(ours), secrets.path("peer").join(theirs)).unwrap();
    }
    assert_says(init(&secrets.options(&["new"])), "a layout that another tool writes");
}

#[test]
fn a_wildcard_names_every_host_under_it() {
    let set = Secrets::new(&["*.Example.com"]).load().unwrap();
    assert_eq!(set.check("master-1.example.com", Timestamp::now()), Ok(()));
}

#[test]
fn manifests_hold_the_set_and_the_ca_only_if_the_wardens_are_to_have_it() {
    let data = |yaml: String| -> Vec<(String, disk::Files)> {
        let read = |text| serde_saphyr::from_str::<k8s_openapi::api::core::v1::Secret>(text).unwrap();
        let files = |data: std::collections::BTreeMap<_, k8s_openapi::ByteString>| {
            data.into_iter().map(|(name, bytes)| (name, bytes.0)).collect()
        };
        let documents = yaml.split("---\n").skip(1).map(read);
        documents.map(|it| (it.metadata.name.unwrap(), files(it.data.unwrap()))).collect()
    };
    let secrets = Secrets::new(&[HOST]);
    let three = data(secrets.store().manifests("kube-system").unwrap());
    let fetch = |name: &str| Ok(three.iter().find(|it| it.0 == name).unwrap().1.clone());
    assert_eq!((three.len(), TlsSet::from_secrets(&names(), fetch)), (3, secrets.load()));

    let store = Store::new(secrets.path(""), Contents::Ca(CA_FOLDER.into())).unwrap();
    let ca = Authority::load(&secrets.path(""), CA_FOLDER).unwrap();
    assert!(data(store.manifests("kube-system").unwrap()) == [(CA_FOLDER.into(), ca.files().clone())]);
    assert_says(ManifestFile::new(secrets.path("etcd-ca/ca.key")), "it holds something else");
}
