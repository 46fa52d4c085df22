//! JSON that every parser reads alike: no duplicate key, no invalid text, nothing after the end.

mod field;
mod key;
mod path;
mod slot;
pub(crate) mod span;

use std::{borrow::Cow, cell::Cell, collections::HashSet, fmt};

pub use field::FieldPath;
pub(crate) use key::ascii_letters;
pub(crate) use path::{Found, JsonPath, Step};
use serde::{
    Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

pub use slot::{MessageSlot, Occupant, SlottedMessage};

use crate::Denial;

/// Ten times what a 32 MiB model request holds. It keeps a document's tree under 64 MiB.
const MAX_VALUES: usize = 500_000;
/// Under serde_json's own limit of 128, and far over what any API takes.
const MAX_DEPTH: usize = 100;
/// Up to this many keys are compared in pairs, which is quicker than hashing them.
const FEW_KEYS: usize = 16;

const INVALID: Denial = Denial::ambiguous("its body is not valid JSON", "Send one JSON document, in UTF-8.");
const DUPLICATE: Denial = Denial::ambiguous("its JSON has the same key twice", "Send each key of an object once.");
const LOOKALIKE: Denial = Denial::ambiguous(
    "its JSON has a key that some servers would take for one that a rule tests",
    "Spell each key exactly as the API documents it.",
);
const TOO_DEEP: Denial = Denial::TooLarge { what: "JSON is nested more than 100 deep", setting: None };
const TOO_MANY: Denial = Denial::TooLarge { what: "JSON holds more than 500,000 values", setting: None };

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Json<'a> {
    Null,
    Boolean(bool),
    Number(serde_json::Number),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// No key occurs twice.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Denial> {
        let (values, refusal) = (Cell::new(0), Cell::new(None));
        let mut input = serde_json::Deserializer::from_str(str::from_utf8(bytes).map_err(|_| INVALID)?);
        let json = Reader { depth: 0, values: &values, refusal: &refusal }.deserialize(&mut input);
        json.and_then(|json| input.end().map(|()| json)).map_err(|_| refusal.take().unwrap_or(INVALID))
    }

    /// The value of `key`, if this is an object that has it. Another key that a server might take for it is refused.
    pub(crate) fn get(&self, key: &str) -> Result<Option<&Self>, Denial> {
        let Self::Object(members) = self else { return Ok(None) };
        let mut found = None;
        for (name, value) in members {
            if name == key {
                found = Some(value);
            } else if key::looks_like(name, key) {
                return Err(LOOKALIKE);
            }
        }
        Ok(found)
    }

    /// Whether some parser would take `key` for `other`.
    pub(crate) fn may_be_read_as(key: &str, other: &str) -> bool {
        key::looks_like(key, other)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Whether this is an object with no key outside `known`.
    pub(crate) fn has_only(&self, known: &[&str]) -> bool {
        matches!(self, Self::Object(members) if members.iter().all(|(name, _)| known.contains(&&**name)))
    }

    /// A copy that borrows nothing, to repeat in a reply.
    pub(crate) fn to_value(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Boolean(value) => value.serialize(out),
            Self::Number(value) => value.serialize(out),
            Self::String(value) => value.serialize(out),
            Self::Array(items) => items.serialize(out),
            Self::Object(members) => out.collect_map(members.iter().map(|(name, value)| (name, value))),
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'r> {
    depth: usize,
    values: &'r Cell<usize>,
    /// Why reading stopped, where that says more than "invalid".
    refusal: &'r Cell<Option<Denial>>,
}

impl Reader<'_> {
    fn refuse<E: de::Error>(self, denial: Denial) -> E {
        self.refusal.set(Some(denial));
        E::custom("refused")
    }

    fn inside<E: de::Error>(self) -> Result<Self, E> {
        if self.depth < MAX_DEPTH { Ok(Self { depth: self.depth + 1, ..self }) } else { Err(self.refuse(TOO_DEEP)) }
    }
}

impl<'a> DeserializeSeed<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, input: D) -> Result<Json<'a>, D::Error> {
        self.values.update(|count| count + 1);
        if self.values.get() > MAX_VALUES { Err(self.refuse(TOO_MANY)) } else { input.deserialize_any(self) }
    }
}

impl<'a> Visitor<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Boolean(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Json<'a>, E> {
        serde_json::Number::from_f64(value).map(Json::Number).ok_or_else(|| self.refuse(INVALID))
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::String(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json<'a>, E> {
        Ok(Json::String(value.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Json<'a>, A::Error> {
        let inside = self.inside()?;
        std::iter::from_fn(|| items.next_element_seed(inside).transpose()).collect::<Result<_, _>>().map(Json::Array)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Json<'a>, A::Error> {
        let (inside, mut members) = (self.inside()?, Vec::new());
        while let Some((key, value)) = entries.next_entry_seed(inside, inside)? {
            let Json::String(key) = key else { return Err(self.refuse(INVALID)) };
            members.push((key, value));
        }
        if has_duplicate(&members) { Err(self.refuse(DUPLICATE)) } else { Ok(Json::Object(members)) }
    }
}

fn has_duplicate(members: &[(Cow<'_, str>, Json<'_>)]) -> bool {
    let keys = || members.iter().map(|(key, _)| &**key);
    if members.len() <= FEW_KEYS {
        keys().enumerate().any(|(index, key)| keys().take(index).any(|earlier| earlier == key))
    } else {
        keys().collect::<HashSet<_>>().len() < members.len()
    }
}
