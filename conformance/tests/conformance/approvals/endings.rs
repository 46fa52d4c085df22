//! P5: each way in which a wait ends without a decision.

use serde_json::json;
use tollkeep_conformance::{Part, Version, eventually, grant, isolated, request};

use super::{Approver, PAY};

#[test]
fn p5_a_timeout_denies() {
    isolated(|world| {
        let (gateway, admin) = (world.serve(grant(PAY).more("approvals: {timeout: 50ms}")), world.admin());
        gateway.sandbox().send("POST api.example.com/pay/x").denied("approval_timeout");
        let late = &admin.get("/v1/approvals?state=all")["approvals"][0];
        assert!(admin.decide(late, "approve", json!({"for": "1h"})).refused("409 wrong_state").contains("timed out"));
        gateway.sandbox().send("POST api.example.com/pay/x").denied("approval_timeout");
        gateway.audit.find(&[("unmapped.change", "approval_timed_out"), ("unmapped.by", "gateway")]);
        gateway.audit.find(&[("status_code", "approval_timeout"), ("firewall_rule.name", "pay")]);
        world.assert_nothing_left();
    });
}

#[test]
fn p5_a_client_that_hangs_up_takes_its_request_back() {
    isolated(|world| {
        let (gateway, admin) = (world.serve(PAY), world.admin());
        for version in Version::ALL {
            let mut call = gateway.sandbox().speaking(version).start(request("POST api.example.com/pay/x").body("a"));
            let [held] = admin.pending();
            call.abort();
            eventually("the withdrawal", || (admin.state_of(&held) == "withdrawn").then_some(()));
            admin.decide(&held, "approve", json!({})).refused("409 wrong_state");
        }
        gateway.audit.find(&[("unmapped.change", "approval_abandoned")]);
        world.assert_nothing_left();
    });
}

#[test]
fn p5_a_new_grant_a_pause_a_revocation_or_a_stop_ends_the_wait() {
    let held = "allow: [{host: a.example.com, approval: required}]";
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(grant("").sandboxes("")), world.admin());
        for (name, line, body) in [
            ("updated", "PATCH /v1/sandboxes/updated", json!({"grant": "allow: []"})),
            ("paused", "POST /v1/sandboxes/paused/pause", json!({})),
            ("revoked", "DELETE /v1/sandboxes/revoked", json!({})),
        ] {
            for version in Version::ALL {
                let call = admin.sandbox(name, held).speaking(version).start("GET a.example.com/");
                let [approval] = admin.pending();
                assert!(admin.call(line, &body).status < 300);
                let reply = call.reply();
                assert!(reply.denial().is_some() || name != "updated" && reply.status == 0, "{reply:?}");
                admin.pending::<0>();
                assert!(matches!(admin.decide(&approval, "approve", json!({})).status, 404 | 409));
                admin.call(&format!("DELETE /v1/sandboxes/{name}"), "");
            }
        }
        let call = admin.sandbox("last", held).start("GET a.example.com/");
        let [approval] = admin.pending();
        admin.call("PATCH /v1/sandboxes/last", json!({"task": "renamed"})).is(200);
        assert_eq!(admin.state_of(&approval), "pending");
        gateway.stop();
        call.reply().denied("approval_timeout");
        assert_eq!(gateway.audit.matching(&[("unmapped.change", "approval_abandoned")]).len(), 7);
        world.assert_nothing_left();
    });
}

#[test]
fn i4_a_reload_that_changes_the_network_or_a_secret_ends_the_wait() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(PAY), world.admin());
        let other = "github: {from: 'file:../secrets/other', env: GH_TOKEN, hosts: [api.example.com, h2.example.com]}";
        world.write("secrets/other", "another-Canary7Qm-0123456789");
        for changed in [grant(PAY).network("credential_headers: [x-badge]"), grant(PAY).secrets(other)] {
            assert!(gateway.reload(PAY));
            let call = gateway.sandbox().start(request("POST api.example.com/pay/x").with_token());
            let [held] = admin.pending();
            assert!(gateway.reload(grant(PAY).more("approvals: {pending: 8}")));
            assert_eq!(admin.state_of(&held), "pending");
            assert!(gateway.reload(changed));
            call.reply().denied("grant_changed");
            admin.decide(&held, "approve", json!({})).refused("409 wrong_state");
        }
        world.assert_nothing_left();
    });
}

#[test]
fn p5_a_grant_that_starts_to_ask_cuts_what_nobody_approved() {
    let keys = |more: &str| PAY.replace("/pay/**", &format!("[/pay/**, {more}]"));
    isolated(|world| {
        for path in ["/pay/x", "/free"] {
            world.upstream.on(path, |exchange| {
                exchange.head(200, &[]);
                while exchange.write("tick") {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
            });
        }
        let (mut gateway, admin) = (world.serve(PAY), world.admin());
        let [mut approved, mut free] =
            ["pay/x", "free"].map(|path| gateway.sandbox().start(format!("GET api.example.com/{path}")));
        admin.settle("approve");
        assert_eq!((approved.head().0, free.head().0), (200, 200));
        assert!(gateway.reload(&*keys("/free")));
        assert_eq!(free.rest().1, None);
        assert!((0..20).all(|_| matches!(approved.part(), Part::Data(_))));
        gateway.audit.find(&[("http_request.url.path", "/free"), ("status_code", "grant_changed")]);
        approved.abort();
    });
}
