//! Content codings: which ones can be scanned, and decoding them a bounded piece at a time.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use zstd::stream::raw::{self, DParameter, Operation};

use crate::transport::{Broken, items};

/// The most that one step yields, however well the input was compressed.
const PIECE_BYTES: usize = 32 * 1024;
/// 16 MiB: brotli's largest window, and twice what RFC 9659 lets zstd use in HTTP.
const ZSTD_WINDOW_LOG: u32 = 24;
const DEFLATE_WINDOW_LOG: u8 = 15;
/// Gzip members or zstd frames that yield nothing, beyond one for each that does. Encoders write one or two.
const MAX_EMPTY_STREAMS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// A reply in a coding that we cannot read, or in several.
pub(crate) struct Unreadable;

impl Coding {
    pub(crate) fn of(reply: &HeaderMap) -> Result<Option<Self>, Unreadable> {
        let mut names = items(reply, header::CONTENT_ENCODING).filter(|name| !name.eq_ignore_ascii_case(b"identity"));
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some(name), None) => Self::named(name).map(Some).ok_or(Unreadable),
            _ => Err(Unreadable),
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        let names = [
            ("gzip", Self::Gzip),
            ("x-gzip", Self::Gzip),
            ("deflate", Self::Deflate),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
        ];
        names.into_iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)).map(|(_, coding)| coding)
    }
}

/// Takes the codings that we could not scan out of a request's offers.
pub(crate) fn offer_readable_codings(request: &mut HeaderMap) {
    offer_only(request, header::ACCEPT_ENCODING, ", ", |name| {
        name.is_empty() || name == b"*" || name.eq_ignore_ascii_case(b"identity") || Coding::named(name).is_some()
    });
    super::grpc::offer_readable_encodings(request);
}

pub(super) fn offer_only(request: &mut HeaderMap, field: HeaderName, comma: &str, is_readable: impl Fn(&[u8]) -> bool) {
    let offers = || items(request, field.clone());
    let readable =
        |offer: &&[u8]| is_readable(offer.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii());
    if !offers().all(|offer| readable(&offer)) {
        let kept = offers().filter(readable).collect::<Vec<_>>().join(comma.as_bytes());
        let kept = HeaderValue::from_bytes(&kept).ok().filter(|kept| !kept.is_empty());
        request.insert(field, kept.unwrap_or(HeaderValue::from_static("identity")));
    }
}

pub(crate) struct Decoder {
    coding: Coding,
    /// `None` before the first byte, and after each complete gzip member.
    engine: Option<Engine>,
    place: Place,
    empty_streams: usize,
    input: Bytes,
    /// The last step filled its output, so there may be more without new input.
    overflowed: bool,
    output: Vec<u8>,
}

/// Where the input so far ends. A stream is also one gzip member or zstd frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeStream,
    InStream {
        has_yielded: bool,
    },
    /// Brotli and deflate have one stream, and nothing may follow it.
    End,
}

enum Engine {
    Inflate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(raw::Decoder<'static>),
}

struct Step {
    read: usize,
    written: usize,
    complete: bool,
}

impl Step {
    /// An engine that neither takes the input that is left nor gives anything would be asked for ever.
    fn is_stuck(&self, left: &[u8]) -> bool {
        matches!(self, Self { read: 0, written: 0, complete: false }) && !left.is_empty()
    }
}

impl Decoder {
    pub(crate) fn new(coding: Coding) -> Self {
        let place = Place::BeforeStream;
        Self {
            coding,
            engine: None,
            place,
            empty_streams: 0,
            input: Bytes::new(),
            overflowed: false,
            output: Vec::new(),
        }
    }

    /// Call once `next` has returned `None`.
    pub(crate) fn give(&mut self, coded: Bytes) {
        self.input = coded;
    }

