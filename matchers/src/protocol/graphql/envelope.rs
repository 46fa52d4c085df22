//! Finds the queries of a request: in its JSON body, in its URL, or in a WebSocket message. Only one place may have any.

use std::borrow::Cow;

use super::{
    Allowance, Hash, arguments,
    errors::{Errors, SocketError, Unread},
    parse_hash,
};
use crate::{
    Denial,
    json::Json,
    path,
    protocol::{Input, Stop},
    request::query::{Kinship, Parameter, decode_form},
};

/// A hundred times the default of Apollo's client.
const MAX_BATCH: usize = 1_000;
/// An id is repeated in the denial.
const MAX_ID_BYTES: usize = 1024;

const KEYS: [&str; 5] = ["query", "variables", "extensions", "documentId", "operationName"];
/// In a URL, these choose what runs. The others are how various servers name a stored query.
const URL_KEYS: [&str; 9] =
    ["query", "variables", "extensions", "documentid", "operations", "id", "doc_id", "operationid", "queryid"];
/// Of graphql-transport-ws and of graphql-ws.
const CONTROL: [&str; 6] = ["connection_init", "ping", "pong", "complete", "stop", "connection_terminate"];

pub(super) const MALFORMED: Denial = Denial::ambiguous(
    "it is not a GraphQL request",
    "Send a query, with no other key but variables, operationName, extensions and documentId.",
);
const BAD_HASH: Denial =
    Denial::ambiguous("it names a stored query by something other than one SHA-256", "Send the query's text instead.");
const IN_BOTH: Denial =
    Denial::ambiguous("it has GraphQL in its URL as well as a body", "Send all of it in the body, or all in the URL.");
const BAD_URL: Denial = Denial::ambiguous(
    "its URL has GraphQL that servers read differently",
    "Give each of query, variables and extensions once, percent-encoded, or send a POST.",
);
const BAD_MESSAGE: Denial = Denial::ambiguous(
    "it is not a message that a GraphQL client sends",
    "Speak graphql-transport-ws or graphql-ws, with no other key but type, id and payload.",
);

pub(super) enum Envelope<'a> {
    Asks(Vec<Ask<'a>>),
    Control(&'static str),
}

/// One member of a batch.
pub(super) struct Ask<'a> {
    pub(super) query: Option<Cow<'a, str>>,
    pub(super) hash: Option<Hash>,
    /// An object.
    pub(super) variables: Option<Cow<'a, Json<'a>>>,
}

pub(super) fn open<'a>(input: &'a Input<'_>) -> Result<Envelope<'a>, Stop> {
    if input.is_message {
        return message(input);
    }
    let matters =
        |found: &&Parameter<'_>| URL_KEYS.iter().any(|key| found.kinship(key.as_bytes()) != Kinship::Unrelated);
    let in_url: Vec<_> = input.parameters().iter().filter(matters).collect();
    if !in_url.is_empty() {
        input.speak(Errors::new(input, None));
        return if input.whole()?.is_empty() { Ok(Envelope::Asks(vec![url(&in_url)?])) } else { Err(IN_BOTH.into()) };
    }
    if input.is_empty() {
        return Ok(Envelope::Asks(Vec::new()));
    }
    input.speak_first(Unread(Errors::new(input, None)));
    let (members, batch) = match input.json()? {
        Json::Array(members) => (members.as_slice(), Some(members.len())),
        member => (std::slice::from_ref(member), None),
    };
    match members.len() {
        0 => return Err(Denial::ambiguous("its GraphQL batch is empty", "Send at least one query.").into()),
        1..=MAX_BATCH => input.speak(Errors::new(input, batch)),
        _ => return Err(Denial::TooLarge { what: "batch has more than 1,000 queries", setting: None }.into()),
    }
    // Objects inside strings escape the body's own limit on values.
    let mut left = Allowance::new(input.whole()?.len());
    Ok(Envelope::Asks(members.iter().map(|member| Ask::of(member, &mut left)).collect::<Result<_, _>>()?))
}

