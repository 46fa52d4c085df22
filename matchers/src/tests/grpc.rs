//! `grpc` rules, and their denial.

use super::*;

fn call(path: &str) -> String {
    format!("POST {path}\ncontent-type: application/grpc+proto")
}

#[test]
fn an_allow_rule_picks_real_calls_by_service_and_method() {
    let lookalikes = [
        "POST /acme.Shop/GetItem\ncontent-type: application/json",
        "POST /acme.Shop/GetItem\ncontent-type: application/grpc-web",
        "POST /acme.Shop/GetItem\ncontent-type: application/grpc\ncontent-type: text/plain",
        "GET /acme.Shop/GetItem\ncontent-type: application/grpc",
    ];
    let others =
        ["/acme.Shop/Put", "/acme.Shops/Get", "/acme.shop/Get", "/x/acme.Shop/Get", "/acme.Shop/Get?x"].map(call);
    let unmatched: Vec<_> = others.iter().map(String::as_str).chain(lookalikes).collect();
    let matched = [&*call("/acme.Shop/GetItem"), "POST /acme.Shop/Get\ncontent-type: application/grpc"];
    allows("grpc: {service: acme.Shop, method: 'Get*'}", &matched, &unmatched);
    expect("allow: [{host: api.test, grpc: {method: Get}}]", &[(&call("/acme.Shop/G%65t"), AMBIGUOUS)]);
}

#[test]
fn a_deny_rule_catches_every_spelling_of_a_call() {
    let grant = grant("{allow: [{host: api.test}], deny: [{host: api.test, grpc: {service: a.Shop, method: Drop}}]}");
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let (prefix, slash, end) = (pick(&["", "/", "/rpc"]), pick(&["/", "//"]), pick(&["", "/", "?x=1"]));
        let (service, method) = (pick(&["a.Shop", "A.SHOP", "%61.Shop"]), pick(&["Drop", "drop", "Dr%6fp"]));
        let media_type = pick(&["application/grpc", "application/grpc-web+proto", "application/json"]);
        let request = |method| format!("POST {prefix}/{service}{slash}{method}{end}\ncontent-type: {media_type}");
        assert!([DENIED, AMBIGUOUS].contains(&outcome(&grant, &request(method))), "{}", request(method));
        assert_ne!(outcome(&grant, &request("Get")), DENIED, "{}", request("Get"));
    }
}

#[test]
fn a_denial_is_a_status_that_grpc_clients_read() {
    let decision = decision(&grant("allow: []"), &call("/acme.Shop/Get"), &Facts::default()).unwrap();
    let timeout = Denial::UpstreamTimeout { target: "100%".into() };
    for (denial, status, text) in [(Denial::Expired, "7", "has expired"), (timeout, "14", "100%25")] {
        let reply = decision.voice.reply(&denial, "id");
        assert_eq!((reply.status().as_u16(), reply.body().len()), (200, 0));
        assert_eq!(reply.headers()["grpc-status"], status);
        assert!(reply.headers()["grpc-message"].to_str().unwrap().contains(text));
    }
}

#[test]
fn a_path_is_no_service() {
    assert!(refusal("allow: [{host: api.test, grpc: {method: /acme.Shop/Get}}]").contains("give the two apart"));
}

#[test]
fn a_deny_rule_that_names_nothing_catches_whatever_has_the_type() {
    let paths = ["/a.Orders/Delete", "/a.Orders/Delete?x", "/api/a.Orders/Delete", "/Delete"].map(call);
    let types = ["Application/GRPC", "application/grpc-web-text", "text/plain\ncontent-type: application/grpc"];
    let types = types.map(|media_type| format!("POST /a.Orders/Delete\ncontent-type: {media_type}"));
    let calls: Vec<_> = paths.iter().chain(&types).map(String::as_str).collect();
    denies("grpc: {}", &calls, &["GET /a/b", "POST /a.Orders/Delete\ncontent-type: application/json"]);
}
