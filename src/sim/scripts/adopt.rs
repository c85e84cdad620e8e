//! `adopt` and `release` on the model, and a cluster in which only some members have a warden.

use super::*;
use crate::plan::adopt::{self, Migration, MigrationStatus, MigrationStep, Phase};
use crate::sim::act::revisions;

fn is_whole(sim: &Sim) -> bool {
    sim.voters().eq((0..3).map(|host| id_on(sim, host)))
}

impl Script {
    /// The command on `host` goes on, with time passing while it waits, until it has ended.
    fn conclude(mut self, host: usize) -> Checked<Self> {
        for _ in 0..10 {
            self = self.work()?;
            if self.sim().hosts[host].migrator.is_some() {
                self = self.then(AWhilePasses)?;
            }
        }
        Ok(self.expect("the command to have ended", |sim| sim.hosts[host].migrator.is_none()))
    }

    fn migration(self, command: Command, hosts: &[usize]) -> Checked<Self> {
        hosts.iter().try_fold(self, |script, &host| {
            let done = script.ask(command, host)?.conclude(host)?;
            let done = done.expect("success", |sim| sim.hosts[host].failed_migration.is_none());
            if command == Command::Adopt { done.mend(host)?.work() } else { Ok(done) }
        })
    }

    fn fails_with(self, host: usize, words: &str) -> Checked<Self> {
        let has_failed =
            |sim: &Sim| sim.hosts[host].failed_migration.as_ref().is_some_and(|why| why.contains(words));
        Ok(self.conclude(host)?.expect(words, has_failed))
    }

    fn beside(self, host: usize) -> Checked<Self> {
        self.then(Event::Local(LocalFault::WardenBeside, host))
    }
}

/// Three members, of which node 0's alone has a warden. Node 3 is spare.
fn half_adopted() -> Checked<Script> {
    cluster(4, 3)?.migration(Command::Release, &[1, 2])
}

#[test]
fn the_last_to_leave_clears_the_records_and_the_first_to_adopt_opens_them() -> Checked {
    let assigned = |sim: &Sim| sim.state().map(|state| state.assignments.len());
    let two_gone = three()?.migration(Command::Release, &[0, 1])?;
    let two_gone = two_gone.expect("one assigned member", |sim| assigned(sim) == Some(1));
    let all_gone =
        two_gone.migration(Command::Release, &[2])?.expect("no records", |sim| sim.state().is_none());
    let one_back = all_gone.migration(Command::Adopt, &[1])?.then(AgesPass)?.work()?;
    let one_back = one_back.expect("no boot member, and no change", |sim| {
        let has_no_boot = sim.state().is_some_and(|state| state.boot_members.is_empty());
        is_whole(sim) && sim.size() == 3 && has_no_boot && assigned(sim) == Some(1)
    });
    one_back.migration(Command::Adopt, &[0, 2])?.expect("the same members", is_whole).end()
}

#[test]
fn no_migration_stops_a_member_without_quorum_to_spare() -> Checked {
    let mut outcomes = std::collections::BTreeSet::new();
    for (host, command) in [(0, Command::Release), (1, Command::Adopt), (2, Command::Adopt)] {
        for (looks, is_cut_short) in (0..5).flat_map(|looks| [(looks, false), (looks, true)]) {
            let mut script = half_adopted()?.ask(command, host)?;
            for _ in 0..looks {
                script = script.with(|sim| {
                    let events = [Event::Expire(host), Event::Turn(host, Ending::Clean), Event::Raft(0)];
                    events.into_iter().for_each(|event| _ = sim.apply(event).unwrap());
                });
            }
            let script = script.fault(PowerOff, (host + 1) % 3)?.with(|sim| {
                // As after a command that died just before its stop.
                let phase = sim.hosts[host].migrator.as_mut().map(|it| &mut it.migration.phase);
                if let Some(phase @ Phase::Queueing) = phase.filter(|_| is_cut_short) {
                    *phase = Phase::Stopping;
                }
            });
            let ended = script.conclude(host)?.expect("quorum and a free slot", |sim| {
                sim.has_quorum() && sim.state().is_some_and(|state| state.slot.is_none())
            });
            outcomes.insert(ended.sim().hosts[host].failed_migration.is_none());
            ended.end()?;
        }
    }
    assert_eq!(outcomes.len(), 2, "some must go through, and some be refused");
    Ok(())
}

