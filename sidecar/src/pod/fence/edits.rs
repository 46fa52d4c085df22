//! Changes to links, addresses, routes and neighbours. Each is one request, so that an error names its step.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use socket2::Socket;

use super::survey::{Address, Link, ON_LINK, Route};
use crate::error::Step;
use crate::net::netlink::{ACK, APPEND, Attributes, CREATE, REPLACE, Requests};
use crate::net::nft::octets;

const VETH_INFO_PEER: u16 = 1;
/// From `linux/fib_rules.h`.
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_FWMASK: u16 = 16;
const FR_ACT_TO_TBL: u8 = 1;

/// Edits the namespace of a routing socket.
#[derive(Clone, Copy)]
pub(super) struct Edits<'a>(pub(super) &'a Socket);

impl Edits<'_> {
    pub(super) fn bring_up(self, link: u32) -> io::Result<()> {
        let header = link_header(link, libc::IFF_UP);
        self.request(libc::RTM_NEWLINK, ACK, &header, &Attributes::default()).step("bringing a link up")
    }

    /// The link arrives down, without addresses or routes. It keeps its index if that is free.
    pub(super) fn move_link(self, link: u32, to: &File, name: &str) -> io::Result<()> {
        let attributes = in_namespace(to).text(libc::IFLA_IFNAME, name);
        self.request(libc::RTM_NEWLINK, ACK, &link_header(link, 0), &attributes).step("moving a link")
    }

    pub(super) fn delete_link(self, link: u32) -> io::Result<()> {
        self.request(libc::RTM_DELLINK, ACK, &link_header(link, 0), &Attributes::default()).step("deleting a link")
    }

    /// Makes a veth that looks like `model` and needs no ARP, since its peer has the same hardware address.
    /// A peer's index of 0 leaves the choice to the kernel.
    pub(super) fn add_veth(self, model: &Link, (index, name, namespace): (u32, &str, &File)) -> io::Result<()> {
        let end = |attributes: Attributes, name| {
            let attributes = attributes.text(libc::IFLA_IFNAME, name).bytes(libc::IFLA_ADDRESS, &model.mac);
            attributes.bytes(libc::IFLA_MTU, &model.mtu.to_ne_bytes())
        };
        let peer = end(in_namespace(namespace), name).after(&link_header(index, 0));
        let data = Attributes::default().bytes(VETH_INFO_PEER, &peer);
        let info = Attributes::default().text(libc::IFLA_INFO_KIND, "veth").nested(libc::IFLA_INFO_DATA, &data);
        let attributes = end(Attributes::default(), &model.name).nested(libc::IFLA_LINKINFO, &info);
        let header = link_header(model.index, libc::IFF_NOARP);
        self.request(libc::RTM_NEWLINK, CREATE | libc::NLM_F_EXCL as u16, &header, &attributes).step("making a veth")
    }

    /// The address is usable at once, and brings no route with it.
    pub(super) fn add_address(self, link: u32, Address { ip, prefix }: Address) -> io::Result<()> {
        let header = [[family(ip), prefix, 0, libc::RT_SCOPE_UNIVERSE], link.to_ne_bytes()];
        let flags = libc::IFA_F_NOPREFIXROUTE | if ip.is_ipv6() { libc::IFA_F_NODAD } else { 0 };
        let attributes =
            Attributes::default().bytes(libc::IFA_LOCAL, &octets(ip)).bytes(libc::IFA_FLAGS, &flags.to_ne_bytes());
        self.request(libc::RTM_NEWADDR, REPLACE, header.as_flattened(), &attributes).step(format_args!("adding {ip}"))
    }

    pub(super) fn add_route(self, link: u32, route: &Route) -> io::Result<()> {
        let header = [route.header.as_slice(), &route.flags.to_ne_bytes()].concat();
        let attributes = route.attributes.clone().bytes(libc::RTA_OIF, &link.to_ne_bytes());
        self.request(libc::RTM_NEWROUTE, APPEND, &header, &attributes).step("adding a route")
    }

    pub(super) fn add_neighbour(self, link: u32, ip: IpAddr, mac: &[u8]) -> io::Result<()> {
        let [a, b] = libc::NUD_PERMANENT.to_ne_bytes();
        let header = [[family(ip), 0, 0, 0], link.to_ne_bytes(), [a, b, 0, 0]];
        let attributes = Attributes::default().bytes(libc::NDA_DST, &octets(ip)).bytes(libc::NDA_LLADDR, mac);
        self.request(libc::RTM_NEWNEIGH, REPLACE, header.as_flattened(), &attributes).step("adding a neighbour")
    }

    /// Has the kernel ask for the hardware address of `ip`.
    pub(super) fn seek_neighbour(self, link: u32, ip: IpAddr) -> io::Result<()> {
        let header = [[family(ip), 0, 0, 0], link.to_ne_bytes(), [0, 0, libc::NTF_USE, 0]];
        let attributes = Attributes::default().bytes(libc::NDA_DST, &octets(ip));
        self.request(libc::RTM_NEWNEIGH, CREATE, header.as_flattened(), &attributes).step("seeking a neighbour")
    }

    /// Puts `table` ahead of the namespace's own addresses in the family of `like`, except for what arrives by `link`
    /// without `mark`.
    pub(super) fn prefer_table(self, like: IpAddr, table: u8, (link, mark): (&str, u32)) -> io::Result<()> {
        let at = |priority: u32| Attributes::default().bytes(FRA_PRIORITY, &priority.to_ne_bytes());
        let unmarked = at(1).text(FRA_IIFNAME, link).bytes(FRA_FWMARK, &[0; 4]).bytes(FRA_FWMASK, &mark.to_ne_bytes());
        [
            (libc::RTM_NEWRULE, CREATE, libc::RT_TABLE_LOCAL, unmarked),
            (libc::RTM_NEWRULE, CREATE, table, at(2)),
            (libc::RTM_NEWRULE, CREATE, libc::RT_TABLE_LOCAL, at(3)),
            (libc::RTM_DELRULE, ACK, libc::RT_TABLE_LOCAL, at(0)),
        ]
        .into_iter()
        .try_for_each(|(kind, flags, table, attributes)| {
            let header = [[family(like), 0, 0, 0], [table, 0, 0, FR_ACT_TO_TBL], [0; 4]];
            self.request(kind, flags, header.as_flattened(), &attributes).step("adding a routing rule")
        })
    }

    fn request(self, kind: u16, flags: u16, header: &[u8], attributes: &Attributes) -> io::Result<()> {
        Requests::default().add(kind, flags, header, attributes).send(self.0)
    }
}

