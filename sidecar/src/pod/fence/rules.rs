//! The nftables rules of a pod's fence. They go in before either link is up, so nothing ever crosses it unchecked.
//!
//! ```text
//! table inet tollkeep {                  # Each rule with an address has a twin for IPv6, if the pod has that.
//!     chain admit {
//!         type filter hook prerouting priority -450
//!         iifname pod ip saddr POD accept
//!         iifname pod drop
//!         icmpv6 type { 130-136, 143 } accept
//!         meta mark set 1
//!     }
//!     chain capture {
//!         type nat hook prerouting priority -100
//!         iifname pod udp dport 53 dnat ip to 192.0.0.8:4
//!         iifname pod meta l4proto tcp dnat ip to 192.0.0.8:4
//!     }
//!     chain input {
//!         type filter hook input priority 0; policy drop
//!         iifname pod ip daddr 192.0.0.8 accept
//!         iifname node icmpv6 type { 130-136, 143 } accept
//!     }
//!     chain forward {
//!         type filter hook forward priority 0; policy drop
//!         iifname node oifname pod accept
//!         iifname pod ct direction reply ip hdrlength 5 ip protocol { tcp, udp, sctp, icmp } accept
//!         ct state invalid drop
//!         iifname pod reject
//!     }
//!     chain output {
//!         type filter hook output priority 0; policy drop
//!         oifname pod accept
//!         icmpv6 type { 130-136, 143 } accept
//!     }
//! }
//! ```

use std::io;
use std::net::IpAddr;

use libc::{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_SCTP, IPPROTO_TCP, IPPROTO_UDP};
use socket2::Socket;

use super::{INBOUND_MARK, NODE_LINK, POD_LINK};
use crate::net::nft::{Hook, Rule, State, Table};
use crate::net::{CAPTURE_PORT, DNS_PORT};

/// Version 4, and five words of header.
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;

/// `pod` has the addresses that the pod may send from, and `own` those at which the gateway listens.
pub(super) fn install(netfilter: &Socket, pod: &[IpAddr], own: &[IpAddr]) -> io::Result<()> {
    let table = Table::for_this_kernel();
    let (any, from_pod) = (Rule::default, || Rule::default().arrives_by(POD_LINK));
    let from_node = || any().arrives_by(NODE_LINK);

    let mut admit: Vec<_> = pod.iter().map(|&address| from_pod().source(address).accept()).collect();
    admit.push(from_pod().discard());
    admit.extend(any().link_upkeep().map(Rule::accept));
    admit.push(any().mark(INBOUND_MARK));

    let captured = [from_pod().protocol(IPPROTO_UDP).port(DNS_PORT), from_pod().protocol(IPPROTO_TCP)];
    let divert = |&address| captured.clone().map(|rule| rule.divert(address, CAPTURE_PORT));
    let capture: Vec<_> = own.iter().flat_map(divert).collect();

    // Nobody but the pod reaches the listeners, since whoever does is taken for the pod.
    let mut input: Vec<_> = own.iter().map(|&address| from_pod().destination(address).accept()).collect();
    input.extend(from_node().link_upkeep().map(Rule::accept));

    // An option, an extension header or a tunnel could ask the peer to pass a reply on.
    let v4 = from_pod().reply().family(libc::NFPROTO_IPV4).network_header(0, &[IPV4_WITHOUT_OPTIONS]);
    let v6 = from_pod().reply().family(libc::NFPROTO_IPV6);
    let mut forward = vec![from_node().leaves_by(POD_LINK).accept()];
    for (reply, offset, icmp) in [(v4, 9, IPPROTO_ICMP), (v6, 6, IPPROTO_ICMPV6)] {
        let allow = |protocol| reply.clone().network_header(offset, &[protocol as u8]).accept();
        forward.extend([IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP, icmp].map(allow));
    }
    forward.extend([any().state(State::Invalid).discard(), from_pod().reject(&table)]);

    // The kernel quotes a malformed packet to its claimed source before any rule has seen it.
    let mut output = vec![any().leaves_by(POD_LINK).accept()];
    output.extend(any().link_upkeep().map(Rule::accept));

    table
        .chain("admit", Hook::Arrival, &admit)
        .chain("capture", Hook::Nat(libc::NF_INET_PRE_ROUTING), &capture)
        .chain("input", Hook::Filter(libc::NF_INET_LOCAL_IN), &input)
        .chain("forward", Hook::Filter(libc::NF_INET_FORWARD), &forward)
        .chain("output", Hook::Filter(libc::NF_INET_LOCAL_OUT), &output)
        .install(netfilter)
}
