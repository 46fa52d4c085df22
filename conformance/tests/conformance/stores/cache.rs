//! The cache in front of a store: when it asks, and what it bridges.

use std::{fs, os::unix::fs::symlink};

use tollkeep_conformance::{Gate, ROTATED, SECRET, eventually, isolated, mask, request};

use super::{API, READ, calls, from, from_vault, sent, vault};
use crate::common::{BROKERED, get};

#[test]
fn s4_a_sealed_store_is_bridged_for_a_time_then_fails_clearly_and_recovers() {
    isolated(|world| {
        let kept = vault(world);
        let gateway = world.run(from_vault("refresh: 100ms, max_stale: 4s")).start();
        let sandbox = gateway.sandbox();
        assert_eq!(sent(world, &sandbox), SECRET);

        *kept.lock().unwrap() = Err(503);
        let reads = calls(world, READ);
        eventually("two reads fail", || {
            (sent(world, &sandbox) == SECRET && calls(world, READ) > reads + 1).then_some(())
        });
        let refusal =
            eventually("the bound passes", || Some(sandbox.send(get(API, "/"))).filter(|it| it.status != 200));
        assert_eq!(refusal.status, 502);
        assert!(refusal.denied("secret_unavailable").text().contains("github is unavailable: Vault is sealed"));
        assert!(calls(world, READ) < reads + 12, "it backs off");
        assert!(!format!("{:?}", world.upstream.requests()).contains(sandbox.token()));
        sandbox.send("GET other.example.com/").ok();

        *kept.lock().unwrap() = Ok(ROTATED);
        eventually("service resumes", || (sandbox.send(get(API, "/")).status == 200).then_some(()));
        assert_eq!(sent(world, &sandbox), ROTATED);
    });
}

#[test]
fn s4_aws_keys_from_a_sealed_store_are_bridged_only_as_long_as_it_allows() {
    let signature = format!(
        "authorization: AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID/20260101/us-east-1/s3/aws4_request, \
         SignedHeaders=host, Signature={}",
        "0".repeat(64)
    );
    isolated(|world| {
        let kept = vault(world);
        let keys = "
            allow: [{host: api.example.com, aws: {service: s3, bucket: reports}, secret: aws}]
            vault: {refresh: 100ms, max_stale: 4s}";
        let setup = from(keys, "vault:secret/app#token").env("ID", "AKIACanary7QmREALKEY").secrets(
            "aws: {hosts: [api.example.com], aws: {access_key_id: 'env:ID',
               secret_access_key: 'vault:secret/app#token', endpoints: {api.example.com: s3}}}",
        );
        let gateway = world.run(setup).start();
        let send = || gateway.sandbox().send(request("GET api.example.com/reports/a").header(&signature));
        send().ok();

        *kept.lock().unwrap() = Err(503);
        let reads = calls(world, READ);
        eventually("two reads fail", || (send().status == 200 && calls(world, READ) > reads + 1).then_some(()));
        eventually("the bound passes", || Some(send()).filter(|it| it.status != 200)).denied("secret_unavailable");
    });
}

#[test]
fn s4_a_secret_that_its_store_withdraws_is_not_bridged() {
    isolated(|world| {
        let kept = vault(world);
        let gateway = world.run(from_vault("refresh: 100ms")).start();
        assert_eq!(sent(world, &gateway.sandbox()), SECRET);
        *kept.lock().unwrap() = Err(404);
        eventually("it is refused", || (gateway.sandbox().send(get(API, "/")).status == 502).then_some(()));
    });
}

#[test]
fn s4_a_slow_store_gives_504_to_those_who_need_it_and_delays_nobody_else() {
    isolated(|world| {
        vault(world);
        world.upstream.on(READ, |_| Gate::default().pass_whenever());
        let gateway = world.serve(from(BROKERED, "vault:secret/app#token"));
        let waiting = [(); 3].map(|()| gateway.sandbox().start(get(API, "/slow")));
        eventually("the read starts", || (calls(world, READ) == 1).then_some(()));
        gateway.sandbox().send("GET other.example.com/free").ok();
        assert!(!fs::read_to_string(world.path("state/audit.jsonl")).unwrap().contains("secret_unavailable"));
        for call in waiting {
            let reply = call.reply();
            assert_eq!((reply.status, reply.denial()), (504, Some("secret_unavailable")));
            assert!(reply.text().contains("github"), "{reply:?}");
        }
        assert_eq!((calls(world, READ), calls(world, "/slow")), (1, 0));
    });
}

