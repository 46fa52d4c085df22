//! The boundary's `limit`, `after`, `until` and `approval`. Whatever falls under one must fall under one of the
//! candidate's that is at least as strict.

use std::collections::{BTreeMap, HashMap};

use super::{
    ExcessKind,
    compare::{Comparison, Trial},
    logic::Formula,
    ruling::{Allowing, Mode, Ruling, claiming},
};
use crate::{Account, Denial, Permit, Provisos, RuleName, Tunnel, grant::Rule, protocol::Protocol};

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Approval,
    After,
    Until,
    Rate,
    Total,
    Bytes,
}

/// What it takes for a request to fall under a rule.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Used,
    /// Used, and counted in the same units.
    Counted,
    Held,
}

const DEMANDS: [(Demand, &str); 6] = [
    (Demand::Approval, "approval"),
    (Demand::After, "after"),
    (Demand::Until, "until"),
    (Demand::Rate, "limit.rate"),
    (Demand::Total, "limit.total"),
    (Demand::Bytes, "limit.bytes"),
];

impl Demand {
    /// How much `own` lets through, in the units in which `bound` counts. Zero if it is no matter of counting, and
    /// `None` if `own` has no such condition.
    fn allowance(self, own: &Provisos, bound: &Provisos) -> Option<u128> {
        match self {
            Self::Approval => own.approval.then_some(0),
            Self::After => {
                let is_as_recent = bound.within.is_none_or(|most| own.within.is_some_and(|within| within <= most));
                (!own.after.is_empty() && is_as_recent).then_some(0)
            }
            Self::Until => (!own.until.is_empty()).then_some(0),
            Self::Rate => {
                let span = bound.rate?.period.as_nanos();
                let by_rate =
                    own.rate.map(|it| span.div_ceil(it.period.as_nanos().max(1)).saturating_mul(it.count.into()));
                by_rate.into_iter().chain(own.total.map(u128::from)).min()
            }
            Self::Total => own.total.map(u128::from),
            Self::Bytes => own.bytes.map(u128::from),
        }
    }

    fn most(self, bound: &Provisos) -> Option<u128> {
        if self == Self::Rate { bound.rate.map(|rate| rate.count.into()) } else { self.allowance(bound, bound) }
    }
}

fn has_account(rule: &Rule, names: &[&RuleName]) -> bool {
    rule.accounts.iter().any(|account| names.contains(&&account.name))
}

fn under<'a>(ruling: &'a Ruling<'_>, names: &'a [&RuleName]) -> impl Iterator<Item = &'a Allowing<'a>> {
    ruling.logic.work().spend(ruling.allow.len() * names.len());
    ruling.allow.iter().filter(|it| has_account(it.rule, names))
}

/// Where a success is the rule's. Beside a `tcp` tunnel, a `tls` rule is used and never succeeds.
fn succeeds(ruling: &Ruling<'_>, each: &Allowing<'_>) -> Formula {
    match each.rule.tunnel {
        None => ruling.logic.all([each.is_used, each.allows]),
        Some(Tunnel::Tcp) => each.is_used,
        Some(Tunnel::Tls) => ruling.logic.all([each.is_used, !ruling.tcp]),
    }
}

fn free_upkeep(own: &Permit, bound: Result<&Permit, &Denial>) -> Option<(ExcessKind, String)> {
    let (own, standby) = (own.tally(), bound.ok()?.tally().standby());
    let (_, key) = DEMANDS.into_iter().find(|&(demand, _)| {
        let mut accounts = own.charges().iter().map(|it| &it.account).chain(own.standby().iter().flatten());
        matches!(demand, Demand::Until | Demand::Bytes)
            && !standby.is_empty()
            && standby.iter().all(|rule| rule.iter().any(|it| demand.most(&it.provisos).is_some()))
            && accounts.all(|it| demand.most(&it.provisos).is_none())
    })?;
    Some((ExcessKind::Condition, format!("The boundary holds this upkeep to its `{key}`, and the candidate does not.")))
}

