//! Sockets that tasks serve, and that their owner can still close at once.

use std::{
    io,
    net::{self, SocketAddr},
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::{
    io::ReadBuf,
    net::{TcpListener, TcpStream, UdpSocket},
    runtime::Handle,
};

use crate::{dns::Datagrams, ingress::Listener};

/// Package managers connect in bursts. The kernel may cap this further.
pub(super) const BACKLOG: i32 = 4096;

/// Dropping this closes the socket, whoever still has a [`Lent`] of it.
pub(super) struct Owned<S>(Lent<S>);

/// Once the socket is closed, nothing more arrives.
pub(super) struct Lent<S>(Arc<Mutex<Option<S>>>);

impl<S> Owned<S> {
    pub(super) fn new(socket: S) -> Self {
        Self(Lent(Arc::new(Mutex::new(Some(socket)))))
    }

    pub(super) fn lend(&self) -> Lent<S> {
        Lent(self.0.0.clone())
    }
}

impl<S> Drop for Owned<S> {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

impl<L: Listener> Listener for Lent<L> {
    type Connection = L::Connection;

    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<io::Result<L::Connection>> {
        self.0.lock().as_ref().map_or(Poll::Pending, |listener| listener.poll_next(cx))
    }

    fn queued(&self) -> Option<L::Connection> {
        self.0.lock().as_ref()?.queued()
    }
}

impl Datagrams for Lent<UdpSocket> {
    fn poll_query(&self, cx: &mut Context<'_>, query: &mut ReadBuf<'_>) -> Poll<io::Result<SocketAddr>> {
        self.0.lock().as_ref().map_or(Poll::Pending, |socket| socket.poll_query(cx, query))
    }

    fn reply(&self, reply: &[u8], to: SocketAddr) {
        self.0.lock().iter().for_each(|socket| socket.reply(reply, to));
    }
}

impl Listener for TcpListener {
    type Connection = TcpStream;

    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
        self.poll_accept(cx).map_ok(|(tcp, _)| without_delay(tcp))
    }

    fn queued(&self) -> Option<TcpStream> {
        let (socket, _) = SockRef::from(self).accept().ok()?;
        socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into())).ok().map(without_delay)
    }
}

fn without_delay(tcp: TcpStream) -> TcpStream {
    // This fails only on a connection that is gone already, and that is still worth a record.
    tcp.set_nodelay(true).ok();
    tcp
}

/// Returns the address too, with port 0 resolved.
pub(super) fn listen(address: SocketAddr) -> io::Result<(Owned<TcpListener>, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = net::TcpListener::from(socket);
    let address = listener.local_addr()?;
    Ok((own_tcp(listener)?, address))
}

pub(super) fn own_tcp(listener: net::TcpListener) -> io::Result<Owned<TcpListener>> {
    Handle::try_current().map_err(io::Error::other)?;
    listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).map(Owned::new)
}

pub(super) fn own_udp(socket: net::UdpSocket) -> io::Result<Owned<UdpSocket>> {
    socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket)).map(Owned::new)
}