#[test_matrix([false, true])]
fn a_member_that_does_not_return_is_put_back_and_the_slot_with_it(keeps_exiting: bool) -> Checked {
    let script = half_adopted()?;
    let before = script.sim().state().cloned();
    let asked = script.ask(Command::Adopt, 1)?;
    let (started, words) = match keeps_exiting {
        true => (asked.then(Event::Local(LocalFault::CrashLoop, 1))?, "keeps exiting"),
        false => (asked.alone(1)?.fault(KillMember, 1)?, "not healthy after 1m"),
    };
    let put_back = started.fails_with(1, words)?.expect("all as it was", |sim| {
        let is_forgotten = sim.hosts[1].node_state == NodeState::default();
        sim.state() == before.as_ref() && sim.connected().len() == 3 && is_forgotten
    });
    put_back.end()
}

#[test]
fn members_that_no_warden_owns_stay_whatever_the_spec_says_or_befalls_them() -> Checked {
    let tuned = half_adopted()?.ask(Command::Tune { is_fatal: false }, 0)?.scale(1)?.never(remove)?;
    let tuned = tuned.expect("no restart of theirs", |sim| {
        let mut settings = sim.hosts[1..3].iter().map(|host| host.process.as_ref()?.settings.as_ref());
        settings.all(|it| it.is_some_and(|it| it.pod.etcd_env.is_empty()))
    });
    let dead = tuned.scale(3)?.fault(PowerOff, 2)?.work()?.then(AgesPass)?.never(remove)?;
    // They count towards quorum.
    dead.drain_refused(0)?.end()
}

#[test]
fn a_warden_beside_a_standalone_member_leaves_it_alone() -> Checked {
    let script = half_adopted()?.fault(KillMember, 1)?.beside(1)?.work()?;
    assert!(matches!(plan(&script.world(1)).member, Some(Err(Wait::NotAdopted { .. }))));

    // With a data directory of its own, it tells the others that it has no member at that address.
    let mut world = script.world(0);
    world.local.tls.vacancies = vec![script.world(1).node.site.peer_url()];
    assert!(matches!(plan(&world).cluster, Some(Err(Wait::Degraded { .. }))));
    script.end()
}

#[test]
fn a_standalone_member_is_replaced_only_once_it_has_a_successor() -> Checked {
    let script = three()?.migration(Command::Release, &[2])?;
    let world = script.world(0);
    let asked = script.with(|sim| {
        let cluster = Cluster::current(&world).unwrap();
        let step = request::replace(cluster, cluster.view.member(id_on(sim, 2)).unwrap()).unwrap().unwrap();
        assert_eq!(sim.carry_out(0, &step, revisions(&world), Ending::Clean), Ok(true));
    });
    asked.never(remove)?.end()
}

#[test]
fn an_adoption_waits_for_another_nodes_turn() -> Checked {
    let drained = half_adopted()?.drain(0)?.work()?;
    let tip = drained.sim().tip.clone().unwrap();
    let refused = drained.ask(Command::Adopt, 1)?.fails_with(1, "node-0 holds the disruption slot")?;
    refused.expect("no write", |sim| Arc::ptr_eq(&tip, sim.tip.as_ref().unwrap())).end()
}

#[test]
fn an_adoption_that_would_make_a_member_surplus_is_refused() -> Checked {
    half_adopted()?.scale(1)?.ask(Command::Adopt, 1)?.fails_with(1, "raise the size to 3")?.end()
}

#[test]
fn a_resumed_adoption_stops_nothing_blindly_and_gives_way_to_a_person() -> Checked {
    let asked = half_adopted()?.ask(Command::Adopt, 1)?;
    let migration =
        Migration { phase: Phase::Starting, ..asked.sim().hosts[1].migrator.clone().unwrap().migration };
    let overdue = MigrationStatus { was_started: true, is_running: true, ..MigrationStatus::default() };
    assert!(adopt::next(&blind(asked.world(1)), &migration, &overdue).is_err());
    let unparked = MigrationStatus { is_unparked: true, is_steady: true, ..overdue };
    assert!(matches!(adopt::next(&asked.world(1), &migration, &unparked), Ok(MigrationStep::Revert(_))));
    asked.end()
}

