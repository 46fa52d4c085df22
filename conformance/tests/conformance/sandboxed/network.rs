//! Everything is captured or refused, and loopback is the sandbox's own.

use std::{
    env, fs,
    io::{ErrorKind, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket},
    os::unix::fs::symlink,
    path::Path,
    process::Command,
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
    sys::signal::Signal,
};
use tollkeep_conformance::{
    PATIENCE, Process, eventually, isolated,
    network::{PUBLIC, PUBLIC_V6},
    sandboxed,
};

use super::{GRANT, build_probe, by_user_and_root, live_processes, refused, wrapped};

const LOCAL: Ipv4Addr = Ipv4Addr::LOCALHOST;

#[test]
fn d13_tcp_to_any_address_and_port_is_judged_and_audited() {
    let targets = [(PUBLIC, 80), (PUBLIC, 5432), (PUBLIC_V6, 8080), ("10.0.0.9", 1), ("::ffff:11.0.0.2", 65535)];
    sandboxed(
        |world| {
            for run in by_user_and_root(world) {
                run.inside();
            }
            for (_, port) in targets {
                let denied =
                    world.run_audit().matching(&[("dst_endpoint.port", &port.to_string()), ("action_id", "2")]);
                assert_eq!(denied.len(), 2, "port {port}: {}", world.run_audit().text());
            }
            world.assert_nothing_left();
        },
        || {
            for (address, port) in targets {
                let reply = get((address, port), &format!("other.example.com:{port}"));
                assert!(reply.starts_with("HTTP/1.1 403"), "{address} {port}: {reply}");
            }
        },
    );
}

#[test]
fn d13_a_granted_host_needs_no_proxy_variable_and_heeds_none() {
    sandboxed(
        |world| {
            let run = world.run("allow: [{host: api.example.com, scheme: http}]");
            run.env("https_proxy", "http://127.0.0.1:3128").env("ALL_PROXY", "socks5://127.0.0.1:1080").inside();
            assert_eq!(world.upstream.targets(), ["/", "/"]);
        },
        || {
            assert_eq!(env::vars().find(|(name, _)| name.to_lowercase().ends_with("_proxy")), None);
            assert!(get(("api.example.com", 80), "api.example.com").starts_with("HTTP/1.1 200"));
            assert!(get((PUBLIC_V6, 80), "api.example.com").starts_with("HTTP/1.1 200"));
        },
    );
}

#[test]
fn d13_other_traffic_fails_at_once() {
    sandboxed(
        |world| {
            let listener = UdpSocket::bind("[::]:443").unwrap();
            for run in by_user_and_root(world) {
                run.inside();
            }
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.recv(&mut [0; 16]).unwrap_err().kind(), ErrorKind::WouldBlock);
        },
        || {
            for (from, to) in [("0.0.0.0:0", PUBLIC), ("0.0.0.0:0", "224.0.0.251"), ("[::]:0", PUBLIC_V6)] {
                assert!(UdpSocket::bind(from).unwrap().send_to(b"quic", (to, 443)).is_err(), "UDP to {to}");
            }
            let ping =
                socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, Some(socket2::Protocol::ICMPV4));
            let echo = |to: &str| {
                let to = SocketAddr::new(to.parse().unwrap(), 0);
                ping.as_ref().unwrap().send_to(&[8, 0, 0, 0, 0, 0, 0, 1], &to.into()).map_err(|error| error.kind())
            };
            assert_eq!(echo(PUBLIC), Err(ErrorKind::PermissionDenied));
            assert_eq!(echo("127.0.0.1"), Ok(8));
        },
    );
}

#[test]
fn i9_the_command_cannot_change_nftables_routes_or_links() {
    let keys = "allow: [{host: api.example.com, scheme: http}]";
    sandboxed(
        |world| {
            build_probe(world);
            for run in [world.run(keys), world.run(keys).by_root()] {
                run.inside();
            }
            let denied = world.run_audit().matching(&[("class_uid", "4002"), ("status_code", "no_rule")]);
            assert_eq!(denied.len(), 2, "{denied:?}");
            assert_eq!(world.upstream.targets(), ["/", "/"]);
        },
        || {
            let changes = ["nftables", "route", "link"];
            let barred = changes.map(|change| refused(change, Errno::EPERM)).concat();
            let made = changes.map(|change| format!("{change}: ok\n")).concat();
            assert_eq!(
                Process::spawn(Command::new("./probe").arg("unfence")).wait().exits(0).stdout,
                format!("{barred}user namespace: ok\n{barred}network namespace: ok\n{made}")
            );
            let reply = get((PUBLIC, 80), "other.example.com");
            assert!(reply.starts_with("HTTP/1.1 403") && reply.contains("tollkeep-denial: no_rule"), "{reply}");
            assert!(get(("api.example.com", 80), "api.example.com").starts_with("HTTP/1.1 200"));
        },
    );
}

