use super::{grant, refusal};
use crate::{Grant, document::MAX_BYTES};

const PLAIN: &str =
    "version: 1\nttl: 2h\nallow:\n  - host: xn--bcher-kva.example\n    port: 8443\n    methods: [GET]\n";

#[test]
fn a_grant_reads_the_same_however_it_was_saved() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{FEFF}{PLAIN}");
    let json = "{\n\t\"version\":1.0,\n\t\"ttl\":\"120m\",\n\t\"allow\":[\n\t\t{\"host\":\"b\\u00fccher.example\",\"port\":8443,\"methods\":[\"GET\"]}\n\t]\n}";
    for bytes in [
        marked.clone().into_bytes(),
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', "  # it’s a comment\n").into(),
        PLAIN.replace(": ", ":\t").into(),
        format!("---\n{PLAIN}...\n---\n").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(PLAIN, u16::to_le_bytes),
        json.into(),
        "{version: '1', ttl: 2 hours, allow: {host: BÜCHER.example., port: '8443', methods: get, scheme: HTTPS}}"
            .into(),
        "ttl: 1.5h 30m\nallow:\n- <<: {host: bücher.example, port: 1}\n  port: 8443\n  methods: [&m GET, *m]".into(),
    ] {
        let read = Grant::parse("grant.yaml", &bytes).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(read.fingerprint(), grant(PLAIN).fingerprint(), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn an_error_gives_its_place_its_line_and_the_fix() {
    assert_eq!(
        refusal("allow:\r\n  - host: bücher.example\r\n    method: GET\r\n"),
        "error: unknown key `method` in a rule\n --> grant.yaml:3:5\n  |\n3 |     method: GET\n  |     ^^^^^^\n  |\n  = help: did you mean `methods`?"
    );
    let one_line = format!("{{\"name\": \"{}\", \"tll\": \"1h\"}}", "é".repeat(5000));
    let message = refusal(one_line);
    assert!(message.contains("grant.yaml:1:5014") && message.len() < 600, "{message}");
}

#[test]
fn each_bad_rule_is_reported_up_to_a_limit() {
    let message = refusal(format!("allow:\n{}", "- {host: a.test, port: 0}\n".repeat(25)));
    assert_eq!(message.matches("expected a whole number").count(), 20);
    assert!(message.ends_with("error: 5 more are not shown"));
    assert!(refusal(format!("allow:\n{}", "- x\n".repeat(2000))).ends_with("at least 980 more are not shown"));
}

#[test]
fn mistakes_in_a_file_name_their_cause() {
    for (text, wanted) in [
        ("", "the file is empty"),
        ("# nothing\n---\n", "the file is empty"),
        ("version: 2", "only version 1"),
        ("alow: []", "did you mean `allow`?"),
        ("secrets: {}", "unknown key `secrets`"),
        ("allow: []\nallow: []", "duplicate key `allow`"),
        ("{\"allow\": [], \"\\u0061llow\": []}", "duplicate key `allow`"),
        ("allow: []\n---\ndeny: []", "second document"),
        ("allow:\n\t- host: a.test", "indented with a tab"),
        ("allow:\n- host: *.a.test", "quotes: \"*.a.test\""),
        ("allow: [{host: **.a.test}]", "quotes: \"**.a.test\""),
        ("allow:\n- host: “a.test”", "curly"),
        ("allow:\n\u{A0}\u{A0}- host: a.test", "U+00A0"),
        ("allow:\n- host: a.test\u{200B}", "U+200B"),
        ("allow:\n– host: a.test", "typographic dash"),
        ("allow:\n- host:a.test", "a rule is a set of keys"),
        ("allow: [{host: a.test", "close each"),
        ("{\n// note\n\"allow\": []}", "#"),
        ("```yaml\nallow: []\n```", "code fence"),
        ("allow: !include x.yaml", "tags"),
        ("allow: &a [*a]", "contains it"),
        ("- host: a.test", "expected keys and values"),
        ("ttl: 60", "with a unit"),
        ("ttl: 1M", "with a unit"),
        ("ttl: 0s", "out of range"),
        ("ttl: 99999999999999999999999d", "out of range"),
        ("allow: [{path: /a}]", "needs `host`"),
        ("allow: [{host: a.test, id: x}, {host: b.test, id: x}]", "duplicate id `x`"),
        ("deny: [{host: a.test, secret: s}]", "a deny rule cannot have `secret`"),
    ] {
        let message = refusal(text);
        assert!(message.contains(wanted) && message.contains("grant.yaml"), "{text}\n{message}");
    }
    assert!(
        refusal(b"name: caf\xe9\n")
            .contains("not UTF-8; its encoding may be Latin-1 or Windows-1252\n --> grant.yaml:1:10")
    );
    assert!(refusal(b"\x7fELF\x02\x01\0\0").contains("binary"));
}

#[test]
fn mistakes_in_a_rule_name_their_cause() {
    for (keys, wanted) in [
        ("methods: ", "value is missing"),
        ("methods: []", "list is empty"),
        ("methods: 'GET, POST'", "[GET, POST]"),
        ("methods: DELTE", "did you mean `DELETE`?"),
        ("port: 0443", "leading zero"),
        ("path: repos", "write /repos"),
        ("path: '/a?b=1'", "has a query"),
        ("path: '/users/{id}'", "write * for any one segment"),
        ("path: /a**", "whole segment"),
        ("path: /a/../b", "`..` segment"),
        ("path: /100%", "%25"),
        ("tunnel: tcp, secret: s", "a tunnel cannot have `secret`"),
        ("tunnel: tls, path: /a", "a tunnel cannot have `path`"),
        ("ranges: true", "expected `allow` or `deny`"),
        ("approval: true", "expected `required`"),
        ("query: ", "no conditions"),
        ("query: {a: {}}", "one form"),
        ("query: {a: {min: 1, regex: x}}", "one form"),
        ("query: {a: {min: 2, max: 1}}", "nothing fits"),
        ("query: {a: {max: 1e3}}", "plain number"),
        ("query: {a: {absent: false}}", "write \"*\""),
        ("query: {a: {regexp: x}}", "did you mean `regex`?"),
        ("query: {a: {regex: 'a)|(b'}}", "unopened group"),
        ("query: {a: {regex: '(a{999}){999}'}}", "more than 2 MiB"),
        ("headers: {Connection: close}", "removed before"),
        ("headers: {X-A: a, x-a: b}", "duplicate header"),
    ] {
        let message = refusal(format!("allow: [{{host: a.test, {keys}}}]"));
        assert!(message.contains(wanted) && message.contains("grant.yaml:1:"), "{keys}\n{message}");
    }
}

#[test]
fn l3_yaml_bombs_are_refused() {
    let aliases: String = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let chain: String = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, wanted) in [
        (format!("a0: &a0 x\n{aliases}"), "aliases expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000)), "aliases expanded"),
        (format!("a0: &a0 x\n{chain}"), "nests"),
        ("[".repeat(100_000), "nests"),
        ("- ".repeat(100_000), "nests"),
        (" ".repeat(MAX_BYTES + 1), "larger than 16 MiB"),
    ] {
        let message = refusal(text);
        assert!(message.contains(wanted) && message.len() < 1000, "{message}");
    }
}

#[test]
fn errors_show_no_credential_and_no_escape() {
    for text in [
        "allow: [{host: a.test, secret: ghp_hunter2hunter2}]",
        "allow: [{host: a.test, secret: 'hunter2/+='}]",
        "allow: [{host: 'https://me:hunter2@a.test'}]",
        "allow: [{host: a.test, port: 0, headers: {authorization: Bearer hunter2}}]",
        "0123456789hunter2abcdef: x",
        "from: \"hunter2",
        "\"\\e[2J\\u202e\\n\": x",
        "name: \x1b[2J\u{9b}",
    ] {
        let message = refusal(text);
        assert!(!message.contains("hunter2") && !message.contains(['\x1b', '\u{9b}', '\u{202e}']), "{message}");
    }
}

#[test]
fn unusual_names_are_not_mistaken_for_accidents() {
    let grant = grant("name: Zoë’s ❤\u{FE0F}\nallow: [{host: a.test, secret: [github_pat_readonly, sk-team-2]}]");
    assert_eq!((grant.name(), grant.secrets().count()), (Some("Zoë’s ❤\u{FE0F}"), 2));
}
