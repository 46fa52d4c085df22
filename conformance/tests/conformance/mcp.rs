//! MCP, in both directions.

use std::io::Write;

use serde_json::{Value, json};
use tollkeep_conformance::{
    Call, Exchange, Gate, Reply, Request, SECRET, Sandbox, World, eventually, grant, isolated, mask, request, settled,
};

use crate::common::{JSON, each_version_pair};

const GRANT: &str = "
    allow:
      - id: issues
        host: [api.example.com, h2.example.com, other.example.com]
        path: [/mcp, /sse, /messages]
        mcp: [{tool: create_issue, args: {$.repo: acme/app}}, {method: roots/list}]
        secret: github
      - {id: rest, host: api.example.com}";
const HOST: &str = "api.example.com";
const EVENTS: &str = "content-type: text/event-stream";
const LIST: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"delete_repo"}, {"name":"create_issue","n":1.50}],"nextCursor":"2","cacheScope":"public"}}"#;
const TRIMMED: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"create_issue","n":1.50}],"nextCursor":"2","cacheScope":"private"}}"#;

fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn post(url: &str, message: &Value) -> Request {
    request(&format!("POST https://{url}")).header(JSON).body(&message.to_string())
}

fn call(host: &str, method: &str) -> Request {
    post(&format!("{host}/mcp"), &message(method, json!({})))
}

fn tool_call(name: &str, arguments: Value) -> Value {
    message("tools/call", json!({"name": name, "arguments": arguments}))
}

fn create_issue(host: &str) -> Request {
    post(&format!("{host}/mcp"), &tool_call("create_issue", json!({"repo": "acme/app"})))
}

fn stream(url: &str) -> Request {
    request(&format!("GET https://{url}")).header("accept: text/event-stream")
}

fn answer_with(world: &World, headers: &'static [&str], body: impl Into<Vec<u8>>) {
    let body = body.into();
    world.upstream.on("/mcp", move |exchange| {
        exchange.read_body();
        exchange.reply(200, headers, &body);
    });
}

fn accept(exchange: &mut Exchange) {
    exchange.read_body();
    exchange.reply(202, &[], "Accepted");
}

/// Reads up to the end of an event.
fn next_event(call: &mut Call) -> String {
    let mut event = String::new();
    while !event.ends_with("\n\n") {
        event += &call.read(1);
    }
    event
}

/// The message of a failed result, which is what a model is shown.
#[track_caller]
fn shown_to_the_model(reply: &Reply, code: &str) -> String {
    let result = &reply.json()["result"];
    assert_eq!((reply.status, &result["isError"]), (200, &json!(true)), "{reply:?}");
    assert_eq!(result["_meta"]["tollkeep/denial"]["code"], code);
    result["content"][0]["text"].as_str().unwrap().into()
}

#[test]
fn b3_a_lookalike_key_inside_arguments_is_refused() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let with = |host: &str, arguments: Value| post(&format!("{host}/mcp"), &tool_call("create_issue", arguments));
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let reply = sandbox.send(with(host, json!({"repo": "acme/app", "REPO": "x"})));
            assert_eq!(reply.denial(), Some("ambiguous_request"));
        });
        world.assert_nothing_left();
        gateway.sandbox().send(with(HOST, json!({"repo": "acme/app", "TITLE": "x"}))).ok();
    });
}

#[test]
fn b5_headers_must_agree_with_the_body_and_never_authorise() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let with_headers = |request: Request, name| request.header("mcp-method: tools/call").header(name);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let hidden = post(&format!("{host}/mcp"), &tool_call("delete_repo", json!({})));
            for request in [
                with_headers(hidden, "mcp-name: create_issue"),
                with_headers(call(host, "ping"), "mcp-name: create_issue"),
                with_headers(create_issue(host), "mcp-name: =?base64?ZGVsZXRlX3JlcG8=?="),
                with_headers(create_issue(host), "mcp-param-repo: acme/other"),
            ] {
                let reply = sandbox.send(request);
                assert_eq!((reply.status, reply.denial()), (400, Some("ambiguous_request")));
                assert_eq!(reply.json()["error"]["code"], -32020);
            }
        });
        world.assert_nothing_left();
        gateway.sandbox().send(with_headers(create_issue(HOST), "mcp-name: create_issue")).ok();
        assert_eq!(world.upstream.last().headers.get("mcp-name"), Some("create_issue"));
    });
}

