//! WebSocket. Both ends of one are here, and the cases are in the modules.

mod approvals;
mod limits;
mod opening;
mod rules;
mod secrets;

use std::sync::{Arc, Mutex};

use tollkeep_conformance::{Exchange, Request, Sandbox, Wire, World, request};
use tungstenite::handshake::derive_accept_key;

const KEY: &str = "AAECAwQFBgcICQoLDA0ODw==";
/// The first byte of a frame is its opcode and, if it ends its message, `LAST`.
const LAST: u8 = 0x80;
pub(crate) const TEXT: u8 = LAST | 1;
const BINARY: u8 = LAST | 2;
const CLOSE: u8 = LAST | 8;
pub(crate) const PING: u8 = LAST | 9;

const LIVE: &str = "allow: [{id: live, host: [api.example.com, h2.example.com], websocket: allow, secret: github}]";

type Frame = (u8, Vec<u8>);

/// One end of a WebSocket, framed by hand so that the gateway is not judged by its own library.
pub(crate) struct Socket {
    wire: Wire,
    is_client: bool,
}

impl Socket {
    pub(crate) fn open(sandbox: &Sandbox, request: Request) -> Self {
        let connection = sandbox.open(&request.origin());
        let reply = connection.send(request);
        assert_eq!(reply.status, 101, "{reply:?}");
        assert_eq!(reply.headers.get("sec-websocket-accept"), Some(&*derive_accept_key(KEY.as_bytes())));
        Self { wire: connection.wire().clone(), is_client: true }
    }

    pub(crate) fn accept(exchange: &mut Exchange, more: &[&str]) -> Self {
        let key = derive_accept_key(exchange.request.headers.get("sec-websocket-key").unwrap().as_bytes());
        let accept = format!("sec-websocket-accept: {key}");
        exchange.head(101, &[&["connection: upgrade", "upgrade: websocket", &accept], more].concat());
        Self { wire: exchange.wire().clone(), is_client: false }
    }

    pub(crate) fn send(&self, first: u8, payload: impl AsRef<[u8]>) -> bool {
        let (mut payload, masked) = (payload.as_ref().to_vec(), if self.is_client { 0x80 } else { 0 });
        let mut frame = match payload.len() {
            short @ ..126 => vec![first, masked | short as u8],
            medium @ ..65536 => [&[first, masked | 126][..], &(medium as u16).to_be_bytes()].concat(),
            long => [&[first, masked | 127][..], &(long as u64).to_be_bytes()].concat(),
        };
        if self.is_client {
            frame.extend([1, 2, 3, 4]);
            payload.iter_mut().zip([1, 2, 3, 4].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        }
        self.wire.send([frame, payload].concat())
    }

    fn next(&self) -> Option<Frame> {
        let head = self.wire.read(2)?;
        assert_eq!(head[1] >= 0x80, !self.is_client, "only frames to a server are masked");
        let number = |size| Some(self.wire.read(size)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)));
        let length = match head[1] & 0x7f {
            126 => number(2)?,
            127 => number(8)?,
            short => short.into(),
        };
        let mask = self.wire.read(if self.is_client { 0 } else { 4 })?;
        let mut payload = self.wire.read(length)?.to_vec();
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        // A control frame may come between the parts of a message.
        if head[0] & 8 == 0 {
            self.wire.inspect_chunk(&payload);
        }
        Some((head[0], payload))
    }

    #[track_caller]
    pub(crate) fn text(&self, first: u8) -> String {
        let (found, payload) = self.next().expect("a frame");
        assert_eq!(found, first, "{}", payload.escape_ascii());
        String::from_utf8(payload).unwrap()
    }

    #[track_caller]
    pub(crate) fn ask(&self, text: impl AsRef<[u8]>) -> String {
        self.send(TEXT, text);
        self.text(TEXT)
    }

    /// The reason of a close frame with `code`, after which the connection must end.
    #[track_caller]
    pub(crate) fn closed(self, code: u16) -> String {
        let (first, payload) = self.next().expect("a close frame");
        assert_eq!((first, &payload[..2]), (CLOSE, &code.to_be_bytes()[..]), "{}", payload.escape_ascii());
        assert_eq!(self.next(), None);
        String::from_utf8(payload[2..].to_vec()).unwrap()
    }
}

pub(crate) fn upgrade(url: &str) -> Request {
    let handshake = request(&format!("GET {url}")).header("connection: Upgrade").header("upgrade: websocket");
    handshake.header("sec-websocket-version: 13").header(&format!("sec-websocket-key: {KEY}"))
}

/// The data messages that have reached the upstream.
#[derive(Clone, Default)]
pub(crate) struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    /// Sends every frame back, on `/live`.
    pub(crate) fn echo(world: &World) -> Self {
        let heard = Self::default();
        let log = heard.clone();
        world.upstream.on("/live", move |exchange| {
            let socket = Socket::accept(exchange, &[]);
            while let Some((first, payload)) = socket.next() {
                if matches!(first, TEXT | BINARY) {
                    log.0.lock().unwrap().push(String::from_utf8_lossy(&payload).into());
                }
                socket.send(first, payload);
                if first == CLOSE {
                    break;
                }
            }
            exchange.hang_up();
        });
        heard
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
