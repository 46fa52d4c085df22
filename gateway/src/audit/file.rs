//! The log file. Several gateways may append to one, so each batch of lines goes in under a lock.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::Error;

/// Far longer than another gateway takes over a batch.
const LOCK_WAIT: Duration = Duration::from_millis(50);

pub(crate) struct LogFile {
    file: File,
    /// The lock was not to be had last time, so it is not waited for.
    is_contended: bool,
}

impl LogFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A pipe that we could read ourselves would never report that its reader has gone.
            let is_file = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
            OpenOptions::new().read(is_file).append(true).create(true).mode(0o600).open(path)
        };
        open().map(|file| Self { file, is_contended: false }).map_err(Error::file("open the audit log", path))
    }

    /// Writes all of `lines` or, where the file can be cut back, none.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return self.file.write_all(lines);
        }
        if !self.lock() {
            // One appending write is whole even without the lock. Only the repairs need it.
            return self.file.write_all(lines);
        }
        let outcome = self.append_locked(lines);
        self.file.unlock().and(outcome)
    }

    /// Whoever can read the log can hold its lock, a sandbox included, and that must not hold the log up.
    fn lock(&mut self) -> bool {
        let deadline = Instant::now() + if self.is_contended { Duration::ZERO } else { LOCK_WAIT };
        loop {
            self.is_contended = self.file.try_lock().is_err();
            if !self.is_contended || Instant::now() >= deadline {
                return !self.is_contended;
            }
            thread::sleep(LOCK_WAIT / 50);
        }
    }

    fn append_locked(&mut self, lines: &[u8]) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let mut last = [b'\n'];
        if let Some(at) = length.checked_sub(1) {
            self.file.read_exact_at(&mut last, at)?;
        }
        // A writer that was killed may have left half a line, which must not swallow our first.
        let repair = if last == *b"\n" { Ok(()) } else { self.file.write_all(b"\n") };
        repair.and_then(|()| self.file.write_all(lines)).inspect_err(|_| drop(self.file.set_len(length)))
    }

    pub(super) fn sync(&self) {
        // Pipes and terminals have nothing to sync.
        self.file.sync_data().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_holds_the_lock_delays_nothing_for_good() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        let mut log = LogFile::open(&path).unwrap();
        let reader = File::open(&path).unwrap();
        reader.lock_shared().unwrap();
        log.append(b"{}\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "{}\n");
    }

    #[test]
    fn a_torn_last_line_stays_apart() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        fs::write(&path, "{\"torn").unwrap();
        let mut log = LogFile::open(&path).unwrap();
        log.append(b"{}\n").unwrap();
        log.append(b"{}\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "{\"torn\n{}\n{}\n");
    }
}
