//! GraphQL: one root field, with its arguments and what is selected under it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{ABSENT, MALFORMED, Picks};
use crate::{
    effect::Effect,
    protocol::{
        self, Protocol,
        graphql::{Kind, Selector, Tree, root_fields, spell_hash},
    },
    prove::{
        draft::{Draft, text_of},
        field::{Choice, Document, Field, Flag, Name},
        language::{Symbols, Term, Terms},
        logic::{Formula, Logic, NO, YES},
        rule::BodyKind,
        ruling::{Allowing, Mode},
        solve::Model,
    },
};

/// `__typename`, or a message that starts no operation. The kinds of operation come before it.
const UPKEEP: usize = 4;
const ARGUMENTS: Document = Document::Of(Protocol::Graphql);
const TYPENAME: &str = "/__typename";

fn option(kind: Kind) -> usize {
    1 + kind as usize
}

impl Logic {
    pub(super) fn picks_graphql(&self, selector: &Selector, effect: Effect) -> Picks {
        let kinds = if selector.kinds.is_empty() { &Kind::ALL[..] } else { &selector.kinds };
        let registered = selector.persisted.values().map(|text| {
            self.work().spend(20 * text.len());
            let is_root = |(kind, name): (Kind, String)| {
                self.all([self.call(Protocol::Graphql, [option(kind)]), self.named(Name::RootField, [name])])
            };
            self.all([self.named(Name::Query, [&**text]), self.any(root_fields(text).into_iter().map(is_root))])
        });
        let is_named = self.all([
            self.call(Protocol::Graphql, kinds.iter().copied().map(option)),
            self.names(Name::RootField, &selector.field, effect),
            if selector.persisted.is_empty() { YES } else { self.any(registered) },
        ]);
        let usage = self.all([is_named, self.conditions(ARGUMENTS, &selector.args, effect), !self.strays(selector)]);
        Picks {
            call: self.any([usage, if effect == Effect::Allow { self.call(Protocol::Graphql, [UPKEEP]) } else { NO }]),
            usage,
            flawed: self.all([is_named, self.lookalike(ARGUMENTS, &selector.args)]),
        }
    }

    /// Something is selected that `only` lacks, or that `without` has.
    fn strays(&self, selector: &Selector) -> Formula {
        let t = &self.terms;
        let unlisted = selector.only.iter().map(|(tree, _)| self.is(Field::Selection, t.not(t.leaves(tree))));
        let barred = selector.without.iter().map(|names| match t.names(names, Effect::Deny) {
            Some(names) => {
                let name = t.text_then(b"/", t.and([names, t.some(!Symbols::of("/"))]));
                let from_there = t.except(t.then(name, t.optional(t.text_then(b"/", Term::ANY))), t.text(TYPENAME));
                self.is(Field::Selection, t.then(Term::ANY, from_there))
            }
            None => self.opaque(format!("whether a selected field is {names}")),
        });
        self.any(unlisted.chain(barred))
    }

    /// The query is given by a hash that none of `rules` has the text for.
    pub(in crate::prove) fn is_unregistered(&self, rules: &[Allowing<'_>]) -> Formula {
        let registered = rules.iter().map(|each| {
            let texts = each.rule.selectors.iter().flat_map(|selector| match selector {
                protocol::Selector::Graphql(selector) => Some(selector.persisted.values()),
                _ => None,
            });
            self.all([self.named(Name::Query, texts.flatten().map(|text| &**text)), each.is_heard])
        });
        self.all([self.flag(Flag::ByHash), !self.any(registered)])
    }

    pub(super) fn graphql_laws(&self, mode: Mode) -> Formula {
        let is_absent = self.call(Protocol::Graphql, [ABSENT]);
        let bodies: &[_] = if mode == Mode::Message { &[BodyKind::Json] } else { &[BodyKind::Empty, BodyKind::Json] };
        self.all([
            self.call(Protocol::Graphql, (ABSENT..=UPKEEP).chain([MALFORMED])),
            self.implies(is_absent, self.all([self.body_is(&[BodyKind::Empty]), !self.flag(Flag::ByHash)])),
            self.any([self.call(Protocol::Graphql, [MALFORMED]), self.body_is(bodies)]),
        ])
    }
}

impl Terms {
    /// The ways to the leaves that `tree` lists.
    fn leaves(&self, tree: &Tree) -> Term {
        if tree.anything {
            return Term::ANY;
        }
        let any_leaf = if tree.any_leaf { self.text_then(b"/", self.some(!Symbols::of("/"))) } else { Term::NONE };
        let listed = tree.fields.iter().map(|(name, under)| {
            let deeper = self.and([self.leaves(under), self.text_then(b"/", Term::ANY)]);
            self.text_then(format!("/{name}").as_bytes(), self.optional(deeper))
        });
        self.or(listed.chain([any_leaf, self.text(TYPENAME)]))
    }
}

pub(super) fn drafts(model: &Model<'_>, base: &Draft) -> Vec<Draft> {
    let chosen = model.option(Choice::Call(Protocol::Graphql));
    let query = match (model.name(Name::Query), Kind::ALL.into_iter().find(|&kind| option(kind) == chosen)) {
        (persisted, _) if !persisted.is_empty() => persisted,
        (_, None) => "{ __typename }".into(),
        (_, Some(kind)) => {
            let arguments = match model.document(ARGUMENTS) {
                Some(Value::Object(arguments)) if !arguments.is_empty() => format!("({})", members(&arguments)),
                _ => String::new(),
            };
            let leaves: Vec<_> = model.values(&Field::Selection).iter().map(|way| text_of(way)).collect();
            let selection = selection(leaves.iter().map(|way| way.trim_start_matches('/')));
            format!("{} {{ {}{arguments}{selection} }}", kind.word(), model.name(Name::RootField))
        }
    };
    let (key, value) = match model.has(Flag::ByHash) {
        true => ("documentId", format!("sha256:{}", spell_hash(&Sha256::digest(&query)))),
        false => ("query", query),
    };
    if base.mode == Mode::Message {
        return vec![base.clone().json(json!({"type": "subscribe", "id": "1", "payload": {key: value}}))];
    }
    // A POST is the easiest to read, where it shows the same.
    let in_body = base.clone().json(json!({key: value}));
    vec![Draft { method: "POST".into(), ..in_body.clone() }, in_body, base.clone().parameter(key, &value)]
}

fn selection<'a>(leaves: impl Iterator<Item = &'a str>) -> String {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for way in leaves {
        let (name, rest) = way.split_once('/').map_or((way, None), |(name, rest)| (name, Some(rest)));
        fields.entry((name, rest.is_some())).or_default().extend(rest);
    }
    let each: String =
        fields.into_iter().map(|((name, _), under)| format!(" {name}{}", selection(under.into_iter()))).collect();
    if each.is_empty() { each } else { format!(" {{{each} }}") }
}

fn members(object: &serde_json::Map<String, Value>) -> String {
    object.iter().map(|(name, value)| format!("{name}: {}", literal(value))).collect::<Vec<_>>().join(", ")
}

fn literal(value: &Value) -> String {
    match value {
        Value::Object(object) => format!("{{{}}}", members(object)),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        scalar => scalar.to_string(),
    }
}
