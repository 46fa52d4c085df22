//! Sends a body down an HTTP/2 stream, taking the next chunk only when the window has swallowed the last.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};

use super::Broken;

pub(crate) struct Pipe<B> {
    stream: SendStream<Bytes>,
    pub(crate) body: B,
    unsent: Bytes,
}

impl<B: Body<Data = Bytes, Error = Broken> + Unpin> Pipe<B> {
    pub(crate) fn new(stream: SendStream<Bytes>, body: B) -> Self {
        Self { stream, body, unsent: Bytes::new() }
    }

    /// Resets the stream at once, whatever is still queued for it.
    pub(crate) fn abort(&mut self) {
        self.stream.send_reset(Reason::INTERNAL_ERROR);
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        let gone = |_| Broken::Receiver;
        if self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(Err(Broken::Receiver));
        }
        loop {
            while !self.unsent.is_empty() {
                self.stream.reserve_capacity(self.unsent.len());
                let room = match self.stream.capacity() {
                    0 => ready!(self.stream.poll_capacity(cx)).ok_or(Broken::Receiver)?.map_err(gone)?,
                    room => room,
                };
                let data = self.unsent.split_to(room.min(self.unsent.len()));
                let last = self.unsent.is_empty() && self.body.is_end_stream();
                self.stream.send_data(data, last).map_err(gone)?;
                if last {
                    return Poll::Ready(Ok(()));
                }
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => self.unsent = data,
                end => {
                    let sent = match end.and_then(|frame| frame.err()?.into_trailers().ok()) {
                        Some(trailers) => self.stream.send_trailers(trailers),
                        None => self.stream.send_data(Bytes::new(), true),
                    };
                    return Poll::Ready(sent.map_err(gone));
                }
            }
        }
    }
}

impl<B: Body<Data = Bytes, Error = Broken> + Unpin> Future for Pipe<B> {
    type Output = Result<(), Broken>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.poll_send(cx));
        if outcome.is_err_and(|broken| broken != Broken::Receiver) {
            self.abort();
        }
        Poll::Ready(outcome)
    }
}
