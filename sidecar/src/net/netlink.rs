//! Just enough netlink to send a few fixed requests and learn whether the kernel accepted them.

use std::io::{self, Read};
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};

/// The kernel answers before `send` returns, so this ends only the wait for an answer that will never come.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// An answer quotes its request, and ours are all under a page.
const ANSWER_BYTES: usize = 8192;
/// The most that the kernel puts into one datagram of a list.
const DUMP_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 16;

pub(crate) const ACK: u16 = libc::NLM_F_ACK as u16;
pub(crate) const CREATE: u16 = ACK | libc::NLM_F_CREATE as u16;
pub(crate) const REPLACE: u16 = CREATE | libc::NLM_F_REPLACE as u16;
pub(crate) const APPEND: u16 = CREATE | libc::NLM_F_APPEND as u16;

/// A list of type-length-value attributes.
#[derive(Clone, Default)]
pub(crate) struct Attributes(Vec<u8>);

impl Attributes {
    /// A fixed structure and then attributes, as the value of another attribute.
    pub(crate) fn after(&self, header: &[u8]) -> Vec<u8> {
        [header, &self.0].concat()
    }

    pub(crate) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(crate) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// A number in network order, as nftables wants them.
    pub(crate) fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(crate) fn nested(self, kind: u16, inner: &Attributes) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// Requests that go to the kernel in one datagram.
#[derive(Default)]
pub(crate) struct Requests {
    bytes: Vec<u8>,
    answers: usize,
}

impl Requests {
    /// Adds a request. `header` is the fixed structure that its family puts before the attributes.
    pub(crate) fn add(mut self, kind: u16, flags: u16, header: &[u8], attributes: &Attributes) -> Self {
        self.bytes.extend(((HEADER_BYTES + header.len() + attributes.0.len()) as u32).to_ne_bytes());
        self.bytes.extend(kind.to_ne_bytes());
        self.bytes.extend((flags | libc::NLM_F_REQUEST as u16).to_ne_bytes());
        self.bytes.extend([0; 8]); // No sequence number or port: the socket serves one exchange at a time.
        self.bytes.extend(header);
        self.bytes.extend(&attributes.0);
        self.answers += usize::from(flags & ACK != 0);
        self
    }

    /// Succeeds only if the kernel acknowledged every request that asked for it.
    pub(crate) fn send(self, mut socket: &Socket) -> io::Result<()> {
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        socket.send(&self.bytes)?;
        let mut answer = [0; ANSWER_BYTES];
        for _ in 0..self.answers {
            let length = socket.read(&mut answer)?;
            match answer.get(..length).and_then(error_code) {
                Some(0) => {}
                Some(code) => return Err(io::Error::from_raw_os_error(code.saturating_neg())),
                None => return Err(io::Error::other("the kernel's answer was not an acknowledgement")),
            }
        }
        Ok(())
    }
}

/// A socket in the calling thread's namespace.
pub(crate) fn open(protocol: i32) -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(Protocol::from(protocol)))
}

/// Asks for a list, and shows `each` entry. Succeeds only if the list was complete.
pub(crate) fn dump(mut socket: &Socket, kind: u16, header: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
    Requests::default().add(kind, libc::NLM_F_DUMP as u16, header, &Attributes::default()).send(socket)?;
    let (mut datagram, broken) = (vec![0; DUMP_BYTES], || io::Error::other("the list changed or was cut short"));
    loop {
        let length = socket.read(&mut datagram)?;
        let mut rest = datagram.split_at(length).0;
        while let Some(&[a, b, c, d, e, f, g, h]) = rest.first_chunk() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let entry = rest.get(HEADER_BYTES..length).ok_or_else(broken)?;
            match i32::from(u16::from_ne_bytes([e, f])) {
                _ if i32::from(u16::from_ne_bytes([g, h])) & libc::NLM_F_DUMP_INTR != 0 => return Err(broken()),
                libc::NLMSG_DONE if entry.starts_with(&[0; 4]) => return Ok(()),
                libc::NLMSG_DONE | libc::NLMSG_ERROR => return Err(broken()),
                _ => each(entry),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The value of the first attribute of `kind`.
pub(crate) fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn error_code(answer: &[u8]) -> Option<i32> {
    let kind = u16::from_ne_bytes(*answer.get(4..)?.first_chunk()?);
    let code = i32::from_ne_bytes(*answer.get(HEADER_BYTES..)?.first_chunk()?);
    (i32::from(kind) == libc::NLMSG_ERROR).then_some(code)
}
