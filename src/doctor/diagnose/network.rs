//! Checks of this node's ports, the network to the other hosts, and their clocks.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;

use super::remark::{Remark, milliseconds, ok, or_else};
use crate::doctor::Grade::{Failed, Unknown, Warning};
use crate::doctor::dials::{Dial, Skew};
use crate::doctor::examine::{Facts, Port};
use crate::etcd::Error;
use crate::model::{Answer, Wait, World};

const DEFAULT_ELECTION_TIMEOUT: Duration = Duration::from_secs(1);
/// etcd's makers ask for an election timeout of this many round trips.
const ROUND_TRIPS_AN_ELECTION: u32 = 10;
/// The clock skew beyond which etcd warns too.
const LARGEST_SKEW: SignedDuration = SignedDuration::from_secs(1);

pub fn ports(Facts { world, ports, warden, .. }: &Facts) -> Vec<Remark> {
    let own = world.node_state.member.as_ref();
    let answers = own.and_then(|own| world.listed(own.id)).is_some_and(|own| own.probe.is_ok());
    let complaint = |Port { address, flag, is_free }: &Port| {
        let is_wardens = *flag == "--warden-port";
        let look = format!("`ss -ltnp sport = :{}` shows what listens there", address.port());
        match (is_free, own) {
            (Ok(true), _) => None,
            (Err(error), _) => {
                let fix = format!("change --address or {flag}");
                Some(Failed.with(format!("cannot listen on {address}: {error}"), fix))
            }
            _ if is_wardens && *warden != Ok(false) => None,
            (_, Some(_)) if !is_wardens && answers => None,
            (_, Some(own)) if !is_wardens => {
                let doubt = format!("{} does not answer to show that it is the user", own.name);
                Some(Unknown.with(format!("{address} is in use, and {doubt}"), look))
            }
            _ => {
                let fix = format!("free it, or change {flag}; {look}");
                Some(Failed.with(format!("{address} is in use"), fix))
            }
        }
    };
    or_else(ports.iter().filter_map(complaint), || {
        let mut numbers: Vec<_> = ports.iter().map(|port| port.address.port().to_string()).collect();
        numbers.dedup();
        let are_free = ports.iter().all(|port| port.is_free == Ok(true));
        let state = if are_free { "free" } else { "this node's own, or free" };
        ok(format!("{} are {state}", numbers.join(", ")))
    })
}

pub fn peers(Facts { world, dials, .. }: &Facts) -> Vec<Remark> {
    let in_spec = world.spec().and_then(|spec| spec.etcd_env().get("ETCD_ELECTION_TIMEOUT")?.parse().ok());
    let election = in_spec.map_or(DEFAULT_ELECTION_TIMEOUT, Duration::from_millis);
    let hosts = by_host(dials);
    let fastest = |dials: &[&Dial]| dials.iter().filter_map(|dial| dial.round_trip.clone().ok()).min();
    let complaints = hosts.iter().filter_map(|(host, dials)| {
        if let Some((dial, error)) = dials.iter().find_map(|dial| Some((dial, dial.round_trip.as_ref().err()?))) {
            return Some(unreachable(dial, error, world.cluster_view.any().is_some()));
        }
        let round_trip = fastest(dials).filter(|it| *it > election / ROUND_TRIPS_AN_ELECTION)?;
        let (heartbeat, needed) = (round_trip.as_millis(), (round_trip * ROUND_TRIPS_AN_ELECTION).as_millis());
        Some(Warning.with(
            format!("a round trip to {host} takes {}, so leaders may be lost", milliseconds(round_trip)),
            format!("in pod.etcdEnv, raise ETCD_HEARTBEAT_INTERVAL to {heartbeat} and ETCD_ELECTION_TIMEOUT above {needed}"),
        ))
    });
    let furthest = hosts.iter().filter_map(|(host, dials)| Some((fastest(dials)?, host))).max();
    let mut complaints: Vec<_> = address_change(world).into_iter().chain(complaints).collect();
    if complaints.iter().all(|remark| remark.result != Failed) {
        complaints.extend(join_obstacle(world));
    }
    or_else(complaints.into_iter(), || match furthest {
        Some((time, host)) => {
            let (count, time) = (count_hosts(hosts.len()), milliseconds(time));
            let closed = hosts.iter().filter(|(_, dials)| dials.iter().all(|dial| !dial.is_open));
            let closed = closed.map(|(host, _)| host.as_str()).collect::<Vec<_>>().join(", ");
            let closed =
                if closed.is_empty() { closed } else { format!("; no etcd or warden answers at {closed}") };
            ok(format!("{count} reached; the longest round trip is {time}, to {host}{closed}"))
        }
        None if world.spec().is_some_and(|spec| spec.size == 1) => ok("there are none"),
        None => Unknown.with("no other host is known", "pass --join with each master's client URL"),
    })
}