    /// The next decoded piece, or `None` when more input is needed.
    pub(crate) fn next(&mut self) -> Result<Option<Bytes>, Broken> {
        while self.overflowed || !self.input.is_empty() {
            if self.place == Place::End {
                return Err(Broken::BadCoding);
            }
            let engine = match &mut self.engine {
                Some(engine) => engine,
                idle => idle.insert(Engine::new(self.coding, &self.input).ok_or(Broken::BadCoding)?),
            };
            self.output.resize(PIECE_BYTES, 0);
            let step = engine.step(&self.input, &mut self.output).ok_or(Broken::BadCoding)?;
            self.input.advance(step.read);
            self.overflowed = step.written == PIECE_BYTES && !step.complete;
            let has_yielded = step.written > 0 || self.place == Place::InStream { has_yielded: true };
            self.place = if step.complete { self.end_stream(has_yielded)? } else { Place::InStream { has_yielded } };
            if step.written > 0 {
                return Ok(Some(Bytes::copy_from_slice(self.output.split_at(step.written).0)));
            }
            if step.is_stuck(&self.input) {
                return Err(Broken::BadCoding);
            }
        }
        Ok(None)
    }

    fn end_stream(&mut self, has_yielded: bool) -> Result<Place, Broken> {
        self.empty_streams = if has_yielded { self.empty_streams.saturating_sub(1) } else { self.empty_streams + 1 };
        // Only zstd's engine goes on to another stream.
        self.engine.take_if(|engine| !matches!(engine, Engine::Zstd(_)));
        match self.coding {
            _ if self.empty_streams > MAX_EMPTY_STREAMS => Err(Broken::BadCoding),
            Coding::Gzip | Coding::Zstd => Ok(Place::BeforeStream),
            Coding::Deflate | Coding::Brotli => Ok(Place::End),
        }
    }

    /// At the end of the input: fails if the coded stream stopped short.
    pub(crate) fn finish(&self) -> Result<(), Broken> {
        if matches!(self.place, Place::InStream { .. }) { Err(Broken::BadCoding) } else { Ok(()) }
    }
}

impl Engine {
    fn new(coding: Coding, start: &[u8]) -> Option<Self> {
        Some(match coding {
            Coding::Gzip => Self::Inflate(Decompress::new_gzip(DEFLATE_WINDOW_LOG)),
            // Some servers leave out the zlib header, whose first byte names method 8 and a window.
            Coding::Deflate => Self::Inflate(Decompress::new(start.first()? & 0x8F == 8)),
            Coding::Brotli => {
                let heap = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(heap(), heap(), heap())))
            }
            Coding::Zstd => {
                let mut decoder = raw::Decoder::new().ok()?;
                decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).ok()?;
                Self::Zstd(decoder)
            }
        })
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Option<Step> {
        match self {
            Self::Inflate(inflate) => {
                let before = (inflate.total_in(), inflate.total_out());
                let status = inflate.decompress(input, output, FlushDecompress::None).ok()?;
                Some(Step {
                    read: usize::try_from(inflate.total_in() - before.0).ok()?,
                    written: usize::try_from(inflate.total_out() - before.1).ok()?,
                    complete: status == Status::StreamEnd,
                })
            }
            Self::Brotli(state) => {
                let (mut unread, mut read, mut room, mut written) = (input.len(), 0, output.len(), 0);
                match BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    input,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                ) {
                    BrotliResult::ResultFailure => None,
                    result => Some(Step { read, written, complete: matches!(result, BrotliResult::ResultSuccess) }),
                }
            }
            Self::Zstd(decoder) => {
                let status = decoder.run_on_buffers(input, output).ok()?;
                Some(Step { read: status.bytes_read, written: status.bytes_written, complete: status.remaining == 0 })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step;

    #[test]
    fn only_an_engine_that_does_nothing_with_input_left_is_stuck() {
        for (read, written, complete, left, is_stuck) in [
            (0, 0, false, "x", true),
            (0, 0, false, "", false),
            (1, 0, false, "x", false),
            (0, 1, false, "x", false),
            (0, 0, true, "x", false),
        ] {
            assert_eq!(Step { read, written, complete }.is_stuck(left.as_bytes()), is_stuck);
        }
    }
}
