//! Seeded properties over small random grants, whose few words make matches common.

use std::collections::HashSet;

use fastrand::Rng;

use super::{ALLOWED, DENIED, NO_RULE, decide, grant, head, outcome, rules::from_flag};
use crate::{Endpoint, Grant, HostPattern, suggest_request};

const SEEDS: std::ops::Range<u64> = 0..150;
const REQUESTS: usize = 30;

fn pick<'a>(rng: &mut Rng, words: &[&'a str]) -> &'a str {
    words[rng.usize(..words.len())]
}

fn path(rng: &mut Rng, words: &[&str]) -> String {
    (0..rng.usize(1..4)).map(|_| format!("/{}", pick(rng, words))).collect()
}

fn rules(rng: &mut Rng, kind: &str, most: usize) -> Vec<String> {
    let rule = |n| {
        let host = pick(rng, &["a.x.test", "*.x.test", "**.x.test", "b.*.x.test"]);
        let path = path(rng, &["a", "b", "*", "**", "**", "a*", "a%2Fb"]);
        let methods = pick(rng, &["'*'", "GET", "[GET, POST]"]);
        let query = pick(rng, &["", "", "k: a", "k: {optional: b*}"]);
        let secret = if kind == "allow" { pick(rng, &["", "secret: s", "secret: t"]) } else { "" };
        format!("{{id: {kind}{n}, host: '{host}', path: '{path}', methods: {methods}, query: {{{query}}}, {secret}}}")
    };
    (0..most).map(rule).collect()
}

fn compile(allow: &[String], deny: &[String]) -> Grant {
    grant(&format!("allow: [{}]\ndeny: [{}]", allow.join(","), deny.join(",")))
}

/// A method, a host and a target.
fn request(rng: &mut Rng) -> (&'static str, &'static str, String) {
    let target = path(rng, &["a", "a", "b", "b", "ab", "A", "", "a%2Fb", "a;b", ";", "b%5Ca"])
        + pick(rng, &["", "?k=a", "?k=b&k=a"]);
    (pick(rng, &["GET", "HEAD", "POST"]), pick(rng, &["a.x.test", "b.x.test", "b.a.x.test"]), target)
}

fn line((method, host, target): &(&str, &str, String)) -> String {
    format!("{method} https://{host}{target}")
}

fn verdict(grant: &Grant, request: &str) -> Result<(String, Vec<String>), &'static str> {
    let permit = decide(grant, request).map_err(|denial| denial.code())?;
    Ok((permit.rule().to_string(), permit.secrets().map(String::from).collect()))
}

#[test]
fn the_order_of_rules_never_matters() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (mut allow, mut deny) = (rules(rng, "allow", 8), rules(rng, "deny", 3));
        let before = compile(&allow, &deny);
        rng.shuffle(&mut allow);
        rng.shuffle(&mut deny);
        let after = compile(&allow, &deny);
        assert_eq!(before.fingerprint(), after.fingerprint(), "seed {seed}");
        for request in (0..REQUESTS).map(|_| line(&request(rng))) {
            let answer = |grant| format!("{:?}", decide(grant, &request));
            assert_eq!(answer(&before), answer(&after), "seed {seed}: {request}");
        }
    }
}

#[test]
fn equivalent_spellings_get_one_decision() {
    let mut outcomes = HashSet::new();
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let grant = compile(&rules(rng, "allow", 8), &rules(rng, "deny", 2));
        for _ in 0..REQUESTS {
            let plain @ (method, host, _) = request(rng);
            let host: String = host.chars().map(|c| if rng.bool() { c.to_ascii_uppercase() } else { c }).collect();
            let target = plain.2.chars().map(|c| match c {
                'a' | 'b' | 'k' | 'A' if rng.bool() => format!("%{:02x}", u32::from(c)),
                'F' | 'C' if rng.bool() => c.to_lowercase().to_string(),
                _ => c.to_string(),
            });
            let target: String = target.collect();
            let respelt = format!("{method} https://{host}{}{target}", pick(rng, &["", ".", ":443", ".:443"]));
            assert_eq!(verdict(&grant, &line(&plain)), verdict(&grant, &respelt), "seed {seed}: {respelt}");
            outcomes.insert(outcome(&grant, &respelt));
        }
    }
    assert_eq!(outcomes, HashSet::from([ALLOWED, DENIED, NO_RULE]));
}

/// The index must find every rule that would match by itself.
#[test]
fn a_grant_decides_as_its_rules_do_one_by_one() {
    let everything = ["{host: '**.x.test'}".to_owned()];
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (allow, deny) = (rules(rng, "allow", 6), rules(rng, "deny", 3));
        // A second path that shares no start with the first keeps a rule out of the path index.
        let unindexed =
            |rule: &String| [rule.replace("path: '", "path: [/unused, '").replace("', methods", "'], methods")];
        let allowing: Vec<Grant> = allow.iter().map(|rule| compile(&unindexed(rule), &[])).collect();
        let denying: Vec<Grant> = deny.iter().map(|rule| compile(&everything, &unindexed(rule))).collect();
        let whole = compile(&allow, &deny);
        for request in (0..REQUESTS).map(|_| line(&request(rng))) {
            let any = |grants: &[Grant], wanted| grants.iter().any(|grant| outcome(grant, &request) == wanted);
            let expected = if any(&denying, DENIED) {
                DENIED
            } else if any(&allowing, ALLOWED) {
                ALLOWED
            } else {
                NO_RULE
            };
            assert_eq!(outcome(&whole, &request), expected, "seed {seed}: {request}");
        }
    }
}

