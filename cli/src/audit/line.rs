//! A record, worded for a terminal. The file may be anyone's work, so all of its text is escaped again.

use std::{
    borrow::Cow,
    fmt,
    io::{self, Write},
};

use time::OffsetDateTime;
use tollkeep_audit_log::{Entry, Outcome};
use tollkeep_matchers::inert;

const MAX_TEXT_BYTES: usize = 4096;
const MAX_ACTIONS: usize = 5;
const HTTP: u32 = 4002;
const DNS: u32 = 4003;

/// Without a newline.
pub(super) fn write(entry: &Entry<'_>, out: &mut impl Write) -> io::Result<()> {
    let outcome = entry.outcome();
    write!(out, "{} {outcome:<7}", Time(entry.time()))?;
    put(out, " ", entry.sandbox().or(Some("-")))?;
    match outcome {
        Outcome::Checkpoint => put(out, " ", entry.message())?,
        Outcome::Finding => {
            put(out, " ", entry.finding())?;
            put(out, " ", entry.host().or(entry.ip()))?;
        }
        _ if entry.change().is_some() => {
            put(out, " ", entry.change())?;
            put(out, " ", entry.entity())?;
            put(out, " by=", entry.by())?;
        }
        _ => exchange(entry, out)?,
    }
    put(out, " task=", entry.task())?;
    entry.secrets().try_for_each(|secret| put(out, " secret=", Some(secret)))?;
    if entry.count() > 1 {
        write!(out, " count={}", entry.count())?;
    }
    put(out, " id=", entry.correlation_uid().or(entry.uid()))?;
    let message = entry.message().filter(|_| outcome == Outcome::Other);
    put(out, " | ", entry.title().or(entry.detail()).or(message))
}

fn exchange(entry: &Entry<'_>, out: &mut impl Write) -> io::Result<()> {
    let (host, (sent, received)) = (entry.host().or(entry.ip()).or(Some("?")), entry.bytes());
    match entry.class() {
        _ if entry.is_folded() => put(out, " ", Some("many requests"))?,
        DNS => {
            put(out, " DNS ", entry.query_type())?;
            put(out, " ", host)?;
        }
        class => {
            put(out, " ", if class == HTTP { entry.method().or(Some("?")) } else { Some("TCP") })?;
            let is_plain = entry.scheme() == Some("http");
            put(out, if is_plain { " http://" } else { " " }, host)?;
            if let Some(port) = entry.port().filter(|&port| class != HTTP || port != if is_plain { 80 } else { 443 }) {
                write!(out, ":{port}")?;
            }
            put(out, "", entry.path())?;
            put(out, "?", entry.query_keys())?;
        }
    }
    entry.status().map_or(Ok(()), |status| write!(out, " {status}"))?;
    put(out, " ", entry.code())?;
    for action in entry.actions().iter().take(MAX_ACTIONS) {
        put(out, " call=", Some(&action.kind))?;
        put(out, ":", Some(&*action.name).filter(|name| !name.is_empty()))?;
    }
    if entry.actions().len() > MAX_ACTIONS {
        write!(out, " calls={}", entry.actions().len())?;
    }
    put(out, " rule=", entry.rule())?;
    if entry.class() != DNS && entry.outcome() != Outcome::Denied {
        write!(out, " sent={} received={} took={}ms", Size(sent), Size(received), entry.duration())?;
    }
    Ok(())
}

/// Writes `lead` and the text, if there is any.
fn put(out: &mut impl Write, lead: &str, text: Option<&str>) -> io::Result<()> {
    let Some(text) = text else { return Ok(()) };
    out.write_all(lead.as_bytes())?;
    out.write_all(printable(text).as_bytes())
}

pub(super) fn printable(text: &str) -> Cow<'_, str> {
    // With no early exit, the compiler looks at many bytes at once.
    let is_plain = text.bytes().fold(text.len() <= MAX_TEXT_BYTES, |all, byte| all & (b' '..=b'~').contains(&byte));
    if is_plain { text.into() } else { inert(text.as_bytes(), MAX_TEXT_BYTES) }
}

/// The same JSON, with an escape for each character that a terminal could act on. A gateway's own records have none.
pub(super) fn printable_json(json: &[u8]) -> Cow<'_, [u8]> {
    if json.iter().fold(true, |all, byte| all & (b' '..=b'~').contains(byte)) {
        return Cow::Borrowed(json);
    }
    let mut text = String::new();
    for character in String::from_utf8_lossy(json).chars() {
        let (mut bytes, mut units) = ([0_u8; 4], [0_u16; 2]);
        let spelt: &str = character.encode_utf8(&mut bytes);
        if character.is_ascii_whitespace() {
            // JSON has a tab or a return only between its tokens.
            text.push(' ');
        } else if printable(spelt) == spelt {
            text.push(character);
        } else {
            text.extend(character.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    Cow::Owned(text.into_bytes())
}

/// Milliseconds since 1970, shown in UTC as `--since` takes them.
pub(super) struct Time(pub(super) u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = OffsetDateTime::from_unix_timestamp((self.0 / 1000).cast_signed());
        let time = time.unwrap_or(OffsetDateTime::UNIX_EPOCH);
        let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.to_hms());
        let (month, millisecond) = (u8::from(month), self.0 % 1000);
        write!(f, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z")
    }
}

/// A number of bytes.
pub(super) struct Size(pub(super) u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000)];
        match units.into_iter().find(|(_, size)| self.0 >= *size) {
            Some((unit, size)) => write!(f, "{}.{}{unit}", self.0 / size, self.0 % size * 10 / size),
            None => write!(f, "{}B", self.0),
        }
    }
}
