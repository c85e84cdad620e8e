//! Choices that are a matter of judgement and not of safety, so no promise would catch a wrong one.

use super::*;
use crate::plan::runs_a_learner;

fn holders(sim: &Sim) -> Vec<usize> {
    sim.nodes().filter(|node| sim.hosts[*node].process.is_some()).collect()
}

fn in_zones(mut script: Script, zones: &[&str]) -> Checked<Script> {
    for (node, zone) in zones.iter().enumerate() {
        let labels = [("topology.kubernetes.io/zone".into(), zone.to_string())].into();
        script = script.with_node(node, |node| node.labels = labels);
    }
    script.work()
}

fn edit_registration(world: &mut World, node: usize, change: impl FnOnce(&mut Registration)) {
    change(Arc::make_mut(&mut records_in(world).nodes[node]));
}

/// Three members and a spare. Node 1 is no place for a member any more.
fn tainted() -> Checked<Script> {
    Ok(cluster(4, 3)?.with_node(1, |node| node.taints = vec!["retired:NoExecute".parse().unwrap()]))
}

#[test]
fn growing_and_shrinking_keep_the_zones_spread() -> Checked {
    let zoned = in_zones(cluster(5, 1)?, &["a", "a", "a", "b", "c"])?;
    let grown = zoned.scale(3)?.work()?.expect("one in each zone", |sim| holders(sim) == [0, 3, 4]);
    let shrunk = grown.scale(5)?.work()?.scale(3)?.work()?;
    shrunk.expect("one in each zone, and the leader kept", |sim| holders(sim) == [0, 3, 4]).end()
}

#[test]
fn a_shrink_takes_the_unhealthy_member_first() -> Checked {
    let shrunk = cluster(4, 4)?.fault(PowerOff, 1)?.scale(3)?.work()?;
    let waiting = shrunk.expect("a wait for its links to time out", |sim| sim.members().count() == 4);
    let shrunk = waiting.then(AWhilePasses)?.work()?;
    let are_the_rest = |sim: &Sim| holders(sim) == [0, 2, 3] && sim.connected().len() == 3;
    shrunk.expect("the three that are up", are_the_rest).end()
}

#[test]
fn a_member_on_a_tainted_node_leaves_only_after_its_successor_has_come() -> Checked {
    let leaving = tainted()?.until(remove)?;
    let moved = leaving.expect("four", |sim| sim.connected().len() == 4).act(0)?.work()?;
    moved.expect("the spare in its place", |sim| holders(sim) == [0, 2, 3]).end()
}

#[test]
fn a_node_that_can_hold_no_member_coordinates_only_while_no_other_warden_is_up() -> Checked {
    let is_worker =
        |sim: &Sim| sim.tip.as_ref().unwrap().records().coordinator.as_ref().unwrap().node == "node-3";
    let with_worker = cluster(4, 3)?.then(Event::Local(LocalFault::Taint, 3))?.work()?;
    let vacant = with_worker.fault(KillWarden, 0)?.then(Event::Expire(0))?;
    assert_eq!(plan(&vacant.world(3)).presence, None);
    let vacant = vacant.then(AWhilePasses)?;
    assert_eq!(plan(&vacant.world(3)).presence, Some(Ok(Step::Campaign)));
    let alone = vacant.faults(KillWarden, [1, 2])?.work()?.expect("the worker", is_worker);
    alone.mend(1)?.work()?.expect("a master", |sim| !is_worker(sim)).end()
}

#[test]
fn a_cordoned_node_keeps_its_member_and_holds_up_the_removal_of_another() -> Checked {
    let cordoned = cluster(4, 4)?.with_node(1, |node| node.cordoned = true).work()?;
    let held_up = cordoned.scale(3)?.work()?.expect("four", |sim| holders(sim).len() == 4);
    let uncordoned = held_up.with_node(1, |node| node.cordoned = false).work()?;
    uncordoned.expect("three", |sim| holders(sim) == [0, 1, 2]).end()
}

#[test]
fn no_member_leaves_while_clients_have_yet_to_find_another() -> Checked {
    let mut world = three()?.scale(2)?.world(0);
    assert!(matches!(plan(&world).cluster, Some(Ok(_))));
    let staying = world.node_state.member.as_ref().map(|own| own.id);
    edit_registration(&mut world, 1, |registration| registration.unconnected = staying);
    assert!(matches!(plan(&world).cluster, Some(Err(Wait::ClientsConnecting { .. }))));
    Ok(())
}

#[test]
fn a_stuck_gateway_holds_a_removal_up_only_for_a_while() -> Checked {
    let stuck = three()?.then(Event::Local(LocalFault::StuckGateway, 1))?.work()?;
    let waiting = stuck.scale(2)?.never(remove)?.expect("three", |sim| holders(sim).len() == 3);
    waiting.then(AWhilePasses)?.work()?.expect("two", |sim| holders(sim).len() == 2).end()
}

