//! The member's log. It is a file and not a pipe, because etcd would die with the reader of a pipe.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const FULL: u64 = 16 << 20;
const TAIL: u64 = 64 << 10;

pub struct Log {
    path: PathBuf,
    /// Where the present process began to write.
    start: u64,
}

impl Log {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("etcd.log"), start: 0 }
    }

    pub fn open_for_new_process(&mut self) -> io::Result<File> {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?;
        self.start = file.metadata()?.len();
        Ok(file)
    }

    /// Rotates a full log by copy and truncate, since etcd cannot be told to reopen it. On a full disk the
    /// copy is lost, but the log is still truncated.
    pub fn rotate_if_full(&mut self) {
        if !self.path.metadata().is_ok_and(|log| log.len() > FULL) {
            return;
        }
        let copy = self.last(FULL, 0).and_then(|mut last| {
            let mut older = OpenOptions::new();
            older.write(true).create(true).truncate(true).mode(0o600);
            io::copy(&mut last, &mut older.open(self.path.with_extension("log.1"))?)
        });
        if let Err(error) = OpenOptions::new().write(true).truncate(true).open(&self.path).and(copy) {
            tracing::warn!("cannot rotate {}: {error}", self.path.display());
        }
        self.start = 0;
    }

    pub fn tail(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.last(TAIL, self.start)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn last(&self, most: u64, not_before: u64) -> io::Result<impl Read> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most).max(not_before)))?;
        Ok(file.take(most))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_full_log_is_bounded_while_its_writer_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = Log::new(dir.path());
        let mut writer = log.open_for_new_process().unwrap();
        writer.set_len(3 * FULL).unwrap();
        log.rotate_if_full();
        writer.write_all(b"next line").unwrap();
        assert_eq!(log.tail().unwrap(), "next line");
        assert_eq!(dir.path().join("etcd.log.1").metadata().unwrap().len(), FULL);
    }
}
