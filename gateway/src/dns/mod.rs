//! The DNS that a sandbox sees. Every query is answered here, and none is forwarded.

mod answer;
mod synthetic;

use std::{io, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UdpSocket,
    time::timeout,
};

use self::answer::answer;
pub(crate) use self::synthetic::{Addresses, DEFAULT_RANGE};
use crate::{sandbox::Shared, transport::Stream};

pub(crate) const PORT: u16 = 53;
/// Far more than one question and its options take.
const MAX_QUERY_BYTES: usize = 1500;

pub(crate) async fn serve_udp(sandbox: Arc<Shared>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY_BYTES];
    // An error concerns one datagram, not the socket.
    while let Some(received) = sandbox.draining.run_until_cancelled(socket.recv_from(&mut query)).await {
        let Ok((length, peer)) = received else { continue };
        if let Some(reply) = answer(&sandbox, query.split_at(length).0) {
            socket.send_to(&reply, peer).await.ok();
        }
    }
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
    let reply = answer(sandbox, &query).ok_or(io::ErrorKind::InvalidData)?;
    let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), reply.as_slice()].concat()).await
}
