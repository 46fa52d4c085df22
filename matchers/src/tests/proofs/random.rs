//! Random pairs of grants, held against the real decision on random requests.
//!
//! Two grants drawn apart nearly always differ at once. So most boundaries are the candidate with a few changes.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{super::head, spelt};
use crate::{
    Arrival, Body, Endpoint, Facts, Grant, Handling, Permit, Prover, Question, Request, Scheme, Tunnel, Verdict,
    prove::idle_rules,
};

const REQUESTS: usize = 800;

type Options = &'static [&'static str];

/// What rules of one kind are made of: for each key, its values. An empty one leaves the key out.
struct Kind {
    keys: &'static [Options],
    /// For its protocol's key.
    selector: Option<(&'static str, &'static [Options])>,
    request: fn(&mut Rng) -> String,
}

#[rustfmt::skip]
mod parts {
    use super::Options;

    pub(super) const HOSTS: Options = &["host: api.test", "host: api.test", "host: api.test", "host: [api.test, a.b.test]", "host: '*.b.test'", "host: '**.b.test'"];
    pub(super) const ONE_HOST: Options = &["host: api.test"];
    pub(super) const ORIGINS: Options = &["", "", "", "", "port: [443, 8443]", "scheme: [http, https]", "scheme: http"];
    pub(super) const METHODS: Options = &["", "", "methods: GET", "methods: POST", "methods: [GET, POST]", "methods: [HEAD, PUT, DELETE]"];
    pub(super) const SOME_METHODS: Options = &["", "", "", "", "methods: POST", "methods: [GET, POST]", "methods: [PUT, DELETE]"];
    pub(super) const PATHS: Options = &["", "path: /a", "path: /a/**", "path: /a/*", "path: /a/b", "path: /a/*/c", "path: /**/c", "path: /*/b/**", "path: [/a, /b/*.txt]", "path: /A/b*", "path: /a/*.txt", "path: /a/b%2Fc", "path: /oauth/token", "path: /a/"];
    pub(super) const MOUNTS: Options = &["path: /a", "path: /a", "path: /a", "path: /a/**", "", "path: /a/b"];
    pub(super) const QUERIES: Options = &["", "", "query: {q: a}", "query: {q: [a, b]}", "query: {q: 'a*'}", "query: {q: {optional: a}}", "query: {q: {absent: true}}", "query: {q: {min: 1, max: 5}}", "query: {q: {max: 2.5}, r: true}", "query: {q: 'a b'}", "query: {q: {path: /a/**}}", "query: {q: {regex: '[ab]+'}}"];
    pub(super) const HEADERS: Options = &["", "", "", "headers: {x-a: a}", "headers: {x-a: [a, b]}", "headers: {x-a: '*b'}", "headers: {x-a: {optional: '*'}}", "headers: {x-a: {absent: true}}", "headers: {x-a: 'a,b'}", "headers: {x-a: {min: 2}}"];
    pub(super) const EXTRAS: Options = &["", "", "", "", "secret: s", "secret: s", "secret: [s, t]", "ranges: allow", "foreign_credentials: allow", "approval: required", "secret: s, capture: true"];
    pub(super) const SOCKETS: Options = &["", "", "", "websocket: true"];
    pub(super) const VALUES: Options = &["", "", "{$.k: a}", "{$.k: [a, b]}", "{$.k: 'a*'}", "{$.k: {optional: a}}", "{$.k: {if_found: a}}", "{$.k: {max: 5}}", "{$.k: {min: 2, max: 3}}", "{$.k: true}", "{$.k: a, $.n: {min: -1}}", "{'$.l[*]': [a, b]}", "{'$.l[*]': a}", "{$.o.k: a}", "{$..k: a}", "{$.k: {path: /a/**}}", "{$.k: {absent: true}}", "{$.k: {regex: 'a|b.*'}}"];
    pub(super) const NAMES: Options = &["get", "[get, put]", "'g*'", "'*'", "'*t'", "Get", "del", "{regex: '[gp].t'}"];
}
use parts::*;

