//! What a protocol's parser reads: a request's head, and as much of its body as it asks for.

use std::cell::{Cell, OnceCell};

use http::header::CONTENT_TYPE;

use super::{Voice, Wording};
use crate::{
    Denial, Facts, Request,
    json::Json,
    path,
    request::query::{self, Parameter},
    value::{Conditions, Trial},
};

/// A hundred times what PHP and Express read.
const MAX_FORM_FIELDS: usize = 100_000;
pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

/// A request's body, without its content coding, as far as the gateway has read it.
#[derive(Debug, Clone, Copy)]
pub enum Body<'a> {
    /// There is one, and these are its first bytes, if any.
    Partial(&'a [u8]),
    /// All of it. A request with no body has an empty one.
    Whole(&'a [u8]),
}

/// How much of a body a decision needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// More than it was given. The rest may then stream.
    More,
    /// All of it.
    Whole,
}

/// Why there is no outcome yet, or will be none.
#[derive(Debug)]
pub(crate) enum Stop {
    Refused(Denial),
    NeedsBody(Extent),
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Refused(denial)
    }
}

pub(crate) struct Input<'a> {
    pub(crate) request: &'a Request<'a>,
    pub(crate) body: Body<'a>,
    /// The body is one WebSocket message, and the request is the upgrade that it follows.
    pub(crate) is_message: bool,
    pub(crate) facts: &'a Facts,
    json: OnceCell<Result<Json<'a>, Denial>>,
    parameters: OnceCell<Vec<Parameter<'a>>>,
    voice: Cell<Voice>,
}

impl<'a> Input<'a> {
    pub(crate) fn new(request: &'a Request<'a>, body: Body<'a>, is_message: bool, facts: &'a Facts) -> Self {
        let (json, parameters, voice) = Default::default();
        Self { request, body, is_message, facts, json, parameters, voice }
    }

    /// From now on, denials of this request are worded so. A parser says it early, and again when it knows more.
    pub(crate) fn speak(&self, wording: impl Wording + 'static) {
        self.voice.set(Voice::new(wording));
    }

    /// A guess for a body that may prove unreadable. It gives way to whatever is known of the caller already.
    pub(crate) fn speak_first(&self, wording: impl Wording + 'static) {
        self.voice.set(self.voice.take().or_by_head(self.request).or(wording));
    }

    pub(crate) fn take_voice(&self) -> Voice {
        self.voice.take()
    }

    pub(crate) fn whole(&self) -> Result<&'a [u8], Stop> {
        match self.body {
            Body::Whole(bytes) => Ok(bytes),
            Body::Partial(_) => Err(Stop::NeedsBody(Extent::Whole)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self.body, Body::Whole([]))
    }

    pub(crate) fn parameters(&self) -> &[Parameter<'a>] {
        self.parameters.get_or_init(|| query::parameters(self.request.query().unwrap_or_default()).collect())
    }

    /// The body's media type, in lower case and without parameters. Any charset but UTF-8 is refused.
    pub(crate) fn media_type(&self) -> Result<String, Denial> {
        let unclear =
            Denial::ambiguous("its body has no one clear type", "Send one Content-Type, with no charset but UTF-8.");
        let mut fields = self.request.headers().get_all(CONTENT_TYPE).iter();
        let (Some(Ok(field)), None) = (fields.next().map(|field| field.to_str()), fields.next()) else {
            return Err(unclear);
        };
        let field = field.to_ascii_lowercase();
        let mut parts = field.split(';').map(str::trim);
        let media_type = parts.next().filter(|_| !field.contains(','));
        let is_utf8 = |part: &str| ["charset=utf-8", "charset=utf8", "charset=\"utf-8\""].contains(&part);
        let is_plain = parts.all(|part| !part.contains("charset") || is_utf8(part));
        // Some servers search the whole field for a type's name.
        let names_another = |own: &str| match own {
            FORM => field.contains("multipart"),
            _ => is_json(own) && (field.contains("urlencoded") || field.contains("multipart")),
        };
        media_type.filter(|own| is_plain && !names_another(own)).map(Into::into).ok_or(unclear)
    }

    /// The body, which must be JSON and say so. It is parsed once, however many ask.
    pub(crate) fn json(&self) -> Result<&Json<'a>, Stop> {
        if self.json.get().is_none() && !self.is_message && !is_json(&self.media_type()?) {
            return Err(Denial::ambiguous(
                "a rule must read its body, which is not of a type that it reads",
                "Send it as application/json.",
            )
            .into());
        }
        let bytes = self.whole()?;
        self.json.get_or_init(|| Json::parse(bytes)).as_ref().map_err(|denial| denial.clone().into())
    }

    /// Whether a rule's `body` conditions hold.
    pub(crate) fn satisfies(&self, conditions: &Conditions, trial: &Trial<'_>) -> Result<bool, Stop> {
        if conditions.is_empty() {
            return Ok(true);
        }
        if !self.is_message && conditions.are_shadowed_by(self.parameters()) {
            let remedy = "Send that value in the body alone.";
            return Err(Denial::ambiguous("its query has a key that a rule tests in the body", remedy).into());
        }
        if self.is_empty() {
            Ok(conditions.hold(None, trial)?)
        } else if !self.is_message && self.media_type()? == FORM {
            Ok(conditions.hold_in_form(&form(self.whole()?)?, trial.effect))
        } else {
            Ok(conditions.hold(Some(self.json()?), trial)?)
        }
    }
}

fn is_json(media_type: &str) -> bool {
    let subtype = media_type.strip_prefix("application/").unwrap_or_default();
    matches!(subtype, "json" | "json-rpc") || subtype.ends_with("+json") || subtype.starts_with("x-amz-json-")
}

pub(super) fn form(bytes: &[u8]) -> Result<Vec<Parameter<'_>>, Denial> {
    let invalid = Denial::ambiguous("its form is not valid UTF-8", "Percent-encode it.");
    let text = str::from_utf8(bytes).map_err(|_| invalid)?;
    if may_be_json(text) {
        return Err(Denial::ambiguous(
            "its body could be JSON, and its type says that it is a form",
            "Send it as application/json, or percent-encode the form's first key.",
        ));
    }
    if memchr::memchr2_iter(b'&', b';', bytes).count() >= MAX_FORM_FIELDS {
        return Err(Denial::TooLarge { what: "form has more than 100,000 fields", setting: None });
    }
    // PHP ends a key there.
    if bytes.contains(&0) {
        return Err(Denial::ambiguous("its form has a NUL", "Leave NUL out of the form."));
    }
    path::check_escapes(bytes)?;
    Ok(query::parameters(text).collect())
}

/// Many APIs, GitHub's among them, read JSON whatever the type says. Lenient readers pass over comments and a guard
/// such as `)]}'`, and some read the JSON inside a string.
fn may_be_json(form: &str) -> bool {
    let form = form.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    let first_key = form.split_once('=').map_or(form, |(key, _)| key);
    first_key.starts_with(['[', '/', '\'', '(', ')'])
        || first_key.contains(['{', '"', '#'])
        || ["/*", "//"].iter().any(|comment| first_key.contains(comment))
}
