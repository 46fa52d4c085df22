//! Settles what an AWS signature says about the body. A body that a rule has read is signed by its own digest.

use http::{HeaderMap, header};
use tollkeep_matchers::{Body, Denial, Extent, Flaw, Request};

use super::{BAD_BODY, Exchange, inspect::Inspected};
use crate::broker::{Payload, Plan};

const WRONG_DIGEST: Flaw =
    Flaw { cause: "its x-amz-content-sha256 is not its body's digest", remedy: "Hash the body as it is sent." };
const CHUNKED: Flaw =
    Flaw { cause: "a rule must read its body, which is aws-chunked", remedy: "Send this request's body in one piece." };

impl Exchange<'_> {
    /// `None` if the request is not to be signed.
    pub(super) async fn settle_payload(
        &self,
        request: &Request<'_>,
        plan: &Plan<'_>,
        body: &mut Inspected,
    ) -> Result<Option<Payload>, Denial> {
        let Some(signing) = plan.signing()? else { return Ok(None) };
        let declared = match signing.declared_payload(request)? {
            Some(declared) if !body.was_read() => return Ok(Some(declared)),
            Some(Payload::SignedChunks { .. } | Payload::UnsignedChunks) => return Err(Denial::Ambiguous(CHUNKED)),
            declared => declared,
        };
        if matches!(body.so_far(), Body::Partial(_)) {
            // Told of no content coding, the reader leaves the bytes as they came.
            let length = request.headers().get(header::CONTENT_LENGTH).cloned();
            let framing: HeaderMap = length.map(|length| (header::CONTENT_LENGTH, length)).into_iter().collect();
            self.read_body(Extent::Whole, &framing, body).await?;
        }
        let Body::Whole(bytes) = body.so_far() else { return Err(Denial::Ambiguous(BAD_BODY)) };
        let actual = Payload::of(bytes);
        match declared {
            Some(digest @ Payload::Digest(_)) if digest != actual && !body.was_decoded() => {
                Err(Denial::Ambiguous(WRONG_DIGEST))
            }
            _ => Ok(Some(actual)),
        }
    }
}
