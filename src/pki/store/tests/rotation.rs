//! Tests of `pki rotate` and `pki rotate-ca`.

use std::path::Path;

use super::*;
use crate::fs::staged;
use crate::pki::Identity;
use crate::pki::store::batch::Batch;

const API_SERVER: &str = "kube-apiserver";

fn rotate_ca(secrets: &Secrets, new: &NewCa) -> Result<Changes> {
    secrets.store().rotate_ca(&Order::default(), new, Timestamp::now())
}

fn ca(root: &Path) -> Authority {
    Authority::load(root, CA_FOLDER).unwrap()
}

fn api_server(secrets: &Secrets) -> Identity {
    secrets.store().clients(&[]).unwrap().remove(0).identity.unwrap()
}

#[test]
fn rotate_changes_every_key_and_nothing_else() {
    let secrets = Secrets::new(&[HOST, "gone"]);
    let (before, client, now) = (secrets.load().unwrap(), api_server(&secrets), Timestamp::now());
    let dropping = |host: &str| Order { drop_hosts: vec![host.into()], ..Order::default() };
    assert_says(secrets.store().rotate(&dropping("misspelt"), now), "misspelt is not named");
    assert_says(secrets.store().rotate(&dropping("127.0.0.1"), now), "is always named");
    secrets.store().rotate(&dropping("Gone"), now).unwrap();

    let after = secrets.load().unwrap();
    for (old, new) in before.identities().into_iter().zip(after.identities()) {
        assert!(old.key_pem != new.key_pem && old.ca_pem == new.ca_pem);
    }
    assert!(api_server(&secrets).key_pem != client.key_pem);
    assert_eq!(after.check(HOST, now), Ok(()));
    assert_says(after.check("gone", now), "run `etcd-warden pki issue --host gone`");
}

#[test]
fn a_renewal_keeps_the_subject_and_the_names() {
    let (secrets, openssl, now) = (Secrets::new(&[HOST]), Openssl::new(), Timestamp::now());
    let path = |file: &str| secrets.path(file).display().to_string();
    for stem in ["peer/peer", "operator/etcd-client"] {
        openssl.run(&format!(
            "req -x509 -key {0}.key -out {0}.crt -CA {1}.crt -CAkey {1}.key -subj /DC=a/DC=b/O=ops/CN=root
             -addext basicConstraints=CA:FALSE
             -addext subjectAltName=IP:{HOST},DNS:own,email:a@example.com,URI:spiffe://example.com/etcd",
            path(stem),
            path("etcd-ca/ca"),
        ));
    }
    secrets.store().rotate(&Order::default(), now).unwrap();
    rotate_ca(&secrets, &NewCa::default()).unwrap();
    for stem in ["peer/peer", "operator/etcd-client"] {
        let shown = openssl.run(&format!("x509 -in {}.crt -noout -subject -ext subjectAltName", path(stem)));
        let shown = shown.replace(' ', "");
        for part in
            ["DC=a,DC=b,O=ops,CN=root", "DNS:own", "email:a@example.com", "URI:spiffe://example.com/etcd"]
        {
            assert!(shown.contains(part), "{stem} has lost {part}: {shown}");
        }
    }
}

