//! P6: a sandbox may ask for a rule, and gets it only from a person, within its bounds.

use serde_json::{Value, json};
use tollkeep_conformance::{Reply, Sandbox, Way, eventually, grant, isolated, request};

use super::{Approver, BLUE, RED, assert_too_many, id, tenants};

const A: &str = "ttl: 1h\nallow: [{host: a.example.com}]\ndeny: [{path: /docs/secret}]";
const URL: &str = "http://tollkeep.internal/proposals";

fn propose(sandbox: &Sandbox, rule: impl Into<Value>) -> Reply {
    let proposal = json!({"rule": rule.into(), "reason": "to read\x1b[2J"});
    sandbox.send(request(&format!("POST {URL}")).body(&proposal.to_string()))
}

#[test]
fn p6_an_accepted_rule_joins_the_grant_and_outlasts_a_restart() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(grant("").sandboxes("")), world.admin());
        let (sandbox, other) = (admin.sandbox("job", A), admin.sandbox("other", A));
        let before = admin.get("/v1/sandboxes/job");
        assert!(sandbox.send("GET http://tollkeep.internal/").text().contains(URL));
        assert!(sandbox.send(format!("GET {URL}")).ok().text().contains("POST it here"));

        let receipt = propose(&sandbox, "b.example.com/docs/**").is(202);
        assert_eq!(propose(&sandbox, "b.example.com/docs/**").is(202)["id"], receipt["id"]);
        let [shown] = admin.pending();
        let examples = shown["proposal"]["examples"].as_array().unwrap();
        assert!(examples.contains(&json!("DELETE https://b.example.com/docs/any/path")), "{shown:#}");
        assert!(shown["proposal"]["adds"].as_str().unwrap().contains("b.example.com"));
        assert_eq!(shown["proposal"]["reason"], "to read\\x1b[2J");
        sandbox.send("GET b.example.com/docs/x").denied("no_rule");

        let own = format!("{URL}/{}", id(&receipt));
        other.send(format!("GET {own}")).denied("no_rule");
        for url in [format!("{own}/approve"), format!("http://tollkeep.internal/v1/approvals/{}/approve", id(&receipt))]
        {
            sandbox.send(format!("POST {url}")).denied("no_rule");
        }
        let waiting = sandbox.start(format!("GET {own}?wait"));
        admin.decide(&shown, "approve", json!({"for": "1h"})).refused("400 invalid for");
        admin.settle("approve");
        assert_eq!(waiting.reply().json()["state"], "approved");
        let check = |sandbox: &Sandbox| {
            sandbox.send("GET b.example.com/docs/x").ok();
            sandbox.send("GET b.example.com/other").denied("no_rule");
            sandbox.send("GET b.example.com/docs/secret").denied("denied_by_rule");
        };
        check(&sandbox);
        other.send("GET b.example.com/docs/x").denied("no_rule");
        let after = admin.get("/v1/sandboxes/job");
        assert_eq!(
            (&after["expires"], &after["revision"], &after["added"][0]["id"]),
            (&before["expires"], &json!(2), &receipt["id"])
        );
        gateway.stop();
        for change in ["proposal_made", "proposal_accepted"] {
            gateway.audit.find(&[("unmapped.change", change), ("entity.uid", id(&receipt))]);
        }
        gateway.audit.find(&[("firewall_rule.name", id(&receipt)), ("status_id", "1")]);

        let _gateway = world.serve(grant("").sandboxes(""));
        check(&sandbox);
        assert_eq!(admin.call("PATCH /v1/sandboxes/job", json!({"grant": A})).is(200)["added"], json!([]));
        sandbox.send("GET b.example.com/docs/x").denied("no_rule");
    });
}

#[test]
fn p6_a_fixed_sandbox_keeps_its_rule_until_the_configuration_is_read_again() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(A), world.admin());
        let sandbox = gateway.sandbox();
        let receipt = propose(&sandbox, "b.example.com").is(202);
        admin.decide(&receipt, "deny", json!({"reason": "too wide"})).is(200);
        let answer = sandbox.send(format!("GET {URL}/{}?wait", id(&receipt))).json();
        assert_eq!((&answer["state"], &answer["reason"]), (&json!("denied"), &json!("too wide")));
        sandbox.send("GET b.example.com/").denied("no_rule");

        propose(&sandbox, json!({"host": "b.example.com", "methods": "GET"})).is(202);
        admin.settle("approve");
        sandbox.send("GET b.example.com/").ok();
        assert!(gateway.hang_up());
        sandbox.send("GET b.example.com/").denied("no_rule");

        let stale = propose(&sandbox, "c.example.com").is(202);
        assert!(gateway.reload("allow: []"));
        admin.decide(&stale, "approve", json!({})).refused("409 wrong_state");
        eventually("the withdrawal", || (admin.state_of(&stale) == "withdrawn").then_some(()));
        sandbox.send("GET c.example.com/").denied("no_rule");
    });
}

