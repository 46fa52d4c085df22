//! S2 and S3: where in a request a placeholder is swapped.

use tollkeep_conformance::{
    Expect::{Allowed, Denied, Refused},
    SECRET, case, grant, isolated, request,
};

use crate::common::{BROKERED, REAL, TOKEN, each_version_pair};

#[test]
fn s2_a_placeholder_outside_its_slots_is_never_swapped() {
    let misplaced = Denied("secret_not_granted");
    let post = |expect| case("POST https://api.example.com/", expect);
    let cases = [
        post(Allowed).body("GH_TOKEN=$GH_TOKEN"),
        post(Allowed).body(r#"{"prompt": "my token is $GH_TOKEN"}"#).header(TOKEN).forwards(REAL),
        case("POST https://other.example.com/", Allowed).body("$GH_TOKEN"),
        post(misplaced).header("x-note: $GH_TOKEN"),
        post(misplaced).header("user-agent: agent/$GH_TOKEN").header(TOKEN),
        post(Refused).header("authorization: Bearer x$GH_TOKEN"),
        post(Refused).header("authorization: Bearer $GH_TOKEN$GH_TOKEN"),
        post(Refused).header("authorization: Bearer $GH_TOKEN and more"),
        case("GET https://api.example.com/gists/$GH_TOKEN", misplaced),
        case("GET https://api.example.com/search?q=$GH_TOKEN", misplaced),
    ];
    isolated(|world| world.table(BROKERED, &cases));
}

#[test]
fn s3_the_default_slots_take_any_scheme_and_basic() {
    let swapped = |sent: &str| {
        case("GET https://api.example.com/", Allowed).header(sent).forwards(&sent.replace("$GH_TOKEN", "$SECRET"))
    };
    let cases = [
        swapped("authorization: Bearer $GH_TOKEN"),
        swapped("authorization: token $GH_TOKEN"),
        swapped("authorization: $GH_TOKEN"),
        swapped("X-Api-Key: $GH_TOKEN"),
        swapped("authorization: Basic base64(x-access-token:$GH_TOKEN)"),
        swapped("authorization: Basic base64($GH_TOKEN:)"),
        swapped("authorization: Basic base64($GH_TOKEN:x-oauth-basic)"),
    ];
    isolated(|world| world.table(BROKERED, &cases));
}

#[test]
fn s3_declared_slots_are_swapped_once_and_encoded() {
    let setup = grant(BROKERED).github("slots: ['query:key', 'path:/bot{secret}/', 'header:private-token']");
    let misplaced = Denied("secret_not_granted");
    let cases = [
        case("GET https://api.example.com/map?z=1&key=$GH_TOKEN&a=b", Allowed).arrives_as("/map?z=1&key=$SECRET&a=b"),
        case("GET https://api.example.com/map?q=$GH_TOKEN", misplaced),
        case("GET https://api.example.com/map?key=$GH_TOKEN&q=$GH_TOKEN", misplaced),
        case("GET https://api.example.com/bot$GH_TOKEN/send", Allowed).arrives_as("/bot$SECRET/send"),
        case("GET https://api.example.com/files/bot$GH_TOKEN/send", misplaced),
        case("GET https://api.example.com/", Allowed)
            .header("private-token: $GH_TOKEN")
            .forwards("private-token: $SECRET"),
        case("GET https://api.example.com/", misplaced).header(TOKEN),
    ];
    isolated(|world| {
        world.table(setup.clone(), &cases);
        // The secret holds `/`, `+` and `?`, none of which may change the shape of the URL.
        let gateway = world.serve(setup);
        gateway.sandbox().send("GET api.example.com/bot$GH_TOKEN/send?key=$GH_TOKEN").ok();
        let target = world.upstream.last().target;
        let (path, query) = target.split_once('?').unwrap();
        assert!(path.ends_with("/send") && query.starts_with("key=") && !query.contains('+'), "{target}");
    });
}

#[test]
fn s2_a_trailer_is_no_slot_and_no_way_round_the_header_checks() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let placeholder = format!("x-api-key: {}", sandbox.token());
            for trailer in
                [&*placeholder, "authorization: Bearer mine", "cookie: mine", "x-http-method-override: DELETE"]
            {
                let name = trailer.split(':').next().unwrap();
                let mut call =
                    sandbox.start(request(&format!("POST {host}/")).header(&format!("trailer: {name}")).streamed());
                call.write("body");
                call.finish(&[trailer]);
                call.reply();
            }
            let mut call = sandbox.start(request(&format!("POST {host}/")).header("trailer: x-sum").streamed());
            call.finish(&["x-sum: 7"]);
            call.reply().ok();
            assert_eq!(world.upstream.last().trailers.unwrap().get("x-sum"), Some("7"));
        });
        let trailers =
            format!("{:?}", world.upstream.requests().into_iter().map(|seen| seen.trailers).collect::<Vec<_>>());
        assert!([SECRET, "mine", "DELETE"].iter().all(|text| !trailers.contains(text)), "{trailers}");
    });
}

#[test]
fn r7_a_trailer_cannot_say_what_the_headers_could_not() {
    let keys = "
        allow: [{host: '*.example.com', headers: {x-team: red}}]
        deny: [{headers: {x-mode: raw}}]";
    let barred = [
        "x-team: blue",
        "x_team: blue",
        "x-mode: raw",
        "x-original-uri: /admin",
        "x-forwarded-method: DELETE",
        "x-host: other.example.com",
        "forwarded: host=other.example.com",
        "proxy-authorization: Basic bWluZQ==",
        "mcp-name: delete",
        "x-amz-target: Other.Action",
    ];
    let kept = ["x-sum: 7", "x-amz-checksum-crc32: AAAAAA=="];
    isolated(|world| {
        let gateway = world.serve(keys);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let trailers = [&barred[..], &kept[..]].concat();
            let names: Vec<_> = trailers.iter().map(|line| line.split(':').next().unwrap()).collect();
            let head = request(&format!("POST {host}/")).header("x-team: red");
            let mut call = sandbox.start(head.header(&format!("trailer: {}", names.join(", "))).streamed());
            call.write("body");
            call.finish(&trailers);
            call.reply().ok();
            let seen = world.upstream.last().trailers.unwrap();
            let arrived: Vec<_> = names.into_iter().filter(|&name| seen.get(name).is_some()).collect();
            assert_eq!(arrived, ["x-sum", "x-amz-checksum-crc32"]);
        });
    });
}