impl Comparison<'_> {
    pub(super) fn check_provisos(&self, trials: &[Trial<'_>]) {
        if self.boundary.accounts().iter().all(|account| account.provisos.is_empty()) {
            return;
        }
        let mut by_account = BTreeMap::<_, (&Account, Vec<&Trial<'_>>)>::new();
        for trial in trials.iter().take_while(|_| !self.is_over()) {
            self.logic.work().spend(trial.pair.bound.allow.len());
            let accounts = trial.pair.bound.allow.iter().flat_map(|it| &it.rule.accounts);
            for account in accounts.filter(|account| !account.provisos.is_empty()) {
                let (_, own) = by_account.entry(account.index).or_insert((account, Vec::new()));
                own.extend(Some(trial).filter(|_| own.last().is_none_or(|last| !std::ptr::eq(*last, trial))));
            }
        }
        for (account, near) in by_account.values() {
            DEMANDS.into_iter().for_each(|(demand, key)| self.check_demand(account, (demand, key), near, trials));
        }
        self.check_upkeep(trials);
    }

    /// Upkeep is no use of any rule, yet `until` ends it and `bytes` counts it. So whichever of the candidate's rules
    /// allows it, one of the boundary's must do so that is no stricter in those two.
    fn check_upkeep(&self, trials: &[Trial<'_>]) {
        let (l, mut ends) = (self.logic, HashMap::new());
        let mut keeps = |own: &Rule, bound: &Account| {
            let least = own.accounts.iter().filter_map(|it| it.provisos.bytes).min();
            let mut ending = own.accounts.iter().filter(|it| !it.provisos.until.is_empty());
            bound.provisos.bytes.is_none_or(|most| least.is_some_and(|least| least <= most))
                && (bound.provisos.until.is_empty()
                    || ending.any(|it| {
                        let known = ends.entry((it.index, bound.index));
                        *known.or_insert_with(|| self.ends_as_soon(&it.provisos, &bound.provisos, trials))
                    }))
        };
        for trial in trials.iter().take_while(|_| !self.is_over()) {
            l.work().spend(trial.pair.bound.allow.len());
            let (lenient, strict): (Vec<&Allowing<'_>>, Vec<_>) = trial.pair.bound.allow.iter().partition(|it| {
                !it.rule.reads_inside() || it.rule.accounts.iter().all(|account| keeps(trial.case.rule, account))
            });
            if strict.is_empty() {
                continue;
            }
            let escapes = |protocol: Option<Protocol>| {
                let held = strict.iter().filter(|it| it.rule.protocol() == protocol);
                let free =
                    lenient.iter().filter(|it| trial.case.mode == Mode::Handshake || it.rule.protocol() == protocol);
                l.all([l.any(held.map(|it| l.all([it.allows, !it.is_used]))), !l.any(free.map(|it| it.allows))])
            };
            self.seek(trial, l.any(Protocol::ALL.into_iter().map(Some).chain([None]).map(escapes)), &free_upkeep);
        }
    }

    fn check_demand(&self, bound: &Account, (demand, key): (Demand, &str), near: &[&Trial<'_>], all: &[Trial<'_>]) {
        let (l, name) = (self.logic, &bound.name);
        let Some(most) = demand.most(&bound.provisos).filter(|_| !self.is_over()) else { return };
        let allowance = |own: &Account| demand.allowance(&own.provisos, &bound.provisos).filter(|it| *it <= most);
        let names = |accounts: &[&'_ Account]| accounts.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let escapes = |trial: &Trial<'_>, own: &[RuleName], is_counted: bool| {
            let reach = match demand {
                Demand::Approval => Reach::Held,
                _ if is_counted => Reach::Counted,
                _ => Reach::Used,
            };
            self.escapes(trial, &[name], &own.iter().collect::<Vec<_>>(), reach)
        };
        let mut strict: Vec<&Account> = Vec::new();
        for each in near.iter().flat_map(|trial| &trial.pair.own.allow).take_while(|_| !self.is_over()) {
            l.work().spend(1 + strict.len());
            let own = each.rule.accounts.iter().filter(|it| allowance(it).is_some());
            let new: Vec<_> = own.filter(|it| strict.iter().all(|known| known.index != it.index)).collect();
            strict.extend(new.into_iter().map(|account| &**account));
        }

        let check = |own: &Permit, theirs: Result<&Permit, &Denial>| {
            let (own, theirs) = (own.tally(), theirs.ok()?.tally());
            let (is_bound, is_free) = match demand {
                Demand::Approval => (theirs.holds().any(|it| it == name), own.holds().next().is_none()),
                _ => (
                    theirs.charges().iter().any(|it| it.account.name == *name),
                    own.charges().iter().all(|it| allowance(&it.account).is_none()),
                ),
            };
            let reason = format!(
                "The boundary allows it under {name}: {}. The candidate has no `{key}` as strict.",
                bound.provisos
            );
            (is_bound && is_free).then_some((ExcessKind::Condition, reason))
        };
        if near.iter().any(|trial| self.seek(trial, escapes(trial, &names(&strict), false), &check)) || self.is_over() {
            return;
        }

        let is_counted = matches!(demand, Demand::Rate | Demand::Total);
        let suffice = |own: &[&Account]| {
            near.iter().all(|trial| l.is_impossible(l.all([trial.premise, escapes(trial, &names(own), is_counted)])))
        };
        let sum = |own: &[&Account]| own.iter().filter_map(|it| allowance(it)).fold(0, u128::saturating_add);
        strict.retain(|own| match demand {
            Demand::After => self.waits_as_long(&own.provisos, &bound.provisos, all),
            Demand::Until => self.ends_as_soon(&own.provisos, &bound.provisos, all),
            _ => true,
        });
        // Counters that overlap need not be added up. The largest go first.
        strict.sort_by_key(|own| allowance(own));
        for index in (0..strict.len()).rev() {
            let others: Vec<_> = strict.iter().enumerate().filter(|(at, _)| *at != index).map(|(_, it)| *it).collect();
            if sum(&strict) > most && suffice(&others) {
                strict = others;
            }
        }
        let reason = match demand {
            _ if sum(&strict) > most => "the candidate's are each as strict, but add up to more",
            _ if suffice(&strict) => return,
            Demand::After | Demand::Until => {
                "the candidate's names rules that were not proved to cover the same requests"
            }
            _ => "the candidate's was not proved to count all that the boundary's does",
        };
        if !self.is_over() {
            self.doubt(None, format!("the `{key}` of the boundary's {name} may not be kept: {reason}"));
        }
    }

    /// The request falls under one of `bound`, and none of `own`. A plain rule counts a whole batch of calls as one.
    fn escapes(&self, trial: &Trial<'_>, bound: &[&RuleName], own: &[&RuleName], reach: Reach) -> Formula {
        let l = self.logic;
        let falls = |it: &Allowing<'_>| if reach == Reach::Held { it.holds } else { it.is_used };
        l.any(under(&trial.pair.bound, bound).map(|theirs| {
            let unit = claiming(theirs.rule).filter(|_| reach == Reach::Counted);
            let own = under(&trial.pair.own, own).filter(|it| unit.is_none() || claiming(it.rule) == unit);
            l.all([falls(theirs), !l.any(own.map(falls))])
        }))
    }

    /// Whatever success `own` waits for is one that `bound` takes too. The protocol says what a success is.
    fn waits_as_long(&self, own: &Provisos, bound: &Provisos, trials: &[Trial<'_>]) -> bool {
        let (l, [own, bound]) = (self.logic, [own, bound].map(|it| it.after.iter().collect::<Vec<_>>()));
        trials.iter().all(|trial| {
            let unmatched = under(&trial.pair.own, &own).map(|ours| {
                let theirs = under(&trial.pair.bound, &bound).filter(|it| it.rule.protocol() == ours.rule.protocol());
                l.all([succeeds(&trial.pair.own, ours), !l.any(theirs.map(|it| succeeds(&trial.pair.bound, it)))])
            });
            l.is_impossible(l.all([l.any(unmatched), trial.premise]))
        })
    }

    /// Whatever ends `bound` ends `own` too.
    fn ends_as_soon(&self, own: &Provisos, bound: &Provisos, trials: &[Trial<'_>]) -> bool {
        let (l, [own, bound]) = (self.logic, [own, bound].map(|it| it.until.iter().collect::<Vec<_>>()));
        trials
            .iter()
            .all(|trial| l.is_impossible(l.all([self.escapes(trial, &bound, &own, Reach::Used), trial.premise])))
    }
}
