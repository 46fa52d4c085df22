//! Sidecar mode: rules in the pod's own namespace. They hold against a workload without NET_ADMIN, NET_RAW or the
//! sidecar's user.
//!
//! ```text
//! table inet tollkeep {
//!     chain capture {
//!         type nat hook output priority -100
//!         meta skuid SIDECAR accept
//!         udp dport 53 redirect to :18655
//!         tcp dport 53 redirect to :18655
//!         oifname lo accept
//!         meta l4proto tcp redirect to :18655
//!         ip daddr 192.0.0.8 meta l4proto udp redirect to :18655
//!     }
//!     chain refuse {
//!         type filter hook output priority 0; policy drop
//!         oifname lo accept
//!         meta skuid SIDECAR accept
//!         ct direction reply accept
//!         ip daddr 127.0.0.1 accept
//!         ip6 daddr ::1 accept
//!         tcp flags & syn == 0 ct state established accept
//!         icmpv6 type { 130-136, 143 } accept
//!         ct state invalid drop
//!         reject
//!     }
//!     chain forward { type filter hook forward priority 0; policy drop }
//!     chain confine {
//!         type filter hook postrouting priority 0
//!         oifname lo accept
//!         ip daddr 127.0.0.0/8 drop
//!         ip6 daddr ::1 drop
//!     }
//! }
//! ```

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};

use super::SIDECAR_PORT;
use crate::net::nft::{Hook, Rule, State, Table};
use crate::net::{DNS_PORT, FENCE_V4, netlink};

/// Captures the calling thread's namespace, except for the user `sidecar`. It may have been captured before.
pub fn capture(sidecar: u32) -> io::Result<()> {
    if sidecar == 0 {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the sidecar cannot be root: give it a user of its own"));
    }
    let (table, rule) = (Table::for_this_kernel(), Rule::default);
    let capture = [
        rule().user(sidecar).accept(),
        rule().protocol(libc::IPPROTO_UDP).port(DNS_PORT).redirect(SIDECAR_PORT),
        rule().protocol(libc::IPPROTO_TCP).port(DNS_PORT).redirect(SIDECAR_PORT),
        rule().leaves_by("lo").accept(),
        rule().protocol(libc::IPPROTO_TCP).redirect(SIDECAR_PORT),
        // For `await_fence`.
        rule().destination(FENCE_V4.into()).protocol(libc::IPPROTO_UDP).redirect(SIDECAR_PORT),
    ];
    let mut refuse = vec![
        rule().leaves_by("lo").accept(),
        rule().user(sidecar).accept(),
        rule().reply().accept(),
        // A packet that was redirected still shows its old link here. `confine` checks the new one.
        rule().destination(Ipv4Addr::LOCALHOST.into()).accept(),
        rule().destination(Ipv6Addr::LOCALHOST.into()).accept(),
        // The last packets of the sidecar's connections have no user. A SYN and UDP get no such rule: the workload
        // could take over a port that the sidecar has just used, towards an upstream or the real resolver.
        rule().tcp_without_syn().state(State::Established).accept(),
    ];
    refuse.extend(rule().link_upkeep().map(Rule::accept));
    refuse.extend([rule().state(State::Invalid).discard(), rule().reject(&table)]);
    table
        .chain("capture", Hook::Nat(libc::NF_INET_LOCAL_OUT), &capture)
        .chain("refuse", Hook::Filter(libc::NF_INET_LOCAL_OUT), &refuse)
        .chain("forward", Hook::Filter(libc::NF_INET_FORWARD), &[])
        .confine_loopback()
        .install(&netlink::open(libc::NETLINK_NETFILTER)?)
        .map_err(super::fence::with_remedy)
}

/// Whether the calling thread's namespace has the rules.
pub fn is_captured() -> io::Result<bool> {
    Table::is_installed(&netlink::open(libc::NETLINK_NETFILTER)?)
}
