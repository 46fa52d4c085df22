//! The patterns of a grant, as terms. Each has exactly the values that the pattern's own `matches` takes.

use std::net::IpAddr;

use regex_syntax::{
    hir::{Class, Hir, HirKind, Look},
    utf8::Utf8Sequences,
};

use super::language::{INNER_SLASH, Symbols, Term, Terms};
use crate::{
    HostPattern,
    glob::Glob,
    host::Anchor,
    path::{PathPattern, Segment},
    sequence::Step,
    value::{Number, parse_regex},
};

impl Terms {
    pub(super) fn glob(&self, glob: &Glob) -> Term {
        self.glob_then(glob, Symbols::ALL, Term::EMPTY)
    }

    /// `stars` is what a star takes. If that has no slash, one that the glob spells is an [`INNER_SLASH`].
    fn glob_then(&self, glob: &Glob, stars: Symbols, rest: Term) -> Term {
        let symbol = |byte| if byte == b'/' && !stars.has(b'/') { self.symbol(INNER_SLASH) } else { self.symbol(byte) };
        glob.pieces.iter().enumerate().rev().fold(rest, |rest, (index, piece)| {
            let rest = piece.iter().rev().fold(rest, |rest, &byte| self.then(symbol(byte), rest));
            if index == 0 { rest } else { self.then(self.run(stars), rest) }
        })
    }

    /// Has `mark` before each part. `part` puts one before the rest.
    fn marked<T>(&self, steps: &[Step<T>], mark: u8, part: impl Fn(&T, Term) -> Term) -> Term {
        self.marked_then(steps, mark, part, Term::EMPTY)
    }

    fn marked_then<T>(&self, steps: &[Step<T>], mark: u8, part: impl Fn(&T, Term) -> Term, last: Term) -> Term {
        let marked = |rest| self.then(self.symbol(mark), rest);
        steps.iter().rev().fold(last, |rest, step| match step {
            Step::One(one) => marked(part(one, rest)),
            Step::Any => self.or([rest, marked(self.then(Term::ANY, rest))]),
        })
    }

    /// Globs with slashes between them, as in a ref or an S3 key.
    pub(super) fn segments(&self, steps: &[Step<Glob>]) -> Term {
        self.after(self.marked(steps, b'/', |glob, rest| self.glob_then(glob, !Symbols::of("/"), rest)), b'/')
    }

    pub(super) fn host(&self, pattern: &HostPattern) -> Term {
        let label = |label: &Option<Box<str>>, rest| match label {
            Some(label) => self.text_then(label.as_bytes(), rest),
            None => self.then(self.some(!Symbols::of(".")), rest),
        };
        match (pattern.labels(), pattern.anchor()) {
            (Some(steps), _) => self.after(self.marked(steps, b'.', label), b'.'),
            (None, Anchor::Suffix(name)) => self.text(name),
            (None, Anchor::Range(range)) => {
                self.text_then(address_bits(range.network(), range.prefix_len()).as_bytes(), self.run(Symbols::DIGITS))
            }
        }
    }

    /// The readings that a pattern takes, with a slash before each segment.
    pub(super) fn readings(&self, pattern: &PathPattern) -> Term {
        self.or(pattern.forms.iter().map(|steps| self.reading_then(steps, Term::EMPTY)))
    }

    /// The same for `PathPattern::with_any_format`. One ending for all patterns spares a search their second forms.
    pub(super) fn readings_with_any_format(&self, pattern: &PathPattern) -> Term {
        let format = self.optional(self.text_then(b".", self.run(!Symbols::of("/"))));
        pattern.forms.first().map_or(Term::NONE, |steps| self.reading_then(steps, format))
    }

    fn reading_then(&self, steps: &[Step<Segment>], last: Term) -> Term {
        self.marked_then(steps, b'/', |segment, rest| self.segment(segment, rest), last)
    }

    /// The paths that an allow rule's pattern takes.
    pub(super) fn strict_path(&self, pattern: &PathPattern) -> Term {
        self.after(self.readings(pattern), b'/')
    }

