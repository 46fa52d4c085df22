//! What an MCP client may send.

use serde_json::{Value, json};

use super::*;

const STREAM: &str = "GET /mcp\naccept: text/event-stream";
const END: &str = "DELETE /mcp\nmcp-session-id: 1";

fn post(headers: &str, body: impl std::fmt::Display) -> String {
    format!("POST /mcp\ncontent-type: application/json{headers}\n\n{body}")
}

fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

fn call(method: &str, params: Value) -> String {
    post("", message(method, params))
}

fn bare(method: &str) -> String {
    call(method, json!({}))
}

fn tool(name: &str, arguments: Value) -> String {
    call("tools/call", json!({"name": name, "arguments": arguments}))
}

fn read(uri: &str) -> String {
    call("resources/read", json!({"uri": uri}))
}

fn answer(result: Value) -> String {
    post("", json!({"jsonrpc": "2.0", "id": 0, "result": result}))
}

fn texts(requests: &[String]) -> Vec<&str> {
    requests.iter().map(String::as_str).collect()
}

#[track_caller]
fn allowing(selector: &str, matched: &[String], unmatched: &[String]) {
    allows(&format!("path: /mcp, mcp: {selector}"), &texts(matched), &texts(unmatched));
}

#[track_caller]
fn denying(selector: &str, matched: &[String], unmatched: &[String]) {
    denies(&format!("path: /mcp, mcp: {selector}"), &texts(matched), &texts(unmatched));
}

fn upkeep() -> Vec<String> {
    let methods = "initialize server/discover ping notifications/initialized notifications/cancelled logging/setLevel \
                   tools/list prompts/list resources/list resources/templates/list";
    let listen = call("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    methods.split(' ').map(bare).chain([STREAM.into(), END.into(), answer(json!({})), listen]).collect()
}

#[test]
fn any_selector_keeps_a_session_and_only_a_method_denies_its_parts() {
    let others = ["GET /mcp", "DELETE /mcp", "PUT /mcp\naccept: text/event-stream"].map(String::from);
    for selector in ["{}", "{tool: a, args: {$.b: c}}", "{resource: 'x://y'}", "{prompt: p}", "{method: acme/x}"] {
        allowing(selector, &upkeep(), &others);
    }
    for selector in ["{}", "{tool: '*'}", "{resource: '*'}"] {
        denying(selector, &[], &upkeep());
    }
    denying("{method: '*/list'}", &[bare("tools/list")], &[bare("ping"), STREAM.into()]);
}

#[test]
fn tools_are_judged_by_name_and_arguments() {
    let good = json!({"repo": "acme/app"});
    allowing(
        "{tool: create_issue, args: {$.repo: acme/app}}",
        &[tool("create_issue", good.clone())],
        &[
            tool("Create_Issue", good.clone()),
            tool("create_issue", json!({"repo": "acme/other"})),
            tool("create_issue", json!({"repo": ["acme/app"]})),
            tool("create_issue", json!(null)),
            call("prompts/get", json!({"name": "create_issue", "arguments": good})),
            post("", json!([message("ping", json!({})), message("tools/call", json!({"name": "other"}))])),
            post("", json!({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "other"}})),
        ],
    );
    denying(
        "{tool: 'delete_*', args: {$.force: true}}",
        &[tool("DELETE_repo", json!({"force": true})), tool("delete_repo", json!({"force": "yes"}))],
        &[tool("delete_repo", json!({"force": false})), tool("get", json!({"force": true}))],
    );
}

#[test]
fn unclear_messages_are_refused() {
    let unclear = [
        bare("tools/call"),
        bare("Tools/Call"),
        bare("completion/complete"),
        tool(" a", json!({})),
        tool("a", json!("{\"b\": 1}")),
        call("tools/call", json!(["a"])),
        call("tools/call", json!({"name": "a", "Name": "b"})),
        call("tools/call", json!({"name": "a", "ARGUMENTS": {}})),
        call("resources/read", json!({"uri": ["x://y"]})),
        call("subscriptions/listen", json!({"notifications": {"resource_subscriptions": ["x://y"]}})),
        bare("ping").replace("POST", "DELETE"),
    ];
    let cases: Vec<_> = unclear.iter().map(|request| (request.as_str(), AMBIGUOUS)).collect();
    expect("allow: [{host: api.test, mcp: {method: '*'}}]", &cases);
    let long = read(&"a".repeat(65 * 1024));
    expect("allow: [{host: api.test, mcp: {}}]", &[(&long, "request_too_large")]);
}

