//! Denials in the caller's own protocol.

use std::fmt;

use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde::Serialize;

use super::{aws, git, grpc};
use crate::{Denial, Request, inert};

/// Of a denial's detail, and of its hint.
const MAX_TEXT_BYTES: usize = 2048;

/// The facts of a denial, safe to show. As JSON it is an RFC 9457 problem.
#[derive(Debug, Serialize)]
pub(crate) struct Notice<'a> {
    pub(crate) status: u16,
    pub(crate) title: &'static str,
    pub(crate) code: &'static str,
    pub(crate) request_id: &'a str,
    pub(crate) detail: String,
    pub(crate) hint: String,
    /// Title, detail and hint on one line, which gh, Octokit and the AWS SDKs print.
    pub(crate) message: String,
    /// In seconds, for callers who never see the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retry_after: Option<u64>,
}

const HOW_TO_ASK: &str = " To ask a person for a rule, see http://tollkeep.internal/proposals.";

impl<'a> Notice<'a> {
    pub(crate) fn new(denial: &Denial, request_id: &'a str) -> Self {
        let (status, code, title) = (denial.status().as_u16(), denial.code(), denial.title());
        let [detail, hint] =
            [denial.to_string(), denial.hint()].map(|text| inert(text.as_bytes(), MAX_TEXT_BYTES).into_owned());
        let ask = if matches!(denial, Denial::NoRule { .. }) { HOW_TO_ASK } else { "" };
        let (message, retry_after) = (format!("{title}: {detail} {hint}{ask}"), denial.retry_after());
        Self { status, title, code, request_id, detail, hint, message, retry_after }
    }

    /// Whether the request was allowed, and failed beyond Tollkeep.
    pub(crate) fn is_failure(&self) -> bool {
        self.status >= 500
    }
}

/// One protocol's way to word the denial of one request.
pub(crate) trait Wording: fmt::Debug + Send + Sync {
    /// `None` leaves it to plain HTTP.
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>>;

    /// The text that answers a refused WebSocket message. `None` if the protocol has no answer for it.
    fn message(&self, _: &Notice<'_>) -> Option<String> {
        None
    }

    /// Whether the client reads no reply until it has sent its whole body.
    fn waits_for_upload(&self) -> bool {
        false
    }
}

/// How to tell one caller of a denial. The default speaks plain HTTP.
#[derive(Debug, Default)]
pub struct Voice(Option<Box<dyn Wording>>);

impl Voice {
    pub(super) fn new(wording: impl Wording + 'static) -> Self {
        Self(Some(Box::new(wording)))
    }

    /// Where no parser has spoken, some callers can still be told by their head.
    pub(crate) fn or_by_head(self, request: &Request<'_>) -> Self {
        match self.0 {
            Some(_) => self,
            None => grpc::voice_by_head(request)
                .or_else(|| git::voice_by_head(request))
                .or_else(|| aws::voice_by_head(request))
                .unwrap_or_default(),
        }
    }

    /// `other`, unless this one knows the caller's protocol.
    #[must_use]
    pub fn or_else(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub(super) fn or(self, wording: impl Wording + 'static) -> Self {
        if self.0.is_some() { self } else { Self::new(wording) }
    }

    /// The whole reply, apart from its length.
    pub fn reply(&self, denial: &Denial, request_id: &str) -> Response<Vec<u8>> {
        let notice = Notice::new(denial, request_id);
        let mut reply = self.0.as_ref().and_then(|wording| wording.reply(&notice)).unwrap_or_else(|| problem(&notice));
        reply.headers_mut().insert(Denial::HEADER, HeaderValue::from_static(notice.code));
        reply.headers_mut().extend(notice.retry_after.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))));
        reply
    }

    /// The text that answers a refused WebSocket message. Where there is none, the connection can only be closed.
    pub fn message(&self, denial: &Denial, request_id: &str) -> Option<String> {
        self.0.as_ref()?.message(&Notice::new(denial, request_id))
    }

    /// Whether the request's body must be read to its end, and dropped, before the reply.
    pub fn waits_for_upload(&self) -> bool {
        self.0.as_ref().is_some_and(|wording| wording.waits_for_upload())
    }
}

fn problem(notice: &Notice<'_>) -> Response<Vec<u8>> {
    #[derive(Serialize)]
    struct Problem<'a> {
        #[serde(flatten)]
        notice: &'a Notice<'a>,
        /// What npm and the OpenAI SDKs print.
        error: &'a str,
    }
    let body = serde_json::to_string(&Problem { notice, error: &notice.message }).unwrap_or_default() + "\n";
    response(notice.status, "application/problem+json", body)
}

pub(super) fn response(status: u16, content_type: &'static str, body: impl Into<Vec<u8>>) -> Response<Vec<u8>> {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::FORBIDDEN);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