#[test]
fn s6_a_store_is_first_asked_for_an_allowed_request_and_the_placeholder_has_its_shape_before() {
    isolated(|world| {
        vault(world);
        let gateway = world.serve(from(BROKERED, "vault:secret/app#token").env("VAULT_NAMESPACE", "admin/team/"));
        let sandbox = gateway.sandbox();
        assert!(sandbox.token().starts_with("ghp_") && sandbox.token().len() == 40);
        sandbox.send(get("other.example.com", "/")).denied("secret_not_granted");
        sandbox.send(request("TRACE api.example.com/").with_token()).denied("secret_not_granted");
        world.upstream.assert_untouched();
        assert_eq!([(); 2].map(|()| sent(world, &sandbox)), [SECRET; 2]);
        assert_eq!(calls(world, READ), 1);
        assert_eq!(world.upstream.requests()[0].headers.get("x-vault-namespace"), Some("admin/team"));
    });
}

#[test]
fn x7_a_value_from_a_background_refresh_is_masked_in_mid_reply() {
    isolated(|world| {
        let (kept, gate) = (vault(world), Gate::default());
        let held = gate.clone();
        world.upstream.on("/stream", move |exchange| {
            *kept.lock().unwrap() = Ok(ROTATED);
            exchange.head(200, &[]);
            held.pass();
            exchange.write(format!("{SECRET} {ROTATED}\n"));
            exchange.finish(&[]);
        });
        let gateway = world.run(from_vault("refresh: 3s")).start();
        let mut call = gateway.sandbox().start(get(API, "/stream"));
        call.head();
        // A guess at the new value comes back masked once it is known. No request uses the secret meanwhile.
        let guess = &ROTATED.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
        let echo = guess.clone();
        world.upstream.on("/echo", move |exchange| exchange.reply(200, &[], &echo));
        tollkeep_conformance::let_through("until the refresh, the gateway has never seen the new value", || {
            eventually("the refresh", || {
                (gateway.sandbox().send("GET api.example.com/echo").text() != *guess).then_some(())
            });
        });
        gate.open();
        let masked = format!("{} {}\n", mask(SECRET), mask(ROTATED));
        assert_eq!(call.read(masked.len()), masked);
    });
}

#[test]
fn a_401_asks_the_store_again_but_not_every_time() {
    isolated(|world| {
        let kept = vault(world);
        world.upstream.on("/refuse", |exchange| exchange.reply(401, &[], ""));
        let gateway = world.serve(from(BROKERED, "vault:secret/app#token"));
        let sandbox = gateway.sandbox();
        assert_eq!(sent(world, &sandbox), SECRET);
        *kept.lock().unwrap() = Ok(ROTATED);
        for _ in 0..4 {
            assert_eq!(sandbox.send(get(API, "/refuse")).status, 401);
            assert_eq!(sent(world, &sandbox), ROTATED);
        }
        assert_eq!(calls(world, READ), 2);
    });
}

#[test]
fn a_file_behind_a_swapped_link_is_read_again() {
    isolated(|world| {
        world.write("secrets/one/token", SECRET);
        world.write("secrets/two/token", ROTATED);
        symlink("one", world.path("secrets/data")).unwrap();
        let gateway = world.serve(from(BROKERED, "file:../secrets/data/token"));
        assert_eq!(sent(world, &gateway.sandbox()), SECRET);
        symlink("two", world.path("secrets/next")).unwrap();
        fs::rename(world.path("secrets/next"), world.path("secrets/data")).unwrap();
        eventually("the new value is sent", || (sent(world, &gateway.sandbox()) == ROTATED).then_some(()));
    });
}
