//! The URL of a token service. One that a key would reach in the clear over a network cannot be made.

use std::{net::IpAddr, str::FromStr};

use reqwest::Url;
use thiserror::Error;

/// An `https` URL, or an `http` one on loopback.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint(Url);

/// Why a URL cannot be a token service's. It never quotes the URL, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct BadEndpoint(&'static str);

impl FromStr for Endpoint {
    type Err = BadEndpoint;

    fn from_str(text: &str) -> Result<Self, BadEndpoint> {
        let url = Url::parse(text).map_err(|_| BadEndpoint("this is not a whole URL"))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback) {
            Err(BadEndpoint("a token service needs https, unless it is on loopback"))
        } else if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            Err(BadEndpoint("a token service's URL cannot have a user, a password or a fragment"))
        } else {
            Ok(Self(url))
        }
    }
}

impl Endpoint {
    pub(crate) fn url(&self) -> Url {
        self.0.clone()
    }

    pub(super) fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The URL with more path segments, each of them escaped.
    pub(super) fn below(&self, segments: &[&str]) -> Url {
        let mut url = self.url();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_tls() {
        for url in ["https://id.test/token?p=1", "http://127.0.0.2:81/t", "http://[::1]/t", "http://LOCALHOST/t"] {
            assert!(url.parse::<Endpoint>().is_ok(), "{url}");
        }
        for url in [
            "http://id.test/t",
            "http://localhost.id.test/t",
            "http://127.0.0.1@id.test/t",
            "https://a:b@id.test/t",
            "ftp://localhost/t",
            "id.test/t",
        ] {
            assert!(url.parse::<Endpoint>().is_err(), "{url}");
        }
    }

    #[test]
    fn a_base_keeps_its_path() {
        for base in ["https://git.test/api/v3", "https://git.test/api/v3/"] {
            assert_eq!(base.parse::<Endpoint>().unwrap().below(&["a", "b"]).as_str(), "https://git.test/api/v3/a/b");
        }
    }
}
