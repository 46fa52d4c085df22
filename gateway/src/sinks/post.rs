//! POST over one kept connection, and what replies mean whatever the service.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header, uri::PathAndQuery};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use time::{OffsetDateTime, format_description::well_known::Rfc2822};
use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Sink, answer::Failure};
use crate::{config::Service, settings::Settings};

/// For one request, from connecting to the end of the reply. Elasticsearch waits a minute for a missing shard.
const DEADLINE: Duration = Duration::from_secs(90);
/// Elasticsearch answers for each record, with room here for a long error.
const MAX_REPLY_BYTES: usize = 8 << 20;
const AGENT: &str = concat!("Tollkeep/", env!("CARGO_PKG_VERSION"));

pub(super) struct Client<'a> {
    sink: &'a Sink,
    settings: &'a Settings,
    kept: Option<Connection>,
    /// Sent with every request, beside the operator's.
    pub(super) headers: HeaderMap,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    pub(super) body: Bytes,
}

impl<'a> Client<'a> {
    pub(super) fn new(sink: &'a Sink, settings: &'a Settings) -> Self {
        let headers = HeaderMap::from_iter([(header::USER_AGENT, HeaderValue::from_static(AGENT))]);
        Self { sink, settings, kept: None, headers }
    }

    /// Sends a batch to the service's own path, compressed.
    pub(super) async fn post(&mut self, to: &Service, kind: &'static str, body: Vec<u8>) -> Result<Reply, Failure> {
        let compressed = spawn_blocking(move || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
            encoder.write_all(&body).and_then(|()| encoder.finish())
        });
        let body = compressed.await.ok().and_then(Result::ok).ok_or("a batch could not be compressed")?;
        let mut request = request(&to.target, kind, body);
        request.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        self.send(to, request).await
    }

    /// Redirects are not followed, so a credential goes nowhere else.
    pub(super) async fn send(&mut self, to: &Service, mut request: Request<Full<Bytes>>) -> Result<Reply, Failure> {
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(to.headers.clone());
        self.sink.authorise(request.headers_mut()).await?;
        let attached_at = Instant::now();
        let late = |_| format!("{} did not answer within {} s", to.peer.endpoint, DEADLINE.as_secs());
        let reply = timeout(DEADLINE, self.exchange(to, request)).await.map_err(late)??;
        if matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            self.sink.note_rejection(attached_at);
        }
        if reply.status.is_success() && reply.has_type("text/html") {
            return Err("it answered with a web page. Check its `url`".into());
        }
        Ok(reply)
    }

    async fn exchange(&mut self, to: &Service, request: Request<Full<Bytes>>) -> Result<Reply, String> {
        // The receiver may have closed a kept connection meanwhile, which is no failure.
        if let Some(mut kept) = self.kept.take()
            && let Ok(reply) = kept.exchange(request.clone()).await
        {
            self.kept = Some(kept);
            return Ok(reply);
        }
        let broken = |error: &dyn std::fmt::Display| format!("HTTP/1.1 with {} failed: {error}", to.peer.endpoint);
        let (stream, _) = self.sink.connect(&to.peer, self.settings).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(|error| broken(&error))?;
        let mut connection = Connection { sender, _task: AbortOnDropHandle::new(tokio::spawn(driver)) };
        let reply = connection.exchange(request).await.map_err(|error| broken(&error))?;
        self.kept = Some(connection);
        Ok(reply)
    }
}

impl Connection {
    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<Reply, String> {
        let explain = |error: hyper::Error| match std::error::Error::source(&error) {
            Some(cause) => cause.to_string(),
            None => error.to_string(),
        };
        self.sender.ready().await.map_err(explain)?;
        let (head, body) = self.sender.send_request(request).await.map_err(explain)?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| error.to_string())?;
        Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes() })
    }
}

pub(super) fn request(target: &PathAndQuery, kind: &'static str, body: Vec<u8>) -> Request<Full<Bytes>> {
    let mut request = Request::new(body.into());
    (*request.method_mut(), *request.uri_mut()) = (Method::POST, Uri::from(target.clone()));
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    request
}

impl Reply {
    pub(super) fn has_type(&self, kind: &str) -> bool {
        self.headers.get(header::CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(kind.as_bytes()))
    }

    /// What it sets, as the value of a `Cookie` header.
    pub(super) fn cookies(&self) -> Option<HeaderValue> {
        let set = self.headers.get_all(header::SET_COOKIE).into_iter();
        let pairs: Vec<&str> = set.filter_map(|cookie| cookie.to_str().ok()?.split(';').next()).collect();
        HeaderValue::from_str(&pairs.join("; ")).ok().filter(|value| !value.is_empty())
    }

    /// A reply that says nothing against the records themselves. `detail` is the receiver's own wording.
    pub(super) fn failure(&self, detail: Option<&str>) -> Failure {
        let remedy = match self.status.as_u16() {
            401 | 403 => " (check its `token` or `credentials`)",
            300..=399 | 404 | 405 => " (check its `url`)",
            _ => "",
        };
        let detail = detail.unwrap_or_else(|| str::from_utf8(&self.body).unwrap_or_default());
        let cause = format!("it answered {}{remedy}{}{detail}", self.status, if detail.is_empty() { "" } else { ": " });
        let wait = self.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        Failure { cause, wait: wait.and_then(|text| retry_after(text, OffsetDateTime::now_utc())) }
    }
}

fn retry_after(text: &str, now: OffsetDateTime) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (OffsetDateTime::parse(text, &Rfc2822).ok()? - now).try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = OffsetDateTime::from_unix_timestamp(1_700_000_000).unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Tue, 14 Nov 2023 22:14:00 GMT", Some(40)),
            ("Tue, 14 Nov 2023 22:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