impl Route {
    /// `TO src FROM table TABLE`
    pub(super) fn to_host(to: IpAddr, from: IpAddr, table: u8) -> Route {
        let prefix = Address::alone(to).prefix;
        Route {
            header: [family(to), prefix, 0, 0, table, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST],
            flags: 0,
            attributes: Attributes::default().bytes(libc::RTA_DST, &octets(to)).bytes(libc::RTA_PREFSRC, &octets(from)),
            gateway: None,
        }
    }

    /// `default via GATEWAY onlink`
    pub(super) fn default_via(gateway: IpAddr) -> Route {
        let (table, scope) = (libc::RT_TABLE_MAIN, libc::RT_SCOPE_UNIVERSE);
        Route {
            header: [family(gateway), 0, 0, 0, table, libc::RTPROT_BOOT, scope, libc::RTN_UNICAST],
            flags: ON_LINK,
            attributes: Attributes::default().bytes(libc::RTA_GATEWAY, &octets(gateway)),
            gateway: Some(gateway),
        }
    }
}

impl Address {
    pub(super) fn alone(ip: IpAddr) -> Address {
        Address { ip, prefix: if ip.is_ipv4() { 32 } else { 128 } }
    }
}

/// `ifinfomsg`, to set `flags` and change no other.
fn link_header(index: u32, flags: i32) -> Vec<u8> {
    [[0; 4], index.to_ne_bytes(), flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}

fn in_namespace(namespace: &File) -> Attributes {
    Attributes::default().bytes(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes())
}

fn family(ip: IpAddr) -> u8 {
    (if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}
