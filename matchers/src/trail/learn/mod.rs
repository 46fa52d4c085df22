//! The smallest readable rules that allow what a log says was done.
//!
//! The log's text is the sandbox's choice. It reaches a rule only as an escaped literal, and each action's rule is compiled
//! and tried by itself before it is merged with others. What fails is left out, and said so.

mod paths;
mod sketch;
mod text;
mod wish;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    sketch::{Kind, Learned, Sketch, Wish},
    wish::Context,
};
use super::{Activity, MAX_WORD, Times, counted};
use crate::{
    Endpoint, Grant, Handling,
    document::Yaml,
    grant::{Doubt, MAX_ACTIONS_LISTED, Recalled},
    inert,
    protocol::{Deed, Protocol},
    seen::{Exchange, Form, Passage, Past, Seen},
};

/// More than anyone reads on a terminal.
const MAX_REMARKS: usize = 50;
const TOO_LARGE: &str = "the rules do not fit in one grant. Start from presets, and extend that with --grant";
const NEAR_A_FINDING: &str = "Another request to this host raised a finding, and was left out.";

/// What a log teaches, beyond what a grant already allows.
pub struct Lesson {
    passed: Vec<Learned>,
    /// For requests that were refused for want of a rule.
    denied: Vec<Learned>,
    /// What, why, and how often. All its text is inert.
    left_out: BTreeMap<(String, String), u64>,
    /// The base grant and the rules so far.
    known: Grant,
    /// What passed before, under a rule that tests more than the log holds.
    assumed: u64,
    caveats: Vec<String>,
}

/// One action that needs a rule.
struct Step {
    seen: Seen,
    times: Times,
    note: Option<String>,
}

impl Lesson {
    /// `base` is the grant to extend, or the default one. Without `from_denials`, only what passed is learned.
    pub fn of(activity: &Activity, base: &Grant, from_denials: bool) -> Self {
        let (passed, denied, left_out) = Default::default();
        let mut lesson = Self { passed, denied, left_out, known: base.clone(), assumed: 0, caveats: caveats(activity) };
        let alarming = activity.distinct.keys().filter(|seen| seen.raised_finding);
        let alarming: BTreeSet<_> = alarming.map(|seen| (&seen.to, &seen.passage)).collect();
        let mut usable = Vec::new();
        for (seen, times) in &activity.distinct {
            match &seen.result {
                _ if alarming.contains(&(&seen.to, &seen.passage)) => lesson.leave(seen, times, "it raised a finding"),
                Past::Denied(code) if !(from_denials && seen.result.lacked_a_rule()) => {
                    lesson.leave(seen, times, format!("it was refused with {}", inert(code.as_bytes(), MAX_WORD)));
                }
                _ => usable.push((seen, times)),
            }
        }
        let (denied, passed) = actions(&usable).into_iter().partition(|(seen, _)| seen.result.lacked_a_rule());
        let (mut kept, more);
        (lesson.passed, kept) = lesson.study(passed);
        (lesson.denied, more) = lesson.study(denied);
        kept.extend(more);
        kept.iter().for_each(|(step, is_upkeep)| lesson.confirm(step, *is_upkeep));

        let hosts: BTreeSet<_> = alarming.iter().map(|(to, _)| &to.host).collect();
        for learned in lesson.passed.iter_mut().chain(&mut lesson.denied) {
            learned.tally.notes.extend(hosts.contains(&learned.to.host).then(|| NEAR_A_FINDING.into()));
        }
        lesson.name_denied(base);
        lesson
    }

