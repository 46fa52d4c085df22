//! The places in a WebSocket message where a credential goes.

use std::{fmt, ops::Range};

use super::{Found, Json, JsonPath};
use crate::{Denial, Flaw};

/// A JSON path at which messages carry a credential. `Display` gives it as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MessageSlot {
    text: String,
    path: JsonPath,
}

/// A JSON message, read as strictly as rules read it.
pub struct SlottedMessage<'a> {
    bytes: &'a [u8],
    json: Json<'a>,
}

/// What fills a slot.
pub struct Occupant<'a> {
    /// Empty if it is not a string.
    pub text: &'a str,
    /// The message's bytes that spell it, quotes and all, if it is a string without escapes.
    pub place: Option<Range<usize>>,
}

impl MessageSlot {
    /// From a path such as `$.d.token`.
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        Ok(Self { path: JsonPath::parse(text)?, text: text.into() })
    }
}

impl fmt::Display for MessageSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'a> SlottedMessage<'a> {
    /// `None` unless `bytes` are text that starts as an object or array does. What starts so must be clear JSON.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Denial> {
        let is_padding = |c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}';
        let is_json =
            str::from_utf8(bytes).is_ok_and(|text| text.trim_start_matches(is_padding).starts_with(['{', '[']));
        is_json.then(|| Ok(Self { bytes, json: Json::parse(bytes)? })).transpose()
    }

    /// The values at `slot`, apart from null and the empty string.
    pub fn occupants(&self, slot: &MessageSlot) -> Result<Vec<Occupant<'_>>, Denial> {
        let mut occupants = Vec::new();
        slot.path.select(&self.json, &mut |found| match found {
            Found::Missing | Found::Blocked | Found::Value(Json::Null) => {}
            Found::Value(Json::String(text)) if text.is_empty() => {}
            Found::Value(Json::String(text)) => occupants.push(Occupant { text, place: self.place_of(text) }),
            Found::Value(_) | Found::Unclear => occupants.push(Occupant { text: "", place: None }),
        })?;
        Ok(occupants)
    }

    /// The parser borrows a string from the message unless it has escapes.
    fn place_of(&self, text: &str) -> Option<Range<usize>> {
        let start = self.bytes.element_offset(text.as_bytes().first()?)?;
        Some(start.checked_sub(1)?..start + text.len() + 1)
    }
}
