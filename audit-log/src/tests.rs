//! A log through its whole life, and what `verify` makes of each way to tamper with it.

use std::{
    fs::{self, File, OpenOptions},
    io::Write,
    path::PathBuf,
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{
    FlawKind::{Altered, Inserted, Removed, Reordered, Unsigned, Untrusted},
    seal::Seal,
    *,
};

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

/// `line` with any seal replaced by one that follows `before`, as anyone can compute it.
fn forged(before: &str, line: &str) -> String {
    let bare = line.split_once(",\"attestation\"").map_or(line.trim_end().into(), |(bare, _)| format!("{bare}}}}}"));
    let mut out = Vec::new();
    Seal::of(before.trim_end().as_bytes()).unwrap().link.seal(bare.as_bytes(), None, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn rotating(keep_files: Option<usize>) -> Rotation {
    Rotation { at: Some(4096), keep_files, ..Rotation::default() }
}

fn read_all(reader: &mut Reader) -> Vec<u64> {
    let number = |item: Item<'_>| match item {
        Item::Line(line) => Entry::parse(line).unwrap().sequence().unwrap(),
        Item::Missed { .. } => 0,
    };
    std::iter::from_fn(|| reader.read().unwrap().map(number)).collect()
}

#[test]
fn a_changed_byte_is_found_in_its_record() {
    let site = Site::new(Rotation::default());
    site.session(2);
    let original = fs::read(site.path()).unwrap();
    assert!(site.intact().closed);
    let mut random = fastrand::Rng::with_seed(7);
    for at in (0..original.len() - 1).step_by(3) {
        let mut changed = original.clone();
        changed[at] ^= 1 << random.u8(..7);
        fs::write(site.path(), changed).unwrap();
        let record = original[..at].iter().filter(|&&byte| byte == b'\n').count() as u64 + 1;
        let (_, named) = site.flaw(Expectation::default());
        // A signature that fails cannot tell which of its records was rewritten.
        assert!(named == record || (record, named) == (4, 2), "byte {at} is in record {record}, not {named}");
    }
}

#[test]
fn each_kind_of_tampering_is_named_wherever_it_is() {
    let site = Site::closed();
    let original = site.lines();
    let after = |change: &dyn Fn(&mut Vec<String>)| {
        fs::write(site.path(), original.concat()).unwrap();
        site.edit(change);
        site.flaw(Expectation::default())
    };
    for at in 0..9 {
        let record = at as u64 + 1;
        assert_eq!(after(&|lines| drop(lines.remove(at))), (Removed, record));
        assert_eq!(after(&|lines| lines.swap(at, at + 1)), (Reordered, record));
        assert_eq!(after(&|lines| lines.insert(at, RECORD.into())), (Inserted, record));
        assert_eq!(after(&|lines| lines.insert(at, "\n".into())), (Inserted, record));
        assert_eq!(after(&|lines| lines.insert(at, lines[at].clone())), (Inserted, record));
        assert_eq!(after(&|lines| lines[at] = lines[at].replace("sandbox", "sandpit")), (Altered, record));
        assert_eq!(after(&|lines| lines[at] = format!("{}\n", &lines[at][..30])), (Altered, record));
    }
    assert_eq!(after(&|lines| lines.push(RECORD.into())), (Inserted, 11));
    assert_eq!(after(&|lines| lines.push(forged(&lines[9], RECORD))), (Inserted, 11));
    assert_eq!(after(&|lines| lines[4] = forged(&lines[3], &RECORD.replace('1', "2"))), (Altered, 5));
    assert_eq!(after(&|lines| lines[9] = forged(&lines[8], &lines[9])), (Altered, 2), "without its signature");
    assert_eq!(after(&|lines| *lines = vec![RECORD.into()]), (Unsigned, 1));
}

#[test]
fn a_chain_that_is_computed_afresh_fails_at_its_signature() {
    let site = Site::closed();
    site.edit(|lines| {
        let signature = lines[9][lines[9].find("\",\"signature").unwrap()..].to_owned();
        lines[4] = RECORD.replace('1', "2");
        (4..10).for_each(|at| lines[at] = forged(&lines[at - 1], &lines[at]));
        lines[9] = lines[9].replace("\"}}}\n", &signature);
    });
    assert_eq!(site.flaw(Expectation::default()), (Altered, 2));

    fs::copy(Site::closed().path(), site.path()).unwrap();
    assert_eq!(site.flaw(Expectation::default()), (Untrusted, 1));
}

#[test]
fn a_lost_end_shows_against_a_copy_or_when_a_clean_stop_is_expected() {
    let site = Site::closed();
    let copy = serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(&site.lines()[9]).unwrap());
    let anchors = Anchor::parse_all(&copy.unwrap()).unwrap();
    let anchored = || Expectation { anchors: anchors.clone(), ..Expectation::default() };
    assert!(site.verify(anchored()).flaw.is_none());

    site.edit(|lines| lines.truncate(6));
    assert_eq!((site.intact().closed, site.intact().uncounted), (false, 5));
    assert_eq!(site.flaw(anchored()), (Removed, 7));
    assert_eq!(site.flaw(Expectation { is_closed: true, ..Expectation::default() }), (Unsigned, 2));
    site.edit(|lines| (6..10).for_each(|at| lines.push(forged(&lines[at - 1], RECORD))));
    assert_eq!(site.flaw(anchored()), (Altered, 10));

    fs::remove_file(site.path()).unwrap();
    site.session(20);
    assert!(site.intact().notes[0].contains("took the place of"));
    assert_eq!(site.flaw(anchored()), (Removed, 1));
}

#[test]
fn a_gateway_does_not_sign_over_what_was_done_to_its_log() {
    let site = Site::closed();
    site.edit(|lines| lines.truncate(6));
    site.session(1);
    assert_eq!(site.flaw(Expectation::default()), (Removed, 7));

    let site = Site::new(Rotation::default());
    let mut log = site.open();
    add(&mut log, 3);
    site.append(&forged(&site.lines()[3], RECORD));
    add(&mut log, 1);
    log.close().unwrap();
    assert_eq!(site.flaw(Expectation::default()), (Inserted, 2));
}

#[test]
fn a_crash_within_a_line_is_not_tampering() {
    let site = Site::new(Rotation::default());
    add(&mut site.open(), 2);
    let (original, first) = (fs::read(site.path()).unwrap(), site.lines()[0].len());
    for length in (first..original.len()).step_by(23).chain([original.len() - 1]) {
        fs::write(site.path(), &original[..length]).unwrap();
        let torn = u64::from(original[length - 1] != b'\n' && original[length] != b'\n');
        assert_eq!(site.intact().torn_lines, torn);
        add(&mut site.open(), 1);
        assert_eq!(site.intact().torn_lines, torn);
    }
}

#[test]
fn a_forged_record_does_not_pass_for_a_torn_line() {
    let record = RECORD.trim_end();
    for forgery in [record.repeat(2), format!("{record} x"), format!("{record}\0"), record.replace(',', ",\n")] {
        let site = Site::closed();
        site.append(&forgery);
        assert_eq!(site.flaw(Expectation::default()), (Inserted, 11), "{forgery}");
        site.session(1);
        assert_eq!(site.flaw(Expectation::default()), (Inserted, 11), "{forgery}, once a gateway has gone on");
    }
    let site = Site::closed();
    site.append("{\"time\":1,\"cla\0\0\0");
    assert_eq!(site.intact().torn_lines, 1);
}

#[test]
fn many_notes_do_not_hide_a_doubt() {
    let site = Site::closed();
    for _ in 0..25 {
        site.append("{");
        add(&mut site.open(), 1);
    }
    assert!(site.intact().notes.iter().any(|note| note.contains("25 of the records")));
}

/// What a gateway writes to a stream from its start to its stop. Records 1 and 5 are the checkpoints.
fn streamed(site: &Site) -> Vec<String> {
    let (chain, mut bytes) = (chain::Chain::new(site.key()).unwrap(), Vec::new());
    let mut batch = chain.batch(&mut bytes);
    batch.introduce(checkpoint::Remarks { stream: true, ..Default::default() });
    batch.add_records(RECORD.repeat(3).as_bytes());
    batch.add_checkpoint(checkpoint::Reason::Stop, Default::default());
    String::from_utf8(bytes).unwrap().split_inclusive('\n').map(Into::into).collect()
}

#[test]
fn the_start_of_a_stream_covers_up_nothing() {
    let site = Site::closed();
    let (file, first, second) = (site.lines(), streamed(&site), streamed(&site));
    let write = |parts: &[&[String]]| fs::write(site.path(), parts.concat().concat()).unwrap();
    let closed = || Expectation { is_closed: true, ..Expectation::default() };
    write(&[&first[..], &second[..]]);
    assert!(site.verify(closed()).flaw.is_none());

    write(&[&first[..1], &second[..]]);
    assert!(site.intact().notes.iter().any(|note| note.contains("1 had no clean stop")));
    assert_eq!(site.flaw(closed()), (Unsigned, 2));
    let forgery = [forged(&first[0], RECORD)];
    write(&[&first[..], &second[..], &first[..1], &forgery[..]]);
    assert_eq!(site.flaw(Expectation::default()), (Inserted, 6));
    write(&[&file[..5], &first[..]]);
    assert_eq!(site.flaw(Expectation::default()), (Inserted, 6));
}

#[test]
fn a_rotated_file_alone_must_end_where_its_name_says() {
    let site = Site::new(rotating(None));
    site.session(30);
    let file = rotated_files(&site.path()).unwrap().remove(0);
    assert!(verify(&file, &Expectation::default()).unwrap().notes.is_empty());
    let start: String = fs::read_to_string(&file).unwrap().split_inclusive('\n').take(3).collect();
    fs::write(&file, start).unwrap();
    let flaw = verify(&file, &Expectation::default()).unwrap().flaw.unwrap();
    assert_eq!((flaw.kind, flaw.record), (Removed, 4));
}

#[test]
fn a_copy_with_a_bom_and_crlf_is_read_and_verified_whole() {
    let site = Site::new(rotating(None));
    site.session(30);
    let last = site.intact().last;
    for file in rotated_files(&site.path()).unwrap().into_iter().chain([site.path()]) {
        fs::write(&file, format!("\u{feff}{}", fs::read_to_string(&file).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(site.intact().records, last);
    assert_eq!(read_all(&mut Reader::from_start(&site.path()).unwrap()), (1..=last).collect::<Vec<_>>());
}

#[test]
fn a_log_from_before_chains_is_appended_to_and_held_as_it_was() {
    let site = Site::new(Rotation::default());
    site.append(&RECORD.repeat(5));
    site.session(1);
    assert!(site.intact().notes[0].contains("first 5 lines"));
    site.edit(|lines| drop(lines.remove(2)));
    assert_eq!(site.flaw(Expectation::default()), (Altered, 1));
    site.edit(|lines| drop(lines.drain(..4)));
    assert_eq!(site.flaw(Expectation::default()), (Removed, 1));
}

#[test]
fn many_writers_make_one_chain_through_rotations() {
    let site = Site::new(rotating(None));
    site.session(0);
    let mut follower = Reader::from_start(&site.path()).unwrap();
    let mut seen = Vec::new();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..4).map(|_| scope.spawn(|| (0..2).for_each(|_| site.session(15)))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            seen.extend(read_all(&mut follower));
            thread::sleep(Duration::from_millis(1));
        }
    });
    seen.extend(read_all(&mut follower));
    let report = site.intact();
    assert_eq!((report.records - report.checkpoints, report.notes.len()), (120, 0), "{report:#?}");
    assert_eq!(seen, (1..=report.last).collect::<Vec<_>>());
    assert_eq!(read_all(&mut Reader::last(&site.path(), 50).unwrap()), seen[seen.len() - 50..]);

    let files = rotated_files(&site.path()).unwrap();
    assert!(verify(&files[2], &Expectation::default()).unwrap().flaw.is_none(), "a rotated file can be checked alone");
    fs::remove_file(&files[2]).unwrap();
    assert_eq!(site.flaw(Expectation::default()).0, Removed);
}

#[test]
fn retention_is_told_from_removal() {
    let site = Site::new(rotating(Some(2)));
    site.session(3);
    let mut reader = Reader::from_start(&site.path()).unwrap();
    read_all(&mut reader);
    site.session(100);
    let (files, report) = (rotated_files(&site.path()).unwrap(), site.intact());
    assert!(files.len() == 2 && report.first > 50);
    assert_eq!(read_all(&mut Reader::resume(&site.path(), &reader.cursor()).unwrap())[..2], [0, report.first]);

    fs::remove_file(&files[0]).unwrap();
    assert_eq!(site.flaw(Expectation::default()), (Removed, report.first));
    assert!(site.verify(Expectation { is_partial: true, ..Expectation::default() }).flaw.is_none());
}

#[test]
fn age_rotates_and_expires_files() {
    let day = Duration::from_secs(86_400);
    let mut site = Site::new(Rotation { every: Some(day), keep_for: Some(day), ..Rotation::default() });
    site.append(RECORD);
    site.session(1);
    site.session(1);
    let [file] = &rotated_files(&site.path()).unwrap()[..] else { panic!("only the file of 1970 is rotated") };
    File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    site.session(1);
    assert!(file.exists(), "anyone can set a file's time");
    site.options.rotation.keep_for = Some(Duration::from_millis(1));
    thread::sleep(Duration::from_millis(2));
    site.session(1);
    assert!(!file.exists() && site.intact().first == 3);
}

#[test]
fn files_expire_between_rotations() {
    let mut site = Site::new(rotating(None));
    site.session(30);
    let keep_for = Duration::from_millis(500);
    site.options.rotation = Rotation { keep_for: Some(keep_for), ..Rotation::default() };
    let mut log = site.open();
    add(&mut log, 1);
    thread::sleep(keep_for);
    add(&mut log, 1);
    assert!(rotated_files(&site.path()).unwrap().is_empty() && site.intact().first > 1);
}

#[test]
fn retention_cannot_be_led_to_sign_for_a_removal() {
    let mut site = Site::new(rotating(None));
    site.session(30);
    site.options.rotation = Rotation { keep_for: Some(Duration::from_secs(86_400)), ..Rotation::default() };
    let files = rotated_files(&site.path()).unwrap();
    let plant = |path: &PathBuf| File::create(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let number = files.last().unwrap().extension().unwrap().to_str().unwrap();
    for twin in [format!("0{number}"), format!("00{number}"), "0".repeat(12)] {
        plant(&site.path().with_added_extension(twin));
    }
    site.session(1);
    assert_eq!((&rotated_files(&site.path()).unwrap(), site.intact().first), (&files, 1));

    files.iter().for_each(plant);
    site.session(1);
    assert_eq!(site.flaw(Expectation::default()), (Removed, 1));
}

#[test]
fn retention_that_relied_on_another_key_counts_only_if_that_key_is_trusted() {
    let (mut site, other) = (Site::new(rotating(None)), Site::new(Rotation::default()).key());
    site.session(30);
    let newest = rotated_files(&site.path()).unwrap().pop().unwrap();
    let text = fs::read_to_string(&newest).unwrap();
    let lines: Vec<_> = text.lines().rev().collect();
    let [own_digits, other_digits] =
        [site.key().public(), other.public()].map(|key| serde_json::json!(key).to_string());
    let fields = lines[0].split_once(',').unwrap().1.split_once(",\"attestation\"").unwrap().0;
    let backdated = [r#"{"time":1,"#, fields, "}}"].concat().replace(&own_digits, &other_digits);
    let mut forgery = Vec::new();
    Seal::of(lines[1].as_bytes()).unwrap().link.seal(backdated.as_bytes(), Some(&other), &mut forgery).unwrap();
    fs::write(&newest, forgery).unwrap();

    site.options.rotation = Rotation { keep_for: Some(Duration::from_secs(86_400)), ..Rotation::default() };
    site.session(1);
    assert!(rotated_files(&site.path()).unwrap().is_empty());
    assert_eq!(site.flaw(Expectation::default()), (Removed, 1));
    let both = Expectation { keys: vec![site.key().public(), other.public()], ..Expectation::default() };
    assert!(verify(&site.path(), &both).unwrap().flaw.is_none());
}

#[test]
fn a_planted_file_is_not_read_and_pushes_no_real_one_out() {
    let site = Site::new(rotating(Some(2)));
    site.session(30);
    let planted = site.folder.path().join("audit.jsonl.999999999999");
    fs::write(&planted, RECORD).unwrap();
    site.session(30);
    assert_eq!(rotated_files(&site.path()).unwrap().len(), 3);
    assert!(read_all(&mut Reader::from_start(&site.path()).unwrap()).is_sorted());
    assert_eq!(site.verify(Expectation::default()).flaw.unwrap().file, planted.canonicalize().unwrap());
}

#[test]
fn a_file_that_was_moved_away_is_closed_and_named_by_the_next() {
    let (site, moved) = (Site::new(Rotation::default()), tempfile::NamedTempFile::new().unwrap());
    let mut log = site.open();
    add(&mut log, 1);
    fs::rename(site.path(), &moved).unwrap();
    log.switch_to(site.open()).unwrap();
    log.close().unwrap();
    assert!(verify(moved.path(), &Expectation::default()).unwrap().closed);
    assert!(site.intact().notes[0].contains("took the place of"));
}

#[test]
fn no_gateway_rotates_a_log_that_a_sandbox_can_see() {
    let site = Site::new(rotating(None));
    let mut run = Log::open(&site.path(), site.key(), &Options { is_in_sight: true, ..site.options.clone() }).unwrap();
    add(&mut run, 30);
    site.session(30);
    run.close().unwrap();
    assert!(rotated_files(&site.path()).unwrap().is_empty());
    site.session(1);
    assert_eq!(rotated_files(&site.path()).unwrap().len(), 1);
    site.intact();
}

#[test]
fn a_reader_that_holds_the_lock_delays_nothing_for_good() {
    let site = Site::closed();
    let reader = File::open(site.path()).unwrap();
    reader.lock_shared().unwrap();
    site.session(100);
    assert_eq!(site.intact().records, 112);
}

#[test]
fn a_summary_lists_folded_denials_under_their_own_codes() {
    let mut tasks = Tasks::default();
    for (count, unmapped) in
        [(7, serde_json::json!({"folded": {"no_rule": 5, "quota_reached": 2}})), (1, serde_json::json!({}))]
    {
        let record = serde_json::json!({
            "class_uid": 4001, "action_id": 2, "status_code": "quota_reached", "count": count, "unmapped": unmapped,
        });
        tasks.add(&Entry::parse(record.to_string().as_bytes()).unwrap());
    }
    let task = tasks.iter().next().unwrap();
    assert_eq!((task.total.denied, task.denials["no_rule"], task.denials["quota_reached"]), (8, 5, 3));
}

#[test]
fn a_summary_counts_the_bytes_of_a_stream_once_whether_or_not_it_ended() {
    let mut tasks = Tasks::default();
    for (id, open, sent) in [("ended", true, 10), ("cut", true, 100), ("cut", true, 500), ("ended", false, 30)] {
        let record = serde_json::json!({
            "class_uid": 4001, "dst_endpoint": {"hostname": "a.org"}, "traffic": {"bytes_out": sent},
            "metadata": {"uid": id, "correlation_uid": id}, "unmapped": {"open": open, "secrets": ["key"]},
        });
        tasks.add(&Entry::parse(record.to_string().as_bytes()).unwrap());
    }
    let task = tasks.iter().next().unwrap();
    assert_eq!((task.total.allowed, task.unfinished, task.secrets["key"]), (1, 1, 2));
    assert_eq!((task.total.bytes_out, task.hosts["a.org"].bytes_out), (530, 530));
}
