//! A file's text, however it was saved, and places in it.

use std::{cell::RefCell, ops::Range, rc::Rc};

use super::{Problem, Report};

/// The largest file. Ten thousand rules take about 2 MiB.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Source {
    pub(super) name: String,
    /// UTF-8 with line feeds and no byte order mark.
    pub(super) text: String,
    /// Parts that no report may show.
    pub(super) concealed: RefCell<Vec<Range<usize>>>,
}

/// A range of a source's bytes, or the source as a whole.
#[derive(Debug, Clone)]
pub(super) struct Place {
    pub(super) source: Rc<Source>,
    pub(super) span: Option<Range<usize>>,
}

impl Place {
    pub(super) fn whole(name: &str, text: String) -> Self {
        Self { source: Rc::new(Source { name: name.into(), text, concealed: RefCell::default() }), span: None }
    }

    pub(super) fn at(&self, span: Range<usize>) -> Self {
        Self { source: self.source.clone(), span: Some(span) }
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.clone(), message.into())
    }
}

/// A file's text in UTF-8, or the worded reason why it has none.
pub fn text_of(name: &str, bytes: &[u8]) -> Result<String, String> {
    let mut report = Report::default();
    report.keep(decode(name, bytes)).map(|place| place.source.text.clone()).ok_or_else(|| report.to_string())
}

pub(super) fn decode(name: &str, bytes: &[u8]) -> Result<Place, Problem> {
    let unshown = |message: &str| Place::whole(name, String::new()).problem(message);
    if bytes.len() > MAX_BYTES {
        return Err(unshown("the file is larger than 16 MiB").help("check that it is the right file"));
    }
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Err(unshown("the file is UTF-32")),
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes).ok_or_else(|| unshown(NOT_TEXT)),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes).ok_or_else(|| unshown(NOT_TEXT)),
        _ if bytes.contains(&0) => Err(unshown(NOT_TEXT)),
        _ => utf8(name, bytes),
    };
    let text = text.map_err(|problem| problem.help("save it as plain text in UTF-8"))?;
    Ok(Place::whole(name, normalise(&text)))
}

const NOT_TEXT: &str = "the file is binary or damaged, not YAML or JSON text";

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    let text: String = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()?;
    Some(text).filter(|text| !text.contains('\0'))
}

fn utf8(name: &str, bytes: &[u8]) -> Result<String, Problem> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let at = normalise(&String::from_utf8_lossy(bytes.get(..error.valid_up_to()).unwrap_or_default())).len();
        Place::whole(name, normalise(&String::from_utf8_lossy(bytes)))
            .at(at..at)
            .problem("the file is not UTF-8; its encoding may be Latin-1 or Windows-1252")
    })
}

fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")
}
