//! The DNS that a sandbox sees. Every query is answered here, and none is forwarded.

mod answer;
mod service;

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadBuf},
    net::UdpSocket,
    time::timeout,
};
use tollkeep_matchers::{Denial, Flaw};

use self::answer::answer;
pub(crate) use self::{answer::read_search_domains, service::Service};
use crate::{
    audit::{Activity, Record},
    sandbox::Shared,
    transport::Stream,
};

pub(crate) const PORT: u16 = 53;
/// The name under which the gateway itself answers a sandbox.
pub(crate) const INTERNAL_HOST: &str = "tollkeep.internal";
/// Far more than one question and its options take.
const MAX_QUERY_BYTES: usize = 1500;
const STALLED: Denial = Denial::Stalled { stage: "a DNS query" };
const CUT_SHORT: Flaw =
    Flaw { cause: "it ends before a whole DNS query", remedy: "Send each query whole, after its length in two bytes." };

/// A socket on which queries arrive.
pub(crate) trait Datagrams: Sync {
    fn poll_query(&self, cx: &mut Context<'_>, query: &mut ReadBuf<'_>) -> Poll<io::Result<SocketAddr>>;

    /// A reply that finds no room is lost, like any datagram.
    fn reply(&self, reply: &[u8], to: SocketAddr);
}

impl Datagrams for UdpSocket {
    fn poll_query(&self, cx: &mut Context<'_>, query: &mut ReadBuf<'_>) -> Poll<io::Result<SocketAddr>> {
        self.poll_recv_from(cx, query)
    }

    fn reply(&self, reply: &[u8], to: SocketAddr) {
        SockRef::from(self).send_to(reply, &to.into()).ok();
    }
}

pub(crate) async fn serve_udp(sandbox: Arc<Shared>, socket: impl Datagrams) {
    // The buffer is on the stack, so that an idle sandbox does not pay for it.
    let receive = |cx: &mut Context<'_>| {
        let mut space = [0; MAX_QUERY_BYTES];
        let mut query = ReadBuf::new(&mut space);
        socket.poll_query(cx, &mut query).map_ok(|peer| (peer, query.filled().to_vec()))
    };
    while let Some(received) = sandbox.draining.run_until_cancelled(poll_fn(receive)).await {
        // An error concerns one datagram, not the socket.
        let Ok((peer, query)) = received else { continue };
        Box::pin(answer(&sandbox, &query)).await.inspect(|reply| socket.reply(reply, peer));
        sandbox.draining.run_until_cancelled(pace(&sandbox)).await;
    }
}

/// Waits for the rate, and for the sandbox's share of the log. Meanwhile queries wait in the kernel, which drops those
/// that it has no room for.
async fn pace(sandbox: &Shared) {
    let rate = sandbox.policy().settings.limits.lookups;
    sandbox.quota.lookups.wait(rate).await;
    let audit = sandbox.policy().subject.audit.clone();
    audit.room().await;
}

pub(crate) async fn serve_tcp(sandbox: &Shared, mut stream: Stream) {
    let limit = sandbox.policy().settings.limits.handshake;
    // A connection owes a first query, and the rest of any that it begins.
    let mut overdue = Some(STALLED);
    let denial = loop {
        let step = timeout(limit, exchange(sandbox, &mut stream, &mut overdue));
        let outcome = sandbox.draining.run_until_cancelled(step).await;
        match outcome {
            Some(Ok(Ok(()))) => {}
            Some(Err(_)) => break overdue,
            Some(Ok(Err(_))) | None => break overdue.and(Some(Denial::Ambiguous(CUT_SHORT))),
        }
    };
    if let Some(denial) = denial {
        let mut record = Record::new(&sandbox.policy().subject, Activity::Connection);
        record.port = Some(PORT);
        record.deny(denial);
    }
}

/// While a query has no record yet, `overdue` is what it gets if the time runs out.
async fn exchange(sandbox: &Shared, stream: &mut Stream, overdue: &mut Option<Denial>) -> io::Result<()> {
    let high = stream.read_u8().await?;
    *overdue = Some(STALLED);
    let low = stream.read_u8().await?;
    let mut query = vec![0; u16::from_be_bytes([high, low]).into()];
    stream.read_exact(&mut query).await?;
    *overdue = Some(Denial::Quota { setting: "lookups" });
    pace(sandbox).await;
    *overdue = None;
    let reply = answer(sandbox, &query).await.ok_or(io::ErrorKind::InvalidData)?;
    let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), reply.as_slice()].concat()).await
}
