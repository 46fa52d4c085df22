//! `tollkeep import`. Each grant that it prints is checked, and then asked about requests.

use serde_json::json;
use tollkeep_conformance::{Output, SECRET, World, grant, isolated, request};

/// Leaves the grant in `grant.yaml`.
#[track_caller]
fn import(world: &World, policy: impl AsRef<[u8]>) -> Output {
    world.write("work/policy", policy);
    let output = world.tollkeep(&["import", "policy"]).exits(0);
    world.write("work/grant.yaml", &output.stdout);
    world.tollkeep(&["check", "grant.yaml"]).exits(0);
    output
}

/// Each line is `+` for allowed or `-` for denied, a method, a URL and any JSON body.
#[track_caller]
pub(crate) fn decides(world: &World, table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let words: Vec<_> = line.splitn(4, ' ').collect();
        let mut arguments = vec!["explain", "--grant", "grant.yaml", words[1], words[2]];
        arguments
            .extend(words.get(3).into_iter().flat_map(|body| ["-H", "content-type: application/json", "--body", body]));
        let output = world.tollkeep(&arguments);
        let grant = std::fs::read_to_string(world.path("work/grant.yaml")).unwrap();
        assert_eq!(output.status.code(), Some((words[0] == "-").into()), "{line}\n{grant}\n{output:#?}");
    }
}

/// Fails unless the line of `policy` that has `marker` is reported so, on standard error and in the grant.
#[track_caller]
fn reports(output: &Output, policy: &str, marker: &str, change: &str) {
    let line = 1 + policy.lines().position(|line| line.contains(marker)).unwrap();
    assert!(output.stderr.contains(&format!("policy:{line}: {change}: ")), "{marker}\n{}", output.stderr);
    assert!(output.stdout.contains(&format!("# line {line}: {change}: ")), "{marker}\n{}", output.stdout);
}

#[track_caller]
pub(crate) fn assert_has_secret(world: &World) {
    assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
}

fn call(tool: &str, arguments: serde_json::Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
        .to_string()
}

fn openshell(endpoints: &str) -> String {
    format!("version: 1\nnetwork_policies:\n  all:\n    binaries: [{{path: '/**'}}]\n    endpoints:{endpoints}")
}