/// Whatever path a server makes of an allowed request, the grant allows that path too.
#[test]
fn no_server_reads_an_allowed_path_as_a_refused_one() {
    let mut rewritten = 0;
    for seed in 0..4 * SEEDS.end {
        let rng = &mut Rng::with_seed(seed);
        let mut rule = || format!("{{host: api.test, path: '{}'}}", path(rng, &["a", "b", "*", "**", "*b"]));
        let grant = compile(&[rule(), rule(), rule()], &[rule()]);
        for _ in 0..REQUESTS {
            let path = path(rng, &["a", "b", "ab", "", "a%2Fb", "a;b", "b;a", ";", "b%5Ca", "a;x%2Fb"]);
            if outcome(&grant, &format!("GET {path}")) != ALLOWED {
                continue;
            }
            let merge =
                |path: &str| format!("/{}", path.split('/').filter(|s| !s.is_empty()).collect::<Vec<_>>().join("/"));
            let servlet =
                |path: &str| path.split('/').map(|s| s.split(';').next().unwrap()).collect::<Vec<_>>().join("/");
            let (nginx, windows) = (path.replace("%2F", "/"), path.replace("%2F", "/").replace("%5C", "/"));
            for read in [&path, &nginx, &windows, &servlet(&path), &servlet(&nginx)].map(|read| merge(read)) {
                assert_eq!(outcome(&grant, &format!("GET {read}")), ALLOWED, "seed {seed}: {path} read as {read}");
                rewritten += usize::from(read != path);
            }
        }
    }
    assert!(rewritten > 1000, "{rewritten}");
}

#[test]
fn a_suggestion_allows_its_request_and_no_neighbour() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let path =
            path(rng, &["a", "*", "**", "8", "", "a%2Fb", ";x", "'$(x)'", "{é}", "%20", "a,", "\u{202e}", "x://y"]);
        let origin = pick(rng, &["https://a.test", "http://a.test:81", "https://10.0.0.0", "http://[2001:db8::1]"]);
        let (head, scheme) = head(&format!("POST {origin}{path}"));
        let to = Endpoint::parse(head.headers["host"].to_str().unwrap(), Some(scheme.default_port())).unwrap();
        let flag = suggest_request(&head.method, scheme, &to, &path);
        assert!(flag.is_ascii() && !flag.contains('\''), "{flag}");
        let grant = from_flag(&flag).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(outcome(&grant, &format!("POST {origin}{path}")), ALLOWED, "{flag}");
        assert_eq!(outcome(&grant, &format!("POST {origin}{}z", path.replace('*', "z"))), NO_RULE, "{flag}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_in_inert_words() {
    let original = "name: é\nallow:\n  - &r {host: \"*.a.test\", path: [/a/**], query: {k: {regex: 'a+'}}}\n  - <<: *r\n    port: 1\n";
    for seed in 0..20 * SEEDS.end {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = original.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=bytes.len());
            let junk =
                pick(rng, &["", "\n", "\t", "\"", "*", "[", "}", ": ", "- ", "\x1b", "“", "|\n", "? ", "%", "#", "\r"]);
            bytes.splice(at..bytes.len().min(at + rng.usize(..9)), junk.bytes());
        }
        if let Err(error) = Grant::parse("grant.yaml", &bytes) {
            let message = error.to_string();
            assert!(
                message.starts_with("error: ") && message.chars().all(|c| c == '\n' || !c.is_control()),
                "seed {seed}"
            );
        }
    }
}

/// The index must find every pair of patterns that share a host, whichever of them is the wider.
#[test]
fn every_overlap_with_a_tunnel_is_found() {
    let names = "a.test b.a.test c.b.a.test ba.test *.a.test **.a.test *.b.a.test c.*.a.test **.ba.test x.a.test";
    let ranges = "10.0.0.0/8 10.0.0.0/16 10.1.0.0/16 10.1.2.3 11.0.0.0/8 0.0.0.0/0 ::/0 fd00::/8";
    let patterns: Vec<HostPattern> =
        names.split(' ').chain(ranges.split(' ')).map(|text| text.parse().unwrap()).collect();
    for (a, b) in patterns.iter().flat_map(|a| patterns.iter().map(move |b| (a, b))) {
        let others = "{host: [z.a.test, 10.0.0.0/12, 9.0.0.0/8], port: 1}";
        let text = format!("allow: [{{host: '{a}', tunnel: tls}}, {{host: '{b}'}}, {others}]");
        assert_eq!(Grant::parse("grant.yaml", text.as_bytes()).is_err(), a.overlaps(b), "{a} and {b}");
    }
}
