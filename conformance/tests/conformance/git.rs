//! git over HTTP: every ref is judged before a byte leaves, and git is told why not in its own protocol.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use tollkeep_conformance::{
    Expect::{Allowed, Denied},
    Gate, Reply, Request, Version, case, grant, isolated, request,
};

use crate::common::each_version_pair;

const KEYS: &str = "
    allow:
      - id: app
        host: [api.example.com, h2.example.com]
        git: {repo: acme/app, fetch: true, push: refs/heads/agent/**, push_options: ci.skip}
        secret: github
      - {id: notes, host: api.example.com, git: {repo: acme/app, push: refs/notes/*}}
      - {id: web, host: api.example.com}
    deny:
      - {id: frozen, git: {push: refs/heads/agent/frozen}}";
const PATH: &str = "/acme/app.git/git-receive-pack";
const GOOD: &str = "refs/heads/agent/x";
const MAIN: &str = "refs/heads/main";

fn packet(text: &str) -> String {
    format!("{:04x}{text}", text.len() + 4)
}

fn command(name: &str) -> String {
    format!("{} {} {name}", "1".repeat(40), "2".repeat(40))
}

/// The first command of a push.
fn first(name: &str) -> String {
    packet(&format!("{}\0 report-status side-band-64k push-options", command(name)))
}

fn push(host: &str) -> Request {
    request(&format!("POST {host}{PATH}")).header("content-type: application/x-git-receive-pack-request")
}

/// Each way to push to `name` beside an allowed ref.
fn spellings(name: &str) -> [String; 5] {
    let (good, other, shallow) = (first(GOOD), packet(&command(name)), packet(&format!("shallow {}", "3".repeat(40))));
    let text =
        format!("certificate version 0.1\n\n{}\n{}\n-----BEGIN SSH SIGNATURE-----\n", command(GOOD), command(name));
    let (start, end) = text.split_at(text.find("\n-----").unwrap() - 3);
    let certificate = ["push-cert\0report-status side-band-64k", start, end, "push-cert-end\n"].map(packet).concat();
    [
        format!("{good}{other}0000PACK"),
        format!("{shallow}{good}{shallow}{other}0000PACK"),
        format!("{good}{other}0000{}0000PACK", packet("ci.skip")),
        format!("{good}{}0000PACK", packet(&format!("{0} {0} {name}", "4".repeat(64)))),
        format!("{certificate}0000PACK"),
    ]
}

#[track_caller]
fn assert_rejected(reply: &Reply, code: &str, names: &[&str]) {
    assert_eq!((reply.status, reply.denial()), (200, Some(code)), "{reply:?}");
    assert_eq!(reply.headers.get("content-type"), Some("application/x-git-receive-pack-result"));
    let text = reply.text();
    assert!(text.contains("\u{1}000eunpack ok\n") && text.ends_with("\n00000000"), "{text:?}");
    for name in names {
        assert!(text.contains(&format!("ng {name} Denied by Tollkeep: ")), "{text:?}");
    }
}

#[test]
fn b10_every_ref_is_judged_before_any_byte_is_forwarded() {
    isolated(|world| {
        let gateway = world.serve(KEYS);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for (name, code) in [(MAIN, "no_rule"), ("refs/heads/agent/frozen", "denied_by_rule")] {
                for body in spellings(name) {
                    assert_rejected(&sandbox.send(push(host).with_token().body(&body)), code, &[GOOD, name]);
                }
            }
            let deletion = packet(&format!("{} {} {GOOD}", "1".repeat(40), "0".repeat(40)));
            let option = format!("0000{}", packet("merge_request.title=private"));
            for rest in [deletion, option] {
                assert_rejected(&sandbox.send(push(host).body(&(first(GOOD) + &rest + "0000"))), "no_rule", &[GOOD]);
            }
        });
        world.assert_nothing_left();
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for body in spellings("refs/heads/agent/y").into_iter().chain(["0000".into()]) {
                assert_eq!(sandbox.send(push(host).with_token().body(&body)).ok().denial(), None);
                assert_eq!(world.upstream.last().body, body.as_bytes());
            }
        });

        let actions = &gateway.audit.matching(&[("status_code", "no_rule")])[0].0["unmapped"]["actions"];
        let expected = json!([
            {"protocol": "git", "kind": "push", "name": GOOD, "rule": "app", "outcome": "allowed"},
            {"protocol": "git", "kind": "push", "name": MAIN, "outcome": "denied"},
        ]);
        assert_eq!(*actions, expected);
        assert!(gateway.audit.text().contains("merge_request.title") && !gateway.audit.text().contains("=private"));
    });
}

#[test]
fn b10_a_gzipped_push_is_judged_and_forwarded_plain() {
    isolated(|world| {
        let gateway = world.serve(KEYS);
        let send = |name| {
            let mut coder = GzEncoder::new(Vec::new(), Compression::fast());
            coder.write_all((first(name) + "0000PACK").as_bytes()).unwrap();
            let mut call = gateway.sandbox().start(push("api.example.com").header("content-encoding: gzip").streamed());
            call.write(coder.finish().unwrap());
            call.finish(&[]);
            call.reply()
        };
        assert_rejected(&send(MAIN), "no_rule", &[MAIN]);
        world.assert_nothing_left();
        send(GOOD).ok();
        assert_eq!(world.upstream.last().body, (first(GOOD) + "0000PACK").as_bytes());
    });
}

#[test]
fn b10_a_later_denial_rejects_the_refs_too() {
    isolated(|world| {
        let gateway = world.serve(KEYS);
        let notes = push("api.example.com").body(&(first("refs/notes/x") + "0000PACK"));
        assert_rejected(&gateway.sandbox().send(notes.clone().with_token()), "secret_not_granted", &["refs/notes/x"]);
        // A client that asks for no report would take a 200 for success.
        let silent = push("api.example.com").body(&(packet(&command(MAIN)) + "0000PACK"));
        assert_eq!(gateway.sandbox().send(silent).status, 403);
        world.assert_nothing_left();
        gateway.sandbox().send(notes).ok();
    });
}

#[test]
fn b10_a_pack_streams_past_the_limit_on_bodies() {
    const PACK_BYTES: usize = 4 << 20;
    isolated(|world| {
        let gateway = world.serve(grant(KEYS).limits("body_bytes: 1048576"));
        for version in Version::ALL {
            let arrived = Gate::default();
            let signal = arrived.clone();
            world.upstream.on(PATH, move |exchange| {
                signal.open();
                exchange.read_body();
                exchange.reply(200, &[], exchange.request.body.len().to_string());
            });
            for name in [MAIN, GOOD] {
                let mut call = gateway.sandbox().speaking(version).start(push("api.example.com").streamed());
                let start = first(name) + "0000PACK";
                call.write(&start);
                if name == GOOD {
                    arrived.pass();
                }
                assert!(call.write(vec![0; PACK_BYTES]));
                call.finish(&[]);
                match name {
                    GOOD => assert_eq!(call.reply().ok().text(), (start.len() + PACK_BYTES).to_string()),
                    _ => assert_rejected(&call.reply(), "no_rule", &[MAIN]),
                }
            }
        }
        assert_eq!(world.upstream.targets(), [PATH; 2]);
    });
}

#[test]
fn l3_a_command_list_is_held_to_the_limit_on_bodies() {
    isolated(|world| {
        let gateway = world.serve(grant(KEYS).limits("body_bytes: 1048576"));
        let send = |refs| {
            let body = first(GOOD) + &packet(&command(GOOD)).repeat(refs) + "0000PACK";
            gateway.sandbox().send(push("api.example.com").body(&body))
        };
        assert_eq!(send(20_000).denial(), Some("request_too_large"));
        world.assert_nothing_left();
        assert_eq!(send(2000).ok().denial(), None);
    });
}

#[test]
fn b10_lfs_batches_are_judged_by_their_operation() {
    let batch = |operation: &str, expect| {
        case("POST https://api.example.com/acme/app.git/info/lfs/objects/batch", expect)
            .header("content-type: application/vnd.git-lfs+json")
            .body(&json!({"operation": operation, "objects": []}).to_string())
    };
    let cases = [
        batch("download", Allowed),
        batch("upload", Denied("no_rule")),
        batch("both", Denied("ambiguous_request")),
        case("GET https://api.example.com/acme/other", Allowed),
        case("GET https://api.example.com/acme/other.git/info/lfs/locks", Denied("no_rule")),
    ];
    let keys = "allow: [{host: api.example.com}, {host: api.example.com, git: {repo: acme/app, fetch: true}}]";
    isolated(|world| world.table(keys, &cases));
}

#[test]
fn b10_a_refused_fetch_is_told_why_with_or_without_a_git_rule() {
    isolated(|world| {
        let gateway = world.serve(KEYS);
        let fetch = |url: &str| {
            let post = request(&format!("POST {url}/git-upload-pack")).body("0000");
            gateway.sandbox().send(post.header("content-type: application/x-git-upload-pack-request"))
        };
        for url in ["api.example.com/acme/other.git", "other.example.com/acme/app.git"] {
            let reply = gateway.sandbox().send(format!("GET {url}/info/refs?service=git-upload-pack"));
            assert_eq!((reply.status, reply.headers.get("content-type")), (403, Some("text/plain; charset=utf-8")));
            assert!(reply.text().starts_with("Denied by Tollkeep: No rule allows "), "{reply:?}");
            let text = fetch(url).text();
            assert!(text.starts_with(&format!("{:04x}ERR Denied by Tollkeep: ", text.len())), "{text}");
        }
        world.assert_nothing_left();
        assert_eq!(fetch("api.example.com/acme/app").ok().denial(), None);
    });
}
