//! A client of the admin API, on its socket, over TLS or on the console's port.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use serde_json::Value;

use crate::{
    audit::Event,
    client::{Call, Connection, Reply},
    message::{Part, Version},
    request::request,
    sandbox::{Sandbox, Way},
    tls::Roots,
    wire::Wire,
    world::World,
};

/// A caller. Each call has a connection of its own.
#[derive(Clone)]
pub struct Admin {
    place: Place,
    token: Option<String>,
}

#[derive(Clone)]
enum Place {
    Socket(PathBuf),
    Port(String, Roots),
    Console(String),
}

impl World {
    /// The operator, on the socket of `serve`.
    pub fn admin(&self) -> Admin {
        Admin::at(self.path("state/admin.sock"))
    }
}

impl Admin {
    /// The operator, on this socket.
    pub fn at(socket: PathBuf) -> Self {
        Self { place: Place::Socket(socket), token: None }
    }

    /// A caller with no token, on an address such as `127.0.0.1:7443`.
    pub fn over_tls(address: &str, roots: Roots) -> Self {
        Self { place: Place::Port(address.into(), roots), token: None }
    }

    /// A caller with no token, on the address of a console.
    pub fn at_console(address: &str) -> Self {
        Self { place: Place::Console(address.into()), token: None }
    }

    /// The owner of `token`, at the same place.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    /// Makes a call such as `POST /v1/sandboxes`. The status is 0 if no gateway answers.
    pub fn call(&self, line: &str, body: impl Display) -> Reply {
        self.call_with(line, &[], &body.to_string())
    }

    /// Like [`Admin::call`], with more headers.
    pub fn call_with(&self, line: &str, headers: &[String], body: &str) -> Reply {
        self.start(line, headers, body).reply()
    }

    /// Like [`Admin::call_with`], on the socket. `meanwhile` runs once the gateway has taken the head and awaits the body.
    #[track_caller]
    pub fn call_around(&self, line: &str, headers: &[String], body: &str, meanwhile: impl FnOnce()) -> Reply {
        const GO_ON: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
        let Place::Socket(path) = &self.place else { panic!("only on the socket") };
        let mut head = vec![format!("{line} HTTP/1.1"), "host: tollkeep".into(), "expect: 100-continue".into()];
        head.push(format!("content-length: {}", body.len()));
        head.extend_from_slice(headers);
        head.extend(self.token.iter().map(|token| format!("authorization: Bearer {token}")));
        let (mut socket, mut interim) = (UnixStream::connect(path).unwrap(), [0_u8; GO_ON.len()]);
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.write_all(format!("{}\r\n\r\n", head.join("\r\n")).as_bytes()).unwrap();
        socket.read_exact(&mut interim).unwrap();
        assert_eq!(interim.as_slice(), GO_ON);
        meanwhile();
        socket.write_all(body.as_bytes()).unwrap();
        Wire::unix(socket).reply()
    }

    /// What a GET of `target` yields.
    #[track_caller]
    pub fn get(&self, target: &str) -> Value {
        self.call(&format!("GET {target}"), "").is(200)
    }

    /// Opens an event stream.
    #[track_caller]
    pub fn events(&self, target: &str) -> Events {
        let mut call = self.start(&format!("GET {target}"), &[], "");
        let (status, headers) = call.head();
        assert_eq!((status, headers.get("content-type")), (200, Some("application/x-ndjson")));
        Events { call, unread: Vec::new() }
    }

    /// A client inside the sandbox with this name or id, which is on a proxy or a transparent attachment.
    #[track_caller]
    pub fn enter(&self, sandbox: &str) -> Sandbox {
        let [shown, inside] = ["", "/env"].map(|rest| self.get(&format!("/v1/sandboxes/{sandbox}{rest}")));
        let (way, address) = match shown["attach"]["proxy"].as_str() {
            Some(address) => (Way::Connect, address),
            None => (Way::Transparent, shown["attach"]["transparent"].as_str().expect("an address")),
        };
        let env: BTreeMap<String, String> = serde_json::from_value(inside["variables"].clone()).unwrap();
        Sandbox::new(way, address.parse().unwrap(), env, Roots::from_pem(inside["ca"].as_str().unwrap()), None)
    }

    fn start(&self, line: &str, headers: &[String], body: &str) -> Call {
        let wire = match &self.place {
            // The other end of a new pair is closed at once, as a dead gateway's is.
            Place::Socket(path) => {
                Wire::unix(UnixStream::connect(path).unwrap_or_else(|_| UnixStream::pair().unwrap().0))
            }
            Place::Port(address, roots) => {
                let wire = Wire::connect(address);
                wire.start_tls(address.rsplit_once(':').unwrap().0, roots.config(Version::Http1)).unwrap();
                wire
            }
            Place::Console(address) => Wire::connect(address),
        };
        let host = if let Place::Console(address) = &self.place { address } else { "tollkeep" };
        let call = request(&line.replacen(' ', &format!(" {host}"), 1)).body(body);
        let call = headers.iter().fold(call, |call, header| call.header(header));
        let call = self.token.iter().fold(call, |call, token| call.header(&format!("authorization: Bearer {token}")));
        Connection::new(wire, Version::Http1, false, Default::default()).start(call)
    }
}

/// A stream of audit records, less the [open](Event::is_open) ones.
pub struct Events {
    call: Call,
    unread: Vec<u8>,
}

impl Events {
    /// The records up to and including the first that has `value` at `path`.
    #[track_caller]
    pub fn through(&mut self, path: &str, value: &str) -> Vec<Event> {
        let mut events = Vec::<Event>::new();
        while events.last().is_none_or(|last| last.get(path) != value) {
            events.push(self.next().unwrap_or_else(|end| panic!("{end:?} before {path} was {value}: {events:?}")));
        }
        events
    }

    /// The remaining records, and whether the stream then ended cleanly.
    pub fn rest(mut self) -> (Vec<Event>, bool) {
        let mut events = Vec::new();
        loop {
            match self.next() {
                Ok(event) => events.push(event),
                Err(end) => return (events, end != Part::Abort),
            }
        }
    }

    fn next(&mut self) -> Result<Event, Part> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let event = Event::parse(&String::from_utf8(self.unread.drain(..=end).collect()).unwrap());
                if event.is_open() {
                    continue;
                }
                return Ok(event);
            }
            match self.call.part() {
                Part::Data(data) => self.unread.extend(data),
                end => return Err(end),
            }
        }
    }
}

impl Reply {
    /// Fails unless the admin API answered with `status`. Yields the body, or null if there is none.
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert!(self.status == status && self.complete, "expected {status}, got {self:?}");
        if self.body.is_empty() { Value::Null } else { self.json() }
    }

    /// Fails unless the admin API refused as `how` says: a status, a code and any field, as in `409 name_taken name`.
    /// Yields the detail.
    #[track_caller]
    pub fn refused(self, how: &str) -> String {
        assert_eq!(self.headers.get("content-type"), Some("application/problem+json"), "expected {how}, got {self:?}");
        let problem = self.json();
        let text = |key: &str| problem[key].as_str().unwrap_or_default();
        assert_eq!(format!("{} {} {}", self.status, text("code"), text("field")).trim_end(), how, "{problem}");
        assert_eq!(problem["status"], self.status);
        text("detail").into()
    }
}
