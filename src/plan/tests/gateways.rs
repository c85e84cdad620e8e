//! Gateways: what a planned act waits for, where a gateway relays to, and when it closes a connection.

use std::sync::Arc;
use std::time::Duration;

use test_case::test_case;

use super::case::{Case, begins, blind, id, node_state, site};
use crate::model::*;
use crate::plan::gateway::connection::{Traffic, Urgency, has_recovered, is_stalled, may_close, urgency};
use crate::plan::gateway::routes::{Backend, Health, Route, backends};
use crate::plan::*;

const DRAINING: &str = "GatewayDraining: waiting a few seconds for the gateway on n2";

fn report(drained: Option<u8>, paused_for: Option<u8>) -> Option<GatewayReport> {
    Some(GatewayReport { drained: drained.into_iter().map(id).collect(), paused_for: paused_for.map(id) })
}

/// The gateway on `n2` has come this far with `m1`.
fn with_gateway(case: Case, drained: Option<u8>, paused_for: Option<u8>) -> Case {
    case.node(2, |node| node.gateway = report(drained, paused_for))
}

fn defragmenting() -> Case {
    Case::of(3).holds(1, Purpose::Defrag).here(|world| world.jobs.free_bytes = Some(u64::MAX))
}

fn restarting() -> Case {
    Case::of(3).holds(1, Purpose::Restart).own(|own| own.outdated = true)
}

#[test_case(restarting(), |plan| plan.member, "restarting"; "a restart")]
#[test_case(defragmenting(), |plan| plan.maintenance[0].clone(), "defragmenting"; "a defragmentation")]
#[test_case(Case::of(3).removing(1, Cause::Surplus), |plan| plan.cluster, "removing"; "a removal")]
fn an_act_waits_for_every_gateway_but_not_for_long(case: Case, concern: fn(Plan) -> Decision, act: &str) {
    let next = |case: Case, expected| begins(concern(plan(&case.world())), expected);
    let following = case.clone().led_by(3);
    next(following.clone(), act);
    next(with_gateway(following.clone(), None, None).after(2), DRAINING);
    next(with_gateway(following.clone(), Some(3), None), DRAINING);
    next(with_gateway(following.clone(), Some(1), None), act);
    next(with_gateway(following, None, None).after(3), act);

    next(with_gateway(case.clone(), Some(1), None).after(3), DRAINING);
    next(with_gateway(case.clone(), Some(1), Some(1)), "handing leadership");
    next(with_gateway(case, None, None).after(4), "handing leadership");
}

#[test]
fn a_drain_is_granted_once_the_gateways_have_left() {
    let case = Case::of(3).led_by(3).holds(1, Purpose::Drain).here(|world| world.node_state.drained = true);
    let drain = |cluster: Cluster| request::drain(cluster);
    with_gateway(case.clone(), None, None).answers(drain, DRAINING);
    with_gateway(case, Some(1), None).answers(drain, "nothing");
}

#[test]
fn a_repair_waits_for_no_gateway() {
    let case = Case::of(3).down(3).removing(3, Cause::DataLost).after(1);
    with_gateway(case, None, None).coordinator("removing");
}

#[test]
fn requests_are_held_back_only_from_the_end_of_the_drain_until_the_handover() {
    let step = |case: Case, paused_for| {
        gateway::pause_or_resume(
            &case.here(|world| world.local.gateway = report(Some(1), paused_for)).world(),
        )
    };
    let drained = with_gateway(restarting(), Some(1), None);
    assert_eq!(step(with_gateway(restarting(), None, None), None), None);
    assert_eq!(step(drained.clone(), None), Some(LocalStep::PauseGateway(Some(id(1)))));
    assert_eq!(step(drained.clone(), Some(1)), None);
    assert_eq!(step(drained.clone().led_by(3), Some(1)), Some(LocalStep::PauseGateway(None)));
    assert_eq!(step(drained.clone().on_minor(2), None), None);
    assert_eq!(step(drained.after(60), None), None);
}

/// The backends of the gateway on `n1`.
fn stored(case: Case) -> Vec<Backend> {
    let world = case.world();
    backends(&world.node_state, records::newer_copy(&world).as_deref())
}

fn addresses(case: Case) -> Vec<String> {
    stored(case).into_iter().map(|backend| backend.address).collect()
}

#[test]
fn the_local_voter_comes_first_and_boot_members_last_and_no_name_is_looked_up_that_the_node_knows() {
    let case = Case::of(1).boot(2).voter(3).learner(4).voter(5).unstarted(5);
    assert_eq!(addresses(case), ["192.0.2.1:2379", "192.0.2.3:2379", "h2:2379"]);
}

#[test]
fn a_local_member_that_does_not_vote_is_no_backend_and_nor_is_its_address() {
    let others = ["192.0.2.2:2379", "192.0.2.3:2379"];
    assert_eq!(addresses(Case::of(3).entry(1, |entry| entry.role = Role::Learner)), others);
    assert_eq!(addresses(Case::of(3).own(|own| own.lifecycle = Lifecycle::Removed)), others);
    let replaced = Case::of(3).own(|own| own.id = id(9));
    let at_own_address = |entry: &mut Entry| entry.client_urls = vec![format!("http://{}:2379", site(1).ip)];
    assert_eq!(addresses(replaced.entry(1, at_own_address)), others);
}

#[test]
fn departures_count_only_from_the_same_clusters_records() {
    let world = Case::of(3).holds(2, Purpose::Defrag).removing(3, Cause::Surplus).world();
    let departures = |copy: &RecordsCopy| {
        Vec::from_iter(backends(&world.node_state, Some(copy)).iter().map(|it| it.departure))
    };
    let copy = Arc::unwrap_or_clone(records::newer_copy(&world).unwrap());
    assert_eq!(departures(&copy), [None, Some(Departure::Silence), Some(Departure::Removal)]);
    assert_eq!(departures(&RecordsCopy { cluster: ClusterId(7), ..copy }), [None; 3]);
}