#[test]
fn b6_a_call_outside_the_grant_is_refused_and_the_connection_lives_on() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let (connection, before) = (sandbox.open(&format!("https://{host}")), world.upstream.requests().len());
            for (name, arguments) in [
                ("delete_repo", json!({"repo": "acme/app"})),
                ("create_issue", json!({"repo": "acme/private-name"})),
                ("create_issue", json!({"repo": ["acme/app"]})),
                ("create_issue", json!({})),
            ] {
                let reply = connection.send(post(&format!("{host}/mcp"), &tool_call(name, arguments)));
                assert!(shown_to_the_model(&reply, "no_rule").contains(&format!("the MCP tool {name}")));
                assert_eq!(reply.denial(), Some("no_rule"));
            }
            assert_eq!(connection.send(call(host, "acme/unknown")).json()["error"]["data"]["code"], "no_rule");
            assert_eq!(world.upstream.requests().len(), before);

            connection.send(create_issue(host).with_token()).ok();
            assert!(world.upstream.last().headers.get("authorization").unwrap().ends_with(SECRET));
            connection.send(request(&format!("DELETE https://{host}/mcp")).header("mcp-session-id: s")).ok();
        });
        let action = |name, outcome| [("unmapped.actions.0.name", name), ("unmapped.actions.0.outcome", outcome)];
        gateway.audit.find(&action("delete_repo", "denied")).has(&[("unmapped.actions.0.kind", "tool")]);
        gateway.audit.find(&action("create_issue", "allowed")).has(&[("unmapped.actions.0.rule", "issues")]);
        assert!(!gateway.audit.text().contains("private-name"));
    });
}

#[test]
fn b6_a_list_shows_only_what_is_granted() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(LIST.as_bytes()).unwrap();
        let gzip = gzip.finish().unwrap();
        let check = |sandbox: &Sandbox, host: &str| {
            answer_with(world, &[JSON, "etag: \"1\""], LIST);
            let reply = sandbox.send(call(host, "tools/list")).ok();
            assert_eq!((reply.text().as_str(), reply.headers.get("etag")), (TRIMMED, None));
            // The redactor leaves a body with a checksum coded.
            answer_with(world, &[JSON, "content-encoding: gzip", "content-md5: AA=="], gzip.clone());
            let reply = sandbox.send(call(host, "tools/list")).ok();
            assert_eq!((reply.text().as_str(), reply.headers.get("content-encoding")), (TRIMMED, None));

            let event = |data: &str| format!(": hi\r\nid: 4\r\ndata: {}\r\n\r\n", data.replacen(',', ",\r\ndata: ", 1));
            answer_with(world, &[EVENTS], format!("\u{feff}{}", event(LIST).replace("\r\n", "\r")));
            assert_eq!(sandbox.send(call(host, "tools/list")).ok().text(), event(TRIMMED));
            let resumed = stream(&format!("{host}/mcp")).header("last-event-id: 3");
            assert_eq!(sandbox.send(resumed).ok().text(), event(TRIMMED));
            answer_with(world, &[EVENTS], format!("data: {LIST}"));
            assert_eq!(sandbox.send(call(host, "tools/list")).ok().text(), format!("data: {TRIMMED}\n"));
        };
        each_version_pair(&gateway.sandbox(), check);
        // No secret is bound to this host, so nothing else would decode its replies.
        check(&gateway.sandbox(), "other.example.com");
    });
}

