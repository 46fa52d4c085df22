use std::borrow::Cow;

use crate::inert;

#[test]
fn harmless_text_is_borrowed() {
    assert!(matches!(inert("naïve 日本".as_bytes(), 13), Cow::Borrowed("naïve 日本")));
}

#[test]
fn the_rest_is_escaped_and_cut_between_characters() {
    for (bytes, limit, expected) in [
        (&b"a\n\x1b[2J\x7f<b>"[..], 99, r"a\x0a\x1b[2J\x7f\x3cb\x3e"),
        ("\u{9b}\u{202e}\u{e0041}".as_bytes(), 99, r"\u{9b}\u{202e}\u{e0041}"),
        (b"\xff\xc3", 8, r"\xff\xc3"),
        (b"abcdefgh", 7, "abcd…"),
        ("ééééé".as_bytes(), 8, "éé…"),
        (b"ab\n\n", 8, "ab…"),
        (b"abc", 2, ""),
    ] {
        assert_eq!(inert(bytes, limit), expected);
    }
}
