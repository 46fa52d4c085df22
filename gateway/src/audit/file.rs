//! The log file. Several gateways may append to one, so each batch of lines goes in under a lock.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use crate::Error;

pub(crate) struct LogFile(File);

impl LogFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A pipe that we could read ourselves would never report that its reader has gone.
            let is_file = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
            OpenOptions::new().read(is_file).append(true).create(true).mode(0o600).open(path)
        };
        open().map(Self).map_err(Error::file("open the audit log", path))
    }

    /// Writes all of `lines` or, where the file can be cut back, none.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if !self.0.metadata()?.is_file() {
            return self.0.write_all(lines);
        }
        self.0.lock()?;
        let outcome = self.append_locked(lines);
        self.0.unlock().and(outcome)
    }

    fn append_locked(&mut self, lines: &[u8]) -> io::Result<()> {
        let length = self.0.metadata()?.len();
        let mut last = [b'\n'];
        if let Some(at) = length.checked_sub(1) {
            self.0.read_exact_at(&mut last, at)?;
        }
        // A writer that was killed may have left half a line, which must not swallow our first.
        let repair = if last == *b"\n" { Ok(()) } else { self.0.write_all(b"\n") };
        repair.and_then(|()| self.0.write_all(lines)).inspect_err(|_| drop(self.0.set_len(length)))
    }

    pub(super) fn sync(&self) {
        // Pipes and terminals have nothing to sync.
        self.0.sync_data().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
