//! Untrusted bytes as text that does nothing in a terminal, a log or a page.

use std::{borrow::Cow, fmt::Write};

const CUT: &str = "…";

/// Untrusted bytes as inert text, cut to `limit` bytes with a final "…".
///
/// Controls, invisible format characters, invalid UTF-8, `<` and `>` become a visible `\xNN` or `\u{..}`. The result
/// borrows when nothing changes.
pub fn inert(bytes: &[u8], limit: usize) -> Cow<'_, str> {
    if bytes.len() <= limit
        && let Ok(text) = str::from_utf8(bytes)
        && !text.contains(needs_escape)
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    // The last boundary between whole characters or escapes that leaves room for the mark.
    let mut cut_at = 0;
    for unit in units(bytes) {
        // Writing to a string cannot fail.
        let _ = match unit {
            Ok(c) if !needs_escape(c) => text.write_char(c),
            Ok(c) if c.is_ascii() => write!(text, "\\x{:02x}", u32::from(c)),
            Ok(c) => write!(text, "{}", c.escape_unicode()),
            Err(byte) => write!(text, "\\x{byte:02x}"),
        };
        if text.len() > limit {
            text.truncate(cut_at);
            text.push_str(if limit >= CUT.len() { CUT } else { "" });
            break;
        }
        if text.len() + CUT.len() <= limit {
            cut_at = text.len();
        }
    }
    Cow::Owned(text)
}

/// Each character, or each byte that belongs to none.
pub(crate) fn units(bytes: &[u8]) -> impl Iterator<Item = Result<char, u8>> {
    bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars().map(Ok).chain(chunk.invalid().iter().copied().map(Err)))
}

/// Appends `bytes` without letter case. Going through upper case also folds `ſ` and `ı`, as Java and .NET do.
pub(crate) fn fold_case(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.is_ascii() {
        return out.extend(bytes.iter().map(u8::to_ascii_lowercase));
    }
    for unit in units(bytes) {
        match unit {
            Ok('İ') => out.push(b'i'),
            Ok(c) => {
                for folded in c.to_uppercase().flat_map(char::to_lowercase) {
                    out.extend_from_slice(folded.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            Err(byte) => out.push(byte),
        }
    }
}

fn needs_escape(c: char) -> bool {
    matches!(c, '<' | '>') || is_invisible(c)
}

/// Like [`is_invisible`], but for prose, where a joiner or a variation selector is part of a word or an emoji.
pub(crate) fn is_stray(c: char) -> bool {
    is_invisible(c) && !matches!(c, '\u{200C}' | '\u{200D}' | '\u{FE0E}' | '\u{FE0F}')
}

/// Controls, and characters that draw nothing or rearrange their neighbours.
pub(crate) fn is_invisible(c: char) -> bool {
    c.is_control()
        || !c.is_ascii()
            && matches!(
                u32::from(c),
                0xAD | 0x34F | 0x600..=0x605 | 0x61C | 0x6DD | 0x70F | 0x890..=0x891 | 0x8E2 | 0x115F..=0x1160
                    | 0x17B4..=0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F | 0x2028..=0x202E | 0x2060..=0x206F | 0x3164
                    | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFB | 0x110BD | 0x110CD | 0x13430..=0x1343F
                    | 0x1BCA0..=0x1BCA3 | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF
            )
}
