//! At any split, a SOCKS5 handshake yields the target that a naive parser finds, and no login works without the password.
#![no_main]

use std::net::SocketAddr;

use tollkeep_fuzz::{
    holds,
    stream::{converse, pieces},
};
use tollkeep_gateway::fuzzing::{http_login, socks};
use tollkeep_matchers::Host;

const PASSWORD: &[u8] = b"sesame";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let pieces = pieces(input);
    if input.starts_with(&[5]) {
        for password in [None, Some(PASSWORD)] {
            let (outcome, _) = converse(&pieces, async |stream| socks(stream, password).await);
            assert_eq!(outcome, naive(input, password));
        }
        return;
    }
    let login = |pieces: &[&[u8]]| converse(pieces, async |stream| http_login(stream, PASSWORD).await).0;
    let unread = login(&pieces);
    // A head that is both malformed and cut short is refused either way, as its sandbox's or as nobody's.
    assert!(unread == login(&[input]) || !input.ends_with(b"\n"));
    if let Some(unread) = unread {
        assert_eq!(unread, input);
        // The password's middle in base64, at each alignment.
        assert!([&b"ZXNhbW"[..], b"c2VzYW1l", b"Nlc2FtZ"].iter().any(|form| holds(input, form)));
    }
});

fn naive(input: &[u8], password: Option<&[u8]>) -> Option<(String, Vec<u8>)> {
    let rest = &mut &input[1..];
    counted(rest).filter(|methods| methods.contains(if password.is_some() { &2 } else { &0 }))?;
    if password.is_some() && (rest.split_off_first() != Some(&1) || counted(rest).and(counted(rest)) != password) {
        return None;
    }
    let [5, 1, 0, kind] = *rest.split_off(..4)? else { return None };
    let address = match kind {
        1 => rest.split_off(..4)?,
        3 => counted(rest)?,
        4 => rest.split_off(..16)?,
        _ => return None,
    };
    let port = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
    let target = match kind {
        1 => SocketAddr::from((<[u8; 4]>::try_from(address).ok()?, port)).to_string(),
        4 => SocketAddr::from((<[u8; 16]>::try_from(address).ok()?, port)).to_string(),
        _ => format!("{}:{port}", Host::parse(str::from_utf8(address).ok()?).ok()?),
    };
    Some((target, rest.to_vec()))
}

fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*bytes.split_off_first()?);
    bytes.split_off(..length)
}
