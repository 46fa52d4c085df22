//! The server behind the gateway. It records every connection and request, and answers as the test tells it to.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    ops::{Deref, DerefMut},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use bytes::Bytes;
use h2::server::SendResponse;
use socket2::{Domain, Socket, Type};

use crate::{
    leak,
    message::{Fields, Incoming, Outgoing, Stream, Version, read_head},
    tls::{Authority, Roots},
    wait::{Journal, RUNTIME},
    wire::{Side, Wire},
};

const PORTS: [u16; 3] = [80, 443, 8443];
const TLS_HANDSHAKE: u8 = 0x16;

type Handler = Arc<dyn Fn(&mut Exchange) + Send + Sync>;

/// Serves every host on every routed address, on ports 80, 443 and 8443, with or without TLS.
///
/// It answers `200 ok` unless told otherwise. A host's first label picks special behaviour: `h2` speaks HTTP/2, and
/// `self-signed`, `expired` and `misnamed` have certificates to match. `siem` is an audit sink, so no body that it gets
/// may hold a real secret. Nor may a webhook's notice.
#[derive(Clone)]
pub struct Upstream(Arc<Shared>);

struct Shared {
    authority: Authority,
    http2_everywhere: AtomicBool,
    handlers: Mutex<Vec<(String, Handler)>>,
    dials: Journal<SocketAddr>,
    requests: Journal<Seen>,
}

/// A request as the upstream received it.
#[derive(Debug, Clone)]
pub struct Seen {
    /// Its connection's index in [`Upstream::dials`].
    pub connection: usize,
    /// Its version.
    pub version: Version,
    /// Its method.
    pub method: String,
    /// `Host` or `:authority`.
    pub host: String,
    /// The path and query.
    pub target: String,
    /// Its headers.
    pub headers: Fields,
    /// Its body, once [`Exchange::read_body`] has read it.
    pub body: Vec<u8>,
    /// `None` until the body has been read to a clean end.
    pub trailers: Option<Fields>,
}

impl Upstream {
    pub(crate) fn start() -> Self {
        let upstream = Self(Arc::new(Shared {
            authority: Authority::new("Mock upstream CA"),
            http2_everywhere: AtomicBool::new(false),
            handlers: Mutex::default(),
            dials: Journal::default(),
            requests: Journal::default(),
        }));
        for port in PORTS {
            upstream.listen(port, Self::serve);
        }
        upstream
    }

    /// Answers the requests whose path is `path` with `handler`, in place of any earlier one.
    pub fn on(&self, path: &str, handler: impl Fn(&mut Exchange) + Send + Sync + 'static) {
        self.0.handlers.lock().unwrap().push((path.into(), Arc::new(handler)));
    }

    /// Hands each connection to `port` to `script`, as bare bytes. No real secret may be among them.
    pub fn on_port(&self, port: u16, script: impl Fn(Wire) + Send + Sync + 'static) {
        self.listen(port, move |_, socket, _| script(Wire::new(socket, Side::BarePort)));
    }

    /// The same, inside TLS.
    pub fn on_tls_port(&self, port: u16, script: impl Fn(Wire) + Send + Sync + 'static) {
        self.listen(port, move |upstream, socket, _| {
            let (dialled, wire) = (socket.local_addr().unwrap().ip(), Wire::new(socket, Side::BarePort));
            if upstream.0.authority.accept(&wire, dialled, false).is_ok() {
                script(wire);
            }
        });
    }

    /// Says `hello` to each connection to `port`, and hangs up.
    pub fn greet_on(&self, port: u16) {
        self.on_port(port, |wire| {
            wire.send("hello");
        });
    }

    /// The address that each connection so far was made to.
    pub fn dials(&self) -> Vec<SocketAddr> {
        self.0.dials.entries().clone()
    }

    /// The requests so far. Each is recorded as soon as its head arrives.
    pub fn requests(&self) -> Vec<Seen> {
        self.0.requests.entries().clone()
    }

    /// The targets of the requests so far.
    pub fn targets(&self) -> Vec<String> {
        self.0.requests.entries().iter().map(|seen| seen.target.clone()).collect()
    }

    /// The newest request.
    #[track_caller]
    pub fn last(&self) -> Seen {
        let last = self.0.requests.entries().last().cloned();
        last.expect("the upstream has seen a request")
    }

