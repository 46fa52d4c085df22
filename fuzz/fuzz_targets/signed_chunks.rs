//! Signed chunks give the same bytes at any split: those that came, with the signatures that a naive signer computes.
#![no_main]

use aws_lc_rs::{
    digest::{SHA256, digest},
    hmac,
};
use tollkeep_fuzz::{hex, split_at_mark, stream::pieces};
use tollkeep_gateway::fuzzing::sign_chunks;

const KEY: &[u8] = b"a signing key";
const DATE: &str = "20130524T000000Z";
const SEED: &str = "the signature of the head";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for has_trailer in [false, true] {
        let (whole, is_whole_good) = sign_chunks(KEY, DATE, SEED, has_trailer, &[input]);
        let (cut, is_cut_good) = sign_chunks(KEY, DATE, SEED, has_trailer, &pieces(input));
        assert_eq!(is_whole_good, is_cut_good);
        // A fault costs the chunks that came in one piece with it.
        assert!(cut.starts_with(&whole) && (!is_whole_good || cut == whole && whole.len() == input.len()));
        assert!(naive(input).starts_with(&cut), "{}", cut.escape_ascii());
    }
});

/// Signs as far as it can read.
fn naive(mut body: &[u8]) -> Vec<u8> {
    let (mut signed, mut last, hash) =
        (Vec::new(), SEED.to_owned(), |bytes: &[u8]| hex(digest(&SHA256, bytes).as_ref()));
    let mut sign = |kind: &str, digests: String| {
        let text = format!("AWS4-HMAC-SHA256-{kind}\n{DATE}\n20130524/us-east-1/s3/aws4_request\n{last}\n{digests}");
        last = hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY), text.as_bytes()).as_ref());
        last.clone().into_bytes()
    };
    while let Some((digits, rest)) = split_at_mark(body, b";chunk-signature=")
        && let Ok(size) = usize::from_str_radix(&String::from_utf8_lossy(digits), 16)
        && let Some((data, rest)) = rest.get(64 + 2..).and_then(|rest| rest.split_at_checked(size))
    {
        let signature = sign("PAYLOAD", format!("{}\n{}", hash(b""), hash(data)));
        signed.extend([digits, b";chunk-signature=", &signature, b"\r\n", data].concat());
        match split_at_mark(rest, b"x-amz-trailer-signature:").filter(|_| size == 0 && !rest.starts_with(b"\r\n")) {
            Some((field, _)) => {
                let Some((name, value)) = split_at_mark(field, b":") else { break };
                let signature =
                    sign("TRAILER", hash(&[&name.to_ascii_lowercase()[..], b":", value.trim_ascii(), b"\n"].concat()));
                signed.extend([field, b"x-amz-trailer-signature:", &signature, b"\r\n\r\n"].concat());
                break;
            }
            None => signed.extend(b"\r\n"),
        }
        body = rest.get(2..).unwrap_or_default();
    }
    signed
}
