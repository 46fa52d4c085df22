//! The first 24 bytes of a stream, in which the guest says what it is for.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use tokio::io::{AsyncRead, AsyncReadExt};

const VERSION: u8 = 1;
/// The protocol's name and version. Every later version starts in the same way.
pub const GREETING: [u8; 5] = [b'T', b'K', b'G', b'P', VERSION];

const CONNECT: u8 = 1;
const DNS: u8 = 2;
const SETUP: u8 = 3;

/// What a stream is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// A TCP connection that was dialled to this address.
    Connect(SocketAddr),
    /// Queries and answers, as in DNS over TCP.
    Dns,
    /// The host sends its [`GREETING`] and the sandbox's [`Setup`](crate::Setup), and that again whenever it changes.
    Setup,
}

/// Why the start of a stream could not be read.
#[derive(Debug)]
pub enum Fault {
    /// It ended before its first byte.
    Silent,
    /// It is in this other version of the protocol.
    Version(u8),
    /// It is cut short, or in no version at all.
    Malformed,
}

impl Opening {
    /// The greeting, a kind, a port and an IPv6 address, into which an IPv4 address is mapped.
    pub fn to_bytes(self) -> Vec<u8> {
        let (kind, port, address) = match self {
            Self::Connect(to) => match to.ip() {
                IpAddr::V4(address) => (CONNECT, to.port(), address.to_ipv6_mapped()),
                IpAddr::V6(address) => (CONNECT, to.port(), address),
            },
            Self::Dns => (DNS, 0, Ipv6Addr::UNSPECIFIED),
            Self::Setup => (SETUP, 0, Ipv6Addr::UNSPECIFIED),
        };
        [&GREETING[..], &[kind], &port.to_be_bytes(), &address.octets()].concat()
    }

    /// Reads an opening, and nothing beyond it.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Result<Self, Fault> {
        read_greeting(stream).await?;
        let mut rest = [0; 19];
        stream.read_exact(&mut rest).await?;
        let [kind, high, low, address @ ..] = rest;
        match (kind, u16::from_be_bytes([high, low]), Ipv6Addr::from(address)) {
            (CONNECT, port @ 1.., address) => Ok(Self::Connect((address.to_canonical(), port).into())),
            (DNS, 0, Ipv6Addr::UNSPECIFIED) => Ok(Self::Dns),
            (SETUP, 0, Ipv6Addr::UNSPECIFIED) => Ok(Self::Setup),
            _ => Err(Fault::Malformed),
        }
    }
}

/// Reads the other side's [`GREETING`].
pub async fn read_greeting(stream: &mut (impl AsyncRead + Unpin)) -> Result<(), Fault> {
    let first = stream.read_u8().await.map_err(|_| Fault::Silent)?;
    let mut rest = [0; 4];
    stream.read_exact(&mut rest).await?;
    match (first, rest) {
        (b'T', [b'K', b'G', b'P', VERSION]) => Ok(()),
        (b'T', [b'K', b'G', b'P', other]) => Err(Fault::Version(other)),
        _ => Err(Fault::Malformed),
    }
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Malformed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_opening_is_read_as_it_was_written() {
        let connect = |to: &str| Opening::Connect(to.parse().unwrap());
        for opening in [connect("198.18.0.7:443"), connect("[2001:db8::1]:1"), Opening::Dns, Opening::Setup] {
            let bytes = [opening.to_bytes(), b"next".into()].concat();
            let mut stream = bytes.as_slice();
            assert_eq!((Opening::read(&mut stream).await.unwrap(), stream), (opening, &b"next"[..]));
        }
    }

    #[tokio::test]
    async fn anything_else_is_a_fault() {
        let read = async |bytes: &[u8]| Opening::read(&mut { bytes }).await;
        let dns = Opening::Dns.to_bytes();
        assert!(matches!(read(b"").await, Err(Fault::Silent)));
        assert!(matches!(read(b"TKGP\x02").await, Err(Fault::Version(2))));
        for length in 1..dns.len() {
            assert!(matches!(read(&dns[..length]).await, Err(Fault::Malformed)), "cut at {length}");
        }
        for (index, byte) in [(0, b't'), (5, 0), (5, CONNECT), (5, 4), (7, 53), (23, 1)] {
            let mut bytes = dns.clone();
            bytes[index] = byte;
            assert!(matches!(read(&bytes).await, Err(Fault::Malformed)), "{byte} at {index}");
        }
    }
}
