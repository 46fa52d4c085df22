//! A ClientHello reads the same at any split, names the host that a naive parser finds, and goes into a tunnel unchanged.
#![no_main]

use std::net::IpAddr;

use tollkeep_fuzz::stream::{converse, pieces};
use tollkeep_gateway::fuzzing::client_hello;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = converse(&[input], client_hello);
    assert!(whole.1.is_empty(), "something was sent before the decision");
    let cut = converse(&pieces(input), client_hello).0;
    // What follows the hello can spoil it only if it has come already.
    assert!(whole.0.is_none() || whole.0 == cut, "{:?} became {cut:?}", whole.0);
    let Some((name, tunnelled)) = cut else { return };
    assert_eq!(tunnelled, input);
    let names = server_names(input).expect("the naive parser cannot read it");
    let plain = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
    match name {
        Some(name) => assert_eq!(Vec::from_iter(names.iter().map(|name| plain(name))), [plain(&name)]),
        None => assert!(names.iter().all(|name| name.parse::<IpAddr>().is_ok()), "{names:?} went unseen"),
    }
});

fn server_names(mut records: &[u8]) -> Option<Vec<String>> {
    let mut handshake = Vec::new();
    while let Some([kind, ..]) = records.split_off(..3)
        && let Some(fragment) = counted(&mut records, 2)
    {
        handshake.extend(fragment.iter().filter(|_| *kind == 0x16));
    }
    let mut hello = counted(&mut handshake.get(1..)?, 3)?.get(2 + 32..)?;
    for length_bytes in [1, 2, 1] {
        counted(&mut hello, length_bytes)?;
    }
    let (mut extensions, mut names) = (counted(&mut hello, 2).unwrap_or_default(), Vec::new());
    while let Some(kind) = extensions.split_off(..2) {
        let mut data = counted(&mut extensions, 2)?;
        let mut list = if kind == [0, 0] { counted(&mut data, 2)? } else { continue };
        // An entry of another type has no known length, so nothing after it can be read.
        while list.split_off_first() == Some(&0) {
            names.push(String::from_utf8_lossy(counted(&mut list, 2)?).into_owned());
        }
    }
    Some(names)
}

fn counted<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..length_bytes)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    bytes.split_off(..length)
}
