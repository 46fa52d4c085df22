//! Header fields: framing must have one meaning, and what belongs to the client's connection goes no further.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Version,
    header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE},
    request::Parts,
};

use crate::{Denial, inert};

pub(super) fn canonicalise(headers: &mut HeaderMap, version: Version) -> Result<(), Denial> {
    check_values(headers, version)?;
    check_framing(headers, version)?;
    remove_connection_fields(headers)?;
    if version == Version::HTTP_2 {
        join_cookies(headers)?;
    }
    Ok(())
}

/// Whether the request is a WebSocket handshake. Every other upgrade is refused.
pub(super) fn check_upgrade(head: &Parts) -> Result<bool, Denial> {
    let headers = &head.headers;
    let Some(protocol) = headers.get(UPGRADE) else { return Ok(false) };
    let only =
        |name| headers.get(name).filter(|_| headers.get_all(name).iter().count() == 1).map(HeaderValue::as_bytes);
    let is_websocket = only("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
        && (&head.method, head.version) == (&Method::GET, Version::HTTP_11)
        && list(headers, CONNECTION).any(|option| option.eq_ignore_ascii_case(b"upgrade"))
        && only("sec-websocket-version") == Some(b"13")
        && only("sec-websocket-key").is_some()
        && !headers.contains_key(TRANSFER_ENCODING)
        && headers.get_all(CONTENT_LENGTH).iter().all(|length| length == "0");
    if is_websocket { Ok(true) } else { Err(Denial::Upgrade { protocol: inert(protocol.as_bytes(), 64).into_owned() }) }
}

/// Whether a header frames or routes a message, or describes one connection. The gateway alone sets these.
pub fn is_connection_header(name: &HeaderName) -> bool {
    is_hop_by_hop(name) || [HOST, CONTENT_LENGTH].contains(name)
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    let name = name.as_str();
    // CGI turns `Proxy` into HTTP_PROXY.
    matches!(name, "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings" | "proxy")
        || name.starts_with("proxy-")
}

/// Whether two lower-case header names are one to a server that, like CGI, turns punctuation into `_`.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    let same = |(a, b): (u8, u8)| a == b || !a.is_ascii_alphanumeric() && !b.is_ascii_alphanumeric();
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(same)
}

fn check_values(headers: &HeaderMap, version: Version) -> Result<(), Denial> {
    for (name, value) in headers {
        let value = value.as_bytes();
        if memchr::memchr3(b'\r', b'\n', 0, value).is_some() {
            return Err(Denial::ambiguous("a header has CR, LF or NUL in its value", "Encode the value."));
        }
        if version == Version::HTTP_2 && value.trim_ascii().len() != value.len() {
            return Err(Denial::ambiguous("an HTTP/2 header starts or ends with a blank", "Trim the value."));
        }
        if [CONTENT_LENGTH, TRANSFER_ENCODING]
            .iter()
            .any(|real| real != name && same_name(real.as_str(), name.as_str()))
        {
            return Err(Denial::ambiguous("a header's name imitates a framing header", "Spell it with a hyphen."));
        }
    }
    Ok(())
}

fn check_framing(headers: &mut HeaderMap, version: Version) -> Result<(), Denial> {
    let remedy = "Send one Content-Length, or else `Transfer-Encoding: chunked` on HTTP/1.1.";
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter();
    let length = lengths.next();
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    if let Some(coding) = codings.next() {
        if length.is_some() {
            return Err(Denial::ambiguous("it has both Content-Length and Transfer-Encoding", remedy));
        }
        if version != Version::HTTP_11
            || codings.next().is_some()
            || !coding.as_bytes().eq_ignore_ascii_case(b"chunked")
        {
            return Err(Denial::ambiguous("its Transfer-Encoding is not plain chunked", remedy));
        }
    }
    let Some(length) = length else { return Ok(()) };
    let is_repeated = headers.get_all(CONTENT_LENGTH).iter().nth(1).is_some();
    let digits = length.to_str().ok().filter(|text| text.bytes().all(|b| b.is_ascii_digit()));
    // Many servers keep a length in a signed 64-bit number.
    let number = digits.and_then(|text| text.parse::<i64>().ok()).filter(|_| lengths.all(|other| other == length));
    let number = number.ok_or(Denial::ambiguous("its Content-Length is not one plain number", remedy))?;
    if is_repeated || matches!(length.as_bytes(), [b'0', _, ..]) {
        replace(headers, CONTENT_LENGTH, number.into())?;
    }
    Ok(())
}

fn remove_connection_fields(headers: &mut HeaderMap) -> Result<(), Denial> {
    let wants_trailers = list(headers, TE).any(|item| item.eq_ignore_ascii_case(b"trailers"));
    let named = list(headers, CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|item| HeaderName::from_bytes(item).ok())
        .filter(|name| !is_connection_header(name));
    let doomed: Vec<HeaderName> = headers.keys().filter(|name| is_hop_by_hop(name)).cloned().chain(named).collect();
    for name in doomed {
        headers.remove(name);
    }
    if wants_trailers {
        replace(headers, TE, HeaderValue::from_static("trailers"))?;
    }
    Ok(())
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&b| b == b',')).map(<[u8]>::trim_ascii)
}

/// HTTP/2 may split Cookie into crumbs, which an HTTP/1.1 upstream expects in one field.
fn join_cookies(headers: &mut HeaderMap) -> Result<(), Denial> {
    if headers.get_all(COOKIE).iter().nth(1).is_none() {
        return Ok(());
    }
    let crumbs: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    let mut joined = HeaderValue::from_bytes(crumbs.join(&b"; "[..]).trim_ascii())
        .map_err(|_| Denial::ambiguous("a cookie has a control character", "Encode the value."))?;
    joined.set_sensitive(true);
    replace(headers, COOKIE, joined)
}

fn replace(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) -> Result<(), Denial> {
    headers.try_insert(name, value).map(drop).map_err(|_| Denial::HeadersTooLarge)
}
