//! Statements about a request, built from tests of single fields.

use std::{
    cell::{OnceCell, RefCell},
    ops::Not,
    rc::Rc,
};

use super::{
    field::{Choice, Field, Flag, option_symbol},
    language::{Term, Terms},
    lens::Lens,
    solve::Solutions,
    work::{Table, Work},
};

/// Twice a node's number, and one more if it is negated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Formula(u32);

pub(super) const YES: Formula = Formula(0);
pub(super) const NO: Formula = Formula(1);

/// Some value of the field has a reading in the term.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Atom {
    pub(super) field: u32,
    pub(super) lens: Lens,
    pub(super) term: Term,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Atom(Atom),
    /// With no parts, this is [`YES`].
    All(Rc<[Formula]>),
    /// Something that holds only where `may` does, and wherever `must` does. `serial` keeps it apart from others.
    Between {
        may: Formula,
        must: Formula,
        serial: u32,
    },
}

pub(super) struct Logic {
    pub(super) terms: Terms,
    nodes: RefCell<Table<Node>>,
    fields: RefCell<Table<Field>>,
    pub(super) solutions: Solutions,
    doubtful_path: OnceCell<Term>,
}

impl Formula {
    pub(super) fn is_negated(self) -> bool {
        self.0 & 1 == 1
    }

    pub(super) fn number(self) -> u32 {
        self.0 / 2
    }

    /// This or, if `flips`, its opposite.
    pub(super) fn flipped(self, flips: bool) -> Self {
        Self(self.0 ^ u32::from(flips))
    }
}

impl Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        self.flipped(true)
    }
}

impl From<bool> for Formula {
    fn from(holds: bool) -> Self {
        NO.flipped(holds)
    }
}

impl Logic {
    pub(super) fn new(steps: u64) -> Self {
        let (nodes, fields, solutions, doubtful_path) = Default::default();
        let logic = Self { terms: Terms::new(Work::new(steps)), nodes, fields, solutions, doubtful_path };
        logic.add(Node::All(Rc::default()));
        logic
    }

    pub(super) fn work(&self) -> &Work {
        &self.terms.work
    }

    /// Every ruling needs it, so it is kept.
    pub(super) fn doubtful_path(&self) -> Term {
        *self.doubtful_path.get_or_init(|| self.terms.doubtful_path())
    }

    fn add(&self, node: Node) -> Formula {
        self.work().spend(2);
        let parts = if let Node::All(parts) = &node { parts.len() } else { 0 };
        Formula(2 * self.nodes.borrow_mut().keep(node, parts, self.work()))
    }

    /// Without its sign.
    pub(super) fn node(&self, formula: Formula) -> Node {
        self.nodes.borrow().get(formula.number()).cloned().unwrap_or(Node::All(Rc::default()))
    }

    pub(super) fn field(&self, number: u32) -> Field {
        self.fields.borrow().get(number).cloned().unwrap_or(Field::Origin)
    }

    /// Some value of `field` is in `term`.
    pub(super) fn is(&self, field: Field, term: Term) -> Formula {
        self.reads(field, Lens::EXACT, term)
    }

    pub(super) fn reads(&self, field: Field, lens: Lens, term: Term) -> Formula {
        if term == Term::NONE {
            return NO;
        }
        let field = self.fields.borrow_mut().number(field);
        self.add(Node::Atom(Atom { field, lens, term }))
    }

    pub(super) fn chosen(&self, choice: Choice, options: impl IntoIterator<Item = usize>) -> Formula {
        self.is(Field::Choice(choice), self.terms.one(options.into_iter().map(option_symbol).collect()))
    }

    pub(super) fn flag(&self, flag: Flag) -> Formula {
        self.is(Field::Flag(flag), self.terms.symbol(option_symbol(1)))
    }

    pub(super) fn opaque(&self, test: String) -> Formula {
        self.flag(Flag::Opaque(test.into()))
    }

    pub(super) fn all(&self, parts: impl IntoIterator<Item = Formula>) -> Formula {
        let mut kept = Vec::new();
        for part in parts {
            self.work().spend(1);
            match part {
                NO => return NO,
                _ if part == YES || kept.last() == Some(&part) => {}
                _ => kept.push(part),
            }
        }
        if let [only] = *kept { only } else { self.add(Node::All(kept.into())) }
    }

    /// The search tries the parts in this order.
    pub(super) fn any(&self, parts: impl IntoIterator<Item = Formula>) -> Formula {
        !self.all(parts.into_iter().map(Not::not))
    }

    pub(super) fn implies(&self, premise: Formula, conclusion: Formula) -> Formula {
        self.any([conclusion, !premise])
    }

    pub(super) fn between(&self, may: Formula, must: Formula) -> Formula {
        let serial = self.nodes.borrow().len();
        if may == must { may } else { self.add(Node::Between { may, must, serial }) }
    }

    /// `formula`, with examples sought first where `hint` holds too.
    pub(super) fn preferring(&self, hint: Formula, formula: Formula) -> Formula {
        self.between(self.any([self.all([hint, formula]), formula]), formula)
    }
}
