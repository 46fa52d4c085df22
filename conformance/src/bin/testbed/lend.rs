//! Lends a sandbox's network to the test outside, over the Unix socket that is standard input.
//!
//! A socket stays in the network namespace where it was made, so whatever the test does with one is done from inside.
//! The first line describes the sandbox. Then each byte asks for a socket: `4` or `6` for TCP, and `u` for UDP.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, IoSlice, Read, Write},
    mem::MaybeUninit,
    os::{fd::AsFd, unix::net::UnixStream},
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{Domain, Socket, Type};

pub(crate) fn lend() -> io::Result<()> {
    let mut test = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let description = serde_json::json!({
        "env": env::vars().collect::<BTreeMap<_, _>>(),
        "roots": fs::read_to_string(env::var("SSL_CERT_FILE").map_err(io::Error::other)?)?,
        "resolv.conf": fs::read_to_string("/etc/resolv.conf")?,
    });
    test.write_all(format!("{description}\n").as_bytes())?;

    let mut kind = [0];
    while test.read(&mut kind)? == 1 {
        let socket = match &kind {
            b"4" => Socket::new(Domain::IPV4, Type::STREAM, None)?,
            b"6" => Socket::new(Domain::IPV6, Type::STREAM, None)?,
            _ => Socket::new(Domain::IPV4, Type::DGRAM, None)?,
        };
        let lent = [socket.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&lent));
        sendmsg(&test, &[IoSlice::new(&kind)], &mut control, SendFlags::empty())?;
    }
    Ok(())
}
