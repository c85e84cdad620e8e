//! Who may make a membership call, and what became of the calls that this warden made.

use serde::{Deserialize, Serialize};

use super::RunId;
use crate::model::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub run: RunId,
    pub serial: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub owner: Owner,
    /// The name of the last member that etcd confirmed adding.
    pub added: Option<String>,
}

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

    /// After a call in doubt, a warden knows no more than a successor would. So it becomes one.
    pub fn settle(&mut self, call: &Call, outcome: Outcome) {
        match (call, outcome) {
            (Call::Add { name, .. }, Outcome::Done) => self.added = Some(name.clone()),
            (Call::Add { .. }, Outcome::InDoubt) => self.owner.serial = self.owner.serial.wrapping_add(1),
            _ => {}
        }
    }
}
