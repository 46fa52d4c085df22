//! A byte stream, plain or TLS, with blocking calls.

use std::{
    io, mem,
    net::{SocketAddr, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{
    leak::{CLIENT, Watch},
    wait::{RUNTIME, patiently},
};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// One end of a connection. Clones are the same end, and the last to be dropped closes it.
///
/// A client's end checks all that it reads for secrets, and gives up after [`PATIENCE`](crate::PATIENCE).
#[derive(Clone)]
pub struct Wire(Arc<Mutex<State>>);

struct State {
    io: Box<dyn Io>,
    unread: BytesMut,
    side: Side,
    watch: Watch,
    /// For chunked bodies and WebSockets, whose framing may split a secret on the wire.
    chunks: Watch,
    broken: bool,
}

/// Whose end it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    /// The mock's HTTP server, where secrets belong.
    Server,
    /// The far end of a tunnel, or a syslog receiver.
    BarePort,
}

impl Wire {
    /// A client's connection to `address`, such as `127.0.0.1:3128`.
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        Self::client(TcpStream::connect(address.parse::<SocketAddr>().unwrap()).unwrap())
    }

    /// The client's end of `socket`.
    pub fn client(socket: TcpStream) -> Self {
        Self::new(socket, Side::Client)
    }

    pub(crate) fn new(socket: TcpStream, side: Side) -> Self {
        let _runtime = RUNTIME.enter();
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        Self::over(Box::new(tokio::net::TcpStream::from_std(socket).unwrap()), side)
    }

    pub(crate) fn unix(socket: std::os::unix::net::UnixStream) -> Self {
        let _runtime = RUNTIME.enter();
        socket.set_nonblocking(true).unwrap();
        Self::over(Box::new(tokio::net::UnixStream::from_std(socket).unwrap()), Side::Client)
    }

    fn over(io: Box<dyn Io>, side: Side) -> Self {
        let (watch, chunks) = (Watch::default(), Watch::default());
        Self(Arc::new(Mutex::new(State { io, unread: BytesMut::new(), side, watch, chunks, broken: false })))
    }

    /// Sends `bytes`, and says whether the peer was still there to take them.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> bool {
        let io = &mut self.state().io;
        RUNTIME.block_on(async { io.write_all(bytes.as_ref()).await.and(io.flush().await) }).is_ok()
    }

    /// Ends the sending half cleanly. The other half stays open.
    pub fn half_close(&self) {
        // A peer that has gone needs no goodbye.
        let _ = RUNTIME.block_on(self.state().io.shutdown());
    }

    /// Closes the socket, with no TLS goodbye.
    pub fn cut(&self) {
        drop(self.take_io());
    }

    /// Reads `count` bytes, or `None` if the stream ends first.
    pub fn read(&self, count: usize) -> Option<Bytes> {
        self.parse(|unread| (unread.len() >= count).then_some(count))
    }

    /// Reads up to and including `end`, or `None` if the stream ends first.
    pub fn read_through(&self, end: &str) -> Option<Bytes> {
        self.parse(|unread| memchr::memmem::find(unread, end.as_bytes()).map(|at| at + end.len()))
    }

    /// Reads until the peer closes or resets the connection.
    pub fn read_to_end(&self) -> Vec<u8> {
        std::iter::from_fn(|| self.read_some(usize::MAX)).flatten().collect()
    }

    pub(crate) fn read_some(&self, most: usize) -> Option<Bytes> {
        self.parse(|unread| (!unread.is_empty()).then(|| unread.len().min(most)))
    }

    /// Takes the data of a chunk or a frame that has just been read, to find a secret that their framing splits.
    pub fn inspect_chunk(&self, data: &[u8]) {
        let mut state = self.state();
        if state.side == Side::Client {
            state.chunks.see(CLIENT, data);
        }
    }

    /// Whether the stream ended in a reset, or TLS ended without its goodbye.
    pub fn is_broken(&self) -> bool {
        self.state().broken
    }

    /// Reads until `length` says how much to take.
    fn parse(&self, length: impl Fn(&[u8]) -> Option<usize>) -> Option<Bytes> {
        let mut state = self.state();
        loop {
            if let Some(length) = length(&state.unread) {
                return Some(state.unread.split_to(length).freeze());
            }
            match state.fill() {
                Ok(0) => return None,
                Ok(_) => {}
                Err(_) => {
                    state.broken = true;
                    return None;
                }
            }
        }
    }

    /// Hands the stream to another protocol.
    pub(crate) fn take_io(&self) -> Box<dyn Io> {
        mem::replace(&mut self.state().io, Box::new(tokio::io::empty()))
    }

    pub(crate) fn put_io(&self, io: impl Io + 'static) {
        self.state().io = Box::new(io);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn fill(&mut self) -> io::Result<usize> {
        self.unread.reserve(32 * 1024);
        let read = self.io.read_buf(&mut self.unread);
        let (place, count) = match self.side {
            Side::Client => (CLIENT, patiently("the gateway to send or close", read)?),
            Side::BarePort => ("what a bare port received", RUNTIME.block_on(read)?),
            Side::Server => return RUNTIME.block_on(read),
        };
        self.watch.see(place, &self.unread[self.unread.len() - count..]);
        Ok(count)
    }
}