    /// The rules for those of `actions` that lack one, and the actions that they are for, each with whether it is only
    /// upkeep for the others.
    fn study(&mut self, actions: Vec<(Seen, Times)>) -> (Vec<Learned>, Vec<(Step, bool)>) {
        let steps: Vec<_> = actions.into_iter().filter_map(|(seen, times)| self.step(seen, times)).collect();
        let context = Context::of(&steps);
        let wishes: Vec<_> = steps.iter().map(|step| context.wish(step)).collect();
        let mut wanted = Vec::new();
        for (step, wish) in steps.into_iter().zip(wishes) {
            match wish {
                Ok(wish) => wanted.push((step, wish)),
                Err(why) => self.leave(&step.seen, &step.times, why),
            }
        }
        // A protocol's rule keeps its place from plain ones, and an inspected port has no tunnel.
        let rank = |kind: &Kind| match kind {
            Kind::Call(..) => 0,
            Kind::Plain(_) => 1,
            Kind::Tunnel(_) => 2,
        };
        let (mut rules, mut kept) = (Vec::new(), Vec::new());
        for round in 0..3 {
            let (mut sketch, mut taken) = (Sketch::default(), Vec::new());
            let own: Vec<_> = wanted.extract_if(.., |(_, wish)| rank(&wish.kind) == round).collect();
            for (step, wish) in own {
                match self.obstacle(&step.seen, &wish) {
                    Some(why) => self.leave(&step.seen, &step.times, why),
                    None => {
                        taken.push((step, matches!(wish.kind, Kind::Call(.., None))));
                        sketch.add(wish);
                    }
                }
            }
            let is_handshake = |seen: &Seen| seen.exchange().is_some_and(|it| it.form == Form::Handshake);
            let handshakes =
                wanted.extract_if(.., |(step, wish)| is_handshake(&step.seen) && sketch.add_handshake(wish));
            taken.extend(handshakes.map(|(step, _)| (step, true)));
            let learned = sketch.finish();
            let Some(grant) = compile(&learned) else {
                taken.iter().for_each(|(step, _)| self.leave(&step.seen, &step.times, TOO_LARGE));
                continue;
            };
            self.known = self.known.with_rules_of(&grant);
            rules.extend(learned);
            kept.extend(taken);
        }
        rules.sort_by(|a, b| a.to.cmp(&b.to));
        (rules, kept)
    }

    /// `None` if it needs no rule, or must get none.
    fn step(&mut self, seen: Seen, times: Times) -> Option<Step> {
        let note = match (self.known.recall(&seen), &seen.result) {
            (Recalled::Allowed { .. }, _) => return None,
            (Recalled::Forbidden(rule), _) => {
                self.leave(&seen, &times, format!("the rule {rule} denies it"));
                return None;
            }
            (Recalled::Unknown(Doubt::Untold(..)), Past::Allowed) => {
                self.assumed += times.count;
                return None;
            }
            // That test is the likely reason for the denial, and a new rule would lift it altogether.
            (Recalled::Unknown(doubt @ Doubt::Untold(..)), Past::Denied(_)) => {
                self.leave(&seen, &times, format!("{doubt}. Widen that rule by hand"));
                return None;
            }
            (Recalled::Unknown(Doubt::Untold(rule, what)), Past::Observed) => {
                Some(format!("This is wider than the rule {rule}, which tests {what}."))
            }
            _ => None,
        };
        // A rule for the call as it was would leave that argument open to any owner or repository.
        if let Some(rule) = self.known.missing_an_argument(&seen) {
            let why = format!("it lacked an argument that the rule {rule} tests. Widen that rule by hand");
            self.leave(&seen, &times, why);
            return None;
        }
        Some(Step { seen, times, note })
    }

    fn obstacle(&self, seen: &Seen, wish: &Wish) -> Option<String> {
        match (&wish.kind, self.known.handling(&seen.to)) {
            (Kind::Tunnel(kind), _) => {
                (!self.known.admits_tunnel(&seen.to, *kind)).then(|| "other rules must see inside that port".into())
            }
            (_, Handling::Tunnel(_)) => Some("the grant has a tunnel to that port".into()),
            (Kind::Plain(_), _) => {
                (!self.known.claimants(seen).is_empty()).then(|| "its path is a protocol's, and it is no call".into())
            }
            (Kind::Call(..), _) => {
                let rule = self.known.displaced_by_rules_of(&compile(&wish.claim())?)?;
                Some(format!(
                    "its rule would claim requests of the rule {rule}, and so lift its conditions. Add it by hand"
                ))
            }
        }
    }

    /// Merging loses nothing, but another protocol may have claimed the place since, and upkeep needs a real call.
    fn confirm(&mut self, Step { seen, times, .. }: &Step, is_upkeep: bool) {
        let own = seen.exchange().and_then(|exchange| exchange.deeds.first()).map(|deed| deed.protocol);
        let is_refused = || !matches!(self.known.recall(seen), Recalled::Allowed { .. } | Recalled::Unknown(_));
        let why = match own {
            _ if !is_upkeep && self.known.claimants(seen).iter().any(|&other| Some(other) != own) => {
                "its path is another protocol's"
            }
            _ if !is_upkeep || !is_refused() => return,
            Some(Protocol::Git) => "the log names no ref that it was for. Record the job with --observe",
            _ => "no rule could be written for it beside the others",
        };
        self.leave(seen, times, why);
    }

    fn leave(&mut self, seen: &Seen, times: &Times, why: impl Into<String>) {
        *self.left_out.entry((why.into(), seen.to_string())).or_default() += times.count;
    }