#[test]
fn a_learner_that_missed_its_announcement_is_restarted_or_promoted_but_never_both() -> Checked {
    let records_promotion = |step: &Step| {
        let Step::Commit(Commit { state: Some(state), .. }) = step else { return false };
        state.join().is_some_and(|join| matches!(join.stage, JoinStage::Promoting(_)))
    };
    let caught_up = cluster(2, 1)?.scale(2)?.until(records_promotion)?.alone(1)?;
    let warn =
        |world: &mut World| edit_registration(world, 1, |it| it.member.as_mut().unwrap().may_restart = true);
    let restarts = |world: &World| plan(world).member == Some(Ok(Step::Launch(Launch::Restart)));

    let mut joiner = caught_up.world(1);
    joiner.local.missed_announcement = true;
    assert!(!restarts(&joiner));
    let Some(Ok(Step::Register(told))) = plan(&joiner).presence else { panic!("it says nothing") };
    assert!(told.member.as_ref().unwrap().may_restart);
    warn(&mut joiner);
    assert!(restarts(&joiner));
    let mut beside_an_earlier_release = joiner.clone();
    edit_registration(&mut beside_an_earlier_release, 0, |it| it.heeds_may_restart = false);
    assert!(!restarts(&beside_an_earlier_release));
    joiner.local.rollout.available_versions = Some(Arc::new(AvailableVersions::Images(None)));
    assert!(restarts(&joiner) && runs_a_learner(&joiner) && !runs_a_learner(&caught_up.world(0)));

    // A kubelet that is slow to carry the restart out must not get to stop a voter, nor be asked again.
    let mut handed_over = joiner.clone();
    (handed_over.local.missed_announcement, handed_over.local.is_restart_pending) = (false, true);
    let Some(Ok(Step::Register(told))) = plan(&handed_over).presence else { panic!("it says nothing") };
    assert!(told.member.as_ref().unwrap().may_restart && !restarts(&handed_over));

    // One that would take no tokens restarts only once it has its data.
    (joiner.local.missed_announcement, joiner.local.may_lack_tokens) = (false, true);
    assert!(restarts(&joiner));
    let learner = view_in(&mut joiner).members.iter_mut().find(|member| !member.is_voter()).unwrap();
    learner.probe = Err("it is receiving the snapshot".into());
    assert!(!restarts(&joiner));

    let recorded = caught_up.act(0)?;
    let (mut coordinator, mut joiner) = (recorded.world(0), recorded.world(1));
    assert!(matches!(plan(&coordinator).cluster, Some(Ok(Step::Call(Call::Promote { .. })))));
    joiner.local.missed_announcement = true;
    [&mut coordinator, &mut joiner].into_iter().for_each(warn);
    assert!(matches!(plan(&coordinator).cluster, Some(Err(Wait::CatchingUp { .. }))) && !restarts(&joiner));
    Ok(())
}

#[test]
fn a_restart_between_two_observations_has_the_members_compared_again() -> Checked {
    let mut world = three()?.world(0);
    world.jobs.compared =
        world.cluster_view.current().unwrap().members.iter().map(|member| member.id).collect();
    let still_compared = [Some(7), None, Some(7), Some(8)].map(|incarnation| {
        edit_registration(&mut world, 2, |it| it.member.as_mut().unwrap().incarnation = incarnation);
        world.jobs = Jobs::advanced(&world, Duration::ZERO);
        world.jobs.compared.len()
    });
    assert_eq!(still_compared, [3, 3, 3, 2]);
    Ok(())
}

#[test]
fn a_slow_learner_stays_for_as_long_as_it_makes_progress() -> Checked {
    let started = cluster(2, 1)?.scale(2)?.until(first_start)?.act(1)?;
    let mut world = started.alone(1)?.world(0);
    let mut four_minutes_later = |received| {
        edit_registration(&mut world, 1, |it| it.member.as_mut().unwrap().progress = received);
        world.clocks = Clocks::advanced(&world, Duration::from_mins(4));
        plan(&world).cluster.unwrap().map_or_else(|wait| wait.reason().into(), |step| step.to_string())
    };
    for received in [1, 2, 3, 4, 4] {
        assert_eq!(four_minutes_later(received), "CatchingUp");
    }
    assert!(four_minutes_later(4).contains("began withdrawing etcd-0001: it made no progress for 5m"));
    Ok(())
}

