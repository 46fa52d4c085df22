//! The `netns` attachment: a container that was started with no network.

use std::{
    fs,
    io::ErrorKind,
    net::{SocketAddr, UdpSocket},
    os::unix::fs::symlink,
};

use hickory_proto::rr::RecordType;
use nix::sys::signal::Signal;
use tollkeep_conformance::{
    Container, PATIENCE, Process, SECRET, Sandbox, Setup, grant, isolated,
    network::{PUBLIC, PUBLIC_V6},
    request,
};

use crate::common::{BROKERED, OPEN};

fn on(keys: &str, name: &str, path: &str) -> Setup {
    grant(keys).sandboxes(&format!("{name}: {{grant: grant.yaml, attach: {{netns: '{path}'}}}}"))
}

/// Why a connection to the mock upstream cannot be made.
#[track_caller]
fn refusal(container: &Container) -> ErrorKind {
    let to: SocketAddr = format!("{PUBLIC}:80").parse().unwrap();
    container.socket(b'4').connect_timeout(&to.into(), PATIENCE).unwrap_err().kind()
}

#[test]
fn a_container_with_no_network_makes_a_brokered_call_whatever_its_resolver() {
    isolated(|world| {
        let container = world.container();
        let gateway = world.serve(on(BROKERED, "boxed", &container.netns()));
        let sandbox = gateway.contained("boxed", &container);
        assert_eq!(sandbox.env.get("HTTPS_PROXY"), None);
        let address = sandbox.resolve("api.example.com");
        for server in ["127.0.0.1:53", "127.0.0.11:53", "127.0.0.53:53", "10.0.2.3:53", "11.0.0.1:53"] {
            let answer = sandbox.ask(server.parse().unwrap(), &Sandbox::question("api.example.com", RecordType::A));
            assert_eq!(answer.answers[0].data.ip_addr(), Some(address), "{server}");
        }
        sandbox.send("GET closed.example.com/").denied("no_rule");
        sandbox.over(sandbox.dial(&format!("[{PUBLIC_V6}]"), 80)).send("GET closed.example.com/").denied("no_rule");
        let udp = UdpSocket::from(container.socket(b'u'));
        assert_eq!(udp.send_to(b"x", (PUBLIC, 443)).unwrap_err().kind(), ErrorKind::PermissionDenied);
        world.assert_nothing_left();

        sandbox.send(request("GET api.example.com/").with_token()).ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
    });
}

#[test]
fn i5_a_container_has_no_way_out_until_a_dead_gateway_is_back() {
    isolated(|world| {
        let container = world.container();
        let setup = on(BROKERED, "boxed", &container.netns());
        let mut first = world.serve(setup.clone());
        let sandbox = first.contained("boxed", &container);
        let lingering = sandbox.open("api.example.com");
        lingering.send("GET api.example.com/before").ok();
        first.process.signal(Signal::SIGKILL);
        first.process.wait();
        assert_eq!(refusal(&container), ErrorKind::ConnectionRefused);

        // This one is root, which enters a namespace in another way.
        let mut second = Process::spawn(world.command(true).args(["serve", "--config", "../etc/config.yaml"]));
        second.await_stderr("tollkeep: ready");
        sandbox.send(request("GET api.example.com/after").with_token()).ok();
        assert_eq!(world.upstream.targets(), ["/before", "/after"]);
    });
}

#[test]
fn i8_root_of_a_container_can_only_cut_itself_off() {
    isolated(|world| {
        let container = world.container();
        let mut gateway = world.serve(on(OPEN, "boxed", &container.netns()));
        let sandbox = gateway.contained("boxed", &container);
        for mark in [0, 1, u32::MAX] {
            let wire =
                sandbox.connect_with(format!("{PUBLIC}:80").parse().unwrap(), |socket| socket.set_mark(mark).unwrap());
            sandbox.over(wire).send("GET evil.org/").denied("no_rule");
        }
        container.alter("flush-rules");
        assert_eq!(refusal(&container), ErrorKind::ConnectionRefused);
        let straight = sandbox.connect_with("127.0.0.1:4".parse().unwrap(), |_| {});
        sandbox.over(straight).send("GET evil.org/").denied("no_rule");
        world.assert_nothing_left();

        assert!(gateway.reload(on(OPEN, "next", &container.netns())));
        gateway.contained("next", &container).send("GET api.example.com/").ok();
    });
}

