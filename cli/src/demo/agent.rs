//! The demo's untrusted code: an ordinary HTTPS client that knows only its environment.

use std::{env, sync::Arc};

use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{API_HOST, DOCS_HOST, PASTE_HOST, VARIABLE, resolver::INTERNAL};
use crate::setup::Failure;

pub(super) async fn act(port: u16) -> Result<(), Failure> {
    let token = env::var(VARIABLE)?;
    println!("The agent's ${VARIABLE} is {token}");
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE")?)?.flatten());
    let builder =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let tls = Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into();
    let client = Client { tls, port, proxy: env::var("HTTPS_PROXY").ok() };

    println!("\n1. An allowed call. The agent sends its placeholder, and the API gets the real key.");
    client.call(Method::GET, API_HOST, "/v1/issues", Some(&token)).await?;
    println!("\n2. The API echoes the key. Tollkeep masks it.");
    client.call(Method::GET, API_HOST, "/v1/debug", Some(&token)).await?;
    println!("\n3. A method that the grant does not allow.");
    client.call(Method::DELETE, API_HOST, "/v1/issues/1", Some(&token)).await?;
    println!("\n4. Theft: the agent sends its placeholder to another host that it may reach.");
    client.call(Method::POST, PASTE_HOST, "/new", Some(&token)).await?;
    println!("\n5. Rebinding: after one call, an allowed name starts to resolve to {INTERNAL}.");
    client.call(Method::GET, DOCS_HOST, "/guide", None).await?;
    client.call(Method::GET, DOCS_HOST, "/guide", None).await
}

struct Client {
    tls: TlsConnector,
    port: u16,
    proxy: Option<String>,
}

impl Client {
    async fn call(&self, method: Method, host: &'static str, path: &str, token: Option<&str>) -> Result<(), Failure> {
        println!("     > {method} https://{host}{path}");
        let authority = format!("{host}:{}", self.port);
        let tls = self.tls.connect(ServerName::try_from(host)?, self.connect(&authority).await?).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(tls)).await?;
        tokio::spawn(connection);
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, authority);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let (head, body) = sender.send_request(request.body(String::new())?).await?.into_parts();
        let (status, body) =
            (head.status.as_u16(), serde_json::from_slice::<Value>(&body.collect().await?.to_bytes())?);
        let text = |key| body.get(key).and_then(Value::as_str);
        match (text("code"), text("detail"), text("hint")) {
            (Some(code), Some(detail), Some(hint)) => println!("     < {status} {code}: {detail}\n       {hint}"),
            _ => println!("     < {status} {body}"),
        }
        Ok(())
    }

    async fn connect(&self, authority: &str) -> Result<TcpStream, Failure> {
        let Some(proxy) = &self.proxy else { return Ok(TcpStream::connect(authority).await?) };
        let tcp = TcpStream::connect(proxy.trim_start_matches("http://")).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(tcp)).await?;
        let request = Request::connect(authority).header(header::HOST, authority).body(String::new())?;
        let (reply, parts) = tokio::try_join!(sender.send_request(request), connection.without_shutdown())?;
        match reply.status() {
            StatusCode::OK => Ok(parts.io.into_inner()),
            status => Err(format!("the proxy answered {status}").into()),
        }
    }
}