/// A warning that this node's address has changed, with no quorum to record that.
/// The others have likely moved too, and then no advice about their old addresses helps.
fn address_change(world: &World) -> Option<Remark> {
    let (own, members) = (world.node_state.member.as_ref()?, &world.node_state.cluster.as_ref()?.members);
    let (listed, new) = (members.iter().find(|member| member.id == own.id)?, world.node.site.peer_url());
    let needs_quorum = members.len() > 1 && world.cluster_view.current().is_none();
    (needs_quorum && !listed.listens_at(&new))
        .then(|| Warning.of(Wait::AddressChanged { old: listed.peer_urls.join(","), new }.problem()))
}

/// The remark on a failed dial. A host without a member holds up a founding, and nothing afterwards.
fn unreachable(Dial { url, member, .. }: &Dial, error: &Error, has_cluster: bool) -> Remark {
    let (grade, target, fix) = match member {
        Some(name) => (
            Failed,
            format!("{name} at {url}"),
            "start that host's warden and run `etcd-warden doctor` there; check the firewalls between the two",
        ),
        None => (
            if has_cluster { Warning } else { Failed },
            url.clone(),
            "open the client, peer and warden ports to that host; if it is gone for good, take it out of --join",
        ),
    };
    grade.of(error.problem().within(format!("cannot reach {target}")).or_fix(fix))
}

/// What keeps a node that knows no cluster from pivoting or joining, although the host may be reached.
fn join_obstacle(world: &World) -> Option<Remark> {
    if world.cluster_view.any().is_some() || world.node_state.cluster.is_some() {
        return None;
    }
    world.contacts.iter().find_map(|contact| {
        let url = contact.url.clone();
        let is_boot = world.spec().is_some_and(|spec| contact.is_boot_endpoint_of(spec));
        match &contact.answer {
            Answer::Refused if is_boot => {
                let wait = Wait::BootUnreachable { url, error: "connection refused".into(), tried: vec![] };
                Some(Failed.of(wait.problem()))
            }
            Answer::Unknown(error) => {
                let problem = error.clone().within(format!("cannot use {url}"));
                Some(Failed.of(problem.or_fix("correct that URL, or mend what listens there")))
            }
            _ => None,
        }
    })
}

pub fn clock(Facts { world, dials, .. }: &Facts) -> Vec<Remark> {
    let hosts = by_host(dials);
    let told =
        hosts.iter().filter_map(|(host, dials)| Some((host, dials.iter().find_map(|dial| dial.skew)?)));
    let complaints = told.clone().filter_map(|(host, Skew { least, most })| {
        let side =
            if least > LARGEST_SKEW { "ahead of" } else { (most < -LARGEST_SKEW).then_some("behind")? };
        let seconds = (least.as_secs_f64() + most.as_secs_f64()).abs() / 2.0;
        Some(Warning.with(
            format!(
                "the clock of {host} is {seconds:.0} s {side} this node's, which upsets certificates' dates"
            ),
            "run a time service such as chrony on both",
        ))
    });
    let bound = told.clone().map(|(_, skew)| skew.least.abs().max(skew.most.abs())).max();
    or_else(complaints, || match bound {
        Some(bound) => {
            ok(format!("within {:.0} s of {}", bound.as_secs_f64().ceil(), count_hosts(told.count())))
        }
        None if hosts.is_empty() && world.spec().is_some_and(|spec| spec.size == 1) => {
            ok("there is no other to compare with")
        }
        None => Unknown.with(
            "no member or warden on another host tells its time",
            "start a warden on a host in --join, and run this again",
        ),
    })
}

fn by_host(dials: &[Dial]) -> BTreeMap<String, Vec<&Dial>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    dials.iter().for_each(|dial| hosts.entry(dial.host()).or_default().push(dial));
    hosts
}

fn count_hosts(count: usize) -> String {
    format!("{count} {}", if count == 1 { "host" } else { "hosts" })
}
