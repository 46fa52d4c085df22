//! An HTTP client that sends what it is given and reports all that comes back.

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use serde_json::Value;

use crate::{
    leak::{self, Watch},
    message::{Fields, Incoming, Outgoing, Stream, Version, read_head, text},
    request::Request,
    wait::{RUNTIME, patiently},
    wire::Wire,
};

/// A connection that can carry many requests.
pub struct Connection {
    transport: Transport,
    env: Arc<BTreeMap<String, String>>,
    /// A header for every request.
    always: Option<String>,
}

enum Transport {
    Http1 { wire: Wire, absolute: bool },
    Http2(SendRequest<Bytes>),
}

impl Connection {
    pub(crate) fn new(wire: Wire, version: Version, absolute: bool, env: Arc<BTreeMap<String, String>>) -> Self {
        let transport = match version {
            Version::Http1 => Transport::Http1 { wire, absolute },
            Version::Http2 => {
                let (requests, driver) = patiently("an HTTP/2 preface", h2::client::handshake(wire.take_io())).unwrap();
                RUNTIME.spawn(driver);
                Transport::Http2(requests)
            }
        };
        Self { transport, env, always: None }
    }

    pub(crate) fn always_sending(self, always: Option<String>) -> Self {
        Self { always, ..self }
    }

    /// Sends a request and reads its whole reply.
    pub fn send(&self, request: impl Into<Request>) -> Reply {
        self.start(request).reply()
    }

    /// Sends a request, and leaves its reply to be read.
    pub fn start(&self, request: impl Into<Request>) -> Call {
        self.start_all([request.into()]).remove(0)
    }

    /// Sends all the requests before it reads a reply. On HTTP/1.1 they go in one write.
    pub fn pipeline(&self, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
        self.start_all(requests).into_iter().map(Call::reply).collect()
    }

    /// The bytes under an HTTP/1.1 connection.
    pub fn wire(&self) -> &Wire {
        match &self.transport {
            Transport::Http1 { wire, .. } => wire,
            Transport::Http2(_) => panic!("an HTTP/2 connection keeps its bytes to itself"),
        }
    }

    fn start_all(&self, requests: impl IntoIterator<Item = Request>) -> Vec<Call> {
        let complete = |request| {
            self.always.iter().fold(request, |request: Request, line| request.header(line)).complete(&self.env)
        };
        let requests: Vec<_> = requests.into_iter().map(complete).collect();
        match &self.transport {
            Transport::Http1 { wire, absolute } => {
                wire.send(requests.iter().map(|request| request.to_http1(*absolute)).collect::<String>());
                requests
                    .iter()
                    .map(|request| Call::http1(wire, request.method == "HEAD", request.is_chunked()))
                    .collect()
            }
            Transport::Http2(sender) => requests.iter().map(|request| Call::http2(sender.clone(), request)).collect(),
        }
    }
}

impl Wire {
    /// Reads the HTTP/1 reply to a request that was sent as bytes.
    pub fn reply(&self) -> Reply {
        Call::http1(self, false, false).reply()
    }
}

/// A request in flight. It dereferences to its bodies; the reply's can be read after [`Call::head`].
pub struct Call {
    awaiting: Awaiting,
    stream: Stream,
}

enum Awaiting {
    Http1 { wire: Wire, bodiless: bool },
    Http2(ResponseFuture),
    Nothing,
}

impl Call {
    fn http1(wire: &Wire, bodiless: bool, chunked: bool) -> Self {
        let outgoing = if chunked { Outgoing::Chunked(wire.clone()) } else { Outgoing::Plain(wire.clone()) };
        let awaiting = Awaiting::Http1 { wire: wire.clone(), bodiless };
        Self { awaiting, stream: Stream { incoming: Incoming::Nothing, outgoing } }
    }

    fn http2(sender: SendRequest<Bytes>, request: &Request) -> Self {
        let ends_here = request.body.is_empty() && !request.streamed;
        let sender = patiently("room for an HTTP/2 stream", sender.ready());
        let (awaiting, outgoing) = match sender.map(|mut sender| sender.send_request(request.to_http2(), ends_here)) {
            Ok(Ok((reply, body))) => (Awaiting::Http2(reply), Outgoing::Http2(body)),
            Ok(Err(error)) if error.reason().is_none() && !error.is_io() => panic!("cannot send {request:?}: {error}"),
            _ => (Awaiting::Nothing, Outgoing::Nothing),
        };
        let mut stream = Stream { incoming: Incoming::Nothing, outgoing };
        if !request.body.is_empty() {
            stream.write(&request.body);
            stream.finish(&[]);
        }
        Self { awaiting, stream }
    }

