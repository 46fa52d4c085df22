//! An input as a request, and what must hold of every decision, whatever its protocol.

use std::{env, sync::LazyLock, time::Duration};

use http::{Version, header::CONTENT_TYPE, request::Parts};
use serde_json::Value;
use tollkeep_matchers::{Arrival, Body, Decision, Facts, Grant, KeptRequest, Permit, Request, Scheme, Verdict};

use crate::{assert_inert, split_at_mark, stream::random_for};

pub const ARRIVAL: Arrival<'static> = Arrival { scheme: Scheme::Https, host: None, port: None };

/// Shows whether a seed gets as far as being allowed, without which it tests little.
static SHOWS_VERDICTS: LazyLock<bool> = LazyLock::new(|| env::var_os("SHOW_VERDICTS").is_some());

/// A request that may leave.
pub struct Allowed<'a> {
    pub head: KeptRequest,
    pub body: &'a [u8],
    pub permit: Permit,
}

pub fn grant(text: &str) -> Grant {
    Grant::parse("grant", text.as_bytes()).unwrap_or_else(|error| panic!("{error}"))
}

/// Reads `METHOD TARGET`, perhaps a version, lines of `name: value`, a blank line and a body.
pub fn parse(input: &[u8]) -> Option<(Parts, &[u8])> {
    let (head, body) = split_at_mark(input, b"\n\n").unwrap_or((input, b""));
    let mut lines = head.split(|&byte| byte == b'\n');
    let mut words = lines.next()?.split(|&byte| byte == b' ');
    let mut request = http::Request::builder().method(words.next()?).uri(words.next()?).version(match words.next() {
        Some(b"1.0") => Version::HTTP_10,
        Some(b"2") => Version::HTTP_2,
        _ => Version::HTTP_11,
    });
    for line in lines {
        let (name, value) = split_at_mark(line, b": ")?;
        request = request.header(name, value);
    }
    Some((request.body(()).ok()?.into_parts().0, body))
}

/// Decides on the input. The verdict must not change when asked again, nor once more of the body has come.
pub fn judge<'a>(grant: &Grant, input: &'a [u8]) -> Option<Allowed<'a>> {
    let ((mut head, body), facts) = (parse(input)?, Facts::default());
    let request = Request::canonicalise(&mut head, ARRIVAL).ok()?;
    let decide = |body| permit_in(grant.decide(&request, body, &facts, Duration::ZERO));
    let permit = decide(Body::Whole(body));
    assert_eq!(decide(Body::Whole(body)).is_some(), permit.is_some(), "a second decision differs");
    if !body.is_empty() {
        let start = &body[..random_for(input).usize(..=body.len())];
        assert!(decide(Body::Partial(start)).is_none() || permit.is_some(), "only its start is allowed");
    }
    grant.particulars(&request, Body::Whole(body), false, &facts);
    Some(Allowed { head: request.keep(), body, permit: permit? })
}

/// Whether `message` may leave on a WebSocket to `url`.
pub fn allows_message(grant: &Grant, url: &str, message: &[u8]) -> bool {
    let fields = "connection: upgrade\nupgrade: websocket\nsec-websocket-version: 13\nsec-websocket-key: a2V5";
    let (mut head, _) = parse(format!("GET {url}\n{fields}").as_bytes()).unwrap();
    let upgrade = Request::canonicalise(&mut head, ARRIVAL).unwrap();
    permit_in(grant.decide_message(&upgrade, Body::Whole(message), &Facts::default(), Duration::ZERO)).is_some()
}

/// On the way, checks that what a person or a client would be told is well formed.
fn permit_in(decision: Decision) -> Option<Permit> {
    decision.actions.iter().for_each(|action| assert_inert(&action.to_string()));
    serde_json::to_vec(&decision.actions).unwrap();
    if *SHOWS_VERDICTS {
        eprintln!("{:?}", decision.verdict);
    }
    match decision.verdict {
        Verdict::Allowed(permit) => return Some(permit),
        Verdict::Denied(denial) => {
            let reply = decision.voice.reply(&denial, "id");
            let is_json = reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
            let (body, message) = (Some(reply.into_body()).filter(|_| is_json), decision.voice.message(&denial, "id"));
            for json in body.into_iter().chain(message.map(String::into_bytes)) {
                serde_json::from_slice::<Value>(&json).expect("a denial is not JSON");
            }
        }
        Verdict::NeedsBody(_) | Verdict::NeedsFacts(..) => {}
    }
    None
}

/// Every member that a server which ignores letter case, as Go's does, could take for `key`.
pub fn members<'a>(object: &'a Value, key: &str) -> Vec<&'a Value> {
    let all = object.as_object().into_iter().flatten();
    all.filter(|(name, _)| name.to_uppercase() == key.to_uppercase()).map(|(_, value)| value).collect()
}

/// The member that every server takes for `key`, or `null` if there is none.
#[track_caller]
pub fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    assert_eq!(members(object, key), Vec::from_iter(object.get(key)), "{key} can be read in two ways");
    &object[key]
}

/// The members of a batch, or the one message.
#[track_caller]
pub fn batch(json: &[u8]) -> Vec<Value> {
    match serde_json::from_slice(json).expect("what was allowed is not JSON") {
        Value::Array(messages) => messages,
        message => vec![message],
    }
}

/// The values of `key` in a query or a form.
pub fn form_values(form: &[u8], key: &str) -> Vec<String> {
    let pairs = url::form_urlencoded::parse(form).filter(|(name, _)| name.eq_ignore_ascii_case(key));
    pairs.map(|(_, value)| value.into_owned()).collect()
}