    /// The same for a URL, as `PathPattern::matches_url` has it. Only a wildcard can take one of the pattern's ends.
    pub(super) fn url_path(&self, pattern: &PathPattern) -> Term {
        let ends: Symbols = pattern.ends.iter().copied().collect();
        let forms = pattern.forms.iter().map(|steps| {
            let literal = steps.iter().take_while(|step| matches!(step, Step::One(it) if it.glob.literal().is_some()));
            let (start, open) = steps.split_at(literal.count());
            let rest = self.reading_then(open, Term::EMPTY);
            self.reading_then(start, if matches!(open, [Step::Any]) { rest } else { self.also_cut(ends, rest) })
        });
        self.after(self.or(forms), b'/')
    }

    fn segment(&self, Segment { glob, guard }: &Segment, rest: Term) -> Term {
        let inside = !Symbols::of("/");
        let Some(guard) = guard.as_ref().filter(|_| glob.literal().is_none()) else {
            return self.glob_then(glob, inside, rest);
        };
        let (stars, in_stem) = (inside & !Symbols::of("\\") & !Symbols::one(INNER_SLASH), inside & !Symbols::of(";"));
        if glob.is_lone_star() {
            return self.all([self.one(stars & in_stem), self.run(stars), rest]);
        }
        let stem =
            self.and([self.glob_then(guard.stem.as_ref().unwrap_or(glob), inside, Term::EMPTY), self.some(in_stem)]);
        let whole = self.then(stem, self.optional(self.text_then(b";", self.run(inside))));
        self.then(self.and([self.glob_then(glob, stars, Term::EMPTY), whole]), rest)
    }

    /// What `path::check` refuses, once it is decoded.
    pub(super) fn doubtful_path(&self) -> Term {
        let separators = Symbols::of("/\\") | Symbols::one(INNER_SLASH);
        let (separator, blanks) = (self.one(separators), self.run(Symbols::BLANKS));
        let dots = self.repeat(self.text_then(b".", blanks), 1, Some(2));
        let end = self.optional(self.then(self.one(separators | Symbols::of(";?#")), Term::ANY));
        let pair = |first: &[u8], second| self.then(self.one(first.iter().copied().collect()), self.one(second));
        let overlong = [pair(&[0xC0, 0xC1], Symbols::range(0x80..=0xBF)), pair(&[0xE0, 0xF0], Symbols::one(0x80_u8))];
        self.or([
            self.all([self.optional(self.then(Term::ANY, separator)), blanks, dots, end]),
            self.containing(self.or(overlong.into_iter().chain([self.symbol(0_u8)]))),
        ])
    }

    pub(super) fn utf8(&self) -> Term {
        self.repeat(self.characters('\0', char::MAX), 0, None)
    }

    fn characters(&self, first: char, last: char) -> Term {
        self.or(Utf8Sequences::new(first, last).map(|sequence| {
            let bytes = sequence.as_slice().iter().rev();
            bytes.fold(Term::EMPTY, |rest, range| self.then(self.one(Symbols::range(range.start..=range.end)), rest))
        }))
    }

    /// `None` if it looks around, as `\b` does.
    pub(super) fn regex(&self, text: &str, ignores_case: bool) -> Option<Term> {
        self.work.spend(20 * text.len());
        self.expression(&parse_regex(text, ignores_case)?, true, true)
    }

    fn expression(&self, hir: &Hir, is_first: bool, is_last: bool) -> Option<Term> {
        Some(match hir.kind() {
            HirKind::Empty => Term::EMPTY,
            HirKind::Look(Look::Start) if is_first => Term::EMPTY,
            HirKind::Look(Look::End) if is_last => Term::EMPTY,
            HirKind::Look(_) => return None,
            HirKind::Literal(literal) => self.text(&literal.0),
            HirKind::Class(Class::Bytes(class)) => {
                self.one(class.iter().flat_map(|it| it.start()..=it.end()).collect())
            }
            HirKind::Class(Class::Unicode(class)) => {
                let ascii = class.iter().flat_map(|range| (range.start()..=range.end()).take_while(char::is_ascii));
                let wide = class.iter().filter(|range| !range.end().is_ascii()).take_while(|_| !self.work.is_spent());
                let wide = wide.map(|range| self.characters(range.start().max('\u{80}'), range.end()));
                self.or(wide.chain([self.one(ascii.map(|c| c as u8).collect())]))
            }
            HirKind::Repetition(it) => self.repeat(self.expression(&it.sub, false, false)?, it.min, it.max),
            HirKind::Capture(group) => self.expression(&group.sub, is_first, is_last)?,
            HirKind::Concat(parts) => parts.iter().enumerate().rev().try_fold(Term::EMPTY, |rest, (index, part)| {
                let part = self.expression(part, is_first && index == 0, is_last && index + 1 == parts.len())?;
                Some(self.then(part, rest))
            })?,
            HirKind::Alternation(options) => {
                let options = options.iter().map(|option| self.expression(option, is_first, is_last));
                self.or(options.collect::<Option<Vec<_>>>()?)
            }
        })
    }

