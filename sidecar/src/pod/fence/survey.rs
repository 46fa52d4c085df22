//! Reads what the primary CNI gave a pod, and refuses what a fence cannot stand in for.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use socket2::Socket;

use crate::error::Step;
use crate::net::links::{stays_inside, text};
use crate::net::netlink::{Attributes, attribute, dump};

/// `RTA_VIA`: a gateway of the other family.
const VIA: u16 = 18;
/// `RTNH_F_ONLINK`
pub(super) const ON_LINK: u32 = 4;

pub(super) struct Link {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) mac: Vec<u8>,
    pub(super) mtu: u32,
    /// The index of the other end, if this is a veth that leads to another namespace.
    pub(super) peer: Option<u32>,
    leads_out: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) ip: IpAddr,
    pub(super) prefix: u8,
}

/// A route of the main table, without its link.
pub(super) struct Route {
    /// `rtmsg`, without its flags.
    pub(super) header: [u8; 8],
    pub(super) flags: u32,
    pub(super) attributes: Attributes,
    pub(super) gateway: Option<IpAddr>,
}

/// A pod's one link, and all that hangs on it.
pub(super) struct Survey {
    pub(super) link: Link,
    /// The index of the link's other end, on the node.
    pub(super) peer: u32,
    pub(super) addresses: Vec<Address>,
    /// Those that need no gateway come first.
    pub(super) routes: Vec<Route>,
    pub(super) permanent_neighbours: Vec<(IpAddr, Vec<u8>)>,
}

impl Survey {
    pub(super) fn of(route: &Socket, name: &str) -> io::Result<Survey> {
        let (link, peer) = only_link(route, name)?;
        let addresses = addresses(route, link.index).step("listing the addresses")?;
        if addresses.is_empty() {
            return Err(unsupported(format!(
                "{name} has no address. tollkeep-cni must come after the primary plugin."
            )));
        }
        let routes = routes(route, link.index)?;
        let permanent_neighbours = permanent_neighbours(route, link.index).step("listing the neighbours")?;
        Ok(Survey { link, peer, addresses, routes, permanent_neighbours })
    }

    pub(super) fn has_ipv6(&self) -> bool {
        self.addresses.iter().any(|address| address.ip.is_ipv6())
    }

    pub(super) fn has_default_ipv4_route(&self) -> bool {
        self.routes.iter().any(|route| route.header.starts_with(&[libc::AF_INET as u8, 0]))
    }
}

/// The link `name` and its peer's index, if it is a veth and the namespace has no other way out.
pub(super) fn only_link(route: &Socket, name: &str) -> io::Result<(Link, u32)> {
    let (named, others): (Vec<_>, Vec<_>) = links(route)?.into_iter().partition(|link| link.name == name);
    let link = named.into_iter().next().ok_or_else(|| unsupported(format!("the pod has no link {name:?}.")))?;
    let peer = link.peer.ok_or_else(|| {
        unsupported(format!("{name} is not a veth to the node. Use sidecar mode, or a primary CNI that makes veths."))
    })?;
    match others.iter().find(|other| other.leads_out) {
        Some(Link { name, .. }) => Err(unsupported(format!(
            "the pod has a second way out, the link {name:?}. Take away its other networks, or use sidecar mode."
        ))),
        None => Ok((link, peer)),
    }
}

pub(super) fn links(route: &Socket) -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    let read = |entry: &[u8]| {
        let (header, attributes) = entry.split_at_checked(16).unwrap_or_default();
        let get = |kind| attribute(attributes, kind);
        let kind = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
        let is_veth_out = kind == Some(b"veth\0") && get(libc::IFLA_LINK_NETNSID).is_some();
        links.push(Link {
            index: number(header.get(4..)).unwrap_or_default(),
            name: text(get(libc::IFLA_IFNAME).unwrap_or_default()),
            mac: get(libc::IFLA_ADDRESS).unwrap_or_default().into(),
            mtu: number(get(libc::IFLA_MTU)).unwrap_or_default(),
            peer: number(get(libc::IFLA_LINK)).filter(|_| is_veth_out),
            leads_out: !stays_inside(entry),
        });
    };
    dump(route, libc::RTM_GETLINK, &[0; 16], read).step("listing the links")?;
    Ok(links)
}

