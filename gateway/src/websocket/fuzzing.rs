//! Frames with no handshake, for `fuzz/`.

use std::sync::Arc;

use tokio::io::DuplexStream;

use super::frames::{Peer, Reader, Writer};
use crate::{config::Limits, transport::Progress};

/// Each message's opcode and payload, up to the first fault, and the frames in which a client would get them.
pub async fn websocket(stream: DuplexStream, is_from_client: bool) -> (Vec<(u8, Vec<u8>)>, Vec<u8>) {
    let (budget, limits, progress) = (Arc::default(), Limits::default(), Progress::default());
    let peer = if is_from_client { Peer::Client } else { Peer::Server };
    let (mut messages, mut written) = (Vec::new(), Vec::new());
    let mut reader = Reader::new(stream, peer, &budget, &limits, &progress);
    while let Ok(message) = reader.next().await {
        Writer::new(&mut written, Peer::Client, &progress).send(message.opcode, &message.payload).await.ok();
        messages.push((message.opcode.into(), message.payload));
    }
    (messages, written)
}
