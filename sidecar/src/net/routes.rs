//! Gives a namespace with no link a route to everywhere: without one, `connect` fails before nftables sees a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use socket2::Socket;

use super::netlink::{self, ACK, Attributes, REPLACE, Requests};
use crate::error::Step;

/// The loopback device has this index in every namespace.
const LOOPBACK_INDEX: u32 = 1;
/// With `AI_ADDRCONFIG`, glibc looks up IPv4 addresses only if the machine has one other than 127.0.0.1.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Brings loopback up and routes every address to it. Returns the loopback address of each family that the kernel has.
pub(crate) fn route_everything() -> io::Result<Vec<IpAddr>> {
    let route = netlink::open(libc::NETLINK_ROUTE)?;
    route_ipv4(&route)?;
    let mut loopbacks = vec![Ipv4Addr::LOCALHOST.into()];
    if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        route_ipv6(&route)?;
        loopbacks.push(Ipv6Addr::LOCALHOST.into());
    }
    Ok(loopbacks)
}

/// Brings loopback up too. Like the next, it may have run before.
pub(super) fn route_ipv4(route: &Socket) -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link = [[0; 4], LOOPBACK_INDEX.to_ne_bytes(), up, up].concat();
    request(route, libc::RTM_NEWLINK, ACK, &link, &Attributes::default()).step("bringing loopback up")?;

    let address = [[libc::AF_INET as u8, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()].concat();
    for own in [Ipv4Addr::LOCALHOST, SECOND_ADDRESS] {
        let local = Attributes::default().bytes(libc::IFA_LOCAL, &own.octets());
        request(route, libc::RTM_NEWADDR, REPLACE, &address, &local).step("adding an address")?;
    }
    default_route(route, libc::AF_INET, &Ipv4Addr::LOCALHOST.octets()).step("adding the IPv4 route")
}

pub(super) fn route_ipv6(route: &Socket) -> io::Result<()> {
    default_route(route, libc::AF_INET6, &Ipv6Addr::LOCALHOST.octets()).step("adding the IPv6 route")
}

/// `ip route replace local default dev lo src SOURCE table main`
fn default_route(route: &Socket, family: i32, source: &[u8]) -> io::Result<()> {
    let header = [
        [family as u8, 0, 0, 0],
        [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
        [0; 4],
    ];
    let attributes =
        Attributes::default().bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()).bytes(libc::RTA_PREFSRC, source);
    request(route, libc::RTM_NEWROUTE, REPLACE, header.as_flattened(), &attributes)
}

fn request(route: &Socket, kind: u16, flags: u16, header: &[u8], attributes: &Attributes) -> io::Result<()> {
    Requests::default().add(kind, flags, header, attributes).send(route)
}