const SECOND: Duration = Duration::from_secs(1);

/// The urgency of a connection to `m1` or `m2`, which have each been in that state for `seconds`.
fn urgency_on(n: usize, states: [(Health, Option<Departure>); 2], seconds: u32) -> Option<Urgency> {
    let route = |(backend, (health, departure))| Route {
        backend: Backend { departure, ..backend },
        health,
        age: SECOND * seconds,
    };
    let mut routes: Vec<_> = stored(Case::of(2)).into_iter().zip(states).map(route).collect();
    routes.sort_by_key(Route::rank);
    urgency(&routes, &format!("192.0.2.{n}:2379"))
}

#[test]
fn a_connection_moves_only_for_a_cause_and_only_to_a_sound_member() {
    let (sound, sick, closed) = ((Health::Up, None), (Health::Unhealthy, None), (Health::Closed, None));
    let departing = |departure| (Health::Up, Some(departure));
    assert_eq!(urgency_on(1, [sound, sound], 60), None);
    assert_eq!(urgency_on(1, [departing(Departure::Restart), sound], 1), None);
    assert_eq!(urgency_on(1, [departing(Departure::Silence), sound], 1), Some(Urgency::Pressing(SECOND)));
    assert_eq!(urgency_on(1, [departing(Departure::Removal), sound], 1), Some(Urgency::Pressing(SECOND)));
    assert_eq!(urgency_on(1, [departing(Departure::Silence), closed], 1), None);
    assert_eq!(urgency_on(1, [sick, sound], 2), None);
    assert_eq!(urgency_on(1, [sick, sound], 4), Some(Urgency::Pressing(SECOND)));
    assert_eq!(urgency_on(1, [sick, sick], 60), None);
    assert_eq!(urgency_on(1, [closed, closed], 1), Some(Urgency::Lingering(SECOND)));
    assert_eq!(urgency_on(2, [sound, sound], 9), None);
    assert_eq!(urgency_on(2, [sound, sound], 10), Some(Urgency::Optional));
    assert_eq!(urgency_on(3, [sound, sound], 0), Some(Urgency::Pressing(SECOND * 2)));
}

/// A connection whose last request and answer were that many milliseconds ago.
fn traffic(request: u64, answer: Option<u64>) -> Traffic {
    let since_request = Duration::from_millis(request);
    Traffic {
        since_request,
        since_answer: answer.map(Duration::from_millis),
        waited: since_request,
        since_transfer: Duration::MAX,
    }
}

#[test]
fn a_member_is_stalled_if_most_connections_in_use_have_waited_for_longer_than_an_election() {
    let (stuck, served, idle) = (traffic(3000, None), traffic(100, Some(90)), traffic(9000, Some(8990)));
    assert!(is_stalled(&[stuck, stuck, served]) && is_stalled(&[stuck, idle, idle]));
    assert!(!is_stalled(&[stuck, served]) && !is_stalled(&[traffic(2900, None)]) && !is_stalled(&[]));
    assert!(has_recovered(&[stuck, served], SECOND));
    assert!(!has_recovered(&[stuck, idle, traffic(7000, Some(10))], SECOND * 8));
}

#[test]
fn a_connection_is_closed_between_requests_until_time_runs_out() {
    let ms = Duration::from_millis;
    let closes =
        |waited, request, answer| may_close(Urgency::Pressing(ms(waited)), traffic(request, answer), SECOND);
    assert_eq!([20, 30, 90].map(|answer| closes(0, 100, Some(answer))), [false, true, false]);
    assert_eq!([0, 300].map(|waited| closes(waited, 600, Some(590))), [false, true]);
    assert_eq!([1100, 1200].map(|waited| closes(waited, 10, Some(5))), [false, true]);
    assert_eq!([1900, 2000].map(|waited| closes(waited, 5000, None)), [false, true]);
    assert!(closes(300, 9000, None));
    // After GOAWAY, what looks like an answer may be another client's watch event.
    let lingers = |request, answer| !may_close(Urgency::Lingering(SECOND), traffic(request, answer), SECOND);
    assert!(lingers(100, Some(30)) && !lingers(1000, Some(990)));

    let returns = |request, answer, since_close| {
        may_close(Urgency::Optional, traffic(request, answer), ms(since_close))
    };
    assert!(returns(2000, Some(1990), 50));
    assert!(!returns(2000, Some(1990), 10) && !returns(2000, None, 50) && !returns(40, Some(30), 50));
    assert!(!returns(9000, None, 50));
    let streaming = Traffic { since_transfer: SECOND, ..traffic(9000, Some(8990)) };
    assert!(!may_close(Urgency::Optional, streaming, SECOND));
}

#[test]
fn a_named_host_that_has_moved_back_is_dialled_at_its_present_address() {
    let mut world = Case::of(2).world();
    let moved = Site { ip: site(9).ip, ..site(2) };
    Arc::make_mut(world.node_state.cluster.as_mut().unwrap()).sites.push(moved);
    let learnt = node_state(plan(&world).presence);
    assert_eq!(backends(&learnt, None)[1].address, "192.0.2.2:2379");
}

#[test]
fn the_wait_for_a_stuck_gateway_does_not_begin_again_when_quorum_does() {
    let mut world = with_gateway(restarting().led_by(3), None, None).after(3).world();
    world.clocks = Clocks::advanced(&blind(world.clone()), SECOND);
    begins(plan(&world).member, "restarting");
}