#[test]
fn i2_a_namespace_that_changes_hands_brings_no_connection_along() {
    isolated(|world| {
        let container = world.container();
        let mut gateway =
            world.serve(on("allow: [{host: api.example.com}]", "old", &container.netns()).limits("connections: 1"));
        let old = gateway.contained("old", &container);
        let served = old.open("api.example.com");
        let waiting = [(); 3].map(|()| old.dial(PUBLIC, 80));
        waiting.iter().for_each(|wire| assert!(wire.send("GET /old HTTP/1.1\r\nhost: closed.example.com\r\n\r\n")));

        assert!(gateway.reload(on(OPEN, "new", &container.netns())));
        waiting.iter().for_each(|wire| assert_ne!(wire.reply().status, 200));
        assert_ne!(served.send("GET api.example.com/old").status, 200);
        gateway.contained("new", &container).send("GET http://closed.example.com/new").ok();
        assert_eq!(world.upstream.targets(), ["/new"]);
    });
}

#[test]
fn i5_only_a_namespace_with_no_other_way_out_is_attached() {
    isolated(|world| {
        let (linked, served) = (world.container(), world.container());
        linked.alter("add-link");
        let gateway = world.serve(on(OPEN, "boxed", &served.netns()));
        nix::unistd::mkfifo(&world.path("etc/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for (path, cause) in [
            ("/proc/self/ns/net", "the gateway's own namespace"),
            ("/proc/self/ns/uts", "not a network namespace"),
            ("grant.yaml", "not a network namespace"),
            ("pipe", "not a network namespace"),
            ("missing", "Is the container running"),
            (&linked.netns(), "another way out, the link \"veth"),
            (&served.netns(), "in use, by another gateway"),
        ] {
            world.write_serve_setup(&on(OPEN, "boxed", path));
            world
                .tollkeep(&["serve", "--config", "../etc/config.yaml", "--state-dir", "../other"])
                .exits(1)
                .says(cause);
        }
        assert_eq!(refusal(&linked), ErrorKind::NetworkUnreachable, "a refused namespace is left as it was");
        gateway.contained("boxed", &served).send("GET api.example.com/").ok();
    });
}

#[test]
fn i7_containers_that_dial_the_same_address_stay_apart_and_one_may_die() {
    isolated(|world| {
        let (mut narrow, wide) = (world.container(), world.container());
        world.write("etc/wide.yaml", format!("version: 1\n{OPEN}\n"));
        let gateway = world.serve(grant("allow: [{host: api.example.com}]").sandboxes(&format!(
            "narrow: {{grant: grant.yaml, attach: {{netns: {}}}}}, wide: {{grant: wide.yaml, attach: {{netns: {}}}}}",
            narrow.netns(),
            wide.netns()
        )));
        let sandboxes = [gateway.contained("narrow", &narrow), gateway.contained("wide", &wide)];
        sandboxes[0].send("GET closed.example.com/").denied("no_rule");
        sandboxes.iter().for_each(|sandbox| drop(sandbox.send("GET api.example.com/").ok()));
        assert_eq!(world.upstream.requests().iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0, 1]);
        narrow.stop();
        sandboxes[1].send("GET closed.example.com/").ok();
    });
}

#[test]
fn i2_a_path_that_leads_elsewhere_after_a_restart_is_not_attached() {
    isolated(|world| {
        let (first, second) = (world.container(), world.container());
        let (setup, link) = (grant(OPEN).sandboxes(""), world.path("etc/netns"));
        let create = |name, path: &str| {
            world.tollkeep(&["sandbox", "create", name, "--grant", "../etc/grant.yaml", "--netns", path])
        };
        let mut gateway = world.serve(setup.clone());
        symlink(first.netns(), &link).unwrap();
        create("boxed", link.to_str().unwrap()).exits(0);
        create("rival", &first.netns()).exits(1).says("another sandbox holds");
        gateway.contained("boxed", &first).send("GET api.example.com/").ok();
        gateway.stop();

        fs::remove_file(&link).and_then(|()| symlink(second.netns(), &link)).unwrap();
        let gateway = world.serve(setup);
        assert!(world.tollkeep(&["sandbox", "show", "boxed"]).exits(0).stdout.contains("no longer leads"));
        assert_eq!(refusal(&second), ErrorKind::NetworkUnreachable);
        assert_eq!(refusal(&first), ErrorKind::ConnectionRefused);
        for name in ["next", "after-that"] {
            create(name, &first.netns()).exits(0);
            gateway.contained(name, &first).send("GET api.example.com/").ok();
            world.tollkeep(&["sandbox", "revoke", name]).exits(0);
            assert_eq!(refusal(&first), ErrorKind::ConnectionRefused);
        }
    });
}
