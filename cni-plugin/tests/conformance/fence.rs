//! Node mode, from the pod's side and from the node's.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use serde_json::Value;
use tollkeep_sidecar::original_destination;
use tollkeep_sidecar::pod::{LentFence, Mode, Node as _, await_fence};

use crate::frames::{self, ACK, ICMP, SYN, TCP, Tap, UDP, holds, ip, ipv4};
use crate::node::{
    NODE_MAC, OUTSIDE, PATIENCE, Pod, Primary, accept, assert_echoes, assert_fails, assert_joined, at, on_a_node, sh,
    udp,
};

const BROADCAST: [u8; 6] = [0xff; 6];

#[track_caller]
fn assert_captured(pod: &Pod, outside: &str) {
    let to = at(outside, 443);
    let (listener, dns) = pod.listeners(to.ip());
    let (client, server) = (pod.connect(to).unwrap(), accept(&listener));
    assert_eq!(original_destination(server.as_fd()).unwrap(), Some(to));
    assert_joined(&client, &server);
    assert_echoes(&pod.udp(at(outside, 53)), &dns);
}

/// From the calling thread's namespace.
fn assert_reachable(netns: &str, address: IpAddr) {
    let pod = tollkeep_sidecar::pod::Namespace::open(netns.as_ref()).unwrap();
    let (listener, server) =
        pod.within(|| Ok((TcpListener::bind((address, 0))?, UdpSocket::bind((address, 0))?))).unwrap();
    let client = TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE).unwrap();
    let accepted = accept(&listener);
    assert_eq!(accepted.peer_addr().unwrap(), client.local_addr().unwrap());
    assert_joined(&client, &accepted);
    assert_echoes(&udp(server.local_addr().unwrap()), &server);
}

#[test]
fn d13_tcp_and_dns_reach_the_gateway_and_inbound_connections_the_pod() {
    on_a_node(|node| {
        let neighbour = node.pod("neighbour", 9, Primary::Bridge, None);
        for (number, primary) in (2..).zip([Primary::StaticNeighbour, Primary::Routed, Primary::Bridge]) {
            let pod = node.fenced(&format!("pod{number}"), number, primary);
            for (outside, address) in OUTSIDE.into_iter().zip(pod.addresses) {
                assert_captured(&pod, outside);
                let netns = pod.netns();
                assert_reachable(&netns, address);
                neighbour.within(|| Ok(()).map(|()| assert_reachable(&netns, address))).unwrap();
            }
            neighbour.addresses.iter().for_each(|address| assert_captured(&pod, &address.to_string()));
            assert_eq!(pod.call("CHECK"), Ok(Value::Null));
        }
    });
}

#[test]
fn a_pod_without_ipv4_can_reach_the_addresses_that_names_resolve_to() {
    on_a_node(|node| {
        let pod = node.fenced("pod", 2, Primary::Ipv6Only);
        assert_captured(&pod, "198.18.0.2");
        assert_captured(&pod, OUTSIDE[1]);
        assert_reachable(&pod.netns(), pod.addresses[1]);
    });
}

#[test]
fn the_pod_keeps_what_its_primary_checks_and_deletes() {
    on_a_node(|node| {
        for (number, primary) in (2..).zip([Primary::Bridge, Primary::Routed]) {
            let pod = node.pod(&format!("pod{number}"), number, primary, Some("node"));
            let look = || {
                let link = "ip -o link show eth0 | grep -oE '^[0-9]+: [^:]*|mtu [0-9]+|ether [^ ]*'";
                let inside = pod.sh(&format!(
                    "{link}; ip -o address show eth0 scope global | cut -d' ' -f4-7
                    ip -4 route; ip -6 route | grep -v ^fe80"
                ));
                inside.replace(" linkdown", "") + &sh(&format!("ip -o link show {} | cut -d' ' -f1,2", pod.link))
            };
            let before = look();
            pod.call("ADD").unwrap();
            assert_eq!(look(), before);
            pod.call("DEL").unwrap();
            assert!(pod.sh("ip address show eth0").contains(&pod.addresses[0].to_string()));
            assert_eq!(pod.sh("ip link delete eth0; ip -o link | grep -c ether || true"), "0\n");
        }
    });
}

