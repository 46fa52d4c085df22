//! P4: the operator's webhook is told of each approval, and only its signature decides.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tollkeep_conformance::{Seen, Setup, World, eventually, grant, isolated, request};

use super::{Approver, PAY};

const KEY: &[u8; 32] = b"0123456789abcdef0123456789abcdef";

fn hooked(world: &World) -> Setup {
    world.write("etc/hook.key", format!("whsec_{}\r\n", STANDARD.encode(KEY)));
    grant(PAY).more("approvals: {webhook: {url: 'http://127.0.0.1/hook', secret: 'file:hook.key'}}")
}

fn signature(key: &[u8], id: &str, stamp: &str, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{stamp}.{body}").as_bytes());
    format!("v1,{}", STANDARD.encode(tag))
}

/// The headers for `body`, as if it had been signed `age` seconds ago.
fn signed(key: &[u8], age: u64, body: &str) -> [String; 3] {
    let stamp = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - age).to_string();
    let signature = signature(key, "msg_1", &stamp, body);
    ["webhook-id: msg_1".into(), format!("webhook-timestamp: {stamp}"), format!("webhook-signature: {signature}")]
}

fn decision(approval: &Value, word: &str) -> String {
    let data = json!({"id": approval["id"], "digest": approval["digest"], "decision": word, "by": "ada"});
    json!({"type": "approval.decision", "data": data}).to_string()
}

/// Fails unless the gateway signed it.
fn notice(seen: &Seen) -> Value {
    let [id, stamp, tag] =
        ["id", "timestamp", "signature"].map(|name| seen.headers.get(&format!("webhook-{name}")).unwrap());
    assert_eq!(tag, signature(KEY, id, stamp, str::from_utf8(&seen.body).unwrap()));
    serde_json::from_slice(&seen.body).unwrap()
}

fn await_notice(world: &World, kind: &str) -> Value {
    let notices =
        || world.upstream.requests().into_iter().filter(|seen| seen.target == "/hook" && seen.trailers.is_some());
    eventually(kind, || notices().map(|seen| notice(&seen)).find(|notice| notice["type"] == kind))
}

#[test]
fn p4_a_signed_reply_decides_and_a_failed_notice_is_sent_again() {
    isolated(|world| {
        let calls = AtomicUsize::new(0);
        world.upstream.on("/hook", move |exchange| {
            exchange.read_body();
            let body = decision(&notice(&exchange.request)["data"], "approve");
            let key: &[u8] = if calls.fetch_add(1, SeqCst) == 0 { &[1; 32] } else { KEY };
            exchange.reply(200, &signed(key, 0, &body).each_ref().map(String::as_str), body);
        });
        let mut gateway = world.serve(hooked(world));
        gateway.sandbox().send(request("POST api.example.com/pay/x").body("5 coins")).ok();
        assert_eq!(world.upstream.targets()[..2], ["/hook", "/hook"]);
        assert_eq!(await_notice(world, "approval.requested")["data"]["request"]["body"]["text"], "5 coins");
        assert_eq!(await_notice(world, "approval.settled")["data"]["state"], "approved");
        gateway.process.await_stderr("its decision was refused");
        gateway.audit.find(&[("unmapped.change", "approval_granted"), ("unmapped.by", "webhook:ada")]);
    });
}

#[test]
fn p4_a_later_decision_needs_the_key_the_time_and_the_digest() {
    isolated(|world| {
        let (gateway, admin) = (world.serve(hooked(world)), world.admin().with_token("nobody's token, which is long"));
        let send = |headers: &[String], body: &str| admin.call_with("POST /v1/webhook", headers, body);
        let call = gateway.sandbox().start("POST api.example.com/pay/x");
        let told = await_notice(world, "approval.requested");
        let (approve, deny) = (decision(&told["data"], "approve"), decision(&told["data"], "deny"));
        let forged = decision(&json!({"id": told["data"]["id"], "digest": "sha256:00"}), "approve");
        send(&[], &approve).refused("401 unauthenticated webhook-id");
        send(&signed(&[1; 32], 0, &approve), &approve).refused("401 unauthenticated webhook-signature");
        send(&signed(KEY, 0, &deny), &approve).refused("401 unauthenticated webhook-signature");
        send(&signed(KEY, 400, &approve), &approve).refused("401 unauthenticated webhook-timestamp");
        send(&signed(KEY, 0, &forged), &forged).refused("409 wrong_state digest");
        send(&signed(KEY, 0, &told.to_string()), &told.to_string()).refused("400 invalid body");
        assert_eq!(world.upstream.targets(), ["/hook"]);

        let headers = signed(KEY, 0, &approve);
        assert_eq!(send(&headers, &approve).is(200)["state"], "approved");
        call.reply().ok();
        let _again = gateway.sandbox().start("POST api.example.com/pay/x");
        let [twin] = world.admin().pending();
        send(&headers, &approve).refused("409 wrong_state");
        assert_eq!(world.admin().state_of(&twin), "pending");
        gateway.audit.find(&[("unmapped.change", "admin_refused"), ("message", "POST /v1/webhook")]);
    });
}

#[test]
fn p4_a_key_that_is_replaced_before_the_body_comes_decides_nothing() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(hooked(world)), world.admin());
        let _call = gateway.sandbox().start("POST api.example.com/pay/x");
        let approve = decision(&await_notice(world, "approval.requested")["data"], "approve");
        let replace = || {
            world.write("etc/hook.key", format!("whsec_{}", STANDARD.encode([1_u8; 32])));
            assert!(gateway.hang_up());
        };
        let reply = admin.call_around("POST /v1/webhook", &signed(KEY, 0, &approve), &approve, replace);
        reply.refused("401 unauthenticated webhook-signature");
        let taken = admin.call_with("POST /v1/webhook", &signed(&[1; 32], 0, &approve), &approve);
        assert_eq!(taken.is(200)["state"], "approved");
    });
}

#[test]
fn p4_a_command_cannot_read_the_key_and_a_bad_one_is_not_shown() {
    isolated(|world| {
        let found = world.run(hooked(world)).shell("cat ../etc/hook.key; cat ../etc/grant.yaml");
        assert!(found.stdout.contains("approval") && !found.stdout.contains("whsec_"), "{found:?}");

        let mut gateway = world.serve(hooked(world));
        world.write("etc/hook.key", "c2hvcnQgS2V5IQ==");
        assert!(!gateway.hang_up());
        gateway.process.await_stderr("openssl rand");
        world.write(
            "etc/in-place.yaml",
            "approvals: {webhook: {url: 'https://hook.example.com', secret: whsec_WrittenInPlace}}",
        );
        let checked = world.tollkeep(&["check", "../etc/in-place.yaml"]).exits(1).says("env:NAME or file:PATH");
        assert!(!checked.stderr.contains("WrittenInPlace"));
    });
}
