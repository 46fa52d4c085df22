//! Syslog over TCP and TLS.

use tollkeep_conformance::{Wire, isolated};

use super::*;

fn counted(wire: &Wire) -> Option<String> {
    let length = String::from_utf8(wire.read_through(" ")?.into()).unwrap().trim().parse().unwrap();
    Some(String::from_utf8(wire.read(length)?.into()).unwrap())
}

fn records(store: &Store) -> Vec<String> {
    store.all().iter().map(|message| message.splitn(8, ' ').last().unwrap().into()).collect()
}

#[test]
fn messages_follow_rfc_5424_in_either_framing() {
    isolated(|world| {
        let ((secure, inner), (plain, other)) = (Store::pair(), Store::pair());
        world.upstream.on_tls_port(6514, move |wire| inner.keep(std::iter::from_fn(|| counted(&wire))));
        world.upstream.on_port(5140, move |wire| {
            other.keep(String::from_utf8(wire.read_to_end()).unwrap().split_terminator('\n').map(Into::into));
        });
        let sinks = "sinks: {secure: {type: syslog, url: 'tls://siem.example.com'}, \
                     plain: {type: syslog, url: 'tcp://10.0.0.9:5140', framing: newline, facility: authpriv}}";
        let mut gateway = world.serve(with_audit(world, sinks));
        visit(&gateway, ["fine"]);
        gateway.sandbox().send("GET evil.org/loot").denied("no_rule");
        gateway.stop();
        for (store, path, expected) in [
            (&secure, "fine", ["<134>1", "tollkeep", "-", "allowed", "-"]),
            (&plain, "loot", ["<85>1", "tollkeep", "-", "denied", "-"]),
        ] {
            assert_eq!(records(store), lines(&gateway.audit));
            let message = store.all().into_iter().find(|message| has_path(message, path)).unwrap();
            let words: Vec<_> = message.split(' ').collect();
            assert_eq!([0, 3, 4, 5, 6].map(|at| words[at]), expected);
        }
    });
}

#[test]
fn what_a_receiver_dropped_in_silence_is_sent_again() {
    isolated(|world| {
        let ((store, inner), connections) = (Store::pair(), std::sync::atomic::AtomicUsize::new(0));
        // Every write succeeds. The first receiver dies with its data unread, and the second with it unstored.
        world.upstream.on_port(514, move |wire| match connections.fetch_add(1, SeqCst) {
            0 => std::thread::sleep(std::time::Duration::from_secs(1)),
            1 => drop(counted(&wire)),
            _ => inner.keep(std::iter::from_fn(|| counted(&wire))),
        });
        let mut gateway = world.serve(with_sink(world, "type: syslog, url: 'tcp://siem.example.com'"));
        visit(&gateway, ["one"]);
        store.await_path("one");
        gateway.stop().says("may not have read it all");
        assert_eq!(records(&store), lines(&gateway.audit));
    });
}

#[test]
fn a10_a_long_message_is_cut_and_counted_and_blocks_nothing() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        // Like syslog-ng, it hangs up on a frame over its limit.
        world.upstream.on_port(514, move |wire| {
            inner.keep(std::iter::from_fn(|| counted(&wire)).take_while(|message| message.len() <= 4000));
        });
        let keys = "type: syslog, url: 'tcp://siem.example.com', max_message: 4000";
        let mut gateway = world.serve(with_sink(world, keys));
        let long = "a".repeat(2000);
        visit(&gateway, [format!("{long}?{long}=1"), "next".into()]);
        store.await_path("next");
        await_metric(r#"records_total{sink="siem",outcome="refused"} 1"#);
        gateway.stop().says("Raise its `max_message`");
        let (received, written) = (records(&store), lines(&gateway.audit));
        assert_eq!(received.len(), written.len());
        let cut: Vec<_> = received.iter().zip(&written).filter(|(got, line)| got != line).collect();
        let [(got, line)] = cut[..] else { panic!("{cut:?}") };
        assert!(line.starts_with(got.as_str()) && has_path(got, &long));
    });
}
