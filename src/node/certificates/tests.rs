//! Tests of reading the secrets, and of issuing a set from a CA.

use super::*;
use crate::pki::testing::{HOST, Secrets, fresh_set};
use crate::pki::{self, InitOptions};
use crate::runtime::Binaries;
use crate::runtime::process::ProcessRuntime;
use crate::spec::SecretNames;

pub fn site(host: &str) -> Site {
    let (host, ip) = (host.into(), host.parse().unwrap());
    Site { tls: true, ..Site::new(host, ip, [1, 2, 3, 4]) }
}

/// The set that a node at `host`, which holds `held`, gets from the CA in so many days.
fn issue(ca: &Secrets, demands: &Demands, host: &str, held: Option<&TlsSet>, days: u64) -> TlsSet {
    let now = Timestamp::now() + Duration::from_hours(24 * days);
    let offer = offer::load(&ca.path(""), Some(&Tls::CaSecret("etcd-ca".into()))).unwrap();
    let set = offer::set_from(offer, demands, [site(host)].iter(), held.into_iter(), now).unwrap();
    set.check(host, now).unwrap();
    set
}

#[test]
fn secrets_that_do_not_suit_this_node_are_told_from_unreadable_ones() {
    let (dir, site) = (tempfile::tempdir().unwrap(), site("192.0.2.99"));
    let mut certificates = Certificates::new(dir.path().into(), dir.path());
    certificates.refresh(None, &site, None);
    assert!(certificates.problem.is_some() && certificates.are_secrets_unreadable);

    let (names, validity) = (SecretNames::conventional(), Duration::from_hours(1));
    pki::init(&InitOptions { out: dir.path().into(), hosts: vec![HOST.into()], names, validity }).unwrap();
    certificates.expire();
    certificates.refresh(None, &site, None);
    assert!(certificates.problem.is_some() && !certificates.are_secrets_unreadable);
}

#[test]
fn a_copy_that_is_slow_to_fail_to_be_mended_is_not_mended_again_at_once() {
    let no_folder = tempfile::NamedTempFile::new().unwrap();
    let mut certificates = Certificates::new(no_folder.path().into(), no_folder.path());
    certificates.installed = Some(fresh_set(&[HOST]));
    let (site, spec) = (site(HOST), Spec::of_size(1));
    certificates.refresh(Some(&spec), &site, None);
    assert!(certificates.is_copy_damaged);

    certificates.read.as_mut().unwrap().2 -= REREAD_WHILE_BAD;
    certificates.mend(Some(&spec), &ProcessRuntime::new(no_folder.path(), Binaries::new(None)));
    certificates.refresh(Some(&spec), &site, None);
    assert!(!certificates.is_copy_damaged && certificates.obstacle.is_some());
}

#[test]
fn a_node_issues_again_only_at_two_thirds_for_a_new_address_or_from_a_new_ca() {
    let (ca, other_ca, none) = (Secrets::new(&[]), Secrets::new(&[]), Demands::default());
    let first = issue(&ca, &none, "192.0.2.11", None, 0);
    assert_eq!(issue(&ca, &none, "192.0.2.11", Some(&first), 242), first);
    assert_ne!(issue(&ca, &none, "192.0.2.11", Some(&first), 244).leaves(), first.leaves());
    assert_ne!(issue(&ca, &none, "192.0.2.12", Some(&first), 0).leaves(), first.leaves());
    assert_ne!(issue(&other_ca, &none, "192.0.2.11", Some(&first), 0).leaves(), first.leaves());
}

#[test]
fn a_node_issues_the_names_that_the_members_demand_and_a_renewal_keeps_them() {
    let (ca, mut demands) = (Secrets::new(&[]), Demands::default());
    (demands.peer_common_names, demands.client_hosts) = (vec!["members".into()], vec!["clients".into()]);
    let first = issue(&ca, &demands, "192.0.2.11", None, 0);
    let renewed = issue(&ca, &Demands::default(), "192.0.2.12", Some(&first), 0);
    assert_ne!(renewed.leaves(), first.leaves());
    assert_eq!([first.check_demands(&demands), renewed.check_demands(&demands)], [Ok(()), Ok(())]);
    assert!(renewed.as_leaves().server.names("192.0.2.11"));
}
