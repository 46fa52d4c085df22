//! Frames made by hand, as root in a pod or a runtime with its own network stack sends them.

use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::bind;
use socket2::{Domain, Protocol, Socket, Type};

use crate::node::PATIENCE;

pub(crate) const ICMP: u8 = 1;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const SYN: u8 = 2;
pub(crate) const ACK: u8 = 16;
const EVERY_PROTOCOL: u16 = 3;

/// A packet socket on a link of the calling thread's namespace.
pub(crate) struct Tap {
    socket: Socket,
    pub(crate) mac: [u8; 6],
}

impl Tap {
    pub(crate) fn on(link: &str) -> Tap {
        let mut named = nix::ifaddrs::getifaddrs().unwrap().filter(|found| found.interface_name == link);
        let address = named.find_map(|found| found.address?.as_link_addr().copied()).unwrap();
        let socket =
            Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(i32::from(EVERY_PROTOCOL.to_be())))).unwrap();
        bind(socket.as_raw_fd(), &address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Tap { socket, mac: address.addr().unwrap() }
    }

    /// `rest` starts with the frame's type.
    pub(crate) fn send(&self, to: [u8; 6], rest: &[u8]) {
        self.socket.send(&[&to, &self.mac, rest].concat()).unwrap();
    }

    /// All frames up to the first that holds `end`.
    pub(crate) fn read_until(&self, end: &[u8]) -> Vec<Vec<u8>> {
        let mut frames: Vec<Vec<u8>> = Vec::new();
        while !frames.last().is_some_and(|frame| holds(frame, end)) {
            let mut frame = vec![0; 1 << 16];
            let length = (&self.socket).read(&mut frame).unwrap();
            frames.push(frame[..length].into());
        }
        frames
    }
}

pub(crate) fn holds(frame: &[u8], part: &[u8]) -> bool {
    frame.windows(part.len()).any(|window| window == part)
}

/// The frame's type, then an IP packet.
pub(crate) fn ip(from: IpAddr, to: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    if from.is_ipv4() {
        return ipv4(from, to, protocol, (0, &[]), payload);
    }
    let start = [0x86, 0xdd, 0x60, 0, 0, 0];
    [&start[..], &(payload.len() as u16).to_be_bytes(), &[protocol, 64], &octets(from), &octets(to), payload].concat()
}

/// `fragment` is the word of flags and offset.
pub(crate) fn ipv4(
    from: IpAddr,
    to: IpAddr,
    protocol: u8,
    (fragment, options): (u16, &[u8]),
    payload: &[u8],
) -> Vec<u8> {
    let (size, length) = (20 + options.len(), (20 + options.len() + payload.len()) as u16);
    let start =
        [[0x40 | (size as u8 / 4), 0], length.to_be_bytes(), [0, 9], fragment.to_be_bytes(), [64, protocol], [0; 2]];
    let header = summed([start.as_flattened(), &octets(from), &octets(to), options].concat(), 10, &[]);
    [&[8, 0], &header[..], payload].concat()
}

pub(crate) fn udp(from: SocketAddr, to: SocketAddr, data: &[u8]) -> Vec<u8> {
    transport(from, to, UDP, 6, &[&(8 + data.len() as u16).to_be_bytes()[..], &[0; 2], data].concat())
}

pub(crate) fn tcp(from: SocketAddr, to: SocketAddr, flags: u8, data: &[u8]) -> Vec<u8> {
    transport(from, to, TCP, 16, &[&[0, 0, 0, 1, 0, 0, 0, 1, 0x50, flags, 0xff, 0xff, 0, 0, 0, 0], data].concat())
}

pub(crate) fn icmp(kind: u8, code: u8, data: &[u8]) -> Vec<u8> {
    summed([&[kind, code, 0, 0, 0, 0, 0, 0], data].concat(), 2, &[])
}

/// The frame's type, then a request.
pub(crate) fn arp(mac: [u8; 6], from: IpAddr, wanted: IpAddr) -> Vec<u8> {
    [&[8, 6, 0, 1, 8, 0, 6, 4, 0, 1][..], &mac, &octets(from), &[0; 6], &octets(wanted)].concat()
}

fn transport(from: SocketAddr, to: SocketAddr, protocol: u8, sum_at: usize, rest: &[u8]) -> Vec<u8> {
    let segment = [&from.port().to_be_bytes()[..], &to.port().to_be_bytes(), rest].concat();
    let length = (segment.len() as u16).to_be_bytes();
    summed(segment, sum_at, &[&octets(from.ip())[..], &octets(to.ip()), &[0, protocol], &length].concat())
}

fn summed(mut bytes: Vec<u8>, at: usize, pseudo_header: &[u8]) -> Vec<u8> {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = pseudo_header.chunks(2).chain(bytes.chunks(2)).map(word).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    bytes[at..at + 2].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
    bytes
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
