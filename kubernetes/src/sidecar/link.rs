//! The sidecar's end of the controller's feed.

use std::{io, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header::IF_NONE_MATCH, request::Builder};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use serde_json::json;
use tokio::time::timeout;

use super::certificates;
use crate::{
    Error, Notice, abridged,
    inject::TOKEN_FILE,
    webhook::{CONTROLLER_NAME, NEWS_PATH, NOTICES_PATH, News, WAIT},
};

/// Short, since a Service's rules can lag behind its pods, and a new try then does better than a longer wait.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// For an answer, beyond the time for which the controller may hold it back.
const DEADLINE: Duration = Duration::from_secs(10);
/// The largest plan, with room for escapes, and the configuration.
const MAX_NEWS_BYTES: usize = 32 << 20;
const MAX_REASON_BYTES: usize = 512;

/// Why a call failed.
#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    /// The controller, or the API server behind it, is down or out of reach.
    Outage(String),
    /// Anything else. It may last while grants are being withdrawn, and the workload may have caused it.
    Other(String),
}

impl Fault {
    fn of_status(status: StatusCode, body: &[u8]) -> Self {
        let why = format!("{status}: {}", abridged(&String::from_utf8_lossy(body), MAX_REASON_BYTES));
        let is_outage = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        if is_outage { Self::Outage(why) } else { Self::Other(why) }
    }

    fn of_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| cause_of(error));
        let why = causes().last().unwrap_or(error).to_string();
        if causes().any(means_outage) { Self::Outage(why) } else { Self::Other(why) }
    }
}

/// The `source` of an `io::Error` skips the error that it wraps, and TLS wraps the socket's.
fn cause_of<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a (dyn std::error::Error + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn means_outage(error: &(dyn std::error::Error + 'static)) -> bool {
    use io::ErrorKind as Kind;
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        return error.is_incomplete_message() || error.is_canceled() || error.is_closed();
    }
    error.downcast_ref::<io::Error>().is_some_and(|error| {
        matches!(
            error.kind(),
            Kind::TimedOut
                | Kind::ConnectionRefused
                | Kind::ConnectionReset
                | Kind::ConnectionAborted
                | Kind::BrokenPipe
                | Kind::UnexpectedEof
                | Kind::HostUnreachable
                | Kind::NetworkUnreachable
                | Kind::NetworkDown
                // How a balancer in eBPF can refuse a Service that has no pods.
                | Kind::PermissionDenied
        )
    })
}

#[derive(Clone)]
pub(super) struct Link(Client);

impl Link {
    /// The client reads the token again as the kubelet replaces it, and uses no resolver or proxy.
    pub(super) fn new(address: SocketAddr, ca: &str) -> Result<Self, Error> {
        let failed = |cause: &dyn std::error::Error| Error(format!("cannot make a client for the controller: {cause}"));
        let mut config = kube::Config::new(format!("https://{address}").parse().map_err(|error| failed(&error))?);
        config.root_cert = Some(certificates(ca));
        config.tls_server_name = Some(CONTROLLER_NAME.into());
        config.auth_info.token_file = Some(TOKEN_FILE.into());
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_DEADLINE), false);
        Client::try_from(config).map(Self).map_err(|error| failed(&error))
    }

    /// `None` if nothing has changed since the news with that tag, for a while.
    pub(super) async fn news(&self, tag: &str) -> Result<Option<News>, Fault> {
        let body = self.call(Request::get(NEWS_PATH).header(IF_NONE_MATCH, tag), Vec::new(), WAIT + DEADLINE).await?;
        body.as_deref().map(read_news).transpose()
    }

    pub(super) async fn tell(&self, notice: &Notice) -> Result<(), Fault> {
        self.call(Request::post(NOTICES_PATH), json!(notice).to_string().into(), DEADLINE).await.map(drop)
    }

    /// `None` for a 304.
    async fn call(&self, request: Builder, body: Vec<u8>, deadline: Duration) -> Result<Option<Bytes>, Fault> {
        let exchange = async {
            let (head, body) = self.0.send(request.body(body.into())?).await?.into_parts();
            let body = Limited::new(body, MAX_NEWS_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body))
        };
        let outcome = timeout(deadline, exchange).await.map_err(|_| Fault::Outage("it does not answer".into()))?;
        let (status, body) = outcome.map_err(|error| Fault::of_error(&*error))?;
        if status == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        if status.is_success() { Ok(Some(body)) } else { Err(Fault::of_status(status, &body)) }
    }
}

fn read_news(body: &[u8]) -> Result<News, Fault> {
    serde_json::from_slice(body).map_err(|error| Fault::Other(format!("it is of another release ({error})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn i4_only_a_server_error_or_a_429_is_an_outage() {
        for (codes, is_outage) in [([429_u16, 500, 502, 503, 504], true), ([302, 400, 401, 403, 404], false)] {
            for code in codes {
                let fault = Fault::of_status(StatusCode::from_u16(code).unwrap(), b"why");
                assert_eq!(matches!(fault, Fault::Outage(_)), is_outage, "{code}");
            }
        }
        for body in ["", "{}", r#"{"tag": "t", "files": {}, "plan": "later"}"#] {
            assert!(matches!(read_news(body.as_bytes()), Err(Fault::Other(_))), "{body}");
        }
    }

    #[test]
    fn i4_a_failure_inside_the_pod_or_of_a_certificate_is_no_outage() {
        use io::ErrorKind as Kind;
        let is_outage = |error: io::Error| {
            let wrapped = kube::Error::Service(Box::new(io::Error::other(error)));
            matches!(Fault::of_error(&wrapped), Fault::Outage(_))
        };
        for kind in [Kind::TimedOut, Kind::ConnectionRefused, Kind::ConnectionReset, Kind::UnexpectedEof] {
            assert!(is_outage(kind.into()), "{kind}");
        }
        for kind in [Kind::AddrNotAvailable, Kind::AddrInUse, Kind::OutOfMemory, Kind::Other] {
            assert!(!is_outage(kind.into()), "{kind}");
        }
        let stranger = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        assert!(!is_outage(io::Error::new(Kind::InvalidData, stranger)));
    }
}