    /// What `Number::parse` takes.
    pub(super) fn text_number(&self) -> Term {
        let digits = |min, max| self.repeat(self.one(Symbols::DIGITS), min, Some(max));
        let padded = self.then(self.repeat(self.text("0"), 0, Some(25)), digits(1, 1));
        let whole = self.or([padded, self.then(self.one(Symbols::range(b'1'..=b'9')), digits(0, 25))]);
        self.all([self.optional(self.text("-")), whole, self.optional(self.text_then(b".", digits(1, 12)))])
    }

    pub(super) fn json_number(&self) -> Term {
        let whole =
            self.or([self.text("0"), self.then(self.one(Symbols::range(b'1'..=b'9')), self.run(Symbols::DIGITS))]);
        self.all([
            self.optional(self.text("-")),
            whole,
            self.optional(self.text_then(b".", self.some(Symbols::DIGITS))),
        ])
    }

    /// Among the spellings of numbers, those above `bound` or, if `is_mirrored`, those below it.
    pub(super) fn beyond(&self, bound: Number, is_mirrored: bool) -> Term {
        let bound = bound.to_string();
        let size = bound.trim_start_matches('-');
        let (plus, minus) =
            (|size| self.except(size, self.text_then(b"-", Term::ANY)), |size| self.text_then(b"-", size));
        let (near, far): (&dyn Fn(Term) -> Term, &dyn Fn(Term) -> Term) =
            if is_mirrored { (&minus, &plus) } else { (&plus, &minus) };
        if size == "0" || bound.starts_with('-') == is_mirrored {
            near(self.larger(size, false))
        } else {
            self.or([near(Term::ANY), far(self.not(self.larger(size, true)))])
        }
    }

    /// Among the spellings of numbers without a sign, those larger than `size`.
    fn larger(&self, size: &str, or_equal: bool) -> Term {
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let whole = whole.trim_start_matches('0').as_bytes();
        let (digit, nonzero) = (self.one(Symbols::DIGITS), self.one(Symbols::range(b'1'..=b'9')));
        let (above, end) =
            (|own: u8| self.one(Symbols::range(own + 1..=b'9')), self.optional(self.text_then(b".", Term::ANY)));
        let past = if or_equal { Term::ANY } else { self.containing(nonzero) };
        let decimals = fraction
            .bytes()
            .rev()
            .fold(past, |rest, own| self.or([self.then(above(own), Term::ANY), self.then(self.symbol(own), rest)]));
        let tie = if self.has_empty(decimals) { end } else { self.text_then(b".", decimals) };
        let as_long = (0..).zip(whole.iter().rev()).fold(tie, |rest, (left, &own)| {
            self.or([
                self.all([above(own), self.repeat(digit, left, Some(left)), end]),
                self.then(self.symbol(own), rest),
            ])
        });
        let longer = self.all([nonzero, self.repeat(digit, whole.len() as u32, None), end]);
        self.then(self.run(Symbols::of("0")), self.or([longer, as_long]))
    }
}

/// How the field for the host spells the first `length` bits of an address.
pub(super) fn address_bits(address: IpAddr, length: u8) -> String {
    let mut bits = match address {
        IpAddr::V4(address) => format!("#4{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("#6{:0128b}", address.to_bits()),
    };
    bits.truncate(2 + usize::from(length));
    bits
}
