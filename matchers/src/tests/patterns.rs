//! Globs, host patterns and path patterns by themselves: their edges, and how one compares with another.

use super::denies;
use crate::{
    Host, HostPattern,
    effect::Effect,
    glob::Glob,
    path::{PathPattern, Reading},
    sequence::{self, Step},
};

fn glob(text: &str) -> Glob {
    Glob::new(text.split('*').map(str::as_bytes))
}

/// Every list of `items`, up to a length.
fn lists<T: Clone>(items: &[T], longest: usize) -> Vec<Vec<T>> {
    let shorter = if longest == 0 { Vec::new() } else { lists(items, longest - 1) };
    let longer = items.iter().flat_map(|item| shorter.iter().map(|rest| [std::slice::from_ref(item), rest].concat()));
    longer.chain([Vec::new()]).collect()
}

#[test]
fn a_glob_matches_each_piece_after_the_one_before() {
    assert!(glob("*ab*ba*").matches(b"abba") && glob("*ab*ba*").matches(b"xxxabba"));
    assert!(!glob("*ab*ba*").matches(b"aba") && !glob("*ab*ba*").matches(b"xaba"));
    assert_eq!(glob("a*b;c*d").before(b';'), Some(glob("a*b")));
    assert_eq!(glob("a*b").before(b';'), None);
    assert_eq!(["*", "a*", "*a", "**", ""].map(|text| glob(text).is_lone_star()), [true, false, false, false, false]);
}

#[test]
fn sequences_overlap_exactly_where_some_list_matches_both() {
    let (patterns, words) = (lists(&[Step::One('a'), Step::One('b'), Step::Any], 3), lists(&['a', 'b'], 4));
    let fitting = |pattern: &Vec<Step<char>>| -> Vec<bool> {
        words.iter().map(|word| sequence::matches(pattern, word.iter(), |wanted, part| wanted == part)).collect()
    };
    let fits: Vec<_> = patterns.iter().map(fitting).collect();
    for (left, fits_left) in patterns.iter().zip(&fits) {
        for (right, fits_right) in patterns.iter().zip(&fits) {
            let shared = fits_left.iter().zip(fits_right).any(|(left, right)| *left && *right);
            assert_eq!(sequence::overlap(left, right, char::eq), shared, "{left:?} and {right:?}");
        }
    }
}

#[test]
fn a_host_name_may_be_as_long_as_dns_allows() {
    let name = |last: usize| format!("{}.", "a".repeat(63)).repeat(3) + &"b".repeat(last);
    assert!(Host::parse(&name(61)).is_ok());
    assert!(Host::parse(&name(62)).is_err());
}

#[test]
fn a_host_pattern_covers_the_narrower_wildcards() {
    for (wide, narrow, expected) in [
        ("**.a.test", "*.b.a.test", true),
        ("*.*.a.test", "*.b.a.test", true),
        ("*.b.a.test", "*.*.a.test", false),
        ("*.a.test", "*.b.test", false),
        ("*.a.test", "**.a.test", false),
    ] {
        let [a, b] = [wide, narrow].map(|text| text.parse::<HostPattern>().unwrap());
        assert_eq!(a.covers(&b), expected, "{wide} and {narrow}");
    }
}

#[test]
fn a_host_pattern_is_displayed_and_corrected_as_one_would_write_it() {
    assert_eq!("192.0.2.1/32".parse::<HostPattern>().unwrap().to_string(), "192.0.2.1");
    assert_eq!("https://a.test/".parse::<HostPattern>().unwrap_err().help, "write \"a.test\"");
}

#[test]
fn a_path_pattern_covers_only_what_its_stars_would_match() {
    for (wide, narrow, expected) in [
        ("/*", "/a*", true),
        ("/a*", "/a*", true),
        ("/a*", "/b*", false),
        ("/a*", "/*", false),
        ("/*", "/a%2F*", false),
        ("/*/b", "/a/b", true),
        ("/*/b", "/a%3F/b", false),
    ] {
        let [a, b] = [wide, narrow].map(|text| PathPattern::parse(text, Effect::Allow).unwrap());
        assert_eq!(a.covers(&b), expected, "{wide} and {narrow}");
    }
}

#[test]
fn the_spelling_of_a_path_pattern_is_checked() {
    let is_taken = |text: &str| PathPattern::parse(text, Effect::Allow).is_ok();
    for text in
        ["", "/a ", "/a\u{200b}b", "/a?b", "/a#b", "/{a}", "/a**", "/a/../b", &"/a".repeat(128), &"/a".repeat(200)]
    {
        assert!(!is_taken(text), "{text:?}");
    }
    assert!(is_taken(&"/a".repeat(127)));
}

#[test]
fn loose_readings_drop_blanks_and_drop_parameters_before_or_after_decoding() {
    denies("path: /a%3Bb", &["GET /a%3Bb;c"], &["GET /a;b;c"]);
    denies("path: /a/b", &["GET /a;x%2Fb"], &["GET /a;xb"]);
    assert!(Reading::loose(b" ").contains(&Reading::default()));
}

#[test]
fn a_reading_has_a_key_for_each_prefix() {
    let reading = Reading::strict(b"a/b");
    assert_eq!(reading.prefix_keys().collect::<Vec<_>>(), [&b""[..], b"\0a", b"\0a\0b"]);
}