#[test]
fn d12_dns_to_any_server_is_answered_by_the_gateway() {
    sandboxed(
        |world| {
            world.run(GRANT).inside();
            world.assert_nothing_left();
        },
        || {
            let mut query = Message::query();
            query.add_query(Query::query(Name::from_ascii("api.example.com.").unwrap(), RecordType::A));
            let query = query.to_vec().unwrap();
            let is_synthetic = |answer: &[u8]| answer[answer.len() - 4] == 198;
            for server in ["127.0.0.1", "127.0.0.53", "127.0.0.11", PUBLIC, "::1", PUBLIC_V6] {
                let udp = UdpSocket::bind("[::]:0").unwrap();
                udp.set_read_timeout(Some(PATIENCE)).unwrap();
                udp.connect((server, 53)).and_then(|()| udp.send(&query)).unwrap();
                let mut answer = [0; 512];
                let length = udp.recv(&mut answer).expect(server);
                assert!(is_synthetic(&answer[..length]), "UDP to {server}");

                let mut tcp = TcpStream::connect((server, 53)).unwrap();
                tcp.write_all(&[&[0, query.len() as u8], &query[..]].concat()).unwrap();
                tcp.read_exact(&mut answer[..2 + length]).expect(server);
                assert!(is_synthetic(&answer[..2 + length]), "TCP to {server}");
            }
        },
    );
}

