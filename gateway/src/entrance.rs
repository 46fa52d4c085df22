//! A sandbox's way in as plain data, which `config` reads and `attach` opens.

use std::{
    fmt, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

/// A sandbox's way in.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Attach {
    /// CONNECT, plain HTTP and SOCKS5.
    Proxy {
        /// Port 0 picks a free one. Sandboxes with passwords share that too.
        address: SocketAddr,
        /// With one, the address can be shared. Without, it is this sandbox's alone.
        password: Option<String>,
    },
    /// Redirected TCP, and DNS.
    Transparent(SocketAddr),
    /// Everything in the network namespace at this path.
    Netns(PathBuf),
    /// A microVM whose VMM connects its vsock streams to a Unix socket.
    VsockUds {
        /// The exact socket to listen on.
        path: PathBuf,
        /// Without one, the socket is the gateway's.
        owner: Option<Owner>,
        /// Its permission bits. Without any, only its owner can connect.
        mode: Option<u32>,
    },
    /// The vhost-vsock guest with this CID.
    VsockCid(u32),
}

impl Attach {
    /// `cid`, if streams can come from it. 0 is the hypervisor, 2 the host, and the highest number means any.
    pub(crate) fn cid(cid: u32) -> Result<u32, &'static str> {
        if matches!(cid, 0 | 2 | u32::MAX) { Err("a guest's CID is 3 or more, and below 4294967295") } else { Ok(cid) }
    }

    /// Reads a socket's permission bits.
    pub(crate) fn mode(text: &str) -> Result<u32, &'static str> {
        let mode = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok();
        mode.filter(|&mode| mode <= 0o777).ok_or("a mode is in octal, up to 0777")
    }

    /// Whether `password` can be a proxy's: hard to guess, and safe as it is in a URL and in SOCKS5.
    pub(crate) fn is_password(password: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._~-".contains(&byte);
        (16..=255).contains(&password.len()) && password.bytes().all(is_plain)
    }
}

/// Leaves out the password.
impl fmt::Display for Attach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy { address, password: None } => write!(f, "proxy {address}"),
            Self::Proxy { address, password: Some(_) } => write!(f, "proxy {address} by password"),
            Self::Transparent(address) => write!(f, "transparent {address}"),
            Self::Netns(path) => write!(f, "netns {path:?}"),
            Self::VsockUds { path, .. } => write!(f, "vsock_uds {path:?}"),
            Self::VsockCid(cid) => write!(f, "vsock_cid {cid}"),
        }
    }
}

impl fmt::Debug for Attach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Who owns a socket's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The user's number.
    pub uid: u32,
    /// The group's number. Without one, the group is the gateway's.
    pub gid: Option<u32>,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.uid, self.gid.map(|gid| format!(":{gid}")).unwrap_or_default())
    }
}

impl FromStr for Owner {
    type Err = &'static str;

    /// Reads `UID` or `UID:GID`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // To `chown`, the highest number means "no change".
        let number =
            |text: &str| text.parse().ok().filter(|&id| id != u32::MAX).ok_or("an owner is UID or UID:GID, in numbers");
        let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
        Ok(Self { uid: number(uid)?, gid: gid.map(number).transpose()? })
    }
}

/// Whether listeners on `a` and `b` would compete for a connection.
pub(crate) fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    // `[::]` takes IPv4 connections too.
    let takes = |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() != 0
        && a.port() == b.port()
        && (a.ip().to_canonical() == b.ip().to_canonical() || takes(a, b) || takes(b, a))
}

/// What to do about an address that cannot be listened on.
pub(crate) fn listen_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "Choose a port from 1024 up, or give Tollkeep CAP_NET_BIND_SERVICE",
        io::ErrorKind::AddrNotAvailable => "Choose an address that this machine has",
        _ => "Free the address, or choose another",
    }
}

/// Why an attachment cannot be opened. None tells anything about another sandbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its description")]
pub enum DoorError {
    #[error("another sandbox holds {0}. Revoke that one, or choose another.")]
    Taken(String),
    #[error("a proxy password is 16 to 255 letters, digits, `.`, `_`, `~` or `-`.")]
    BadPassword,
    #[error("cannot listen on {address}: {source}. {}.", listen_remedy(source))]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot attach to {path:?}: {source}")]
    Namespace { path: PathBuf, source: io::Error },
    #[error("cannot listen on {path:?}: {source}")]
    Socket { path: PathBuf, source: io::Error },
    #[error("cannot listen for vsock CID {cid}: {source}")]
    Cid { cid: u32, source: io::Error },
    #[error("{0:?} no longer leads to the sandbox's namespace or folder. Revoke the sandbox, and create a new one.")]
    Replaced(PathBuf),
    #[error("cannot attach: {0}")]
    Failed(io::Error),
}

impl DoorError {
    pub(crate) fn listen(address: SocketAddr) -> impl Fn(io::Error) -> Self {
        move |source| Self::Listen { address, source }
    }

    pub(crate) fn namespace(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Namespace { path: path.into(), source }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a2_debug_output_shows_no_password() {
        let address = SocketAddr::from(([127, 0, 0, 1], 3128));
        let attach = Attach::Proxy { address, password: Some("hidden-0123456789".into()) };
        for shown in [format!("{attach:?}"), format!("{attach:#?}"), attach.to_string()] {
            assert_eq!(shown, "proxy 127.0.0.1:3128 by password");
        }
    }

    #[test]
    fn a_failure_to_listen_names_the_remedy_for_its_cause() {
        for (kind, remedy) in [
            (io::ErrorKind::PermissionDenied, "CAP_NET_BIND_SERVICE"),
            (io::ErrorKind::AddrNotAvailable, "that this machine has"),
            (io::ErrorKind::AddrInUse, "Free the address"),
        ] {
            let error = DoorError::listen(SocketAddr::from(([127, 0, 0, 1], 80)))(kind.into());
            assert!(error.to_string().contains(remedy), "{error}");
        }
    }
}
