//! Gives a namespace with no link a route to everywhere: without one, `connect` fails before nftables sees a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use super::netlink::{ACK, Attributes, CREATE, Requests};
use crate::error::Step;

/// The loopback device has this index in every namespace.
const LOOPBACK_INDEX: u32 = 1;
/// With `AI_ADDRCONFIG`, glibc looks up IPv4 addresses only if the machine has one other than 127.0.0.1.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Brings loopback up and routes every address to it. Returns the loopback address of each family that the kernel has.
pub(crate) fn route_everything() -> io::Result<Vec<IpAddr>> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link = [[0; 4], LOOPBACK_INDEX.to_ne_bytes(), up, up].concat();
    request(libc::RTM_NEWLINK, ACK, &link, &Attributes::default()).step("bringing loopback up")?;

    let address = [[libc::AF_INET as u8, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK_INDEX.to_ne_bytes()].concat();
    let local = Attributes::default().bytes(libc::IFA_LOCAL, &SECOND_ADDRESS.octets());
    request(libc::RTM_NEWADDR, CREATE, &address, &local).step("adding an address")?;

    let mut loopbacks = vec![Ipv4Addr::LOCALHOST.into()];
    default_route(libc::AF_INET, &Ipv4Addr::LOCALHOST.octets()).step("adding the IPv4 route")?;
    if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        default_route(libc::AF_INET6, &Ipv6Addr::LOCALHOST.octets()).step("adding the IPv6 route")?;
        loopbacks.push(Ipv6Addr::LOCALHOST.into());
    }
    Ok(loopbacks)
}

/// `ip route add local default dev lo src SOURCE table main`
fn default_route(family: i32, source: &[u8]) -> io::Result<()> {
    let header = [
        [family as u8, 0, 0, 0],
        [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
        [0; 4],
    ];
    let attributes =
        Attributes::default().bytes(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()).bytes(libc::RTA_PREFSRC, source);
    request(libc::RTM_NEWROUTE, CREATE, header.as_flattened(), &attributes)
}

fn request(kind: u16, flags: u16, header: &[u8], attributes: &Attributes) -> io::Result<()> {
    Requests::default().add(kind, flags, header, attributes).send(libc::NETLINK_ROUTE).map(drop)
}
