//! A request as a test writes it. Nothing in it is checked or tidied, so it can be as wrong as the test likes.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::message::Fields;

/// A request that is yet to be sent.
///
/// In its target, headers and body, `$NAME` stands for a variable of the sandbox, and `base64(TEXT)` for TEXT in base64.
#[derive(Debug, Clone)]
pub struct Request {
    pub(crate) method: String,
    /// `None` leaves the choice to whoever sends it, which is HTTPS except in a table.
    pub(crate) tls: Option<bool>,
    /// Where to connect, with the port if one was written.
    pub(crate) authority: String,
    pub(crate) host: String,
    pub(crate) target: String,
    pub(crate) headers: Fields,
    pub(crate) body: String,
    pub(crate) streamed: bool,
}

/// From a line such as `GET api.example.com/path?query`. The URL may start with `http://` or `https://`.
pub fn request(line: &str) -> Request {
    let (method, url) = line.split_once(' ').expect("a request is a method and a URL");
    let (tls, url) = split_scheme(url);
    let (authority, target) = url.split_at(url.find('/').expect("a URL has a path"));
    Request {
        method: method.into(),
        tls,
        authority: authority.into(),
        host: authority.into(),
        target: target.into(),
        headers: Fields::default(),
        body: String::new(),
        streamed: false,
    }
}

impl From<&str> for Request {
    fn from(line: &str) -> Self {
        request(line)
    }
}

impl From<String> for Request {
    fn from(line: String) -> Self {
        request(&line)
    }
}

impl Request {
    /// Adds a header such as `accept: */*`.
    pub fn header(mut self, line: &str) -> Self {
        self.headers.0.extend(Fields::parse([line]).0);
        self
    }

    /// Adds the usual placeholder, as a bearer token.
    pub fn with_token(self) -> Self {
        self.header("authorization: Bearer $GH_TOKEN")
    }

    /// Sets `Host` or `:authority`. The connection still goes to the URL's host.
    pub fn host(mut self, host: &str) -> Self {
        self.host = host.into();
        self
    }

    /// Sets a body of known length.
    pub fn body(mut self, body: &str) -> Self {
        self.body = body.into();
        self
    }

    /// Leaves the body open, for the test to write. It is chunked unless a header gives its length.
    pub fn streamed(mut self) -> Self {
        self.streamed = true;
        self
    }

    /// Where it connects to, as [`crate::Sandbox::open`] takes it.
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls == Some(false) { "http" } else { "https" }, self.authority)
    }

    /// With its variables filled in and its length stated.
    pub(crate) fn complete(mut self, env: &BTreeMap<String, String>) -> Self {
        let values = self.headers.0.iter_mut().map(|(_, value)| value);
        for text in values.chain([&mut self.target, &mut self.body]) {
            *text = expand(text, env);
        }
        if !self.body.is_empty() {
            self.headers.0.push(("content-length".into(), self.body.len().to_string()));
        }
        self
    }

    pub(crate) fn is_chunked(&self) -> bool {
        self.streamed && self.headers.all("content-length").is_empty()
    }

    /// `absolute` is the form that a plain proxy takes.
    pub(crate) fn to_http1(&self, absolute: bool) -> String {
        let Self { method, authority, host, target, body, .. } = self;
        let origin = if absolute { format!("http://{authority}") } else { String::new() };
        let framing = if self.is_chunked() { "transfer-encoding: chunked\r\n" } else { "" };
        format!("{method} {origin}{target} HTTP/1.1\r\nhost: {host}\r\n{framing}{}{body}", self.headers.to_block())
    }

    pub(crate) fn to_http2(&self) -> http::Request<()> {
        let scheme = if self.tls == Some(false) { "http" } else { "https" };
        let head =
            http::Request::builder().method(&*self.method).uri(format!("{scheme}://{}{}", self.host, self.target));
        let mut head = head.body(()).unwrap_or_else(|error| panic!("HTTP/2 cannot carry {self:?}: {error}"));
        *head.headers_mut() = self.headers.to_map();
        head
    }
}

pub(crate) fn split_scheme(url: &str) -> (Option<bool>, &str) {
    match (url.strip_prefix("https://"), url.strip_prefix("http://")) {
        (Some(rest), _) => (Some(true), rest),
        (_, Some(rest)) => (Some(false), rest),
        _ => (None, url),
    }
}

pub(crate) fn expand(text: &str, env: &BTreeMap<String, String>) -> String {
    // In reverse order, a name comes before the names that are its prefixes.
    let text = env.iter().rev().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${name}"), value));
    assert!(!text.contains("_TOKEN") || !text.contains('$'), "the sandbox lacks a variable for {text}");
    match text.split_once("base64(").and_then(|(before, rest)| Some((before, rest.split_once(')')?))) {
        Some((before, (plain, after))) => format!("{before}{}{after}", BASE64_STANDARD.encode(plain)),
        None => text,
    }
}