#[test]
fn a_preview_lists_the_operations_the_pauses_and_what_would_stop_them() -> Checked {
    let of = |version, size, new_size| {
        let world = Script::cluster(version, 3, size)?.world(0);
        Checked::Ok(preview(Cluster::current(&world).unwrap(), &Spec::of_size(new_size)))
    };
    let grown = of(WITH_LEARNERS, 1, 4)?;
    assert_eq!(grown.steps, ["add etcd-0001 on node-1", "add etcd-0002 on node-2"]);
    assert!(grown.pauses.is_empty() && grown.blocked.unwrap().contains("no eligible node is free"));
    assert!(of(WITHOUT_LEARNERS, 1, 3)?.pauses.concat().contains("writes pause until it has started"));
    let shrunk = of(WITH_LEARNERS, 3, 1)?;
    assert!(shrunk.steps.len() == 2 && shrunk.steps[0].starts_with("remove etcd-0002"));
    assert!(shrunk.blocked.is_none());
    Ok(())
}

#[test]
fn a_cached_copy_of_an_older_resource_never_wins() -> Checked {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    let edition = |created, generation| Edition { epoch: 0, created: at(created), generation };
    let mut world = cluster(1, 1)?.world(0);
    records_in(&mut world).desired.as_mut().unwrap().edition = Some(edition(20, 3));
    for (created, generation, wins) in [(20, 2, false), (10, 9, false), (20, 4, true), (30, 1, true)] {
        let (offered, source) = (edition(created, generation), world.source.as_mut().unwrap());
        (source.spec, source.authority) = (Spec::of_size(3).into(), Authority::Resource(offered));
        assert_eq!(matches!(plan(&world).spec, Some(Ok(Step::Commit(_)))), wins, "{offered:?}");
    }
    Ok(())
}

#[test]
fn two_replacements_in_place_go_one_after_the_other() -> Checked {
    let asked = three()?.ask(Command::ReplaceOwnMember, 1)?.ask(Command::ReplaceOwnMember, 2)?;
    let first_gone = asked.fault(KillWarden, 1)?.work()?.expect("two left", |sim| sim.connected().len() == 2);
    first_gone.mend(1)?.work()?.expect("both new", |sim| sim.past.has_stored.len() == 6).end()
}

#[test]
fn a_misplaced_member_is_still_the_one_to_go_when_its_warden_is_away() -> Checked {
    let away = tainted()?.until(first_start)?.fault(KillWarden, 1)?.act(3)?;
    away.work()?.expect("the spare in its place", |sim| holders(sim) == [0, 2, 3]).end()
}

#[test]
fn only_a_change_that_concerns_the_member_restarts_it() -> Checked {
    let mut world = three()?.world(1);
    Arc::make_mut(&mut world.node).site.warden_port = 99;
    assert_eq!(plan(&world).member, None);
    Arc::make_mut(&mut world.node).site.client_port = 98;
    assert!(matches!(plan(&world).member, Some(Ok(Step::Commit(_)))));
    world.local.obstacle = Some("port 98 is taken".into());
    assert!(matches!(plan(&world).member, Some(Err(Wait::LocalObstacle(_)))));
    Ok(())
}

#[test]
fn removing_a_member_of_a_cluster_that_is_short_does_not_invite_it_back() -> Checked {
    let world = three()?.scale(5)?.work()?.world(0);
    let cluster = Cluster::current(&world).unwrap();
    let step = request::remove(cluster, &cluster.view.members[2]).unwrap();
    assert_eq!(commit(step.map(Ok)).desired.unwrap().spec.size, 2);
    Ok(())
}

#[test]
fn the_boot_endpoint_is_recognised_however_it_is_spelt() {
    let mut spec = Spec::clone(&Script::unsettled(WITH_LEARNERS, 1, 1, 1).world(0).source.unwrap().spec);
    spec.self_hosted.as_mut().unwrap().boot_member_client_endpoint =
        Some("http://[2001:DB8:0::1]:2379".into());
    let contact = |url: &str| Contact { url: url.into(), answer: Answer::Refused };
    assert!(contact("http://[2001:db8::1]:2379").is_boot_endpoint_of(&spec));
    assert!(!contact("http://[2001:db8::2]:2379").is_boot_endpoint_of(&spec));
}

#[test]
fn a_dead_member_is_replaced_after_five_minutes_and_no_sooner() -> Checked {
    let dead = cluster(4, 3)?.fault(Destroy, 2)?.work()?;
    let waiting = dead.then(MinutesPass)?.then(AWhilePasses)?.never(remove)?;
    waiting.then(AWhilePasses)?.until(remove)?.end()
}

#[test]
fn a_replacement_that_cannot_be_in_place_says_why() -> Checked {
    let asked = three()?.scale(4)?.ask(Command::ReplaceOwnMember, 1)?.never(remove)?;
    assert!(matches!(plan(&asked.world(0)).cluster, Some(Err(Wait::NeedsSpare { .. }))));
    asked.end()
}