#[test]
fn a_standalone_member_is_not_taken_up_when_the_records_are_gone() -> Checked {
    let mut world = half_adopted()?.beside(1)?.fault(KillMember, 1)?.work()?.world(1);
    *records_in(&mut world) = Records::default();
    assert!(matches!(plan(&world).member, Some(Err(Wait::NotAdopted { .. }))));
    Ok(())
}

#[test]
fn a_restore_does_not_count_on_a_warden_to_stop_a_standalone_member() -> Checked {
    let beside = half_adopted()?.beside(1)?.beside(2)?;
    let asked = beside.refused(Event::Person(Command::Recovery(RecoveryKind::Restore), 0))?;
    let mut world = asked.world(3);
    // Nor, if that member serves nobody, is its node said to have stopped.
    world.recovery_view.halted = true;
    for is_occupied in [true, false] {
        world.local.is_occupied = is_occupied;
        assert_eq!(recovery::recovery_status(&world).halted, !is_occupied);
    }
    Ok(())
}

#[test]
fn a_member_is_not_released_before_the_cluster_knows_its_new_address() -> Checked {
    let moved = three()?.fault(ChangeAddress, 1)?.until(restart)?.act(1)?;
    let serving = moved.raft()?.alone(1)?;
    serving.ask(Command::Release, 1)?.fails_with(1, "a change of address")?.end()
}

#[test]
fn no_second_voter_is_added_beside_a_standalone_member_that_nobody_could_clear_it_for() -> Checked {
    let released = Script::cluster(WITHOUT_LEARNERS, 2, 1)?.migration(Command::Release, &[0])?;
    released.ask(Command::Scale(2), 1)?.never(add)?.end()
}

#[test]
fn an_unanswered_add_holds_up_a_release_and_an_adoption_for_replace_after() -> Checked {
    let mut script = with_an_unanswered_add(3)?.then(Event::Vanish(0))?;
    for command in [Command::Release, Command::Adopt] {
        let is_queueing = |sim: &Sim| {
            sim.hosts[1].migrator.as_ref().is_some_and(|it| it.migration.phase == Phase::Queueing)
        };
        let waiting = script.ask(command, 1)?.work()?.then(MinutesPass)?.work()?;
        let done = waiting.expect("a wait", is_queueing).conclude(1)?;
        script = done.expect("success", |sim| sim.hosts[1].failed_migration.is_none());
    }
    script.end()
}

#[test]
fn the_last_to_leave_clears_the_records_once_though_a_spare_puts_them_back() -> Checked {
    let script = half_adopted()?.ask(Command::Release, 0)?;
    let alone = script.fault(KillWarden, 3)?.then(Event::Expire(3))?;
    let (migration, mut world) = (alone.sim().hosts[0].migrator.clone().unwrap().migration, alone.world(0));
    records_in(&mut world).nodes.clear();
    let migration = Migration { phase: Phase::Settling(None), ..migration };
    let next = |has_cleared| {
        adopt::next(&world, &migration, &MigrationStatus { has_cleared, ..MigrationStatus::default() })
    };
    assert_eq!(next(false), Ok(MigrationStep::Clear));
    let Ok(MigrationStep::Commit(commit)) = next(true) else { panic!("nothing is committed") };
    assert!(commit.state.iter().all(|state| state.assignments.is_empty()));
    Ok(())
}

#[test]
fn a_spare_that_was_away_for_the_last_release_holds_up_neither_that_nor_an_adoption() -> Checked {
    let away = cluster(2, 1)?.fault(CutOff, 1)?.then(Event::Expire(1))?;
    let mut script = away.ask(Command::Release, 0)?.then(Event::Expire(0))?;
    while script.sim().state().is_some() {
        if script.sim().hosts[0].process.is_some() && !script.sim().has_quorum() {
            script = script.raft()?;
        }
        script = script.turn(0)?;
    }
    let released = script.mend(1)?.conclude(0)?;
    let Some(Err(wait @ Wait::RecordsMissing { .. })) = plan(&released.world(1)).cluster else {
        panic!("the spare does not wait for the records")
    };
    assert!(wait.explained().contains("`etcd-warden release` here"), "{wait}");
    released.migration(Command::Adopt, &[0])?.expect("records", |sim| sim.state().is_some()).end()
}
