//! S10: the keys in a reply of STS become placeholders, which sign as the real ones would.

use tollkeep_conformance::{Reply, Request, SECRET, Sandbox, Setup, Way, World, grant, isolated, mask, request};

use crate::capture::FORM;

const KEY_ID: &str = "AKIACanary7QmREALKEY";
const ISSUED: [&str; 3] = ["ASIACanary7QmSESSION", "Canary7Qm/issued+secret", "Canary7Qm/issued+token=="];
const LATER: &str = "2099-01-01T00:00:00.5Z";

fn setup() -> Setup {
    let rules = "
        allow:
          - {host: other.example.com, aws: {service: sts}, body: {$.RoleArn: 'arn:aws:iam::1:role/agent'},
             secret: aws, capture: {hosts: [api.example.com, other.example.com]}}
          - {host: other.example.com, aws: {service: sts, action: [GetCallerIdentity, Get*Token]}}
          - {host: [api.example.com, h2.example.com], aws: {service: s3, bucket: reports}, secret: aws}
          - {host: api.example.com, aws: {service: s3, bucket: public}}";
    grant(rules).env("ID", KEY_ID).env("KEY", SECRET).secrets(
        "aws: {hosts: ['*.example.com'], aws: {access_key_id: 'env:ID', secret_access_key: 'env:KEY',
           endpoints: {api.example.com: s3, h2.example.com: s3, other.example.com: sts}}}",
    )
}

fn credentials([id, key, token]: [&str; 3], end: &str) -> String {
    format!(
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><SessionToken>{token}</SessionToken>\
         <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{key}</SecretAccessKey><Expiration>{end}</Expiration>\
         </Credentials></AssumeRoleResult></AssumeRoleResponse>"
    )
}

fn answer(world: &World, status: u16, body: String) {
    world.upstream.on("/", move |exchange| {
        exchange.read_body();
        exchange.reply(status, &["content-type: text/xml"], &body);
    });
}

fn signed(line: &str, service: &str, id: &str) -> Request {
    let credential = format!("Credential={id}/20260101/eu-west-1/{service}/aws4_request");
    request(line).header(&format!("authorization: AWS4-HMAC-SHA256 {credential}, SignedHeaders=host, Signature=0"))
}

fn call(action: &str, role: &str, id: &str) -> Request {
    let form = format!("Action={action}&RoleArn=arn%3Aaws%3Aiam%3A%3A1%3Arole%2F{role}");
    signed("POST other.example.com/", "sts", id).header(FORM).body(&form)
}

fn assume(sandbox: &Sandbox) -> Reply {
    sandbox.send(call("AssumeRole", "agent", "$AWS_ACCESS_KEY_ID").header("accept: application/json"))
}

fn keys_in(reply: Reply) -> [String; 3] {
    let text = reply.ok().text();
    ["AccessKeyId", "SecretAccessKey", "SessionToken"]
        .map(|name| text.split_once(&format!("<{name}>")).unwrap().1.split_once('<').unwrap().0.into())
}

fn get(url: &str, [id, _, token]: &[String; 3]) -> Request {
    signed(&format!("GET {url}"), "s3", id).header(&format!("x-amz-security-token: {token}"))
}

#[test]
fn s10_keys_from_sts_become_placeholders_that_sign() {
    isolated(|world| {
        answer(world, 200, credentials(ISSUED, LATER));
        world.upstream.on("/reports/echo", |exchange| exchange.reply(200, &[], ISSUED.join(" ")));
        let gateway = world.serve(setup());
        let sandbox = gateway.sandbox();
        let reply = assume(&sandbox);
        assert_eq!(world.upstream.last().headers.get("accept"), Some("text/xml"));
        let (text, keys) = (reply.text(), keys_in(reply));
        assert_eq!(text, credentials(keys.each_ref().map(String::as_str), LATER));
        assert!(keys[0].starts_with("ASIA") && !text.contains("Canary7Qm") && !text.contains("REDACTED"), "{text}");

        let echo = sandbox.send(get("api.example.com/reports/echo", &keys)).ok();
        assert_eq!(echo.text(), ISSUED.map(mask).join(" "));
        let seen = world.upstream.last().headers;
        assert!(seen.get("authorization").unwrap().contains(&format!("Credential={}/", ISSUED[0])));
        assert_eq!(seen.all("x-amz-security-token"), [ISSUED[2]]);

        let chained = keys_in(sandbox.send(call("AssumeRole", "agent", &keys[0])));
        assert_ne!(chained[0], keys[0]);
        sandbox.send(get("api.example.com/reports/a", &chained)).ok();
    });
}