#[test]
fn other_methods_must_be_named_and_favours_spelt_out() {
    let retry = call("tools/call", json!({"name": "a", "inputResponses": {"k": {"action": "accept"}}}));
    let favours = [answer(json!({"roots": []})), answer(json!({"role": "assistant"})), retry];
    let extension = call("subscriptions/listen", json!({"notifications": {"acme": true}}));
    let named = [bare("acme/x"), bare("tasks/list"), extension];
    allowing("{}", &[tool("a", json!({})), read("file:///../a"), bare("tasks/get")], &named);
    allowing("{method: '*'}", &named, &favours);
    allowing("[{}, {method: ['roots/*', {regex: '.*'}]}]", &[], &favours);
    allowing("[{}, {method: [roots/list, sampling/createMessage, {equals: elicitation/create}]}]", &favours, &[]);
    allowing("{method: tools/call}", &[tool("a", json!({})), bare("tasks/result")], &[read("x://y")]);
    allowing("{prompt: a}", &[], &[bare("tasks/get")]);
}

#[test]
fn a_uri_cannot_leave_its_pattern() {
    let inside = ["a.md", "sub/a%20b.md", "a..b.md", "100%.md", "a.md?x=b.md"];
    let outside = [
        "../a.md",
        "%2e%2E/a.md",
        "..%2fa.md",
        "%252e%252e/a.md",
        "..\\a.md",
        ".\t./a.md",
        "..;/a.md",
        "/etc/a.md",
        "%2Fetc/a.md",
        "key#.md",
        "key?.md",
        "key%00.md",
        "%c0%ae%c0%ae/a.md",
        "%2525252541.md",
    ];
    let under = |names: &[&str]| names.iter().map(|name| read(&format!("file:///docs/{name}"))).collect::<Vec<_>>();
    allowing("{resource: 'file:///docs/*.md'}", &under(&inside), &under(&outside));
    allowing("{resource: ['db://t?id=*', 'odd://a/../b']}", &[read("db://t?id=1"), read("odd://a/../b")], &[]);
    let spellings = [
        "FILE:///My%20Keys/id",
        "file:///my keys/id",
        "file:///%6dy%20keys/id?x",
        "file:/my%20keys/id/",
        "file://localhost/my%20keys/id#x",
        "file:///a/../my%20keys/id",
        "file:////my%20keys/id",
    ];
    denying("{resource: 'file:///my%20keys/id'}", &spellings.map(read), &[read("file:///my%20keys/id.pub")]);
}

#[test]
fn subscriptions_and_completions_reach_no_further_than_reads() {
    let listen = |uris| call("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": uris}}));
    let complete = |reference, value| {
        call("completion/complete", json!({"ref": reference, "argument": {"name": "n", "value": value}}))
    };
    let template = |uri, value| complete(json!({"type": "ref/resource", "uri": uri}), value);
    let prompt = |name| complete(json!({"type": "ref/prompt", "name": name}), "");
    let subscribe = |uri| call("resources/subscribe", json!({"uri": uri}));
    allowing(
        "[{resource: 'x://a/*'}, {prompt: open}, {prompt: narrow, args: {$.n: v}}]",
        &[listen(json!(["x://a/1"])), subscribe("x://a/1"), template("x://a/{n}", "b"), prompt("open")],
        &[
            listen(json!(["x://a/1", "x://b/1"])),
            subscribe("x://b/1"),
            template("x://{n}", "a/"),
            template("x://a/{n}", "../"),
            prompt("narrow"),
            prompt("other"),
        ],
    );
    denying("{resource: 'x://a/key'}", &[template("x://a/{n}", "k"), subscribe("x://a/key")], &[prompt("open")]);
}

#[test]
fn headers_must_agree_and_never_authorise() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let body =
        |name| message("tools/call", json!({"name": name, "arguments": {"repo_id": 5, "é": "é"}, "_meta": meta}));
    let agreeing = "\nmcp-method: tools/call\nmcp-name: =?base64?w6k=?=\nmcp-protocol-version: 2026-07-28\
                    \nmcp-param-repo-id: 5\nmcp-param-unknown: x";
    let mut cases = vec![(post(agreeing, body("é")), ALLOWED), (post("", body("b")), NO_RULE)];
    cases.push((post(agreeing, body("b")), AMBIGUOUS));
    cases.push((format!("{STREAM}\nmcp-method: tools/call"), AMBIGUOUS));
    let disagreeing = [
        "mcp-method: ping",
        "mcp_method: ping",
        "mcp-name: b",
        "mcp-name: =?base64?w6k?=",
        "mcp-param-repo-id: 6",
        "mcp-protocol-version: 2025-11-25",
    ];
    cases.extend(disagreeing.map(|header| (post(&format!("{agreeing}\n{header}"), body("é")), AMBIGUOUS)));
    let cases: Vec<_> = cases.iter().map(|(request, outcome)| (request.as_str(), *outcome)).collect();
    expect("allow: [{host: api.test, mcp: {tool: é}}]", &cases);
}

