//! The error for certificates that cannot be used or made.

use std::fmt::Display;

use crate::problem::Problem;
use crate::spec::SpecError;

/// Why certificates cannot be used or made. It never holds any part of a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct PkiError(pub Problem);

pub(super) type Result<T, E = PkiError> = std::result::Result<T, E>;

impl From<SpecError> for PkiError {
    fn from(error: SpecError) -> Self {
        Self(error.into())
    }
}

impl PkiError {
    /// `subject` is a file, folder or argument, and `fault` completes the sentence.
    pub fn new(subject: impl Display, fault: impl Into<String>, fix: impl Into<String>) -> Self {
        Self(Problem::new(format!("{subject} {}", fault.into()), fix))
    }

    /// Adds to the fix what only the caller knows.
    pub(super) fn advise(mut self, advice: &str) -> Self {
        self.0.fix = self.0.fix.map(|fix| format!("{fix}; {advice}"));
        self
    }
}
