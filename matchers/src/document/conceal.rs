//! Keeps a credential that was pasted into a file or a flag out of the reports about it.
//!
//! Readers conceal the values that they know to be sensitive. A file that does not parse has no values, so text is also
//! judged by its looks.

use std::ops::Range;

/// Shorter runs are mostly words, versions and dates.
const MIN_TOKEN: usize = 20;
/// After a vendor's prefix, less is enough.
const MIN_BODY: usize = 12;
const TOKEN_PREFIXES: [&str; 9] = ["ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "sk-", "sk_", "xox", "AKIA"];
/// Keys whose values a snippet leaves out.
const SENSITIVE_KEYS: [&str; 7] = ["from", "value", "token", "password", "authorization", "api-key", "api_key"];

/// Whether a word is more likely a credential than a name.
pub fn looks_like_a_token(word: &str) -> bool {
    let has_digit = |part: &str| part.contains(|c: char| c.is_ascii_digit());
    let is_random = |part: &str| part.len() >= MIN_TOKEN && has_digit(part) && part.contains(char::is_alphabetic);
    // `github_pat_readonly` is a name.
    let is_body = |rest: &str| rest.len() >= MIN_BODY && (has_digit(rest) || rest.contains(char::is_uppercase));
    word.split(['-', '_']).any(is_random)
        || TOKEN_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix)).any(is_body)
}

/// The words of `text` that look like tokens, and the user info of its URLs.
pub(super) fn tokens(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = 0;
    for piece in text.split_inclusive(|c| !is_word(c)) {
        let word = piece.trim_end_matches(|c| !is_word(c));
        found.extend(looks_like_a_token(word).then(|| start..start + word.len()));
        start += piece.len();
    }
    for (at, _) in text.match_indices("://") {
        let authority = text.get(at + 3..).and_then(|rest| rest.split(['/', ' ']).next());
        found.extend(authority.and_then(|authority| authority.rfind('@')).map(|length| at + 3..at + 3 + length));
    }
    found
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '+')
}

/// What follows each sensitive key of a line, up to the next entry, unless it names a secret's source.
pub(super) fn sensitive_values(line: &str) -> Vec<Range<usize>> {
    let line = line.to_ascii_lowercase();
    let keys = SENSITIVE_KEYS.iter().flat_map(|key| line.match_indices(key));
    let values = keys.filter_map(|(at, key)| {
        let after_key = line.get(at + key.len()..)?.trim_start_matches(['"', '\'', '”', '’', ' ']);
        let value = after_key.strip_prefix([':', '='])?.trim_start();
        let bare = value.trim_start_matches(['"', '\'', '“', '‘']);
        let length = [", ", ",\""].iter().filter_map(|comma| value.find(comma)).min().unwrap_or(value.len());
        let start = line.len() - value.len();
        (!bare.starts_with("env:") && !bare.starts_with("file:")).then(|| start..start + length)
    });
    values.collect()
}
