//! Kills the acting warden just before and just after each mutation of an operation, on real etcd.
//!
//! The plain run dies at every point in turn within one operation. `scripts/crash-points` runs the matrix:
//! a fresh cluster for each point.

mod lost_reply;
mod operation;
mod points;
#[path = "../support/mod.rs"]
mod support;
mod trial;

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::locked;
use test_case::test_matrix;

use operation::OPERATIONS;
use support::setting;
use trial::{Crashes, Outcome, Return, Trial};

/// One etcd with learners and leadership transfer, and one with neither.
const VERSIONS: &str = "3.6 3.1";
/// A trial mostly waits, for leases and for etcd's five-second rule.
const SIDE_BY_SIDE: usize = 4;

#[test_matrix(["pivot", "grow", "shrink", "replace"], ["3.1", "3.6"], [Return::AtOnce, Return::AfterTakeover])]
fn dies_at_every_point_in_turn(name: &str, version: &str, victim: Return) -> Result<()> {
    let operation = OPERATIONS.iter().find(|it| it.name == name).context("there is no such operation")?;
    if support::lab(version).is_some() {
        let trial = Trial { version: version.into(), operation, crashes: Crashes::Everywhere(victim) };
        println!("{trial}: {}", trial.run()?);
    }
    Ok(())
}

#[test]
#[ignore = "a soak of half an hour, with a fresh cluster for each point; scripts/crash-points runs it"]
fn matrix() -> Result<()> {
    let point = setting("CRASH_POINT", String::new())?;
    let mut trials = Vec::new();
    for (trial, outcome) in run_all(traced_trials()?)? {
        for passed in outcome.passed.into_iter().filter(|passed| point.is_empty() || *passed == point) {
            let crashes =
                [Return::AtOnce, Return::WhenDone].map(|victim| Crashes::At(passed.clone(), victim));
            trials.extend(crashes.map(|crashes| Trial { crashes, ..trial.clone() }));
        }
    }
    ensure!(!trials.is_empty(), "no chosen operation passes a point {point:?}");
    let outcomes = run_all(trials)?;
    let needed = outcomes.iter().filter(|(_, outcome)| outcome.needed_victim).count();
    println!("{} crashes survived; {needed} left a step that only the victim could do", outcomes.len());
    Ok(())
}

/// Each chosen operation on each chosen etcd, with no crash, to find its points.
fn traced_trials() -> Result<Vec<Trial>> {
    let versions = setting("CRASH_ETCD", VERSIONS.to_owned())?;
    let only = setting("CRASH_OPERATION", String::new())?;
    let mut trials = Vec::new();
    for version in versions.split_whitespace().filter(|version| support::lab(version).is_some()) {
        for operation in OPERATIONS.iter().filter(|operation| only.is_empty() || operation.name == only) {
            trials.push(Trial { version: version.into(), operation, crashes: Crashes::None });
        }
    }
    Ok(trials)
}

/// Runs them all, whichever fail.
fn run_all(trials: Vec<Trial>) -> Result<Vec<(Trial, Outcome)>> {
    let jobs = setting("CRASH_JOBS", SIDE_BY_SIDE)?;
    let count = trials.len();
    let queue = Mutex::new(trials.into_iter());
    let next = || locked(&queue).next();
    let passed: Vec<_> = std::thread::scope(|scope| {
        let work = || std::iter::from_fn(next).filter_map(run_and_tell).collect::<Vec<_>>();
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    ensure!(passed.len() == count, "{} of {count} trials failed", count - passed.len());
    Ok(passed)
}

fn run_and_tell(trial: Trial) -> Option<(Trial, Outcome)> {
    let began = Instant::now();
    let outcome = trial.run().inspect_err(|error| println!("FAILED  {trial}: {error:#}")).ok()?;
    println!("{:4.0} s  {trial}: {outcome}", began.elapsed().as_secs_f32());
    Some((trial, outcome))
}
