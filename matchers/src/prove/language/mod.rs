//! Sets of values, as regular expressions with intersection and complement.
//!
//! Nothing is compiled ahead. What is left of a set after one symbol is again a term, its derivative, and equal terms
//! share a number. So a search builds only the states of the automaton that it reaches.

mod loose;
mod search;
mod symbols;

use std::{cell::RefCell, rc::Rc};

pub(super) use symbols::{BARE_PLUS, BARE_SEMICOLON, END, INNER_SLASH, Spelling, Symbol, Symbols};

pub(super) use self::loose::Looseness;
use self::loose::Place;
use super::work::{Map, Table, Work};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(u32);

impl Term {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ANY: Self = Self(1);
    /// The empty text alone.
    pub(super) const EMPTY: Self = Self(2);
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    None,
    Any,
    Empty,
    /// By its number in [`Terms::sets`].
    One(u32),
    Then(Term, Term),
    Repeat(Term, u32, Option<u32>),
    Or(Rc<[Term]>),
    And(Rc<[Term]>),
    Not(Term),
    Spelt(Spelling, Term),
    Start(Term),
    BeforeSlash(Term),
    /// With the number of a set in [`Terms::sets`].
    AlsoCut(u32, Term),
    Loose(Looseness, Place, Term),
}

pub(super) struct Terms {
    pub(super) work: Work,
    /// Each with whether it has the empty text.
    nodes: RefCell<Table<(Node, bool)>>,
    sets: RefCell<Table<Symbols>>,
    derivatives: RefCell<Map<(Term, Symbol), Term>>,
    /// What searches have found, and the terms in which they found nothing.
    examples: RefCell<Map<Term, Option<Rc<[Symbol]>>>>,
}

impl Terms {
    pub(super) fn new(work: Work) -> Self {
        let (nodes, sets, derivatives, examples) = Default::default();
        let terms = Self { work, nodes, sets, derivatives, examples };
        for (node, has_empty) in [(Node::None, false), (Node::Any, true), (Node::Empty, true)] {
            terms.add(node, has_empty);
        }
        terms
    }

    fn add(&self, node: Node, has_empty: bool) -> Term {
        self.work.spend(2);
        let parts = if let Node::Or(parts) | Node::And(parts) = &node { parts.len() } else { 0 };
        Term(self.nodes.borrow_mut().keep((node, has_empty), parts, &self.work))
    }

    fn node(&self, term: Term) -> Node {
        self.nodes.borrow().get(term.0).map_or(Node::None, |(node, _)| node.clone())
    }

    fn set(&self, number: u32) -> Symbols {
        self.sets.borrow().get(number).copied().unwrap_or(Symbols::NONE)
    }

    pub(super) fn has_empty(&self, term: Term) -> bool {
        self.nodes.borrow().get(term.0).is_some_and(|(_, has_empty)| *has_empty)
    }

    /// Any one of `symbols`.
    pub(super) fn one(&self, symbols: Symbols) -> Term {
        if symbols == Symbols::NONE {
            return Term::NONE;
        }
        let number = self.sets.borrow_mut().number(symbols);
        self.add(Node::One(number), false)
    }

    pub(super) fn symbol(&self, symbol: impl Into<Symbol>) -> Term {
        self.one(Symbols::one(symbol))
    }

    /// Any number of `symbols`, or none.
    pub(super) fn run(&self, symbols: Symbols) -> Term {
        if symbols == Symbols::ALL { Term::ANY } else { self.repeat(self.one(symbols), 0, None) }
    }

    /// One or more of `symbols`.
    pub(super) fn some(&self, symbols: Symbols) -> Term {
        self.then(self.one(symbols), self.run(symbols))
    }

    pub(super) fn text(&self, text: impl AsRef<[u8]>) -> Term {
        self.text_then(text.as_ref(), Term::EMPTY)
    }

    pub(super) fn text_then(&self, text: &[u8], rest: Term) -> Term {
        text.iter().rev().fold(rest, |rest, &byte| self.then(self.symbol(byte), rest))
    }

