//! The protocols that rules can see into. This file is the only one that lists them.
//!
//! Each module has the same parts:
//!
//! - `parse` turns a request into the calls that it makes, and says how to word its denial. A request that cannot be
//!   of the protocol at all makes none. One that might be, and is unclear, is refused.
//! - `Call::label` names a call for people: what sort it is, and which. It holds no argument's value.
//! - `Selector` is the protocol's key in a rule. `matches` says whether it picks a call, and `is_near` whether it is
//!   worth a hint. Its `Display` goes into the grant's fingerprint, so different selectors never read alike.
//! - `Selector::recalls` and `pick` do without the request: see `recorded`.

pub(crate) mod aws;
pub(crate) mod git;
pub(crate) mod graphql;
pub(crate) mod grpc;
mod input;
pub(crate) mod jsonrpc;
pub(crate) mod mcp;
mod recognise;
mod recorded;
mod segments;
mod voice;

use std::fmt;

pub use aws::AwsTarget;
pub(crate) use git::pushed_ids;
use http::Method;
pub use input::{Body, Extent};
pub(crate) use input::{FORM, Input, Stop};
pub(crate) use recognise::recognise;
pub(crate) use recorded::{Deed, Pick, Picked};
use serde_json::Value;
pub(crate) use voice::Notice;
pub use voice::Voice;
use voice::{Wording, response};

use crate::{
    Denial, Request,
    document::{Node, Problem},
    effect::Effect,
    value::{RegexBudget, Trial},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Protocol {
    Aws,
    Git,
    Graphql,
    Grpc,
    JsonRpc,
    Mcp,
}

#[derive(Debug, Clone)]
pub(crate) enum Selector {
    Aws(aws::Selector),
    Git(git::Selector),
    Graphql(graphql::Selector),
    Grpc(grpc::Selector),
    JsonRpc(jsonrpc::Selector),
    Mcp(mcp::Selector),
}

/// One action inside a request.
pub(crate) enum Call<'a> {
    Aws(aws::Call),
    Git(git::Call<'a>),
    Graphql(graphql::Call),
    Grpc(grpc::Call<'a>),
    JsonRpc(jsonrpc::Call<'a>),
    Mcp(mcp::Call<'a>),
}

/// What an allow rule keeps from plain rules.
pub(crate) enum Claim {
    Nothing,
    /// The rule's paths, or with none the whole host.
    Paths,
    /// The requests on its host that this picks.
    Requests(fn(&Request<'_>) -> bool),
}

impl Protocol {
    pub(crate) const ALL: [Self; 6] = [Self::Aws, Self::Git, Self::Graphql, Self::Grpc, Self::JsonRpc, Self::Mcp];

    /// Its key in a rule, and its name in the audit log.
    pub(crate) const fn key(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Git => "git",
            Self::Graphql => "graphql",
            Self::Grpc => "grpc",
            Self::JsonRpc => "jsonrpc",
            Self::Mcp => "mcp",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Git => "git",
            Self::Graphql => "GraphQL",
            Self::Grpc => "gRPC",
            Self::JsonRpc => "JSON-RPC",
            Self::Mcp => "MCP",
        }
    }

    pub(crate) fn claim(self) -> Claim {
        match self {
            Self::Git => Claim::Requests(git::is_claimed),
            Self::Grpc => Claim::Nothing,
            Self::Aws | Self::Graphql | Self::JsonRpc | Self::Mcp => Claim::Paths,
        }
    }

    /// Whether an allow rule can judge its WebSocket messages.
    pub(crate) fn has_messages(self) -> bool {
        matches!(self, Self::Graphql | Self::JsonRpc)
    }

    /// Whether its clients send calls by this method, with or without a body. The other protocols' parsers see to that.
    pub(crate) fn is_sent_by(self, method: &Method, has_body: bool) -> bool {
        match self {
            Self::Graphql if !has_body => method == Method::GET || method == Method::HEAD,
            Self::Graphql | Self::JsonRpc => method == Method::POST,
            Self::Aws | Self::Git | Self::Grpc | Self::Mcp => true,
        }
    }

    pub(crate) fn read(self, node: &Node, effect: Effect, budget: &mut RegexBudget) -> Result<Selector, Problem> {
        Ok(match self {
            Self::Aws => Selector::Aws(aws::Selector::read(node, effect, budget)?),
            Self::Git => Selector::Git(git::Selector::read(node, effect, budget)?),
            Self::Graphql => Selector::Graphql(graphql::Selector::read(node, effect, budget)?),
            Self::Grpc => Selector::Grpc(grpc::Selector::read(node, effect, budget)?),
            Self::JsonRpc => Selector::JsonRpc(jsonrpc::Selector::read(node, effect, budget)?),
            Self::Mcp => Selector::Mcp(mcp::Selector::read(node, effect, budget)?),
        })
    }

    /// A description for editors, and the JSON Schema of one selector.
    pub(crate) fn schema(self) -> (&'static str, Value) {
        match self {
            Self::Aws => ("AWS calls, by service, region, action, bucket and key.", aws::Selector::schema()),
            Self::Git => ("Fetches and pushes, by repository and ref.", git::Selector::schema()),
            Self::Graphql => ("GraphQL root fields and their arguments.", graphql::Selector::schema()),
            Self::Grpc => ("gRPC calls, by service and method.", grpc::Selector::schema()),
            Self::JsonRpc => ("JSON-RPC methods and their parameters.", jsonrpc::Selector::schema()),
            Self::Mcp => ("MCP tools, resources, prompts and methods.", mcp::Selector::schema()),
        }
    }

    /// `selectors` are those of the rules whose other keys hold for the request.
    pub(crate) fn parse<'a>(
        self,
        input: &'a Input<'_>,
        selectors: impl Iterator<Item = &'a Selector>,
    ) -> Result<Vec<Call<'a>>, Stop> {
        Ok(match self {
            Self::Aws => {
                let own = selectors.filter_map(|each| if let Selector::Aws(own) = each { Some(own) } else { None });
                aws::parse(input, own)?.into_iter().map(Call::Aws).collect()
            }
            Self::Git => git::parse(input)?.into_iter().map(Call::Git).collect(),
            Self::Graphql => {
                let own = selectors.filter_map(|each| if let Selector::Graphql(own) = each { Some(own) } else { None });
                graphql::parse(input, own)?.into_iter().map(Call::Graphql).collect()
            }
            Self::Grpc => grpc::parse(input)?.into_iter().map(Call::Grpc).collect(),
            Self::JsonRpc => jsonrpc::parse(input)?.into_iter().map(Call::JsonRpc).collect(),
            Self::Mcp => mcp::parse(input)?.into_iter().map(Call::Mcp).collect(),
        })
    }
}

impl Selector {
    pub(crate) fn protocol(&self) -> Protocol {
        match self {
            Self::Aws(_) => Protocol::Aws,
            Self::Git(_) => Protocol::Git,
            Self::Graphql(_) => Protocol::Graphql,
            Self::Grpc(_) => Protocol::Grpc,
            Self::JsonRpc(_) => Protocol::JsonRpc,
            Self::Mcp(_) => Protocol::Mcp,
        }
    }

    pub(crate) fn matches(&self, call: &Call<'_>, trial: &Trial<'_>) -> Result<bool, Denial> {
        match (self, call) {
            (Self::Aws(selector), Call::Aws(call)) => Ok(selector.matches(call)),
            (Self::Git(selector), Call::Git(call)) => Ok(selector.matches(call, trial)),
            (Self::Graphql(selector), Call::Graphql(call)) => selector.matches(call, trial),
            (Self::Grpc(selector), Call::Grpc(call)) => Ok(selector.matches(call, trial)),
            (Self::JsonRpc(selector), Call::JsonRpc(call)) => selector.matches(call, trial),
            (Self::Mcp(selector), Call::Mcp(call)) => selector.matches(call, trial),
            _ => Ok(false),
        }
    }

    pub(crate) fn is_near(&self, call: &Call<'_>) -> bool {
        match (self, call) {
            (Self::Aws(selector), Call::Aws(call)) => selector.is_near(call),
            (Self::Git(selector), Call::Git(call)) => selector.is_near(call),
            (Self::Graphql(selector), Call::Graphql(call)) => selector.is_near(call),
            (Self::Grpc(selector), Call::Grpc(call)) => selector.is_near(call),
            (Self::JsonRpc(selector), Call::JsonRpc(call)) => selector.is_near(call),
            (Self::Mcp(selector), Call::Mcp(call)) => selector.is_near(call),
            _ => false,
        }
    }
}

/// As in `the MCP tool "search"`.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(selector) => selector.fmt(f),
            Self::Git(selector) => selector.fmt(f),
            Self::Graphql(selector) => selector.fmt(f),
            Self::Grpc(selector) => selector.fmt(f),
            Self::JsonRpc(selector) => selector.fmt(f),
            Self::Mcp(selector) => selector.fmt(f),
        }
    }
}

