//! Where a sink's credential goes, and the settings that are refused.

use tollkeep_conformance::{SECRET, isolated, mask};

use super::*;

#[test]
fn a2_a_rejected_token_is_read_again_and_never_logged() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on(HEC, move |exchange| {
            let records = splunk::records(exchange);
            let given = exchange.request.headers.get("authorization").unwrap().to_owned();
            if !given.ends_with(SECRET) {
                return exchange.reply(403, &[], format!("\x1b[2J{given} is invalid\nforged line"));
            }
            inner.keep(records);
            exchange.reply(200, &[], SUCCESS);
        });
        let mut gateway = world.serve(with_sink(world, SPLUNK));
        visit(&gateway, ["one"]);
        await_failure();
        world.write("secrets/sink", SECRET);
        store.await_path("one");
        gateway.audit.find(&[("unmapped.change", "secret_rotate"), ("entity.name", "siem.token")]);
        gateway.stop().says(&format!("`credentials`):  [2JSplunk {} is invalid forged line", mask(ROTATED)));
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a2_a_key_in_the_url_is_never_logged() {
    isolated(|world| {
        world.upstream.on("/in/pathCanary0123456789", |exchange| {
            exchange.read_body();
            let complaint = format!("Cannot POST {}", exchange.request.target);
            exchange.reply(404, &[], complaint);
        });
        let url = "https://siem.example.com/in/pathCanary0123456789";
        let keys = format!("type: otlp_logs, url: '{url}?key=queryCanary0123456789', flush_within: 300ms");
        let mut gateway = world.serve(with_sink(world, &keys));
        await_failure();
        gateway.stop().says("Cannot POST /in/***?key=***");

        world.write("secrets/config.yaml", format!("version: 1\naudit: {{sinks: {{siem: {{url: '{url}'}}}}}}"));
        let output = world.tollkeep(&["check", "../secrets/config.yaml"]).exits(1).says("a sink needs a `type`");
        assert!(!output.stderr.contains("pathCanary"), "{}", output.stderr);
    });
}

#[test]
fn i9_a_command_gets_no_sinks_credential() {
    isolated(|world| {
        let store = Store::splunk(world);
        let other = "type: splunk, url: 'https://siem.example.com', token: 'env:HEC_TOKEN'";
        world.write("secrets/sink", ROTATED);
        let setup = grant(KEYS).more(&format!("audit: {{sinks: {{siem: {{{SPLUNK}}}, other: {{{other}}}}}}}"));
        let run = world.run(setup).env("HEC_TOKEN", "hec-Canary7Qm").env("COPY", ROTATED).env("PLAIN", "kept");
        // The harness fails on a real secret in the output.
        let output = run.shell("env; cat ../secrets/sink; ls ../state/sinks || echo unseen").exits(0);
        output.says("PLAIN=kept").says("unseen");
        assert_eq!(store.all().len(), 2 * lines(&world.run_audit()).len());
    });
}

#[test]
fn a_receiver_that_is_not_trusted_gets_nothing() {
    isolated(|world| {
        let store = Store::splunk(world);
        let mut gateway = world.serve(with_sink(world, &SPLUNK.replace("siem.", "misnamed.")));
        visit(&gateway, ["one"]);
        await_failure();
        assert_eq!(world.upstream.targets(), ["/one"]);
        assert!(gateway.reload(with_sink(world, SPLUNK)));
        gateway.stop().says("TLS with misnamed.example.com:443 failed");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a_sink_that_could_never_deliver_stops_the_start_or_the_reload() {
    isolated(|world| {
        let unset = with_sink(world, "type: splunk, url: 'https://siem.example.com', token: 'env:HEC_TOKEN'");
        let mut gateway = world.serve(with_audit(world, ""));
        assert!(!gateway.reload(unset.clone()));
        gateway.stop().says("the sink siem cannot start: env:HEC_TOKEN is unavailable");
        world.tollkeep(&["serve", "--config", "../etc/config.yaml"]).exits(1).says("env:HEC_TOKEN is unavailable");
        world.tollkeep(&["sandbox", "env", "proxied", "--config", "../etc/config.yaml"]).exits(0);
        world.write_serve_setup(&with_sink(world, SPLUNK));
        let run = world.bare_run().flags(&["--config", "../etc/config.yaml", "--audit", "/dev/null"]);
        run.shell("true").exits(125).says("must be a real file");
        world.assert_nothing_left();
    });
}

#[test]
fn check_names_what_is_wrong_with_a_sink_and_shows_no_secret() {
    isolated(|world| {
        let check = |keys: &str| {
            world.write("secrets/config.yaml", format!("version: 1\naudit: {{{keys}}}"));
            world.tollkeep(&["check", "../secrets/config.yaml"])
        };
        let sink = |keys: &str| check(&format!("sinks: {{siem: {{{keys}}}}}"));
        let (secure, plain) = ("type: splunk, url: 'https://a.example'", "type: splunk, url: 'http://a.example'");
        for (keys, complaint) in [
            ("url: 'https://a.example'".into(), "a sink needs a `type`"),
            ("type: splunk, url: a.example:8088".into(), "starts with http:// or https://"),
            ("type: syslog, url: 'tcp://a.example', max_message: 64".into(), "less than 4kB"),
            ("type: syslog, url: 'udp://a.example'".into(), "starts with tcp:// or tls://"),
            ("type: syslog, url: 'tcp://a.example', token: 'env:T'".into(), "`token`"),
            ("type: syslog, url: 'tcp://a.example', ca_files: [../etc/upstream-ca.pem]".into(), "has no TLS"),
            ("type: splunk, url: 'https://me:Canary7Qm@a.example'".into(), "cannot hold a login"),
            (format!("{secure}, token: Canary7Qm"), "`token: env:NAME`"),
            (format!("{secure}, tokn: Canary7Qm"), "`token`"),
            (format!("{secure}, headers: {{Authorization: Canary7Qm}}"), "use `token` or `credentials`"),
            (format!("{secure}, headers: {{content-length: 1}}"), "sets `content-length` itself"),
            (format!("{secure}, token: 'env:T', credentials: 'env:C'"), "keep one"),
            (format!("{plain}, token: 'env:T'"), "would be sent without TLS"),
        ] {
            let keys: String = keys;
            sink(&keys).exits(1).says(complaint);
        }
        sink(&format!("{plain}, token: 'env:T', plain_http: allow")).exits(0);
        sink("type: splunk, url: 'HTTP://localhost:8088', token: 'env:T'").exits(0);
        sink("type: syslog, url: 'tls://[::1]', ca_files: [../etc/upstream-ca.pem]").exits(0);
        check("file: /dev/stdout, sinks: {copy: {type: stdout}}").exits(1).says("must be a real file");
    });
}
