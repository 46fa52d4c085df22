//! The password with which a connection to a shared proxy port opens. The user name is ignored.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, header::PROXY_AUTHORIZATION};
use tokio::io::AsyncReadExt;
use tollkeep_matchers::Denial;

use super::{http1, route::peek, socks};
use crate::{
    audit::Record,
    hash::sha256,
    transport::{MAX_FIELDS, Stream},
};

const READ_BYTES: usize = 2048;

/// A password's hash. Timing a comparison of these tells nothing about a password.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Password([u8; 32]);

/// How far a connection has got when its password is known.
pub(crate) enum Login {
    /// Its first request is still unread.
    Http(Result<Password, Denial>),
    /// It waits for the verdict.
    Socks(Password),
    /// It has been told that it needs a password.
    SocksWithout,
}

impl Password {
    pub(crate) fn of(password: &[u8]) -> Self {
        Self(sha256(password))
    }

    pub(super) fn of_request(headers: &HeaderMap) -> Option<Self> {
        Self::of_fields(headers.get_all(PROXY_AUTHORIZATION).iter().map(|value| value.as_bytes()))
    }

    /// There must be exactly one.
    fn of_fields<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let (Some(value), None) = (values.next(), values.next()) else { return None };
        let (_, encoded) = value.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "))?;
        let pair = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
        pair.splitn(2, |&byte| byte == b':').nth(1).map(Self::of)
    }
}

impl Login {
    /// `None` if the client closed without sending anything.
    pub(crate) async fn read(stream: &mut Stream, header_bytes: usize) -> Option<Self> {
        Some(match *peek(stream).await.first()? {
            socks::VERSION => socks::password(stream).await.map_or(Self::SocksWithout, Self::Socks),
            _ => Self::Http(in_first_head(stream, header_bytes).await),
        })
    }

    pub(crate) fn password(&self) -> Option<&Password> {
        match self {
            Self::Http(password) => password.as_ref().ok(),
            Self::Socks(password) => Some(password),
            Self::SocksWithout => None,
        }
    }

    /// Asks the client for a password that is right.
    pub(crate) async fn refuse(self, mut stream: Stream, mut record: Record) {
        if let Self::Http(password) = self {
            return http1::refuse_and_close(stream, password.err().unwrap_or(Denial::ProxyPassword), record).await;
        }
        record.deny(Denial::ProxyPassword);
        if matches!(self, Self::Socks(_)) {
            socks::answer_login(&mut stream, false).await.ok();
        }
    }
}

/// Leaves the head in `stream`. hyper reads it again, with the same parser.
async fn in_first_head(stream: &mut Stream, limit: usize) -> Result<Password, Denial> {
    let (mut head, unparsed) = (Vec::new(), || Denial::Ambiguous(http1::UNPARSED));
    // A head that is somewhat too large should get its sandbox's denial, which says so.
    while head.len() < 2 * limit {
        let seen = head.len();
        head.reserve(READ_BYTES);
        stream.read_buf(&mut head).await.ok().filter(|&count| count > 0).ok_or_else(unparsed)?;
        if seen > 0 && !head.split_at(seen).1.contains(&b'\n') {
            continue;
        }
        let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
        let outcome = httparse::Request::new(&mut fields).parse(&head);
        if !matches!(outcome, Ok(httparse::Status::Partial)) {
            // After an error these are the fields before it. So a sandbox's malformed request is its own to answer for.
            let logins = fields.iter().filter(|field| PROXY_AUTHORIZATION == field.name);
            let password = Password::of_fields(logins.map(|field| field.value));
            stream.unread(&head);
            return password.ok_or_else(|| match outcome {
                Ok(_) => Denial::ProxyPassword,
                Err(httparse::Error::TooManyHeaders) => Denial::HeadersTooLarge,
                Err(_) => unparsed(),
            });
        }
    }
    Err(Denial::HeadersTooLarge)
}
