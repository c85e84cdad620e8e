//! `scripts/simulate` runs these at full scale, through the variables that `setting` reads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{iter, thread};

use strum::IntoEnumIterator;

use super::event::{Command, Event, Fault};
use super::exhaustive::Scenario;
use super::random;
use super::settle::Fate;
use super::state::{Setup, WITH_LEARNERS, WITHOUT_LEARNERS};
use super::tls::TlsEvent;
use super::traps::trap_for;
use crate::plan::Guard;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// Enough to show the kinds, without drowning them.
const MOST_FAILURES: usize = 25;

/// How many schedules end with the majority's data destroyed, and the seeds that break a promise.
fn play_all(seeds: impl Iterator<Item = u64>) -> (usize, Vec<u64>) {
    let (mut destroyed, mut broken) = (0, vec![]);
    for seed in seeds {
        match random::play(seed) {
            Ok(fate) => destroyed += usize::from(fate == Fate::MajorityDestroyed),
            Err(why) => {
                println!("seed {seed}: {}", why.lines().next().unwrap_or_default());
                broken.push(seed);
            }
        }
        if broken.len() == MOST_FAILURES {
            break;
        }
    }
    (destroyed, broken)
}

#[test]
fn seeded_schedules_keep_every_promise() {
    if let Some(seed) = setting("SIM_SEED") {
        println!("{}", random::replay(seed));
        return assert!(random::play(seed).is_ok());
    }
    let (began, schedules) = (Instant::now(), setting("SIM_SCHEDULES").unwrap_or(500));
    let (first, next) = (setting("SIM_FIRST").unwrap_or(0), AtomicU64::new(0));
    let seeds = || iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|n| *n < schedules);
    let (destroyed, broken): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let threads = 0..thread::available_parallelism().map_or(1, usize::from);
        let shares: Vec<_> = threads.map(|_| scope.spawn(|| play_all(seeds().map(|n| first + n)))).collect();
        shares.into_iter().map(|share| share.join().expect("the model has panicked")).unzip()
    });
    if let Some(seed) = broken.concat().into_iter().min() {
        panic!("{}\nreplay: scripts/simulate --seed {seed}", random::replay(seed));
    }
    let (destroyed, took) = (destroyed.iter().sum::<usize>(), began.elapsed());
    println!(
        "{schedules} schedules in {took:.0?}: no promise broken; in {destroyed} the faults destroyed a majority"
    );
    assert!(destroyed as u64 * 5 < schedules, "too few schedules have to converge");
}

/// Each has broken a promise. A change to what the scheduler draws makes them ordinary seeds.
const REGRESSIONS: [u64; 24] = [
    3397, 4501, 6509, 55965, 70325, 74029, 77920, 130684, 191596, 192052, 292133, 333229, 363082, 363757,
    439068, 478357, 574309, 736429, 740181, 770781, 803229, 855981, 871437, 987104,
];

#[test]
fn the_rare_schedules_that_found_faults_keep_every_promise() {
    let (_, broken) = play_all(REGRESSIONS.into_iter());
    assert!(broken.is_empty(), "replay each of {broken:?} with scripts/simulate --seed");
}

#[test]
fn a_seed_replays_as_the_same_readable_trace() {
    let trace = random::replay(7);
    assert_eq!(trace, random::replay(7));
    assert!(trace.contains("adding etcd-000") && trace.ends_with("Converged"), "{trace}");
}

#[test]
fn small_clusters_keep_every_promise_in_every_order() {
    // A further node multiplies the orders as much as another fault does.
    let faults_on = |nodes| match setting("SIM_FAULTS") {
        Some(most) => (most as usize).saturating_sub(usize::from(nodes > 2)),
        None => usize::from(nodes == 1),
    };
    for version in [WITH_LEARNERS, WITHOUT_LEARNERS] {
        let scenario = |name, nodes, size, trigger| Scenario {
            name,
            setup: Setup { version, nodes, boot_members: 1, size },
            trigger,
        };
        let scale = |size| Some(Event::Person(Command::Scale(size), 0));
        for scenario in [
            scenario("pivot", 1, 1, None),
            scenario("grow from 1 to 2", 2, 1, scale(2)),
            scenario("shrink from 2 to 1", 2, 2, scale(1)),
            scenario("refill one of 2", 2, 2, Some(Event::Fault(Fault::Wipe, 1))),
            scenario("upgrade 1", 1, 1, Some(Event::Person(Command::SetMinor(version.minor + 1), 0))),
            scenario("put back 1 of 2", 2, 2, Some(Event::Person(Command::Tune { is_fatal: true }, 0))),
            scenario("change the CA of 1", 1, 1, Some(Event::Tls(TlsEvent::SwapCa))),
            scenario("grow from 2 to 3", 3, 2, scale(3)),
            scenario("shrink from 3 to 2", 3, 3, scale(2)),
            scenario("defragment 3", 3, 3, Some(Event::Person(Command::Defrag, 0))),
            scenario("replace one of 3", 3, 3, Some(Event::Fault(Fault::Wipe, 1))),
        ] {
            let (began, faults) = (Instant::now(), faults_on(scenario.setup.nodes));
            let coverage = scenario.explore(faults).unwrap_or_else(|trace| panic!("{trace}"));
            println!(
                "etcd {version}, {}, up to {faults} faults: {coverage:?} in {:.1?}",
                scenario.name,
                began.elapsed()
            );
            assert!(coverage.endings > faults);
        }
    }
}

#[test]
fn each_guard_is_missed_when_it_is_off() {
    for guard in Guard::iter() {
        let play = || trap_for(guard)?.end();
        assert_eq!(play(), Ok(Fate::Converged), "the trap for {guard:?}, with every guard on");
        let broken = guard.without(play).expect_err(&format!("nothing misses {guard:?}"));
        println!("without {guard:?}: {broken}");
    }
}
