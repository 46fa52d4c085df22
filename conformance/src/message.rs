//! What clients and mocks share: header fields, and bodies that stream alike on both versions of HTTP.
//!
//! HTTP/1 is framed here, strictly, so that the gateway is not judged by the library that it is built on.

use std::{fmt::Write, future::poll_fn};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    leak::{self, Watch},
    wait::{RUNTIME, patiently},
    wire::Wire,
};

/// A version of HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// HTTP/1.1.
    Http1,
    /// HTTP/2.
    Http2,
}

impl Version {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Http1, Self::Http2];

    pub(crate) fn alpn(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "h2",
        }
    }
}

/// Headers or trailers, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// From lines such as `accept: */*`.
    pub fn parse<S: AsRef<str>>(lines: impl IntoIterator<Item = S>) -> Self {
        let field = |line: S| {
            let (name, value) = line.as_ref().split_once(':').expect("a field has a colon");
            (name.to_owned(), value.trim_matches([' ', '\t']).to_owned())
        };
        Self(lines.into_iter().map(field).collect())
    }

    /// The value of a field that must not be repeated.
    #[track_caller]
    pub fn get(&self, name: &str) -> Option<&str> {
        let values = self.all(name);
        assert!(values.len() < 2, "{name} is repeated: {values:?}");
        values.first().copied()
    }

    /// Every value of a field.
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str()).collect()
    }

    pub(crate) fn from_map(map: &HeaderMap) -> Self {
        Self(map.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect())
    }

    pub(crate) fn to_map(&self) -> HeaderMap {
        let field = |(name, value): &(String, String)| {
            (HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        };
        self.0.iter().map(field).collect()
    }

    /// As HTTP/1 writes them, with the empty line.
    pub(crate) fn to_block(&self) -> String {
        let mut block = String::new();
        for (name, value) in &self.0 {
            write!(block, "{name}: {value}\r\n").unwrap();
        }
        block + "\r\n"
    }

    /// For fields that reached a client over HTTP/2, where the bytes on the wire are compressed.
    pub(crate) fn received(map: &HeaderMap) -> Self {
        let fields = Self::from_map(map);
        leak::inspect(leak::CLIENT, fields.to_block().as_bytes());
        fields
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// An HTTP/1 start line and its fields, or `None` if the connection ends first.
pub(crate) fn read_head(wire: &Wire) -> Option<(String, Fields)> {
    let head = text(&wire.read_through("\r\n\r\n")?);
    let mut lines = head.split("\r\n").take_while(|line| !line.is_empty());
    Some((lines.next().expect("a head has a start line").to_owned(), Fields::parse(lines)))
}

/// The next thing in a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    /// Some bytes.
    Data(Bytes),
    /// The clean end, with any trailers.
    End(Fields),
    /// The body was cut short, in a way that its reader can tell.
    Abort,
}

/// The two bodies of one exchange, seen from either end.
pub struct Stream {
    pub(crate) incoming: Incoming,
    pub(crate) outgoing: Outgoing,
}

pub(crate) enum Incoming {
    Length(Wire, usize),
    /// With what is left of the current chunk.
    Chunked(Wire, usize),
    UntilClosed(Wire),
    Http2(RecvStream, Option<Watch>),
    Nothing,
}

pub(crate) enum Outgoing {
    Plain(Wire),
    Chunked(Wire),
    Http2(SendStream<Bytes>),
    Nothing,
}

impl Stream {
    /// Reads the next part of the peer's body.
    pub fn part(&mut self) -> Part {
        self.incoming.part().unwrap_or(Part::Abort)
    }

    /// Reads until at least `count` bytes have come, and fails if the body ends first.
    #[track_caller]
    pub fn read(&mut self, count: usize) -> String {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            match self.part() {
                Part::Data(data) => bytes.extend_from_slice(&data),
                end => panic!("the body ended early, in {end:?}, after {:?}", text(&bytes)),
            }
        }
        text(&bytes)
    }

    /// Reads the rest of the body, and its trailers. Those are `None` if it was aborted.
    pub fn rest(&mut self) -> (Vec<u8>, Option<Fields>) {
        let mut body = Vec::new();
        loop {
            match self.part() {
                Part::Data(data) => body.extend_from_slice(&data),
                Part::End(trailers) => return (body, Some(trailers)),
                Part::Abort => return (body, None),
            }
        }
    }

    /// Sends `data` as one chunk or frame, waiting while the peer has no room. Says whether the peer is still there.
    pub fn write(&mut self, data: impl AsRef<[u8]>) -> bool {
        let data = data.as_ref();
        match &mut self.outgoing {
            _ if data.is_empty() => true,
            Outgoing::Plain(wire) => wire.send(data),
            Outgoing::Chunked(wire) => wire.send([format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()),
            Outgoing::Http2(stream) => RUNTIME.block_on(send_frames(stream, Bytes::copy_from_slice(data))).is_some(),
            Outgoing::Nothing => panic!("no body is being sent"),
        }
    }

    /// Ends the body, with trailers such as `grpc-status: 0`.
    pub fn finish(&mut self, trailers: &[&str]) {
        let trailers = Fields::parse(trailers);
        // If the peer has gone, the test sees that at its own end.
        let _delivered = match &mut self.outgoing {
            Outgoing::Chunked(wire) => wire.send(format!("0\r\n{}", trailers.to_block())),
            Outgoing::Http2(stream) if trailers.0.is_empty() => stream.send_data(Bytes::new(), true).is_ok(),
            Outgoing::Http2(stream) => stream.send_trailers(trailers.to_map()).is_ok(),
            Outgoing::Plain(_) | Outgoing::Nothing => true,
        };
    }

    /// Dies in mid-body.
    pub fn abort(&mut self) {
        match &mut self.outgoing {
            Outgoing::Plain(wire) | Outgoing::Chunked(wire) => wire.cut(),
            Outgoing::Http2(stream) => stream.send_reset(Reason::INTERNAL_ERROR),
            Outgoing::Nothing => panic!("no body is being sent"),
        }
    }
}

async fn send_frames(stream: &mut SendStream<Bytes>, mut data: Bytes) -> Option<()> {
    while !data.is_empty() {
        stream.reserve_capacity(data.len());
        while stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
        }
        stream.send_data(data.split_to(stream.capacity().min(data.len())), false).ok()?;
    }
    Some(())
}

