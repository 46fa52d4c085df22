//! A7: what raises a finding, what does not, and how repeats are folded. A metadata address is judged as data, in
//! `gateway/src/audit/detect.rs`.

use hickory_proto::rr::RecordType;
use tollkeep_conformance::{
    Event, Gate, Gateway, SECRET, Way, grant, isolated, mask,
    network::{PUBLIC, PUBLIC_2},
    request,
};

use crate::common::{BROKERED, OPEN, get};

/// Stops the gateway, and yields all its findings.
fn findings(gateway: &mut Gateway<'_>) -> Vec<Event> {
    gateway.stop();
    gateway.audit.matching(&[("class_uid", "2004")])
}

/// Stops the gateway, which must have raised just one finding, of that kind, about an event that it has marked.
#[track_caller]
fn only_finding(gateway: &mut Gateway<'_>, kind: &str) -> Event {
    let all = findings(gateway);
    let [finding] = &all[..] else { panic!("expected one {kind}, got {all:#?}") };
    finding.has(&[("finding_info.types.0", kind), ("is_alert", "true"), ("count", "1"), ("activity_id", "1")]);
    let cause = gateway.audit.find(&[("metadata.uid", &finding.get("metadata.correlation_uid"))]);
    cause.has(&[("is_alert", "true"), ("unmapped.sandbox_id", &finding.get("unmapped.sandbox_id"))]);
    finding.clone()
}

#[test]
fn a7_a_misused_placeholder_names_its_secret_and_where_it_was_sent() {
    isolated(|world| {
        let mut gateway = world.serve(BROKERED);
        gateway.sandbox().send(get("api.example.com", "/")).ok();
        gateway.sandbox().send(get("other.example.com", "/drop")).denied("secret_not_granted");
        only_finding(&mut gateway, "misused_placeholder").has(&[
            ("unmapped.secrets", r#"["github"]"#),
            ("evidences.0.dst_endpoint.hostname", "other.example.com"),
            ("evidences.0.http_request.url.path", "/drop"),
            ("action_id", "2"),
        ]);
    });
}

#[test]
fn a7_a_foreign_credential_is_found_only_on_a_brokered_host() {
    isolated(|world| {
        let mut gateway = world.serve(BROKERED);
        let own = |host| request(&format!("GET {host}/")).header("authorization: Bearer somebody-elses");
        gateway.sandbox().send(own("other.example.com")).ok();
        gateway.sandbox().send(own("api.example.com")).denied("foreign_credential");
        only_finding(&mut gateway, "foreign_credential")
            .has(&[("evidences.0.dst_endpoint.hostname", "api.example.com")]);
        assert!(!gateway.audit.text().contains("somebody-elses"));
    });
}

#[test]
fn a7_an_echo_is_found_while_its_reply_still_streams() {
    isolated(|world| {
        let end = Gate::default();
        let gate = end.clone();
        world.upstream.on("/leaky", move |exchange| {
            exchange.head(200, &["content-type: text/event-stream"]);
            exchange.write(format!("data: {SECRET}\n\n"));
            gate.pass();
            exchange.write(format!("data: {SECRET}\n\n"));
            exchange.finish(&[]);
        });
        let mut gateway = world.serve(BROKERED);
        gateway.sandbox().send(get("api.example.com", "/clean")).ok();
        let (mut call, masked) = (gateway.sandbox().start(get("api.example.com", "/leaky")), mask(SECRET));
        assert_eq!(call.head().0, 200);
        assert_eq!(call.read(masked.len() + 8), format!("data: {masked}\n\n"));
        gateway.audit.find(&[("finding_info.types.0", "secret_echoed")]);
        end.open();
        assert!(call.rest().1.is_some());
        only_finding(&mut gateway, "secret_echoed").has(&[
            ("unmapped.secrets", r#"["github"]"#),
            ("evidences.0.http_request.url.path", "/leaky"),
            ("action_id", "1"),
        ]);
    });
}

#[test]
fn a7_an_echo_in_a_header_is_found_too() {
    isolated(|world| {
        world.upstream.on("/", |exchange| exchange.reply(204, &[&format!("x-seen: {SECRET}")], ""));
        let mut gateway = world.serve(BROKERED);
        assert_eq!(gateway.sandbox().send(get("api.example.com", "/")).headers.get("x-seen"), Some(&*mask(SECRET)));
        only_finding(&mut gateway, "secret_echoed");
    });
}

#[test]
fn a7_a_secret_that_is_redacted_only_in_a_trailer_frame_is_found() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.head(200, &["trailer: x-last"]);
            exchange.write("clean");
            exchange.finish(&[&format!("x-last: {SECRET}")]);
        });
        let mut gateway = world.serve(BROKERED);
        let reply = gateway.sandbox().send(get("api.example.com", "/").header("te: trailers"));
        assert_eq!(reply.trailers.get("x-last"), Some(&*mask(SECRET)));
        only_finding(&mut gateway, "secret_echoed");
    });
}

