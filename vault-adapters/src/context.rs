//! What every source needs from the gateway that runs it.

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use rustls::{ClientConfig, pki_types::CertificateDer};

use crate::FetchError;

/// For one call to a store or a token service.
const CALL_DEADLINE: Duration = Duration::from_secs(8);

/// The surroundings of one configuration's sources. The operator named their endpoints, so those are not vetted.
pub struct Context {
    tls: ClientConfig,
    /// `network.ca_files`, for an SDK that builds its own client.
    pub(crate) extra_roots: Vec<CertificateDer<'static>>,
    /// A private folder that sources may keep files in. It may not exist yet, and other gateways may share it.
    pub(crate) folder: PathBuf,
    http: OnceLock<Option<reqwest::Client>>,
}

impl Context {
    /// `tls` verifies by the system's roots and by `extra_roots`.
    pub fn new(mut tls: ClientConfig, extra_roots: Vec<CertificateDer<'static>>, folder: PathBuf) -> Self {
        tls.alpn_protocols = vec![b"http/1.1".into()];
        Self { tls, extra_roots, folder, http: OnceLock::new() }
    }

    /// A client that follows no redirect and ignores proxy variables.
    pub(crate) fn http(&self) -> Result<&reqwest::Client, FetchError> {
        let build = || {
            let builder = reqwest::Client::builder().tls_backend_preconfigured(self.tls.clone()).no_proxy();
            let builder = builder.redirect(reqwest::redirect::Policy::none()).timeout(CALL_DEADLINE);
            builder.user_agent(concat!("tollkeep/", env!("CARGO_PKG_VERSION"))).build().ok()
        };
        self.http.get_or_init(build).as_ref().ok_or(FetchError::Unreachable)
    }
}