/// `KEY=` before a list of values makes each one that key's.
const KINDS: [Kind; 10] = [
    Kind { keys: &[HOSTS, ORIGINS, METHODS, PATHS, EXTRAS, SOCKETS], selector: None, request: plain },
    Kind { keys: &[ONE_HOST, SOME_METHODS, MOUNTS, QUERIES, HEADERS, EXTRAS], selector: None, request: plain },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, MOUNTS, &["body="], VALUES, EXTRAS, SOCKETS],
        selector: None,
        request: plain,
    },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, MOUNTS, EXTRAS, SOCKETS],
        selector: Some(("jsonrpc", &[&["method="], NAMES, &["params="], VALUES])),
        request: rpc,
    },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, MOUNTS, EXTRAS],
        selector: Some((
            "mcp",
            &[&[
                "",
                "tool: get",
                "tool: 'g*'",
                "tool: [get, put], args: {$.k: a}",
                "tool: get, args: {$.k: 'a*'}",
                "tool: '*', args: {$.k: {max: 5}}",
                "prompt: get",
                "prompt: '*', args: {$.k: a}",
                "resource: 'file:///a/*'",
                "resource: 'file:///a/b'",
                "resource: 'file:///*', method: resources/read",
                "resource: '*'",
                "method: 'roots/list'",
                "method: '*'",
                "method: 'tasks/*'",
            ]],
        )),
        request: mcp,
    },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, MOUNTS, EXTRAS, SOCKETS],
        selector: Some((
            "graphql",
            &[
                &["", "operation: query", "operation: mutation", "operation: [query, mutation]"],
                &["field="],
                NAMES,
                &["args="],
                VALUES,
                &["", "", "", "", "only: [a, {b: [c]}]", "only: ['*']", "only: [a]", "without: c", "without: 'b*'"],
            ],
        )),
        request: graphql,
    },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, &["", "", "", "", "path: /a/**", "path: /a/b.git/**"], EXTRAS],
        selector: Some((
            "git",
            &[
                &["repo: a/b", "repo: 'a/*'", "repo: '**'", "repo: [a/b, a/c]", "repo: A/b"],
                &["", "fetch: true", "fetch: true"],
                &["", "push: true", "push: refs/heads/a", "push: 'refs/heads/**'", "push: 'refs/*/a*'"],
                &["", "", "", "delete: true", "delete: 'refs/heads/*'", "push_options: 'a*'"],
            ],
        )),
        request: git,
    },
    Kind {
        keys: &[ONE_HOST, SOME_METHODS, &["", "", "", "path: /a/*"], EXTRAS],
        selector: Some(("grpc", &[&["", "service: a", "service: 'a*'", "service: [a, b]"], &["method="], NAMES])),
        request: grpc,
    },
    Kind {
        keys: &[
            &[
                "host: s3.us-east-1.amazonaws.com",
                "host: [b.s3.amazonaws.com, sts.amazonaws.com]",
                "host: '**.amazonaws.com'",
            ],
            SOME_METHODS,
            &["", "secret: s", "secret: s"],
        ],
        selector: Some((
            "aws",
            &[
                &["service: s3", "service: s3", "service: s3", "service: sts", "service: '*'"],
                &["", "", "", "region: us-east-1"],
                &[
                    "",
                    "action: GetObject",
                    "action: [PutObject, ListBucket]",
                    "action: 'Get*'",
                    "action: 'Delete*'",
                    "action: AssumeRole",
                ],
                &["", "", "bucket: b", "bucket: 'b*'"],
                &["", "", "key: 'a/**'", "key: 'a/*'", "key: [a/b, 'c/**']", "key: '**/b'"],
            ],
        )),
        request: aws,
    },
    Kind {
        keys: &[
            &["host: a.b.test", "host: '*.b.test'", "host: 10.0.0.0/8", "host: 10.0.0.0/9", "host: 10.128.0.0/9"],
            &["", "port: 22", "port: [22, 443]"],
            &["tunnel: tcp", "tunnel: tls", ""],
        ],
        selector: None,
        request: |rng| format!("{} {}", pick(rng, &["TCP", "TLS"]), pick(rng, &ENDPOINTS)),
    },
];
const ENDPOINTS: [&str; 6] =
    ["a.b.test:22", "a.b.test:443", "c.b.test:22", "10.0.0.1:22", "10.200.0.1:443", "10.200.0.1:22"];

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    options[rng.usize(..options.len())]
}

/// A rule, as its kind and a number for each choice in it.
#[derive(Clone)]
struct Plan {
    kind: usize,
    denies: bool,
    choices: [usize; 16],
}

