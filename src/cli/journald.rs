//! Logging to standard error when it is connected to journald.

use std::io::{self, Write};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Whether standard error goes to journald.
/// `JOURNAL_STREAM` is inherited, so it counts only if it names this very stream.
pub fn is_stderr() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Puts a syslog priority before each line, so that `journalctl --priority` works.
#[derive(Clone, Copy)]
pub struct Prioritized(pub Level);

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
