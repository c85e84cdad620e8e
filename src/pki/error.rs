//! The error for certificates that cannot be used or made.

use std::fmt::Display;

use crate::problem::Problem;
use crate::spec::SpecError;

/// Why certificates cannot be used or made. It never holds any part of a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PkiError {
    #[error(transparent)]
    Unusable(Problem),
    #[error(transparent)]
    SecretName(#[from] SpecError),
}

impl PkiError {
    /// `subject` is a file, folder or argument, and `fault` completes the sentence.
    pub fn new(subject: impl Display, fault: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Unusable(Problem::new(format!("{subject} {}", fault.into()), fix))
    }

    /// Adds to the fix what only the caller knows.
    pub(super) fn advise(mut self, advice: &str) -> Self {
        if let Self::Unusable(Problem { fix, .. }) = &mut self {
            *fix = format!("{fix}; {advice}");
        }
        self
    }
}
