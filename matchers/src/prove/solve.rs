//! Looks for a request of which a formula holds.
//!
//! The search keeps one value for each field, and takes up a test only when that value fails it. So of a thousand rules,
//! it compares the few that stand in the way. A dead end names the choices that led to it, and the others are not retried.

use std::{cell::RefCell, rc::Rc};

use super::{
    field::{Count, Field},
    language::{Symbol, Term},
    lens::{Lens, Reader},
    logic::{Atom, Formula, Logic, Node},
    work::{Map, Table},
};

pub(super) type Values = Rc<[Rc<[Symbol]>]>;

/// A bit for each level of choice. Those past the last share it.
type Blame = u128;
const DEEPEST: u32 = Blame::BITS - 1;

/// A field's number, and some tests of it in order.
type Exam = (u32, Vec<Formula>);

/// What is known of single fields, for all the searches of one proof.
#[derive(Default)]
pub(super) struct Solutions {
    values: RefCell<Table<Values>>,
    /// The number of the values that pass some tests of one field, if any do.
    passing: RefCell<Map<Exam, Option<u32>>>,
    domains: RefCell<Map<u32, Term>>,
    /// For each atom, the values that may pass it.
    reach: RefCell<Map<u32, Term>>,
}

pub(super) enum Outcome<T> {
    Impossible,
    Found(T),
    /// Some values fit, and none of those tried was accepted. Or else the work is spent.
    Unknown,
}

/// The values of the fields that the search had to set. Any other has its plainest.
pub(super) struct Model<'a> {
    logic: &'a Logic,
    pub(super) fields: Vec<(Field, Values)>,
}

struct Search<'a, T> {
    logic: &'a Logic,
    accept: &'a dyn Fn(&Model<'_>) -> Option<T>,
    /// How many more models may be turned down.
    tries: usize,
    is_doubtful: bool,
    held: Map<Formula, Blame>,
    trail: Vec<Formula>,
    /// Tests and alternatives that are held.
    tests: Vec<(Formula, Atom, Blame)>,
    clauses: Vec<(Formula, Blame)>,
    /// The tests that were taken up, each with its field and the values from then on.
    taken: Vec<(u32, Formula, Blame, u32)>,
    /// Whether a node holds now, and whether an atom holds of some values.
    truths: Map<u32, bool>,
    verdicts: Map<(u32, u32), bool>,
}

enum Stop<T> {
    DeadEnd(Blame),
    Finished(Option<T>),
}

impl Logic {
    /// Offers up to `tries` models of `goal` to `accept`.
    pub(super) fn solve<T>(&self, goal: Formula, tries: usize, accept: &dyn Fn(&Model<'_>) -> Option<T>) -> Outcome<T> {
        let (held, trail, tests, clauses, taken, truths, verdicts) = Default::default();
        let mut search = Search {
            logic: self,
            accept,
            tries,
            is_doubtful: false,
            held,
            trail,
            tests,
            clauses,
            taken,
            truths,
            verdicts,
        };
        match search.hold(goal, 0).map_or_else(Stop::DeadEnd, |()| search.explore(0)) {
            Stop::Finished(Some(found)) => Outcome::Found(found),
            Stop::DeadEnd(_) if !search.is_doubtful && !self.work().is_spent() => Outcome::Impossible,
            _ => Outcome::Unknown,
        }
    }

    pub(super) fn is_impossible(&self, goal: Formula) -> bool {
        matches!(self.solve(goal, 1, &|_| Some(())), Outcome::Impossible)
    }

    /// The number of some values of `field` that pass all of `tests`.
    fn passing(&self, field: u32, mut tests: Vec<Formula>) -> Option<u32> {
        tests.sort_unstable();
        let key = (field, tests);
        if let Some(&known) = self.solutions.passing.borrow().get(&key) {
            return known;
        }
        let found = self.find_values(field, &key.1).map(|values| self.solutions.values.borrow_mut().number(values));
        self.work().keep(1, key.1.len());
        self.solutions.passing.borrow_mut().insert(key, found);
        found
    }

    fn find_values(&self, field: u32, tests: &[Formula]) -> Option<Values> {
        let t = &self.terms;
        let atoms = |is_negated: bool| {
            let tests = tests.iter().filter(move |test| test.is_negated() == is_negated);
            tests.filter_map(|&test| if let Node::Atom(atom) = self.node(test) { Some(atom) } else { None })
        };
        let barred = |lens: Lens| t.or(atoms(true).filter(|atom| atom.lens == lens).map(|atom| atom.term));
        let allowed = t.not(t.or(atoms(true).map(|atom| atom.lens.must(t, atom.term))));
        // A reading that is wanted is itself none of those that are barred, which holds even where a lens is inexact.
        let wanted = atoms(false).map(|Atom { lens, term, .. }| match lens.1 {
            Reader::Exact => Some(lens.may(t, term)),
            _ => Some(t.except(term, barred(lens))).filter(|&left| t.example(left).is_some()).map(|it| lens.may(t, it)),
        });
        let wanted: Vec<_> = wanted.collect::<Option<_>>()?;
        let count = self.field(field).count();
        if wanted.is_empty() && count == Count::Any {
            return Some(Values::default());
        }
        let domain = *self.solutions.domains.borrow_mut().entry(field).or_insert_with(|| self.field(field).domain(t));
        // Most searches end the same without the domain, and sooner.
        let example = |term| {
            let value = t.example(t.and([term, allowed]))?;
            if t.has(domain, &value) { Some(value) } else { t.example(t.and([term, allowed, domain])) }
        };
        match example(t.and(wanted.iter().copied())) {
            Some(value) => Some([value].into()),
            None if count == Count::One || wanted.len() < 2 => None,
            None => wanted.into_iter().map(example).collect(),
        }
    }

    fn values(&self, number: u32) -> Values {
        self.solutions.values.borrow().get(number).cloned().unwrap_or_default()
    }
}

impl Model<'_> {
    pub(super) fn values(&self, field: &Field) -> Values {
        match self.fields.iter().find(|(own, _)| own == field) {
            Some((_, values)) => values.clone(),
            None if field.count() == Count::Any => Values::default(),
            None => self.logic.terms.example(field.domain(&self.logic.terms)).into_iter().collect(),
        }
    }
}

