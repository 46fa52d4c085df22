//! The paths of which some loose reading is in a term.
//!
//! This follows `Reading::loose`, but lets each segment be read in a way of its own. So it has every such path, and a
//! few that mix the ways of two servers. A reading is spelt with a slash before each segment.

use super::{INNER_SLASH, Node, Spelling, Symbol, Symbols, Term, Terms};

/// The ASCII letters that folding makes of other characters, such as `ſ`, `ß` and `ﬁ`.
const FOLDED_TO: &str = "afhijklnstwy";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Looseness {
    /// Whether `?` and `#` were encoded, so that a proxy may end the path there.
    pub(crate) is_url: bool,
    /// Whether the term spells characters beyond ASCII. Their folding is not followed: any of them may lead to a match.
    pub(crate) is_wide: bool,
}

/// Where the reader is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// Before the first segment.
    Outside,
    Between,
    /// After an empty segment that was kept, which cannot be the last.
    Gap,
    Inside,
    /// In the blanks and dots that are dropped from a segment's end.
    Trailing,
    /// In parameters that are dropped.
    Parameters,
}

impl Terms {
    pub(crate) fn loosely(&self, looseness: Looseness, readings: Term) -> Term {
        self.loose(looseness, Place::Outside, readings)
    }

    fn loose(&self, looseness: Looseness, place: Place, term: Term) -> Term {
        match term {
            Term::NONE | Term::ANY => term,
            _ => self.add(Node::Loose(looseness, place, term), place != Place::Gap && self.has_empty(term)),
        }
    }

    pub(super) fn read_on(&self, looseness: Looseness, place: Place, term: Term, symbol: Symbol) -> Term {
        let to = |place, term| self.each(term, |term| self.loose(looseness, place, term));
        let is = |bytes| Symbols::of(bytes).has(symbol);
        let between = to(if place == Place::Outside { Place::Outside } else { Place::Between }, term);
        if is("/") {
            return match place {
                Place::Between => self.or([between, to(Place::Gap, self.after(term, b'/'))]),
                Place::Gap => to(Place::Gap, self.after(term, b'/')),
                _ => between,
            };
        }
        let mut ways = Vec::new();
        if place != Place::Gap {
            let is_blank = Symbols::BLANKS.has(symbol);
            let is_dropped = place == Place::Parameters || is(";");
            ways.extend((is("\\") || symbol == INNER_SLASH).then_some(between));
            ways.extend((looseness.is_url && is("?#") && self.has_empty(term)).then_some(Term::ANY));
            ways.extend(is_dropped.then(|| to(Place::Parameters, term)));
            ways.extend((is_blank || is(".")).then(|| to(Place::Trailing, term)));
            ways.extend((is_blank && matches!(place, Place::Outside | Place::Between)).then_some(between));
        }
        let inside = self.inside(place, term);
        ways.push(to(Place::Inside, self.after(inside, Spelling::Lower.apply(symbol))));
        if Symbols::HIGH.has(symbol) && inside != Term::NONE {
            ways.extend(looseness.is_wide.then_some(Term::ANY));
            ways.extend(FOLDED_TO.bytes().map(|letter| to(Place::Inside, self.after(inside, letter))));
            ways.extend((symbol < 0xC0 && place == Place::Inside).then(|| to(Place::Inside, inside)));
        }
        self.or(ways)
    }

    /// What is left of `term` for the next character that is kept.
    fn inside(&self, place: Place, term: Term) -> Term {
        match place {
            Place::Outside | Place::Between | Place::Gap => self.after(term, b'/'),
            Place::Inside => term,
            Place::Trailing | Place::Parameters => Term::NONE,
        }
    }

    pub(super) fn first_of_loose(&self, place: Place, term: Term, tested: &mut Vec<Symbols>) -> Symbols {
        let kept = self.first(self.spelt(Spelling::Lower, self.inside(place, term)), tested);
        let marks = [Symbols::of("\\") | Symbols::one(INNER_SLASH), Symbols::BLANKS, Symbols::HIGH];
        let marks = marks.into_iter().chain(["/", "?#", ";", "."].map(Symbols::of));
        tested.extend(marks.clone().chain([Symbols::range(0xC0..=0xFF)]));
        if place == Place::Parameters { Symbols::ALL } else { marks.fold(kept, |all, set| all | set) }
    }
}
