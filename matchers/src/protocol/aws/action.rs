//! The operation that a request calls, in every service but S3.
//!
//! A name counts only where the service would go by it, and only if the request has no other.

use http::Method;

use super::{Action, Input, Stop, issuers};
use crate::{
    Denial,
    protocol::input::{FORM, form},
    request::{
        query::{Kinship, Parameter, decode_form},
        sigv4::only_header,
    },
};

/// The services that go by `Action` alone.
pub(crate) const QUERY_ONLY: [&str; 13] = [
    "autoscaling",
    "cloudformation",
    CLOUDSEARCH,
    "ec2",
    "elasticache",
    "elasticbeanstalk",
    "elasticloadbalancing",
    "iam",
    "rds",
    "redshift",
    "sdb",
    "sns",
    "sts",
];
/// Its domains sign under the same name, and serve a REST API under this path.
pub(crate) const CLOUDSEARCH: &str = "cloudsearch";
const SEARCH_API: &str = "/2013-01-01/";
/// Those that take `Action` beside a newer protocol.
const QUERY_TOO: [&str; 3] = ["monitoring", "ses", "sqs"];
/// Twice the longest name of an operation.
const MAX_NAME_BYTES: usize = 160;

const UNCLEAR: Denial = Denial::ambiguous(
    "it does not name one AWS action, in the way that its service reads",
    "Name the action once, as the AWS SDKs do.",
);

const UNCLEAR_QUEUE: Denial = Denial::ambiguous(
    "its path names an SQS queue, and it has no one QueueUrl that agrees",
    "Send it to /, with the queue in QueueUrl, as current AWS SDKs do.",
);

/// `None` if the service may be a REST service, whose paths are not known here.
pub(super) fn of(input: &Input<'_>, service: &str) -> Result<Option<Action>, Stop> {
    let request = input.request;
    let (target, protocol) = (only_header(request, "x-amz-target")?, only_header(request, "smithy-protocol")?);
    let is_plain_post = request.method() == Method::POST
        && !QUERY_ONLY.contains(&service)
        && !input.parameters().iter().any(names_action);
    let name = match (target, protocol) {
        (None, None) if takes_form(service, request.path()) => by_parameter(input)?,
        (None, None) => return by_path(input, service),
        (Some(target), None) if is_plain_post && request.path() == "/" => {
            let is_json = input.media_type()?.starts_with("application/x-amz-json-");
            let is_dotted = target.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
            target.rsplit_once('.').filter(|_| is_json && is_dotted).ok_or(UNCLEAR)?.1.into()
        }
        (None, Some("rpc-v2-cbor")) if is_plain_post && input.media_type()? == "application/cbor" => {
            match *request.path().split('/').collect::<Vec<_>>() {
                ["", "service", _, "operation", name] => name.into(),
                _ => return Err(UNCLEAR.into()),
            }
        }
        _ => return Err(UNCLEAR.into()),
    };
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric());
    if is_name { Ok(Some(Action::named(name))) } else { Err(UNCLEAR.into()) }
}

pub(super) fn takes_form(service: &str, path: &str) -> bool {
    // Older clients of SQS post to the queue's URL.
    (QUERY_ONLY.contains(&service) || QUERY_TOO.contains(&service)) && (path == "/" || service == "sqs")
}

fn by_parameter(input: &Input<'_>) -> Result<String, Stop> {
    let fields = match *input.request.method() {
        Method::GET | Method::POST if input.is_empty() => Vec::new(),
        Method::POST if input.media_type()? == FORM => form(input.whole()?)?,
        _ => return Err(UNCLEAR.into()),
    };
    // Only SQS takes a form at another path, and rules know its queue by `QueueUrl`.
    let path = input.request.path();
    if path != "/" {
        let mut urls =
            input.parameters().iter().chain(&fields).filter(|it| it.kinship(b"queueurl") != Kinship::Unrelated);
        if !matches!((urls.next(), urls.next()), (Some(only), None) if is_queue_at(only, path)) {
            return Err(UNCLEAR_QUEUE.into());
        }
    }
    let mut named = input.parameters().iter().chain(&fields).filter(|parameter| names_action(parameter));
    match (named.next(), named.next()) {
        (Some(only), None) if only.is_certain && *only.key == *b"Action" => {
            Ok(String::from_utf8_lossy(only.raw_value).into_owned())
        }
        _ => Err(UNCLEAR.into()),
    }
}