impl<T> Search<'_, T> {
    /// Notes that `formula` must hold.
    fn hold(&mut self, formula: Formula, blame: Blame) -> Result<(), Blame> {
        self.logic.work().spend(2);
        if let Some(other) = self.held.get(&!formula) {
            return Err(blame | other);
        }
        if self.held.contains_key(&formula) {
            return Ok(());
        }
        self.held.insert(formula, blame);
        self.trail.push(formula);
        match (self.logic.node(formula), formula.is_negated()) {
            (Node::Atom(atom), _) => self.tests.push((formula, atom, blame)),
            (Node::All(parts), false) => parts.iter().try_for_each(|&part| self.hold(part, blame))?,
            (Node::All(_), true) => self.clauses.push((formula, blame)),
            (Node::Between { may, .. }, false) => self.hold(may, blame)?,
            (Node::Between { must, .. }, true) => self.hold(!must, blame)?,
        }
        Ok(())
    }

    fn explore(&mut self, level: u32) -> Stop<T> {
        while !self.logic.work().is_spent() {
            if let Err(blame) = self.pass_tests() {
                return Stop::DeadEnd(blame);
            }
            let Some((options, mut blame)) = self.narrowest_failing_clause() else { return self.offer() };
            let Some((&last, others)) = options.split_last() else { return Stop::DeadEnd(blame) };
            let own = 1 << level.min(DEEPEST);
            for &option in others {
                match self.attempt(option, blame | own, level + 1) {
                    Stop::DeadEnd(cause) if cause & own != 0 => {
                        let cause = if level < DEEPEST { cause & !own } else { cause };
                        blame |= cause;
                        if let Err(blame) = self.hold(!option, cause) {
                            return Stop::DeadEnd(blame);
                        }
                    }
                    other => return other,
                }
            }
            if let Err(blame) = self.hold(last, blame) {
                return Stop::DeadEnd(blame);
            }
        }
        Stop::Finished(None)
    }

    /// Explores with `option`, and then forgets it.
    fn attempt(&mut self, option: Formula, blame: Blame, level: u32) -> Stop<T> {
        let (trail, tests, clauses, taken) = (self.trail.len(), self.tests.len(), self.clauses.len(), self.taken.len());
        let stop =
            self.logic.work().nested(|| self.hold(option, blame).map_or_else(Stop::DeadEnd, |()| self.explore(level)));
        for formula in self.trail.drain(trail..) {
            self.held.remove(&formula);
        }
        self.tests.truncate(tests);
        self.clauses.truncate(clauses);
        if self.taken.len() > taken {
            self.taken.truncate(taken);
            self.truths.clear();
        }
        stop.unwrap_or(Stop::Finished(None))
    }

    fn offer(&mut self) -> Stop<T> {
        let mut numbers: Vec<_> = self.taken.iter().map(|&(field, ..)| field).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let values = |&field: &u32| Some((self.logic.field(field), self.logic.values(self.values_of(field)?)));
        let found = (self.accept)(&Model { logic: self.logic, fields: numbers.iter().filter_map(values).collect() });
        (self.is_doubtful, self.tries) = (true, self.tries.saturating_sub(1));
        if found.is_some() || self.tries == 0 { Stop::Finished(found) } else { Stop::DeadEnd(Blame::MAX) }
    }

    /// Changes values until they pass every test that is held.
    fn pass_tests(&mut self) -> Result<(), Blame> {
        loop {
            let before = self.taken.len();
            let mut index = 0;
            while let Some(&(test, atom, blame)) = self.tests.get(index).filter(|_| !self.logic.work().is_spent()) {
                if !self.holds(test) {
                    self.take_up(test, atom.field, blame)?;
                }
                index += 1;
            }
            if self.taken.len() == before {
                return Ok(());
            }
        }
    }

    fn take_up(&mut self, test: Formula, field: u32, blame: Blame) -> Result<(), Blame> {
        let earlier = || self.taken.iter().filter(|taken| taken.0 == field);
        let passing = |within: Blame| {
            let tests = earlier().filter(|taken| taken.2 & !within == 0).map(|taken| taken.1);
            self.logic.passing(field, tests.chain([test]).collect())
        };
        self.logic.work().spend(self.taken.len());
        let Some(values) = passing(Blame::MAX) else {
            let all = earlier().fold(blame, |all, taken| all | taken.2);
            return Err(if all != blame && passing(blame).is_none() { blame } else { all });
        };
        self.taken.push((field, test, blame, values));
        self.truths.clear();
        Ok(())
    }

    fn values_of(&self, field: u32) -> Option<u32> {
        let latest = self.taken.iter().rev().find(|taken| taken.0 == field);
        latest.map(|taken| taken.3).or_else(|| self.logic.passing(field, Vec::new()))
    }

    /// Of the alternatives that the values fail, the one with the fewest options left, and why it has no others.
    fn narrowest_failing_clause(&mut self) -> Option<(Vec<Formula>, Blame)> {
        let mut narrowest: Option<(Vec<Formula>, Blame)> = None;
        for index in (0..self.clauses.len()).rev() {
            let &(clause, mut blame) = self.clauses.get(index)?;
            let Node::All(parts) = self.logic.node(clause) else { continue };
            self.logic.work().spend(parts.len() / 2);
            if parts.iter().any(|&part| self.held.contains_key(&!part)) || parts.iter().any(|&part| self.holds(!part)) {
                continue;
            }
            let is_open = |option: &Formula| self.refutation(*option).inspect(|cause| blame |= cause).is_none();
            let options: Vec<_> = parts.iter().map(|&part| !part).filter(is_open).collect();
            if options.len() < 2 {
                return Some((options, blame));
            }
            if narrowest.as_ref().is_none_or(|(fewest, _)| options.len() < fewest.len()) {
                narrowest = Some((options, blame));
            }
        }
        narrowest
    }

    /// Why `formula` cannot be held, if that shows at once.
    fn refutation(&self, formula: Formula) -> Option<Blame> {
        self.logic.work().spend(1);
        self.held.get(&!formula).copied().or_else(|| match self.logic.node(formula) {
            Node::All(parts) if !formula.is_negated() => parts.iter().find_map(|&part| self.refutation(part)),
            _ => None,
        })
    }

    /// Whether the values satisfy `formula`. This only steers the search: no dead end rests on it.
    fn holds(&mut self, formula: Formula) -> bool {
        self.logic.work().spend(1);
        let number = formula.number();
        let truth = self.truths.get(&number).copied().unwrap_or_else(|| {
            let truth = match self.logic.node(formula) {
                Node::Atom(atom) => self.passes(number, atom),
                Node::All(parts) => parts.iter().all(|&part| self.holds(part)),
                Node::Between { must, .. } => self.holds(must),
            };
            self.truths.insert(number, truth);
            truth
        });
        truth != formula.is_negated()
    }

    fn passes(&mut self, number: u32, atom: Atom) -> bool {
        if let Some(taken) = self.taken.iter().find(|taken| taken.1.number() == number) {
            return !taken.1.is_negated();
        }
        let (logic, t) = (self.logic, &self.logic.terms);
        let Some(values) = self.values_of(atom.field) else { return false };
        *self.verdicts.entry((number, values)).or_insert_with(|| {
            let reach =
                *logic.solutions.reach.borrow_mut().entry(number).or_insert_with(|| atom.lens.may(t, atom.term));
            logic.values(values).iter().any(|value| t.has(reach, value))
        })
    }
}
