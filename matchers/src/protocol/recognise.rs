//! Tells a request's protocol by its looks, where no rule says. It serves the record of an observed run, and decides
//! nothing.

use http::{Method, header};

use super::{Body, Call, Extent, Input, Protocol, Stop, mcp};
use crate::json::Json;

/// A larger body streams unread. It is a fifth of the default for `limits.body_bytes`.
const MAX_BODY_BYTES: usize = 8 << 20;

/// The calls of the first protocol that the request is valid in, or how much of the body it takes to tell.
pub(crate) fn recognise<'a>(input: &'a Input<'_>) -> Result<Vec<Call<'a>>, Extent> {
    let by_head = [Protocol::Git, Protocol::Aws, Protocol::Grpc].into_iter().filter(|_| !input.is_message);
    for protocol in by_head {
        if let Some(calls) = attempt(protocol, input)? {
            return Ok(calls);
        }
    }
    let Some(protocol) = by_content(input)? else { return Ok(Vec::new()) };
    Ok(attempt(protocol, input)?.unwrap_or_default())
}

fn attempt<'a>(protocol: Protocol, input: &'a Input<'_>) -> Result<Option<Vec<Call<'a>>>, Extent> {
    match protocol.parse(input, std::iter::empty()) {
        Ok(calls) => Ok(Some(calls).filter(|calls| calls.iter().any(Call::is_certain))),
        Err(Stop::NeedsBody(extent)) => Err(extent),
        Err(Stop::Refused(_)) => Ok(None),
    }
}

fn by_content(input: &Input<'_>) -> Result<Option<Protocol>, Extent> {
    let (request, has_mcp_header) = (input.request, !input.is_message && mcp::has_own_header(input.request));
    if !input.is_message && input.is_empty() {
        let is_query = request.method() == Method::GET && request.query().is_some();
        // The stream of MCP's oldest transport has no header of its own.
        let is_mcp = has_mcp_header || request.path().ends_with("/sse");
        return Ok(is_mcp.then_some(Protocol::Mcp).or(is_query.then_some(Protocol::Graphql)));
    }
    let document = match input.json() {
        Ok(document) if input.is_message || request.method() == Method::POST => document,
        Err(Stop::NeedsBody(_)) => return extent_to_read(input).map_or(Ok(None), Err),
        _ => return Ok(None),
    };
    let first = if let Json::Array(members) = document { members.first() } else { Some(document) };
    let member = |key| first.and_then(|first| first.get(key).ok().flatten());
    let is_mcp = || {
        has_mcp_header
            || member("result").or(member("error")).is_some()
            || member("method").and_then(Json::as_str).is_some_and(mcp::is_own_method)
    };
    Ok(Some(match member("jsonrpc") {
        Some(_) if !input.is_message && is_mcp() => Protocol::Mcp,
        Some(_) => Protocol::JsonRpc,
        None => Protocol::Graphql,
    }))
}

/// `None` for a body that reading could push past a limit, and so get refused.
fn extent_to_read(input: &Input<'_>) -> Option<Extent> {
    let (headers, Body::Whole(read) | Body::Partial(read)) = (input.request.headers(), input.body);
    if input.is_message {
        return Some(Extent::Whole);
    }
    if input.request.method() != Method::POST || headers.contains_key(header::CONTENT_ENCODING) {
        return None;
    }
    match headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok()) {
        Some(length) => (length <= MAX_BODY_BYTES).then_some(Extent::Whole),
        None => (read.len() <= MAX_BODY_BYTES / 2).then_some(Extent::More),
    }
}
