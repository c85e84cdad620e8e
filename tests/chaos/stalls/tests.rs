use test_case::test_case;

use super::*;
use crate::record::Effect::*;

/// A run of 100 s on etcd 3.6. The first voter of each view leads.
struct Run(Record);

fn seconds(range: Range<u64>) -> Range<Time> {
    Time::from_secs(range.start)..Time::from_secs(range.end)
}

fn voters(hosts: &[Host]) -> Run {
    Run(Record { minor: 6, end: Time::from_secs(100), ..Record::default() }).then(0, hosts)
}

impl Run {
    fn then(mut self, second: u64, hosts: &[Host]) -> Self {
        let voters = hosts.iter().map(|&host| Member { id: host.into(), host, has_started: true }).collect();
        self.0.views.push(View { at: Time::from_secs(second), leader: hosts[0], voters, learners: vec![] });
        self
    }

    fn with(mut self, effect: Effect, during: Range<u64>) -> Self {
        self.0.harms.push(Harm { effect, during: seconds(during) });
        self
    }

    fn on_3(mut self, minor: u32) -> Self {
        self.0.minor = minor;
        self
    }

    fn explains(&mut self, stall: Range<u64>) -> bool {
        // The last write comes just before whatever happens in that second.
        let Range { start, end } = seconds(stall);
        let ticks = steps(STEP / 2..self.0.end).filter(|at| !(start..end).contains(at));
        self.0.other_writes = ticks.collect();
        let found = stalls(&self.0);
        assert_eq!(found.len(), 1);
        found[0].is_explained()
    }
}

#[test_case(voters(&[1, 2, 3]), 20..22; "with no fault")]
#[test_case(voters(&[1, 2, 3]).with(Dead(1), 20..20), 20..100; "that never ends")]
#[test_case(voters(&[1, 2, 3]).with(Frozen(3), 10..40).then(20, &[1, 3]), 20..40; "after a healthy voter left")]
#[test_case(voters(&[1]).with(Frozen(2), 10..40).then(20, &[1, 2]), 20..40; "after a dead voter was added")]
fn nothing_explains_a_stall(mut run: Run, stall: Range<u64>) {
    assert!(!run.explains(stall));
}

#[test]
fn a_change_that_raced_the_fault_is_not_the_wardens_doing() {
    assert!(voters(&[1, 2, 3]).with(Frozen(3), 19..40).then(20, &[1, 3]).explains(20..40));
}

#[test]
fn only_the_removal_of_a_voter_that_takes_no_packets_explains_a_stall_and_only_for_ten_seconds() {
    let removing = |effect| voters(&[3, 1, 4]).with(effect, 5..20).then(20, &[3, 1]);
    assert!(removing(Split(vec![4, 5])).explains(20..29) && removing(Frozen(4)).explains(20..29));
    assert!(!removing(Split(vec![4, 5])).explains(20..32) && !removing(Split(vec![4, 5])).explains(22..25));
    assert!(!removing(Dead(4)).explains(20..29) && !removing(Split(vec![5])).explains(20..29));
}

#[test]
fn a_restart_explains_a_stall_only_if_it_was_inherent_or_a_fault_overtook_it() {
    let restarting = |mut run: Run, restarts: &[(Host, u64)]| {
        run.0.restarts = restarts.iter().map(|&(host, second)| (host, seconds(second..second + 2))).collect();
        run.explains(20..23)
    };
    assert!(restarting(voters(&[1, 2]), &[(2, 20)]));
    assert!(restarting(voters(&[1, 2, 3]).with(Frozen(3), 19..40), &[(2, 20)]));
    assert!(!restarting(voters(&[1, 2, 3]).with(Frozen(3), 10..40), &[(2, 20)]));
    assert!(!restarting(voters(&[1, 2, 3]), &[(1, 20)]));
    assert!(!restarting(voters(&[1, 2, 3]), &[(2, 19), (3, 20)]));
}

