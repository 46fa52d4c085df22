//! Which accounts a permitted request falls under. The gateway holds these against what has happened before.

use std::sync::Arc;

use super::{Account, rule::Rule};
use crate::RuleName;

/// The accounts of every rule that matches any action of one request.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    charges: Vec<Charge>,
    standby: Vec<Vec<Arc<Account>>>,
    /// Those that ask for approval, and that only some reading of the body matches. None is among the charges.
    doubts: Vec<Arc<Account>>,
    pub(crate) actions: u64,
}

/// What one request does under one account.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Charge {
    /// Whose it is.
    pub account: Arc<Account>,
    /// How many of the request's actions it matches.
    pub actions: u64,
    /// False if it matches only in some reading, which counts as use and never as success.
    pub is_exact: bool,
    /// The last action that was counted, since several rules of one preset may match it.
    last: u64,
}

impl Tally {
    /// The request's actions, apart from a protocol's upkeep.
    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// The rules under which a person must approve the request: [`Self::approvals`], and those whose body or arguments
    /// match as a deny rule would read them.
    pub fn holds(&self) -> impl Iterator<Item = &RuleName> {
        self.approvals().chain(self.doubts.iter().map(|account| &account.name))
    }

    /// The rules among the charges that ask for approval. Whoever enforces it needs [`Self::holds`].
    pub fn approvals(&self) -> impl Iterator<Item = &RuleName> {
        self.charges.iter().filter(|charge| charge.account.provisos.approval).map(|charge| &charge.account.name)
    }

    /// Upkeep, such as MCP's `initialize`, is no use of any rule, but needs one that has not ended and whose bytes it
    /// counts against. These are the accounts of each rule that allows it. There are none if some rule asks neither.
    pub fn standby(&self) -> &[Vec<Arc<Account>>] {
        &self.standby
    }

    /// Counts one action under `rules`, each with whether it surely matches.
    pub(super) fn count<'a>(&mut self, rules: impl Iterator<Item = (&'a Rule, bool)>) {
        self.actions += 1;
        for (rule, is_exact) in rules {
            for account in &rule.accounts {
                let Some(charge) = self.charges.iter_mut().find(|charge| charge.account.index == account.index) else {
                    self.charges.push(Charge { account: account.clone(), actions: 1, is_exact, last: self.actions });
                    continue;
                };
                charge.actions += u64::from(charge.last != self.actions);
                (charge.last, charge.is_exact) = (self.actions, charge.is_exact || is_exact);
            }
        }
    }

    /// Asks for `rule`'s approval, and counts no use of it. Every action must have been counted.
    pub(super) fn doubt(&mut self, rule: &Rule) {
        for account in rule.accounts.iter().filter(|account| account.provisos.approval) {
            if self.holds().all(|known| *known != account.name) {
                self.doubts.push(account.clone());
            }
        }
    }

    pub(super) fn keep_up<'a>(&mut self, rules: impl Iterator<Item = &'a Rule> + Clone) {
        self.actions += 1;
        let asks = |account: &Arc<Account>| !account.provisos.until.is_empty() || account.provisos.bytes.is_some();
        if self.standby.is_empty() && rules.clone().all(|rule| rule.accounts.iter().any(asks)) {
            self.standby = rules.map(|rule| rule.accounts.clone()).collect();
        }
    }
}
