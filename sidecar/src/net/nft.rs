//! Builds our one nftables table, and installs it in one transaction.
//!
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`; each function lists its own in order.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use socket2::{Domain, Socket, Type};

use super::netlink::{self, ACK, APPEND, Attributes, CREATE, Requests, attribute};
use crate::error::Step;

const ICMP_PORT_UNREACHABLE: i32 = 3;
const TABLE: &str = "tollkeep";
const REGISTER: i32 = libc::NFT_REG_1;
/// `IPS_DST_NAT`: the connection was redirected.
const REDIRECTED: u32 = 1 << 5;
/// Ahead of reassembly, which comes at -400.
const FIRST_PRIORITY: i32 = -450;

/// Where a chain sees packets.
#[derive(Clone, Copy)]
pub(crate) enum Hook {
    /// Every packet and fragment, as it arrives. Accepts by default.
    Arrival,
    /// Every packet, once its link is settled. Accepts by default.
    Departure,
    /// The first packet of each connection, at this hook. Accepts by default.
    Nat(i32),
    /// Every packet at this hook. Drops by default.
    Filter(i32),
}

/// What connection tracking makes of a packet.
#[derive(Clone, Copy)]
pub(crate) enum State {
    Invalid = 1,
    Established = 1 << 1,
}

pub(crate) struct Table {
    family: i32,
    batch: Requests,
}

impl Table {
    /// An empty table, which will replace any that is there. A kernel without IPv6 has no `inet` tables, and needs none.
    pub(crate) fn for_this_kernel() -> Table {
        let lacks_ipv6 = |error: io::Error| error.raw_os_error() == Some(libc::EAFNOSUPPORT);
        let ipv4_only = Socket::new(Domain::IPV6, Type::DGRAM, None).is_err_and(lacks_ipv6);
        let family = if ipv4_only { libc::NFPROTO_IPV4 } else { libc::NFPROTO_INET };
        let name = Attributes::default().text(1, TABLE);
        // Only a table that exists can be deleted.
        Table { family, batch: boundary(Requests::default(), libc::NFNL_MSG_BATCH_BEGIN) }
            .add(libc::NFT_MSG_NEWTABLE, CREATE, &name)
            .add(libc::NFT_MSG_DELTABLE, ACK, &name)
            .add(libc::NFT_MSG_NEWTABLE, CREATE, &name)
    }

    pub(crate) fn chain(self, name: &str, hook: Hook, rules: &[Rule]) -> Table {
        let (kind, hook, priority, policy) = match hook {
            Hook::Arrival => ("filter", libc::NF_INET_PRE_ROUTING, FIRST_PRIORITY, libc::NF_ACCEPT),
            Hook::Departure => ("filter", libc::NF_INET_POST_ROUTING, libc::NF_IP_PRI_FILTER, libc::NF_ACCEPT),
            Hook::Nat(hook) => ("nat", hook, libc::NF_IP_PRI_NAT_DST, libc::NF_ACCEPT),
            Hook::Filter(hook) => ("filter", hook, libc::NF_IP_PRI_FILTER, libc::NF_DROP),
        };
        // Hook number, priority.
        let hook = Attributes::default().number(1, hook).number(2, priority);
        // Table, name, hook, policy, type.
        let chain = Attributes::default().text(1, TABLE).text(3, name).nested(4, &hook).number(5, policy).text(7, kind);
        rules.iter().fold(self.add(libc::NFT_MSG_NEWCHAIN, CREATE, &chain), |table, rule| {
            // Table, chain, expressions.
            let rule = Attributes::default().text(1, TABLE).text(2, name).nested(4, &rule.0);
            table.add(libc::NFT_MSG_NEWRULE, APPEND, &rule)
        })
    }

    /// Keeps what is addressed to loopback off every other link, to which a socket bound to that link would send it.
    /// The output hook cannot tell: there a packet that was redirected still shows its old link.
    pub(crate) fn confine_loopback(self) -> Table {
        let rules = [Rule::default().leaves_by("lo").accept(), loopback_v4().discard(), loopback_v6().discard()];
        self.chain("confine", Hook::Departure, &rules)
    }

    pub(crate) fn install(self, netfilter: &Socket) -> io::Result<()> {
        boundary(self.batch, libc::NFNL_MSG_BATCH_END).send(netfilter).step("installing the rules")
    }

    /// Whether the socket's namespace has our table, with rules in it.
    pub(crate) fn is_installed(netfilter: &Socket) -> io::Result<bool> {
        let mut found = false;
        let look = |rule: &[u8]| {
            let table = rule.get(4..).and_then(|attributes| attribute(attributes, 1));
            found |= table.and_then(|name| name.strip_suffix(b"\0")) == Some(TABLE.as_bytes());
        };
        netlink::dump(netfilter, kind(libc::NFT_MSG_GETRULE), &[0; 4], look).step("listing the rules")?;
        Ok(found)
    }

    fn add(self, message: i32, flags: u16, attributes: &Attributes) -> Table {
        Table { batch: self.batch.add(kind(message), flags, &[self.family as u8, 0, 0, 0], attributes), ..self }
    }
}

fn kind(message: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16
}

fn boundary(batch: Requests, message: i32) -> Requests {
    batch.add(message as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], &Attributes::default())
}

/// The expressions of one rule. Each test loads a value into [`REGISTER`] and compares it.
#[derive(Clone, Default)]
pub(crate) struct Rule(Attributes);

/// Tests.
impl Rule {
    pub(crate) fn family(self, family: i32) -> Rule {
        self.meta(libc::NFT_META_NFPROTO).equals(&[family as u8])
    }

    pub(crate) fn protocol(self, protocol: i32) -> Rule {
        self.meta(libc::NFT_META_L4PROTO).equals(&[protocol as u8])
    }

    pub(crate) fn arrives_by(self, link: &str) -> Rule {
        self.meta(libc::NFT_META_IIFNAME).equals(&[link.as_bytes(), b"\0"].concat())
    }

    pub(crate) fn leaves_by(self, link: &str) -> Rule {
        self.meta(libc::NFT_META_OIFNAME).equals(&[link.as_bytes(), b"\0"].concat())
    }

    /// Who made the packet's socket.
    pub(crate) fn user(self, uid: u32) -> Rule {
        self.meta(libc::NFT_META_SKUID).equals(&uid.to_ne_bytes())
    }

    pub(crate) fn source(self, address: IpAddr) -> Rule {
        self.family_of(address).network_header(if address.is_ipv4() { 12 } else { 8 }, &octets(address))
    }

    pub(crate) fn destination(self, address: IpAddr) -> Rule {
        self.family_of(address).network_header(if address.is_ipv4() { 16 } else { 24 }, &octets(address))
    }

    pub(crate) fn network_header(self, offset: i32, expected: &[u8]) -> Rule {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, expected.len()).equals(expected)
    }

    pub(crate) fn port(self, destination: u16) -> Rule {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2).equals(&destination.to_be_bytes())
    }

    pub(crate) fn tcp_without_syn(self) -> Rule {
        let flags = self.protocol(libc::IPPROTO_TCP).payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 12, 4);
        flags.masked([0, 2, 0, 0]).equals(&[0; 4])
    }

    /// The ICMPv6 that keeps a link working: multicast listeners and neighbours, but no redirect.
    pub(crate) fn link_upkeep(self) -> [Rule; 2] {
        let kind = self.protocol(libc::IPPROTO_ICMPV6).payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1);
        [kind.clone().compare(libc::NFT_CMP_GTE, &[130]).compare(libc::NFT_CMP_LTE, &[136]), kind.equals(&[143])]
    }

    pub(crate) fn redirected(self) -> Rule {
        self.tracked(libc::NFT_CT_STATUS).has_any(REDIRECTED)
    }

    pub(crate) fn state(self, state: State) -> Rule {
        self.tracked(libc::NFT_CT_STATE).has_any(state as u32)
    }

    /// The packet goes to the side that began its connection.
    pub(crate) fn reply(self) -> Rule {
        self.tracked(libc::NFT_CT_DIRECTION).equals(&[1])
    }
}

/// Actions.
impl Rule {
    pub(crate) fn accept(self) -> Rule {
        self.verdict(libc::NF_ACCEPT)
    }

    pub(crate) fn discard(self) -> Rule {
        self.verdict(libc::NF_DROP)
    }

    pub(crate) fn reject(self, table: &Table) -> Rule {
        let (kind, code) = match table.family {
            libc::NFPROTO_IPV4 => (libc::NFT_REJECT_ICMP_UNREACH, ICMP_PORT_UNREACHABLE),
            _ => (libc::NFT_REJECT_ICMPX_UNREACH, libc::NFT_REJECT_ICMPX_PORT_UNREACH),
        };
        // Type, code.
        self.expression("reject", &Attributes::default().number(1, kind).bytes(2, &[code as u8]))
    }

    /// To `port` of loopback.
    pub(crate) fn redirect(self, port: u16) -> Rule {
        // The register that holds the port.
        let to = Attributes::default().number(1, REGISTER);
        self.immediate(REGISTER, &value(&port.to_be_bytes())).expression("redir", &to)
    }

    /// Sends a connection of `address`'s family there.
    pub(crate) fn divert(self, address: IpAddr, port: u16) -> Rule {
        // Type, family, the registers that hold the address and the port.
        let to = Attributes::default().number(1, libc::NFT_NAT_DNAT).number(2, family(address));
        self.family_of(address)
            .immediate(REGISTER, &value(&octets(address)))
            .immediate(libc::NFT_REG_2, &value(&port.to_be_bytes()))
            .expression("nat", &to.number(3, REGISTER).number(5, libc::NFT_REG_2))
    }

    pub(crate) fn mark(self, mark: u32) -> Rule {
        // Key, source register.
        let set = Attributes::default().number(2, libc::NFT_META_MARK).number(3, REGISTER);
        self.immediate(REGISTER, &value(&mark.to_ne_bytes())).expression("meta", &set)
    }
}

/// What they are made of.
impl Rule {
    fn family_of(self, address: IpAddr) -> Rule {
        self.family(family(address))
    }

    fn verdict(self, code: i32) -> Rule {
        let verdict = Attributes::default().nested(2, &Attributes::default().number(1, code));
        self.immediate(libc::NFT_REG_VERDICT, &verdict)
    }

    fn meta(self, key: i32) -> Rule {
        // Destination register, key.
        self.expression("meta", &Attributes::default().number(1, REGISTER).number(2, key))
    }

    fn tracked(self, key: i32) -> Rule {
        // Destination register, key.
        self.expression("ct", &Attributes::default().number(1, REGISTER).number(2, key))
    }

    fn payload(self, base: i32, offset: i32, length: usize) -> Rule {
        // Destination register, base, offset, length.
        let load = Attributes::default().number(1, REGISTER).number(2, base).number(3, offset);
        self.expression("payload", &load.number(4, length as i32))
    }

    fn has_any(self, bits: u32) -> Rule {
        self.masked(bits.to_ne_bytes()).compare(libc::NFT_CMP_NEQ, &[0; 4])
    }

    fn masked(self, bits: [u8; 4]) -> Rule {
        // Source register, destination register, length, mask, xor.
        let mask = Attributes::default().number(1, REGISTER).number(2, REGISTER).number(3, 4);
        self.expression("bitwise", &mask.nested(4, &value(&bits)).nested(5, &value(&[0; 4])))
    }

    fn equals(self, expected: &[u8]) -> Rule {
        self.compare(libc::NFT_CMP_EQ, expected)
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

/// The packet is for 127.0.0.0/8.
pub(super) fn loopback_v4() -> Rule {
    Rule::default().family(libc::NFPROTO_IPV4).network_header(16, &[127])
}

/// The packet is for ::1.
pub(super) fn loopback_v6() -> Rule {
    Rule::default().destination(Ipv6Addr::LOCALHOST.into())
}

fn value(bytes: &[u8]) -> Attributes {
    Attributes::default().bytes(1, bytes)
}

fn family(address: IpAddr) -> i32 {
    if address.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
