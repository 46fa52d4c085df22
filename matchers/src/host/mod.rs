//! Hosts and ports as they arrive on the wire. Each has one canonical form, and any doubtful spelling is refused.

mod pattern;

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

pub(crate) use pattern::Anchor;
pub use pattern::{BadHostPattern, HostPattern};

use crate::{Denial, Flaw};

/// The limits of DNS.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// How an inspected request travels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    /// In the clear.
    Http,
    /// Inside TLS.
    Https,
}

impl Scheme {
    /// 80 or 443.
    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }

    /// The name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

impl Endpoint {
    /// Reads `HOST[:PORT]`. Without `default_port`, the port must be there.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, Denial> {
        let (host, port) = parse_authority(authority)?;
        let port = port.or(default_port).ok_or(Denial::ambiguous("the target has no port", "Send HOST:PORT."))?;
        Ok(Self { host, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(crate) fn parse_authority(authority: &str) -> Result<(Host, Option<u16>), Denial> {
    if authority.contains('@') {
        return Err(Denial::ambiguous("the host has user info", "Send credentials in a header, not in the URL."));
    }
    let (host, port) = split_port(authority);
    if host.contains(':') && !host.starts_with('[') {
        return Err(Denial::ambiguous("the host has a stray colon", "Put an IPv6 address in brackets."));
    }
    let bad_port = Denial::ambiguous("the port is not a plain number from 1 to 65535", "Send HOST:PORT.");
    Ok((Host::parse(host)?, port.map(|port| parse_port(port).ok_or(bad_port)).transpose()?))
}

/// Splits at the last colon outside brackets.
pub(crate) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

pub(crate) fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with(['0', '+']))
}

/// A name or an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// A DNS name.
    Name(HostName),
    /// An address. Build it with `From`, which unmaps `::ffff:a.b.c.d`.
    Address(IpAddr),
}

impl Host {
    /// Reads a host as Host, SNI, CONNECT, SOCKS or a DNS question spells it, without a port.
    pub fn parse(wire: &str) -> Result<Self, Denial> {
        Self::read(wire).map_err(Denial::Ambiguous)
    }

    /// Refuses a destination in 64:ff9b::/96, which leads to an IPv4 address without meeting its rules. Of the other
    /// embeddings, a mapped address is unmapped here, and the gateway dials none of the rest.
    pub(crate) fn check_unwrapped(&self) -> Result<(), Denial> {
        match self {
            Self::Address(IpAddr::V6(address)) if matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]) => {
                Err(Denial::ambiguous("the host is a NAT64 address", "Use a name, or the IPv4 address inside it."))
            }
            _ => Ok(()),
        }
    }

    fn read(wire: &str) -> Result<Self, Flaw> {
        if wire.contains([':', '[', ']']) {
            let bare = wire.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(wire);
            return bare.parse::<Ipv6Addr>().map(|address| IpAddr::V6(address).into()).map_err(|_| Flaw {
                cause: "the host is neither a name nor an IPv6 address without a zone",
                remedy: "Use a name, or an address such as [2001:db8::1].",
            });
        }
        let name = wire.strip_suffix('.').unwrap_or(wire);
        if name.rsplit('.').next().is_some_and(is_numeric) {
            return name.parse::<Ipv4Addr>().map(|address| Self::Address(address.into())).map_err(|_| Flaw {
                cause: "the host is a number, but not an IPv4 address in its usual form",
                remedy: "Use four decimal numbers with no leading zeros, such as 192.0.2.1.",
            });
        }
        HostName::read(name).map(Self::Name)
    }
}

/// Whether `inet_aton` or a URL parser would take a name that ends in this label for an address.
fn is_numeric(label: &str) -> bool {
    match label.as_bytes() {
        [] => false,
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// A DNS name in lower case and ASCII, with no final dot. Cloning it is cheap.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName(Arc<str>);

impl HostName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn read(name: &str) -> Result<Self, Flaw> {
        let flaw = |cause| Flaw { cause, remedy: "A name has letters, digits, `-` and `_`, with single dots between." };
        if !name.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'_' | b'.')) {
            return Err(flaw("the host has a character that no name may have"));
        }
        if name.split('.').any(str::is_empty) {
            return Err(flaw("the host is empty or has an empty label"));
        }
        if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
            let remedy = "A name has at most 253 characters, and 63 between dots.";
            return Err(Flaw { cause: "the host is too long", remedy });
        }
        let has_capitals = name.bytes().any(|b| b.is_ascii_uppercase());
        let name: Arc<str> = if has_capitals { name.to_ascii_lowercase().into() } else { name.into() };
        if name.split('.').any(|label| label.starts_with("xn--"))
            && !idna::domain_to_ascii(&name).is_ok_and(|n| *n == *name)
        {
            return Err(Flaw {
                cause: "the host has invalid Punycode",
                remedy: "Check the labels that start with xn--.",
            });
        }
        Ok(Self(name))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
