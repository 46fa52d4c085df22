//! `audit tail` and `audit search`.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use tollkeep_audit_log::{Entry, Filter, Item, Reader, Tasks, is_stream, rotated_files};

use super::{
    args::{Search, Tail},
    line, log_or_default, summary,
};
use crate::setup::{Failure, StateArgs, say};

const POLL: Duration = Duration::from_millis(100);
/// How many times further back each try looks for the last records that match.
const WIDENING: usize = 16;

pub(super) fn search(args: &Search, state: &StateArgs, out: &mut impl Write) -> Result<(), Failure> {
    let filter = args.selection.filter()?;
    let files = if args.files.is_empty() { vec![log_or_default(None, state)?] } else { distinct(&args.files) };
    let (mut tasks, mut has_found) = (Tasks::default(), false);
    for file in files {
        let mut reader = Reader::from_start(&file)?;
        let mut take = |entry: &Entry<'_>| {
            has_found = true;
            if !args.summary {
                return print(entry, args.json, out);
            }
            tasks.add(entry);
            Ok(())
        };
        read_on(&mut reader, &filter, &mut take)?.warn();
        reader.unfinished().and_then(|line| filter.select(line)).map_or(Ok(()), |entry| take(&entry))?;
    }
    if !has_found {
        say("no record matches");
    }
    Ok(tasks.iter().try_for_each(|task| summary::write(task, args.json, out))?)
}

/// Leaves out the files that come with another, as after `audit.jsonl*`.
fn distinct(files: &[PathBuf]) -> Vec<PathBuf> {
    let mut seen: HashSet<_> = files.iter().flat_map(|it| rotated_files(it).unwrap_or_default()).collect();
    files.iter().filter(|&file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone()))).cloned().collect()
}

pub(super) fn tail(args: &Tail, state: &StateArgs, out: &mut impl Write) -> Result<(), Failure> {
    let (filter, file) = (args.selection.filter()?, log_or_default(args.file.as_ref(), state)?);
    let mut reader = if args.follow && is_stream(&file) {
        Reader::from_start(&file)?
    } else {
        let count = args.lines as usize;
        let (mut last, reader) = last_matching(&file, &filter, count)?;
        // A follower gets it when its newline comes.
        let unfinished = reader.unfinished().filter(|line| !args.follow && filter.select(line).is_some());
        last.extend(unfinished.map(<[u8]>::to_vec));
        last.drain(..last.len().saturating_sub(count));
        last.iter().filter_map(|line| Entry::parse(line)).try_for_each(|entry| print(&entry, args.json, out))?;
        reader
    };
    if !args.follow {
        return Ok(());
    }
    loop {
        out.flush()?;
        read_on(&mut reader, &filter, |entry| print(entry, args.json, out).and_then(|()| out.flush()))?.warn();
        if reader.is_stream() {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}

/// Also yields a reader that is just past them.
fn last_matching(file: &Path, filter: &Filter, count: usize) -> Result<(VecDeque<Vec<u8>>, Reader), Failure> {
    let mut window = count;
    loop {
        let (mut reader, mut last) = (Reader::last(file, window)?, VecDeque::new());
        let seen = read_on(&mut reader, filter, |entry| {
            last.push_back(entry.line().to_vec());
            last.drain(..last.len().saturating_sub(count));
            Ok(())
        })?;
        if last.len() == count || seen.lines < window || reader.is_stream() {
            seen.warn();
            return Ok((last, reader));
        }
        window = window.saturating_mul(WIDENING);
    }
}

/// What a stretch of the log held, and why an answer from it may be incomplete.
#[derive(Default)]
struct Seen {
    lines: usize,
    unreadable: u64,
    lost: u64,
}

impl Seen {
    fn pass_over(&mut self, line: &[u8], filter: &Filter) {
        // Parsing every line that a filter turns down would take several times as long.
        let is_plausible = matches!(line.trim_ascii(), [] | [b'{', .., b'}']);
        self.unreadable += u64::from(!is_plausible && Entry::parse(line).is_none());
        // A gap is written after the loss, so one beyond `--until` counts too.
        let gap = Entry::parse_gap(line).filter(|gap| filter.since.is_none_or(|since| gap.time() >= since));
        self.lost = self.lost.saturating_add(gap.map_or(0, |gap| gap.lost()));
    }

    fn warn(&self) {
        if self.unreadable > 0 {
            say(format!("warning: left out lines that are not records: {}. See `audit verify`.", self.unreadable));
        }
        if self.lost > 0 {
            say(format!("warning: {} events were never written. See `--outcome finding --sandbox -`.", self.lost));
        }
    }
}

/// Gives `take` each match that there is so far.
fn read_on(
    reader: &mut Reader,
    filter: &Filter,
    mut take: impl FnMut(&Entry<'_>) -> io::Result<()>,
) -> Result<Seen, Failure> {
    let mut seen = Seen::default();
    while let Some(item) = reader.read()? {
        match item {
            Item::Line(line) => {
                seen.lines += 1;
                match filter.select(line) {
                    Some(entry) => take(&entry)?,
                    None => seen.pass_over(line, filter),
                }
            }
            Item::Missed { first, last } => say(format!("warning: records {first} to {last} are missing from the log")),
        }
    }
    Ok(seen)
}

fn print(entry: &Entry<'_>, is_json: bool, out: &mut impl Write) -> io::Result<()> {
    if is_json {
        out.write_all(&line::printable_json(entry.line().trim_ascii_end()))
    } else {
        line::write(entry, out)
    }?;
    out.write_all(b"\n")
}
