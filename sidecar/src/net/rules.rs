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
//! }
//! ```
//!
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`; each function lists its own in order.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;

use socket2::{Domain, Socket, Type};

use super::netlink::{self, ACK, APPEND, Attributes, CREATE, Requests};
use super::{CAPTURE_PORT, DNS_PORT};
use crate::error::Step;

const ICMP_PORT_UNREACHABLE: i32 = 3;
const TABLE: &str = "tollkeep";
const REGISTER: i32 = libc::NFT_REG_1;
/// `IPS_DST_NAT`: the connection was redirected.
const REDIRECTED: u32 = 1 << 5;

/// Installs the rules, and returns the socket that carried them. The rules do not depend on it, but closing it at once
/// would wait for the kernel to finish tidying up after the transaction.
pub(crate) fn install_rules() -> io::Result<OwnedFd> {
    let netfilter = netlink::open(libc::NETLINK_NETFILTER).step("installing the rules")?;
    install(&netfilter).map(|()| netfilter.into())
}

/// Replaces whatever an earlier fence left, or root has made of it.
pub(super) fn install(netfilter: &Socket) -> io::Result<()> {
    let table = Table::for_this_kernel();
    let loopback_v4 = || Rule::default().family(libc::NFPROTO_IPV4).network_header(16, &[127]).accept();
    let loopback_v6 =
        || Rule::default().family(libc::NFPROTO_IPV6).network_header(24, &Ipv6Addr::LOCALHOST.octets()).accept();
    let capture = [
        Rule::default().protocol(libc::IPPROTO_UDP).port(DNS_PORT).redirect(),
        Rule::default().protocol(libc::IPPROTO_TCP).port(DNS_PORT).redirect(),
        loopback_v4(),
        loopback_v6(),
        Rule::default().protocol(libc::IPPROTO_TCP).redirect(),
    ];
    let refuse = [loopback_v4(), loopback_v6(), Rule::default().redirected().accept(), Rule::default().reject(&table)];

    let mut batch = boundary(Requests::default(), libc::NFNL_MSG_BATCH_BEGIN);
    // Only a table that exists can be deleted.
    for (message, flags) in
        [(libc::NFT_MSG_NEWTABLE, CREATE), (libc::NFT_MSG_DELTABLE, ACK), (libc::NFT_MSG_NEWTABLE, CREATE)]
    {
        batch = table.add(batch, message, flags, &Attributes::default().text(1, TABLE));
    }
    batch = table.chain(batch, "capture", ("nat", libc::NF_IP_PRI_NAT_DST), libc::NF_ACCEPT, &capture);
    batch = table.chain(batch, "refuse", ("filter", libc::NF_IP_PRI_FILTER), libc::NF_DROP, &refuse);
    boundary(batch, libc::NFNL_MSG_BATCH_END).send(netfilter).step("installing the rules")
}

struct Table {
    family: i32,
}

impl Table {
    /// A kernel without IPv6 has no `inet` tables, and needs none.
    fn for_this_kernel() -> Table {
        let lacks_ipv6 = |error: io::Error| error.raw_os_error() == Some(libc::EAFNOSUPPORT);
        let ipv4_only = Socket::new(Domain::IPV6, Type::DGRAM, None).is_err_and(lacks_ipv6);
        Table { family: if ipv4_only { libc::NFPROTO_IPV4 } else { libc::NFPROTO_INET } }
    }

    fn chain(
        &self,
        batch: Requests,
        name: &str,
        (kind, priority): (&str, i32),
        policy: i32,
        rules: &[Rule],
    ) -> Requests {
        // Hook number, priority.
        let hook = Attributes::default().number(1, libc::NF_INET_LOCAL_OUT).number(2, priority);
        // Table, name, hook, policy, type.
        let chain = Attributes::default().text(1, TABLE).text(3, name).nested(4, &hook).number(5, policy).text(7, kind);
        rules.iter().fold(self.add(batch, libc::NFT_MSG_NEWCHAIN, CREATE, &chain), |batch, rule| {
            // Table, chain, expressions.
            let rule = Attributes::default().text(1, TABLE).text(2, name).nested(4, &rule.0);
            self.add(batch, libc::NFT_MSG_NEWRULE, APPEND, &rule)
        })
    }

    fn add(&self, batch: Requests, message: i32, flags: u16, attributes: &Attributes) -> Requests {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
        batch.add(kind, flags, &[self.family as u8, 0, 0, 0], attributes)
    }
}

fn boundary(batch: Requests, message: i32) -> Requests {
    batch.add(message as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], &Attributes::default())
}

/// The expressions of one rule. Each test loads a value into [`REGISTER`] and compares it.
#[derive(Default)]
struct Rule(Attributes);

impl Rule {
    fn family(self, family: i32) -> Rule {
        self.meta(libc::NFT_META_NFPROTO).compare(libc::NFT_CMP_EQ, &[family as u8])
    }

    fn protocol(self, protocol: i32) -> Rule {
        self.meta(libc::NFT_META_L4PROTO).compare(libc::NFT_CMP_EQ, &[protocol as u8])
    }

    fn network_header(self, offset: i32, expected: &[u8]) -> Rule {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, expected)
    }

    fn port(self, destination: u16) -> Rule {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, &destination.to_be_bytes())
    }

    fn redirected(self) -> Rule {
        // Destination register, key.
        let status = Attributes::default().number(1, REGISTER).number(2, libc::NFT_CT_STATUS);
        // Source register, destination register, length, mask, xor.
        let mask = Attributes::default().number(1, REGISTER).number(2, REGISTER).number(3, 4);
        let mask = mask.nested(4, &value(&REDIRECTED.to_ne_bytes())).nested(5, &value(&[0; 4]));
        self.expression("ct", &status).expression("bitwise", &mask).compare(libc::NFT_CMP_NEQ, &[0; 4])
    }

    fn accept(self) -> Rule {
        let verdict = Attributes::default().nested(2, &Attributes::default().number(1, libc::NF_ACCEPT));
        self.immediate(libc::NFT_REG_VERDICT, &verdict)
    }

    fn redirect(self) -> Rule {
        // The register that holds the port.
        let to = Attributes::default().number(1, REGISTER);
        self.immediate(REGISTER, &value(&CAPTURE_PORT.to_be_bytes())).expression("redir", &to)
    }

    fn reject(self, table: &Table) -> Rule {
        let (kind, code) = match table.family {
            libc::NFPROTO_IPV4 => (libc::NFT_REJECT_ICMP_UNREACH, ICMP_PORT_UNREACHABLE),
            _ => (libc::NFT_REJECT_ICMPX_UNREACH, libc::NFT_REJECT_ICMPX_PORT_UNREACH),
        };
        // Type, code.
        self.expression("reject", &Attributes::default().number(1, kind).bytes(2, &[code as u8]))
    }

    fn meta(self, key: i32) -> Rule {
        // Destination register, key.
        self.expression("meta", &Attributes::default().number(1, REGISTER).number(2, key))
    }

    fn payload(self, base: i32, offset: i32, expected: &[u8]) -> Rule {
        // Destination register, base, offset, length.
        let load = Attributes::default().number(1, REGISTER).number(2, base).number(3, offset);
        self.expression("payload", &load.number(4, expected.len() as i32)).compare(libc::NFT_CMP_EQ, expected)
    }

    fn compare(self, operator: i32, with: &[u8]) -> Rule {
        // Source register, operator, data.
        self.expression("cmp", &Attributes::default().number(1, REGISTER).number(2, operator).nested(3, &value(with)))
    }

    fn immediate(self, register: i32, data: &Attributes) -> Rule {
        // Destination register, data.
        self.expression("immediate", &Attributes::default().number(1, register).nested(2, data))
    }

    fn expression(self, name: &str, data: &Attributes) -> Rule {
        // A list element, of name and data.
        Rule(self.0.nested(1, &Attributes::default().text(1, name).nested(2, data)))
    }
}

fn value(bytes: &[u8]) -> Attributes {
    Attributes::default().bytes(1, bytes)
}
