//! Read as `git receive-pack` reads it, an allowed push changes only refs that the grant allows.
#![no_main]

use std::sync::LazyLock;

use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use percent_encoding::percent_decode_str;
use tollkeep_fuzz::{
    decision::{grant, judge},
    split_at_mark,
};
use tollkeep_matchers::{Grant, Witness};

const PUSH: &[u8] =
    b"POST https://api.test/acme/app.git/git-receive-pack\ncontent-type: application/x-git-receive-pack-request\n\n";
static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "
allow: [{host: api.test, git: {repo: acme/app, fetch: true, push: refs/heads/agent/**}}]
deny: [{git: {push: refs/heads/agent/locked}}]",
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // After a `|`, each piece up to the next is one packet, so that the fuzzer need not get lengths right.
    let packet = |text: &[u8]| match text {
        [] => b"0000".to_vec(),
        [b'P', b'A', b'C', b'K', ..] => text.to_vec(),
        _ => [format!("{:04x}", text.len() + 4).as_bytes(), text].concat(),
    };
    let framed = input.strip_prefix(b"|").map(|rest| rest.split(|&byte| byte == b'|').flat_map(packet));
    let input = framed.map_or_else(|| input.to_vec(), |body| PUSH.iter().copied().chain(body).collect());
    let Some(allowed) = judge(&GRANT, &input) else { return };
    let path = percent_decode_str(allowed.head.request().path()).decode_utf8_lossy().into_owned();
    assert!(path.starts_with("/acme/app/") || path.starts_with("/acme/app.git/"), "{path}");
    if path.ends_with("/git-receive-pack") {
        commands(allowed.body).iter().for_each(|command| check(command));
    }
    let mut witness = Witness::of(&allowed.permit);
    let report = "application/x-git-receive-pack-result".parse().unwrap();
    witness.head(StatusCode::OK, &HeaderMap::from_iter([(CONTENT_TYPE, report)]));
    witness.message(allowed.body);
});

fn check(command: &[u8]) {
    let command = String::from_utf8_lossy(command);
    let [_, new, name] = *Vec::from_iter(command.splitn(3, ' ')) else { panic!("{command:?} is no command") };
    assert!(new.bytes().any(|digit| digit != b'0'), "{name} is deleted");
    assert!(name.starts_with("refs/heads/agent") && name != "refs/heads/agent/locked", "{name}");
    assert!(!name.contains("..") && !name.contains("//") && !name.contains(|c: char| c <= ' '), "{name:?}");
}

fn commands(mut body: &[u8]) -> Vec<Vec<u8>> {
    let (mut commands, mut certificate) = (Vec::new(), Vec::new());
    while let Some(line) = next_packet(&mut body) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        match split_at_mark(line, b"\0").map_or(line, |(text, _)| text) {
            b"push-cert" => {
                while let Some(piece) = next_packet(&mut body).filter(|piece| piece != b"push-cert-end\n") {
                    certificate.extend_from_slice(piece);
                }
            }
            line if line.starts_with(b"shallow ") => {}
            line => commands.push(line.to_vec()),
        }
    }
    if let Some((_, signed)) = split_at_mark(&certificate, b"\n\n") {
        let lines = signed.split(|&byte| byte == b'\n').take_while(|line| !line.starts_with(b"-----BEGIN "));
        commands.extend(lines.filter(|line| !line.is_empty()).map(Vec::from));
    }
    commands
}

/// `None` at a flush.
fn next_packet<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from_str_radix(str::from_utf8(body.split_off(..4)?).unwrap(), 16).unwrap();
    Some(body.split_off(..length.checked_sub(4)?).unwrap())
}