fn url<'a>(parameters: &[&Parameter<'_>]) -> Result<Ask<'a>, Denial> {
    let mut members = Vec::new();
    for found in parameters {
        let key = KEYS.into_iter().find(|key| key.as_bytes() == &*found.key).ok_or(BAD_URL)?;
        if !found.is_certain || found.raw_value.contains(&b';') || members.iter().any(|(earlier, _)| earlier == key) {
            return Err(BAD_URL);
        }
        path::check_escapes(found.raw_value)?;
        let value = String::from_utf8(decode_form(found.raw_value).into_owned()).map_err(|_| BAD_URL)?;
        members.push((Cow::Borrowed(key), Json::String(value.into())));
    }
    let (member, mut left) = (Json::Object(members), Allowance::new(0));
    let Ask { query, hash, variables } = Ask::of(&member, &mut left)?;
    let variables = variables.map(|variables| arguments::copy(&variables, &mut left)).transpose()?;
    Ok(Ask { query: query.map(|text| text.into_owned().into()), hash, variables: variables.map(Cow::Owned) })
}

fn message<'a>(input: &'a Input<'_>) -> Result<Envelope<'a>, Stop> {
    let message = input.json()?;
    let kind = message.get("type")?.and_then(Json::as_str).filter(|_| message.has_only(&["type", "id", "payload"]));
    let Some(kind @ ("subscribe" | "start")) = kind else {
        return Ok(Envelope::Control(CONTROL.into_iter().find(|name| kind == Some(name)).ok_or(BAD_MESSAGE)?));
    };
    let is_id =
        |id: &&Json<'_>| matches!(id, Json::Number(_)) || id.as_str().is_some_and(|id| id.len() <= MAX_ID_BYTES);
    let id = message.get("id")?.filter(is_id).ok_or(BAD_MESSAGE)?;
    input.speak(SocketError { id: id.to_value(), is_legacy: kind == "start" });
    let payload = message.get("payload")?.ok_or(MALFORMED)?;
    Ok(Envelope::Asks(vec![Ask::of(payload, &mut Allowance::new(input.whole()?.len()))?]))
}

impl<'a> Ask<'a> {
    fn of(member: &'a Json<'a>, left: &mut Allowance) -> Result<Self, Denial> {
        if !member.has_only(&KEYS) {
            return Err(MALFORMED);
        }
        let given = |key| Ok(member.get(key)?.filter(|value| **value != Json::Null && value.as_str() != Some("")));
        let text = |key| given(key)?.map(|value| value.as_str().ok_or(MALFORMED)).transpose();
        let mut object = |key| given(key)?.map_or(Ok(None), |value| object(value, left));
        let (variables, extensions) = (object("variables")?, object("extensions")?);

        let persisted = extensions.as_ref().map(|all| all.get("persistedQuery")).transpose()?.flatten();
        let by_extension = persisted.map(|persisted| {
            let hash = persisted.get("sha256Hash")?.filter(|_| persisted.has_only(&["version", "sha256Hash"]));
            hash.and_then(Json::as_str).and_then(parse_hash).ok_or(BAD_HASH)
        });
        let by_id = text("documentId")?.map(|id| id.strip_prefix("sha256:").and_then(parse_hash).ok_or(BAD_HASH));
        let hash = match (by_extension.transpose()?, by_id.transpose()?) {
            (Some(one), Some(other)) if one != other => return Err(BAD_HASH),
            (one, other) => one.or(other),
        };
        Ok(Self { query: text("query")?.map(Cow::Borrowed), hash, variables })
    }
}

/// Most servers also take an object's JSON in a string.
fn object<'a>(value: &'a Json<'a>, left: &mut Allowance) -> Result<Option<Cow<'a, Json<'a>>>, Denial> {
    let value = match value {
        Json::String(text) => Cow::Owned(arguments::copy(&Json::parse(text.as_bytes())?, left)?),
        value => Cow::Borrowed(value),
    };
    match *value {
        Json::Object(_) => Ok(Some(value)),
        Json::Null => Ok(None),
        _ => Err(MALFORMED),
    }
}
