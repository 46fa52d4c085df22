//! A log with changed bytes never verifies. Any text is read as its lines, and teaches `learn` only a valid grant.
#![no_main]

use std::{fs, path::PathBuf, sync::LazyLock, time::Duration};

use tollkeep_audit_log::{
    Anchor, Entry, Expectation, Filter, Item, Log, Options, Reader, Rotation, SigningKey, verify,
};
use tollkeep_fuzz::{assert_inert, stream::random_for};
use tollkeep_matchers::{Grant, Lesson, Replay, Trail};

const RECORD: &str = "{\"time\":1,\"class_uid\":4002,\"unmapped\":{\"sandbox\":\"a\"}}\n";

static PATH: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep().join("audit.jsonl"));
/// A closed log of three records, and what an auditor knows of it.
static GENUINE: LazyLock<(Vec<u8>, Expectation)> = LazyLock::new(|| {
    let key = SigningKey::from_pem(&SigningKey::generate_pem().unwrap()).unwrap();
    let expectation = Expectation { keys: vec![key.public()], is_closed: true, ..Expectation::default() };
    let (checkpoint_every, rotation) = (Duration::from_hours(1), Rotation::default());
    let options = Options { checkpoint_every, rotation, private_folder: None, is_in_sight: false };
    let path = PATH.with_file_name("genuine.jsonl");
    let mut log = Log::open(&path, key, &options).unwrap();
    log.append(&mut RECORD.repeat(3).into()).unwrap();
    log.close().unwrap();
    assert!(verify(&path, &expectation).unwrap().flaw.is_none());
    (fs::read(path).unwrap(), expectation)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.strip_prefix(b"!") {
        Some(edits) => check_tampering(edits),
        None => check_reading(input),
    }
});

/// Each edit has five bytes: what to do, to which line, where in it, and with what.
fn check_tampering(edits: &[u8]) {
    let (genuine, expectation) = &*GENUINE;
    let mut lines = Vec::from_iter(genuine.split_inclusive(|&byte| byte == b'\n').map(Vec::from));
    for &[kind, line, high, low, byte] in edits.as_chunks().0.iter().take(8) {
        let (line, other) = (usize::from(line) % lines.len(), usize::from(byte) % lines.len());
        let at = usize::from(u16::from_be_bytes([high, low])) % (lines[line].len() + 1);
        let end = lines[line].len().min(at + 1);
        match kind % 7 {
            0 => lines[line].insert(at, byte),
            1 => drop(lines[line].splice(at..end, [byte])),
            2 => drop(lines[line].drain(at..end)),
            3 => lines[line].truncate(at),
            4 => lines.swap(line, other),
            5 => lines.insert(other, lines[line].clone()),
            _ => lines.insert(line, edits.to_vec()),
        }
    }
    let changed = lines.concat();
    fs::write(&*PATH, &changed).unwrap();
    if verify(&PATH, expectation).is_ok_and(|report| report.flaw.is_none()) {
        // A copy may have come through Windows or an editor.
        let records = |log: &[u8]| {
            let text = String::from_utf8_lossy(log);
            let lines = text.strip_prefix('\u{feff}').unwrap_or(&text).split_terminator('\n');
            Vec::from_iter(lines.map(|line| line.strip_suffix('\r').unwrap_or(line).to_owned()))
        };
        assert_eq!(records(&changed), records(genuine));
    }
}

fn check_reading(text: &[u8]) {
    fs::write(&*PATH, text).unwrap();
    let lines = Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b"\n")));
    let count = random_for(text).usize(..4);
    assert_eq!(read(Reader::from_start(&PATH).unwrap()), lines);
    assert_eq!(read(Reader::last(&PATH, count).unwrap()), lines[lines.len().saturating_sub(count)..]);
    let anchors = str::from_utf8(text).ok().and_then(Anchor::parse_all).unwrap_or_default();
    if let Ok(report) = verify(&PATH, &Expectation { anchors, is_partial: true, ..Expectation::default() }) {
        assert!(report.flaw.is_some() || report.checkpoints > 0);
    }

    let mut trail = Trail::of_sandbox(None);
    for line in lines {
        trail.add(line).unwrap();
        let Some(entry) = Entry::parse(line) else { continue };
        let filter =
            Filter { host: entry.host().map(Into::into), outcomes: vec![entry.outcome()], ..Filter::default() };
        assert_eq!(filter.select(line).is_some(), filter.matches(&entry));
    }
    let Ok(activity) = trail.finish() else { return };
    let learnt = Lesson::of(&activity, &Grant::default(), true).to_grant();
    assert_inert(&learnt);
    let grant = Grant::parse("learnt", learnt.as_bytes()).unwrap_or_else(|error| panic!("{learnt}\n{error}"));
    assert_inert(&Replay::of(&activity, &grant, None).to_string());
}

fn read(mut reader: Reader) -> Vec<Vec<u8>> {
    let mut lines = Vec::new();
    while let Some(item) = reader.read().unwrap() {
        if let Item::Line(line) = item {
            lines.push(line.to_vec());
        }
    }
    lines
}
