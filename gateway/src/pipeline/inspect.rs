//! Reads as much of a request's body as a rule needs, within the limits on one body and on all of a sandbox's.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use tokio::time::timeout;
use tollkeep_matchers::{Body, Denial, Extent, Flaw, FormWatch};

use super::{BAD_BODY, bad_body};
use crate::{
    config::Limits,
    quota::{Budget, Share},
    redact::{Coding, Decoder},
    transport::remove_digests,
    upstream::Upload,
};

const BAD_CODING: Denial = Denial::Ambiguous(Flaw {
    cause: "a rule must read its body, whose content coding is unknown or corrupt",
    remedy: "Send it plain, or in one of gzip, deflate, br and zstd.",
});
/// A body of no stated length that pauses this long is a stream, whose client may be waiting for the reply.
const STREAM_PAUSE: Duration = Duration::from_secs(2);
/// What is gathered of a body that is known not to fit, for an approver to see.
const SAMPLE_BYTES: usize = 64 * 1024;

/// A request's body, and the start of it that has been read for a rule.
pub(super) struct Inspected {
    pub(super) upload: Upload,
    read: Option<Box<Read>>,
}

struct Read {
    /// Without the content coding.
    bytes: BytesMut,
    /// In place of `bytes`, once an approval shares them.
    frozen: Option<Bytes>,
    decoder: Option<Decoder>,
    /// The upload's, if there is a decoder.
    form_watch: Option<FormWatch>,
    coded_bytes: usize,
    is_whole: bool,
    share: Share,
}

impl Inspected {
    pub(super) fn new(upload: Upload) -> Self {
        Self { upload, read: None }
    }

    pub(super) fn so_far(&self) -> Body<'_> {
        match &self.read {
            Some(read) if read.is_whole => Body::Whole(read.held()),
            Some(read) => Body::Partial(read.held()),
            None if http_body::Body::is_end_stream(&self.upload) => Body::Whole(&[]),
            None => Body::Partial(&[]),
        }
    }

    /// That of what will be forwarded, if it is known.
    pub(super) fn length(&self, headers: &HeaderMap) -> Option<u64> {
        match self.so_far() {
            Body::Whole(bytes) => Some(bytes.len() as u64),
            Body::Partial(_) => headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok(),
        }
    }

    pub(super) fn was_read(&self) -> bool {
        self.read.is_some()
    }

    /// Whether it is an unread form whose content coding could hide a method override from the watch.
    pub(super) fn is_coded_form(&self, headers: &HeaderMap) -> bool {
        self.upload.is_watched()
            && !self.was_read()
            && !http_body::Body::is_end_stream(&self.upload)
            && headers.get_all(header::CONTENT_TYPE).iter().any(|value| !value.is_empty())
            && !matches!(Coding::of(headers), Ok(None))
    }

    /// Whether what is forwarded has lost the client's content coding.
    pub(super) fn was_decoded(&self) -> bool {
        self.read.as_ref().is_some_and(|read| read.decoder.is_some())
    }

    pub(super) async fn read(
        &mut self,
        extent: Extent,
        headers: &HeaderMap,
        budget: &Arc<Budget>,
        limits: &Limits,
    ) -> Result<(), Denial> {
        let read = match &mut self.read {
            Some(read) if read.is_whole => return Err(Denial::Ambiguous(BAD_BODY)),
            Some(read) => read,
            unread => unread.insert(Box::new(Read::new(headers, budget)?)),
        };
        if read.decoder.is_some() && self.upload.is_watched() {
            read.form_watch = self.upload.take_watch();
        }
        // A coded body is forwarded decoded, so it cannot be passed on half read.
        let to_the_end = extent == Extent::Whole || read.decoder.is_some();
        let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if let Some(length) = length.filter(|_| to_the_end) {
            read.share.grow_to(length, limits).await?;
            read.bytes.reserve(length.saturating_sub(read.bytes.len()));
        }
        // Each round parses from the start, so the rounds must be few.
        let wanted = read.bytes.len() * 2;
        while !read.is_whole && (to_the_end || read.bytes.len() <= wanted) {
            match self.upload.next_chunk().await.map_err(bad_body)? {
                Some(chunk) => read.add(chunk, limits).await?,
                None => read.finish()?,
            }
            if http_body::Body::is_end_stream(&self.upload) {
                read.finish()?;
            }
        }
        Ok(())
    }

    /// Reads on, as the bytes come, until the body ends, outgrows the limits or proves to be a stream.
    pub(super) async fn gather(
        &mut self,
        headers: &HeaderMap,
        budget: &Arc<Budget>,
        limits: &Limits,
    ) -> Result<(), Denial> {
        if matches!(self.so_far(), Body::Whole(_)) {
            return Ok(());
        }
        let length = self.length(headers);
        let most =
            if length.is_some_and(|length| length > limits.body_bytes as u64) { SAMPLE_BYTES } else { usize::MAX };
        let read = match &mut self.read {
            Some(read) => read,
            unread => unread.insert(Box::new(Read::new(&HeaderMap::new(), budget)?)),
        };
        while !read.is_whole && read.bytes.len() < most && read.share.try_grow_to(read.bytes.len(), limits) {
            let pause = if length.is_some() { Duration::MAX } else { STREAM_PAUSE };
            let Ok(chunk) = timeout(pause, self.upload.next_chunk()).await else { break };
            let chunk = chunk.map_err(bad_body)?;
            read.is_whole = chunk.is_none() || http_body::Body::is_end_stream(&self.upload);
            read.bytes.extend_from_slice(&chunk.unwrap_or_default());
        }
        // The last chunk was taken before its size was known, and is held whether or not there is room.
        read.share.try_grow_to(read.bytes.len(), limits);
        Ok(())
    }

    /// What has been read, without a copy. No more may be read here.
    pub(super) fn freeze(&mut self) -> Bytes {
        let Some(read) = self.read.as_deref_mut() else { return Bytes::new() };
        read.frozen.get_or_insert_with(|| read.bytes.split().freeze()).clone()
    }

    /// The body to forward, which starts with exactly the bytes that were judged.
    pub(super) fn into_upload(mut self, headers: &mut HeaderMap) -> Upload {
        let Some(read) = self.read else { return self.upload };
        headers.remove(header::EXPECT);
        if read.decoder.is_some() {
            headers.remove(header::CONTENT_ENCODING);
            remove_digests(headers);
        }
        if read.is_whole && !self.upload.has_trailers() {
            headers.insert(header::CONTENT_LENGTH, read.held().len().into());
        } else if read.decoder.is_some() {
            headers.remove(header::CONTENT_LENGTH);
        }
        self.upload.put_back(Bytes::from_owner(*read));
        self.upload
    }
}