    /// Fails if anything has so much as connected.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.dials(), [], "the upstream was dialled, and saw {:?}", self.requests());
    }

    /// What a client needs to trust the upstream itself.
    pub fn roots(&self) -> Roots {
        Roots::from_pem(&self.ca_pem())
    }

    pub(crate) fn ca_pem(&self) -> String {
        self.0.authority.pem()
    }

    pub(crate) fn take_requests(&self) -> Vec<Seen> {
        std::mem::take(&mut self.0.requests.entries())
    }

    pub(crate) fn offer_http2_everywhere(&self, offer: bool) {
        self.0.http2_everywhere.store(offer, Ordering::SeqCst);
    }

    fn listen(&self, port: u16, serve: impl Fn(&Self, TcpStream, usize) + Send + Sync + 'static) {
        let serve = Arc::new(serve);
        let ipv4 = bind((Ipv4Addr::UNSPECIFIED, port).into()).unwrap();
        for listener in [ipv4].into_iter().chain(bind((Ipv6Addr::UNSPECIFIED, port).into())) {
            let (upstream, serve) = (self.clone(), serve.clone());
            thread::spawn(move || {
                for socket in listener.incoming().flatten() {
                    let connection = upstream.0.dials.push(socket.local_addr().unwrap());
                    let (upstream, serve) = (upstream.clone(), serve.clone());
                    thread::spawn(move || serve(&upstream, socket, connection));
                }
            });
        }
    }

    fn serve(&self, socket: TcpStream, connection: usize) {
        let mut first = [0; 4];
        let tls = socket.peek(&mut first).is_ok() && first[0] == TLS_HANDSHAKE;
        let in_clear = if first == *b"PRI " { Version::Http2 } else { Version::Http1 };
        let dialled = socket.local_addr().unwrap().ip();
        let wire = Wire::new(socket, Side::Server);
        let http2 = self.0.http2_everywhere.load(Ordering::SeqCst);
        match if tls { self.0.authority.accept(&wire, dialled, http2) } else { Ok(in_clear) } {
            Ok(Version::Http1) => self.serve_http1(&wire, connection),
            Ok(Version::Http2) => self.serve_http2(&wire, connection),
            Err(_) => {}
        }
    }

    fn serve_http1(&self, wire: &Wire, connection: usize) {
        while let Some((line, headers)) = read_head(wire) {
            let [method, target, "HTTP/1.1"] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("the upstream received the request line {line:?}")
            };
            let incoming = Incoming::http1(wire, &headers).unwrap_or(Incoming::Nothing);
            let host = headers.get("host").expect("a forwarded request has a Host").to_owned();
            let seen = Seen::new(connection, Version::Http1, [method, &host, target], headers);
            self.handle(seen, incoming, Responder::Http1(wire.clone()));
        }
    }

    fn serve_http2(&self, wire: &Wire, connection: usize) {
        let Ok(mut server) = RUNTIME.block_on(h2::server::handshake(wire.take_io())) else { return };
        while let Some(Ok((request, responder))) = RUNTIME.block_on(server.accept()) {
            let (head, body) = request.into_parts();
            let host = head.uri.authority().expect("a forwarded request has an :authority").as_str();
            let line = [head.method.as_str(), host, head.uri.path_and_query().unwrap().as_str()];
            let seen = Seen::new(connection, Version::Http2, line, Fields::from_map(&head.headers));
            let upstream = self.clone();
            thread::spawn(move || upstream.handle(seen, Incoming::Http2(body, None), Responder::Http2(responder)));
        }
    }

    fn handle(&self, request: Seen, incoming: Incoming, responder: Responder) {
        let path = request.target.split('?').next().unwrap();
        let handler = self.0.handlers.lock().unwrap().iter().rfind(|(on, _)| on == path).map(|(_, run)| run.clone());
        let index = self.0.requests.push(request.clone());
        let stream = Stream { incoming, outgoing: Outgoing::Nothing };
        let mut exchange = Exchange { request, stream, responder, upstream: self.clone(), index };
        match handler {
            Some(handler) => handler(&mut exchange),
            None if exchange.read_body() => exchange.reply(200, &[], "ok"),
            None => exchange.hang_up(),
        }
    }
}

