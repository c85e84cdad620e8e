//! Tests of the diagnosis: a healthy cluster of three, with one fault at a time.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::super::dials::{Dial, Skew};
use super::super::examine::{Disk, Facts, Port, Secrets};
use super::diagnose;
use crate::doctor::Grade::{Failed, Unknown, Warning};
use crate::doctor::{Check, Grade};
use crate::etcd::Error;
use crate::model::*;
use crate::node::certificates::tests::site;
use crate::pki::Lifetime;
use crate::problem::Problem;
use crate::spec::{Backup, EnvVar, Spec, Version};

const VERSION: Version = Version::new(3, 6, 17);
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const DAY: SignedDuration = SignedDuration::from_hours(24);

fn member(number: u64) -> Member {
    let (id, name) = (MemberId(number), format!("m{number}"));
    let entry = Entry { id, name, role: Role::Voter, peer_urls: vec![], client_urls: vec![] };
    let probe = Probe {
        version: VERSION,
        leader: Some(MemberId(1)),
        applied: 1,
        revision: 1,
        db_size: 1_000_000,
        db_in_use: None,
        alarms: vec![],
        storage_minor: Some(6),
        downgrade_minor: None,
        quorum_read: Ok(()),
    };
    Member { entry: entry.into(), probe: Ok(probe) }
}

fn healthy() -> Facts {
    let site = site("127.0.0.1");
    let spec =
        Spec { backup: Some(Backup { destination: "/b".into(), ..Backup::default() }), ..Spec::of_size(3) };
    let desired = Desired { name: "c".into(), generation: 1, spec: spec.into(), edition: None };
    let mut state = ClusterState::default();
    let (node, destination, location) = ("a".into(), "/b".into(), "/b/1.db".into());
    state.maintenance.last_backup =
        Some(BackupRecord { serial: 1, time: NOW, node, destination, location, size: 1, unpruned: None });
    let own =
        OwnMember::established(MemberId(1), "m1".into(), Settings::new(&site, VERSION, &desired.spec).into());
    let known = KnownCluster::new(ClusterId(1), desired.clone());
    let node_state = NodeState { member: Some(own), cluster: Some(known.into()), ..NodeState::default() };
    let node = Node { name: "a".into(), site, labels: Default::default(), taints: vec![], cordoned: false };
    let mut world = World::unobserved(node, node_state, RunId(1));
    let records = Ok(Records { desired: Some(desired), state: Some(state.into()), ..Records::default() });
    let members = (1..=3).map(member).collect();
    world.cluster_view =
        ClusterView::Current(View { cluster: ClusterId(1), witness: MemberId(1), members, records });
    world.now = NOW;
    let (name, subject, serial) = ("peer".into(), String::new(), String::new());
    let lifetime = Lifetime { name, subject, serial, not_after: NOW + DAY * 9, warn_from: NOW + DAY };
    let port = |number, flag| Port { address: ([127, 0, 0, 1], number).into(), flag, is_free: Ok(false) };
    Facts {
        world,
        warden: Ok(true),
        way_to_start: "etcd-warden run".into(),
        spec_problem: None,
        secrets: Secrets { fault: None, has_good_copy: true, lifetimes: vec![lifetime] },
        ports: vec![port(1, "--client-port"), port(4, "--warden-port")],
        dials: vec![Dial {
            url: "https://127.0.0.2:2".into(),
            member: Some("m2".into()),
            round_trip: Ok(Duration::from_millis(99)),
            is_open: true,
            skew: skew(1),
        }],
        wal_disk: None,
        has_wal_with_data: false,
        disk: Disk {
            path: "/d".into(),
            free: Ok(5 << 30),
            is_memory: false,
            syncs: Ok([vec![Duration::from_millis(9); 199], vec![Duration::from_secs(1)]].concat()),
        },
        rbac: Some(Ok(Default::default())),
        quotas: Default::default(),
        program: Some(Ok(("/etcd".into(), VERSION))),
    }
}

fn skew(least: i64) -> Option<Skew> {
    Some(Skew { least: SignedDuration::from_secs(least), most: SignedDuration::from_secs(least + 1) })
}

fn view(facts: &mut Facts) -> &mut View {
    let ClusterView::Current(view) = &mut facts.world.cluster_view else { panic!("no quorum") };
    view
}

fn probe(facts: &mut Facts) -> &mut Probe {
    view(facts).members[2].probe.as_mut().unwrap()
}

fn spec(facts: &mut Facts) -> &mut Spec {
    Arc::make_mut(&mut view(facts).records.as_mut().unwrap().desired.as_mut().unwrap().spec)
}

fn maintenance(facts: &mut Facts) -> &mut Maintenance {
    &mut Arc::make_mut(view(facts).records.as_mut().unwrap().state.as_mut().unwrap()).maintenance
}

#[track_caller]
fn finds<T>(check: Check, grade: Grade, words: &str, spoil: impl FnOnce(&mut Facts) -> T) {
    let mut facts = healthy();
    spoil(&mut facts);
    let findings = diagnose(&facts);
    let found =
        findings.iter().find(|it| (it.check, it.result) == (check, grade) && it.message.contains(words));
    let has_fix = found.and_then(|found| found.fix.as_ref()).is_some_and(|fix| !fix.is_empty());
    assert!(found.is_some() && has_fix == (grade != Grade::Ok), "{findings:#?}");
}

#[test]
fn a_cluster_just_within_every_limit_passes() {
    let findings = diagnose(&healthy());
    assert!(findings.len() == 12 && findings.iter().all(|it| it.result == Grade::Ok), "{findings:#?}");
}

