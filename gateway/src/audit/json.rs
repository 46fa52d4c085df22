//! Appends JSON to a line, piece by piece and without allocating. Every string comes out inert.

use std::{
    io::{self, Write},
    net::IpAddr,
};

use serde::Serialize;
use serde_json::ser::{CharEscape, Formatter, Serializer};
use tollkeep_matchers::inert;

/// Any one field of text.
pub(crate) const MAX_TEXT_BYTES: usize = 2048;

/// Each method first appends its `lead`, which is JSON as it stands, such as `,"port":`.
pub(super) struct Json<'a>(pub(super) &'a mut Vec<u8>);

impl Json<'_> {
    #[inline]
    pub(super) fn raw(&mut self, lead: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(lead.as_ref());
        self
    }

    #[inline]
    pub(super) fn number(&mut self, lead: &str, number: impl Into<u64>) -> &mut Self {
        self.raw(lead).raw(itoa::Buffer::new().format(number.into()))
    }

    #[inline]
    pub(super) fn some_number(&mut self, lead: &str, number: Option<impl Into<u64>>) -> &mut Self {
        if let Some(number) = number { self.number(lead, number) } else { self }
    }

    /// At least `width` digits, with no quotes.
    pub(super) fn hex(&mut self, lead: &str, number: u64, width: u32) -> &mut Self {
        let digits = (u64::BITS - number.leading_zeros()).div_ceil(4).max(width);
        let digit = |place: u32| (number >> (4 * place) & 15) as u8;
        self.raw(lead)
            .0
            .extend((0..digits).rev().map(digit).map(|it| if it < 10 { b'0' + it } else { b'a' + it - 10 }));
        self
    }

    #[inline]
    pub(super) fn text(&mut self, lead: &str, text: &str) -> &mut Self {
        self.raw(lead).0.push(b'"');
        push_inert(self.0, text).ok();
        self.0.push(b'"');
        self
    }

    #[inline]
    pub(super) fn some_text(&mut self, lead: &str, text: Option<&str>) -> &mut Self {
        if let Some(text) = text { self.text(lead, text) } else { self }
    }

    pub(super) fn texts<'t>(&mut self, lead: &str, texts: impl IntoIterator<Item = &'t str>) -> &mut Self {
        self.raw(lead).raw("[");
        for (at, text) in texts.into_iter().enumerate() {
            self.text(if at == 0 { "" } else { "," }, text);
        }
        self.raw("]")
    }

    #[inline]
    pub(super) fn flag(&mut self, lead: &str, is_set: bool) -> &mut Self {
        if is_set { self.raw(lead).raw("true") } else { self }
    }

    pub(super) fn address(&mut self, lead: &str, address: IpAddr) -> &mut Self {
        match address {
            IpAddr::V4(address) => {
                let [a, b, c, d] = address.octets();
                self.raw(lead).number("\"", a).number(".", b).number(".", c).number(".", d);
            }
            IpAddr::V6(address) => drop(write!(self.raw(lead).0, "\"{address}")),
        }
        self.raw("\"")
    }

    pub(super) fn value(&mut self, lead: &str, value: &impl Serialize) -> serde_json::Result<&mut Self> {
        value.serialize(&mut Serializer::with_formatter(&mut *self.raw(lead).0, Inert))?;
        Ok(self)
    }
}

/// Writing to a vector cannot fail.
fn push_inert(out: &mut (impl Write + ?Sized), text: &str) -> io::Result<()> {
    // With no early exit, the compiler looks at many bytes at once.
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & !matches!(byte, b'"' | b'\\' | b'<' | b'>');
    if text.len() <= MAX_TEXT_BYTES && text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        return out.write_all(text.as_bytes());
    }
    out.write_all(inert(text.as_bytes(), MAX_TEXT_BYTES).replace('\\', r"\\").replace('"', r#"\""#).as_bytes())
}

struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        push_inert(out, fragment)
    }

    fn write_char_escape<W: Write + ?Sized>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        let byte = match escape {
            CharEscape::Quote => b'"',
            CharEscape::ReverseSolidus => b'\\',
            CharEscape::Solidus => b'/',
            CharEscape::Backspace => 0x08,
            CharEscape::FormFeed => 0x0c,
            CharEscape::LineFeed => b'\n',
            CharEscape::CarriageReturn => b'\r',
            CharEscape::Tab => b'\t',
            CharEscape::AsciiControl(byte) => byte,
        };
        push_inert(out, char::from(byte).encode_utf8(&mut [0; 4]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a3_any_text_reads_back_as_its_inert_form() {
        let alphabet: Vec<char> = ('\0'..='\u{a0}').chain(['é', '\u{202e}', '\u{2028}', '🦀']).collect();
        let mut random = fastrand::Rng::with_seed(7);
        for length in (0..60).cycle().take(3000).chain([MAX_TEXT_BYTES, 3 * MAX_TEXT_BYTES]) {
            let text: String = (0..length).map(|_| random.choice(&alphabet).unwrap()).collect();
            let mut line = Vec::new();
            Json(&mut line).text("[", &text).value(",", &text).unwrap().raw("]");
            let [direct, serialised]: [String; 2] = serde_json::from_slice(&line).unwrap();
            assert_eq!(direct, inert(text.as_bytes(), MAX_TEXT_BYTES));
            assert_eq!(serialised, inert(text.as_bytes(), usize::MAX));
        }
    }

    #[test]
    fn numbers_and_addresses_are_spelt_as_the_standard_library_would() {
        for number in [0, 9, 10, 15, 16, 0xabc, u64::MAX] {
            let mut line = Vec::new();
            Json(&mut line).hex("", number, 1).hex(" ", number, 16).number(" ", number);
            assert_eq!(String::from_utf8(line).unwrap(), format!("{number:x} {number:016x} {number}"));
        }
        for address in ["0.10.100.255", "2001:db8::1"] {
            let mut line = Vec::new();
            Json(&mut line).address("", address.parse().unwrap());
            assert_eq!(String::from_utf8(line).unwrap(), format!("{address:?}"));
        }
    }
}
