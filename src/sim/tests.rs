//! The seeded and the exhaustive tests, which `scripts/simulate` runs at full scale through `setting`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{iter, thread};

use super::event::{Command, Event, Fault, TlsEvent};
use super::exhaustive::explore;
use super::random;
use super::settle::Fate;
use super::state::{Setup, WITH_LEARNERS, WITHOUT_LEARNERS};
use super::tally::Tally;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// The default number of schedules: enough to reach everything, and few enough for a debug build.
const SCHEDULES_IN_CI: u64 = 2000;
/// The number of failures at which a thread stops: enough to show the kinds, without drowning them.
const MAX_FAILURES: usize = 100;

#[derive(Default)]
struct Results {
    tally: Tally,
    /// How many schedules converged only with a person's help.
    rescued: u64,
    broken: Vec<u64>,
}

fn play_all(seeds: impl Iterator<Item = u64>) -> Results {
    let mut results = Results::default();
    for seed in seeds {
        match results.tally.count(|| random::play(seed)) {
            Ok(fate) => results.rescued += u64::from(fate != Fate::Converged),
            Err(why) => {
                println!("seed {seed}: {}", why.0.lines().next().unwrap_or_default());
                results.broken.push(seed);
            }
        }
        if results.broken.len() == MAX_FAILURES {
            break;
        }
    }
    results
}

/// These lie beyond the seeds that CI plays. A change of the generator gives them other schedules.
#[test]
fn schedules_converge_after_a_failing_joiner_a_void_hold_and_a_reimaged_plain_node() {
    assert_eq!(play_all([46_476, 47_576, 53_941].into_iter()).broken, [0; 0]);
}

#[test]
fn seeded_schedules_reach_everything_and_keep_every_promise() {
    if let Some(seed) = setting("SIM_SEED") {
        println!("{}", random::replay(seed));
        return assert!(random::play(seed).is_ok());
    }
    let (began, schedules) = (Instant::now(), setting("SIM_SCHEDULES").unwrap_or(SCHEDULES_IN_CI));
    let (first, next) = (setting("SIM_FIRST").unwrap_or(0), AtomicU64::new(0));
    let seeds = || iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|n| *n < schedules);
    let mut all = Results::default();
    thread::scope(|scope| {
        let threads = 0..setting("SIM_THREADS").unwrap_or(1);
        let shares: Vec<_> = threads.map(|_| scope.spawn(|| play_all(seeds().map(|n| first + n)))).collect();
        for share in shares.into_iter().map(|share| share.join().expect("the model has panicked")) {
            all.tally.add(share.tally);
            all.rescued += share.rescued;
            all.broken.extend(share.broken);
        }
    });
    let Results { tally, rescued, broken } = all;
    print!("{tally}");
    if let Some(seed) = broken.into_iter().min() {
        panic!("{}\nreplay: scripts/simulate --seed {seed}", random::replay(seed));
    }
    let took = began.elapsed();
    println!("{schedules} schedules in {took:.0?}: no promise broken; {rescued} took a person's help");
    assert_eq!(tally.never_occurred(), [""; 0], "these never occurred");
    assert!(rescued * 3 < schedules, "too few schedules have to converge unaided");
}

#[test]
fn a_seed_replays_as_the_same_readable_trace() {
    let trace = random::replay(7);
    assert_eq!(trace, random::replay(7));
    assert!(trace.contains("registering this node") && trace.contains("=> a"), "{trace}");
}

#[test]
fn small_clusters_keep_every_promise_in_every_order() {
    // A further node multiplies the orders as much as another fault does.
    let faults_on = |nodes| match setting("SIM_FAULTS") {
        Some(most) => (most as usize).saturating_sub(usize::from(nodes > 2)),
        None => usize::from(nodes == 1),
    };
    for version in [WITH_LEARNERS, WITHOUT_LEARNERS] {
        let scale = |size| Some(Event::Person(Command::Scale(size), 0));
        for (name, nodes, size, trigger) in [
            ("pivot", 1, 1, None),
            ("grow from 1 to 2", 2, 1, scale(2)),
            ("shrink from 2 to 1", 2, 2, scale(1)),
            ("refill one of 2", 2, 2, Some(Event::Fault(Fault::Wipe, 1))),
            ("upgrade 1", 1, 1, Some(Event::Person(Command::SetMinor(version.minor + 1), 0))),
            ("put back 1 of 2", 2, 2, Some(Event::Person(Command::Tune { is_fatal: true }, 0))),
            ("change the CA of 1", 1, 1, Some(Event::Tls(TlsEvent::SwapCa))),
            ("grow from 2 to 3", 3, 2, scale(3)),
            ("shrink from 3 to 2", 3, 3, scale(2)),
            ("defragment 3", 3, 3, Some(Event::Person(Command::Defrag, 0))),
            ("replace one of 3", 3, 3, Some(Event::Fault(Fault::Wipe, 1))),
        ] {
            let setup = Setup { version, nodes, boot_members: 1, size };
            let (began, faults) = (Instant::now(), faults_on(nodes));
            let coverage = explore(name, setup, trigger, faults).unwrap_or_else(|trace| panic!("{trace:?}"));
            let took = began.elapsed();
            println!("etcd {version}, {name}, up to {faults} faults: {coverage:?} in {took:.1?}");
            assert!(coverage.endings > faults);
        }
    }
}
