//! Whole lines out of a file that may be growing, forwards and backwards.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use memchr::{memchr, memrchr_iter};

use crate::{
    filter::leading_time,
    seal::{self, Link, Seal},
};

/// What some editors and shells put at the start of a file.
pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";
const CHUNK_BYTES: usize = 128 * 1024;
/// Several times the largest record. A longer line comes out in pieces.
const MAX_LINE_BYTES: usize = 32 * 1024 * 1024;

pub(crate) struct Lines {
    pub(crate) file: File,
    /// A pipe, which cannot be read twice.
    pub(crate) is_stream: bool,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Where in the file the next line starts.
    pub(crate) offset: u64,
}

impl Lines {
    pub(crate) fn new(file: File, is_stream: bool, offset: u64) -> Self {
        Self { file, is_stream, buffer: vec![0; CHUNK_BYTES], unread: 0..0, offset }
    }

    /// Finds the next whole line, without its newline. It stays the next until it is passed.
    pub(crate) fn peek(&mut self) -> io::Result<Option<Range<usize>>> {
        loop {
            if let Some(length) = memchr(b'\n', self.rest()) {
                return Ok(Some(self.unread.start..self.unread.start + length));
            }
            if self.unread.len() >= MAX_LINE_BYTES {
                return Ok(Some(self.unread.start..self.unread.end - 1));
            }
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Whether anything has come.
    fn fill(&mut self) -> io::Result<bool> {
        let known = self.unread.len();
        if known == self.buffer.len() {
            self.buffer.resize(2 * known, 0);
        }
        let end = if self.is_stream {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..known;
            known + self.file.read(self.buffer.split_at_mut(known).1)?
        } else {
            // Half a line is read again, since a writer whose disk is full takes it back.
            self.file.read_at(&mut self.buffer, self.offset)?
        };
        self.unread = 0..end;
        Ok(end > known || self.rest().contains(&b'\n'))
    }

    pub(crate) fn text(&self, line: Range<usize>) -> &[u8] {
        self.buffer.get(line).unwrap_or_default()
    }

    pub(crate) fn pass(&mut self, line: &Range<usize>) {
        let length = (line.len() + 1).min(self.unread.len());
        self.unread.start += length;
        self.offset += length as u64;
    }

    /// Once `peek` has found nothing: what follows the last newline.
    pub(crate) fn unfinished(&self) -> Option<Range<usize>> {
        Some(self.unread.clone()).filter(|rest| !rest.is_empty())
    }

    fn rest(&self) -> &[u8] {
        self.text(self.unread.clone())
    }
}

/// Shows `visit` the offset after each newline before `end`, last first, until it yields something.
pub(crate) fn find_backwards<T>(
    file: &File,
    within: Range<u64>,
    mut visit: impl FnMut(u64) -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let (mut end, mut chunk) = (within.end, [0; 8192]);
    while end > within.start {
        let start = end.saturating_sub(chunk.len() as u64).max(within.start);
        let (chunk, _) = chunk.split_at_mut((end - start) as usize);
        file.read_exact_at(chunk, start)?;
        for at in memrchr_iter(b'\n', chunk) {
            if let Some(found) = visit(start + at as u64 + 1)? {
                return Ok(Some(found));
            }
        }
        end = start;
    }
    Ok(None)
}

/// The link of the line whose text ends at `end`, if it has a seal.
pub(crate) fn link_before(file: &File, end: u64) -> io::Result<Option<Link>> {
    let (start, mut text) = (end.saturating_sub(seal::MAX_BYTES as u64), [0; seal::MAX_BYTES]);
    let (text, _) = text.split_at_mut((end - start) as usize);
    file.read_exact_at(text, start)?;
    Ok(Seal::of(text).map(|seal| seal.link))
}

/// The last link in the first `length` bytes of a file, and where its line's text ends.
pub(crate) fn last_link(file: &File, length: u64) -> io::Result<Option<(Link, u64)>> {
    let ending_at = |end| Ok(link_before(file, end)?.map(|link| (link, end)));
    match ending_at(length)? {
        // Whatever a crash leaves behind is shorter than this. A file with no seal so near its end has no chain.
        None => find_backwards(file, length.saturating_sub(MAX_LINE_BYTES as u64)..length, |at| ending_at(at - 1)),
        found => Ok(found),
    }
}

/// What the first lines of a file tell of it.
pub(crate) struct Opening {
    pub(crate) time: Option<SystemTime>,
    pub(crate) link: Option<Link>,
    /// It begins with records that have no seal, and so has never been rotated.
    is_unchained: bool,
}

impl Opening {
    /// The number below which the records of rotated files must lie, if it is known.
    pub(crate) fn first(&self) -> Option<u64> {
        self.link.map(|link| link.sequence).or(self.is_unchained.then_some(0))
    }
}

/// A file begins with a checkpoint, or with what a crash left of one and then another.
pub(crate) fn opening(file: &File) -> io::Result<Opening> {
    let mut text = [0; 8192];
    let length = file.read_at(&mut text, 0)?;
    let text = text.split_at(length).0;
    let mut lines = text.split(|&byte| byte == b'\n');
    let link = lines.clone().find_map(Seal::of).map(|seal| seal.link);
    let time = leading_time(text).and_then(|time| UNIX_EPOCH.checked_add(Duration::from_millis(time)));
    Ok(Opening { time, link, is_unchained: link.is_none() && lines.nth(3).is_some() })
}