impl Incoming {
    /// The framing that `headers` announce, if any.
    pub(crate) fn http1(wire: &Wire, headers: &Fields) -> Option<Self> {
        match (headers.get("transfer-encoding"), headers.get("content-length")) {
            (Some("chunked"), None) => Some(Self::Chunked(wire.clone(), 0)),
            (None, Some(length)) => Some(Self::Length(wire.clone(), length.parse().unwrap())),
            (None, None) => None,
            framing => panic!("the gateway sent ambiguous framing: {framing:?}"),
        }
    }

    fn part(&mut self) -> Option<Part> {
        let part = match self {
            Self::Nothing | Self::Length(_, 0) => Part::End(Fields::default()),
            Self::Length(wire, left) => Part::Data(read_counted(wire, left)?),
            Self::Chunked(wire, left) => read_chunked(wire, left)?,
            Self::UntilClosed(wire) => match wire.read_some(usize::MAX) {
                Some(data) => Part::Data(data),
                None if wire.is_broken() => Part::Abort,
                None => Part::End(Fields::default()),
            },
            Self::Http2(stream, None) => RUNTIME.block_on(read_frame(stream, None))?,
            Self::Http2(stream, Some(watch)) => patiently("more of a reply", read_frame(stream, Some(watch)))?,
        };
        if matches!(part, Part::End(_)) {
            *self = Self::Nothing;
        }
        Some(part)
    }
}

fn read_chunked(wire: &Wire, left: &mut usize) -> Option<Part> {
    let line = || wire.read_through("\r\n").map(|line| text(&line[..line.len() - 2]));
    if *left == 0 {
        *left = usize::from_str_radix(&line()?, 16).expect("a chunk starts with its size");
    }
    if *left == 0 {
        let mut trailers = Vec::new();
        while let Some(trailer) = Some(line()?).filter(|line| !line.is_empty()) {
            trailers.push(trailer);
        }
        return Some(Part::End(Fields::parse(trailers)));
    }
    let data = read_counted(wire, left)?;
    wire.inspect_chunk(&data);
    if *left == 0 {
        assert_eq!(line()?, "", "a chunk is longer than its size");
    }
    Some(Part::Data(data))
}

fn read_counted(wire: &Wire, left: &mut usize) -> Option<Bytes> {
    wire.read_some(*left).inspect(|data| *left -= data.len())
}

async fn read_frame(stream: &mut RecvStream, watch: Option<&mut Watch>) -> Option<Part> {
    if let Some(data) = stream.data().await {
        let data = data.ok()?;
        // This fails only on a stream that has been reset, which the next read reports.
        let _ = stream.flow_control().release_capacity(data.len());
        if let Some(watch) = watch {
            watch.see(leak::CLIENT, &data);
        }
        return Some(Part::Data(data));
    }
    let trailers = stream.trailers().await.ok()?.unwrap_or_default();
    Some(Part::End(if watch.is_some() { Fields::received(&trailers) } else { Fields::from_map(&trailers) }))
}