    /// The id marks the rule in JSON too, and in the record of each later use.
    fn name_denied(&mut self, base: &Grant) {
        let ids = (1..).map(|number| format!("was-denied-{number}")).filter(|id| !base.has_rule(id));
        for (learned, id) in self.denied.iter_mut().zip(ids) {
            if let Yaml::Map(entries) = &mut learned.rule {
                entries.insert(0, ("id".into(), id.into()));
            }
        }
    }

    /// Whether it has no rule.
    pub fn is_empty(&self) -> bool {
        self.passed.is_empty() && self.denied.is_empty()
    }

    /// What its reader should know, for a terminal. All of it is inert.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = self.caveats.clone();
        for ((why, what), &count) in self.left_out.iter().take(MAX_REMARKS) {
            let times = if count > 1 { format!(", {count} times") } else { String::new() };
            remarks.push(format!("left out: {what}{times}\n    {why}"));
        }
        let more = self.left_out.len().saturating_sub(MAX_REMARKS);
        remarks.extend((more > 0).then(|| format!("left out: {more} more")));
        remarks.extend((self.assumed > 0).then(|| {
            let count = counted(self.assumed, "request");
            format!("{count} passed before, and met rules that test more than the log holds. They got no new rule")
        }));
        remarks.extend((!self.denied.is_empty()).then(|| {
            let count = counted(self.denied.len() as u64, "rule");
            format!("{count} came from denied requests. Review each whose id starts with was-denied")
        }));
        remarks
    }
}

fn caveats(activity: &Activity) -> Vec<String> {
    let is_cut = |seen: &Seen| seen.exchange().is_some_and(|it| it.deeds.len() >= MAX_ACTIONS_LISTED);
    let cut = activity.distinct.keys().any(is_cut).then(|| "a batch is listed only up to its 64th call".into());
    let gaps = activity.gaps.iter().cloned().chain(cut).map(|gap| format!("the log is incomplete: {gap}"));
    let mixed = format!("the log is of {} sandboxes. To learn from one, give --sandbox", activity.sandboxes);
    gaps.chain((activity.sandboxes > 1).then_some(mixed)).collect()
}

/// Each action by itself, since a grant judges them one by one.
fn actions(records: &[(&Seen, &Times)]) -> BTreeMap<Seen, Times> {
    let exchanges = || records.iter().filter_map(|(seen, _)| Some((&seen.to, seen.exchange()?)));
    let is_mcp = |deed: &Deed| deed.protocol == Protocol::Mcp && deed.kind != "session";
    let mcp = exchanges().filter(|(_, it)| it.deeds.iter().any(is_mcp));
    let mcp_paths: BTreeSet<_> = mcp.map(|(to, it)| (to, &it.path)).collect();
    let mcp_hosts: BTreeSet<_> = mcp_paths.iter().map(|(to, _)| *to).collect();
    let unread = exchanges().filter(|(_, it)| it.form == Form::Message && it.deeds.is_empty());
    let unread: BTreeSet<_> = unread.map(|(to, it)| (to, &it.path)).collect();
    // Other streams look like MCP's, other sockets have a `ping` too, and an MCP server may have methods of its own.
    let reread = |to: &Endpoint, exchange: &Exchange, deed: &Deed| match (deed.protocol, &*deed.kind) {
        (Protocol::Mcp, "session") if exchange.path.ends_with("/sse") && !mcp_hosts.contains(to) => None,
        (Protocol::Graphql, "message") if unread.contains(&(to, &exchange.path)) => None,
        (Protocol::JsonRpc, _) if mcp_paths.contains(&(to, &exchange.path)) => {
            Some(Deed { protocol: Protocol::Mcp, args: None, ..deed.clone() })
        }
        _ => Some(deed.clone()),
    };
    let mut all = BTreeMap::<Seen, Times>::new();
    for &(seen, times) in records {
        let mut add = |passage| {
            all.entry(Seen { passage, ..seen.clone() })
                .and_modify(|all| all.add(times))
                .or_insert_with(|| times.clone());
        };
        let Passage::Http(exchange) = &seen.passage else {
            add(seen.passage.clone());
            continue;
        };
        let with = |deed: Option<Deed>| Passage::Http(Exchange { deeds: Vec::from_iter(deed), ..exchange.clone() });
        if exchange.deeds.is_empty() {
            add(with(exchange.head(&seen.to).ok().and_then(|head| Deed::guess(&head.request()))));
        }
        for deed in &exchange.deeds {
            add(with(reread(&seen.to, exchange, deed)));
        }
    }
    all
}

fn compile(rules: &[Learned]) -> Option<Grant> {
    let text = Yaml::map().with("allow", Yaml::list(rules.iter().map(|learned| learned.rule.clone()))).to_string();
    Grant::parse("learned", text.as_bytes()).ok()
}
