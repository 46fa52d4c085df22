//! An allowed AWS request stays with the granted buckets, keys and actions, the source of a copy included.
#![no_main]

use std::sync::LazyLock;

use percent_encoding::percent_decode;
use tollkeep_fuzz::decision::{form_values, grant, judge};
use tollkeep_matchers::Grant;

static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "
allow:
  - {id: s3, host: '**.amazonaws.com', aws: {service: s3, action: [GetObject, PutObject], bucket: reports, key: out/**}}
  - {id: sts, host: '**.amazonaws.com', aws: {service: sts, action: GetCallerIdentity}}
  - {id: table, host: '**.amazonaws.com', aws: {service: dynamodb, action: GetItem}}
deny: [{aws: {service: s3, key: out/secret}}]",
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(allowed) = judge(&GRANT, input) else { return };
    let request = allowed.head.request();
    let (host, query) = (request.endpoint().host.to_string(), request.query().unwrap_or_default().as_bytes());
    let values = |name| request.headers().get_all(name).iter().map(|value| value.as_bytes());
    match allowed.permit.rule().as_str() {
        "s3" => {
            let bucket = if host.starts_with("reports.s3") { "reports" } else { "" };
            assert!(bucket == "reports" || host.starts_with("s3"), "{host}");
            check_object(format!("{bucket}{}", request.path()).as_bytes());
            values("x-amz-copy-source").for_each(|source| check_object(source.split(|&b| b == b'?').next().unwrap()));
            assert_ne!(request.method(), "DELETE");
            assert!(["acl", "policy", "tagging"].iter().all(|key| form_values(query, key).is_empty()));
        }
        "sts" => {
            let actions = [form_values(query, "Action"), form_values(allowed.body, "Action")].concat();
            assert!(actions.iter().all(|action| action == "GetCallerIdentity"), "{actions:?}");
        }
        _ => assert!(values("x-amz-target").all(|target| target.ends_with(b"GetItem"))),
    }
});

fn check_object(path: &[u8]) {
    let path = percent_decode(path.strip_prefix(b"/").unwrap_or(path)).decode_utf8_lossy();
    assert!((path == "reports/out" || path.starts_with("reports/out/")) && path != "reports/out/secret", "{path}");
}
