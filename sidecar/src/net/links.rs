//! Finds a link by which packets could leave a namespace. Its root can take our rules away, so there must be none.

use std::io;

use socket2::Socket;

use super::netlink::{attribute, dump};
use crate::error::Step;

/// The size of `ifinfomsg`.
const HEADER_BYTES: usize = 16;
/// Kinds of link that send only through another link of their namespace, or nowhere. With a tunnel's module loaded,
/// every new namespace gets one of it.
const DEAD_ENDS: [&str; 11] =
    ["dummy", "bridge", "sit", "ipip", "ip6tnl", "gre", "gretap", "erspan", "ip6gre", "vti", "vti6"];

/// The name of the first such link.
pub(super) fn way_out(route: &Socket) -> io::Result<Option<String>> {
    let mut found = None;
    let look = |link: &[u8]| {
        if found.is_none() && !stays_inside(link) {
            let name = link.get(HEADER_BYTES..).and_then(|attributes| attribute(attributes, libc::IFLA_IFNAME));
            found = Some(text(name.unwrap_or_default()));
        }
    };
    dump(route, libc::RTM_GETLINK, &[0; HEADER_BYTES], look).step("listing the links")?;
    Ok(found)
}

pub(crate) fn stays_inside(link: &[u8]) -> bool {
    let Some((&[_, _, a, b, ..], attributes)) = link.split_first_chunk::<HEADER_BYTES>() else { return false };
    let kind = attribute(attributes, libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    let is_dead_end = kind.is_some_and(|kind| DEAD_ENDS.contains(&text(kind).as_str()));
    let leads_elsewhere = attribute(attributes, libc::IFLA_LINK_NETNSID).is_some();
    u16::from_ne_bytes([a, b]) == libc::ARPHRD_LOOPBACK || (is_dead_end && !leads_elsewhere)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_suffix(b"\0").unwrap_or(bytes)).into()
}
