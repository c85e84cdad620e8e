//! The error for a refused spec, and helpers that word it.

use crate::problem::Problem;

/// Why a spec is refused: where, the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Problem::from(self.clone()))]
pub struct SpecError {
    origin: Option<String>,
    line: Option<usize>,
    pub(super) field: String,
    pub(super) problem: Problem,
}

pub(super) type Result<T, E = SpecError> = std::result::Result<T, E>;

impl SpecError {
    pub(super) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { origin: None, line: None, field: String::new(), problem: Problem::new(cause, fix) }
    }

    pub(super) fn at(self, field: impl Into<String>) -> Self {
        Self { field: field.into(), ..self }
    }

    pub(super) fn on_line(self, line: impl Into<Option<usize>>) -> Self {
        Self { line: line.into(), ..self }
    }

    pub(super) fn in_file(self, origin: &str) -> Self {
        Self { origin: Some(origin.to_owned()), ..self }
    }

    /// The cause and the fix on one line, for command-line arguments, which have no file or field.
    pub(super) fn into_one_line(self) -> String {
        self.problem.one_line()
    }
}

impl From<SpecError> for Problem {
    fn from(SpecError { origin, line, field, problem }: SpecError) -> Self {
        let problem = if field.is_empty() { problem } else { problem.within(field) };
        match (origin, line) {
            (Some(origin), Some(line)) => problem.within(format!("{origin}, line {line}")),
            (Some(origin), None) => problem.within(origin),
            (None, _) => problem,
        }
    }
}

/// Input made fit for a message: one bounded line, with invisible characters spelt out.
pub(super) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 100;
    let mut chars = text.chars();
    let shown: String = chars.by_ref().take(MAX_CHARS).flat_map(char::escape_debug).collect();
    if chars.next().is_some() { shown + "..." } else { shown }
}

pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", excerpt(text))
}

/// The dotted path of `key` under `parent`.
pub(super) fn child_path(parent: &str, key: &str) -> String {
    if parent.is_empty() { excerpt(key) } else { format!("{parent}.{}", excerpt(key)) }
}

/// The error for a value that is not `expected`, or that is a variable which a template left behind.
pub(super) fn malformed(text: &str, expected: &str, fix: &str) -> SpecError {
    if text.starts_with('$') || ["${", "$(", "{{", "/$"].iter().any(|mark| text.contains(mark)) {
        let cause = format!("{} holds a template variable that was never filled in", quoted(text));
        return SpecError::new(cause, format!("render the template, or {fix}"));
    }
    SpecError::new(format!("{} is not {expected}", quoted(text)), fix)
}

/// Refuses `text` as [`malformed`] unless it is valid.
pub(super) fn require(is_valid: bool, text: &str, expected: &str, fix: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(malformed(text, expected, fix)) }
}

/// The known name that a misspelt one was most likely meant for.
pub(super) fn closest<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    const MIN_SIMILARITY: f64 = 0.6;
    let written: String = written.chars().take(64).flat_map(char::to_lowercase).collect();
    known
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase()), *name))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
