//! What every command that can change something shares: `--dry-run`, `changed`, and its line in the journal.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use nix::unistd::{User, getuid};
use serde::Serialize;
use serde_json::{Map, Value};

use super::output::Output;
use super::warden::{DEFAULT_PATIENCE, Warden};
use crate::agent::start::LAST_RUN;
use crate::api::{Done, Request};
use crate::model::Severity;
use crate::paint;
use crate::problem::shell_word;
use crate::store::journal::{self, Entry, Kind};

#[derive(Clone, Copy, clap::Args)]
pub struct Changing {
    /// Check it and show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}

/// What a command has done so far. It is what `-o json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome<'a> {
    /// Whether it changed something, or in a dry run would.
    changed: bool,
    pub dry_run: bool,
    warnings: Vec<String>,
    #[serde(flatten)]
    details: Map<String, Value>,
    #[serde(skip)]
    pub warden: Warden<'a>,
    #[serde(skip)]
    began: Timestamp,
}

impl Changing {
    pub fn run(self, warden: Warden, command: impl FnOnce(&mut Outcome) -> Result<()>) -> Result<()> {
        if !self.output.is_text() {
            paint::reserve_stdout();
        }
        let (changed, warnings, details) = Default::default();
        let mut outcome =
            Outcome { changed, dry_run: self.dry_run, warnings, details, warden, began: Timestamp::now() };
        command(&mut outcome).inspect_err(|error| outcome.note(Some(error)))?;
        if self.output.is_text() { Ok(()) } else { self.output.print(&outcome, |_| String::new()) }
    }
}

impl Outcome<'_> {
    pub fn request(&mut self, request: Request) -> Result<Done> {
        self.request_within(request, DEFAULT_PATIENCE)
    }

    /// Has the warden make a change, or in a dry run consider it, and prints its warnings.
    pub fn request_within(&mut self, request: Request, patience: Duration) -> Result<Done> {
        let request = if self.dry_run { Request::DryRun(request.into()) } else { request };
        let done = self.warden.request_within(&request, patience)?;
        self.warn(&done.warnings);
        self.changed_if(done.changed);
        Ok(done)
    }

    /// A command that is one request and one line.
    pub fn tell(&mut self, request: Request, when_changed: &str) -> Result<()> {
        self.request(request).map(|_| self.conclude(when_changed))
    }

    pub fn changed_if(&mut self, changed: bool) {
        if changed && !std::mem::replace(&mut self.changed, true) {
            self.note(None);
        }
    }

    pub fn conclude(&self, when_changed: &str) {
        match (self.changed, self.dry_run) {
            (false, _) => say!("unchanged"),
            (true, false) => say!("{when_changed}"),
            (true, true) => say!("{when_changed} (dry run)"),
        }
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item: ToString>) {
        let warnings: Vec<_> = warnings.into_iter().map(|it| it.to_string()).collect();
        paint::warn(&warnings);
        self.warnings.extend(warnings);
    }

    /// Adds the fields of `details` to the document.
    pub fn add(&mut self, details: impl Serialize) -> Result<()> {
        if let Value::Object(fields) = serde_json::to_value(details)? {
            self.details.extend(fields);
        }
        Ok(())
    }

    /// Says in the journal who asked. An error may quote a file, so only the fact of one is kept.
    fn note(&self, failure: Option<&anyhow::Error>) {
        let Warden(state_dir) = self.warden;
        if self.dry_run || !is_a_node(state_dir) {
            return;
        }
        let words: Vec<_> =
            std::env::args_os().skip(1).map(|word| shell_word(word.as_encoded_bytes())).collect();
        let time = if self.changed && failure.is_some() { Timestamp::now() } else { self.began };
        let entry =
            Entry::new(time, Severity::Info, Kind::Command, format!("{} ran `{}`", asker(), words.join(" ")));
        journal::append(state_dir, &entry.with_detail(failure.map(|_| "it failed"))).ok();
    }
}

fn is_a_node(state_dir: &Path) -> bool {
    state_dir.join(LAST_RUN).exists()
}

fn asker() -> String {
    let user = User::from_uid(getuid()).ok().flatten().map_or(format!("user {}", getuid()), |user| user.name);
    match std::env::var("SUDO_USER") {
        Ok(person) if person != user => format!("{person}, as {user},"),
        _ => user,
    }
}