    pub(super) fn texts<T: AsRef<[u8]>>(&self, texts: impl IntoIterator<Item = T>) -> Term {
        self.or(texts.into_iter().map(|text| self.text(text)))
    }

    pub(super) fn containing(&self, part: Term) -> Term {
        self.all([Term::ANY, part, Term::ANY])
    }

    pub(super) fn optional(&self, term: Term) -> Term {
        self.or([Term::EMPTY, term])
    }

    /// Each of `parts`, in turn.
    pub(super) fn all<const N: usize>(&self, parts: [Term; N]) -> Term {
        parts.into_iter().rev().fold(Term::EMPTY, |rest, part| self.then(part, rest))
    }

    pub(super) fn then(&self, first: Term, rest: Term) -> Term {
        match (first, rest) {
            (Term::NONE, _) | (_, Term::NONE) => Term::NONE,
            (Term::EMPTY, only) | (only, Term::EMPTY) => only,
            (Term::ANY, Term::ANY) => Term::ANY,
            _ => self.add(Node::Then(first, rest), self.has_empty(first) && self.has_empty(rest)),
        }
    }

    pub(super) fn repeat(&self, term: Term, min: u32, max: Option<u32>) -> Term {
        match (term, min, max) {
            (Term::EMPTY, ..) | (Term::NONE, 0, _) | (_, _, Some(0)) => Term::EMPTY,
            (Term::NONE, ..) | (_, 1, Some(1)) => term,
            _ if self.has_empty(term) => self.add(Node::Repeat(term, 0, max), true),
            _ => self.add(Node::Repeat(term, min, max), min == 0),
        }
    }

    pub(super) fn or(&self, terms: impl IntoIterator<Item = Term>) -> Term {
        self.join(terms, true)
    }

    pub(super) fn and(&self, terms: impl IntoIterator<Item = Term>) -> Term {
        self.join(terms, false)
    }

    fn join(&self, terms: impl IntoIterator<Item = Term>, is_union: bool) -> Term {
        let (neutral, decisive) = if is_union { (Term::NONE, Term::ANY) } else { (Term::ANY, Term::NONE) };
        let mut parts = Vec::new();
        for term in terms.into_iter().filter(|&term| term != neutral) {
            match (self.node(term), is_union) {
                _ if term == decisive => return decisive,
                (Node::Or(inner), true) | (Node::And(inner), false) => parts.extend_from_slice(&inner),
                _ => parts.push(term),
            }
        }
        self.work.spend(parts.len());
        parts.sort_unstable();
        parts.dedup();
        let has = |term: &Term| parts.binary_search(term).is_ok();
        let cancels = |&part: &Term| match self.node(part) {
            Node::Not(inner) => {
                has(&inner) || !is_union && matches!(self.node(inner), Node::Or(each) if each.iter().any(has))
            }
            _ => false,
        };
        let has_empty = |&part: &Term| self.has_empty(part);
        match *parts {
            [] => neutral,
            [only] => only,
            _ if parts.iter().any(cancels) => decisive,
            _ if is_union => self.add(Node::Or(parts.as_slice().into()), parts.iter().any(has_empty)),
            _ => self.add(Node::And(parts.as_slice().into()), parts.iter().all(has_empty)),
        }
    }

    pub(super) fn not(&self, term: Term) -> Term {
        match self.node(term) {
            Node::None => Term::ANY,
            Node::Any => Term::NONE,
            Node::Not(inner) => inner,
            _ => self.add(Node::Not(term), !self.has_empty(term)),
        }
    }

    pub(super) fn except(&self, term: Term, other: Term) -> Term {
        self.and([term, self.not(other)])
    }

    /// The values that `spelling` turns into one of `term`.
    pub(super) fn spelt(&self, spelling: Spelling, term: Term) -> Term {
        match term {
            Term::NONE | Term::ANY | Term::EMPTY => term,
            _ => self.add(Node::Spelt(spelling, term), self.has_empty(term)),
        }
    }

