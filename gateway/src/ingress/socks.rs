//! The server's side of SOCKS5 (RFC 1928, and RFC 1929 for passwords), for its CONNECT command alone.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollkeep_matchers::{Denial, Endpoint, Flaw, Host};

use super::{Password, Target};
use crate::transport::Stream;

pub(super) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const USER_AND_PASSWORD: u8 = 2;
const LOGIN_VERSION: u8 = 1;
const NO_ACCEPTABLE_METHOD: u8 = 0xFF;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNSUPPORTED_COMMAND: u8 = 7;

const MALFORMED: Flaw = Flaw {
    cause: "it is not a complete SOCKS5 handshake",
    remedy: "Log in only if the sandbox has a password, or use the proxy's HTTP form.",
};
const NOT_CONNECT: Flaw = Flaw { cause: "its SOCKS5 command is not CONNECT", remedy: "Only outgoing TCP is relayed." };

pub(super) async fn handshake(stream: &mut Stream) -> Result<Target, Denial> {
    let exchange = async {
        agree_on(NO_AUTHENTICATION, stream).await?;
        request(stream).await
    };
    exchange.await.unwrap_or(Err(Denial::Ambiguous(MALFORMED)))
}

/// The first half of a handshake with a password.
pub(super) async fn password(stream: &mut Stream) -> io::Result<Password> {
    agree_on(USER_AND_PASSWORD, stream).await?;
    if stream.read_u8().await? != LOGIN_VERSION {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let _user = read_counted(stream).await?;
    Ok(Password::of(&read_counted(stream).await?))
}

/// The second half, once the password has proved right.
pub(super) async fn after_login(stream: &mut Stream) -> Result<Target, Denial> {
    let exchange = async {
        answer_login(stream, true).await?;
        request(stream).await
    };
    exchange.await.unwrap_or(Err(Denial::Ambiguous(MALFORMED)))
}

pub(super) async fn answer_login(stream: &mut Stream, is_right: bool) -> io::Result<()> {
    stream.write_all(&[LOGIN_VERSION, if is_right { SUCCEEDED } else { NOT_ALLOWED }]).await
}

async fn agree_on(method: u8, stream: &mut Stream) -> io::Result<()> {
    stream.read_u8().await?;
    if !read_counted(stream).await?.contains(&method) {
        stream.write_all(&[VERSION, NO_ACCEPTABLE_METHOD]).await?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    stream.write_all(&[VERSION, method]).await
}

async fn request(stream: &mut Stream) -> io::Result<Result<Target, Denial>> {
    let [VERSION, command, 0, kind] = read_array(stream).await? else { return Err(io::ErrorKind::InvalidData.into()) };
    let target = match kind {
        IPV4 => {
            Ok(Target::Dialled(SocketAddr::new(IpAddr::from(read_array::<4>(stream).await?), stream.read_u16().await?)))
        }
        IPV6 => Ok(Target::Dialled(SocketAddr::new(
            IpAddr::from(read_array::<16>(stream).await?),
            stream.read_u16().await?,
        ))),
        NAME => {
            let (name, port) = (read_counted(stream).await?, stream.read_u16().await?);
            Host::parse(&String::from_utf8_lossy(&name)).map(|host| Target::Named(Endpoint { host, port }))
        }
        _ => Err(Denial::Ambiguous(MALFORMED)),
    };
    let (code, outcome) = match target {
        _ if command != CONNECT => (UNSUPPORTED_COMMAND, Err(Denial::Ambiguous(NOT_CONNECT))),
        Ok(target) => (SUCCEEDED, Ok(target)),
        Err(denial) => (NOT_ALLOWED, Err(denial)),
    };
    stream.write_all(&[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
    Ok(outcome)
}

async fn read_array<const N: usize>(stream: &mut Stream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_counted(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
