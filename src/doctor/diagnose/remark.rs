//! What one check has to say.

use std::time::Duration;

use crate::doctor::Grade;
use crate::problem::Problem;

pub const GIVE_A_SPEC: &str = "pass --spec FILE, or --join with a member's client URL";

/// A finding without the name of its check.
pub struct Remark {
    pub result: Grade,
    pub message: String,
    pub fix: Option<String>,
}

pub fn ok(message: impl Into<String>) -> Remark {
    Remark { result: Grade::Ok, message: message.into(), fix: None }
}

impl Grade {
    pub(super) fn with(self, message: impl Into<String>, fix: impl Into<String>) -> Remark {
        Remark { result: self, message: message.into(), fix: Some(fix.into()) }
    }

    pub(super) fn of(self, Problem { message, fix }: Problem) -> Remark {
        Remark { result: self, message, fix }
    }
}

/// The complaints, or `all_well` if there are none.
pub fn or_else(complaints: impl Iterator<Item = Remark>, all_well: impl FnOnce() -> Remark) -> Vec<Remark> {
    let complaints: Vec<_> = complaints.collect();
    if complaints.is_empty() { vec![all_well()] } else { complaints }
}

pub fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}
