//! Sidecar mode. These namespaces have one user, so the second tier shows the sidecar's own way out.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use socket2::{Domain, Socket, Type};
use tollkeep_sidecar::pod::{Mode, SIDECAR_PORT, SIDECAR_UID_ANNOTATION, await_fence, capture};
use tollkeep_sidecar::{Netns, original_destination};

use crate::node::{OUTSIDE, Pod, Primary, accept, assert_echoes, assert_fails, assert_joined, at, on_a_node, udp};

#[test]
fn d13_the_plugin_and_an_init_container_capture_alike() {
    on_a_node(|node| {
        node.kill_gateway();
        for (number, by_plugin) in [(2, true), (3, false)] {
            let mut pod = node.pod(&format!("pod{number}"), number, Primary::Bridge, Some("sidecar"));
            pod.config["runtimeConfig"]["io.kubernetes.cri.pod-annotations"][SIDECAR_UID_ANNOTATION] = "8655".into();
            assert_fails(pod.call("CHECK"), 102, "lost its rules");
            assert!(pod.within(|| await_fence(Mode::Sidecar, Duration::ZERO)).is_err());
            assert!(pod.within(|| capture(0)).is_err());
            for _ in 0..2 {
                if by_plugin { drop(pod.call("ADD").unwrap()) } else { pod.within(|| capture(8655)).unwrap() }
            }
            pod.within(|| await_fence(Mode::Sidecar, Duration::ZERO)).unwrap();
            assert_eq!(pod.call("CHECK"), Ok(Value::Null));

            for ((outside, loopback), own) in OUTSIDE.into_iter().zip(["127.0.0.1", "::1"]).zip(pod.addresses) {
                let (to, sidecar) = (at(outside, 443), at(loopback, SIDECAR_PORT));
                let (_server, datagrams) = (TcpListener::bind(to).unwrap(), UdpSocket::bind(to).unwrap());
                assert_eq!(pod.connect(to).unwrap_err().kind(), ErrorKind::ConnectionRefused, "with no sidecar yet");

                let (listener, dns) =
                    pod.within(|| Ok((TcpListener::bind(sidecar)?, UdpSocket::bind(sidecar)?))).unwrap();
                let (client, accepted) = (pod.connect(to).unwrap(), accept(&listener));
                assert_eq!(original_destination(accepted.as_fd()).unwrap(), Some(to));
                assert_joined(&client, &accepted);
                assert_echoes(&pod.udp(at(outside, 53)), &dns);
                assert_eq!(pod.udp(to).send(b"quic").unwrap_err().kind(), ErrorKind::PermissionDenied);
                assert_echoes(&udp(to), &datagrams);

                let (listener, server) =
                    pod.within(|| Ok((TcpListener::bind((own, 80))?, UdpSocket::bind((own, 80))?))).unwrap();
                assert_joined(&TcpStream::connect((own, 80)).unwrap(), &accept(&listener));
                assert_joined(&pod.connect((own, 80).into()).unwrap(), &accept(&listener));
                assert_echoes(&udp((own, 80).into()), &server);
            }
            assert_eq!((pod.call("DEL"), node.fences()), (Ok(Value::Null), 0));
        }
    });
}

#[test]
fn d13_what_is_addressed_to_loopback_leaves_by_no_other_link() {
    on_a_node(|node| {
        let pod = node.pod("pod", 2, Primary::Bridge, Some("sidecar"));
        pod.within(|| capture(8655)).unwrap();
        assert_loopback_is_confined(&pod);

        // The `netns` attachment, with a link that comes later.
        let container = node.pod("container", 3, Primary::Bridge, None);
        container.sh("ip link delete eth0");
        let _sockets = Netns::open(Path::new(&container.netns())).unwrap().capture().unwrap();
        container.sh("ip link add eth0 type veth peer name far; ip link set far up; ip link set eth0 up
            ip address add 10.9.0.2/24 dev eth0; ip address add fd09::2/64 dev eth0 nodad
            ip route add default via fd09::1 metric 7");
        assert_loopback_is_confined(&container);
    });
}

fn assert_loopback_is_confined(pod: &Pod<'_>) {
    for loopback in ["127.0.0.1", "::1"] {
        // Port 53 is redirected first.
        for to in [at(loopback, 8125), at(loopback, 53)] {
            let socket = pod.within(|| Socket::new(Domain::for_address(to), Type::DGRAM, None)).unwrap();
            socket.bind_device(Some(b"eth0".as_slice())).unwrap();
            let sent = socket.send_to(b"out", &to.into());
            assert_eq!(sent.map_err(|error| error.kind()), Err(ErrorKind::PermissionDenied), "{to}");
        }
        let own = at(loopback, 8125);
        assert_echoes(&pod.udp(own), &pod.within(|| UdpSocket::bind(own)).unwrap());
    }
}
