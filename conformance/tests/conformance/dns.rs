//! D12, and the rest of what a sandbox's name server says.

use std::net::{IpAddr, UdpSocket};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::RecordType::{A, AAAA, ANY, CNAME, HTTPS, MX, NS, NULL, PTR, SRV, TXT},
};
use tollkeep_conformance::{Sandbox, Way, grant, isolated, network::PUBLIC};

const KEYS: &str = "allow: [{host: [api.example.com, '*.cdn.example.com']}]";

#[test]
fn d12_no_question_from_a_sandbox_is_forwarded() {
    isolated(|world| {
        let (serve, run) = (world.serve(KEYS), world.run(KEYS).start());
        for sandbox in [serve.via(Way::Transparent), run.sandbox()] {
            for name in ["stolen-data.evil.org", "api.example.com", "stolen-data.cdn.example.com"] {
                sandbox.resolve(name);
                for kind in [AAAA, ANY, CNAME, HTTPS, MX, NS, NULL, PTR, SRV, TXT] {
                    let answer = sandbox.lookup(name, kind);
                    assert_eq!(
                        (answer.metadata.response_code, answer.answers.len()),
                        (ResponseCode::NoError, 0),
                        "{answer}"
                    );
                }
            }
            sandbox.send("GET stolen-data.evil.org/").denied("no_rule");
        }
        world.assert_nothing_left();

        run.sandbox().send("GET api.example.com/").ok();
        let mut asked = world.resolver.asked();
        asked.dedup();
        assert_eq!(asked, ["api.example.com"]);
    });
}

#[test]
fn d12_any_resolver_address_is_answered_locally_over_udp_and_tcp() {
    isolated(|world| {
        let outside = UdpSocket::bind("0.0.0.0:53").unwrap();
        outside.set_nonblocking(true).unwrap();
        world.upstream.on_port(53, drop);
        let gateway = world.run(KEYS).start();
        let sandbox = gateway.sandbox();
        for name in ["stolen-data.evil.org", "api.example.com"] {
            let (question, usual) = (Sandbox::question(name, A), Some(sandbox.resolve(name)));
            for server in [PUBLIC, "10.0.0.53"] {
                let answer = sandbox.ask((server.parse::<IpAddr>().unwrap(), 53).into(), &question);
                assert_eq!(answer.answers[0].data.ip_addr(), usual);

                let wire = sandbox.dial(server, 53);
                for _ in 0..2 {
                    wire.send([&(question.len() as u16).to_be_bytes()[..], &question].concat());
                    let length = wire.read(2).unwrap();
                    let answer = wire.read(u16::from_be_bytes([length[0], length[1]]).into()).unwrap();
                    assert_eq!(Message::from_vec(&answer).unwrap().answers[0].data.ip_addr(), usual);
                }
            }
        }
        world.assert_nothing_left();
        assert!(outside.recv(&mut [0; 512]).is_err(), "a question left the sandbox");
    });
}

#[test]
fn granted_names_get_lasting_synthetic_addresses_and_the_rest_share_one() {
    isolated(|world| {
        let mut gateway = world.serve(KEYS);
        let sandbox = gateway.via(Way::Transparent);
        let [api, cdn, denied] = ["api.example.com", "a.cdn.example.com", "evil.org"].map(|name| sandbox.resolve(name));
        for address in [api, cdn] {
            assert!(
                matches!(address, IpAddr::V4(address) if matches!(address.octets(), [198, 18 | 19, ..])),
                "{address}"
            );
        }
        assert!(api != cdn && api != denied && cdn != denied);
        assert_eq!(sandbox.resolve("another.evil.org"), denied);
        assert_eq!(sandbox.resolve("API.Example.COM"), api);
        assert!(sandbox.lookup("api.example.com", A).answers[0].ttl <= 30);

        assert!(gateway.reload("allow: [{host: [new.example.com, '*.cdn.example.com']}]"));
        sandbox.resolve("new.example.com");
        assert_eq!(sandbox.resolve("a.cdn.example.com"), cdn);
        assert_eq!(sandbox.resolve("api.example.com"), denied);
    });
}

#[test]
fn a_search_list_expansion_does_not_exist() {
    isolated(|world| {
        let mut gateway = world.serve(grant(KEYS).network("search_domains: [corp.example.org]"));
        let sandbox = gateway.via(Way::Transparent);
        for name in ["api.example.com.team.svc.cluster.local", "api.example.com.corp.example.org"] {
            assert_eq!(sandbox.lookup(name, A).metadata.response_code, ResponseCode::NXDomain, "{name}");
        }
        gateway.stop();
        assert_eq!(gateway.audit.matching(&[("class_uid", "2004")]).len(), 0);
        world.assert_nothing_left();
    });
}

#[test]
fn a1_a_query_over_tcp_that_is_cut_short_or_stalls_is_recorded() {
    isolated(|world| {
        let mut gateway = world.run(grant(KEYS).limits("handshake: 1s")).start();
        let (sandbox, question) = (gateway.sandbox(), Sandbox::question("api.example.com", A));
        let whole = [&(question.len() as u16).to_be_bytes()[..], &question].concat();
        let one_and_a_bit = [&whole[..], &whole[..1]].concat();
        let mut wires = Vec::new();
        for hangs_up in [true, false] {
            for bytes in [&whole[..0], &whole[..5], &one_and_a_bit[..], &whole[..]] {
                let wire = sandbox.dial(PUBLIC, 53);
                wire.send(bytes);
                if hangs_up {
                    wire.half_close();
                }
                wires.push(wire);
            }
        }
        wires.iter().for_each(|wire| drop(wire.read_to_end()));
        gateway.stop();

        let count = |code| {
            gateway.audit.matching(&[("dst_endpoint.port", "53"), ("action_id", "2"), ("status_code", code)]).len()
        };
        assert_eq!(["ambiguous_request", "client_stalled"].map(count), [3, 3]);
        assert_eq!(gateway.audit.matching(&[("class_uid", "4003"), ("action_id", "1")]).len(), 4);
        assert_eq!(gateway.audit.decisions().len(), 10, "a connection that ends between queries adds nothing");
    });
}
