//! A verified connection after its 101, when it no longer speaks HTTP.

use std::net::SocketAddr;

use http::response::Parts;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tollkeep_matchers::{Endpoint, Permit, Scheme};

use crate::transport::Stream;

pub(crate) struct Switched {
    pub(crate) stream: Stream,
    pub(crate) channel: Channel,
}

/// Proof of where a switched connection leads. As with [`super::Verified`], its certificate verified if the scheme is https.
#[derive(Clone)]
pub(crate) struct Channel {
    endpoint: Endpoint,
    scheme: Scheme,
    address: SocketAddr,
}

impl Switched {
    /// The connection that `reply` came on, if it was opened for an upgrade and `reply` is its 101.
    pub(crate) async fn take(reply: &mut Parts) -> Option<Self> {
        let channel = reply.extensions.remove::<Channel>()?;
        let upgraded = reply.extensions.remove::<OnUpgrade>()?.await.ok()?;
        let parts = upgraded.downcast::<TokioIo<Stream>>().ok()?;
        let mut stream = parts.io.into_inner();
        stream.unread(&parts.read_buf);
        Some(Self { stream, channel })
    }
}

impl Channel {
    pub(super) fn new(permit: &Permit, scheme: Scheme, address: SocketAddr) -> Self {
        Self { endpoint: permit.endpoint().clone(), scheme, address }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(crate) fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }
}