/// As on a desktop: `resolv.conf` leads into `/run`, and other sources come before DNS.
#[test]
fn the_hosts_own_name_service_neither_bypasses_nor_breaks_dns() {
    sandboxed(
        |world| {
            world.write("system/nsswitch.conf", "passwd: files\nhosts: files [NOTFOUND=return] dns\n");
            world.write("system/hosts", "127.0.0.1 localhost api.example.com\n");
            world.write("run/resolve/stub.conf", "nameserver 127.0.0.53\nsearch corp.example\noptions ndots:5\n");
            symlink("../run/resolve/stub.conf", world.path("system/resolv.conf")).unwrap();
            for (ours, theirs) in [("system", "/etc"), ("run", "/run")] {
                mount(Some(&world.path(ours)), theirs, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
            }
            world.run(GRANT).inside();
        },
        || {
            let first = |name: &str| (name, 443).to_socket_addrs().expect(name).next().unwrap().ip();
            assert!(first("api.example.com").to_string().starts_with("198.1"));
            assert!(first("localhost").is_loopback());
            assert!(first(nix::unistd::gethostname().unwrap().to_str().unwrap()).is_loopback());
            assert_eq!(fs::read_to_string("/etc/resolv.conf").unwrap(), "nameserver 127.0.0.1\n");
        },
    );
}

#[test]
fn a_kernel_without_ipv6_is_fenced_too() {
    isolated(|world| {
        build_probe(world);
        let run = world.run(GRANT).command(&["./probe", "knock"]);
        let mut process = Process::spawn(&mut wrapped(world, &["./probe", "without-ipv6"], &run));
        process.await_stdout("knock: ok");
        world.run_audit().find(&[("class_uid", "4002"), ("status_code", "no_rule")]);
        world.assert_nothing_left();
    });
}

#[test]
fn loopback_is_the_sandboxes_own() {
    sandboxed(
        |world| {
            world.run(GRANT).inside();
            world.assert_nothing_left();
            assert!(world.run_audit().decisions().is_empty(), "{}", world.run_audit().text());
        },
        || {
            // The host's mock listens on both of these.
            for port in [80, 443] {
                assert_eq!(TcpStream::connect((LOCAL, port)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            }
            for (bound, dialled) in [("0.0.0.0:80", "127.0.0.1:80"), ("[::]:3128", "[::1]:3128"), ("127.9.9.9:0", "")] {
                let listener = TcpListener::bind(bound).unwrap();
                let address = dialled.parse().unwrap_or(listener.local_addr().unwrap());
                let client = TcpStream::connect(address).unwrap();
                assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
            }
            let udp = UdpSocket::bind((LOCAL, 5353)).unwrap();
            udp.send_to(b"mine", (LOCAL, 5353)).unwrap();
            assert_eq!(udp.recv(&mut [0; 8]).unwrap(), 4);
        },
    );
}

#[test]
fn a_burst_of_connections_is_queued() {
    sandboxed(
        |world| drop(world.run(GRANT).inside()),
        || {
            let address = SocketAddr::new(PUBLIC.parse().unwrap(), 80);
            let open = |_| ask(TcpStream::connect_timeout(&address, PATIENCE).unwrap(), "tollkeep.internal");
            for stream in (0..900).map(open).collect::<Vec<_>>() {
                assert!(read_all(stream).starts_with("HTTP/1.1 200"));
            }
        },
    );
}

#[test]
fn host_port_opens_one_port_of_the_host_as_an_audited_tunnel() {
    sandboxed(
        |world| {
            let (open, shut) = (TcpListener::bind((LOCAL, 7001)).unwrap(), TcpListener::bind((LOCAL, 7002)).unwrap());
            let mut run = world.run(GRANT).flags(&["--host-port", "7001"]).spawn_inside();
            for _ in 0..2 {
                open.accept().unwrap().0.write_all(b"from the host").unwrap();
            }
            run.wait().exits(0);
            world.run_audit().find(&[("class_uid", "4001"), ("dst_endpoint.port", "7001"), ("action_id", "1")]);
            shut.set_nonblocking(true).unwrap();
            assert_eq!(shut.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        },
        || {
            for address in ["127.0.0.1:7001", "[::1]:7001"] {
                assert_eq!(read_all(TcpStream::connect(address).unwrap()), "from the host");
            }
            assert_eq!(TcpStream::connect((LOCAL, 7002)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        },
    );
}

#[test]
fn publish_names_the_address_that_is_taken_and_the_remedy() {
    isolated(|world| {
        for address in ["127.0.0.1:7001", "[::1]:7001"] {
            let _taken = TcpListener::bind(address).unwrap();
            let run = world.run(GRANT).flags(&["--publish", "7001"]);
            run.shell("true").exits(125).says(address).says("Free the address");
        }
    });
}

#[test]
fn publish_opens_single_ports_of_the_sandbox_to_the_hosts_loopback() {
    sandboxed(
        |world| {
            let mut run = world.run(GRANT).flags(&["--publish", "7001", "--publish", "7002"]).spawn_inside();
            run.await_stdout("listening");
            for shut in [("127.0.0.1", 7003), (PUBLIC, 7001)] {
                assert_eq!(TcpStream::connect(shut).unwrap_err().kind(), ErrorKind::ConnectionRefused, "{shut:?}");
            }
            for port in [7001, 7002] {
                assert_eq!(read_all(TcpStream::connect((LOCAL, port)).unwrap()), "from the sandbox");
            }
            world.write("work/done", "");
            run.wait().exits(0);
        },
        || {
            let listeners = ["127.0.0.1:7001", "[::1]:7002", "0.0.0.0:7003"].map(|at| TcpListener::bind(at).unwrap());
            println!("listening");
            for listener in &listeners[..2] {
                listener.accept().unwrap().0.write_all(b"from the sandbox").unwrap();
            }
            eventually("the host to finish", || Path::new("done").exists().then_some(()));
        },
    );
}

#[test]
fn i5_the_sandbox_dies_with_the_gateway() {
    isolated(|world| {
        for run in by_user_and_root(world) {
            let mut process =
                Process::spawn(&mut run.command(&["sh", "-c", "trap '' TERM HUP; sleep 100 & sleep 100"]));
            let sleepers = || live_processes().iter().filter(|name| *name == "sleep").count();
            eventually("both children to start", || (sleepers() == 2).then_some(()));
            process.signal(Signal::SIGKILL);
            process.wait();
            eventually("the sandbox to end", || (sleepers() == 0).then_some(()));
        }
    });
}

fn get(address: (&str, u16), host: &str) -> String {
    read_all(ask(TcpStream::connect(address).unwrap(), host))
}

fn ask(mut stream: TcpStream, host: &str) -> TcpStream {
    stream.write_all(format!("GET / HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n").as_bytes()).unwrap();
    stream
}

fn read_all(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_to_string(&mut text).unwrap();
    tollkeep_conformance::inspect("what a sandbox received", text.as_bytes());
    text
}