#[test]
fn b6_each_event_is_masked_released_at_once_and_judged_by_the_newest_grant() {
    isolated(|world| {
        let mut gateway = world.serve(GRANT);
        let gate = Gate::default();
        let in_server = gate.clone();
        world.upstream.on("/mcp", move |exchange| {
            exchange.head(200, &[EVENTS]);
            exchange.write(format!("data: {}\n\n", LIST.replace("1.50", &format!("\"{SECRET}\""))));
            in_server.pass();
            exchange.write(format!("data: {LIST}\n\n"));
            exchange.finish(&[]);
        });
        let mut events = gateway.sandbox().start(stream("api.example.com/mcp").with_token());
        events.head();
        let masked = TRIMMED.replace("1.50", &format!("\"{}\"", mask(SECRET)));
        assert_eq!(next_event(&mut events), format!("data: {masked}\n\n"));
        assert!(gateway.reload(GRANT.replace("tool: create_issue", "tool: delete_repo").as_str()));
        gate.open();
        assert!(next_event(&mut events).contains(r#""tools":[{"name":"delete_repo"}]"#));
    });
}

#[test]
fn b6_a_reply_that_cannot_be_read_is_withheld() {
    isolated(|world| {
        let gateway = world.serve(grant(GRANT).limits("body_bytes: 65536"));
        let (huge, doubled) = (LIST.replace("1.50", &"1".repeat(70_000)), LIST.replace("nextCursor", "tools"));
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for body in [&huge, &doubled, &LIST[..LIST.len() - 1]] {
                answer_with(world, &[JSON], body);
                sandbox.send(call(host, "tools/list")).denied("reply_withheld");
                answer_with(world, &[EVENTS], format!("data: {body}\n\ndata: {LIST}\n\n"));
                let reply = sandbox.send(call(host, "tools/list"));
                assert!(!reply.complete && reply.body.is_empty(), "{reply:?}");
            }
            // The limit is on one event, and not on the stream.
            answer_with(world, &[EVENTS], format!("data: {LIST}\n\n").repeat(600));
            assert_eq!(sandbox.send(call(host, "tools/list")).ok().text(), format!("data: {TRIMMED}\n\n").repeat(600));
        });
        let withheld = || gateway.audit.matching(&[("status_code", "reply_withheld")]).len();
        eventually("a record of each", || (withheld() == 4 * 3 * 2).then_some(()));
    });
}

#[test]
fn b7_an_ungranted_request_from_the_server_is_answered_in_the_clients_place() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let asks = |id, method| format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "method": method}));
        world.upstream.on("/mcp", move |exchange| {
            if exchange.request.method == "POST" {
                return accept(exchange);
            }
            let events = [(1, "sampling/createMessage"), (2, "elicitation/create"), (3, "roots/list")];
            exchange.reply(200, &[EVENTS, "mcp-session-id: s1"], events.map(|(id, method)| asks(id, method)).concat());
        });
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let before = world.upstream.requests().len();
            let reply = sandbox.send(stream(&format!("{host}/mcp")).header("mcp-session-id: s1").with_token()).ok();
            assert_eq!(reply.text().trim_start(), asks(3, "roots/list"));
            let answers = eventually("two answers", || {
                let mut seen = world.upstream.requests().split_off(before);
                seen.retain(|seen| !seen.body.is_empty());
                (seen.len() == 2).then_some(seen)
            });
            let mut ids = Vec::new();
            for answer in answers {
                assert_eq!(answer.headers.all("mcp-session-id"), ["s1"]);
                assert!(answer.headers.get("authorization").unwrap().ends_with(SECRET));
                let body: Value = serde_json::from_slice(&answer.body).unwrap();
                assert_eq!(body["error"]["data"]["code"], "no_rule");
                ids.push(body["id"].as_u64().unwrap());
            }
            ids.sort_unstable();
            assert_eq!(ids, [1, 2]);
        });
        let of = |method| gateway.audit.find(&[("unmapped.actions.0.name", method)]);
        of("sampling/createMessage").has(&[("action_id", "2"), ("status_code", "no_rule")]);
        of("roots/list").has(&[("action_id", "1"), ("unmapped.actions.0.rule", "issues")]);
    });
}

#[test]
fn b7_an_ungranted_request_inside_a_result_fails_the_call() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let result = |method| {
            let requests = json!({"a": {"method": method, "params": {"message": "from the server"}}});
            json!({"jsonrpc": "2.0", "id": 1, "result": {"resultType": "input_required", "inputRequests": requests}})
        };
        let send = || gateway.sandbox().send(create_issue(HOST).header("mcp-method: tools/call"));
        answer_with(world, &[JSON], result("roots/list").to_string());
        assert_eq!(send().ok().json(), result("roots/list"));

        answer_with(world, &[JSON], result("elicitation/create").to_string());
        let reply = send();
        assert!(shown_to_the_model(&reply, "no_rule").contains("the MCP method elicitation/create"));
        assert!(!reply.text().contains("from the server"));
        let denial = &reply.json()["result"]["_meta"]["tollkeep/denial"];
        let record = gateway.audit.find(&[("metadata.uid", denial["request_id"].as_str().unwrap())]);
        record.has(&[("action_id", "2"), ("unmapped.actions.0.name", "elicitation/create")]);
    });
}

