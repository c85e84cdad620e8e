//! An error that a person can mend, and the one place where such an error is laid out.

use std::fmt;

use serde::{Deserialize, Serialize};

const BEFORE_FIX: &str = "\n  fix: ";

/// What is wrong, and what to do about it if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: Some(fix.into()) }
    }

    pub fn without_fix(message: impl Into<String>) -> Self {
        Self { message: message.into(), fix: None }
    }

    /// Takes apart the text of a problem, as the records and a chain of errors carry it.
    pub fn from_text(text: &str) -> Self {
        text.split_once(BEFORE_FIX).map_or(Self::without_fix(text), |(message, fix)| Self::new(message, fix))
    }

    pub fn within(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Supplies a fix, unless it has one of its own.
    pub fn or_fix(self, fix: &str) -> Self {
        Self { fix: self.fix.or_else(|| Some(fix.into())), ..self }
    }

    /// The message and the fix as one clause, to stand inside another sentence.
    pub fn one_line(&self) -> String {
        self.fix.iter().fold(self.message.clone(), |message, fix| format!("{message}; {fix}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "{BEFORE_FIX}{fix}"))
    }
}

impl std::error::Error for Problem {}

/// For the records and the status, which carry text.
impl From<Problem> for String {
    fn from(problem: Problem) -> Self {
        problem.to_string()
    }
}

/// `text` as one word for bash, to stand in a command that a fix suggests.
pub fn shell_word(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    if !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.:@".contains(byte)) {
        return String::from_utf8_lossy(text).into();
    }
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"'\\`".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("$'{}'", text.iter().map(escape).collect::<String>())
}

/// An error in the user's input, which gives exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl BadInput {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self(Problem::new(message, fix).into())
    }
}
