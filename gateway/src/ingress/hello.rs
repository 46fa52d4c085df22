//! Reads a whole ClientHello, in however many records and segments it comes, and keeps its bytes for a tunnel.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    server::{Accepted, Acceptor},
};
use tokio::io::AsyncReadExt;
use tokio_rustls::{Accept, server::StartHandshake};

use crate::transport::Stream;

/// Twice the largest hello that rustls takes, which leaves room for its records' headers.
const MAX_BYTES: usize = 128 * 1024;
const READ_BYTES: usize = 4096;

pub(super) struct Hello {
    accepted: Accepted,
    server_name: Option<String>,
    raw: Vec<u8>,
    /// How much of `raw` rustls has taken.
    parsed: usize,
}

impl Hello {
    pub(super) async fn read(stream: &mut Stream) -> Option<Self> {
        let (mut acceptor, mut raw, mut parsed) = (Acceptor::default(), Vec::new(), 0);
        while raw.len() < MAX_BYTES {
            if parsed == raw.len() {
                raw.reserve(READ_BYTES);
                stream.read_buf(&mut raw).await.ok()?;
            }
            parsed += acceptor.read_tls(&mut raw.get(parsed..)?).ok().filter(|&taken| taken > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let server_name = accepted.client_hello().server_name().map(Into::into);
                return Some(Self { accepted, server_name, raw, parsed });
            }
        }
        None
    }

    pub(super) fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// Leaves `stream` as if the hello had not been read.
    pub(super) fn put_back(self, stream: &mut Stream) {
        stream.unread(&self.raw);
    }

    pub(super) fn accept(self, mut stream: Stream, config: Arc<ServerConfig>) -> Accept<Stream> {
        stream.unread(self.raw.split_at(self.parsed).1);
        StartHandshake::from_parts(self.accepted, stream).into_stream(config)
    }
}
