//! JSON that is looked into without being rebuilt, so that an edit leaves every other byte as it was.
//!
//! Only the levels that are entered are held to one reading. What lies deeper is checked for its syntax alone.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::Json;

/// Of one object or list that is entered. The largest lists of tools have a few thousand.
const MAX_PARTS: usize = 100_000;
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// Invalid, too large, or open to two readings.
#[derive(Debug)]
pub(crate) struct Unreadable;

/// One valid value, and where in its document it starts.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) text: &'a str,
    start: usize,
}

/// The members of an object. Any other value has none.
pub(crate) struct Members<'a>(Vec<(String, Span<'a>)>);

impl<'a> Span<'a> {
    pub(crate) fn of(document: &'a str) -> Result<Self, Unreadable> {
        let mut rest = Self { text: document, start: 0 };
        let value = rest.take_value()?;
        rest.skip_blanks();
        if rest.text.is_empty() { Ok(value) } else { Err(Unreadable) }
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub(crate) fn string(self) -> Option<String> {
        serde_json::from_str(self.text).ok()
    }

    /// `None` if this is not a list.
    pub(crate) fn items(self) -> Result<Option<Vec<Self>>, Unreadable> {
        self.text.starts_with('[').then(|| self.parts(MAX_PARTS)).transpose()
    }

    pub(crate) fn members(self) -> Result<Members<'a>, Unreadable> {
        let parts = if self.text.starts_with('{') { self.parts(2 * MAX_PARTS)? } else { Vec::new() };
        let members = parts.as_chunks().0.iter().map(|[key, value]| Some((key.string()?, *value)));
        members.collect::<Option<_>>().map(Members).ok_or(Unreadable)
    }

    /// The items of a list, or an object's keys and values in turn. One mark stands before each.
    fn parts(mut self, limit: usize) -> Result<Vec<Self>, Unreadable> {
        let mut parts = Vec::new();
        loop {
            self.take(1);
            self.skip_blanks();
            if self.text.len() <= 1 {
                return Ok(parts);
            }
            if parts.len() == limit {
                return Err(Unreadable);
            }
            parts.push(self.take_value()?);
            self.skip_blanks();
        }
    }

    fn take_value(&mut self) -> Result<Self, Unreadable> {
        self.skip_blanks();
        let mut values = serde_json::Deserializer::from_str(self.text).into_iter::<IgnoredAny>();
        values.next().and_then(Result::ok).ok_or(Unreadable)?;
        Ok(self.take(values.byte_offset()))
    }

    fn skip_blanks(&mut self) {
        self.take(self.text.len() - self.text.trim_start_matches(BLANKS).len());
    }

    fn take(&mut self, bytes: usize) -> Self {
        let (text, rest) = self.text.split_at_checked(bytes).unwrap_or((self.text, ""));
        let taken = Self { text, start: self.start };
        *self = Self { text: rest, start: taken.range().end };
        taken
    }
}

impl<'a> Members<'a> {
    /// The value of `key`, unless it is null. A second key that a client might take for it is refused.
    pub(crate) fn get(&self, key: &str) -> Result<Option<Span<'a>>, Unreadable> {
        Ok(self.get_even_null(key)?.filter(|value| value.text != "null"))
    }

    pub(crate) fn get_even_null(&self, key: &str) -> Result<Option<Span<'a>>, Unreadable> {
        let mut alike = self.0.iter().filter(|(name, _)| Json::may_be_read_as(name, key));
        match (alike.next(), alike.next()) {
            (None, _) => Ok(None),
            (Some((name, value)), None) if name == key => Ok(Some(*value)),
            _ => Err(Unreadable),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = Span<'a>> {
        self.0.iter().map(|(_, value)| *value)
    }
}

/// Replacements in one document, which do not overlap.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    pub(crate) fn replace(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.0.push((range, text.into()));
    }

    /// Takes out the items of a list that are not `kept`, each with one comma.
    pub(crate) fn retain(&mut self, items: &[Span<'_>], kept: &[bool]) {
        let mut has_kept_one = false;
        let mut previous_end = 0;
        for (index, (item, &is_kept)) in items.iter().zip(kept).enumerate() {
            let Range { start, end } = item.range();
            match (is_kept, has_kept_one) {
                (true, _) => has_kept_one = true,
                (false, true) => self.replace(previous_end..end, ""),
                (false, false) => self.replace(start..items.get(index + 1).map_or(end, |next| next.start), ""),
            }
            previous_end = end;
        }
    }

    /// `None` if there are no edits.
    pub(crate) fn apply(mut self, document: &str) -> Result<Option<String>, Unreadable> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.0.sort_by_key(|(range, _)| range.start);
        let (mut edited, mut done) = (String::new(), 0);
        for (range, text) in &self.0 {
            edited.extend([document.get(done..range.start).ok_or(Unreadable)?, text]);
            done = range.end;
        }
        Ok(Some(edited + document.get(done..).ok_or(Unreadable)?))
    }
}
