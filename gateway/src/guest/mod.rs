//! The host's end of a microVM's relay. The guest is hostile, relay included: the socket that a stream came by says
//! whose it is, and the address in its opening counts for no more than one that a captured client dialled.

mod setup;

use std::sync::Arc;

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tollkeep_guest_protocol::{Fault, Framed, GREETING, Opening};
use tollkeep_matchers::Denial;

pub(crate) use self::setup::Watchers;
use crate::{
    audit::{Activity, Record},
    dns,
    ingress::{Target, route},
    sandbox::Shared,
    transport::{Duplex, Stream},
};

/// A stream from a guest, by whichever kind of socket.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

impl<T: Transport> Duplex for Framed<T> {
    /// Dropping it without a shutdown is an abort already.
    fn abort(&self) {}
}

/// Serves one stream. It holds a place among the sandbox's connections until this returns.
pub(crate) async fn serve(sandbox: Arc<Shared>, watchers: Watchers, mut stream: impl Transport) {
    let limit = sandbox.policy().settings.limits.handshake;
    let unknown = |expected| Denial::UnknownProtocol { target: "the guest's socket".into(), expected };
    let denial = match timeout(limit, Opening::read(&mut stream)).await {
        Ok(Ok(Opening::Connect(to))) => {
            return route(sandbox, Stream::new(Framed::new(stream)), Target::Dialled(to)).await;
        }
        Ok(Ok(Opening::Dns)) => return Box::pin(dns::serve_tcp(&sandbox, Stream::new(Framed::new(stream)))).await,
        Ok(Ok(Opening::Setup)) => match timeout(limit, watchers.admit(sandbox.clone(), stream)).await {
            Ok(()) => return,
            Err(_) => Denial::Stalled { stage: "the guest's set-up" },
        },
        // A health check, which asked for nothing.
        Ok(Err(Fault::Silent)) => return,
        Ok(Err(Fault::Version(_))) => {
            // The guest can then tell its user which version it met.
            timeout(limit, stream.write_all(&GREETING)).await.ok();
            unknown("this version of the guest protocol")
        }
        Ok(Err(Fault::Malformed)) => unknown("the guest protocol"),
        Err(_) => Denial::Stalled { stage: "the guest's opening" },
    };
    Record::new(&sandbox.policy().subject, Activity::Connection).deny(denial);
}
