//! Every member of an allowed JSON-RPC request or WebSocket message is a call that the grant allows.
#![no_main]

use std::sync::LazyLock;

use tollkeep_fuzz::decision::{allows_message, batch, grant, judge, member};
use tollkeep_matchers::{Grant, Witness};

static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "
allow: [{host: api.test, path: /rpc, websocket: allow, jsonrpc: {method: 'eth_get*', params: {'$[0]': '0xab*'}}}]
deny: [{path: /rpc, jsonrpc: {method: eth_getLogs}}]",
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if allows_message(&GRANT, "https://api.test/rpc", input) {
        check(input);
    }
    if let Some(allowed) = judge(&GRANT, input).filter(|allowed| !allowed.head.request().is_websocket()) {
        check(allowed.body);
        Witness::of(&allowed.permit).message(allowed.body);
    }
});

fn check(json: &[u8]) {
    let calls = batch(json);
    assert!(!calls.is_empty());
    for call in &calls {
        let method = member(call, "method").as_str().unwrap();
        assert!(method.starts_with("eth_get") && method != "eth_getLogs", "{call}");
        assert!(member(call, "params")[0].as_str().unwrap().starts_with("0xab"), "{call}");
    }
}