#[test]
fn s10_captured_keys_sign_only_for_their_sandbox_hosts_rules_and_time() {
    let two = "a: {grant: grant.yaml, attach: {proxy: '127.0.0.1:4000'}},
               b: {grant: grant.yaml, attach: {proxy: '127.0.0.1:4001'}}";
    isolated(|world| {
        let gateway = world.serve(setup().sandboxes(two));
        let sandbox = gateway.named("a", Way::Connect, "127.0.0.1:4000");
        let [keys, ended] = [LATER, "2020-01-01T00:00:00Z"].map(|end| {
            answer(world, 200, credentials(ISSUED, end));
            keys_in(assume(&sandbox))
        });
        let asked = world.upstream.targets();
        let unsigned = |header: String| request("GET api.example.com/reports/a").header(&header);
        for (sent, code) in [
            (get("h2.example.com/reports/a", &keys), "secret_not_granted"),
            (get("api.example.com/public/a", &keys), "secret_not_granted"),
            (get("api.example.com/payroll/a", &keys), "no_rule"),
            (call("AssumeRole", "admin", &keys[0]), "no_rule"),
            (unsigned(format!("authorization: Bearer {}", keys[0])), "secret_not_granted"),
            (unsigned(format!("x-amz-security-token: {}", keys[2])), "secret_not_granted"),
        ] {
            let reply = sandbox.send(sent);
            assert_eq!(reply.denial(), Some(code), "{reply:?}");
        }
        let late = sandbox.send(get("api.example.com/reports/a", &ended));
        assert!(late.denial() == Some("token_expired") && late.text().contains(">ExpiredToken<"), "{late:?}");
        let stolen = gateway.named("b", Way::Connect, "127.0.0.1:4001").send(get("api.example.com/reports/a", &keys));
        assert_eq!(stolen.denial(), Some("foreign_credential"));
        assert_eq!(world.upstream.targets(), asked);
        sandbox.send(get("api.example.com/reports/a", &keys)).ok();
    });
}

#[test]
fn s10_keys_won_with_no_secret_cannot_be_traded_for_real_ones() {
    isolated(|world| {
        answer(world, 200, credentials(ISSUED, LATER));
        let gateway = world.serve(setup());
        let sandbox = gateway.sandbox();
        let form = "Action=AssumeRoleWithWebIdentity&RoleArn=arn:aws:iam::1:role/agent";
        let [id, ..] = keys_in(sandbox.send(request("POST other.example.com/").header(FORM).body(form)));
        let asked = world.upstream.targets();
        assert_eq!(sandbox.send(call("GetSessionToken", "none", &id)).denial(), Some("secret_not_granted"));
        assert_eq!(world.upstream.targets(), asked);
        answer(world, 200, "<Arn/>".into());
        sandbox.send(call("GetCallerIdentity", "none", &id)).ok();
    });
}

#[test]
fn s10_a_reply_of_sts_that_is_not_understood_is_withheld() {
    let plain = credentials(ISSUED, LATER);
    isolated(|world| {
        let gateway = world.serve(setup());
        for (status, body) in [
            (200, plain.repeat(2)),
            (200, plain.replace('+', "&#43;")),
            (200, plain.replace("<SessionToken>", "<SessionToken id='1'>")),
            (200, credentials(ISSUED, "soon")),
            (200, format!(r#"{{"access_token": "{}"}}"#, ISSUED[2])),
            (500, format!(r#"{{"SecretAccessKey": "{}"}}"#, ISSUED[1])),
        ] {
            answer(world, status, body);
            assert_eq!(assume(&gateway.sandbox()).denial(), Some("reply_withheld"));
        }
        let error = "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>";
        answer(world, 403, error.into());
        assert_eq!(assume(&gateway.sandbox()).text(), error);
    });
}