impl Call<'_> {
    pub(crate) fn protocol(&self) -> Protocol {
        match self {
            Self::Aws(_) => Protocol::Aws,
            Self::Git(_) => Protocol::Git,
            Self::Graphql(_) => Protocol::Graphql,
            Self::Grpc(_) => Protocol::Grpc,
            Self::JsonRpc(_) => Protocol::JsonRpc,
            Self::Mcp(_) => Protocol::Mcp,
        }
    }

    /// Whether the request surely makes this call, and does not only resemble one that does.
    pub(crate) fn is_certain(&self) -> bool {
        if let Self::Grpc(call) = self { call.is_certain() } else { true }
    }

    /// Whether every rule of its protocol allows it, as a step towards the calls that the rule is about.
    pub(crate) fn is_upkeep(&self) -> bool {
        match self {
            Self::Git(call) => call.is_upkeep(),
            Self::Graphql(call) => call.is_upkeep(),
            Self::Mcp(call) => call.is_upkeep(),
            Self::Aws(_) | Self::Grpc(_) | Self::JsonRpc(_) => false,
        }
    }

    pub(crate) fn changes_a_ref(&self) -> bool {
        matches!(self, Self::Git(call) if call.changes_a_ref())
    }

    /// Writes as much as `out` takes of what its label leaves out.
    pub(crate) fn write_arguments(&self, out: &mut impl std::io::Write) {
        let json = match self {
            Self::Git(call) => return drop(out.write(call.option().unwrap_or_default().as_bytes())),
            Self::Graphql(call) => call.given(),
            Self::JsonRpc(call) => call.given(),
            Self::Mcp(call) => call.given(),
            Self::Aws(_) | Self::Grpc(_) => None,
        };
        json.map(|json| serde_json::to_writer_pretty(out, json));
    }

    pub(crate) fn label(&self) -> (&'static str, std::borrow::Cow<'_, str>) {
        match self {
            Self::Aws(call) => call.label(),
            Self::Git(call) => call.label(),
            Self::Graphql(call) => call.label(),
            Self::Grpc(call) => call.label(),
            Self::JsonRpc(call) => call.label(),
            Self::Mcp(call) => call.label(),
        }
    }
}
