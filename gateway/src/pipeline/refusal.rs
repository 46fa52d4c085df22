//! Words a denial for an HTTP caller, as an RFC 9457 problem.

use http::{HeaderName, HeaderValue, Response, header};
use hyper::ext::ReasonPhrase;
use serde::Serialize;
use tollkeep_matchers::{Denial, inert};

use super::Reply;
use crate::audit::{MAX_TEXT_BYTES, Record};

pub(super) const DENIAL_HEADER: HeaderName = HeaderName::from_static("tollkeep-denial");

#[derive(Serialize)]
struct Problem<'a> {
    status: u16,
    title: &'a str,
    code: &'a str,
    request_id: &'a str,
    detail: &'a str,
    hint: &'a str,
    /// What gh, Octokit and the AWS SDKs print.
    message: &'a str,
    /// What npm and the OpenAI SDKs print.
    error: &'a str,
}

pub(crate) fn refuse(denial: Denial, mut record: Record) -> Response<Reply> {
    let reply = problem(&denial, &record.id());
    record.deny(denial);
    Reply::local(reply, record)
}

/// The denial of a request that could not be parsed. The caller writes it and closes the connection.
pub(crate) fn refuse_unparsed(denial: Denial, mut record: Record) -> Response<String> {
    let mut reply = problem(&denial, &record.id());
    let length = reply.body().len().into();
    reply
        .headers_mut()
        .extend([(header::CONTENT_LENGTH, length), (header::CONNECTION, HeaderValue::from_static("close"))]);
    record.set_status(reply.status());
    record.deny(denial);
    reply
}

fn problem(denial: &Denial, request_id: &str) -> Response<String> {
    let (status, code) = (denial.status(), denial.code());
    let title = if status.is_server_error() { "Failed beyond Tollkeep" } else { "Denied by Tollkeep" };
    let [detail, hint] =
        [denial.to_string(), denial.hint()].map(|text| inert(text.as_bytes(), MAX_TEXT_BYTES).into_owned());
    let message = &format!("{title}: {detail} {hint}");
    let problem = Problem {
        status: status.as_u16(),
        title,
        code,
        request_id,
        detail: &detail,
        hint: &hint,
        message,
        error: message,
    };

    let mut reply = Response::new(serde_json::to_string(&problem).unwrap_or_default() + "\n");
    *reply.status_mut() = status;
    reply.extensions_mut().insert(ReasonPhrase::from_static(title.as_bytes()));
    let headers = [
        (header::CONTENT_TYPE, "application/problem+json"),
        (header::CACHE_CONTROL, "no-store"),
        (DENIAL_HEADER, code),
    ];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    if matches!(denial, Denial::Ambiguous(_) | Denial::Stalled { .. }) {
        // Where this request ends, and the next begins, is in doubt.
        reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    reply
}