#[test]
fn every_retired_ca_is_kept_with_its_secrets() {
    let secrets = Secrets::new(&[HOST]);
    let mut generations = Vec::new();
    for _ in 0..2 {
        let (old_ca, old_set) = (ca(&secrets.path("")), secrets.load().unwrap());
        let again = Order { if_older_than: Some(Duration::ZERO), ..Order::default() };
        let changes = secrets.store().rotate_ca(&again, &NewCa::default(), Timestamp::now()).unwrap();
        let retired = changes.retired.unwrap();
        let set = secrets.load().unwrap();
        assert_eq!((set.check(HOST, Timestamp::now()), set.peer.cas.len()), (Ok(()), 1));
        assert_ne!(set.peer.ca_pem, old_set.peer.ca_pem);
        generations.push((retired, old_ca, old_set));
    }
    for (retired, old_ca, old_set) in generations {
        assert_eq!((ca(&retired), TlsSet::load(&retired, &names())), (old_ca, Ok(old_set)));
        assert_eq!(fs::metadata(retired.join("etcd-ca/ca.key")).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_client_trusts_the_new_ca_at_once_but_moves_to_it_only_when_told() {
    let (secrets, now) = (Secrets::new(&[HOST]), Timestamp::now());
    let (store, before) = (secrets.store(), api_server(&secrets));
    assert_eq!(rotate_ca(&secrets, &NewCa::default()).unwrap().clients_behind, [API_SERVER]);
    assert_eq!(store.init(&Order::default(), None, now).unwrap().clients_behind, [API_SERVER]);
    assert_eq!(store.rotate(&Order::default(), now).unwrap().clients_behind, [API_SERVER]);
    let both = [before.ca_pem, secrets.load().unwrap().server.ca_pem].concat();
    assert_eq!((api_server(&secrets).cert_pem, api_server(&secrets).ca_pem), (before.cert_pem, both));
    assert!(store.check(&[], now).unwrap().warnings[0].contains("pki issue --client kube-apiserver"));

    store.issue(&Order { clients: vec![API_SERVER.into()], ..Order::default() }, now).unwrap();
    assert_eq!(store.check(&[HOST.into()], now).unwrap().warnings, [""; 0]);
    assert!(api_server(&secrets).key_pem != before.key_pem);
}

#[test]
fn a_copy_without_the_ca_gets_none_of_its_own_unless_that_is_lost() {
    let secrets = Secrets::new(&[HOST]);
    fs::remove_file(secrets.path("etcd-ca/ca.key")).unwrap();
    assert_says(rotate_ca(&secrets, &NewCa::default()), "--old-ca-lost");
    fs::remove_dir_all(secrets.path("etcd-ca")).unwrap();
    assert_says(rotate_ca(&secrets, &NewCa::default()), "--old-ca-lost");
    rotate_ca(&secrets, &NewCa { old_is_lost: true, ..NewCa::default() }).unwrap();
    assert_eq!(secrets.load().unwrap().check(HOST, Timestamp::now()), Ok(()));
}

#[test]
fn a_given_ca_replaces_the_old_one_in_its_own_layout_and_only_once() {
    let (secrets, other) = (Secrets::new(&[HOST]), Secrets::new(&[]));
    for (from, to) in [("etcd-ca/ca.crt", "etcd-ca/tls.crt"), ("etcd-ca/ca.key", "etcd-ca/tls.key")] {
        fs::rename(other.path(from), other.path(to)).unwrap();
    }
    let new = NewCa { from: Some(other.path("etcd-ca")), ..NewCa::default() };
    assert_eq!([(); 2].map(|()| rotate_ca(&secrets, &new).unwrap().is_empty()), [false, true]);
    assert_eq!(ca(&secrets.path("")), ca(&other.path("")));
}

#[test]
fn a_rotation_that_cannot_be_written_changes_nothing() {
    let secrets = Secrets::new(&[HOST]);
    let before = (ca(&secrets.path("")), secrets.load());
    fs::create_dir(secrets.path("operator/.etcd-client.crt.new")).unwrap();
    assert_says(rotate_ca(&secrets, &NewCa::default()), "etcd-client.crt cannot be written");
    assert_eq!((ca(&secrets.path("")), secrets.load()), before);
    assert!(!secrets.path("etcd-ca/.ca.key.new").exists());
}

#[test]
fn a_rotation_cut_short_at_any_file_is_finished_and_not_begun_again() {
    let next = Secrets::new(&[HOST]);
    let of_role = |role: Role| role.layout().map(|file| Path::new(role.secret(&names())).join(file));
    let of_ca = ["etcd-ca/ca.crt", "etcd-ca/ca.key"].map(PathBuf::from);
    let paths: Vec<_> = of_ca.into_iter().chain(Role::ALL.into_iter().flat_map(of_role)).collect();
    for renamed in 0..=paths.len() {
        let (secrets, mut batch) = (Secrets::new(&[HOST]), Batch::default());
        let root = secrets.path("");
        paths.iter().for_each(|path| batch.write(path.clone(), fs::read(next.path("").join(path)).unwrap()));
        batch.prepare(&root).unwrap();
        for path in paths[..renamed].iter().map(|path| root.join(path)) {
            fs::rename(staged(&path), path).unwrap();
        }
        assert_says(secrets.store().check(&[], Timestamp::now()), "was interrupted");
        assert!(rotate_ca(&secrets, &NewCa::default()).unwrap().finished_earlier_run);
        assert_eq!((ca(&root), secrets.load()), (ca(&next.path("")), next.load()));
    }
}