fn is_queue_at(parameter: &Parameter<'_>, path: &str) -> bool {
    let url = decode_form(parameter.raw_value);
    let rest = url.strip_prefix(b"https://").or_else(|| url.strip_prefix(b"http://")).unwrap_or_default();
    parameter.is_certain
        && *parameter.key == *b"QueueUrl"
        && rest.iter().all(|b| b.is_ascii_alphanumeric() || b"._-:/".contains(b))
        && rest.strip_suffix(path.as_bytes()).is_some_and(|host| !host.is_empty() && !host.contains(&b'/'))
}

/// Amazon's older front ends also take `Operation`.
fn names_action(parameter: &Parameter<'_>) -> bool {
    [&b"action"[..], b"operation", b"x-amz-target"].iter().any(|key| parameter.kinship(key) != Kinship::Unrelated)
}

fn by_path(input: &Input<'_>, service: &str) -> Result<Option<Action>, Stop> {
    let request = input.request;
    let is_like_named = || request.path().bytes().all(|b| b == b'/') || input.parameters().iter().any(names_action);
    let may_hide_issuer = issuers::must_name_actions(service) || (issuers::is_mixed(service) && is_like_named());
    let is_search = service == CLOUDSEARCH && request.path().starts_with(SEARCH_API) && !is_like_named();
    if (QUERY_ONLY.contains(&service) && !is_search) || may_hide_issuer {
        return Err(UNCLEAR.into());
    }
    let segments: Vec<_> = request.path().split('/').skip(1).collect();
    let name = match (service, request.method().as_str(), &*segments) {
        ("bedrock", "POST", ["model", _, "converse"]) => Some("Converse"),
        ("bedrock", "POST", ["model", _, "converse-stream"]) => Some("ConverseStream"),
        ("bedrock", "POST", ["model", _, "invoke"]) => Some("InvokeModel"),
        ("bedrock", "POST", ["model", _, "invoke-with-response-stream"]) => Some("InvokeModelWithResponseStream"),
        ("bedrock", "POST", ["model", _, "count-tokens"]) => Some("CountTokens"),
        ("bedrock", "POST", ["guardrail", _, "version", _, "apply"]) => Some("ApplyGuardrail"),
        ("bedrock", "POST", ["async-invoke"]) => Some("StartAsyncInvoke"),
        ("bedrock", "GET", ["async-invoke"]) => Some("ListAsyncInvokes"),
        ("bedrock", "GET", ["async-invoke", _]) => Some("GetAsyncInvoke"),
        ("bedrock", "GET", ["foundation-models"]) => Some("ListFoundationModels"),
        ("bedrock", "GET", ["foundation-models", _]) => Some("GetFoundationModel"),
        ("bedrock", "GET", ["inference-profiles"]) => Some("ListInferenceProfiles"),
        ("bedrock", "GET", ["inference-profiles", _]) => Some("GetInferenceProfile"),
        _ => issuers::at_path(service, request),
    };
    Ok(name.map(|name| Action { name: name.into(), covered_by: covering(service, name) }))
}

/// The other names under which a rule picks an action.
pub(crate) fn covering(service: &str, name: &str) -> &'static [&'static str] {
    match (service, name) {
        ("bedrock", "Converse") => &["InvokeModel"],
        ("bedrock", "ConverseStream") => &["InvokeModelWithResponseStream"],
        _ => &[],
    }
}
