//! The listening sockets of one attachment.

use std::{
    io,
    net::{SocketAddr, TcpListener, UdpSocket},
};

use socket2::{Domain, Socket, Type};

use crate::{Error, OriginalDestination, Sandbox, config::Attach};

/// Package managers connect in bursts. The kernel may cap this further.
const BACKLOG: i32 = 4096;

pub(super) struct Sockets {
    tcp: TcpListener,
    /// A transparent attachment answers DNS at the same address.
    dns: Option<UdpSocket>,
    pub(super) address: SocketAddr,
}

pub(super) fn address_of(attach: Attach) -> SocketAddr {
    let (Attach::Proxy(address) | Attach::Transparent(address)) = attach;
    address
}

impl Sockets {
    /// Shares the sockets of `before` where there are any, since the address is still taken by them.
    pub(super) fn bind(attach: Attach, before: Option<&Self>) -> io::Result<Self> {
        let tcp = before.map_or_else(|| listen(address_of(attach)), |before| before.tcp.try_clone())?;
        let address = tcp.local_addr()?;
        let dns = match (attach, before.and_then(|before| before.dns.as_ref())) {
            (Attach::Proxy(_), _) => None,
            (Attach::Transparent(_), Some(dns)) => Some(dns.try_clone()?),
            (Attach::Transparent(_), None) => Some(UdpSocket::bind(address)?),
        };
        Ok(Self { tcp, dns, address })
    }

    pub(super) fn attach_to(&self, sandbox: &Sandbox, original: OriginalDestination) -> Result<(), Error> {
        let tcp = self.tcp.try_clone().map_err(Error::io("share a listener"))?;
        let Some(dns) = &self.dns else { return sandbox.attach_proxy(tcp) };
        sandbox.attach_dns(dns.try_clone().map_err(Error::io("share a listener"))?)?;
        sandbox.attach_captured(tcp, original)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
