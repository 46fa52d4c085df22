//! The roots that this machine trusts.

use std::{env, path::PathBuf};

use rustls::pki_types::CertificateDer;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

/// Where distributions keep their merged bundle.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The bundle alone, where there is one. The folder around it repeats it in hundreds of files, and may also hold
/// certificates that nobody chose to trust, such as Debian's "snakeoil".
pub(crate) fn system_roots() -> Vec<CertificateDer<'static>> {
    let named = env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let Some(bundle) = named.into_iter().chain(BUNDLES.map(PathBuf::from)).find(|file| file.is_file()) else {
        return load_native_certs().certs;
    };
    let mut roots = load_certs_from_paths(Some(&bundle), None).certs;
    for folder in env::var_os("SSL_CERT_DIR").iter().flat_map(env::split_paths) {
        if Some(folder.as_path()) != bundle.parent() {
            roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
        }
    }
    roots
}