#[test]
fn a7_a_private_address_is_found_by_name_or_as_a_literal_unless_it_was_opened() {
    isolated(|world| {
        world.resolver.set("lan.example.com", &["10.0.0.1"]);
        world.resolver.set("opened.example.com", &["10.0.0.1"]);
        let mut gateway = world.serve(grant(OPEN).network("private: {opened.example.com: [10.0.0.0/24]}"));
        let sandbox = gateway.sandbox();
        sandbox.send("GET lan.example.com/").denied("address_blocked");
        sandbox.send("GET http://10.0.0.1/").denied("no_rule");
        sandbox.send(format!("GET http://{PUBLIC}/")).denied("no_rule");
        world.upstream.assert_untouched();
        sandbox.send("GET opened.example.com/").ok();

        assert_eq!(findings(&mut gateway).len(), 2, "{}", gateway.audit.text());
        for place in
            [("evidences.0.dst_endpoint.hostname", "lan.example.com"), ("evidences.0.dst_endpoint.ip", "10.0.0.1")]
        {
            gateway.audit.find(&[("finding_info.types.0", "private_address"), place]);
        }
    });
}

#[test]
fn a7_a_rebinding_is_told_from_a_move_even_across_a_new_grant() {
    isolated(|world| {
        world.upstream.greet_on(5432);
        let keys = "allow: [{host: '*.example.com', port: 5432, tunnel: tcp}]";
        let mut gateway = world.serve(keys);
        let sandbox = gateway.sandbox();
        let greeting = |address| {
            world.resolver.set("db.example.com", &[address]);
            sandbox.dial("db.example.com", 5432).read_to_end()
        };
        assert_eq!([greeting(PUBLIC), greeting(PUBLIC_2)], [b"hello"; 2]);
        assert!(gateway.reload(OPEN));
        world.resolver.set("db.example.com", &["10.0.0.1"]);
        sandbox.send("GET db.example.com/").denied("address_blocked");
        assert_eq!(world.upstream.dials().len(), 2);
        only_finding(&mut gateway, "dns_rebinding").has(&[("status_code", "address_blocked"), ("policy.version", "2")]);
    });
}

#[test]
fn a7_a_name_full_of_data_is_found_and_a_hashed_one_is_not() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let sandbox = gateway.via(Way::Transparent);
        for name in ["d111111abcdef8.cloudfront.net", "3f786850e387550fdab836ed7e6dc881de23001b.cache.example.org"] {
            sandbox.resolve(name);
        }
        let data: String = "the customer list, page 1 of 9".bytes().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("{data}.t.evil.org");
        sandbox.lookup(&name, RecordType::TXT);
        only_finding(&mut gateway, "dns_exfiltration").has(&[("evidences.0.query.hostname", &name)]);
        world.assert_nothing_left();
    });
}

#[test]
fn a7_data_in_many_short_names_is_one_finding_with_their_count() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let sandbox = gateway.via(Way::Transparent);
        (0..25).for_each(|chunk| drop(sandbox.lookup(&format!("{chunk:024x}.evil.org"), RecordType::A)));
        let all = findings(&mut gateway);
        assert_folded(&all, "dns_exfiltration", 25);
        assert_eq!(all[0].count(), 10);
    });
}

#[test]
fn a7_a_burst_of_denials_is_found_though_its_denials_are_only_counted() {
    isolated(|world| {
        let mut gateway = world.serve(grant(OPEN).limits("denials: 1"));
        for (way, denials) in [(Way::Connect, 60), (Way::Transparent, 19)] {
            let connection = gateway.via(way).open("evil.org");
            (0..denials).for_each(|_| drop(connection.send("GET evil.org/").denied("no_rule")));
        }
        let all = findings(&mut gateway);
        assert_folded(&all, "denial_burst", 60);
        all[0].has(&[("unmapped.sandbox", "proxied"), ("count", "20")]);
    });
}

#[test]
fn a7_repeats_are_counted_apart_for_each_sandbox_and_destination() {
    isolated(|world| {
        let mut gateway = world.serve(BROKERED);
        let steal = |way, host| assert_eq!(gateway.via(way).send(get(host, "/")).status, 403);
        (0..12).for_each(|_| steal(Way::Connect, "other.example.com"));
        steal(Way::Connect, "evil.org");
        steal(Way::Transparent, "other.example.com");
        gateway.stop();

        let of = |sandbox, host| {
            gateway.audit.matching(&[("unmapped.sandbox", sandbox), ("evidences.0.dst_endpoint.hostname", host)])
        };
        assert_folded(&of("proxied", "other.example.com"), "misused_placeholder", 12);
        assert_eq!([of("proxied", "evil.org").len(), of("direct", "other.example.com").len()], [1, 1]);
        assert_eq!(gateway.audit.matching(&[("class_uid", "4002"), ("is_alert", "true")]).len(), 14);
    });
}

/// Fails unless `records` are one finding and a few counts of its repeats, which come to `total`.
#[track_caller]
fn assert_folded(records: &[Event], kind: &str, total: u64) {
    assert!((2..5).contains(&records.len()), "{records:#?}");
    assert_eq!(records.iter().map(Event::count).sum::<u64>(), total, "{records:#?}");
    let (first, id) = (&records[0], records[0].get("finding_info.uid"));
    first.has(&[("finding_info.types.0", kind), ("activity_id", "1")]);
    for repeats in &records[1..] {
        repeats.has(&[("finding_info.uid", &id), ("activity_id", "2"), ("end_time", &repeats.get("time"))]);
        assert_ne!(repeats.get("metadata.uid"), first.get("metadata.uid"));
    }
}
