//! At any split, WebSocket frames yield the messages that a naive decoder finds, and so do the frames that are sent on.
#![no_main]

use tollkeep_fuzz::stream::{converse, pieces};
use tollkeep_gateway::fuzzing::websocket;

const TEXT: u8 = 1;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for is_masked in [true, false] {
        let ((messages, relayed), _) = converse(&pieces(input), async |stream| websocket(stream, is_masked).await);
        assert_eq!(messages, naive(input, is_masked));
        assert_eq!(messages, naive(&relayed, false));
    }
});

/// RFC 6455, section 5, up to the first fault.
fn naive(mut bytes: &[u8], is_masked: bool) -> Vec<(u8, Vec<u8>)> {
    let (mut messages, mut unfinished) = (Vec::new(), None::<(u8, Vec<u8>)>);
    while let Some((is_final, opcode, payload)) = frame(&mut bytes, is_masked) {
        let message = match (opcode, unfinished.take()) {
            (8..=10, earlier) if is_final && payload.len() <= 125 => {
                unfinished = earlier;
                (opcode, payload)
            }
            (0, Some((opcode, start))) => (opcode, [start, payload].concat()),
            (1 | 2, None) => (opcode, payload),
            _ => break,
        };
        match message {
            _ if !is_final => unfinished = Some(message),
            (TEXT, text) if str::from_utf8(&text).is_err() => break,
            _ => messages.push(message),
        }
    }
    messages
}

fn frame(bytes: &mut &[u8], is_masked: bool) -> Option<(bool, u8, Vec<u8>)> {
    let (first, second) = (*bytes.split_off_first()?, *bytes.split_off_first()?);
    let number = |digits: &[u8]| digits.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
    let length = match second & 0x7f {
        _ if first & 0x70 != 0 || (second >= 0x80) != is_masked => return None,
        126 => number(bytes.split_off(..2)?),
        127 => number(bytes.split_off(..8)?),
        length => length.into(),
    };
    let mask = if is_masked { bytes.split_off(..4)? } else { &[0] };
    let payload = bytes.split_off(..length)?.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    Some((first >= 0x80, first & 0x0f, payload.collect()))
}
