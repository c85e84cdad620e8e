//! Coverage: which events, steps and reasons to wait have occurred in a run.
//! The lists come from the enums, so a new variant is demanded automatically.

use std::any::type_name;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use strum::VariantNames;

use super::event::{Command, Ending, Event, Fault, LocalFault, RecoveryKind, Tampering, TlsEvent};
use super::exemption::Exemption;
use super::{Checked, require};
use crate::model::*;
use crate::plan::adopt::MigrationStep;
use crate::plan::*;

/// An enum's path, and one of its variants.
type Name = (&'static str, &'static str);

thread_local! {
    /// What has occurred so far. It is kept apart from the model, whose states must not depend on the path.
    static OCCURRED: RefCell<BTreeSet<Name>> = const { RefCell::new(BTreeSet::new()) };
}

pub fn note<'a, T>(value: &'a T)
where
    &'a T: Into<&'static str>,
{
    OCCURRED.with_borrow_mut(|occurred| occurred.insert((type_name::<T>(), value.into())));
}

/// As [`require`], but where the promise does not hold, an exemption that applies is counted instead.
pub fn require_unless(
    holds: bool,
    exemption: Option<Exemption>,
    otherwise: impl FnOnce() -> String,
) -> Checked {
    exemption.iter().filter(|_| !holds).for_each(note);
    require(holds || exemption.is_some(), otherwise)
}

pub fn note_event(event: &Event) {
    note(event);
    match event {
        Event::Act(_, ending) | Event::Turn(_, ending) => note(ending),
        Event::Fault(fault, _) => note(fault),
        Event::Local(fault, _) => note(fault),
        Event::Person(command, _) => note(command),
        Event::Tls(event) => note(event),
        Event::Tamper(tampering) => note(tampering),
        _ => {}
    }
    if let Event::Person(Command::Recovery(kind), _) = event {
        note(kind);
    }
}

pub fn note_step(step: &Step) {
    note(step);
    match step {
        Step::Launch(launch) => note(launch),
        Step::Call(call) => note(call),
        Step::Maintenance(step) => note(step),
        Step::Recovery(step) => note(step),
        Step::Commit(Commit { state: Some(state), .. }) => {
            state.removals().iter().for_each(|removal| note(&removal.cause))
        }
        _ => {}
    }
}

pub fn note_wait(wait: &Wait) {
    note(wait);
    match wait {
        Wait::Tls(wait) => note(wait),
        Wait::Maintenance(wait) => note(wait),
        _ => {}
    }
    if let Wait::Maintenance(MaintenanceWait::NoSpace(cause)) = wait {
        note_wait(cause);
    }
}

pub fn note_waits(plan: &Plan) {
    let decisions = [&plan.tls, &plan.member, &plan.presence, &plan.spec, &plan.cluster];
    let decisions = decisions.into_iter().chain(&plan.maintenance).flatten();
    decisions.filter_map(|it| it.as_ref().err()).for_each(note_wait);
}

/// Whether it has occurred on this thread, which for a test is in that test.
pub fn has_occurred(exemption: Exemption) -> bool {
    OCCURRED.with_borrow(|occurred| occurred.contains(&(type_name::<Exemption>(), exemption.into())))
}

fn names<T: VariantNames>() -> Vec<Name> {
    T::VARIANTS.iter().map(|variant| (type_name::<T>(), *variant)).collect()
}

/// What a run must reach, by kind.
fn demanded() -> [(&'static str, Vec<Name>); 5] {
    let steps = [names::<Step>(), names::<Launch>(), names::<Call>(), names::<MaintenanceStep>()].concat();
    [
        ("events", [names::<Event>(), names::<Ending>(), names::<TlsEvent>()].concat()),
        ("faults", [names::<Fault>(), names::<LocalFault>(), names::<Tampering>()].concat()),
        ("commands", [names::<Command>(), names::<RecoveryKind>()].concat()),
        ("steps", [steps, names::<RecoveryStep>(), names::<MigrationStep>(), names::<Cause>()].concat()),
        ("reasons to wait", [names::<Wait>(), names::<TlsWait>(), names::<MaintenanceWait>()].concat()),
    ]
}

fn label((path, variant): &Name) -> String {
    format!("{}::{variant}", path.rsplit("::").next().unwrap_or(path))
}

/// In how many schedules each thing occurred.
#[derive(Default)]
pub struct Tally(BTreeMap<Name, u64>);

impl Tally {
    pub fn count<T>(&mut self, schedule: impl FnOnce() -> T) -> T {
        OCCURRED.take();
        let outcome = schedule();
        OCCURRED.take().into_iter().for_each(|name| *self.0.entry(name).or_default() += 1);
        outcome
    }

    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, count)| *self.0.entry(name).or_default() += count);
    }

    pub fn never_occurred(&self) -> Vec<String> {
        let all = demanded().into_iter().flat_map(|(_, names)| names);
        all.filter(|name| !self.0.contains_key(name)).map(|name| label(&name)).collect()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (kind, names) in demanded().into_iter().chain([("exemptions", names::<Exemption>())]) {
            writeln!(f, "{} {kind}, and the schedules in which each occurred:", names.len())?;
            for name in &names {
                writeln!(f, "{:>10}  {}", self.0.get(name).unwrap_or(&0), label(name))?;
            }
        }
        Ok(())
    }
}
