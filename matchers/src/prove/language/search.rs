//! Finds the plainest value in a term, or that it has none.

use std::{cmp::Reverse, collections::BinaryHeap, rc::Rc};

use super::{Map, Node, Symbol, Symbols, Term, Terms};

impl Terms {
    /// `None` if the term has no value, or the work is spent.
    pub(crate) fn example(&self, term: Term) -> Option<Rc<[Symbol]>> {
        if let Some(known) = self.examples.borrow().get(&term) {
            return known.clone();
        }
        // How each term was first reached, at the lowest cost.
        let mut reached = Map::<Term, Option<(Term, Symbol)>>::default();
        let mut frontier = BinaryHeap::from([Reverse((0, term, None))]);
        while let Some(Reverse((cost, here, from))) = frontier.pop().filter(|_| !self.work.is_spent()) {
            if reached.contains_key(&here) || self.examples.borrow().get(&here) == Some(&None) {
                continue;
            }
            reached.insert(here, from);
            if self.has_empty(here) {
                let steps = std::iter::successors(from, |(earlier, _)| *reached.get(earlier)?);
                let mut value: Vec<_> = steps.map(|(_, symbol)| symbol).collect();
                value.reverse();
                let value = Some(Rc::from(value));
                self.examples.borrow_mut().insert(term, value.clone());
                return value;
            }
            for (symbol, price) in self.classes(here).into_iter().filter_map(Symbols::plainest) {
                self.alternatives(self.after(here, symbol), &mut |next| {
                    self.work.spend(2);
                    frontier.push(Reverse((cost + price, next, Some((here, symbol)))));
                });
            }
        }
        self.examples.borrow_mut().extend(reached.into_keys().map(|dead| (dead, None)));
        None
    }

    /// Takes a union apart, also inside an intersection. Following its members singly avoids a state for each subset.
    fn alternatives(&self, term: Term, visit: &mut dyn FnMut(Term)) {
        let union = |part: &Term| if let Node::Or(members) = self.node(*part) { Some((*part, members)) } else { None };
        self.work.nested(|| match self.node(term) {
            Node::None => {}
            Node::Or(members) => members.iter().for_each(|&member| self.alternatives(member, visit)),
            Node::And(parts) if let Some((split, members)) = parts.iter().find_map(union) => {
                for &member in members.iter() {
                    let parts = parts.iter().map(|&part| if part == split { member } else { part });
                    self.alternatives(self.and(parts), visit);
                }
            }
            _ => visit(term),
        });
    }

    /// Groups the symbols that can come first, so that those of one group leave the same term behind.
    fn classes(&self, term: Term) -> Vec<Symbols> {
        let mut tested = Vec::new();
        let first = self.first(term, &mut tested);
        let mut classes = vec![first];
        if first.plainest().is_some_and(|(only, _)| first == Symbols::one(only)) {
            return classes;
        }
        for set in tested {
            self.work.spend(1 + classes.len() / 8);
            let mut split_off = Vec::new();
            for class in classes.iter_mut().filter(|class| ![Symbols::NONE, **class].contains(&(**class & set))) {
                split_off.push(*class & set);
                *class = *class & !set;
            }
            classes.append(&mut split_off);
        }
        classes
    }

    /// At least the symbols that can come first. Adds the sets that the first symbol is tested against.
    pub(super) fn first(&self, term: Term, tested: &mut Vec<Symbols>) -> Symbols {
        self.work.spend(1);
        let first = self.work.nested(|| match self.node(term) {
            Node::None | Node::Empty => Symbols::NONE,
            Node::Any => Symbols::ALL,
            Node::One(set) => {
                let set = self.set(set);
                tested.push(set);
                set
            }
            Node::Then(first, rest) if self.has_empty(first) => self.first(first, tested) | self.first(rest, tested),
            Node::Then(term, _) | Node::Repeat(term, ..) | Node::Start(term) | Node::BeforeSlash(term) => {
                self.first(term, tested)
            }
            Node::Or(terms) => terms.iter().fold(Symbols::NONE, |all, &term| all | self.first(term, tested)),
            Node::And(terms) => terms.iter().fold(Symbols::ALL, |all, &term| all & self.first(term, tested)),
            Node::Not(term) => self.first(term, tested) | Symbols::ALL,
            Node::Spelt(spelling, term) => {
                let known = tested.len();
                let first = self.first(term, tested).before(spelling);
                tested.iter_mut().skip(known).for_each(|set| *set = set.before(spelling));
                first
            }
            Node::AlsoCut(ends, term) => {
                let ends = self.set(ends);
                tested.extend([ends, ends & Symbols::one(b'?')]);
                self.first(term, tested)
            }
            Node::Loose(_, place, term) => self.first_of_loose(place, term, tested),
        });
        first.unwrap_or(Symbols::NONE)
    }
}