#[test]
fn p6_no_proposal_passes_the_ceiling() {
    isolated(|world| {
        world.write("etc/all.yaml", "allow: [{host: a.example.com}, {host: b.example.com, methods: GET}]");
        let _gateway = world.serve(grant("").sandboxes("").more(&format!("ceiling: all.yaml\n{}", tenants())));
        let [red, blue] = [RED, BLUE].map(|[token, _]| world.admin().with_token(token));
        let sandbox = red.sandbox("job", "allow: [{host: a.example.com}]");
        for beyond in ["c.example.com", "POST b.example.com", "tcp://b.example.com:22"] {
            assert!(propose(&sandbox, beyond).denied("invalid_proposal").text().contains("ceiling"));
        }
        let receipt = propose(&sandbox, "b.example.com").is(202);
        blue.decide(&receipt, "approve", json!({})).refused("404 not_found id");
        let shown = &red.settle("approve")["proposal"];
        assert_eq!(shown["examples"], json!(["GET https://b.example.com/any/path"]));
        assert!(shown["warnings"][0].as_str().unwrap().contains("ceiling"), "{shown:#}");
        sandbox.send("POST b.example.com/").denied("no_rule");
        world.assert_nothing_left();
        sandbox.send("GET b.example.com/").ok();
    });
}

#[test]
fn p6_a_body_that_the_ceiling_refuses_is_a_warning_and_no_example() {
    isolated(|world| {
        world.write("etc/all.yaml", "allow: [{host: a.example.com}, {host: b.example.com, body: {$.k: a}}]");
        let _gateway = world.serve(grant("").sandboxes("").more("ceiling: all.yaml"));
        let admin = world.admin();
        let sandbox = admin.sandbox("job", "allow: [{host: a.example.com}]");
        propose(&sandbox, json!({"host": "b.example.com", "methods": "POST", "body": {"$.k": "b"}})).is(202);
        let shown = &admin.settle("deny")["proposal"];
        assert!(!shown["examples"].to_string().contains("--body"), "{shown:#}");
        assert!(["ceiling", "--body"].iter().all(|word| shown["warnings"].to_string().contains(word)), "{shown:#}");
    });
}

#[test]
fn p6_a_proposal_with_no_example_says_so() {
    isolated(|world| {
        let (gateway, admin) = (world.serve(A), world.admin());
        propose(&gateway.sandbox(), "GET a.example.com/docs/a").is(202);
        let shown = &admin.settle("deny")["proposal"];
        assert_eq!(shown["examples"], json!([]));
        assert!(shown["warnings"].to_string().contains("No request was found"), "{shown:#}");
    });
}

#[test]
fn p6_bad_and_surplus_proposals_are_put_to_nobody() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(grant(A).more("approvals: {proposals: 1}")), world.admin());
        let sandbox = gateway.sandbox();
        for (rule, cause) in [
            (json!({"host": "api.example.com", "secret": "github"}), "does not use this secret"),
            (json!({"hots": "unlogged.example.com"}), "did you mean `host`"),
            (json!("x".repeat(17_000)), "16 KiB"),
        ] {
            let reply = propose(&sandbox, rule).denied("invalid_proposal");
            assert!(reply.text().contains(cause), "{reply:?}");
        }
        sandbox.send(format!("POST {URL}")).denied("invalid_proposal");
        admin.pending::<0>();
        propose(&sandbox, "b.example.com").is(202);
        assert_too_many(&propose(&sandbox, "c.example.com"));
        propose(&gateway.via(Way::Transparent), "c.example.com").is(202);
        admin.pending::<2>();

        assert!(gateway.reload(grant(A).more("approvals: {proposals: 0}")));
        assert!(propose(&sandbox, "d.example.com").denied("invalid_proposal").text().contains("takes no proposals"));
        gateway.stop();
        assert_eq!(gateway.audit.matching(&[("unmapped.change", "proposal_rejected")]).len(), 2);
        assert!(!gateway.audit.text().contains("unlogged"));
    });
}
