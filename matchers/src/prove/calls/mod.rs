//! The calls inside a request. Each protocol has the same three parts:
//!
//! - what a selector picks, as a formula;
//! - laws: what a call implies about the rest of its request. A missing law can cost a proof, and a false one would
//!   make a false proof;
//! - requests that might make the call which a model describes.

mod aws;
mod git;
mod graphql;
mod grpc;
mod mcp;

pub(super) use aws::KEY_TAGS;
use serde_json::{Value, json};

use super::{
    draft::Draft,
    field::{Choice, Document, Name},
    logic::{Formula, Logic, NO, YES},
    rule::BodyKind,
    ruling::Mode,
    solve::Model,
};
use crate::{
    Facts, Host,
    effect::Effect,
    protocol::{Protocol, Selector},
};

/// The options that every protocol has: the request makes no call of it, or it cannot be read.
pub(super) const ABSENT: usize = 0;
pub(super) const MALFORMED: usize = 127;
/// JSON-RPC's only other one.
const RPC_CALL: usize = 1;

/// What a rule's selectors say of the call.
#[derive(Clone, Copy)]
pub(super) struct Picks {
    pub(super) call: Formula,
    /// It counts as a use of the rule, which upkeep does not.
    pub(super) usage: Formula,
    /// Its arguments cannot be tested as they are.
    pub(super) flawed: Formula,
}

impl Logic {
    pub(super) fn picks(&self, selectors: &[Selector], effect: Effect) -> Picks {
        if selectors.is_empty() {
            return Picks { call: YES, usage: YES, flawed: NO };
        }
        let plain = |call| Picks { call, usage: call, flawed: NO };
        let each: Vec<_> = selectors
            .iter()
            .map(|selector| match selector {
                Selector::Aws(selector) => plain(self.picks_aws(selector)),
                Selector::Git(selector) => self.picks_git(selector, effect),
                Selector::Graphql(selector) => self.picks_graphql(selector, effect),
                Selector::Grpc(selector) => {
                    let call = self.picks_grpc(selector, effect);
                    Picks { call, usage: self.any([call, self.picks_grpc(selector, Effect::Deny)]), flawed: NO }
                }
                Selector::JsonRpc(selector) => {
                    let is_call = self.call(Protocol::JsonRpc, [RPC_CALL]);
                    let is_named = self.all([is_call, self.names(Name::RpcMethod, &selector.method, effect)]);
                    let params = Document::Of(Protocol::JsonRpc);
                    let flawed = self.all([is_named, self.lookalike(params, &selector.params)]);
                    Picks { flawed, ..plain(self.all([is_named, self.conditions(params, &selector.params, effect)])) }
                }
                Selector::Mcp(selector) => self.picks_mcp(selector, effect),
            })
            .collect();
        let any = |part: fn(&Picks) -> Formula| self.any(each.iter().map(part));
        Picks { call: any(|it| it.call), usage: any(|it| it.usage), flawed: any(|it| it.flawed) }
    }

    fn call(&self, protocol: Protocol, options: impl IntoIterator<Item = usize>) -> Formula {
        self.chosen(Choice::Call(protocol), options)
    }

    /// Follows `Protocol::is_sent_by` and `Rule::takes_odd_call` for GraphQL, and for JSON-RPC, whose calls always have a body.
    pub(super) fn is_sent_acceptably(&self, names_methods: bool) -> Formula {
        let is_empty = self.body_is(&[BodyKind::Empty]);
        let (posted, fetched) = (self.method(["POST"]), self.method(["GET", "HEAD"]));
        let usual = self.any([self.all([!is_empty, posted]), self.all([is_empty, fetched])]);
        if names_methods { self.any([usual, self.all([!posted, !fetched])]) } else { usual }
    }

    /// What holds of every request of this kind.
    pub(super) fn mode_laws(&self, mode: Mode) -> Formula {
        match mode {
            Mode::Request | Mode::Tunnel => YES,
            Mode::Handshake => self.all([self.method(["GET"]), self.body_is(&[BodyKind::Empty])]),
            Mode::Message => self.all([self.method(["GET"]), !self.body_is(&[BodyKind::Form])]),
        }
    }

    pub(super) fn laws(&self, protocol: Protocol, mode: Mode) -> Formula {
        match protocol {
            Protocol::Aws => self.aws_laws(),
            Protocol::Git if mode == Mode::Message => self.call(protocol, [ABSENT]),
            Protocol::Git => self.git_laws(),
            Protocol::Graphql => self.graphql_laws(mode),
            Protocol::Grpc => self.grpc_laws(),
            Protocol::JsonRpc => self.all([
                self.call(protocol, [ABSENT, RPC_CALL, MALFORMED]),
                self.implies(self.call(protocol, [ABSENT]), self.body_is(&[BodyKind::Empty])),
                self.implies(self.call(protocol, [RPC_CALL]), self.body_is(&[BodyKind::Json])),
            ]),
            Protocol::Mcp => self.mcp_laws(mode),
        }
    }
}

/// Requests that might be the one of `model`. `base` has all but its call.
pub(super) fn drafts(model: &Model<'_>, base: &Draft, facts: &dyn Fn(&Host) -> Facts) -> Vec<Draft> {
    let option = |protocol| model.option(Choice::Call(protocol));
    let protocols = [Protocol::Git, Protocol::Aws, Protocol::Mcp, Protocol::Graphql, Protocol::JsonRpc, Protocol::Grpc];
    let mut drafts = Vec::new();
    for protocol in protocols.into_iter().filter(|&it| !matches!(option(it), ABSENT | MALFORMED)) {
        drafts.extend(match protocol {
            Protocol::Aws => aws::drafts(model, base, facts),
            Protocol::Git => git::drafts(model, base),
            Protocol::Graphql => graphql::drafts(model, base),
            Protocol::Grpc => {
                ["application/grpc", "application/grpc+json"].map(|it| base.clone().header("content-type", it)).into()
            }
            Protocol::JsonRpc => {
                let params = model.document(Document::Of(protocol));
                vec![base.clone().json(rpc(&model.name(Name::RpcMethod), params))]
            }
            Protocol::Mcp => mcp::drafts(model, base),
        });
    }
    drafts.push(base.clone());
    if protocols.into_iter().any(|protocol| option(protocol) == MALFORMED) {
        let spoilt: Vec<_> = drafts.iter().flat_map(spoil).collect();
        drafts.extend(spoilt);
    }
    drafts
}

/// Each is a fault to some protocol.
fn spoil(draft: &Draft) -> [Draft; 7] {
    let copy = || draft.clone();
    [
        copy().text("text/plain", "x"),
        copy().parameter("method", "x").parameter("id", "x"),
        copy().header("mcp-name", "x"),
        copy().header("authorization", "AWS x"),
        copy().header("content-type", "application/grpc").escaped(),
        copy().header("content-type", "application/grpc+json").escaped(),
        copy().json(json!({"jsonrpc": "2.0", "id": 1, "result": {}})),
    ]
}

fn rpc(method: &str, params: Option<Value>) -> Value {
    match params {
        Some(params) => json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        None => json!({"jsonrpc": "2.0", "id": 1, "method": method}),
    }
}