#[test]
fn a_fault_of_a_minority_or_of_wardens_explains_nothing() {
    for effect in [Frozen(3), Dead(3), Lost(3), Split(vec![3, 4]), Dead(5), Unattended(1)] {
        assert!(!voters(&[1, 2, 3]).with(effect.clone(), 20..40).explains(20..23), "{effect:?}");
    }
}

#[test]
fn the_loss_of_the_leader_explains_an_election_and_no_more() {
    for effect in [Frozen(1), Dead(1), Lost(1), Split(vec![1, 4])] {
        let mut run = voters(&[1, 2, 3]).with(effect.clone(), 20..40);
        assert!(run.explains(20..23) && !run.explains(20..30) && !run.explains(17..22), "{effect:?}");
    }
}

#[test]
fn the_loss_of_a_majority_explains_its_length_and_a_recovery() {
    let mut run = voters(&[1, 2, 3]).with(Split(vec![2]), 10..60).with(Frozen(3), 20..40);
    assert!(run.explains(20..45));
    assert!(!run.explains(20..55));
    assert!(!run.explains(15..40));
}

#[test]
fn a_member_that_serves_again_is_no_longer_an_excuse() {
    let mut run = voters(&[1, 2]).with(Dead(2), 20..20);
    assert!(run.explains(24..27));
    run.0.writes.insert(2, vec![Time::from_secs(22)]);
    assert!(!run.explains(24..27));
}

#[test]
fn a_dead_member_waits_for_its_warden_and_a_frozen_one_does_not() {
    let run = |effect| voters(&[1, 2]).with(Unattended(2), 15..50).with(effect, 20..21);
    assert!(run(Dead(2)).explains(20..53));
    assert!(!run(Frozen(2)).explains(20..53));
    assert!(!voters(&[1, 2]).with(Dead(2), 20..21).explains(20..53));
}

#[test]
fn a_voter_that_has_yet_to_start_is_an_excuse_only_beside_a_fault() {
    let run = || {
        let mut run = voters(&[1, 2, 3]).on_3(1);
        run.0.views[0].voters[2].has_started = false;
        run
    };
    assert!(run().with(Frozen(2), 20..40).explains(20..40));
    assert!(!run().explains(20..23));
}

#[test]
fn a_partition_is_over_once_every_voter_serves() {
    let mut run = voters(&[1, 2]).with(Split(vec![2]), 10..20);
    assert!(run.explains(24..38) && !run.explains(24..43));
    run.0.writes.extend([1, 2].map(|host| (host, vec![Time::from_secs(22)])));
    assert!(!run.explains(24..27));
}

#[test]
fn the_inherent_pauses_are_excused_only_where_they_apply() {
    let second_voter = || voters(&[1]).then(20, &[1, 2]);
    assert!(second_voter().on_3(3).explains(20..23));
    assert!(!second_voter().on_3(3).explains(20..40));
    assert!(!second_voter().on_3(4).explains(20..23));
    assert!(!voters(&[1, 2]).then(20, &[1, 2, 3]).on_3(3).explains(20..23));

    let leader_removed = || voters(&[1, 2]).then(22, &[2]);
    assert!(leader_removed().on_3(2).explains(20..22));
    assert!(!leader_removed().on_3(3).explains(20..22));
    assert!(!voters(&[1, 2, 3]).then(22, &[2, 3]).on_3(2).explains(20..22));
}

#[test]
fn a_returning_member_deposes_the_leader_only_without_pre_vote() {
    let run = || voters(&[1, 2, 3]).with(Split(vec![3]), 10..20);
    assert!(run().on_3(3).explains(21..23));
    assert!(!run().on_3(4).explains(21..23));
}

#[test]
fn a_measured_hiccup_explains_itself_and_an_election() {
    let mut run = voters(&[1, 2, 3]);
    run.0.hiccups.push(seconds(20..23));
    assert!(run.explains(20..25));
    assert!(!run.explains(20..31));
}
