//! Where no fence can be built, the command does not start, and the reason is given.

use std::{
    fs,
    net::{TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    process::Command,
};

use nix::mount::{MsFlags, mount};
use socket2::{Domain, Socket, Type};
use tollkeep_conformance::{Process, World, isolated};

use super::{GRANT, build_probe, wrapped};

#[test]
fn doctor_passes_where_run_works() {
    isolated(|world| {
        assert!(!world.tollkeep(&["doctor"]).exits(0).says("ok       nftables").stdout.contains("FAILED"));
        Process::spawn(world.command(true).arg("doctor")).wait().exits(0);
    });
}

#[test]
fn i5_without_user_namespaces_nothing_starts() {
    isolated(|world| {
        // The limit of the test's own user namespace, which ends with it.
        fs::write("/proc/sys/user/max_user_namespaces", "0").unwrap();
        refuses(world, &["env"], "user namespaces", "user.max_user_namespaces = ");
    });
}

#[test]
fn i5_without_nftables_nothing_starts() {
    isolated(|world| {
        build_probe(world);
        refuses(world, &["./probe", "without-nftables"], "nftables", "modprobe");
    });
}

#[test]
fn i5_with_a_masked_proc_nothing_starts() {
    isolated(|world| {
        mount(Some("/dev/null"), "/proc/uptime", None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        refuses(world, &["env"], "private mounts", "systempaths=unconfined");
    });
}

#[test]
fn a_plan_that_cannot_be_kept_is_refused() {
    isolated(|world| {
        world.run(GRANT).shell("true").exits(0);
        for (flags, reason) in [
            (&["--share", "../state"][..], "holds the CA's key"),
            (&["--share", "../secrets/github"], "holds a secret"),
            (&["--share", "/dev"], "cannot be shared whole"),
            (&["--share", "../missing"], "No such file"),
            (&["--hide", "../tmp", "--share", "../tmp/."], "both --hide and --share"),
            (&["--hide", "/"], "nothing to run"),
            (&["--host-port", "53"], "belongs to the fence"),
            (&["--state-dir", "."], "another --state-dir"),
        ] {
            world.run(GRANT).flags(flags).shell("touch ran").exits(125).says(reason);
        }
        for input in ["tmp", "secrets/github"] {
            let input = fs::File::open(world.path(input)).unwrap();
            let mut command = world.run(GRANT).command(&["touch", "ran"]);
            Process::spawn(command.stdin(input)).wait().exits(125).says("cannot be a standard stream");
        }
        assert!(!world.path("work/ran").exists());
    });
}

#[test]
fn d13_a_socket_that_could_be_connected_elsewhere_is_no_standard_stream() {
    isolated(|world| {
        let start = |redirection: &str, socket: OwnedFd| {
            let script = format!(r#"exec "$@" {redirection}"#);
            let command = world.run(GRANT).command(&["touch", "ran"]);
            Process::spawn(wrapped(world, &["sh", "-c", &script, "sh"], &command).stdin(socket)).wait()
        };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let accepted = OwnedFd::from(listener.accept().unwrap().0);
        for redirection in [">&0 </dev/null", "2>&0 </dev/null"] {
            start(redirection, accepted.try_clone().unwrap()).exits(125);
        }
        let (datagrams, _peer) = Socket::pair(Domain::UNIX, Type::DGRAM, None).unwrap();
        let unconnected = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        for socket in [accepted, listener.into(), udp.into(), datagrams.into(), unconnected.into()] {
            start("", socket).exits(125).says("put a pipe in between");
        }
        assert!(!world.path("work/ran").exists());

        for kind in [Type::STREAM, Type::SEQPACKET] {
            let (socket, _peer) = Socket::pair(Domain::UNIX, kind, None).unwrap();
            start(">&0 2>&0", socket.into()).exits(0);
            fs::remove_file(world.path("work/ran")).unwrap();
        }
    });
}

/// Both `run` and `doctor`, started by `wrapper`, name the need and the remedy.
fn refuses(world: &World, wrapper: &[&str], need: &str, remedy: &str) {
    let finish = |command: &Command| Process::spawn(&mut wrapped(world, wrapper, command)).wait();
    let run = finish(&world.run(GRANT).by_root().command(&["touch", "ran"])).exits(125).says(need).says(remedy);
    assert!(run.stdout.is_empty() && !world.path("work/ran").exists());
    finish(world.command(true).arg("doctor")).exits(1).says(&format!("FAILED   {need}")).says(remedy);
}