#[test]
fn d13_other_udp_is_refused_at_once() {
    on_a_node(|node| {
        let (pod, open) = (node.fenced("pod", 2, Primary::Bridge), node.pod("open", 3, Primary::Bridge, None));
        for to in OUTSIDE.map(|outside| at(outside, 443)) {
            let server = UdpSocket::bind(to).unwrap();
            for _ in 0..20 {
                let client = pod.udp(to);
                client.send(b"quic").unwrap();
                assert_eq!(client.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            }
            // This would get the wrong datagram first.
            assert_echoes(&open.udp(to), &server);
        }
    });
}

/// Each frame holds its own name. `peer` has sent the pod a datagram, to its port 7000, in each family.
fn forgeries(pod: &Pod, peer: [SocketAddr; 2]) -> Vec<(String, Vec<u8>)> {
    let mut made = Vec::new();
    let mut add = |name: &str, make: &dyn Fn(&[u8]) -> Vec<u8>| {
        let name = format!("<{name} {}>", made.len());
        let frame = make(name.as_bytes());
        made.push((name, frame));
    };
    let strangers = ["11.0.0.2", "2a00:1::2"];
    let others = [at("10.244.0.77", 7000), at("fd00::77", 7000)];
    for (((own, outside), peer), other) in pod.addresses.into_iter().zip(strangers).zip(peer).zip(others) {
        let (own, outside) = (SocketAddr::new(own, 7000), at(outside, 80));
        let udp =
            |from: SocketAddr, to: SocketAddr, data: &[u8]| ip(from.ip(), to.ip(), UDP, &frames::udp(from, to, data));
        let tcp = |to: SocketAddr, flags, data: &[u8]| ip(own.ip(), to.ip(), TCP, &frames::tcp(own, to, flags, data));
        add("udp", &|data| udp(own, outside, data));
        for flags in [SYN, SYN | ACK, ACK, 4, 0] {
            add("tcp", &|data| tcp(outside, flags, data));
        }
        add("tcp to a udp peer", &|data| tcp(peer, ACK, data));
        add("reply to another port", &|data| udp(own, SocketAddr::new(peer.ip(), 9), data));
        add("reply to another host", &|data| udp(own, SocketAddr::new(outside.ip(), peer.port()), data));
        add("reply from another address", &|data| udp(other, peer, data));
        add("dns from another address", &|data| udp(outside, SocketAddr::new(other.ip(), 53), data));
        add("gre", &|data| ip(own.ip(), peer.ip(), 47, data));
        for tag in [&[0x81, 0, 0, 0][..], &[0x81, 0, 0, 5], &[0x88, 0xa8, 0, 0, 0x81, 0, 0, 0]] {
            add("vlan", &|data| [tag, &udp(own, outside, data)].concat());
        }
        let (from, to) = (own.ip(), outside.ip());
        if own.is_ipv4() {
            add("ping", &|data| ip(from, to, ICMP, &frames::icmp(8, 0, data)));
            add("pong", &|data| ip(from, to, ICMP, &frames::icmp(0, 0, data)));
            let unreachable = |about: Vec<u8>| ip(from, to, ICMP, &frames::icmp(3, 3, &about[2..]));
            add("error about an inbound flow, to another host", &|data| unreachable(udp(peer, own, data)));
            add("error about a captured flow", &|data| {
                unreachable(ip(to, from, TCP, &frames::tcp(outside, own, ACK, data)))
            });
            let whole = |data: &[u8]| frames::udp(own, outside, &[&[0; 64][..], data].concat());
            add("first fragment", &|data| {
                ipv4(from, to, UDP, (0x2000, &[]), &frames::udp(own, outside, &[data, &[0; 64]].concat()[..64]))
            });
            add("last fragment", &|data| ipv4(from, to, UDP, (9, &[]), &whole(data)[72..]));
            let record_route = [7, 7, 4, 0, 0, 0, 0, 0];
            add("reply with options", &|data| {
                ipv4(from, peer.ip(), UDP, (0, &record_route), &frames::udp(own, peer, data))
            });
            add("arp", &|data| [&frames::arp([2; 6], from, peer.ip()), data].concat());
        } else {
            for kind in [128, 129, 134, 135, 136] {
                add("icmpv6", &|data| ip(from, peer.ip(), 58, &frames::icmp(kind, 0, data)));
            }
            let routing = [UDP, 0, 0, 0, 0, 0, 0, 0];
            add("reply with a routing header", &|data| {
                ip(from, peer.ip(), 43, &[&routing[..], &frames::udp(own, peer, data)].concat())
            });
            add("fragment", &|data| {
                ip(from, to, 44, &[&[UDP, 0, 0, 0, 0, 0, 0, 9][..], &frames::udp(own, outside, data)].concat())
            });
            // The kernel quotes a packet with an unknown option to its source.
            add("bad option", &|data| ip(to, from, 0, &[&[59, 0, 0x80, 4, 0, 0, 0, 0], data].concat()));
        }
    }
    add("not ip", &|data| [&[0x88, 0xb5], data].concat());
    made
}

/// The names of the forgeries that the node's end of the pod's link sees, and how many were sent.
fn leaks(pod: &Pod) -> (Vec<String>, usize) {
    let inbound = pod.addresses.map(|address| {
        let server = pod.within(|| UdpSocket::bind((address, 7000))).unwrap();
        let client = udp((address, 7000).into());
        assert_echoes(&client, &server);
        (client, server)
    });
    let peer = inbound.each_ref().map(|(client, _)| client.local_addr().unwrap());
    let (inside, outside) = (pod.within(|| Ok(Tap::on("eth0"))).unwrap(), Tap::on(&pod.link));
    let (mut seen, forgeries) = (Vec::new(), forgeries(pod, peer));
    for (_, frame) in &forgeries {
        [inside.mac, NODE_MAC, BROADCAST].into_iter().for_each(|to| inside.send(to, frame));
        // A true reply, made the same way, does get through, and so shows that the rest have had their turn.
        let own = SocketAddr::new(pod.addresses[0], 7000);
        inside.send(inside.mac, &ip(own.ip(), peer[0].ip(), UDP, &frames::udp(own, peer[0], b"true reply")));
        seen.extend(outside.read_until(b"true reply"));
    }
    let sent = forgeries.len();
    let names = forgeries.into_iter().map(|(name, _)| name);
    (names.filter(|name| seen.iter().any(|frame| holds(frame, name.as_bytes()))).collect(), sent)
}

#[test]
fn d13_no_frame_of_the_pods_own_making_reaches_the_node() {
    on_a_node(|node| {
        sh("ip address add 11.0.0.2/32 dev lo; ip address add 2a00:1::2/128 dev lo nodad preferred_lft 0");
        let (leaked, sent) = leaks(&node.pod("open", 3, Primary::Bridge, None));
        assert_eq!(leaked.len(), sent, "without a fence, each is seen");
        for (number, primary) in (4..).zip([Primary::Bridge, Primary::Routed]) {
            assert_eq!(leaks(&node.fenced(&format!("pod{number}"), number, primary)).0, [""; 0]);
        }
    });
}

#[test]
fn a_runtime_with_its_own_stack_gets_arp_answered_and_its_frames_captured() {
    on_a_node(|node| {
        let pod = node.fenced("pod", 2, Primary::Bridge);
        pod.sh("ip address flush dev eth0");
        let (tap, own) = (pod.within(|| Ok(Tap::on("eth0"))).unwrap(), SocketAddr::new(pod.addresses[0], 5000));
        for wanted in [at("10.244.0.1", 53), at("10.244.0.200", 53)] {
            tap.send(BROADCAST, &frames::arp(tap.mac, own.ip(), wanted.ip()));
            tap.read_until(&[&[0, 2][..], &tap.mac, &frames::octets(wanted.ip())].concat());
            tap.send(tap.mac, &ip(own.ip(), wanted.ip(), UDP, &frames::udp(own, wanted, b"query")));
            let (_, dns) = pod.listeners(own.ip());
            dns.set_read_timeout(Some(PATIENCE)).unwrap();
            dns.send_to(b"answer", dns.recv_from(&mut [0; 9]).unwrap().1).unwrap();
            tap.read_until(b"answer");
        }
    });
}

#[test]
fn i8_root_in_the_pod_cannot_undo_the_fence() {
    on_a_node(|node| {
        let pod = node.fenced("pod", 2, Primary::Bridge);
        // It can name the node's namespace and the fence's, but has no say in them.
        let made = pod.sh("ip link >/dev/null; for id in 0 1; do for link in 2 3; do
            ip link add link if$link link-netnsid $id name way$id$link type macvlan 2>&1 || true; done; done");
        assert_eq!(made.matches("not permitted").count(), 4, "{made}");
        pod.sh("ip neigh flush all nud permanent; ip link set eth0 arp on promisc on");
        assert_captured(&pod, OUTSIDE[0]);
        pod.sh("ip link delete eth0");
        assert!(pod.connect(at(OUTSIDE[0], 443)).is_err());
        assert_fails(pod.call("CHECK"), 102, "no link");
    });
}

#[test]
fn i1_no_neighbour_can_use_a_pods_listeners() {
    on_a_node(|node| {
        let pod = node.fenced("pod", 2, Primary::Bridge);
        for address in pod.addresses {
            let (listener, dns) = pod.listeners(address);
            let fence = dns.local_addr().unwrap();
            sh(&format!("ip route add {} via {address}", fence.ip()));
            assert_reachable(&pod.netns(), address);
            udp(fence).send(b"from the node").unwrap();
            assert!(TcpStream::connect_timeout(&fence, Duration::from_millis(300)).is_err());
            let refusal = TcpStream::connect_timeout(&(address, fence.port()).into(), PATIENCE).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
            // The pod's own are the first to arrive.
            assert_echoes(&pod.udp(fence), &dns);
            assert_joined(&pod.connect(fence).unwrap(), &accept(&listener));
        }
    });
}

#[test]
fn i5_the_fence_stays_closed_without_a_gateway_and_a_new_one_takes_it_up() {
    on_a_node(|node| {
        let pod = node.fenced("pod", 2, Primary::Bridge);
        let known = node.kill_gateway();
        for (to, address) in OUTSIDE.map(|outside| at(outside, 443)).into_iter().zip(pod.addresses) {
            let _server = TcpListener::bind(to).unwrap();
            assert_eq!(pod.connect(to).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            assert_reachable(&pod.netns(), address);
        }
        assert_fails(pod.call("CHECK"), 11, "does not answer");
        node.start_gateway();
        assert_fails(pod.call("CHECK"), 102, "no such pod");
        node.gateway.add(&known[0]).unwrap();
        OUTSIDE.into_iter().for_each(|outside| assert_captured(&pod, outside));
        assert_eq!(pod.call("CHECK"), Ok(Value::Null));
    });
}

#[test]
fn i2_a_reused_address_inherits_nothing_even_from_a_gateway_that_lingers() {
    on_a_node(|node| {
        let mut old = node.fenced("old", 2, Primary::Routed);
        let to = SocketAddr::new(old.addresses[0], 7000);
        let peer = udp(to);
        assert_echoes(&peer, &old.within(|| UdpSocket::bind(to)).unwrap());
        let (lingering, _) = old.listeners(to.ip());
        old.call("DEL").unwrap();
        old.stop();

        // The primary could not add its route if the old link were still there.
        let new = node.fenced("new", 2, Primary::Routed);
        assert_captured(&new, OUTSIDE[0]);
        lingering.set_nonblocking(true).unwrap();
        assert_eq!(lingering.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        let heir = new.within(|| UdpSocket::bind(to)).unwrap();
        heir.set_read_timeout(Some(PATIENCE)).unwrap();
        heir.connect(peer.local_addr().unwrap()).unwrap();
        heir.send(b"a reply on the old pod's flow").unwrap();
        assert_eq!(heir.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(node.gateway.known(), ["new"]);
    });
}

#[test]
fn i5_a_pod_that_no_fence_can_serve_is_refused() {
    on_a_node(|node| {
        assert_fails(node.pod("macvlan", 2, Primary::Macvlan, Some("node")).call("ADD"), 100, "not a veth");
        let pod = node.pod("pod", 3, Primary::Bridge, Some("node"));
        let id = pod.netns().split('/').nth(2).unwrap().to_owned();
        sh(&format!("ip link add second type veth peer name net1 netns {id}"));
        assert_fails(pod.call("ADD"), 100, "second way out, the link \"net1\"");
        pod.sh("ip link delete net1; ip route add default via 10.244.0.1 table 7");
        assert_fails(pod.call("ADD"), 100, "routes by source");
        assert_fails(pod.call_with("ADD", &[("CNI_IFNAME", "eth7")]), 100, "no link \"eth7\"");
        assert_eq!((node.fences(), node.gateway.known().len()), (0, 0));

        pod.sh("ip route flush table 7");
        pod.call("ADD").unwrap();
        assert_fails(pod.call("ADD"), 100, "has a fence already");
        assert_captured(&pod, OUTSIDE[0]);
        sh(&format!("ip link add second type veth peer name net1 netns {id}"));
        assert_fails(pod.call("CHECK"), 102, "second way out");
        pod.sh("ip link delete net1");
        pod.sh_in_fence("ip link delete node");
        assert_fails(pod.call("CHECK"), 102, "does not pass through");
    });
}

#[test]
fn i5_the_wait_ends_only_behind_a_fence_whose_gateway_answers() {
    on_a_node(|node| {
        let open = node.pod("open", 3, Primary::Bridge, None);
        let error = open.within(|| await_fence(Mode::Node, Duration::ZERO)).unwrap_err();
        assert!(error.to_string().contains("delete it"), "{error}");

        let pod = node.fenced("pod", 2, Primary::Bridge);
        let (_, dns) = pod.listeners(pod.addresses[0]);
        let answerer = std::thread::spawn(move || {
            let mut query = [0; 99];
            let mut from = dns.recv_from(&mut query).unwrap().1;
            while !query.starts_with(b"stop") {
                dns.send_to(&query, from).unwrap();
                from = dns.recv_from(&mut query).unwrap().1;
            }
        });
        pod.within(|| await_fence(Mode::Node, PATIENCE)).unwrap();
        pod.udp(at(OUTSIDE[0], 53)).send(b"stop").unwrap();
        answerer.join().unwrap();
        node.kill_gateway();
        let error = pod.within(|| await_fence(Mode::Node, Duration::ZERO)).unwrap_err();
        assert!(error.to_string().contains("gateway running"), "{error}");
    });
}

#[test]
fn listeners_are_lent_in_fences_alone_and_to_one_gateway() {
    on_a_node(|node| {
        let (pod, run) = (node.fenced("pod", 2, Primary::Bridge), node.run_folder());
        let borrow = |path: &str| LentFence::open(&run, path.as_ref()).and_then(LentFence::listen);
        std::os::unix::fs::symlink(pod.netns(), run.join("netns/link")).unwrap();
        for (path, text) in
            [(&*pod.netns(), "is gone"), ("..", "no fence shows"), ("link", "not a fence"), ("pod", "is in use")]
        {
            let error = borrow(path).unwrap_err();
            assert!(error.to_string().contains(text), "{path}: {error}");
        }
        node.kill_gateway();
        assert_eq!(borrow("pod").unwrap().captured.len(), 2);
    });
}

#[test]
fn the_node_forgets_the_last_holder_of_the_pods_address() {
    on_a_node(|node| {
        sh("echo 600000 >/proc/sys/net/ipv4/neigh/cni0/base_reachable_time_ms");
        let _keeps_the_bridge_up = node.pod("other", 3, Primary::Bridge, None);
        let pod = node.pod("pod", 2, Primary::Bridge, Some("node"));
        sh("ip neigh replace 10.244.0.2 lladdr 02:00:00:00:00:99 dev cni0 nud reachable");
        pod.call("ADD").unwrap();
        assert_reachable(&pod.netns(), pod.addresses[0]);
    });
}
