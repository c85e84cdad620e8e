//! What one check has to say.

use std::time::Duration;

use crate::doctor::Grade;
use crate::model::Wait;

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

    /// A remark from a reason to wait, with its fix.
    pub(super) fn waiting(self, wait: &Wait) -> Remark {
        self.with(wait.to_string(), wait.fix().unwrap_or_default())
    }

    /// A remark from an error that may end in advice of its own, after a semicolon.
    pub(super) fn advised(self, text: &str, otherwise: &str) -> Remark {
        let (message, fix) = text.rsplit_once("; ").unwrap_or((text, otherwise));
        self.with(message, fix)
    }

    /// A remark from a message that may have its own fix on the next line. The control socket and the
    /// status carry a problem only as text.
    pub(super) fn explained(self, text: &str, otherwise: &str) -> Remark {
        let (message, fix) = text.split_once("\n  fix: ").unwrap_or((text, otherwise));
        self.with(message, fix)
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
