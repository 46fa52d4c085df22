//! `client_certificate:`, a chain and its key for an upstream that asks for mutual TLS.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use zeroize::Zeroizing;

use crate::{Context, FetchError, Fetched, Fetching, Location, Source, Value, location::Material};

/// Where a certificate chain and its private key are, each in PEM. One file may hold both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub(crate) chain: Location,
    pub(crate) key: Location,
}

impl ClientCertificate {
    /// The chain starts with the client's own certificate.
    pub fn new(chain: Location, key: Location) -> Self {
        Self { chain, key }
    }

    /// What a value from such a source stands for.
    pub fn identity(value: &Value) -> Option<CertifiedKey> {
        let mut parts = value.bytes().split(|&byte| byte == b'.').map(|part| STANDARD.decode(part).ok());
        let key = PrivateKeyDer::try_from(parts.next()??).ok()?;
        let chain = parts.map(|der| der.map(CertificateDer::from)).collect::<Option<_>>()?;
        CertifiedKey::from_der(chain, key, &default_provider()).ok()
    }

    pub(crate) fn open(&self, context: &Arc<Context>) -> Box<dyn Source> {
        Box::new(Reader(self.clone(), context.clone()))
    }
}

struct Reader(ClientCertificate, Arc<Context>);

impl Source for Reader {
    /// The value is the key and then each certificate, in base64 with dots between, so the two always rotate together.
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async {
            let refused = |cause: &str| FetchError::Refused(cause.into());
            let (chain, key) = (self.0.chain.read(&self.1).await?, self.0.key.read(&self.1).await?);
            let der =
                PrivateKeyDer::from_pem_slice(&key.bytes).map_err(|_| refused("its key is not unencrypted PEM"))?;
            let mut text = Zeroizing::new(STANDARD.encode(der.secret_der()));
            for certificate in CertificateDer::pem_slice_iter(&chain.bytes) {
                text.push('.');
                STANDARD.encode_string(certificate.map_err(|_| refused("its certificate is not PEM"))?, &mut text);
            }
            let value = Value::new(text.as_bytes())?;
            ClientCertificate::identity(&value)
                .ok_or_else(|| refused("its key is not that of its first certificate"))?;
            Ok(Fetched::spanning(value, Material::span_of([&chain, &key])))
        })
    }
}
