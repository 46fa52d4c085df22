//! As much of the Protocol Buffers wire format as OTLP needs.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// A message in the making. Each method adds the field with that number.
#[derive(Default)]
pub(super) struct Message(pub(super) Vec<u8>);

impl Message {
    pub(super) fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | VARINT).varint(value)
    }

    pub(super) fn fixed64(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | FIXED64).raw(&value.to_le_bytes())
    }

    /// Bytes, a string or a message.
    pub(super) fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | DELIMITED).varint(value.as_ref().len() as u64).raw(value.as_ref())
    }

    pub(super) fn each(self, field: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The value of a varint field. `None` if there is none, or the message is malformed before it.
pub(super) fn number(message: &[u8], field: u64) -> Option<u64> {
    varint(&mut find(message, field << 3 | VARINT)?)
}

/// The same for bytes, a string or a message.
pub(super) fn bytes(message: &[u8], field: u64) -> Option<&[u8]> {
    delimited(&mut find(message, field << 3 | DELIMITED)?)
}

/// Whether it is nothing but whole fields.
pub(super) fn is_whole(mut rest: &[u8]) -> bool {
    while !rest.is_empty() {
        if varint(&mut rest).and_then(|tag| skip(&mut rest, tag)).is_none() {
            return false;
        }
    }
    true
}

/// What follows the first field with this tag.
fn find(mut rest: &[u8], wanted: u64) -> Option<&[u8]> {
    loop {
        match varint(&mut rest)? {
            tag if tag == wanted => return Some(rest),
            tag => skip(&mut rest, tag)?,
        }
    }
}

/// Passes over the value that follows `tag`.
fn skip(rest: &mut &[u8], tag: u64) -> Option<()> {
    match tag & 7 {
        VARINT => varint(rest).map(drop),
        DELIMITED => delimited(rest).map(drop),
        FIXED64 => rest.split_off(..8).map(drop),
        FIXED32 => rest.split_off(..4).map(drop),
        _ => None,
    }
}

fn delimited<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length: usize = varint(rest)?.try_into().ok()?;
    rest.split_off(..length)
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| *byte < 0x80)?;
    Some(rest.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_behind_others_and_never_in_a_cut_message() {
        assert_eq!(Message::default().number(1, 300).bytes(2, "hi").0, b"\x08\xac\x02\x12\x02hi");
        let long = vec![7; 200];
        let message = Message::default().fixed64(9, 1).number(1, u64::MAX).bytes(3, "x").bytes(20, &long).0;
        assert_eq!((number(&message, 1), bytes(&message, 20)), (Some(u64::MAX), Some(&long[..])));
        assert_eq!((number(&message, 3), bytes(&message, 4)), (None, None));
        assert!((0..message.len()).all(|length| bytes(&message[..length], 20).is_none()));
    }
}