/// Not the link-local IPv6 address, which a link makes for itself.
fn addresses(route: &Socket, link: u32) -> io::Result<Vec<Address>> {
    let mut addresses = Vec::new();
    dump(route, libc::RTM_GETADDR, &[0; 8], |entry| {
        if let Some((&[_, prefix, _, _, a, b, c, d], attributes)) = entry.split_first_chunk()
            && u32::from_ne_bytes([a, b, c, d]) == link
            && let Some(ip) = ip(attribute(attributes, libc::IFA_LOCAL).or(attribute(attributes, libc::IFA_ADDRESS)))
            && !is_link_local_v6(ip)
        {
            addresses.push(Address { ip, prefix });
        }
    })?;
    Ok(addresses)
}

fn routes(route: &Socket, link: u32) -> io::Result<Vec<Route>> {
    let (mut routes, mut is_plain) = (Vec::new(), true);
    let read = |entry: &[u8]| {
        let Some((&header, rest)) = entry.split_first_chunk::<8>() else { return };
        let [family, _, source_prefix, _, table, _, _, kind] = header;
        let get = |kind| attribute(rest.get(4..)?, kind);
        let is_ip = [libc::AF_INET, libc::AF_INET6].contains(&family.into());
        if !is_ip || kind != libc::RTN_UNICAST || ip(get(libc::RTA_DST)).is_some_and(is_link_local_v6) {
            return;
        }
        match number(get(libc::RTA_OIF)) {
            Some(other) if other != link => return,
            found => is_plain &= found.is_some() && table == libc::RT_TABLE_MAIN && source_prefix == 0,
        }
        let kept = [libc::RTA_DST, libc::RTA_GATEWAY, VIA, libc::RTA_PRIORITY, libc::RTA_PREFSRC, libc::RTA_METRICS];
        let keep = |attributes: Attributes, kind| match get(kind) {
            Some(value) => attributes.bytes(kind, value),
            None => attributes,
        };
        routes.push(Route {
            header,
            flags: number(Some(rest)).unwrap_or_default() & ON_LINK,
            attributes: kept.into_iter().fold(Attributes::default(), keep),
            gateway: ip(get(libc::RTA_GATEWAY).or_else(|| get(VIA)?.get(2..))),
        });
    };
    dump(route, libc::RTM_GETROUTE, &[0; 12], read).step("listing the routes")?;
    if !is_plain {
        return Err(unsupported("the pod has routes by source, or with several next hops. Use sidecar mode.".into()));
    }
    routes.sort_by_key(|route| route.gateway.is_some());
    Ok(routes)
}

fn permanent_neighbours(route: &Socket, link: u32) -> io::Result<Vec<(IpAddr, Vec<u8>)>> {
    let mut neighbours = Vec::new();
    dump(route, libc::RTM_GETNEIGH, &[0; 12], |entry| {
        if let Some((&[_, _, _, _, a, b, c, d, e, f, _, _], attributes)) = entry.split_first_chunk()
            && u32::from_ne_bytes([a, b, c, d]) == link
            && u16::from_ne_bytes([e, f]) & libc::NUD_PERMANENT != 0
            && let Some(ip) = ip(attribute(attributes, libc::NDA_DST))
            && let Some(mac) = attribute(attributes, libc::NDA_LLADDR)
        {
            neighbours.push((ip, mac.into()));
        }
    })?;
    Ok(neighbours)
}

fn number(bytes: Option<&[u8]>) -> Option<u32> {
    bytes?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn ip(bytes: Option<&[u8]>) -> Option<IpAddr> {
    let bytes = bytes?;
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn is_link_local_v6(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn unsupported(text: String) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, text)
}
