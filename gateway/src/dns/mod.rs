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

use self::answer::answer;
pub(crate) use self::{answer::read_search_domains, service::Service};
use crate::{sandbox::Shared, transport::Stream};

pub(crate) const PORT: u16 = 53;
/// The name under which the gateway itself answers a sandbox.
pub(crate) const INTERNAL_HOST: &str = "tollkeep.internal";
/// Far more than one question and its options take.
const MAX_QUERY_BYTES: usize = 1500;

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
    while let Some(Ok(Ok(()))) =
        sandbox.draining.run_until_cancelled(timeout(limit, exchange(sandbox, &mut stream))).await
    {}
}

async fn exchange(sandbox: &Shared, stream: &mut Stream) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    pace(sandbox).await;
    let reply = answer(sandbox, &query).await.ok_or(io::ErrorKind::InvalidData)?;
    let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), reply.as_slice()].concat()).await
}
