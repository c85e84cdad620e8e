//! Several learners at once, which only members with the same `--max-learners` agree on.

use super::*;
use crate::sim::state::WITH_LENIENT_ADDS;

fn learners(sim: &Sim) -> usize {
    sim.members().count() - sim.voters().count()
}

fn limits(sim: &Sim) -> Vec<Option<usize>> {
    sim.hosts.iter().filter_map(|host| Some(host.own()?.settings.max_learners)).collect()
}

fn advance_log(step: &Step) -> bool {
    matches!(step, Step::Call(Call::AdvanceLog { .. }))
}

/// The members on those nodes run as an earlier release started them.
fn without_limit(script: Script, nodes: &[usize]) -> Checked<Script> {
    let forget = |host: &mut Host| {
        let own = host.node_state.member.as_mut().unwrap();
        Arc::make_mut(&mut own.settings).max_learners = None;
        host.process.as_mut().unwrap().settings = Some(own.settings.clone());
    };
    script.with(|sim| nodes.iter().for_each(|node| forget(&mut sim.hosts[*node]))).work()
}

/// The add for node 3 goes unanswered, and that node is closed, so that node 4 is next.
fn with_a_late_add(script: Script) -> Checked<Script> {
    let sent = script.scale(4)?.until(add)?.then(Event::Act(0, Ending::Delayed))?;
    sent.fault(PowerOff, 3)?.then(Event::Expire(3))
}

fn three_of_five() -> Checked<Script> {
    Script::cluster(WITH_LENIENT_ADDS, 5, 3)
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::SeveralLearnersOnlyIfAllAllow => without_limit(three_of_five()?, &[2])?.scale(5)?.work(),
        Guard::LateLearnerCounts => {
            let mixed = with_a_late_add(without_limit(three_of_five()?, &[2])?)?;
            mixed.never(promote)?.then(Event::Land(0))
        }
        Guard::RaiseOnlyWithCleanLog => {
            let refused = with_a_late_add(without_limit(three_of_five()?, &[0, 1, 2])?)?.until(promote)?;
            let grown = refused.then(Event::Land(0))?.resume()?.work()?.then(AgesPass)?;
            grown.ask(Command::Tune { is_fatal: false }, 0)?.work()
        }
        _ => {
            let grown = Script::cluster(WITH_LENIENT_ADDS, 3, 1)?.scale(3)?.until(advance_log)?;
            grown.ask(Command::Release, 1)?.then(Event::Expire(1))?.without(0)
        }
    }
}

#[test]
fn learners_are_added_together_and_start_one_at_a_time() -> Checked {
    let mut script = Script::cluster(WITH_LENIENT_ADDS, 5, 1)?.scale(5)?;
    for node in 1..5 {
        let starts = |sim: &Sim| learners(sim) == 5 - node && sim.hosts[node].pending().is_some();
        script = script.until(first_start)?.expect("all earlier ones to be voters", starts).resume()?;
    }
    script.until(advance_log)?.expect("five voters", |sim| sim.voters().count() == 5).end()
}

#[test]
fn a_boot_member_leaves_before_the_other_two_join_together() -> Checked {
    let alone = Script::unsettled(WITH_LENIENT_ADDS, 3, 1, 3).until(remove)?;
    let added =
        alone.expect("one successor", |sim| sim.members().count() == 2).resume()?.until(first_start)?;
    added.expect("two learners", |sim| learners(sim) == 2).end()
}

#[test]
fn an_older_etcd_or_an_older_warden_takes_one_learner_at_a_time() -> Checked {
    let older_warden = Event::Local(LocalFault::OlderRelease, 2);
    for script in [cluster(3, 1)?, Script::cluster(WITH_LENIENT_ADDS, 3, 1)?.then(older_warden)?.work()?] {
        script.scale(3)?.until(first_start)?.expect("one learner", |sim| learners(sim) == 1).end()?;
    }
    Ok(())
}

#[test]
fn a_learner_whose_host_dies_while_it_waits_is_withdrawn_and_holds_up_no_other() -> Checked {
    let waiting = Script::cluster(WITH_LENIENT_ADDS, 4, 1)?.scale(4)?.until(first_start)?.resume()?;
    let withdrawn = waiting.fault(PowerOff, 2)?.work()?.then(MinutesPass)?.work()?;
    withdrawn.expect("three voters", |sim| (sim.voters().count(), learners(sim)) == (3, 0)).end()
}

#[test]
fn the_limit_comes_with_the_next_rollout_and_restarts_nothing_by_itself() -> Checked {
    let before = without_limit(three_of_five()?, &[0, 1, 2])?.then(AgesPass)?.never(restart)?;
    let before = before.expect("no limit", |sim| limits(sim) == [None; 3]);
    let after = before.ask(Command::Tune { is_fatal: false }, 0)?.work()?;
    after.expect("the limit on each", |sim| limits(sim) == [Some(MAX_LEARNERS); 3]).end()
}

#[test]
fn a_node_whose_learner_waits_is_not_drained() -> Checked {
    Script::cluster(WITH_LENIENT_ADDS, 3, 1)?.scale(3)?.until(first_start)?.drain_refused(2)?.end()
}

#[test]
fn a_repair_goes_ahead_of_the_learners_that_wait() -> Checked {
    let joining = three_of_five()?.scale(5)?.until(first_start)?.resume()?;
    let repairing = joining.fault(Wipe, 2)?.until(remove)?;
    repairing.expect("a learner that waits", |sim| learners(sim) == 1).end()
}

#[test]
fn an_unanswered_add_holds_up_no_join_where_every_member_takes_both() -> Checked {
    let joining = with_a_late_add(three_of_five()?)?.until(promote)?.then(Event::Land(0))?;
    joining.expect("both learners", |sim| learners(sim) == 2).end()
}