#[test]
fn each_refusal_takes_the_form_that_its_caller_reads() {
    let grant = grant("allow: [{host: api.test, mcp: {tool: a}}]");
    let refusal = |request: String| {
        let Decision { verdict: Verdict::Denied(denial), voice, .. } =
            decision(&grant, &request, &Facts::default()).unwrap()
        else {
            panic!("{request}")
        };
        let reply = voice.reply(&denial, "r1");
        (reply.status().as_u16(), serde_json::from_slice::<Value>(reply.body()).unwrap())
    };
    let (status, body) = refusal(tool("b", json!({"key": "private"})));
    assert_eq!((status, &body["id"], &body["result"]["isError"]), (200, &json!(7), &json!(true)));
    assert!(body["result"]["content"][0]["text"].as_str().unwrap().contains("No rule allows the MCP tool b"));
    assert!(!body.to_string().contains("private"));

    let (status, body) = refusal(read("x://user:private@host/a?sig=private"));
    assert_eq!((status, &body["error"]["data"]["code"]), (200, &json!(NO_RULE)));
    assert!(body["error"]["message"].as_str().unwrap().contains("the MCP resource x://host/a at"));
    assert_eq!(refusal(call("tools/call", json!({"name": "b", "task": {}}))).1["error"]["code"], 40300);

    let (status, body) = refusal(post("\nmcp-name: b", message("tools/call", json!({"name": "a"}))));
    assert_eq!((status, &body["error"]["code"]), (400, &json!(-32020)));
}

#[test]
fn a_selector_that_could_match_nothing_is_refused() {
    for (selector, help) in [("{tool: a, prompt: b}", "write a list"), ("{resource: a, args: {$.b: c}}", "any tool")] {
        assert!(refusal(format!("allow: [{{host: api.test, mcp: {selector}}}]")).contains(help), "{selector}");
    }
}

#[test]
fn equivalent_spellings_get_one_decision() {
    fn spell(value: &Value, random: &mut fastrand::Rng) -> String {
        let blank = [" ", "", "\n", "\t"][random.usize(..4)];
        match value {
            Value::String(text) => {
                let escape = |c: char| if random.u8(..4) == 0 { format!("\\u{:04x}", c as u32) } else { c.into() };
                format!("{blank}\"{}\"", text.chars().map(escape).collect::<String>())
            }
            Value::Object(members) => {
                let member = |(key, value)| format!("{}:{}", spell(&json!(key), random), spell(value, random));
                let mut members: Vec<_> = members.iter().map(member).collect();
                random.shuffle(&mut members);
                format!("{{{}{blank}}}", members.join(","))
            }
            other => format!("{other}{blank}"),
        }
    }
    let grant = grant(
        "{allow: [{host: api.test, mcp: {tool: 'get_*', args: {$.repo: acme/app}}}], deny: [{mcp: {tool: get_key}}]}",
    );
    let calls = [
        ("get_issue", "acme/app", ALLOWED),
        ("get_issue", "acme/other", NO_RULE),
        ("put_issue", "acme/app", NO_RULE),
        ("get_key", "acme/app", DENIED),
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let (name, repo, expected) = calls[random.usize(..calls.len())];
        let mut body = message("tools/call", json!({"name": name, "arguments": {"repo": repo}}));
        if random.bool() {
            body.as_object_mut().unwrap().remove("id");
        }
        let body = spell(&body, &mut random);
        let request = match random.u8(..3) {
            0 => post("", body),
            1 => post("", format!("[{},{body}]", message("ping", json!({})))),
            _ => post(&format!("\nmcp-method: tools/call\nmcp-name: {name}"), body),
        };
        assert_eq!(outcome(&grant, &request), expected, "{request}");
    }
}

#[test]
fn a_parameter_header_needs_an_argument_to_mirror() {
    let with = |params| post("\nmcp-param-region: prod", message("tools/call", params));
    expect(
        "allow: [{host: api.test, path: /mcp, mcp: {tool: q}}]",
        &[
            (&with(json!({"name": "q", "arguments": {"region": "prod"}})), ALLOWED),
            (&with(json!({"name": "q", "arguments": {}})), AMBIGUOUS),
            (&with(json!({"name": "q", "arguments": null})), AMBIGUOUS),
            (&with(json!({"name": "q"})), AMBIGUOUS),
            (&format!("{STREAM}\nmcp-param-region: prod"), AMBIGUOUS),
        ],
    );
}

#[test]
fn a_method_beside_a_target_must_be_able_to_reach_it() {
    let rule = |keys: &str| format!("allow: [{{host: api.test, path: /mcp, mcp: {{{keys}}}}}]");
    for keys in [
        "tool: q, method: sampling/createMessage",
        "tool: q, method: [tools/call, roots/list]",
        "prompt: q, method: 'tools/*'",
        "resource: 'a:b', method: prompts/get",
    ] {
        assert!(refusal(rule(keys)).contains("write a list"), "{keys}");
    }
    expect(&rule("tool: q, method: tools/call"), &[(&tool("q", json!({})), ALLOWED)]);
    expect(&rule("resource: 'a:b', method: 'resources/*'"), &[(&read("a:b"), ALLOWED)]);
}
