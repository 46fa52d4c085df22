//! Client certificates.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    thread,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs::default_provider,
    server::WebPkiClientVerifier,
};
use tollkeep_conformance::{Setup, World, eventually, grant, isolated, network::PUBLIC};

type Ca = CertifiedIssuer<'static, KeyPair>;

fn setup() -> Setup {
    let keys = "
        allow:
          - {host: billing.example.com, port: 9444, path: /own, secret: billing}
          - {host: billing.example.com, port: 9444, path: /public}";
    let files = "certificate: 'file:../secrets/client.pem', key: 'file:../secrets/client.pem'";
    grant(keys).secrets(&format!("billing: {{client_certificate: {{{files}}}, hosts: [billing.example.com]}}"))
}

/// Starts a server that answers with the name in the client's certificate and with cookies, and has the gateway trust it.
fn start_server(world: &World) -> Ca {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "Billing CA");
    let (ca, key) = (Ca::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    world.write("etc/upstream-ca.pem", ca.pem());
    let leaf = CertificateParams::new(["billing.example.com".into()]).unwrap().signed_by(&key, &ca).unwrap();
    let (mut roots, provider) = (RootCertStore::empty(), Arc::new(default_provider()));
    roots.add(ca.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).allow_unauthenticated();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients.build().unwrap());
    let config = Arc::new(config.with_single_cert(vec![leaf.into()], key.into()).unwrap());
    let listener = TcpListener::bind((PUBLIC, 9444)).unwrap();
    thread::spawn(move || {
        for tcp in listener.incoming().flatten() {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
            thread::spawn(move || {
                while BufReader::new(&mut tls).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    let shown =
                        tls.conn.peer_certificates().map(|chain| String::from_utf8_lossy(&chain[0]).into_owned());
                    let name = ["first", "second"].into_iter().find(|name| shown.iter().any(|der| der.contains(name)));
                    let name = name.unwrap_or("nobody");
                    let cookies = "set-cookie: a=session\r\nset-cookie2: b=session";
                    write!(tls, "HTTP/1.1 200 OK\r\n{cookies}\r\ncontent-length: {}\r\n\r\n{name}", name.len())
                        .unwrap();
                }
            });
        }
    });
    ca
}

/// A certificate, and its key.
fn issue(name: &str, ca: &Ca) -> [String; 2] {
    let key = KeyPair::generate().unwrap();
    [CertificateParams::new([name.into()]).unwrap().signed_by(&key, ca).unwrap().pem(), key.serialize_pem()]
}

#[test]
fn s1_a_client_certificate_is_presented_only_under_its_rule_and_follows_renewal() {
    isolated(|world| {
        let ca = start_server(world);
        world.write("secrets/client.pem", issue("first", &ca).concat());
        let gateway = world.serve(setup());
        let seen_as =
            |path: &str| gateway.sandbox().send(format!("GET https://billing.example.com:9444{path}")).ok().text();
        assert_eq!(["/own", "/public", "/own", "/public"].map(seen_as), ["first", "nobody", "first", "nobody"]);
        assert_eq!(gateway.audit.find(&[("http_request.url.path", "/own")]).0["unmapped"]["secrets"][0], "billing");

        world.write("secrets/client.pem", issue("second", &ca).concat());
        eventually("the renewed certificate", || (seen_as("/own") == "second").then_some(()));
    });
}

#[test]
fn x6_a_cookie_won_with_a_client_certificate_stays_out_of_the_sandbox() {
    isolated(|world| {
        let ca = start_server(world);
        world.write("secrets/client.pem", issue("first", &ca).concat());
        let gateway = world.serve(setup());
        for (path, name, cookies) in
            [("/own", "first", [None, None]), ("/public", "nobody", [Some("a=session"), Some("b=session")])]
        {
            let reply = gateway.sandbox().send(format!("GET https://billing.example.com:9444{path}")).ok();
            assert_eq!(reply.text(), name);
            assert_eq!([reply.headers.get("set-cookie"), reply.headers.get("set-cookie2")], cookies, "{path}");
        }
    });
}

#[test]
fn i9_a_command_cannot_read_the_key_and_a_wrong_key_is_named() {
    isolated(|world| {
        let ca = start_server(world);
        let ([certificate, key], [_, other_key]) = (issue("first", &ca), issue("second", &ca));
        world.write("secrets/client.pem", format!("{certificate}{key}"));
        let output = world.run(setup()).shell("cat ../secrets/client.pem; env").exits(0);
        assert!(!output.stdout.contains(key.lines().nth(1).unwrap()));

        world.write("secrets/client.pem", format!("{certificate}{other_key}"));
        world.run(setup()).shell("true").exits(125).says("not that of its first certificate");
    });
}
