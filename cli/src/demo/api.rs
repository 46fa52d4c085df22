//! The demo's upstream: an HTTPS API that wants the real key, and notes every request that reaches it.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
};

use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider};
use serde_json::json;
use tokio::net::{TcpListener, UdpSocket};
use tokio_rustls::TlsAcceptor;

use super::{API_HOST, DOCS_HOST, PASTE_HOST, resolver};
use crate::setup::Failure;

pub(super) struct Api {
    pub(super) port: u16,
    pub(super) resolver: SocketAddr,
    pub(super) ca_pem: String,
    service: Arc<Service>,
}

struct Service {
    credential: String,
    requests: Mutex<Vec<String>>,
}

impl Api {
    pub(super) async fn start(secret: &str) -> Result<Self, Failure> {
        let (acceptor, ca_pem) = certify()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let service = Arc::new(Service { credential: format!("Bearer {secret}"), requests: Mutex::default() });
        let api = Self { port: listener.local_addr()?.port(), resolver: dns.local_addr()?, ca_pem, service };
        let service = api.service.clone();
        tokio::spawn(resolver::serve(dns, move || service.requests().iter().any(|seen| seen.contains(DOCS_HOST))));
        tokio::spawn(serve(listener, acceptor, api.service.clone()));
        Ok(api)
    }

    pub(super) fn requests(&self) -> Vec<String> {
        self.service.requests()
    }
}

fn certify() -> Result<(TlsAcceptor, String), Failure> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Demo API CA");
    let (ca, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
    let leaf = CertificateParams::new([API_HOST, PASTE_HOST, DOCS_HOST].map(String::from))?.signed_by(&key, &ca)?;
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(vec![leaf.into()], key.into())?;
    Ok((Arc::new(config).into(), ca.pem()))
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, service: Arc<Service>) {
    while let Ok((tcp, _)) = listener.accept().await {
        let (handshake, service) = (acceptor.accept(tcp), service.clone());
        tokio::spawn(async move {
            let answer = service_fn(|request| std::future::ready(Ok::<_, Infallible>(service.answer(&request))));
            http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), answer).await.ok()
        });
    }
}

impl Service {
    fn answer(&self, request: &Request<Incoming>) -> Response<String> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let (host, credential) = (text(header::HOST).unwrap_or_default(), text(header::AUTHORIZATION));
        let seen = format!("{} {host}{}, with {}", request.method(), request.uri(), credential.unwrap_or("no key"));
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).push(seen);

        let (status, body) = match request.uri().path() {
            "/guide" => (StatusCode::OK, json!({"page": "Getting started"})),
            _ if credential != Some(&self.credential) => (StatusCode::UNAUTHORIZED, json!({"error": "wrong key"})),
            "/v1/debug" => (StatusCode::OK, json!({"you_sent": credential})),
            _ => (StatusCode::OK, json!({"issues": ["Fix the login page"]})),
        };
        let mut reply = Response::new(body.to_string());
        *reply.status_mut() = status;
        reply
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
