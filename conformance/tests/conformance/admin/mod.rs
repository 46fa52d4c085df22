//! Sandboxes that come and go through the admin API.

mod calls;
mod commands;
mod console;
mod crashes;
mod forks;
mod lifecycle;
mod refusals;
mod tenants;

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tollkeep_conformance::{Admin, Call, PATIENCE, Reply, SHARED, Sandbox, Setup, Wire, World, grant};

const A: &str = "allow: [{host: a.example.com}]";
const B: &str = "allow: [{host: b.example.com}]";
const BOTH: &str = "allow: [{host: [a.example.com, b.example.com]}]";
/// Both hosts, and a tunnel to each.
const STREAMS: &str = "allow: [{host: [a.example.com, b.example.com]}, {host: '*.example.com', port: 7, tunnel: tcp}]";

/// A gateway that lists no sandbox. `more` is more sections of its configuration.
fn host(more: &str) -> Setup {
    grant("").sandboxes("").more(more)
}

/// The body of a call for a sandbox on the shared proxy port. The keys of `more` replace those.
fn order(name: &str, grant: &str, more: Value) -> Value {
    let mut body = json!({"name": name, "grant": grant, "attach": {"proxy": SHARED}});
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    body
}

/// The keys for a transparent attachment, which has DNS, on a port that the gateway picks.
fn direct() -> Value {
    json!({"attach": {"transparent": "127.0.0.1:0"}})
}

/// The calls that should succeed.
trait Calls {
    fn create_with(&self, name: &str, grant: &str, more: Value) -> Sandbox;
    fn fork_with(&self, parent: &str, name: &str, grant: &str, more: Value) -> Sandbox;
    fn show(&self, name: &str) -> Value;
    fn patch(&self, name: &str, body: Value) -> Reply;
    /// `pause` or `resume`.
    fn step(&self, name: &str, step: &str) -> Value;
    fn revoke(&self, name: &str);
    /// Those on the first page for `query`.
    fn names(&self, query: &str) -> Vec<String>;

    #[track_caller]
    fn create(&self, name: &str, grant: &str) -> Sandbox {
        self.create_with(name, grant, Value::Null)
    }

    #[track_caller]
    fn fork(&self, parent: &str, name: &str, grant: &str) -> Sandbox {
        self.fork_with(parent, name, grant, Value::Null)
    }

    #[track_caller]
    fn update(&self, name: &str, grant: &str) -> Value {
        self.patch(name, json!({"grant": grant})).is(200)
    }
}

impl Calls for Admin {
    #[track_caller]
    fn create_with(&self, name: &str, grant: &str, more: Value) -> Sandbox {
        self.enter(id(&self.call("POST /v1/sandboxes", order(name, grant, more)).is(201)))
    }

    #[track_caller]
    fn fork_with(&self, parent: &str, name: &str, grant: &str, more: Value) -> Sandbox {
        self.enter(id(&self.call(&format!("POST /v1/sandboxes/{parent}/fork"), order(name, grant, more)).is(201)))
    }

    #[track_caller]
    fn show(&self, name: &str) -> Value {
        self.get(&format!("/v1/sandboxes/{name}"))
    }

    fn patch(&self, name: &str, body: Value) -> Reply {
        self.call(&format!("PATCH /v1/sandboxes/{name}"), body)
    }

    #[track_caller]
    fn step(&self, name: &str, step: &str) -> Value {
        self.call(&format!("POST /v1/sandboxes/{name}/{step}"), "").is(200)
    }

    #[track_caller]
    fn revoke(&self, name: &str) {
        self.call(&format!("DELETE /v1/sandboxes/{name}"), "").is(204);
    }

    #[track_caller]
    fn names(&self, query: &str) -> Vec<String> {
        names(&self.get(&format!("/v1/sandboxes?{query}"))["sandboxes"])
    }
}

fn id(sandbox: &Value) -> &str {
    sandbox["id"].as_str().unwrap()
}

fn names(sandboxes: &Value) -> Vec<String> {
    sandboxes.as_array().unwrap().iter().map(|sandbox| sandbox["name"].as_str().unwrap().into()).collect()
}

/// Fails unless `sandbox` has each key of `wanted`, with that value.
#[track_caller]
fn has(sandbox: &Value, wanted: Value) {
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(sandbox.get(key), Some(value), "{key} in {sandbox:#}");
    }
}

/// Which of `a` and `b` under example.com the sandbox can reach. The upstream must agree.
#[track_caller]
fn reach(world: &World, sandbox: &Sandbox) -> String {
    let is_reached = |label: &&str| {
        let before = world.upstream.requests().len();
        let reply = sandbox.send(format!("GET {label}.example.com/"));
        assert!(reply.status == 200 || reply.denial().is_some(), "{reply:?}");
        assert_eq!(world.upstream.requests().len() - before, usize::from(reply.status == 200));
        reply.status == 200
    };
    ["a", "b"].into_iter().filter(is_reached).collect()
}

/// Whether a connection with the sandbox's proxy password is let in.
fn is_let_in(sandbox: &Sandbox) -> bool {
    let (login, address) = sandbox.env["HTTPS_PROXY"].rsplit_once('@').unwrap();
    let Ok(socket) = std::net::TcpStream::connect(address) else { return false };
    Wire::client(socket).socks5_login(login.rsplit_once(':').unwrap().1)
}

/// Has the upstream answer `/stream` with a reply that outlasts the test, and echo on port 7.
fn serve_streams(world: &World) {
    world.upstream.on("/stream", |exchange| {
        exchange.head(200, &["content-type: text/event-stream"]);
        let began = Instant::now();
        while began.elapsed() < 2 * PATIENCE && exchange.write("data: tick\n\n") {
            thread::sleep(Duration::from_millis(20));
        }
        exchange.finish(&[]);
    });
    world.upstream.on_port(7, |wire| {
        while let Some(byte) = wire.read(1) {
            wire.send(byte);
        }
    });
}

/// A reply that is under way, and an open tunnel. It needs [`serve_streams`] and [`STREAMS`].
struct Flows(Call, Wire);

impl Flows {
    #[track_caller]
    fn open(sandbox: &Sandbox, host: &str) -> Self {
        let mut flows = Self(sandbox.start(format!("GET {host}/stream")), sandbox.dial(host, 7));
        assert_eq!(flows.0.head().0, 200);
        flows.assert_alive();
        flows
    }

    /// More ticks than can have been on their way before.
    #[track_caller]
    fn assert_alive(&mut self) {
        self.0.read(5 * "data: tick\n\n".len());
        self.1.send("x");
        assert_eq!(self.1.read(1).as_deref(), Some(&b"x"[..]));
    }

    #[track_caller]
    fn assert_cut(mut self) {
        assert_eq!(self.1.read_to_end(), b"");
        assert_eq!(self.0.rest().1, None, "a reply that is cut must not end cleanly");
    }
}
