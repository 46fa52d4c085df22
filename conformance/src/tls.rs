//! TLS for the clients, and the mock upstream's own certificate authority.

use std::{io, net::IpAddr, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::Acceptor,
};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::{
    message::Version,
    wait::{RUNTIME, patiently},
    wire::Wire,
};

/// The certificates that a client trusts.
#[derive(Clone)]
pub struct Roots(Arc<RootCertStore>);

impl Roots {
    /// Every certificate in `pem`.
    pub fn from_pem(pem: &str) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap));
        Self(Arc::new(store))
    }

    /// For a test that builds its own settings.
    pub fn store(&self) -> Arc<RootCertStore> {
        self.0.clone()
    }

    /// A client's settings that offer `version` alone.
    pub fn config(&self, version: Version) -> ClientConfig {
        // The cheapest key exchange, since the tables shake hands thousands of times.
        let mut provider = aws_lc_rs::default_provider();
        provider.kx_groups = vec![aws_lc_rs::kx_group::X25519];
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let mut config = builder.unwrap().with_root_certificates(self.0.clone()).with_no_client_auth();
        config.alpn_protocols = vec![version.alpn().into()];
        config
    }
}

impl Wire {
    /// Shakes hands as a client of `host`, and returns the server's own certificate. An address sends no SNI.
    pub fn start_tls(&self, host: &str, config: ClientConfig) -> io::Result<Vec<u8>> {
        let handshake = TlsConnector::from(Arc::new(config)).connect(server_name(host), self.take_io());
        let stream = patiently("a TLS handshake", handshake)?;
        let leaf = stream.get_ref().1.peer_certificates().unwrap()[0].to_vec();
        self.put_io(stream);
        Ok(leaf)
    }
}

/// The first bytes that a TLS client of `host` sends.
pub fn client_hello(host: &str) -> Vec<u8> {
    let config = Roots::from_pem("").config(Version::Http1);
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config), server_name(host)).unwrap().write_tls(&mut hello).unwrap();
    hello
}

fn server_name(host: &str) -> ServerName<'static> {
    ServerName::try_from(host.trim_matches(['[', ']']).trim_end_matches('.').to_owned()).unwrap()
}

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaf_key: KeyPair,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, leaf_key: KeyPair::generate().unwrap() }
    }

    pub(crate) fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Shakes hands as whichever host the client asks for, and returns the agreed version.
    pub(crate) fn accept(&self, wire: &Wire, dialled: IpAddr, offer_http2: bool) -> io::Result<Version> {
        let start = RUNTIME.block_on(LazyConfigAcceptor::new(Acceptor::default(), wire.take_io()))?;
        let host = start.client_hello().server_name().map_or(dialled.to_string(), str::to_owned);
        let key = PrivateKeyDer::try_from(self.leaf_key.serialize_der()).unwrap();
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_no_client_auth().with_single_cert(vec![self.leaf(&host)], key).unwrap();
        if offer_http2 || host.starts_with("h2.") {
            config.alpn_protocols.push(Version::Http2.alpn().into());
        }
        config.alpn_protocols.push(Version::Http1.alpn().into());
        let stream = RUNTIME.block_on(start.into_stream(Arc::new(config)))?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(Version::Http2.alpn().as_bytes());
        wire.put_io(stream);
        Ok(if http2 { Version::Http2 } else { Version::Http1 })
    }

    fn leaf(&self, host: &str) -> CertificateDer<'static> {
        let name = if host.starts_with("misnamed.") { "elsewhere.example.org" } else { host };
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        if host.starts_with("expired.") {
            params.not_after = date_time_ymd(2001, 1, 1);
        }
        let leaf = if host.starts_with("self-signed.") {
            params.self_signed(&self.leaf_key)
        } else {
            params.signed_by(&self.leaf_key, &self.issuer)
        };
        leaf.unwrap().der().clone()
    }
}
