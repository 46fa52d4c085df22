//! Proves that one grant allows nothing that another does not.
//!
//! A request is a set of [fields](field), a pattern is a [set of values](language), and a grant's decision is a
//! [formula](ruling) over them. The prover [searches](solve) for a request that tells the two grants apart.
//!
//! The formulas may admit requests that cannot be, and never leave a real one out. So a search that finds nothing is a
//! proof. What it does find counts only once it is [a request](example) on which the real decisions differ. All else is
//! undecided.

mod calls;
mod cases;
mod compare;
mod conditions;
mod draft;
mod example;
mod field;
mod idle;
mod language;
mod lens;
mod logic;
mod patterns;
mod provisos;
mod rule;
mod ruling;
mod scope;
mod secrets;
mod solve;
mod work;

pub use example::Example;
pub(crate) use idle::{Idleness, idle_rules};
use serde::Serialize;

use crate::{Facts, Grant, Host, RuleName};

/// A warning is kept with its grant, and sent with every report of a sandbox.
const MAX_EXAMPLE_SHOWN: usize = 1024;

/// How hard to try, and how much to report.
#[derive(Clone, Copy)]
pub struct Prover<'a> {
    steps: u64,
    examples: usize,
    /// Whether to look for all kinds of excess, or only for those that take a well-formed request or its powers away.
    is_exhaustive: bool,
    facts: &'a dyn Fn(&Host) -> Facts,
}

/// What a [`Prover`] found. With neither an excess nor a doubt, the candidate is within the boundary.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Proof {
    /// Those that the boundary refuses only for their form come last.
    pub excesses: Vec<Excess>,
    /// What could be neither proved nor refuted.
    pub doubts: Vec<Doubt>,
    /// The work that it took.
    pub steps: u64,
}

/// Something that the candidate allows and the boundary does not, as their own decisions confirm.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Excess {
    /// The candidate's rule that allows it.
    pub rule: RuleName,
    /// In what way it goes too far.
    pub kind: ExcessKind,
    /// The same in a sentence.
    pub reason: String,
    /// The request.
    pub example: Example,
}

/// In what way a request goes beyond a boundary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExcessKind {
    /// The boundary has no allow rule for it, or has a deny rule.
    Refused,
    /// It may use a secret that the boundary keeps from it.
    Secret,
    /// It has `foreign_credentials`, `ranges` or a `capture` that the boundary does not permit.
    Privilege,
    /// It is free of one of the boundary's conditions, such as `limit` or `capture`.
    Condition,
    /// It is allowed after the boundary has expired.
    Lifetime,
    /// The boundary must read it and cannot, while the candidate does not have to.
    Form,
}

/// Something that the prover could not decide.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Doubt {
    /// The candidate's rule, if it is about one.
    pub rule: Option<RuleName>,
    /// Why.
    pub reason: String,
}

impl Prover<'static> {
    /// For a command that somebody waits for: about a minute at most.
    pub const THOROUGH: Self =
        Self { steps: 4_000_000_000, examples: 10, is_exhaustive: true, facts: &|_| Facts::default() };
    /// For the middle of an API call: some tens of milliseconds at most.
    pub const QUICK: Self = Self { steps: 3_000_000, examples: 1, ..Self::THOROUGH };
}

impl Prover<'_> {
    /// Gives up after this many steps. The same grants take the same number on any machine.
    #[must_use]
    pub fn steps(self, steps: u64) -> Self {
        Self { steps, ..self }
    }

    /// Stops at this many excesses. There is at most one for each host and path of a rule.
    #[must_use]
    pub fn examples(self, examples: usize) -> Self {
        Self { examples: examples.max(1), ..self }
    }

    /// What the operator says of each host. By default, nothing.
    #[must_use]
    pub fn facts(self, facts: &dyn Fn(&Host) -> Facts) -> Prover<'_> {
        Prover { steps: self.steps, examples: self.examples, is_exhaustive: self.is_exhaustive, facts }
    }

    /// Whether `boundary`, as a ceiling, would take nothing away from `candidate`.
    pub fn prove(&self, candidate: &Grant, boundary: &Grant) -> Proof {
        compare::compare(self, candidate, boundary)
    }
}

impl Grant {
    /// A warning of one line, if a quick search finds a request that `ceiling` takes away, or allows with less.
    /// `name` is what to call the ceiling, whose rules the grant's author may have no right to read.
    pub fn warn_of_excess(&self, ceiling: &Self, name: &str, facts: &dyn Fn(&Host) -> Facts) -> Option<String> {
        let proof = Prover { is_exhaustive: false, ..Prover::QUICK.facts(facts) }.prove(self, ceiling);
        let Excess { rule, kind, example, .. } = proof.excesses.into_iter().next()?;
        let effect = match kind {
            ExcessKind::Secret => "keeps a secret from",
            ExcessKind::Privilege => "keeps `foreign_credentials`, `ranges` or `capture` from",
            _ => "refuses",
        };
        let example = example.to_string();
        let cut = example.floor_char_boundary(MAX_EXAMPLE_SHOWN);
        let (shown, rest) = (example.get(..cut)?, if cut < example.len() { "…" } else { "" });
        Some(format!("warning: the rule {rule} goes beyond {name}, which {effect} {shown}{rest}"))
    }
}

impl Proof {
    /// Whether it is proved that the candidate allows nothing beyond the boundary.
    pub fn is_within(&self) -> bool {
        self.excesses.is_empty() && self.doubts.is_empty()
    }
}