    /// At least the starts of the values in `term`.
    pub(super) fn start(&self, term: Term) -> Term {
        if matches!(term, Term::NONE | Term::ANY) { term } else { self.add(Node::Start(term), true) }
    }

    /// The values that are in `term` once a slash follows them.
    pub(super) fn before_slash(&self, term: Term) -> Term {
        if matches!(term, Term::NONE | Term::ANY) {
            return term;
        }
        self.add(Node::BeforeSlash(term), self.has_empty(self.after(term, b'/')))
    }

    /// The values in `term` that stay in it when cut before the first of each of `ends`, which are `?`, `#` or both.
    pub(super) fn also_cut(&self, ends: Symbols, term: Term) -> Term {
        if ends == Symbols::NONE || matches!(term, Term::NONE | Term::ANY | Term::EMPTY) {
            return term;
        }
        let number = self.sets.borrow_mut().number(ends);
        self.add(Node::AlsoCut(number, term), self.has_empty(term))
    }

    pub(super) fn has(&self, term: Term, value: &[Symbol]) -> bool {
        let step = |rest, &symbol| match self.after(rest, symbol) {
            settled @ (Term::NONE | Term::ANY) => Err(settled),
            rest => Ok(rest),
        };
        self.has_empty(value.iter().try_fold(term, step).unwrap_or_else(|settled| settled))
    }

    /// What follows `symbol` in the values that start with it.
    pub(super) fn after(&self, term: Term, symbol: impl Into<Symbol>) -> Term {
        let symbol = symbol.into();
        self.work.spend(1);
        let node = match self.node(term) {
            Node::Any => return Term::ANY,
            Node::None | Node::Empty => return Term::NONE,
            Node::One(set) => return if self.set(set).has(symbol) { Term::EMPTY } else { Term::NONE },
            Node::Then(first, rest) if let Node::One(set) = self.node(first) => {
                return if self.set(set).has(symbol) { rest } else { Term::NONE };
            }
            node => node,
        };
        if let Some(&known) = self.derivatives.borrow().get(&(term, symbol)) {
            return known;
        }
        let rest = self.work.nested(|| self.derive(node, symbol)).unwrap_or(Term::NONE);
        self.work.keep(0, 4);
        self.derivatives.borrow_mut().insert((term, symbol), rest);
        rest
    }

    fn derive(&self, node: Node, symbol: Symbol) -> Term {
        let after = |term| self.after(term, symbol);
        match node {
            Node::None | Node::Any | Node::Empty | Node::One(_) => Term::NONE,
            Node::Then(first, rest) => {
                let skipped = if self.has_empty(first) { after(rest) } else { Term::NONE };
                self.or([self.each(after(first), |first| self.then(first, rest)), skipped])
            }
            Node::Repeat(term, min, max) => {
                let rest = self.repeat(term, min.saturating_sub(1), max.map(|max| max - 1));
                self.each(after(term), |first| self.then(first, rest))
            }
            Node::Or(terms) => self.or(terms.iter().copied().map(after)),
            Node::And(terms) => self.and(terms.iter().copied().map(after)),
            Node::Not(term) => self.not(after(term)),
            Node::Spelt(spelling, term) => {
                self.each(self.after(term, spelling.apply(symbol)), |rest| self.spelt(spelling, rest))
            }
            Node::Start(term) => self.start(after(term)),
            Node::BeforeSlash(term) => self.before_slash(after(term)),
            Node::AlsoCut(ends, term) if self.set(ends).has(symbol) && !self.has_empty(term) => Term::NONE,
            Node::AlsoCut(ends, term) => self.also_cut(self.set(ends) & !Symbols::one(symbol), after(term)),
            Node::Loose(looseness, place, term) => self.read_on(looseness, place, term, symbol),
        }
    }

    /// Applies `wrap` to each alternative, so that a search can follow them one by one.
    fn each(&self, term: Term, wrap: impl Fn(Term) -> Term) -> Term {
        match self.node(term) {
            Node::Or(terms) => self.or(terms.iter().copied().map(wrap)),
            _ => wrap(term),
        }
    }
}
