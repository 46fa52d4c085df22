//! The handshakes, for `fuzz/`. Each also returns the bytes that the next stage would read.

use tokio::io::{AsyncReadExt, DuplexStream};

use super::{Login, Password, Target, hello::Hello, socks};
use crate::{Sandbox, config::Limits, transport::Stream};

/// Serves one connection to a proxy port.
pub async fn proxy(sandbox: &Sandbox, stream: DuplexStream) {
    super::proxy(sandbox.0.clone(), Stream::new(stream)).await;
}

/// The server name of a ClientHello that can be read.
pub async fn client_hello(stream: DuplexStream) -> Option<(Option<String>, Vec<u8>)> {
    let mut stream = Stream::new(stream);
    let hello = Hello::read(&mut stream).await?;
    let name = hello.server_name().map(Into::into);
    hello.put_back(&mut stream);
    Some((name, rest(stream).await))
}

/// The `HOST:PORT` of a SOCKS5 handshake, on a sandbox's own port or, with a password, on a shared one.
pub async fn socks(stream: DuplexStream, password: Option<&[u8]>) -> Option<(String, Vec<u8>)> {
    let mut stream = Stream::new(stream);
    let target = match password {
        None => socks::handshake(&mut stream).await,
        Some(password) => match Login::read(&mut stream, Limits::default().header_bytes).await? {
            Login::Socks(given) if given == Password::of(password) => socks::after_login(&mut stream).await,
            _ => return None,
        },
    };
    let target = match target.ok()? {
        Target::Named(to) => to.to_string(),
        Target::Dialled(to) => to.to_string(),
        Target::Unknown => return None,
    };
    Some((target, rest(stream).await))
}

/// `None` unless a connection to a shared port opens with an HTTP request that has this password.
pub async fn http_login(stream: DuplexStream, password: &[u8]) -> Option<Vec<u8>> {
    let mut stream = Stream::new(stream);
    match Login::read(&mut stream, Limits::default().header_bytes).await? {
        Login::Http(Ok(given)) if given == Password::of(password) => Some(rest(stream).await),
        _ => None,
    }
}

async fn rest(mut stream: Stream) -> Vec<u8> {
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).await.ok();
    rest
}