#[test]
fn an_openshell_policy_keeps_its_methods_paths_and_denials() {
    let policy = r#"
version: 1
filesystem_policy: {read_only: [/usr]}
network_policies:
  wiki:
    endpoints:
      - host: wiki.example.com
        port: 443
        protocol: rest
        enforcement: audit
        rules:
          - allow: {method: GET, path: "/pages/**"}
          - allow: {method: post, path: "/{drafts,notes}/*", query: {tag: {any: [a-*, b]}}}
          - allow: {method: GET, path: "/v[0-9]/x"}
          - allow: {method: PUT, path: /open, header: x}
        deny_rules:
          - {method: "*", path: "/pages/*/history"}
          - {method: GET, path: "/pages/secret-?"}
      - {host: "*.cdn.example.com", ports: [443, 8443], protocol: rest, access: read-only, path: "/files/**"}
      - {host: db.example.com, port: 5432, allowed_ips: [10.1.0.0/16]}
      - {host: "eu-*.example.com", port: 443}
    binaries:
      - {path: /usr/bin/curl}
  unused:
    endpoints: [{host: unused.example.com, port: 443}]
    binaries: []
network_middlewares: {scrub: {middleware: regex}}"#;
    isolated(|world| {
        let output = import(world, policy);
        decides(
            world,
            "+ GET wiki.example.com/pages/a/b
             + GET wiki.example.com/pages/
             - GET wiki.example.com/pages
             - POST wiki.example.com/pages/a
             - GET http://wiki.example.com/pages/a
             + POST wiki.example.com/notes/1?tag=a-1
             - POST wiki.example.com/notes/1?tag=a-1.2
             - POST wiki.example.com/notes/1
             - POST wiki.example.com/notes/1/2?tag=b
             - GET wiki.example.com/va/x
             - PUT wiki.example.com/open
             - GET wiki.example.com/pages/a/b/history
             - GET wiki.example.com/pages/secret-1
             + GET a.cdn.example.com:8443/files/x
             - GET a.cdn.example.com/other
             - PUT a.cdn.example.com/files/x
             - GET a.b.cdn.example.com/files/x
             + CONNECT db.example.com:5432
             - CONNECT db.example.com:22
             - GET us-1.example.com/
             - GET unused.example.com/",
        );
        for (marker, change) in [
            ("filesystem_policy", "skipped"),
            ("enforcement", "narrower"),
            ("[0-9]", "narrower"),
            ("header: x", "narrower"),
            ("allowed_ips", "wider"),
            ("eu-*", "narrower"),
            ("binaries", "wider"),
            ("network_middlewares", "wider"),
        ] {
            reports(&output, policy, marker, change);
        }
        output.says("`/usr/bin/curl` (line 23)").says(r#"db.example.com: ["10.1.0.0/16"]"#);
    });
}

#[test]
fn an_openshell_policy_keeps_its_protocols() {
    let policy = openshell(
        r#"
      - host: api.example.com
        port: 443
        path: /graphql
        protocol: graphql
        rules:
          - allow: {operation_type: query}
          - allow: {operation_type: mutation, fields: [add*], operation_name: Mine}
        deny_rules: [{operation_type: "*", fields: [billing]}]
      - host: api.example.com
        port: 443
        path: /mcp
        protocol: mcp
        rules:
          - allow: {method: initialize}
          - allow: {method: tools/call, tool: {any: [search, get_*]}}
        deny_rules: [{method: tools/call, params: {name: get_key}}]
      - {host: all.example.com, port: 443, protocol: mcp, mcp: {allow_all_known_mcp_methods: true}}
      - {host: rpc.example.com, port: 443, protocol: json-rpc, rules: [{allow: {method: sum}}]}
      - {host: live.example.com, port: 443, protocol: websocket, access: read-write}
      - {host: feed.example.com, port: 443, protocol: websocket, access: read-only}
      - {host: sql.example.com, port: 5432, protocol: sql, access: full}
      - {host: pinned.example.com, port: 443, tls: skip}
      - {host: api.example.com, port: 443}
      - {host: rpc.example.com, port: 443, tls: skip}"#,
    );
    isolated(|world| {
        let output = import(world, &policy);
        let tool = |name| call(name, json!({}));
        let (search, get, key, drop) = (tool("search"), tool("get_page"), tool("get_key"), tool("drop"));
        decides(
            world,
            &format!(
                r#"+ POST api.example.com/graphql {{"query": "{{viewer}}"}}
                   - POST api.example.com/graphql {{"query": "{{billing}}"}}
                   + POST api.example.com/graphql {{"query": "mutation {{addNote}}"}}
                   - POST api.example.com/graphql {{"query": "mutation {{dropNote}}"}}
                   + POST api.example.com/mcp {search}
                   + POST api.example.com/mcp {get}
                   - POST api.example.com/mcp {key}
                   - POST api.example.com/mcp {drop}
                   + POST all.example.com/mcp {drop}
                   + POST rpc.example.com/ {{"jsonrpc": "2.0", "id": 1, "method": "sum"}}
                   - POST rpc.example.com/ {{"jsonrpc": "2.0", "id": 1, "method": "sums"}}
                   + GET live.example.com/
                   - POST live.example.com/
                   - GET feed.example.com/
                   - CONNECT sql.example.com:5432
                   + CONNECT pinned.example.com:443
                   - GET api.example.com/other"#
            ),
        );
        reports(&output, &policy, "operation_name", "wider");
        for marker in ["feed.", "sql.", "{host: api.example.com, port: 443}", "rpc.example.com, port: 443, tls"] {
            reports(&output, &policy, marker, "narrower");
        }
    });
}

#[test]
fn a_denial_outlives_an_endpoint_that_is_left_out() {
    let policy = openshell(
        "
      - {host: '*.example.com', port: 443, protocol: rest, access: full}
      - {host: 'eu-*.example.com', port: 443, protocol: rest, access: full, deny_rules: [{method: DELETE, path: '**'}]}
      - {host: api.example.com, port: 443, path: /graphql, protocol: graphql, access: read-only, novelty: 1}",
    );
    isolated(|world| {
        import(world, &policy);
        decides(world, "- DELETE eu-1.example.com/a \n + PUT eu-1.example.com/a");
        decides(world, "- POST api.example.com/graphql \n + POST api.example.com/rest");
    });
}

#[test]
fn an_iron_proxy_request_must_pass_every_list() {
    let policy = r#"
dns: {proxy_ip: 10.0.0.1, passthrough: ["*.corp.example"]}
transforms:
  - name: allowlist
    config:
      domains: ["*.example.com", other.example.org]
      cidrs: [11.0.0.0/8]
  - name: allowlist
    config:
      domains: [tools.example.com, example.com, a.b.example.com, only.example.net]
      rules:
        - {host: api.example.com, methods: [post], paths: ["/v1/*", "/items/*/tags"]}
        - {host: odd.example.com, paths: ["/a?"]}
        - {host: mine.example.com, source_ip: 10.0.0.7}
  - {name: judge, config: {prompt: Be careful.}}
mcp:
  servers:
    - name: tools
      rules: [{host: tools.example.com, paths: [/mcp]}]
      tools:
        - name: search
        - {name: file, when: [{path: repo.owner, in: [acme, "a*"]}, {path: count, equals: 1}, {path: title, matches: '^\d'}]}
        - {name: twice, when: [{path: a, equals: x}, {path: a, matches: y}]}
    - name: unclear
      rules: [{host: tools.example.com, paths: ["/v?/mcp"]}]"#;
    isolated(|world| {
        let output = import(world, policy);
        let file =
            |owner, count: u8, title| call("file", json!({"repo": {"owner": owner}, "count": count, "title": title}));
        let (good, search, twice) =
            (file("acme", 1, "1st"), call("search", json!({})), call("twice", json!({"a": "y"})));
        for body in [file("ab", 1, "1st"), file("acme", 2, "1st"), file("acme", 1, "x1"), file("acme", 1, "٣"), twice]
        {
            decides(world, &format!("- POST tools.example.com/mcp {body}"));
        }
        decides(
            world,
            &format!(
                "+ GET example.com/
                 + GET http://a.b.example.com/
                 - GET c.example.com/
                 - GET other.example.org/
                 - GET only.example.net/
                 + POST api.example.com/v1
                 + POST api.example.com/v1/a/b
                 + POST api.example.com/items/1/tags
                 - POST api.example.com/items/1/2/tags
                 - GET api.example.com/v1/a
                 - GET odd.example.com/b
                 + GET tools.example.com/docs
                 + POST tools.example.com/mcp {good}
                 + POST tools.example.com/mcp {search}
                 - POST tools.example.com/v1/mcp {search}"
            ),
        );
        for (marker, change) in
            [("passthrough", "narrower"), ("source_ip", "wider"), ("judge", "wider"), ("twice", "narrower")]
        {
            reports(&output, policy, marker, change);
        }
    });
}

#[test]
fn an_imported_secret_is_swapped_only_where_it_was() {
    isolated(|world| {
        let policy = format!(
            r#"
transforms:
  - name: allowlist
    config: {{domains: [api.example.com, h2.example.com]}}
  - name: secrets
    config:
      secrets:
        - source: {{type: file, path: {path}}}
          replace: {{proxy_value: stand-in-1234, match_headers: [Authorization], require: true}}
          rules: [{{host: "*.example.com", methods: [POST], paths: ["/v1/*"]}}, {{host: unlisted.example.org}}]
        - source: {{type: file, path: {path}}}
          inject: {{header: Authorization, formatter: "Bearer {{{{ .Value }}}}"}}
          rules: [{{host: h2.example.com, paths: [/injected]}}]
        - {{source: {{type: 1password, secret_ref: x}}, rules: [{{host: api.example.com}}]}}"#,
            path = world.path("secrets/github").display()
        );
        let output = import(world, &policy);
        reports(&output, &policy, "require", "wider");
        reports(&output, &policy, "1password", "narrower");
        world.write_serve_setup(&grant("").secrets("").sandboxes(""));
        let gateway = world.bare_run().flags(&["--grant", "grant.yaml", "--config", "../etc/config.yaml"]).start();
        let send = |line| gateway.sandbox().send(request(line).header("authorization: Bearer stand-in-1234"));
        send("GET api.example.com/v1/a").denied("secret_not_granted");
        send("POST api.example.com/v2").denied("secret_not_granted");
        gateway.sandbox().send("GET unlisted.example.org/").denied("no_rule");
        world.assert_nothing_left();
        send("POST api.example.com/v1/a").ok();
        assert_has_secret(world);
        gateway.sandbox().send("GET h2.example.com/injected").ok();
        assert_has_secret(world);
    });
}

#[test]
fn the_earlier_forms_of_iron_proxys_secrets_are_read() {
    let policy = "
transforms:
  - {name: allowlist, config: {domains: [a.example.com, b.example.com]}}
  - name: secrets
    config:
      source: env
      secrets:
        - {var: API_TOKEN, proxy_value: stand-in-1, hosts: [{name: a.example.com}]}
        - {source: {type: env, var: API_TOKEN}, proxy_value: stand-in-12, rules: [{host: b.example.com}]}
        - {source: {type: aws_sm, secret_id: team/key, json_key: k}, proxy_value: short, rules: [{host: '*'}]}";
    isolated(|world| {
        import(world, policy).says("env:API_TOKEN").says("placeholder: stand-in-1").says("aws-sm:team/key#k");
    });
}

#[test]
fn sandbox_runtime_settings_keep_their_denials_and_masks() {
    let settings = json!({
        "network": {
            "allowedDomains": ["*.example.com", "db.example.org:5432", "pinned.example.org", "localhost"],
            "deniedDomains": ["*.bad.example.com", "*:22"],
            "tlsTerminate": {"excludeDomains": ["pinned.example.org"]},
            "httpProxyPort": 8080,
        },
        "filesystem": {"denyRead": ["~/.ssh"]},
        "credentials": {"envVars": [
            {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["api.example.com"]},
            {"name": "OTHER_TOKEN", "mode": "deny"},
        ]},
    });
    let table = "+ GET a.b.example.com/
                 - GET example.com/
                 - GET x.y.bad.example.com/
                 + CONNECT db.example.org:5432
                 - GET db.example.org/
                 + CONNECT pinned.example.org:443
                 - GET localhost/";
    isolated(|world| {
        let policy = format!("{settings:#}");
        let output = import(world, &policy);
        decides(world, table);
        for (marker, change) in [("localhost", "narrower"), ("httpProxyPort", "wider"), ("filesystem", "skipped")] {
            reports(&output, &policy, marker, change);
        }
        output.says("hosts: [api.example.com]").says("wider: the command would see the variable `OTHER_TOKEN`");

        import(
            world,
            json!({"sandbox": settings, "permissions": {"deny": ["WebFetch(domain:no.example.com)"]}}).to_string(),
        );
        decides(world, &format!("{table}\n - GET no.example.com/"));
        import(world, json!({"network": {"allowedDomains": ["a.example.com"], "deniedDomains": ["*"]}}).to_string());
        decides(world, "- GET a.example.com/");
    });
}

#[test]
fn a_list_of_domains_reads_the_same_however_it_was_saved() {
    let list = "# Ours\na.example.com  # docs\n\n*.b.example.com, .c.example.com\nhttp://d.example.com/\ne.example.com:8443\n*\n";
    isolated(|world| {
        let output = import(world, list);
        decides(
            world,
            "+ GET a.example.com/x
             - GET x.a.example.com/
             - GET http://a.example.com/
             + GET x.b.example.com/
             - GET b.example.com/
             + GET c.example.com/
             + GET x.y.c.example.com/
             + GET http://d.example.com/
             + GET e.example.com:8443/
             - GET e.example.com/
             - GET example.org/",
        );
        let windows = format!("\u{FEFF}{}", list.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!([&import(world, windows).stdout, &import(world, utf16).stdout], [&output.stdout; 2]);
        for list in ["- a.example.com\n- '*.b.example.com'", r#"["a.example.com", "*.b.example.com"]"#] {
            import(world, list);
            decides(world, "+ GET a.example.com/ \n + GET x.b.example.com/");
        }
    });
}

#[test]
fn strict_prints_no_grant_that_is_wider() {
    isolated(|world| {
        let policy = openshell(" [{host: a.example.com, port: 443}]");
        world.write("work/any", &policy);
        world.write("work/tied", policy.replace("/**", "/usr/bin/git"));
        assert_eq!(world.tollkeep(&["import", "--strict", "any"]).exits(0).says("a.example.com").stderr, "");
        assert_eq!(world.tollkeep(&["import", "--strict", "tied"]).exits(1).says("tied:4: wider").stdout, "");
    });
}

#[test]
fn a_lone_star_and_an_exposed_variable_do_not_pass_in_silence() {
    isolated(|world| {
        let policy = openshell(
            "
      - {host: a.example.com, port: 443, protocol: rest, rules: [{allow: {method: GET, path: '*'}}]}
      - {host: b.example.com, port: 443, protocol: rest, access: full, deny_rules: [{method: PUT, path: '*'}]}",
        );
        reports(&import(world, &policy), &policy, "a.example.com", "narrower");
        decides(world, "- GET a.example.com/x/y \n - PUT b.example.com/x/y \n + GET b.example.com/x/y");

        let network = json!({"allowedDomains": ["a.example.com"]});
        let variables = json!({"envVars": [{"name": "AWS_BEARER_TOKEN_BEDROCK", "mode": "deny"}]});
        for settings in [
            json!({"network": network, "credentials": variables}),
            json!({"sandbox": {"network": network}, "network": {"deniedDomains": ["a.example.com"]}}),
        ] {
            world.write("work/policy", settings.to_string());
            world.tollkeep(&["import", "--strict", "policy"]).exits(1).says("policy:1: wider");
        }
    });
}

#[test]
fn an_openshell_endpoint_keeps_its_place_and_its_stars_their_reach() {
    let policy = openshell(
        "
      - {host: a.example.com, port: 443, protocol: rest, access: full, credential_binding: {provider: ours}}
      - {host: a.example.com, port: 443, path: /v1/*/rpc, protocol: json-rpc, rules: [{allow: {method: sum}}]}
      - {host: a.example.com, port: 443, path: /live, protocol: websocket, access: full}
      - host: b.example.com
        port: 443
        protocol: rest
        rules: [{allow: {method: GET, path: /find, query: {a: 'x**', b: 'x.**'}}}]",
    );
    isolated(|world| {
        let output = import(world, &policy);
        for (marker, change) in [("credential_binding", "skipped"), ("json-rpc", "wider"), ("json-rpc", "narrower")] {
            reports(&output, &policy, marker, change);
        }
        output.says("may now allow requests at this `path`. Also line 8.").says("were only audited");
        decides(
            world,
            "+ PUT a.example.com/other
             + GET b.example.com/find?a=xy&b=x.y.z
             - GET b.example.com/find?a=x.y&b=x.y.z",
        );
    });
}

#[test]
fn a3_a_policys_text_stays_text() {
    isolated(|world| {
        let name = r#""x\n  - {host: evil.example.org}\e[2J""#;
        let endpoints = "[{host: a.example.com, port: 443}]";
        let output =
            import(world, format!("network_policies:\n  {name}: {{binaries: [{name}], endpoints: {endpoints}}}"));
        assert!(!output.stdout.contains('\x1b') && !output.stderr.contains('\x1b'), "{output:?}");
        decides(world, "+ GET a.example.com/ \n - GET evil.example.org/");
    });
}

#[test]
fn what_cannot_be_read_is_refused_with_its_place() {
    isolated(|world| {
        for (policy, reason) in [
            ("", "lists no host"),
            ("a.example.com\n!b.example.com", "policy:2"),
            ("0.0.0.0 ads.example.com", "not a host"),
            ("API_TOKEN=hunter2.hunter2", "not a host"),
            ("allow: []", "a grant already"),
            ("services: {web: {}}", "--from"),
            ("network_policies: {a: [", "policy:1"),
            ("version: 2\nnetwork_policies: {}", "version 1"),
            (&openshell(" [{host: a.example.com}]"), "policy:5"),
            (r#"{"network": {"deniedDomains": ["https://a.example.com/x"]}}"#, "what it denies is unclear"),
        ] {
            world.write("work/policy", policy);
            let output = world.tollkeep(&["import", "policy"]).exits(2).says(reason);
            assert!(output.stdout.is_empty() && !output.stderr.contains("hunter2"), "{output:?}");
        }
        world.tollkeep(&["import", "--from", "openshell", "policy"]).exits(2).says("not an OpenShell policy");
        world.tollkeep(&["import", "missing"]).exits(2).says("cannot read missing");
    });
}

#[test]
fn an_mcp_server_whose_rule_is_commented_out_is_denied() {
    let policy = "
transforms: [{name: allowlist, config: {domains: [mcp.example.com, other.example.com]}}]
mcp:
  servers:
    - name: tools
      rules: [{host: mcp.example.com, paths: [/mcp], methods: [POST, DELET]}]
      tools: [{name: search}]";
    isolated(|world| {
        import(world, policy).says("this server is denied");
        decides(world, &format!("- POST mcp.example.com/mcp {} \n + GET other.example.com/", call("drop", json!({}))));
    });
}

#[test]
fn a_policy_that_is_commented_out_keeps_its_path_shut_and_opens_no_range() {
    let policy = "
network_policies:
  rest:
    endpoints: [{host: api.example.com, port: 443, protocol: rest, access: read-write}]
  graph:
    novelty: 1
    endpoints:
      - {host: api.example.com, port: 443, path: /graphql, protocol: graphql, access: read-only}
      - {host: api.example.com, port: 5432, allowed_ips: [10.1.0.0/16]}";
    isolated(|world| {
        assert!(!import(world, policy).stdout.contains("10.1.0.0"));
        decides(world, r#"- POST api.example.com/graphql {"query": "mutation {drop}"}"#);
        decides(world, "+ POST api.example.com/rest \n - CONNECT api.example.com:5432");
    });
}

#[test]
fn an_unknown_key_of_a_masked_variable_is_wider() {
    isolated(|world| {
        for (key, status) in [("injectHosts", 0), ("injecthosts", 1)] {
            let variable = json!({"name": "API_TOKEN", "mode": "mask", key: ["a.example.com"]});
            let network = json!({"allowedDomains": ["a.example.com", "b.example.com"]});
            world.write("work/policy", json!({"network": network, "credentials": {"envVars": [variable]}}).to_string());
            let output = world.tollkeep(&["import", "--strict", "policy"]).exits(status);
            assert_eq!(output.stderr.contains("wider: `injecthosts`"), status == 1, "{output:?}");
        }
    });
}
