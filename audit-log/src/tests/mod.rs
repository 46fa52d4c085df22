//! A log in a temporary folder, and the ways to write, edit and verify it that the tests share.

mod full_disk;
mod rotation;
mod summary;
mod tampering;

use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::PathBuf,
    time::Duration,
};

use tempfile::TempDir;

use crate::{Expectation, FlawKind, Log, Options, Report, Rotation, SigningKey, verify};

struct Site {
    folder: TempDir,
    pem: String,
    options: Options,
}

impl Site {
    fn new(rotation: Rotation) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("private")).unwrap();
        let (private_folder, checkpoint_every) = (Some(folder.path().join("private")), Duration::from_secs(3600));
        let options = Options { checkpoint_every, rotation, private_folder, is_in_sight: false };
        Self { folder, pem: SigningKey::generate_pem().unwrap(), options }
    }

    /// Records 1 and 10 are the checkpoints.
    fn closed() -> Self {
        let site = Self::new(Rotation::default());
        site.session(8);
        site
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("audit.jsonl")
    }

    fn key(&self) -> SigningKey {
        SigningKey::from_pem(&self.pem).unwrap()
    }

    fn open(&self) -> Log {
        Log::open(&self.path(), self.key(), &self.options).unwrap()
    }

    fn session(&self, records: usize) {
        let mut log = self.open();
        add(&mut log, records);
        log.close().unwrap();
    }

    fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.path()).unwrap().lines().map(|line| format!("{line}\n")).collect()
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.lines();
        change(&mut lines);
        fs::write(self.path(), lines.concat()).unwrap();
    }

    fn append(&self, text: &str) {
        OpenOptions::new().append(true).create(true).open(self.path()).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn verify(&self, expectation: Expectation) -> Report {
        verify(&self.path(), &Expectation { keys: vec![self.key().public()], ..expectation }).unwrap()
    }

    #[track_caller]
    fn intact(&self) -> Report {
        let report = self.verify(Expectation::default());
        assert!(report.flaw.is_none(), "{report:#?}");
        report
    }

    #[track_caller]
    fn flaw(&self, expectation: Expectation) -> (FlawKind, u64) {
        let flaw = self.verify(expectation).flaw.expect("a flaw");
        (flaw.kind, flaw.record)
    }
}

const RECORD: &str = "{\"time\":1,\"class_uid\":4002,\"unmapped\":{\"sandbox\":\"a\"}}\n";

fn add(log: &mut Log, records: usize) {
    (0..records).for_each(|_| log.append(&mut RECORD.into()).unwrap());
}