impl Plan {
    fn new(rng: &mut Rng, kind: usize) -> Self {
        let kind = if rng.u8(..8) == 0 { rng.usize(..KINDS.len()) } else { kind };
        Self { kind, denies: rng.u8(..4) == 0, choices: std::array::from_fn(|_| rng.usize(..)) }
    }

    fn text(&self) -> String {
        let mut choices = self.choices.iter();
        let mut keys = |lists: &[Options]| {
            let (mut keys, mut key) = (Vec::new(), None);
            for list in lists {
                let value = list[choices.next().unwrap() % list.len()];
                let is_for_allow =
                    ["secret", "ranges", "foreign", "approval", "websocket", "tunnel", "only", "without"];
                match (value.strip_suffix('='), key.take()) {
                    (Some(next), _) => key = Some(next),
                    _ if value.is_empty() || self.denies && is_for_allow.iter().any(|it| value.starts_with(it)) => {}
                    (None, Some(key)) => keys.push(format!("{key}: {value}")),
                    (None, None) => keys.push(value.into()),
                }
            }
            keys.join(", ")
        };
        let kind = &KINDS[self.kind];
        let own = keys(kind.keys);
        let selector = kind.selector.map(|(key, lists)| format!(", {key}: {{{}}}", keys(lists)));
        format!("{{{own}{}}}", selector.unwrap_or_default())
    }
}

fn text_of(plans: &[Plan]) -> String {
    let list = |denies| plans.iter().filter(|it| it.denies == denies).map(Plan::text).collect::<Vec<_>>().join(",\n  ");
    format!("allow: [{}]\ndeny: [{}]\n", list(false), list(true))
}

fn compile(plans: &[Plan]) -> Option<Grant> {
    Grant::parse("grant.yaml", text_of(plans).as_bytes()).ok()
}

/// Changes `plans` until they are valid.
fn vary(rng: &mut Rng, plans: &[Plan], kind: usize, changes: usize) -> (Vec<Plan>, Grant) {
    loop {
        let mut plans = plans.to_vec();
        for _ in 0..changes {
            match (rng.u8(..8), plans.len()) {
                (0..=2, _) | (_, 0) => plans.push(Plan::new(rng, kind)),
                (3, count) => drop(plans.remove(rng.usize(..count))),
                (4, count) => {
                    let mut copy = plans[rng.usize(..count)].clone();
                    (copy.choices[rng.usize(..10)], copy.denies) = (rng.usize(..), rng.u8(..3) == 0);
                    plans.push(copy);
                }
                (_, count) => plans[rng.usize(..count)].choices[rng.usize(..10)] = rng.usize(..),
            }
        }
        if let Some(grant) = compile(&plans).filter(|_| plans.iter().any(|plan| !plan.denies)) {
            return (plans, grant);
        }
    }
}

fn mount(rng: &mut Rng) -> &'static str {
    pick(rng, &["/a", "/a", "/a", "/a", "/a/b", "/b", "/A", "/a/", "/a?k=a", "/a?method=x"])
}

fn document(rng: &mut Rng) -> Value {
    let values = json!([
        "a",
        "a",
        "a",
        "b",
        "ab",
        "/a/b",
        "/A/b",
        "/a/../b",
        2,
        2.5,
        3.5,
        5,
        7,
        -0.5,
        -2,
        true,
        false,
        null,
        {},
        []
    ]);
    let value = |rng: &mut Rng| values[rng.usize(..20)].clone();
    let members = [
        (70, "k", value(rng)),
        (25, "n", value(rng)),
        (25, "l", json!([value(rng), value(rng)].get(..rng.usize(..3)))),
        (25, "o", if rng.bool() { json!({"k": value(rng)}) } else { value(rng) }),
        (4, pick(rng, &["K", "N", "L", "O"]), json!(1)),
    ];
    Value::Object(members.into_iter().filter(|it| rng.u8(..100) < it.0).map(|it| (it.1.into(), it.2)).collect())
}

/// As a POST, or now and then as a WebSocket message.
fn post(rng: &mut Rng, body: &Value, message: &Value) -> String {
    match rng.u8(..8) {
        0 => format!("GET {}\n{UPGRADE}\n\n{message}", mount(rng)),
        1 => format!("{} {}\ncontent-type: application/json\n\n{body}", pick(rng, &["PUT", "GET"]), mount(rng)),
        _ => format!("POST {}\ncontent-type: application/json\n\n{body}", mount(rng)),
    }
}