    /// Reads the next status and headers, interim or final. The status is 0 if the gateway hung up instead.
    pub fn head(&mut self) -> (u16, Fields) {
        self.next_head().unwrap_or_default()
    }

    /// Reads the rest of the body, and its trailers if it ended cleanly.
    pub fn rest(&mut self) -> (Vec<u8>, Option<Fields>) {
        let (body, trailers) = self.stream.rest();
        leak::inspect_unpacked(leak::CLIENT, &body);
        (body, trailers)
    }

    /// Reads the whole reply.
    pub fn reply(mut self) -> Reply {
        let mut interim = Vec::new();
        let (status, headers) = loop {
            match self.head() {
                head @ (100 | 102..200, _) => interim.push(head),
                head => break head,
            }
        };
        let (body, trailers) = self.rest();
        let complete = status != 0 && trailers.is_some();
        Reply { interim, status, headers, body, trailers: trailers.unwrap_or_default(), complete }
    }

    fn next_head(&mut self) -> Option<(u16, Fields)> {
        match &mut self.awaiting {
            Awaiting::Http1 { wire, bodiless } => {
                let (line, headers) = read_head(wire)?;
                let status = line.strip_prefix("HTTP/1.").and_then(|rest| rest.get(2..5)?.parse().ok());
                let status = status.unwrap_or_else(|| panic!("not a status line: {line:?}"));
                if !*bodiless && !matches!(status, 100..200 | 204 | 304) {
                    self.stream.incoming =
                        Incoming::http1(wire, &headers).unwrap_or_else(|| Incoming::UntilClosed(wire.clone()));
                }
                Some((status, headers))
            }
            Awaiting::Http2(reply) => {
                if let Some(interim) = patiently("a reply", poll_fn(|context| reply.poll_informational(context))) {
                    let interim = interim.ok()?;
                    return Some((interim.status().as_u16(), Fields::received(interim.headers())));
                }
                let (head, body) = patiently("a reply", reply).ok()?.into_parts();
                self.stream.incoming = Incoming::Http2(body, Some(Watch::default()));
                Some((head.status.as_u16(), Fields::received(&head.headers)))
            }
            Awaiting::Nothing => None,
        }
    }
}

impl Deref for Call {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }
}

/// All that came back for one request.
pub struct Reply {
    /// The 1xx replies before it.
    pub interim: Vec<(u16, Fields)>,
    /// 0 if the gateway hung up or reset the stream instead.
    pub status: u16,
    /// Its headers.
    pub headers: Fields,
    /// As much of the body as came.
    pub body: Vec<u8>,
    /// Its trailers.
    pub trailers: Fields,
    /// Whether it ended cleanly.
    pub complete: bool,
}

impl Reply {
    /// The denial's code, if this is one.
    pub fn denial(&self) -> Option<&str> {
        self.headers.get("tollkeep-denial")
    }

    /// The body as text.
    pub fn text(&self) -> String {
        text(&self.body)
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Fails unless this is a whole reply with status 200.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status == 200 && self.complete && self.denial().is_none(), "expected 200, got {self:?}");
        self
    }

    /// Fails unless this is a denial with `code`, and the status that goes with it.
    #[track_caller]
    pub fn denied(self, code: &str) -> Self {
        assert!(self.is_denial(code), "expected {code}, got {self:?}");
        self
    }

    pub(crate) fn is_denial(&self, code: &str) -> bool {
        let statuses: &[u16] = match code {
            "ambiguous_request" | "unknown_protocol" | "invalid_proposal" => &[400],
            "token_expired" => &[401],
            "proxy_password" => &[407],
            "quota_reached" => &[429],
            "client_stalled" => &[408],
            "host_mismatch" => &[403, 421],
            "upgrade_not_granted" => &[426],
            "request_too_large" => &[403, 431],
            "secret_unavailable" | "upstream_failed" | "upstream_untrusted" | "reply_withheld" => &[502],
            "upstream_timeout" => &[504],
            _ => &[403],
        };
        self.denial() == Some(code) && statuses.contains(&self.status) && self.complete
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.complete { "" } else { " (aborted)" };
        write!(f, "{} {:?} {:?}{end}", self.status, self.headers.0, text(&self.body[..self.body.len().min(600)]))
    }
}