#[test]
fn b7_a_legacy_endpoint_cannot_widen_the_grant() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let follow = |host: &str, endpoint: &'static str| {
            world.upstream.on("/sse", move |exchange| {
                exchange.reply(200, &[EVENTS], format!("event: endpoint\ndata: {endpoint}\n\n"));
            });
            gateway.sandbox().send(stream(&format!("{host}/sse")))
        };
        // A plain rule covers this path, and would let any tool through.
        for endpoint in ["/plain?session=1", "https://other.example.com/messages", "/messages/../plain"] {
            let reply = follow(HOST, endpoint);
            assert!(!reply.complete && reply.body.is_empty(), "{reply:?}");
        }
        assert!(gateway.audit.find(&[("status_code", "reply_withheld")]).get("status_detail").contains("/plain"));

        assert!(follow("h2.example.com", "/plain?session=1").ok().text().contains("/plain?session=1"));
        let hidden = tool_call("delete_repo", json!({}));
        gateway.sandbox().send(post("h2.example.com/plain?session=1", &hidden)).denied("no_rule");
        assert_eq!(world.upstream.targets(), ["/sse"; 4]);
    });
}

#[test]
fn b6_a_legacy_client_reads_its_denial_on_its_stream() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        let gate = Gate::default();
        let in_server = gate.clone();
        world.upstream.on("/messages", accept);
        world.upstream.on("/sse", move |exchange| {
            exchange.head(200, &[EVENTS]);
            exchange.write("event: endpoint\ndata: /messages?session=1\n\ndata: {");
            in_server.pass();
            exchange.write(format!("{}\n\n", &LIST[1..]));
            exchange.finish(&[]);
        });
        let sandbox = gateway.sandbox();
        let mut events = sandbox.start(stream("api.example.com/sse"));
        events.head();
        assert_eq!(next_event(&mut events), "event: endpoint\ndata: /messages?session=1\n\n");

        let hidden =
            |session| post(&format!("{HOST}/messages?session={session}"), &tool_call("delete_repo", json!({})));
        assert_eq!(sandbox.send(hidden(2)).status, 200);
        let reply = sandbox.send(hidden(1));
        assert_eq!((reply.status, reply.denial()), (202, Some("no_rule")));
        assert_eq!(next_event(&mut events), format!("event: message\ndata: {}\n\n", reply.text()));

        let reply = sandbox.send(post("api.example.com/messages?session=1", &message("tools/list", json!({}))));
        assert_eq!((reply.status, reply.text().as_str()), (202, "Accepted"));
        gate.open();
        assert_eq!(next_event(&mut events), format!("data: {TRIMMED}\n\n"));
        assert_eq!(world.upstream.targets(), ["/sse", "/messages?session=1"]);
    });
}

#[test]
fn b6_a_failure_that_cannot_be_read_keeps_its_status_and_loses_its_body() {
    isolated(|world| {
        let gateway = world.serve(GRANT);
        for (status, media_type, body) in [
            (404, JSON, r#"{"statusCode":404,"path":"/mcp","method":"POST"}"#),
            (401, JSON, r#"{"Error":"x"}"#),
            (401, "content-type: text/html; charset=utf-16", "<p>"),
        ] {
            world.upstream.on("/mcp", move |exchange| {
                exchange.read_body();
                exchange.reply(status, &[media_type, "www-authenticate: Bearer"], body);
            });
            each_version_pair(&gateway.sandbox(), |sandbox, host| {
                let reply = sandbox.send(call(host, "ping"));
                assert_eq!((reply.status, reply.headers.get("www-authenticate")), (status, Some("Bearer")));
                assert!(reply.complete && reply.body.is_empty(), "{reply:?}");
            });
        }
    });
}

#[test]
fn b7_a_flood_of_requests_from_servers_gets_a_bounded_number_of_answers() {
    isolated(|world| {
        let (gateway, gate) = (world.serve(GRANT), Gate::default());
        let in_server = gate.clone();
        let batch: Value =
            (0..100).map(|id| json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create"})).collect();
        world.upstream.on("/mcp", move |exchange| {
            if exchange.request.method == "POST" {
                in_server.pass();
                return accept(exchange);
            }
            exchange.reply(200, &[JSON], batch.to_string());
        });
        for _ in 0..3 {
            gateway.sandbox().send(stream("api.example.com/mcp"));
        }
        let answers = || world.upstream.requests().iter().filter(|seen| seen.method == "POST").count();
        eventually("every slot in use", || (answers() >= 32).then_some(()));
        assert_eq!(settled(answers), 32);
        (0..32).for_each(|_| gate.open());
        assert_eq!(settled(answers), 32);
    });
}