const UPGRADE: &str = "connection: upgrade\nupgrade: websocket\nsec-websocket-version: 13\nsec-websocket-key: a";

fn plain(rng: &mut Rng) -> String {
    let origins =
        ["https://a.b.test", "https://c.a.b.test", "http://api.test", "https://api.test:8443", "http://a.b.test"];
    let origin = if rng.u8(..4) == 0 { pick(rng, &origins) } else { "" };
    let segments =
        ["a", "a", "b", "b", "c", "A", "x.txt", "", "b%2Fc", "c;x", "c%3F", "b.", "x;.txt", "%20", "b%5Cc", "bx"];
    let path = match rng.u8(..10) {
        0 => "/oauth/token".into(),
        1..=3 => "/a".into(),
        4..=7 => (0..rng.u8(1..4)).fold("/a".to_owned(), |path, _| format!("{path}/{}", pick(rng, &segments))),
        _ => (0..rng.u8(1..4)).map(|_| format!("/{}", pick(rng, &segments))).collect(),
    };
    let pairs = [
        "q=a", "q=a", "q=b", "q=ab", "q=2", "q=5.5", "q=0.5", "Q=a", "q[x]=a", "q=a;b", "q=a+b", "q=/a/b", "q=/A/..",
        "r=true", "q", "k=a",
    ];
    let query = (0..rng.u8(..3)).map(|_| pick(rng, &pairs)).collect::<Vec<_>>().join("&");
    let fields = ["x-a: a", "x-a: a", "x-a: b", "x-a: a,b", "x-a: a, b", "x_a: a", "x-a: 3", "x-a: ab", "x-a: 1.5"];
    let headers: String = (0..rng.u8(..3)).map(|_| format!("\n{}", pick(rng, &fields))).collect();
    let rest = match rng.u8(..10) {
        0 => format!("\n{UPGRADE}"),
        1 => format!("\n{UPGRADE}\n\n{}", document(rng)),
        2 => format!(
            "\ncontent-type: application/x-www-form-urlencoded\n\n{}",
            pick(rng, &["k=a", "k=b&k=a", "k=3", "l[]=a", "o[k]=a"])
        ),
        3 => "\ncontent-type: text/plain\n\na".into(),
        4..=6 => format!("\ncontent-type: application/json\n\n{}", document(rng)),
        _ => String::new(),
    };
    let method = if rest.contains("upgrade") {
        "GET"
    } else {
        pick(rng, &["GET", "GET", "POST", "POST", "HEAD", "PUT", "PATCH"])
    };
    format!("{method} {origin}{path}{}{query}{headers}{rest}", if query.is_empty() { "" } else { "?" })
}

fn name(rng: &mut Rng) -> &'static str {
    pick(rng, &["get", "get", "get", "put", "Get", "go", "del", "x"])
}

fn batch(rng: &mut Rng, call: fn(&mut Rng) -> Value) -> String {
    let body = if rng.u8(..5) == 0 { json!([call(rng), call(rng)]) } else { call(rng) };
    post(rng, &body, &body)
}

fn rpc(rng: &mut Rng) -> String {
    batch(rng, |rng| {
        let params = if rng.u8(..8) == 0 { json!([]) } else { document(rng) };
        json!({"jsonrpc": "2.0", "id": 1, "method": name(rng), "params": params})
    })
}

