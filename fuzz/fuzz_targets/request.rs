//! Hosts and heads have one canonical form, and a URL parser finds in an allowed one only what the grant allows.
#![no_main]

use std::{net::IpAddr, sync::LazyLock};

use http::header::{CONTENT_LENGTH, HOST, TE};
use percent_encoding::percent_decode_str;
use tollkeep_fuzz::decision::{ARRIVAL, form_values, grant, judge, parse};
use tollkeep_matchers::{Endpoint, Grant, Host, HostPattern, Request, is_connection_header};
use url::Url;

static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "
allow:
  - {host: '*.api.test', methods: GET, path: /open/**, query: {mode: {optional: safe}}, headers: {x-env: {optional: dev}}}
  - {host: '*.api.test', grpc: {service: acme.Shop, method: 'Get*'}}
deny: [{path: /open/secret/**}, {host: admin.api.test}, {grpc: {method: GetKey}}]",
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match str::from_utf8(input) {
        Ok(word) if !word.contains(' ') => check_host(word),
        _ => check_fixed_point(input).and_then(|()| judge(&GRANT, input)).into_iter().for_each(|allowed| {
            check_reading(&allowed.head.request());
        }),
    }
});

fn check_host(word: &str) {
    if let Ok(host) = Host::parse(word) {
        assert_eq!(Host::parse(&host.to_string()).ok().as_ref(), Some(&host));
        let theirs = match url::Host::parse(&host.to_string()).expect("a URL parser refuses the host") {
            url::Host::Domain(name) => name,
            url::Host::Ipv4(address) => address.to_string(),
            url::Host::Ipv6(address) => Host::from(IpAddr::V6(address)).to_string(),
        };
        assert_eq!(theirs, host.to_string());
    }
    if let Ok(endpoint) = Endpoint::parse(word, Some(443)) {
        assert_eq!(Endpoint::parse(&endpoint.to_string(), None).ok(), Some(endpoint));
    }
    if let Ok(pattern) = word.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse().as_ref(), Ok(&pattern));
        assert!(pattern.covers(&pattern) && pattern.exact().is_none_or(|host| pattern.matches(&host)));
    }
}

fn check_fixed_point(input: &[u8]) -> Option<()> {
    let (mut head, _) = parse(input)?;
    let endpoint = Request::canonicalise(&mut head, ARRIVAL).ok()?.endpoint().clone();
    assert!(head.uri.to_string().starts_with('/'), "{} is not in origin form", head.uri);
    let hosts = head.headers.get_all(HOST).iter().map(|host| Endpoint::parse(host.to_str().unwrap(), Some(443)).ok());
    assert_eq!(Vec::from_iter(hosts), [Some(endpoint.clone())]);
    assert!(head.headers.keys().all(|name| !is_connection_header(name) || [HOST, CONTENT_LENGTH, TE].contains(name)));
    let mut again = head.clone();
    match Request::canonicalise(&mut again, ARRIVAL) {
        Ok(request) => assert_eq!(request.endpoint(), &endpoint),
        Err(denial) => panic!("the canonical form is refused: {denial}"),
    }
    assert_eq!((again.method, again.uri, again.headers), (head.method, head.uri, head.headers));
    Some(())
}

fn check_reading(request: &Request<'_>) {
    let host = request.headers()[HOST].to_str().unwrap();
    let url = Url::parse(&format!("https://{host}{}?{}", request.path(), request.query().unwrap_or_default())).unwrap();
    let name = url.domain().and_then(|name| name.strip_suffix(".api.test")).unwrap();
    assert!(name != "admin" && !name.contains('.') && url.port().is_none(), "{url}");

    let (path, mut segments) = (percent_decode_str(url.path()).decode_utf8_lossy(), Vec::new());
    for segment in path.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap()) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    match (request.method().as_str(), &*segments) {
        ("POST", ["acme.Shop", method]) => assert!(method.starts_with("Get") && *method != "GetKey", "{url}"),
        ("GET" | "HEAD", ["open", rest @ ..]) => {
            assert!(rest.first().is_none_or(|first| !first.eq_ignore_ascii_case("secret")), "{url}");
            assert!(form_values(url.query().unwrap().as_bytes(), "mode").iter().all(|mode| mode == "safe"), "{url}");
            let mut envs = request.headers().iter().filter(|(name, _)| matches!(name.as_str(), "x-env" | "x_env"));
            assert!(
                envs.all(|(_, list)| list.to_str().unwrap().split(',').all(|env| matches!(env.trim(), "dev" | "")))
            );
        }
        reading => panic!("{reading:?} is allowed"),
    }
}
