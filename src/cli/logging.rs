//! The warden's log: standard error, which may be connected to journald, and the optional debug log file.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{MakeWriter, layer};
use tracing_subscriber::prelude::*;

use crate::JOURNAL;
use crate::api::LogTail;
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn fatal(error: &anyhow::Error) {
    let text = format!("{} {error:#}\n", Paint::stderr().apply(paint::BAD, "error:"));
    match is_to_journald() {
        true => Prioritized(Level::ERROR).write_all(text.as_bytes()).ok(),
        false => io::stderr().write_all(text.as_bytes()).ok(),
    };
}

pub fn start(args: &Args, debug_logfile: Option<&Path>) -> Result<()> {
    let to_journald = is_to_journald();
    let writer = match to_journald {
        true => BoxMakeWriter::new(Prioritized(Level::INFO)),
        false => BoxMakeWriter::new(io::stderr),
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
        let layer = layer().with_writer(file).with_ansi(false).with_target(false).log_internal_errors(false);
        layer.with_filter(Targets::new().with_target(JOURNAL, Level::INFO))
    });
    let tail = layer().with_writer(|| LogTail).with_ansi(false).with_target(false).with_filter(ours.clone());
    Ok(tracing_subscriber::registry().with(stderr.with_filter(ours)).with(tail).with(file).try_init()?)
}

fn is_to_journald() -> bool {
    // `JOURNAL_STREAM` is inherited, so it counts only if it names this very stream.
    let stream = nix::sys::stat::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Puts a syslog priority before each line, so that `journalctl --priority` works.
#[derive(Clone, Copy)]
struct Prioritized(Level);

impl Write for Prioritized {
    /// Writes `entry`, which must be a whole log entry.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let priority: &[u8] = match self.0 {
            Level::ERROR => b"<3>",
            Level::WARN => b"<4>",
            Level::INFO => b"<6>",
            _ => b"<7>",
        };
        let lines: Vec<_> =
            entry.split_inclusive(|byte| *byte == b'\n').flat_map(|line| [priority, line]).collect();
        io::stderr().write_all(&lines.concat()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for Prioritized {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata) -> Self {
        Self(*event.level())
    }
}
