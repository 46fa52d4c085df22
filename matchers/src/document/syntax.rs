//! Names the usual causes of broken YAML, which the parser's own messages only hint at.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use super::{Problem, source::Place};
use crate::text::is_stray;

const CURLY_QUOTES: [char; 6] = ['“', '”', '‘', '’', '„', '«'];

pub(super) fn explain(error: &ScanError, file: &Place) -> Problem {
    let text = &file.source.text;
    let by_characters = || text.char_indices().nth(error.marker().index()).map_or(text.len(), |(at, _)| at);
    let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or_else(by_characters));
    let (before, after) = text.split_at(at);
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
    let place = file.at(at..at);

    if matches!(error.kind(), ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName) && after.starts_with('*')
    {
        let value = after.split([' ', '\n', ',', ']', '}', ':']).next().unwrap_or_default();
        return file
            .at(at..at + value.len())
            .problem("an unquoted `*` starts a YAML alias, and there is no such anchor")
            .help(format!("put the value in quotes: \"{value}\""));
    }
    if line.trim_start().starts_with("```") {
        return place.problem("this is a Markdown code fence").help("remove the lines that start with ```");
    }
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return place.problem("the file nests too deeply").help("check that it is the right file");
    }
    if line.chars().take_while(|c| c.is_whitespace() || *c == '-').any(|c| c == '\t') && !text.starts_with(['{', '[']) {
        return place.problem("the line is indented with a tab").help("YAML needs spaces: replace each tab with two");
    }
    if let Some(problem) = pasted_character(line, &place) {
        return problem;
    }
    let help = match error.kind() {
        _ if line.trim_start().starts_with("//") || line.contains("/* ") => "a comment starts with #",
        ErrorKind::UnknownQuotedScalarEscape => {
            "a backslash escapes inside double quotes: use single ones, or double it"
        }
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => "close the quote",
        ErrorKind::UnclosedFlowCollection { .. } | ErrorKind::MismatchedFlowCollectionEnd { .. } => {
            "close each `[` and `{`, and check that the file is whole"
        }
        ErrorKind::ExpectedFlowMappingSeparator | ErrorKind::ExpectedFlowSequenceSeparator => {
            "put a comma between items, and quotes around a value with brackets, braces or commas"
        }
        _ => "check the indentation here and on the line above, put a space after each `key:`, and quote odd values",
    };
    place.problem(format!("invalid YAML or JSON: {}", error.info())).help(help)
}

/// Refuses unquoted text that a word processor or a web page has changed, which YAML would take literally.
pub(super) fn check_unquoted(text: &str, place: &Place) -> Result<(), Problem> {
    if text.starts_with("// ") || text.starts_with("/* ") {
        return Err(place.problem("this is not a comment in YAML or JSON").help("remove it, or start it with #"));
    }
    // Inside a word, a curly quote is an apostrophe.
    let is_suspect = !text.is_ascii()
        && (text.starts_with(CURLY_QUOTES) || text.starts_with(['–', '—']) || text.contains(is_odd_space));
    is_suspect.then(|| pasted_character(text, place)).flatten().map_or(Ok(()), Err)
}

fn pasted_character(text: &str, place: &Place) -> Option<Problem> {
    if let Some(space) = text.chars().find(|&c| is_odd_space(c)) {
        let message = format!("there is a non-breaking space or invisible character here (U+{:04X})", u32::from(space));
        Some(place.problem(message).help("retype this part with plain spaces"))
    } else if text.contains(CURLY_QUOTES) {
        Some(place.problem("curly (smart) quotes do not quote anything").help("use straight quotes: \" or '"))
    } else {
        text.trim_start().starts_with(['–', '—']).then(|| place.problem("this is a typographic dash").help("use `-`"))
    }
}

fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || is_stray(c))
}
