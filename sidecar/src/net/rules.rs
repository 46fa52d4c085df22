//! The nftables rules of a fence. They go in as one transaction, so a fence is never half installed.
//!
//! ```text
//! table inet tollkeep {
//!     chain capture {
//!         type nat hook output priority -100
//!         udp dport 53 redirect to :4
//!         tcp dport 53 redirect to :4
//!         ip daddr 127.0.0.0/8 accept
//!         ip6 daddr ::1 accept
//!         meta l4proto tcp redirect to :4
//!     }
//!     chain refuse {
//!         type filter hook output priority 0; policy drop
//!         ip daddr 127.0.0.0/8 accept
//!         ip6 daddr ::1 accept
//!         ct status dnat accept
//!         reject
//!     }
//!     chain confine {
//!         type filter hook postrouting priority 0
//!         oifname lo accept
//!         ip daddr 127.0.0.0/8 drop
//!         ip6 daddr ::1 drop
//!     }
//! }
//! ```

use std::io;
use std::os::fd::OwnedFd;

use socket2::Socket;

use super::nft::{Hook, Rule, Table, loopback_v4, loopback_v6};
use super::{CAPTURE_PORT, DNS_PORT, netlink};
use crate::error::Step;

/// Installs the rules, and returns the socket that carried them. The rules do not depend on it, but closing it at once
/// would wait for the kernel to finish tidying up after the transaction.
pub(crate) fn install_rules() -> io::Result<OwnedFd> {
    let netfilter = netlink::open(libc::NETLINK_NETFILTER).step("installing the rules")?;
    install(&netfilter).map(|()| netfilter.into())
}

/// Replaces whatever an earlier fence left, or root has made of it.
pub(super) fn install(netfilter: &Socket) -> io::Result<()> {
    let table = Table::for_this_kernel();
    let capture = [
        Rule::default().protocol(libc::IPPROTO_UDP).port(DNS_PORT).redirect(CAPTURE_PORT),
        Rule::default().protocol(libc::IPPROTO_TCP).port(DNS_PORT).redirect(CAPTURE_PORT),
        loopback_v4().accept(),
        loopback_v6().accept(),
        Rule::default().protocol(libc::IPPROTO_TCP).redirect(CAPTURE_PORT),
    ];
    let refuse = [
        loopback_v4().accept(),
        loopback_v6().accept(),
        Rule::default().redirected().accept(),
        Rule::default().reject(&table),
    ];
    table
        .chain("capture", Hook::Nat(libc::NF_INET_LOCAL_OUT), &capture)
        .chain("refuse", Hook::Filter(libc::NF_INET_LOCAL_OUT), &refuse)
        .confine_loopback()
        .install(netfilter)
}