fn bind(address: SocketAddr) -> Option<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).ok()?;
    if address.is_ipv6() {
        socket.set_only_v6(true).ok()?;
    }
    socket.bind(&address.into()).and_then(|()| socket.listen(1024)).ok()?;
    Some(socket.into())
}

impl Seen {
    fn new(connection: usize, version: Version, line: [&str; 3], headers: Fields) -> Self {
        let [method, host, target] = line.map(str::to_owned);
        Self { connection, version, method, host, target, headers, body: Vec::new(), trailers: None }
    }
}

/// One request, for a handler to answer. It dereferences to its bodies; the reply's can be written after `head`.
pub struct Exchange {
    /// What was asked.
    pub request: Seen,
    stream: Stream,
    responder: Responder,
    upstream: Upstream,
    index: usize,
}

enum Responder {
    Http1(Wire),
    Http2(SendResponse<Bytes>),
}

impl Exchange {
    /// Reads and records the request's body, and says whether it ended cleanly.
    pub fn read_body(&mut self) -> bool {
        (self.request.body, self.request.trailers) = self.stream.rest();
        if self.request.host.starts_with("siem.") {
            leak::inspect("what a sink received", &self.request.body);
        } else if !self.request.headers.all("webhook-id").is_empty() {
            leak::inspect("what a webhook received", &self.request.body);
        }
        if let Some(recorded) = self.upstream.0.requests.entries().get_mut(self.index) {
            recorded.clone_from(&self.request);
        }
        self.request.trailers.is_some()
    }

    /// Sends a whole reply, with its length.
    pub fn reply(&mut self, status: u16, headers: &[&str], body: impl AsRef<[u8]>) {
        let length = format!("content-length: {}", body.as_ref().len());
        self.head(status, &[headers, &[&length]].concat());
        if self.request.method != "HEAD" {
            self.write(body);
            self.finish(&[]);
        }
    }

    /// Sends a status and headers that end an HTTP/2 stream, as a gRPC reply that is only trailers does.
    pub fn head_alone(&mut self, status: u16, headers: &[&str]) {
        let Responder::Http2(responder) = &mut self.responder else { panic!("only HTTP/2 can end a reply so") };
        let mut head = http::Response::builder().status(status).body(()).unwrap();
        *head.headers_mut() = Fields::parse(headers).to_map();
        responder.send_response(head, true).unwrap();
    }

    /// Sends a status, interim or final, and headers. On HTTP/1.1 a body with no `content-length` is chunked.
    pub fn head(&mut self, status: u16, headers: &[&str]) {
        let mut headers = Fields::parse(headers);
        let bodiless = matches!(status, 100..200 | 204 | 304) || self.request.method == "HEAD";
        match &mut self.responder {
            Responder::Http1(wire) => {
                self.stream.outgoing = Outgoing::Plain(wire.clone());
                if !bodiless && headers.get("content-length").is_none() {
                    headers.0.push(("transfer-encoding".into(), "chunked".into()));
                    self.stream.outgoing = Outgoing::Chunked(wire.clone());
                }
                wire.send(format!("HTTP/1.1 {status} Mock\r\n{}", headers.to_block()));
            }
            Responder::Http2(responder) => {
                let mut head = http::Response::builder().status(status).body(()).unwrap();
                *head.headers_mut() = headers.to_map();
                if status < 200 {
                    responder.send_informational(head).unwrap();
                } else if let Ok(body) = responder.send_response(head, bodiless) {
                    self.stream.outgoing = Outgoing::Http2(body);
                }
            }
        }
    }

    /// The bytes under an HTTP/1.1 exchange, for a reply that is scripted by hand.
    pub fn wire(&self) -> &Wire {
        match &self.responder {
            Responder::Http1(wire) => wire,
            Responder::Http2(_) => panic!("an HTTP/2 exchange keeps its bytes to itself"),
        }
    }

    /// Closes the connection, or resets the stream, without a reply.
    pub fn hang_up(&mut self) {
        match &mut self.responder {
            Responder::Http1(wire) => wire.cut(),
            Responder::Http2(responder) => responder.send_reset(h2::Reason::INTERNAL_ERROR),
        }
    }
}

impl Deref for Exchange {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl DerefMut for Exchange {
    fn deref_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }
}
