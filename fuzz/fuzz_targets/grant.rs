//! A grant means the same once written as JSON, allows nothing beyond itself, and is shown as inert text.
#![no_main]

use tollkeep_fuzz::assert_inert;
use tollkeep_matchers::{
    Grant, Prover,
    document::{Node, YamlFile},
};

/// Enough for the small grants that the fuzzer writes.
const PROOF_STEPS: u64 = 50_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(text) = str::from_utf8(input) {
        check_quoting(text);
    }
    let grant = match Grant::parse("grant", input) {
        Ok(grant) => grant,
        Err(error) => return assert_inert(&error.to_string()),
    };
    assert_inert(&grant.describe().to_string());
    let json = Node::parse("grant", input).ok().unwrap().to_json();
    let again = Grant::parse("json", json.as_bytes()).unwrap_or_else(|error| panic!("{json}\n{error}"));
    assert_eq!(again.describe().to_string(), grant.describe().to_string(), "{json}");
    let excesses = Prover::QUICK.steps(PROOF_STEPS).prove(&grant, &grant).excesses;
    assert!(excesses.is_empty(), "{excesses:?}");
});

/// Text that `learn`, `init` or `import` puts into a grant is read back as that text.
fn check_quoting(text: &str) {
    let line = text.lines().next().unwrap_or_default();
    let file = YamlFile::default().comment(text).entry("key", line).to_string();
    let root = Node::parse("written", file.as_bytes()).ok().unwrap_or_else(|| panic!("unreadable: {file:?}"));
    assert_eq!(root.entries().ok().map(<[_]>::len), Some(1), "{file:?}");
    assert_eq!(root.get("key").and_then(|value| value.text().ok()).unwrap_or_default(), line, "{file:?}");
}
