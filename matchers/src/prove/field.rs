//! The parts of a request that rules test, each of which takes its values apart from the others.
//!
//! That admits requests which cannot be, and so can cost a proof, but never makes a false one.

use std::{fmt, rc::Rc};

use super::{
    language::{BARE_PLUS, BARE_SEMICOLON, END, INNER_SLASH, Symbol, Symbols, Term, Terms},
    lens::{EXACT_KEY, NESTED_KEY, SIMILAR_KEY, STRING},
};
use crate::{
    json::{JsonPath, Step},
    protocol::Protocol,
};

/// The first symbol of a JSON value, beside [`STRING`]. The plainest is that of a missing one.
pub(super) const MISSING: u8 = b'x';
pub(super) const NUMBER: u8 = b'n';
pub(super) const TRUE: u8 = b't';
pub(super) const FALSE: u8 = b'f';
pub(super) const NULL: u8 = b'Z';
/// An array, an object, or a number too large to compare.
pub(super) const OTHER: u8 = b'C';
pub(super) const BLOCKED: u8 = b'B';
pub(super) const UNCLEAR: u8 = b'U';

/// The symbol of a choice's first option. From here on all are equally plain, so the earliest that fits is taken.
const FIRST_OPTION: u8 = 128;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Field {
    /// A name, or `#4` or `#6` and an address's bits.
    Host,
    /// As in `https:443`.
    Origin,
    Method,
    /// Decoded, apart from [`INNER_SLASH`].
    Path,
    Query(Rc<str>),
    Header(Rc<str>),
    Form(Rc<str>),
    /// What a JSON path leads to.
    Json(Document, Rc<JsonPath>),
    /// A name in the call that the request makes.
    Name(Name),
    /// Under a GraphQL root field, the way to each leaf, with a slash before each name.
    Selection,
    /// The readings of an S3 key, each after a symbol that says if it is a prefix.
    Key,
    /// One of several options, by its number.
    Choice(Choice),
    /// Yes or no.
    Flag(Flag),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Document {
    Body,
    /// The arguments or parameters of a call.
    Of(Protocol),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Name {
    AwsService,
    AwsRegion,
    AwsAction,
    /// Empty if there is none.
    Bucket,
    /// The bucket that a copy writes to, where the call reads its source in another.
    Destination,
    Repository,
    Ref,
    PushOption,
    RootField,
    /// The whole query if some rule has it as a persisted one, or else empty.
    Query,
    RpcMethod,
    McpMethod,
    /// Of a tool or a prompt.
    ToolOrPrompt,
    Uri,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Choice {
    Body,
    /// What the request is to a protocol.
    Call(Protocol),
    /// Which objects an S3 call is about.
    Keys,
    /// The first entry that the path has in the list of operations that return credentials.
    Issuer,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Flag {
    HasQuery,
    /// A copy's source is not in its destination's bucket.
    OtherBucket,
    /// A GraphQL query is given by its hash alone.
    ByHash,
    /// The object in which this path takes its last step has a key that resembles the wanted one.
    Lookalike(Document, Rc<JsonPath>),
    /// A test that the prover cannot see into, in words. The same test gives the same answer in both grants.
    Opaque(Rc<str>),
}

/// How many values a field has in one request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    One,
    AtLeastOne,
    Any,
}

pub(super) fn option_symbol(number: usize) -> Symbol {
    Symbol::from(FIRST_OPTION) + number as Symbol
}

pub(super) fn option_number(symbol: Symbol) -> usize {
    symbol.saturating_sub(FIRST_OPTION.into()).into()
}

impl Field {
    pub(super) fn count(&self) -> Count {
        match self {
            Self::Query(_) | Self::Header(_) | Self::Form(_) | Self::Selection => Count::Any,
            Self::Json(_, path) if path.0.iter().any(|step| !matches!(step, Step::Name(_) | Step::Index(_))) => {
                Count::AtLeastOne
            }
            Self::Key => Count::AtLeastOne,
            _ => Count::One,
        }
    }

    /// At least the values that it can have.
    pub(super) fn domain(&self, t: &Terms) -> Term {
        let tag = |tags: &[u8]| t.one(tags.iter().copied().collect());
        let encoded = Symbols::range(1..=0xFF);
        let identifier = || t.then(t.one(Symbols::word("_") & !Symbols::DIGITS), t.run(Symbols::word("_")));
        let text = || t.utf8();
        match self {
            Self::Host => {
                let label = t.some(Symbols::word("-_") & !Symbols::UPPER);
                let bits = |count| t.repeat(t.one(Symbols::of("01")), count, Some(count));
                let name = t.then(label, t.repeat(t.text_then(b".", label), 0, None));
                t.or([name, t.text_then(b"#4", bits(32)), t.text_then(b"#6", bits(128))])
            }
            Self::Origin | Self::Name(Name::Query) => Term::ANY,
            Self::Method => {
                let word = t.then(t.one(Symbols::UPPER), t.run(Symbols::word("-_") & !Symbols::LOWER));
                t.except(word, t.text("CONNECT"))
            }
            Self::Path => t.text_then(b"/", t.run(encoded | Symbols::one(INNER_SLASH))),
            Self::Query(_) | Self::Form(_) => {
                let value = t.run(encoded | Symbols::one(BARE_SEMICOLON) | Symbols::one(BARE_PLUS));
                t.or([t.then(tag(&[EXACT_KEY, SIMILAR_KEY]), value), tag(&[NESTED_KEY])])
            }
            Self::Header(name) => {
                let has_twins = name.contains(|c: char| !c.is_ascii_alphanumeric());
                let value = t.run(Symbols::range(b' '..=b'~') | Symbols::of("\t") | Symbols::HIGH);
                t.then(tag(if has_twins { &[EXACT_KEY, SIMILAR_KEY] } else { &[EXACT_KEY] }), value)
            }
            Self::Json(document, path) => {
                let is_object = matches!(document, Document::Of(Protocol::Mcp | Protocol::Graphql));
                let can_be_blocked = |(index, step): (usize, &Step)| match step {
                    Step::Name(_) | Step::Each => index > 0 || !is_object,
                    Step::Index(_) => true,
                    Step::Where { .. } | Step::Anywhere(_) => false,
                };
                let has_filter = path.0.iter().any(|step| matches!(step, Step::Where { .. }));
                t.or([
                    t.all([t.symbol(STRING), text(), t.symbol(END), t.run(Symbols::BYTES & !Symbols::UPPER)]),
                    t.then(t.symbol(NUMBER), t.json_number()),
                    tag(&[MISSING, TRUE, FALSE, NULL, OTHER]),
                    if path.0.iter().enumerate().any(can_be_blocked) { tag(&[BLOCKED]) } else { Term::NONE },
                    if has_filter { tag(&[UNCLEAR]) } else { Term::NONE },
                ])
            }
            Self::Name(Name::AwsService | Name::AwsRegion) => t.some(Symbols::BYTES),
            Self::Name(Name::AwsAction) => t.some(Symbols::word("")),
            Self::Name(Name::Bucket | Name::Destination) => {
                let name = t.then(t.one(Symbols::word("")), t.run(Symbols::word(".-_")));
                t.optional(t.except(name, t.then(Term::ANY, t.text("."))))
            }
            Self::Name(Name::Repository) => {
                let segment = t.some(Symbols::range(b' '..=0xFF) & !Symbols::of("/?#%\\;"));
                // Taking `.git` off the end can leave nothing of the last segment.
                t.and([t.then(t.repeat(t.then(segment, t.text("/")), 0, None), t.optional(segment)), text()])
            }
            Self::Name(Name::Ref) => {
                let letters = Symbols::range(b'!'..=0xFF) & !Symbols::of("\x7f~^:?*[\\/");
                let segment = t.all([t.text("/"), t.one(letters & !Symbols::of(".")), t.run(letters)]);
                let name = t.text_then(b"refs", t.repeat(segment, 1, None));
                let flawed = t.or([t.containing(t.texts(["..", "@{"])), t.then(Term::ANY, t.texts([".", ".lock"]))]);
                t.and([name, t.not(flawed), text()])
            }
            Self::Name(Name::RootField) => identifier(),
            Self::Name(Name::RpcMethod | Name::McpMethod | Name::ToolOrPrompt) => {
                let edge = t.one(!Symbols::BLANKS);
                t.and([text(), t.run(Symbols::range(b' '..=0xFF)), t.then(edge, Term::ANY), t.then(Term::ANY, edge)])
            }
            Self::Name(Name::PushOption | Name::Uri) => text(),
            Self::Selection => t.repeat(t.text_then(b"/", identifier()), 1, None),
            Self::Key => t.then(tag(&super::calls::KEY_TAGS), text()),
            Self::Choice(_) | Self::Flag(_) => t.one(Symbols::HIGH),
        }
    }
}

/// For people. Different fields that a condition can test never read alike.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Query(key) => return write!(f, "the parameter {key:?}"),
            Self::Header(name) => return write!(f, "the header {name}"),
            Self::Form(key) => return write!(f, "the form's {key:?}"),
            Self::Json(Document::Body, path) => return write!(f, "the body's {path}"),
            Self::Json(Document::Of(protocol), path) => return write!(f, "the {} call's {path}", protocol.title()),
            Self::Choice(Choice::Call(protocol)) => return write!(f, "the {} call", protocol.title()),
            Self::Host => "the host",
            Self::Origin => "the port",
            Self::Method => "the method",
            Self::Path | Self::Choice(Choice::Issuer) => "the path",
            Self::Name(Name::AwsService) => "the service",
            Self::Name(Name::AwsRegion) => "the region",
            Self::Name(Name::AwsAction) => "the action",
            Self::Name(Name::Bucket) => "the bucket",
            Self::Name(Name::Destination) | Self::Flag(Flag::OtherBucket) => "the copy's destination",
            Self::Name(Name::Repository) => "the repository",
            Self::Name(Name::Ref) => "the ref",
            Self::Name(Name::PushOption) => "the push option",
            Self::Name(Name::RootField) => "the root field",
            Self::Name(Name::Query) | Self::Flag(Flag::ByHash) => "the persisted query",
            Self::Name(Name::RpcMethod) => "the JSON-RPC method",
            Self::Name(Name::McpMethod) => "the MCP method",
            Self::Name(Name::ToolOrPrompt) => "the tool or prompt",
            Self::Name(Name::Uri) => "the resource",
            Self::Selection => "the selected fields",
            Self::Key | Self::Choice(Choice::Keys) => "the key",
            Self::Choice(Choice::Body) | Self::Flag(Flag::Lookalike(..)) => "the body",
            Self::Flag(Flag::HasQuery) => "the query",
            Self::Flag(Flag::Opaque(test)) => test,
        })
    }
}