fn mcp(rng: &mut Rng) -> String {
    match rng.u8(..12) {
        0 => format!("GET {}\naccept: text/event-stream", mount(rng)),
        1 => format!("DELETE {}\nmcp-session-id: a", mount(rng)),
        _ => batch(rng, |rng| {
            let uri = pick(
                rng,
                &[
                    "file:///a/b",
                    "file:///a/b",
                    "file:///a/c",
                    "file:///A/b/",
                    "file:/a/b",
                    "file:///a/%62",
                    "file:///a/../c",
                    "file:///a/b?x",
                    "x",
                ],
            );
            let (method, params) = match rng.u8(..12) {
                0..=3 => ("tools/call", json!({"name": name(rng), "arguments": document(rng)})),
                4 => ("prompts/get", json!({"name": name(rng), "arguments": document(rng)})),
                5 | 6 => (pick(rng, &["resources/read", "resources/subscribe"]), json!({"uri": uri})),
                7 => ("completion/complete", json!({"ref": {"type": "ref/prompt", "name": name(rng)}})),
                8 => ("completion/complete", json!({"ref": {"type": "ref/resource", "uri": uri}})),
                9 => (
                    "subscriptions/listen",
                    json!({"notifications": {pick(rng, &["resourceSubscriptions", "taskIds", "x"]): [uri]}}),
                ),
                10 => return json!({"jsonrpc": "2.0", "id": 1, "result": {pick(rng, &["roots", "x"]): []}}),
                _ => (pick(rng, &["ping", "tasks/get", "tasks/list", "roots/list", "x"]), json!({})),
            };
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        }),
    }
}

fn graphql(rng: &mut Rng) -> String {
    let variables = document(rng);
    let keys: Vec<_> = variables.as_object().unwrap().keys().collect();
    let list = |each: fn(&String) -> String| match keys.iter().copied().map(each).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => none,
        some => format!("({some})"),
    };
    let (declared, arguments) = (list(|key| format!("${key}: T")), list(|key| format!("{key}: ${key}")));
    let under = pick(rng, &["", "{a}", "{a}", "{a b {c}}", "{c}", "{b {a}}", "{__typename}", "{a {a}}"]);
    let (kind, second) =
        (pick(rng, &["query", "mutation", "subscription"]), pick(rng, &["", "", "", "put", "__typename"]));
    let query = format!("{kind} {declared} {{ {}{arguments} {under} {second} }}", name(rng));
    let body = json!({"query": query, "variables": variables});
    post(rng, &body, &json!({"type": "subscribe", "id": "1", "payload": body}))
}

