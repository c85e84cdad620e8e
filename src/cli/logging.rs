//! Sets up the warden's log: standard error, and the optional debug log file.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::layer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use super::journald::{self, Prioritized};
use crate::JOURNAL;
use crate::paint::{self, Paint};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// error, warn, info (the default) or debug
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

/// Prints the error that ends the program.
pub fn fatal(error: &anyhow::Error) {
    let text = format!("{} {error:#}\n", Paint::stderr().apply(paint::BAD, "error:"));
    match journald::is_stderr() {
        true => Prioritized(Level::ERROR).write_all(text.as_bytes()).ok(),
        false => std::io::stderr().write_all(text.as_bytes()).ok(),
    };
}

pub fn start(args: &Args, debug_logfile: Option<&Path>) -> Result<()> {
    let to_journald = journald::is_stderr();
    let writer = if to_journald {
        BoxMakeWriter::new(Prioritized(Level::INFO))
    } else {
        BoxMakeWriter::new(std::io::stderr)
    };
    let stderr = layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let stderr = match args.log_format {
        // The journal has its own columns for these.
        Format::Text if to_journald => stderr.with_ansi(false).without_time().with_level(false).boxed(),
        Format::Text => stderr.with_ansi(Paint::stderr().is_on).boxed(),
        Format::Json => stderr.json().flatten_event(true).boxed(),
    };
    let level = args.log_level.unwrap_or(Level::INFO);
    let ours = Targets::new().with_target("etcd_warden", level).with_target(JOURNAL, level);

    let file = debug_logfile.map(|path| {
        path.parent().map(std::fs::create_dir_all);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        file.with_context(|| format!("cannot append to {} (check --debug-logfile-path)", path.display()))
    });
    let file = file.transpose()?.map(|file| {
        let journal = Targets::new().with_target(JOURNAL, Level::INFO);
        layer()
            .with_writer(file)
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false)
            .with_filter(journal)
    });
    Ok(tracing_subscriber::registry().with(stderr.with_filter(ours)).with(file).try_init()?)
}
