//! Path patterns. An allow rule's pattern errs towards not matching, and a deny rule's towards matching.

use std::fmt;

use super::{Reading, check, decode, is_separator, stem};
use crate::{
    Denial, Flaw,
    effect::Effect,
    glob::Glob,
    sequence::{self, Step},
    text::{fold_case, is_invisible},
};

/// Matching takes the path's length times the pattern's steps at worst. Real APIs stay under 20.
const MAX_SEGMENTS: usize = 128;

#[derive(Debug, Clone)]
pub(crate) struct PathPattern {
    text: Box<str>,
    /// Any of these may match. A deny rule with `%2F` has a second one, for the decoded reading.
    pub(crate) forms: Vec<Vec<Step<Segment>>>,
    /// Of `?` and `#`, those that an allow rule does not spell. A proxy that decodes ends a URL's path there.
    pub(crate) ends: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) glob: Glob,
    /// Present in an allow rule, whose stars must not hide a boundary.
    pub(crate) guard: Option<Guard>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Guard {
    /// How many encoded slashes and backslashes the glob spells out.
    separators: usize,
    /// The glob before its own `;`, if it has one.
    pub(crate) stem: Option<Glob>,
}

impl PathPattern {
    pub(crate) fn parse(text: &str, effect: Effect) -> Result<Self, Flaw> {
        check_spelling(text)?;
        let mut forms = vec![steps(text, effect)];
        if effect == Effect::Deny {
            let decoded = ["%2F", "%2f", "%5C", "%5c"].iter().fold(text.to_owned(), |t, escape| t.replace(escape, "/"));
            forms.extend((decoded != text).then(|| steps(&decoded, effect)));
        }
        let spelt = decode(text.as_bytes());
        let ends = b"?#".iter().copied().filter(|end| effect == Effect::Allow && !spelt.contains(end)).collect();
        Ok(Self { text: text.into(), forms, ends })
    }

    /// A deny rule's pattern that also takes a format such as `.json` after its last segment.
    pub(crate) fn with_any_format(mut self) -> Self {
        self.forms.push(steps(&format!("{}.*", self.text.trim_end_matches("/**")), Effect::Deny));
        self
    }

    /// An allow rule's pattern takes the strict reading, and a deny rule's each loose one.
    pub(crate) fn matches(&self, path: &Reading) -> bool {
        self.forms.iter().any(|steps| sequence::matches(steps, path.segments(), Segment::fits))
    }

    /// The same for a URL's path. `/*.txt` must not admit `/key.pem%23.txt`, so it must also match where it may end.
    pub(crate) fn matches_url(&self, path: &Reading) -> bool {
        self.matches(path) && self.ends.iter().filter_map(|&end| path.before(end)).all(|cut| self.matches(&cut))
    }

    /// The whole segments that every match starts with.
    pub(crate) fn prefix(&self) -> Reading {
        let literal = |steps: &Vec<Step<Segment>>| {
            Reading::from_segments(steps.iter().map_while(|step| match step {
                Step::One(segment) => segment.glob.literal(),
                Step::Any => None,
            }))
        };
        self.forms.iter().map(literal).reduce(|a, b| Reading::from_segments(a.shared(&b))).unwrap_or_default()
    }

    /// Whether this surely matches all that `other` does. Both must have been parsed for the same effect.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let narrow = other.forms.first().filter(|_| self.ends.iter().all(|end| other.ends.contains(end)));
        narrow.is_some_and(|narrow| self.forms.iter().any(|wide| sequence::covers(wide, narrow, Segment::covers)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn check_spelling(text: &str) -> Result<(), Flaw> {
    let (cause, remedy) = if text.contains('?') {
        ("the path has a query", "end the path before the `?`; a rule tests parameters under `query`")
    } else if text.contains('#') {
        ("the path has a fragment", "clients never send one, so remove it; a literal # is %23")
    } else if text.contains(['{', '}']) {
        (
            "the path has braces",
            "write * for any one segment and a list for alternatives; literal braces are %7B and %7D",
        )
    } else if text.is_empty() || text.trim() != text || text.contains(is_invisible) {
        ("the path is empty, or has an outer space or an invisible character", "remove it, or percent-encode it")
    } else if text.split('/').any(|segment| segment != "**" && segment.contains("**")) {
        ("`**` must be a whole segment", "write /a/** for all under /a, and /a/**/*.json for files at any depth")
    } else if text.split('/').count() > MAX_SEGMENTS {
        ("the path has more than 128 segments", "end it with /**")
    } else {
        return match check(text.as_bytes()) {
            Err(Denial::Ambiguous(flaw)) => Err(flaw),
            _ => Ok(()),
        };
    };
    Err(Flaw { cause, remedy })
}

fn steps(text: &str, effect: Effect) -> Vec<Step<Segment>> {
    let segments = text.split('/').filter(|segment| effect == Effect::Allow || !segment.is_empty());
    segments.map(|segment| if segment == "**" { Step::Any } else { Step::One(Segment::new(segment, effect)) }).collect()
}

impl Segment {
    fn new(text: &str, effect: Effect) -> Self {
        let pieces = text.split('*').map(|piece| decode(piece.as_bytes()));
        match effect {
            Effect::Allow => {
                let glob = Glob::new(pieces);
                let separators = glob.bytes().filter(|&b| is_separator(b)).count();
                Self { guard: Some(Guard { separators, stem: glob.before(b';') }), glob }
            }
            Effect::Deny => {
                let folded = pieces.map(|piece| {
                    let mut folded = Vec::new();
                    fold_case(&piece, &mut folded);
                    folded
                });
                Self { glob: Glob::new(folded), guard: None }
            }
        }
    }

    fn fits(&self, segment: &[u8]) -> bool {
        if !self.glob.matches(segment) {
            return false;
        }
        let Some(guard) = self.guard.as_ref().filter(|_| self.glob.literal().is_none()) else { return true };
        // `/*.txt` must not admit `/key.pem;.txt`, nor `/a/*/b` admit `/a//b` or `/a/;/b`.
        let (stem_glob, stem) = (guard.stem.as_ref().unwrap_or(&self.glob), stem(segment));
        segment.iter().filter(|&&b| is_separator(b)).count() == guard.separators
            && !stem.is_empty()
            && stem_glob.matches(stem)
    }

    fn covers(&self, other: &Self) -> bool {
        match other.glob.literal() {
            Some(literal) => self.fits(literal),
            None => self == other || self.glob.is_lone_star() && other.guard.as_ref().is_none_or(|g| g.separators == 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Effect, PathPattern, Reading};

    #[test]
    fn path_pattern_parse_decodes_the_separators_of_a_deny_rule_exactly() {
        for text in ["/a%2Fb", "/a%2fb", "/a%5Cb", "/a%5cb"] {
            let [allow, deny] = [Effect::Allow, Effect::Deny].map(|effect| PathPattern::parse(text, effect).unwrap());
            assert!(Reading::loose(b"/a/b").iter().any(|reading| deny.matches(reading)), "{text}");
            assert!(!allow.matches(&Reading::strict(b"/a/b")), "{text}");
        }
    }
}