fn git(rng: &mut Rng) -> String {
    let repository =
        pick(rng, &["/a/b.git", "/a/b.git", "/a/b", "/a/c.git", "/A/b", "/a/b.git.git", "/c", "/a/b/c", "/a//b"]);
    let packet = |line: String| format!("{:04x}{line}", line.len() + 4);
    let command = |rng: &mut Rng| {
        let name = pick(
            rng,
            &["refs/heads/a", "refs/heads/a", "refs/heads/A", "refs/heads/a%x", "refs/heads/b/c", "refs/tags/ab"],
        );
        packet(format!("{} {} {name}", "1".repeat(40), pick(rng, &["0", "2", "2"]).repeat(40)))
    };
    let lfs =
        |path: &str, body: &str| format!("POST {repository}/info/lfs/{path}\ncontent-type: application/json\n\n{body}");
    match rng.u8(..12) {
        0..=2 => format!("GET {repository}/info/refs?service=git-{}-pack", pick(rng, &["upload", "receive"])),
        3 => format!("POST {repository}/git-upload-pack\ncontent-type: application/x-git-upload-pack-request\n\n0000"),
        4 => lfs("objects/batch", pick(rng, &[r#"{"operation":"upload"}"#, r#"{"operation":"download"}"#])),
        5 => lfs("locks/1/unlock", pick(rng, &["{}", r#"{"force":true}"#])),
        6 => format!(
            "{} {repository}/{}",
            pick(rng, &["GET", "PUT"]),
            pick(rng, &["HEAD", "info/lfs/locks", "x", "objects/info/packs"])
        ),
        _ => {
            let commands: String = (0..rng.u8(..3)).map(|_| command(rng)).collect();
            let option = if rng.u8(..5) == 0 { packet(pick(rng, &["ab", "b"]).into()) + "0000" } else { String::new() };
            format!(
                "POST {repository}/git-receive-pack\ncontent-type: application/x-git-receive-pack-request\n\n{commands}0000{option}"
            )
        }
    }
}

fn grpc(rng: &mut Rng) -> String {
    let service = pick(rng, &["/a", "/a", "/a", "/ab", "/b", "/A", "/x/a", "/%61", "/a.", ""]);
    let media_type = pick(rng, &["application/grpc", "application/grpc", "application/grpc-web", "application/json"]);
    format!("{} {service}/{}\ncontent-type: {media_type}", pick(rng, &["POST", "POST", "POST", "GET"]), name(rng))
}

fn aws(rng: &mut Rng) -> String {
    if rng.u8(..6) == 0 {
        let action = pick(rng, &["AssumeRole", "GetCallerIdentity", "GetSessionToken", "DeleteObjects"]);
        return format!("{} https://sts.amazonaws.com/?Action={action}", pick(rng, &["GET", "POST"]));
    }
    let buckets = [
        "s3.us-east-1.amazonaws.com/b",
        "s3.us-east-1.amazonaws.com/b",
        "s3.us-east-1.amazonaws.com/bc",
        "b.s3.amazonaws.com",
        "s3.eu-west-1.amazonaws.com/c",
    ];
    let keys = [
        "a/b",
        "a/b",
        "a/b",
        "a/c/b",
        "c/d",
        "a//b",
        "a/./b",
        "a/c/../b",
        "b",
        "a/",
        "?list-type=2&prefix=a/",
        "?prefix=a",
        "?location",
        "?delete",
        "?acl",
        "a/b?versionId=1",
        "a/b?uploads",
        "?session",
        "",
    ];
    let signed = "\nauthorization: AWS4-HMAC-SHA256 Credential=a/20250101/us-east-1/s3/aws4_request";
    let header = pick(
        rng,
        &[
            "",
            "",
            "",
            signed,
            signed,
            "\nx-amz-copy-source: /b/a/b",
            "\nx-amz-copy-source: /c/c/d",
            "\nx-amz-acl: public-read",
        ],
    );
    let method = pick(rng, &["GET", "GET", "PUT", "PUT", "DELETE", "POST", "HEAD"]);
    format!("{method} https://{}/{}{header}", pick(rng, &buckets), pick(rng, &keys))
}

/// What the gateway would permit. As a bound, a tunnel lets inspected requests through.
fn permit(grant: &Grant, text: &str, is_bound: bool) -> Option<Permit> {
    if let Some((kind @ ("TCP" | "TLS"), to)) = text.split_once(' ') {
        let to = Endpoint::parse(to, None).unwrap();
        let fits = kind == "TLS" || grant.handling(&to) == Handling::Tunnel(Tunnel::Tcp);
        return grant.decide_tunnel(&to, Duration::ZERO).ok().filter(|_| fits);
    }
    let (text, body) = text.split_once("\n\n").map_or((text, None), |(head, body)| (head, Some(body.as_bytes())));
    let (mut head, scheme) = head(text);
    let request = Request::canonicalise(&mut head, Arrival { scheme, host: None, port: None }).ok()?;
    if let Handling::Tunnel(kind) = grant.handling(request.endpoint()) {
        let passes = is_bound && (kind == Tunnel::Tcp || scheme == Scheme::Https);
        return grant.decide_tunnel(request.endpoint(), Duration::ZERO).ok().filter(|_| passes);
    }
    let mut facts = Facts::default();
    facts.insert(Question::RepositoryOfNode("a".into()), Some("a/b".into()));
    let allowed = |verdict| if let Verdict::Allowed(permit) = verdict { Some(permit) } else { None };
    let (message, body) = if request.is_websocket() { (body, None) } else { (None, body) };
    let permit =
        allowed(grant.decide(&request, Body::Whole(body.unwrap_or_default()), &facts, Duration::ZERO).verdict)?;
    message.map_or(Some(permit), |it| {
        allowed(grant.decide_message(&request, Body::Whole(it), &facts, Duration::ZERO).verdict)
    })
}

/// Whether the candidate allows `request`, and if so whether the boundary takes anything away from it.
fn goes_beyond(candidate: &Grant, boundary: &Grant, request: &str) -> Option<bool> {
    let own = permit(candidate, request, false)?;
    let Some(bound) = permit(boundary, request, true) else { return Some(true) };
    let Ok(joint) = own.clone().within(&bound) else { return Some(true) };
    let powers = |permit: &Permit| {
        let secrets: Vec<_> =
            permit.secrets().filter(|_| permit.unnamed_issuer().is_none()).map(String::from).collect();
        let is_signed = !secrets.is_empty() && permit.aws().is_some();
        (secrets, is_signed, permit.allows_ranges(), permit.allows_foreign_credentials())
    };
    let needs_approval = |permit: &Permit| permit.tally().holds().next().is_some();
    let is_exposed = bound.capture().is_some() && own.capture().is_none();
    Some(powers(&own) != powers(&joint) || is_exposed || needs_approval(&bound) && !needs_approval(&own))
}

fn requests(rng: &mut Rng, plans: &[Plan]) -> Vec<String> {
    let mut draw = |number: usize| {
        let kind = if number.is_multiple_of(8) { 0 } else { plans[rng.usize(..plans.len())].kind };
        (KINDS[kind].request)(rng)
    };
    (0..REQUESTS).map(&mut draw).collect()
}

/// `TOLLKEEP_PAIRS` asks for a longer run.
fn rounds() -> u64 {
    std::env::var("TOLLKEEP_PAIRS").map_or(200, |count| count.parse().unwrap())
}

#[test]
fn no_request_refutes_a_proof_and_every_example_is_real() {
    let (mut proved, mut refuted, mut allowed, mut without_regex, mut undecided) = (0, 0, 0, 0, Vec::new());
    for seed in 0..rounds() {
        let (rng, kind) = (&mut Rng::with_seed(seed), seed as usize % KINDS.len());
        let (rules, changes) = (rng.usize(1..5), rng.usize(1..4));
        let (own, candidate) = vary(rng, &[], kind, rules);
        let (bound, boundary) = vary(rng, if seed % 7 == 0 { &[] } else { &own }, kind, changes);
        let pair = format!("seed {seed}\n{}within\n{}", text_of(&own), text_of(&bound));
        let proof = Prover::THOROUGH.steps(200_000_000).examples(2).prove(&candidate, &boundary);
        for excess in &proof.excesses {
            assert_eq!(goes_beyond(&candidate, &boundary, &spelt(&excess.example)), Some(true), "{excess:?}\n{pair}");
        }
        if proof.is_within() {
            proved += 1;
            for request in requests(rng, &[own, bound].concat()) {
                let outcome = goes_beyond(&candidate, &boundary, &request);
                assert_ne!(outcome, Some(true), "{request}\n{pair}");
                allowed += usize::from(outcome.is_some());
            }
        }
        refuted += usize::from(!proof.excesses.is_empty());
        if !pair.contains("regex") {
            without_regex += 1;
            undecided
                .extend(proof.doubts.first().filter(|_| proof.excesses.is_empty()).map(|it| format!("{it:?}\n{pair}")));
        }
    }
    println!("{}", undecided.join("\n"));
    println!(
        "{proved} proved, on {allowed} allowed requests; {refuted} refuted; {} of {without_regex} undecided",
        undecided.len()
    );
    assert!(100 * undecided.len() < without_regex);
    assert!(proved > refuted / 4 && refuted > proved / 4 && allowed > 20 * proved);
}

#[test]
fn removing_the_idle_rules_changes_no_decision() {
    let mut removed = 0;
    for seed in 0..rounds() / 2 {
        let (rng, kind) = (&mut Rng::with_seed(seed), seed as usize % KINDS.len());
        let (mut plans, whole) = vary(rng, &[], kind, 5);
        let (text, requests) = (text_of(&plans), requests(rng, &plans));
        let idle = idle_rules(&whole, whole.rules(), Default::default());
        let is_reported = |name: &str, is_dead| {
            idle.iter()
                .any(|(rule, how)| rule.name.as_str() == name && (*how == crate::prove::Idleness::Dead) == is_dead)
        };
        // Removing a dead rule may lift its claim, so that is left to its author.
        if idle.iter().any(|(rule, _)| is_reported(rule.name.as_str(), true)) {
            continue;
        }
        let mut counts = [0, 0];
        plans.retain(|plan| {
            let count = &mut counts[usize::from(plan.denies)];
            *count += 1;
            !is_reported(&format!("{}[{}]", if plan.denies { "deny" } else { "allow" }, *count - 1), false)
        });
        removed += idle.len();
        let rest = compile(&plans).unwrap();
        for request in requests.iter().filter(|_| !idle.is_empty()) {
            for (one, other) in [(&whole, &rest), (&rest, &whole)] {
                assert_ne!(
                    goes_beyond(one, other, request),
                    Some(true),
                    "{request}\nseed {seed}\n{text}{}",
                    text_of(&plans)
                );
            }
        }
    }
    assert!(removed > 20, "{removed}");
}
