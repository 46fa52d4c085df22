//! What attachments need of the operating system. The gateway is handed sockets, and never learns how they were captured.

use std::{
    io,
    net::{SocketAddr, TcpListener, UdpSocket},
    os::fd::BorrowedFd,
    path::Path,
};

/// Capture, as one operating system does it. The defaults suit one that has none: only proxies and vsock work there.
pub trait Platform: Send + Sync {
    /// Where a redirected connection was headed. `None` means that it came straight to the listener.
    fn original_destination(&self, _socket: BorrowedFd<'_>) -> io::Result<Option<SocketAddr>> {
        Ok(None)
    }

    /// Opens the network namespace at `path`, and changes nothing in it. An error names its remedy.
    fn namespace(&self, _path: &Path) -> io::Result<Box<dyn Namespace>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this gateway cannot enter namespaces. Use a proxy."))
    }
}

/// A network namespace, held open, so that it stays the same one whatever happens to its path.
pub trait Namespace {
    /// Text that no other namespace has, or ever had.
    fn identity(&self) -> String;

    /// Makes the returned sockets the namespace's only way out. It may have been captured before.
    fn capture(self: Box<Self>) -> io::Result<Captured>;
}

/// The sockets at which captured traffic arrives.
pub struct Captured {
    /// For redirected connections.
    pub listeners: Vec<TcpListener>,
    /// For DNS queries.
    pub dns: Vec<UdpSocket>,
}