impl Read {
    fn new(headers: &HeaderMap, budget: &Arc<Budget>) -> Result<Self, Denial> {
        let decoder = Coding::of(headers).map_err(|_| BAD_CODING)?.map(Decoder::new);
        Ok(Self {
            bytes: BytesMut::new(),
            frozen: None,
            decoder,
            form_watch: None,
            coded_bytes: 0,
            is_whole: false,
            share: Share::new(budget),
        })
    }

    fn held(&self) -> &[u8] {
        self.frozen.as_deref().unwrap_or(&self.bytes)
    }

    async fn add(&mut self, chunk: Bytes, limits: &Limits) -> Result<(), Denial> {
        let Self { bytes, decoder, form_watch, share, coded_bytes, .. } = self;
        *coded_bytes += chunk.len();
        share.grow_to(*coded_bytes, limits).await?;
        let Some(decoder) = decoder else {
            bytes.extend_from_slice(&chunk);
            return Ok(());
        };
        decoder.give(chunk);
        while let Some(piece) = decoder.next().map_err(|_| BAD_CODING)? {
            if form_watch.as_mut().is_some_and(|watch| watch.finds_override(&piece)) {
                return Err(FormWatch::DENIAL);
            }
            share.grow_to(bytes.len() + piece.len(), limits).await?;
            bytes.extend_from_slice(&piece);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Denial> {
        self.is_whole = true;
        self.decoder.as_ref().map_or(Ok(()), Decoder::finish).map_err(|_| BAD_CODING)
    }
}

/// So that the share lasts until the bytes have been sent.
impl AsRef<[u8]> for Read {
    fn as_ref(&self) -> &[u8] {
        self.held()
    }
}
