//! P1 to P6: what needs approval waits for a person, and only a person can let it go.

mod commands;
mod endings;
mod proposals;
mod protocols;
mod requests;
mod spans;
mod webhook;

use serde_json::{Value, json};
use tollkeep_conformance::{Admin, Reply, SHARED, Sandbox, eventually};

/// `/pay` needs approval, beside a wider rule that does not.
const PAY: &str = "allow: [{id: wide, host: [api.example.com, h2.example.com], secret: github}, \
    {id: pay, host: [api.example.com, h2.example.com], path: /pay/**, approval: required}]";
/// The tenants' tokens, and their SHA-256.
const RED: [&str; 2] = ["red-Canary7Qm-0123456789", "0d674641096227510323f8d4e3ef1d1c4e9bd43e33ec33ca1486ced01f79bc7f"];
const BLUE: [&str; 2] =
    ["blue-Canary7Qm-012345678", "cad0f088342b3a0d45a20040d98a1425433b10b210ab2efef07da83a03224ea1"];

/// The section of a configuration for the tenants `red` and `blue`.
fn tenants() -> String {
    let tenant = |[_, hash]: [&str; 2]| format!("{{token_sha256: {hash}, attach: {{proxy: '{SHARED}'}}}}");
    format!("tenants: {{red: {}, blue: {}}}", tenant(RED), tenant(BLUE))
}

pub(crate) trait Approver {
    /// Waits until exactly `N` are pending, and yields each in full.
    fn pending<const N: usize>(&self) -> [Value; N];
    /// `verb` is `approve` or `deny`.
    fn decide(&self, approval: &Value, verb: &str, body: Value) -> Reply;
    fn state_of(&self, approval: &Value) -> String;
    fn sandbox(&self, name: &str, grant: &str) -> Sandbox;

    /// Decides on the one that is pending, and yields it as it was shown.
    #[track_caller]
    fn settle(&self, verb: &str) -> Value {
        let [approval] = self.pending();
        self.decide(&approval, verb, json!({"digest": approval["digest"]})).is(200);
        approval
    }
}

impl Approver for Admin {
    #[track_caller]
    fn pending<const N: usize>(&self) -> [Value; N] {
        let listed = || <[Value; N]>::try_from(self.get("/v1/approvals")["approvals"].as_array()?.clone()).ok();
        eventually(&format!("{N} pending approvals"), listed).map(|it| self.get(&format!("/v1/approvals/{}", id(&it))))
    }

    fn decide(&self, approval: &Value, verb: &str, body: Value) -> Reply {
        self.call(&format!("POST /v1/approvals/{}/{verb}", id(approval)), body)
    }

    #[track_caller]
    fn state_of(&self, approval: &Value) -> String {
        self.get(&format!("/v1/approvals/{}", id(approval)))["state"].as_str().unwrap().into()
    }

    #[track_caller]
    fn sandbox(&self, name: &str, grant: &str) -> Sandbox {
        let order = json!({"name": name, "grant": grant, "attach": {"proxy": SHARED}});
        self.enter(id(&self.call("POST /v1/sandboxes", order).is(201)))
    }
}

#[track_caller]
fn assert_too_many(reply: &Reply) {
    assert_eq!((reply.status, reply.denial()), (429, Some("limit_reached")));
}

fn id(of: &Value) -> &str {
    of["id"].as_str().unwrap()
}
