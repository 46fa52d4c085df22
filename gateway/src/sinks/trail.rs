//! One sink's place in one log. `sinks/NAME/` in the state directory has two files for each log:
//!
//! - `cursors/ID` is how far it has been delivered.
//! - `owed/ID` names the log until all of it has been. Whoever holds its lock delivers, so gateways that share a log do
//!   not repeat each other, and one that finds a file unlocked finishes what another left.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use tollkeep_audit_log::{Cursor, Entry, Item, Reader};

use super::{Sink, digest, hex, status::Status};
use crate::{Error, StateDir, config::Outlet, state::open_private};

/// The first line of a file in `owed`. The sink's destination follows, and then the log's path, which may be any bytes.
const FORMAT: &str = "tollkeep-owed 1";
/// Under the 1 MB that proxies and older Splunk allow a request by default.
const BATCH_BYTES: usize = 900_000;
/// Syslog pays for each batch with a connection and a pause.
const SYSLOG_BATCH_BYTES: usize = 4 << 20;
/// Bounds one read where few records are for this sink.
const BATCH_LINES: usize = 8192;

/// Where a sink's place in a log is kept.
#[derive(Clone)]
pub(super) struct Place {
    log: PathBuf,
    cursor: PathBuf,
    owed: PathBuf,
    /// What `owed` holds.
    label: Vec<u8>,
    /// The log is one run's own, so nothing is ever added to it afterwards.
    is_a_runs: bool,
}

/// A log that this gateway has the right to deliver.
pub(super) struct Trail {
    place: Place,
    reader: Reader,
    _lock: File,
}

/// Those of a batch's records that are checkpoints, each with its time in milliseconds.
pub(super) type Checkpoints = HashMap<Vec<u8>, u64>;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) records: Vec<Vec<u8>>,
    pub(super) checkpoints: Checkpoints,
    /// The number of its first line.
    pub(super) first: Option<u64>,
    /// How many lines were read for it.
    pub(super) lines: usize,
    /// The log had no more.
    pub(super) is_last: bool,
}

impl Place {
    pub(super) fn of(log: &Path, sink: &Sink, state: &StateDir) -> Result<Self, Error> {
        let (path, name) = (log.as_os_str().as_bytes(), &sink.terms.name);
        let id = hex(digest(path).split_at(16).0);
        Ok(Self {
            log: log.into(),
            cursor: state.folder(&format!("sinks/{name}/cursors"))?.join(&id),
            owed: state.folder(&format!("sinks/{name}/owed"))?.join(&id),
            label: [heading(sink).as_bytes(), path].concat(),
            is_a_runs: log.starts_with(state.path().join("runs")),
        })
    }

    /// The logs that are owed to this sink, other than `own`. Some may be in the hands of running gateways.
    pub(super) fn others(own: &Path, sink: &Sink, state: &StateDir) -> Vec<Self> {
        let (folder, heading) = (state.path().join(format!("sinks/{}/owed", sink.terms.name)), heading(sink));
        let labels = fs::read_dir(folder).into_iter().flatten().filter_map(|file| fs::read(file.ok()?.path()).ok());
        let mut logs: Vec<PathBuf> = labels
            .filter_map(|label| Some(OsStr::from_bytes(label.strip_prefix(heading.as_bytes())?).into()))
            .collect();
        logs.sort();
        logs.iter().filter(|log| *log != own).filter_map(|log| Self::of(log, sink, state).ok()).collect()
    }

    /// `None` while another has it.
    pub(super) fn claim(&self) -> Result<Option<Trail>, String> {
        let unusable = |error| Error::file("lock", &self.owed)(error).to_string();
        let mut lock = open_private(&self.owed).map_err(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            outcome => outcome.map_err(|error| unusable(error.into()))?,
        }
        // Its last holder removed it after we opened it.
        if lock.metadata().map_err(unusable)?.nlink() == 0 {
            return Ok(None);
        }
        if fs::read(&self.owed).ok().as_ref() != Some(&self.label) {
            lock.write_all(&self.label).and_then(|()| lock.set_len(self.label.len() as u64)).map_err(unusable)?;
        }
        let cursor = Cursor::load(&self.cursor).map_err(|error| error.to_string())?.unwrap_or_default();
        let reader = Reader::resume(&self.log, &cursor).map_err(|error| error.to_string())?;
        Ok(Some(Trail { place: self.clone(), reader, _lock: lock }))
    }

    /// The last record that anybody has delivered.
    pub(super) fn stored_sequence(&self) -> u64 {
        Cursor::load(&self.cursor).ok().flatten().map_or(0, |cursor| cursor.sequence())
    }

    /// Drops both files if the log has been removed, and then yields its path.
    pub(super) fn forget_if_gone(&self) -> Option<&Path> {
        let has_parts = || tollkeep_audit_log::rotated_files(&self.log).map_or(true, |files| !files.is_empty());
        if self.log.try_exists().unwrap_or(true) || has_parts() {
            return None;
        }
        fs::remove_file(&self.cursor).ok();
        fs::remove_file(&self.owed).ok().map(|()| self.log.as_path())
    }
}

impl Trail {
    pub(super) fn read(&mut self, sink: &Sink, status: &Status) -> Result<Batch, String> {
        let most = if matches!(sink.terms.outlet, Outlet::Syslog(_)) { SYSLOG_BATCH_BYTES } else { BATCH_BYTES };
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < most && batch.lines < BATCH_LINES && !batch.is_last {
            match self.reader.read().map_err(|error| error.to_string())? {
                Some(Item::Line(line)) => {
                    batch.lines += 1;
                    // A line that a crash tore is no record.
                    let Some(entry) = Entry::parse(line) else { continue };
                    batch.first = batch.first.or_else(|| entry.sequence());
                    let Some(record) = sink.encode(&entry) else { continue };
                    if entry.is_checkpoint() {
                        batch.checkpoints.insert(record.clone(), entry.time());
                    }
                    bytes += record.len();
                    batch.records.push(record);
                }
                Some(Item::Missed { first, last }) => status.note_missed(first, last),
                None => batch.is_last = true,
            }
        }
        Ok(batch)
    }

    /// The last record that was read.
    pub(super) fn sequence(&self) -> u64 {
        self.reader.cursor().sequence()
    }

    /// Notes that all that was read has been delivered.
    pub(super) fn commit(&self) -> Result<(), String> {
        self.reader.cursor().store(&self.place.cursor).map_err(|error| error.to_string())
    }

    /// Notes that the whole log has been delivered. If that fails, the next gateway finds nothing to send.
    pub(super) fn close(&self) {
        if fs::remove_file(&self.place.owed).is_ok() && self.place.is_a_runs {
            fs::remove_file(&self.place.cursor).ok();
        }
    }
}

fn heading(sink: &Sink) -> String {
    format!("{FORMAT}\n{}\n", sink.destination())
}

/// The number of the newest record, or 0 if the log cannot be read.
pub(super) fn last_sequence(log: &Path) -> u64 {
    let last = Reader::last(log, 1).and_then(|mut reader| {
        reader.read()?;
        Ok(reader.cursor().sequence())
    });
    last.unwrap_or(0)
}
