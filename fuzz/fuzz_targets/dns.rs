//! A DNS reply is well formed and small, and an address stands for a name only if that was asked for and is granted.
#![no_main]

use std::{net::IpAddr, sync::LazyLock};

use hickory_proto::op::{Message, MessageType};
use tollkeep_fuzz::{
    sandbox::sandbox,
    stream::{converse, pieces},
};
use tollkeep_gateway::{
    Sandbox,
    fuzzing::{dns, host_at},
};

/// What every client takes over UDP.
const MAX_REPLY_BYTES: usize = 512;
static SANDBOX: LazyLock<Sandbox> =
    LazyLock::new(|| sandbox("allow: [{host: [api.test, '*.cdn.test', '**.svc.cluster.local']}]"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (sandbox, Ok(length)) = (&*SANDBOX, u16::try_from(input.len())) else { return };
    let framed = [&length.to_be_bytes(), input].concat();
    let ((), heard) = converse(&pieces(&framed), async |stream| dns(sandbox, stream).await);
    let Some((length, wire)) = heard.split_first_chunk() else { return };
    assert_eq!(usize::from(u16::from_be_bytes(*length)), wire.len());
    assert!(wire.len() <= MAX_REPLY_BYTES, "a reply of {} bytes", wire.len());
    let (query, reply) = (Message::from_vec(input).unwrap(), Message::from_vec(wire).expect("an unreadable reply"));
    assert_eq!((reply.metadata.id, reply.metadata.message_type), (query.metadata.id, MessageType::Response));
    assert_eq!(query.metadata.message_type, MessageType::Query, "a response was answered");
    for answer in &reply.answers {
        assert_eq!((&reply.queries, &answer.name), (&query.queries, &query.queries[0].name));
        let Some(IpAddr::V4(address)) = answer.data.ip_addr() else { panic!("{answer} is no IPv4 address") };
        assert!(matches!(address.octets(), [198, 18 | 19, _, _] | [127, 0, 0, 1]), "{address}");
        let Some(host) = host_at(sandbox, address.into()).filter(|_| !address.is_loopback()) else { continue };
        let (host, asked) = (host.to_string(), Vec::from_iter(answer.name.iter().map(<[u8]>::to_ascii_lowercase)));
        let labels = Vec::from_iter(host.split('.'));
        assert_eq!(asked, Vec::from_iter(labels.iter().map(|label| label.as_bytes())));
        assert!(
            matches!(
                *labels,
                ["api", "test"] | [_, "cdn", "test"] | [_, .., "svc", "cluster", "local"] | ["tollkeep", "internal"]
            ),
            "{host} has an address"
        );
    }
});
