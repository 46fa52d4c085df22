//! The stream under hyper's HTTP/1 server, with what hyper has no hook for: interim responses, our own answer to a
//! request that it cannot parse, and knowing what the connection is waiting for.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::Response;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::heads::Heads;
use crate::{standing::Watch, transport::Stream};

/// Enough for most requests' heads.
const FIRST_READ_BYTES: usize = 4096;

pub(super) struct Wire {
    stream: Stream,
    state: Arc<Mutex<State>>,
    /// Read from the stream, and not yet rationed out.
    unread: Bytes,
    /// Interim responses that are being written. They go before anything else.
    interim: Bytes,
    /// hyper is part-way through writing, so nothing may come between its bytes.
    writing: bool,
}

/// What the wire and the service tell each other.
#[derive(Default)]
pub(super) struct State {
    pub(super) heads: Heads,
    pub(super) phase: Phase,
    pub(super) requests: u64,
    /// Grows whenever bytes move.
    pub(super) moves: u64,
    pub(super) interim: Vec<u8>,
    /// For the reply that is being sent.
    pub(super) watch: Option<Watch>,
    /// The last request's body was taken to its end before its reply was over.
    pub(super) is_body_done: bool,
}

impl State {
    /// Whether hyper holds nothing that the next request needs.
    pub(super) fn is_at_rest(&self) -> bool {
        self.phase == Phase::BetweenRequests && self.is_body_done && self.heads.is_even()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    BetweenRequests,
    Deciding,
    Replying,
    /// The reply is complete, and some of it may still be in hyper's buffer.
    Flushing,
}

/// The head of `response` as HTTP/1.1 spells it. Names and values are valid by their types.
pub(super) fn encode_head<B>(response: &Response<B>, out: &mut Vec<u8>) {
    let status = response.status();
    out.extend(format!("HTTP/1.1 {} {}\r\n", status.as_str(), status.canonical_reason().unwrap_or_default()).bytes());
    for (name, value) in response.headers() {
        out.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    out.extend(b"\r\n");
}

impl Wire {
    pub(super) fn new(stream: Stream, state: Arc<Mutex<State>>) -> Self {
        Self { stream, state, unread: Bytes::new(), interim: Bytes::new(), writing: false }
    }

    /// `read_ahead` is what hyper had read and not used.
    pub(super) fn into_stream(mut self, read_ahead: &[u8]) -> Stream {
        self.stream.unread(&self.unread);
        self.stream.unread(read_ahead);
        self.stream
    }

    /// Waits, without a buffer, until the client sends something. Says false if it has closed instead.
    pub(super) fn poll_arrival(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.unread.is_empty() {
            let mut room = [MaybeUninit::uninit(); FIRST_READ_BYTES];
            let mut first = ReadBuf::uninit(&mut room);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut first))?;
            self.unread = Bytes::copy_from_slice(first.filled());
        }
        Poll::Ready(Ok(!self.unread.is_empty()))
    }

    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.writing {
            if self.interim.is_empty() {
                self.interim = std::mem::take(&mut self.state.lock().interim).into();
            }
            if self.interim.is_empty() {
                break;
            }
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.interim))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.interim.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, state, unread, .. } = self.get_mut();
        if unread.is_empty() {
            let start = buf.filled().len();
            ready!(Pin::new(stream).poll_read(cx, buf))?;
            let end = start + state.lock().heads.ration(buf.filled().split_at(start).1);
            *unread = Bytes::copy_from_slice(buf.filled().split_at(end).1);
            buf.set_filled(end);
        } else {
            let count = state.lock().heads.ration(unread.split_at(unread.len().min(buf.remaining())).0);
            buf.put_slice(&unread.split_to(count));
        }
        state.lock().moves += 1;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.state.lock().phase == Phase::BetweenRequests {
            // This can only be hyper's bare answer to a parse error. A proper denial takes its place.
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        ready!(self.poll_interim(cx))?;
        self.writing = true;
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, bufs));
        self.state.lock().moves += 1;
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes each time that it runs, and only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.writing) {
            let mut state = self.state.lock();
            if state.phase != Phase::Deciding {
                // They waited behind an earlier reply, and their own has overtaken them.
                state.interim.clear();
            }
        }
        ready!(self.poll_interim(cx))?;
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        let mut state = self.state.lock();
        if state.phase == Phase::Flushing {
            state.phase = Phase::BetweenRequests;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
