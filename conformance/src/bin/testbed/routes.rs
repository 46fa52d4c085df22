//! Brings up loopback in a new network namespace, with the test addresses on it. It speaks netlink, to need no `ip`.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr},
    path::Path,
};

use socket2::{Domain, Protocol, Socket, Type};
use tollkeep_conformance::network::{NODE, ROUTED};

/// Loopback is the first device of every namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const HEADER_BYTES: usize = 16;

pub(crate) fn install() -> io::Result<()> {
    let kernel = kernel(libc::NETLINK_ROUTE)?;
    let up = libc::IFF_UP.to_ne_bytes();
    ask(&kernel, libc::RTM_SETLINK, &[&[0; 4], &LOOPBACK, &up, &up])?;

    let node: Ipv4Addr = NODE.parse().map_err(io::Error::other)?;
    let address = [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    ask(&kernel, libc::RTM_NEWADDR, &[&address, &LOOPBACK, &attribute(libc::IFA_LOCAL, &node.octets())])?;

    // Without IPv6 in the kernel, only the tests that need it fail.
    let has_ipv6 = Path::new("/proc/net/if_inet6").exists();
    for (network, prefix) in ROUTED {
        match network.parse().map_err(io::Error::other)? {
            IpAddr::V4(network) => deliver_locally(&kernel, libc::AF_INET, &network.octets(), *prefix)?,
            IpAddr::V6(network) if has_ipv6 => deliver_locally(&kernel, libc::AF_INET6, &network.octets(), *prefix)?,
            IpAddr::V6(_) => {}
        }
    }
    Ok(())
}

fn deliver_locally(kernel: &Socket, family: i32, network: &[u8], prefix: u8) -> io::Result<()> {
    let route =
        [family as u8, prefix, 0, 0, libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let (to, device) = (attribute(libc::RTA_DST, network), attribute(libc::RTA_OIF, &LOOPBACK));
    ask(kernel, libc::RTM_NEWROUTE, &[&route, &[0; 4], &to, &device])
}

/// `value` is a multiple of four bytes long, so it needs no padding.
pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
}

pub(crate) fn kernel(protocol: i32) -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(Protocol::from(protocol)))
}

pub(crate) fn ask(kernel: &Socket, kind: u16, parts: &[&[u8]]) -> io::Result<()> {
    outcome(kernel, &message(kind, libc::NLM_F_ACK | libc::NLM_F_CREATE, &parts.concat()))
}

pub(crate) fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let (length, flags) = ((HEADER_BYTES + body.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

pub(crate) fn outcome(mut kernel: &Socket, messages: &[u8]) -> io::Result<()> {
    kernel.send(messages)?;
    let mut answer = [0; HEADER_BYTES + 4];
    kernel.read_exact(&mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
