//! TCP's two ways to end, over a stream that can only be closed.
//!
//! A frame is a length of two bytes and that much data. An empty frame ends its direction cleanly. A stream that closes
//! without one was aborted, whether on purpose or by a crash or a snapshot.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const HEAD_BYTES: usize = 2;

/// A stream, or one half of it, in frames. Shutting it down is a half-close, and dropping it before that is an abort.
///
/// It holds no data back in either direction, so it needs no flushing and an idle one has no buffer.
pub struct Framed<T> {
    inner: T,
    reading: Reading,
    writing: Writing,
}

enum Reading {
    Head {
        first: Option<u8>,
    },
    /// This much of a frame is still to come.
    Data(usize),
    Ended,
}

/// The frame on its way out.
#[derive(Default)]
struct Writing {
    length: u16,
    /// How much of its head and data has gone. At 0, nothing has been promised.
    sent: usize,
    is_ending: bool,
}

impl<T> Framed<T> {
    /// Takes a stream whose opening has passed.
    pub fn new(inner: T) -> Self {
        Self { inner, reading: Reading::Head { first: None }, writing: Writing::default() }
    }

    /// The stream underneath.
    pub fn into_inner(self) -> T {
        self.inner
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Framed<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while buf.remaining() > 0 {
            match self.reading {
                Reading::Ended => break,
                Reading::Head { first } => {
                    let mut head = [first.unwrap_or(0), 0];
                    let (known, missing) = head.split_at_mut(first.is_some().into());
                    let count = known.len() + ready!(self.poll_some(cx, missing))?;
                    self.reading = match (count, u16::from_be_bytes(head)) {
                        (HEAD_BYTES, 0) => Reading::Ended,
                        (HEAD_BYTES, length) => Reading::Data(length.into()),
                        _ => Reading::Head { first: Some(head[0]) },
                    };
                }
                Reading::Data(left) => {
                    let count = ready!(self.poll_some(cx, buf.initialize_unfilled_to(left.min(buf.remaining()))))?;
                    buf.advance(count);
                    self.reading =
                        if count < left { Reading::Data(left - count) } else { Reading::Head { first: None } };
                    break;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + Unpin> Framed<T> {
    /// Reads at least one byte.
    fn poll_some(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buf = ReadBuf::new(into);
        ready!(Pin::new(&mut self.inner).poll_read(cx, &mut buf))?;
        Poll::Ready(Some(buf.filled().len()).filter(|&count| count > 0).ok_or(ErrorKind::ConnectionReset.into()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Framed<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered: usize = bufs.iter().map(|buf| buf.len()).sum();
        if self.writing.is_ending {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if offered == 0 {
            return Poll::Ready(Ok(0));
        } else if self.writing.sent == 0 {
            self.writing.length = offered.try_into().unwrap_or(u16::MAX);
        }
        let mut taken = 0;
        while taken == 0 {
            taken = ready!(self.poll_send(cx, bufs))?;
        }
        if self.writing.left() == 0 {
            self.writing = Writing::default();
        }
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.writing.is_ending {
            // The writer gave up on data that a frame has promised, so this end cannot be clean.
            if self.writing.sent > 0 {
                return Poll::Ready(Err(ErrorKind::ConnectionAborted.into()));
            }
            self.writing = Writing { is_ending: true, ..Writing::default() };
        }
        while self.writing.left() > 0 {
            ready!(self.poll_send(cx, &[]))?;
        }
        self.poll_flush(cx)
    }
}

impl<T: AsyncWrite + Unpin> Framed<T> {
    /// Sends more of the current frame, and returns how much of `data` that took. Head and data go in one write, since
    /// each write to vsock is a packet and an exit from the VM.
    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let left = self.writing.left();
        let mut packet = Vec::with_capacity(left);
        packet.extend(self.writing.length.to_be_bytes().iter().skip(self.writing.sent));
        let of_head = packet.len();
        for part in data {
            packet.extend_from_slice(part.get(..left - packet.len()).unwrap_or(part));
        }
        let count = ready!(Pin::new(&mut self.inner).poll_write(cx, &packet))?;
        self.writing.sent += count;
        Poll::Ready(if count == 0 { Err(ErrorKind::WriteZero.into()) } else { Ok(count.saturating_sub(of_head)) })
    }
}

impl Writing {
    fn left(&self) -> usize {
        HEAD_BYTES + usize::from(self.length) - self.sent
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn data_and_a_half_close_cross_a_pipe_of_any_width() {
        for (width, length) in [(1, 700), (2, 700), (3, 700), (4096, 200_000), (1 << 20, 200_000)] {
            let data: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let (ours, theirs) = duplex(width);
            let (mut ours, mut theirs) = (Framed::new(ours), Framed::new(theirs));
            let ask = async {
                let (first, second) = data.split_at(300);
                ours.write_all_buf(&mut bytes::Buf::chain(first, second)).await.unwrap();
                ours.shutdown().await.unwrap();
                ours.shutdown().await.unwrap();
                assert!(ours.write(b"late").await.is_err());
                let mut echo = Vec::new();
                ours.read_to_end(&mut echo).await.map(|_| echo).unwrap()
            };
            let answer = async {
                let mut heard = Vec::new();
                theirs.read_to_end(&mut heard).await.unwrap();
                theirs.write_all(&heard).await.unwrap();
                theirs.shutdown().await.unwrap();
            };
            assert!(tokio::join!(ask, answer).0 == data, "at a width of {width}");
        }
    }

    #[tokio::test]
    async fn a_close_anywhere_before_the_empty_frame_is_a_reset() {
        let wire = b"\0\x02ab\0\x01c\0\0";
        for length in 0..wire.len() {
            let error = Framed::new(&wire[..length]).read_to_end(&mut Vec::new()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "cut at {length}");
        }
        let mut heard = Vec::new();
        Framed::new(&wire[..]).read_to_end(&mut heard).await.unwrap();
        assert_eq!(heard, b"abc");
    }

    #[tokio::test]
    async fn an_abandoned_write_cannot_end_cleanly() {
        let (ours, _theirs) = duplex(4);
        let mut ours = Framed::new(ours);
        timeout(Duration::ZERO, ours.write_all(b"too long")).await.unwrap_err();
        assert_eq!(ours.shutdown().await.unwrap_err().kind(), ErrorKind::ConnectionAborted);
    }
}
