//! The error for certificates that cannot be used or made.

use std::fmt::Display;

use crate::spec::SpecError;

/// Why certificates cannot be used or made. It never holds any part of a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PkiError {
    /// `subject` is a file, folder or argument, and `fault` completes the sentence.
    #[error("{subject} {fault}\n  fix: {fix}")]
    Unusable { subject: String, fault: String, fix: String },
    #[error(transparent)]
    SecretName(#[from] SpecError),
}

impl PkiError {
    pub fn new(subject: impl Display, fault: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Unusable { subject: subject.to_string(), fault: fault.into(), fix: fix.into() }
    }

    /// Adds to the fix what only the caller knows.
    pub(super) fn advise(mut self, advice: &str) -> Self {
        if let Self::Unusable { fix, .. } = &mut self {
            *fix = format!("{fix}; {advice}");
        }
        self
    }
}
