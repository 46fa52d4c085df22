//! Paths, and the ways in which servers read them.
//!
//! A path is forwarded as it came, so a rule must hold however the upstream reads it. What no reading makes safe is
//! refused by [`check`]. An allow rule then sees the one [`Reading::strict`], and its wildcards keep clear of doubtful
//! characters. A deny rule sees every one of [`Reading::loose`]. No reading decodes twice.

mod pattern;

use std::borrow::Cow;

pub(crate) use pattern::{PathPattern, Segment};
use percent_encoding::percent_decode;

use crate::{Denial, text::fold_case};

/// Starts each segment of a reading. No checked path can hold it.
const MARK: u8 = 0;

/// Refuses a path that could lead elsewhere than it seems to.
pub(crate) fn check(path: &[u8]) -> Result<(), Denial> {
    check_escapes(path)?;
    if path.contains(&b'\\') {
        return Err(Denial::ambiguous("the path has a backslash", "Use `/` between segments, or %5C inside one."));
    }
    let decoded = decode(path);
    if decoded.split(|&b| is_separator(b)).any(is_dot_segment) {
        return Err(Denial::ambiguous("the path has a `.` or `..` segment", "Resolve the path before sending it."));
    }
    if !decoded.is_ascii() && decoded.windows(2).any(is_overlong) {
        return Err(Denial::ambiguous("the path has overlong UTF-8", "Encode each character in its shortest form."));
    }
    Ok(())
}

/// Refuses `%00`, and a `%` that starts no escape.
pub(crate) fn check_escapes(text: &[u8]) -> Result<(), Denial> {
    for at in memchr::memchr_iter(b'%', text) {
        match text.get(at + 1..at + 3) {
            Some(b"00") => return Err(Denial::ambiguous("the target has %00", "Leave NUL out of the URL.")),
            Some(digits) if digits.iter().all(u8::is_ascii_hexdigit) => {}
            _ => return Err(Denial::ambiguous("the target has a bad escape", "Send a literal `%` as %25.")),
        }
    }
    Ok(())
}

pub(crate) fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(text).into()
}

/// Tomcat drops parameters, a proxy that decodes turns `%3F` and `%23` into the path's end, and others drop blanks.
pub(crate) fn is_dot_segment(segment: &[u8]) -> bool {
    let mut visible = segment.iter().take_while(|b| !matches!(b, b';' | b'?' | b'#')).filter(|&&b| b > b' ');
    matches!((visible.next(), visible.next(), visible.next()), (Some(b'.'), None | Some(b'.'), None))
}

/// The start of a longer spelling of an ASCII character, which lax decoders accept.
fn is_overlong(pair: &[u8]) -> bool {
    matches!(pair, [0xC0 | 0xC1, 0x80..=0xBF]) || matches!(pair, [0xE0 | 0xF0, 0x80])
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// The part of a segment before its `;` parameters.
fn stem(segment: &[u8]) -> &[u8] {
    segment.split(|&b| b == b';').next().unwrap_or(segment)
}

/// A path as a list of decoded segments.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reading(Vec<u8>);

/// What a server does with `;` and what follows it in a segment.
#[derive(Clone, Copy, PartialEq)]
enum Parameters {
    Kept,
    /// As servlet containers do.
    DroppedBeforeDecoding,
    /// As one behind a decoding proxy does. Blanks and final dots go too, as on Windows.
    DroppedAfterDecoding,
}

impl Reading {
    /// The segments between literal slashes. A leading slash makes an empty first one.
    pub(crate) fn strict(path: &[u8]) -> Self {
        let mut reading = Vec::with_capacity(path.len() + 1);
        for segment in path.split(|&b| b == b'/') {
            reading.push(MARK);
            reading.extend_from_slice(&decode(segment));
        }
        Self(reading)
    }

    /// Every distinct way to read the path, thirty at most, without letter case or outer slashes.
    pub(crate) fn loose(path: &[u8]) -> Vec<Self> {
        // Behind a proxy that decodes, the path ends at what has become `?` or `#`.
        let ends = [b"%3F", b"%23"].map(|end| path.windows(3).position(|escape| escape.eq_ignore_ascii_case(end)));
        let mut readings = Self::uncut(path);
        readings.extend(ends.into_iter().filter_map(|end| path.get(..end?)).flat_map(Self::uncut));
        readings.sort_unstable();
        readings.dedup();
        readings
    }

    fn uncut(path: &[u8]) -> Vec<Self> {
        let mut readings = vec![Self::unmerged(path)];
        let is_plain = !path.iter().any(|&b| b <= b' ' || matches!(b, b'%' | b';'))
            && !path.windows(2).any(|pair| matches!(pair, b"//" | b"./"))
            && !path.ends_with(b".");
        if !is_plain {
            for parameters in [Parameters::Kept, Parameters::DroppedBeforeDecoding, Parameters::DroppedAfterDecoding] {
                readings.extend([&b""[..], b"/", b"/\\"].map(|separators| Self::merged(path, separators, parameters)));
            }
        }
        readings
    }

    fn unmerged(path: &[u8]) -> Self {
        let mut reading = Self(Vec::with_capacity(path.len() + 1));
        let mut end = 0;
        for segment in path.split(|&b| b == b'/').skip_while(|segment| segment.is_empty()) {
            reading.push_folded(&decode(segment));
            end = if segment.is_empty() { end } else { reading.0.len() };
        }
        reading.0.truncate(end);
        reading
    }

    /// The reading of a server that merges slashes, and splits at `separators` once it has decoded them.
    fn merged(path: &[u8], separators: &[u8], parameters: Parameters) -> Self {
        let mut reading = Self::default();
        for raw in path.split(|&b| b == b'/') {
            let decoded = decode(if parameters == Parameters::DroppedBeforeDecoding { stem(raw) } else { raw });
            for mut segment in decoded.split(|b| separators.contains(b)) {
                if parameters == Parameters::DroppedAfterDecoding {
                    segment = stem(segment).trim_ascii_start();
                    while let [rest @ .., ..=b' ' | b'.'] = segment {
                        segment = rest;
                    }
                }
                if !segment.is_empty() {
                    reading.push_folded(segment);
                }
            }
        }
        reading
    }

    /// The part before the first `byte`, if there is one.
    fn before(&self, byte: u8) -> Option<Self> {
        self.0.get(..memchr::memchr(byte, &self.0)?).map(|start| Self(start.to_vec()))
    }

    fn push_folded(&mut self, segment: &[u8]) {
        self.0.push(MARK);
        fold_case(segment, &mut self.0);
    }

    pub(crate) fn from_segments<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Self {
        Self(segments.flat_map(|segment| [&[MARK], segment]).flatten().copied().collect())
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let rest = self.0.get(1..).into_iter();
        rest.flat_map(|rest| rest.split(|&b| b == MARK))
    }

    /// The first segments that both readings have.
    pub(crate) fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        self.segments().zip(other.segments()).take_while(|(a, b)| a == b).map(|(a, _)| a)
    }

    /// Keys for no segment, the first, the first two and so on. The last one is [`Self::key`].
    pub(crate) fn prefix_keys(&self) -> impl Iterator<Item = &[u8]> {
        memchr::memchr_iter(MARK, &self.0).filter_map(|end| self.0.get(..end)).chain([self.key()])
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.0
    }
}
