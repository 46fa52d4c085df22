//! What the targets share.

pub mod decision;
pub mod sandbox;
pub mod stream;

/// Text that reaches a terminal may hold line feeds, and no other control character.
#[track_caller]
pub fn assert_inert(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "not inert: {text:?}");
}

/// The bytes before the first `mark`, and those after it.
pub fn split_at_mark<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(mark.len()).position(|window| window == mark)?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}

pub fn holds(bytes: &[u8], part: &[u8]) -> bool {
    split_at_mark(bytes, part).is_some()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
