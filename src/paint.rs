//! Output for people. Colour is used only on a terminal, and only if `NO_COLOR` is not set.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::styling::{AnsiColor, Style};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Whether one output stream is coloured.
#[derive(Clone, Copy)]
pub struct Paint {
    pub is_on: bool,
}

impl Paint {
    pub fn stdout() -> Self {
        Self::of(&std::io::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(&std::io::stderr())
    }

    fn of(stream: &impl IsTerminal) -> Self {
        let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { is_on: takes_escapes(stream) && !is_declined }
    }

    pub fn apply(self, style: Style, text: impl Display) -> String {
        if self.is_on { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}

/// Whether the stream is a terminal that understands ANSI escape codes.
pub fn takes_escapes(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

static IS_STDOUT_FOR_A_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Keeps standard output for one document, as with `-o json`.
pub fn reserve_stdout() {
    IS_STDOUT_FOR_A_PROGRAM.store(true, Ordering::Relaxed);
}

/// Prints a line, on standard error if standard output is reserved. A reader that has gone is no error.
pub fn say(line: impl Display) {
    match IS_STDOUT_FOR_A_PROGRAM.load(Ordering::Relaxed) {
        true => writeln!(std::io::stderr(), "{line}").ok(),
        false => writeln!(std::io::stdout(), "{line}").ok(),
    };
}

pub fn warn(warnings: impl IntoIterator<Item: Display>) {
    let label = Paint::stderr().apply(DOUBTFUL, "warning:");
    warnings.into_iter().for_each(|warning| eprintln!("{label} {warning}"));
}