#[test]
fn faults_of_the_node() {
    use Check::*;
    finds(Warden, Warning, "none is running", |it| it.warden = Ok(false));
    finds(Warden, Failed, "another warden is registered as a", |it| {
        let mut node = Node::clone(&it.world.node);
        node.site.host = "127.0.0.2".into();
        let namesake = serde_json::json!({"node": node, "run": RunId(2), "blindTo": {}});
        view(it).records.as_mut().unwrap().nodes.push(serde_json::from_value(namesake).unwrap());
    });
    finds(Warden, Unknown, "hangs", |it| it.warden = Err("it hangs".into()));
    finds(Certificates, Warning, "expire from", |it| it.world.now += DAY);
    finds(Certificates, Warning, "last good set", |it| it.secrets.fault = Some(Problem::new("bad", "mend")));
    finds(Certificates, Failed, "bad", |it| {
        it.secrets = Secrets { fault: Some(Problem::new("bad", "mend")), ..Secrets::default() }
    });
    finds(Certificates, Warning, "no TLS", |it| Arc::make_mut(&mut it.world.node).site.tls = false);
    finds(Fsync, Warning, "11.0 ms at the 99th", |it| it.disk.syncs = Ok(vec![Duration::from_millis(11)]));
    finds(Fsync, Warning, "in memory", |it| it.disk.is_memory = true);
    finds(Fsync, Failed, "cannot write", |it| it.disk.syncs = Err("denied".into()));
    finds(Disk, Warning, "grow to its quota", |it| it.disk.free = Ok(3 << 30));
    finds(Disk, Failed, "a member needs", |it| it.disk.free = Ok(1 << 20));
    finds(Disk, Unknown, "cannot measure", |it| it.disk.free = Err("stale".into()));
}

#[test]
fn faults_of_the_network() {
    use Check::*;
    finds(Ports, Failed, ":4 is in use", |it| it.warden = Ok(false));
    finds(Ports, Failed, ":1 is in use", |it| it.world.node_state.member = None);
    finds(Ports, Unknown, "m1 does not answer", |it| view(it).members[0].probe = Err("silent".into()));
    finds(Ports, Failed, "cannot listen", |it| it.ports[0].is_free = Err("denied".into()));
    finds(Peers, Failed, "cannot reach m2", |it| {
        it.dials[0].round_trip = Err(Error::Timeout(Duration::ZERO))
    });
    finds(Peers, Warning, "cannot reach https", |it| {
        (it.dials[0].member, it.dials[0].round_trip) = (None, Err(Error::Timeout(Duration::ZERO)));
    });
    finds(Peers, Warning, "takes 101.0 ms", |it| it.dials[0].round_trip = Ok(Duration::from_millis(101)));
    finds(Peers, Grade::Ok, "101.0 ms", |it| {
        it.dials[0].round_trip = Ok(Duration::from_millis(101));
        spec(it).pod.etcd_env.push(EnvVar { name: "ETCD_ELECTION_TIMEOUT".into(), value: "2000".into() });
    });
    finds(Peers, Warning, "address has changed", |it| {
        let members = (1..=3).map(|number| member(number).entry).collect();
        Arc::make_mut(it.world.node_state.cluster.as_mut().unwrap()).members = members;
        it.world.cluster_view = ClusterView::Unreachable;
    });
    finds(Peers, Unknown, "no other host", |it| it.dials.clear());
    finds(Clock, Warning, "ahead of", |it| it.dials[0].skew = skew(2));
    finds(Clock, Warning, "behind", |it| it.dials[0].skew = skew(-3));
    finds(Clock, Unknown, "tells its time", |it| it.dials[0].skew = None);
}

#[test]
fn faults_of_the_cluster() {
    use Check::*;
    finds(Quota, Warning, "m3's, takes 1 MB of 1 MB (80%)", |it| it.quotas.insert(MemberId(3), 1_250_000));
    finds(Quota, Failed, "NOSPACE", |it| probe(it).alarms.push("alarm:NOSPACE".into()));
    finds(Versions, Failed, "no etcd", |it| {
        it.program = Some(Err(Problem::new("no etcd is installed", "install it")))
    });
    finds(Versions, Warning, "different minor", |it| probe(it).version = Version::new(3, 5, 37));
    finds(Versions, Warning, "data-loss bug", |it| probe(it).version = Version::new(3, 6, 0));
    finds(Versions, Warning, "asks for etcd 3.7", |it| spec(it).version = "3.7".parse().ok());
    finds(Tolerance, Warning, "m3: silent", |it| view(it).members[2].probe = Err("silent".into()));
    finds(Tolerance, Warning, "the only voter", |it| view(it).members.truncate(1));
    finds(Backups, Warning, "none leave the masters", |it| spec(it).backup = None);
    finds(Backups, Warning, "none has gone", |it| maintenance(it).last_backup = None);
    finds(Backups, Failed, "failed on a", |it| maintenance(it).backup_failure = Some("on a: full".into()));
    finds(Backups, Failed, "is 1day old", |it| it.world.now += DAY);
    let cut_off = |it: &mut Facts| it.world.cluster_view = ClusterView::Unreachable;
    finds(Tolerance, Failed, "no quorum", cut_off);
    finds(Quota, Unknown, "", cut_off);
    finds(Backups, Unknown, "", cut_off);
}

#[test]
fn a_spec_that_is_refused_is_named() {
    finds(Check::Warden, Failed, "sise", |it| {
        it.spec_problem = Some(Problem::without_fix("sise: unknown field"))
    });
    finds(Check::Warden, Warning, "ETCD_UNSAFE_NO_FSYNC", |it| {
        spec(it).pod.etcd_env.push(EnvVar { name: "ETCD_UNSAFE_NO_FSYNC".into(), value: "true".into() });
    });
}
