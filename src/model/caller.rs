//! Who may make a membership call, and what became of the calls that this warden made.

use super::{Call, Owner, RunId};

/// This warden as a maker of membership calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub owner: Owner,
    /// The name of the last member that etcd confirmed adding.
    pub added: Option<String>,
}

/// What became of a membership call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Done,
    /// etcd said no, so the call will never take effect.
    Refused,
    /// No answer: the call may have landed, or may yet.
    InDoubt,
}

impl Caller {
    pub fn new(run: RunId) -> Self {
        Self { owner: Owner { run, serial: 0 }, added: None }
    }

    /// Records the outcome of `call`.
    /// After an add in doubt a warden knows no more than a successor would, so it becomes a new owner.
    pub fn settle(&mut self, call: &Call, outcome: Outcome) {
        match (call, outcome) {
            (Call::Add { name, .. }, Outcome::Done) => self.added = Some(name.clone()),
            (Call::Add { .. }, Outcome::InDoubt) => self.owner.serial = self.owner.serial.wrapping_add(1),
            _ => {}
        }
    }
}
