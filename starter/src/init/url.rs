//! A URL from somebody's settings, less whatever in it might be a credential.

use std::{fmt, net::IpAddr};

use tollkeep_matchers::{HostPattern, document::looks_like_a_token};

use super::Surroundings;

/// A preset's argument has no more.
const MAX_BYTES: usize = 512;
const LOCAL_ENDINGS: [&str; 4] = [".internal", ".local", ".localhost", ".corp"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Url {
    pub(super) is_tls: bool,
    pub(super) host: String,
    pub(super) port: Option<u16>,
    pub(super) segments: Vec<String>,
    pub(super) had_login: bool,
    /// The rest of its path looked like a credential.
    pub(super) was_cut: bool,
}

impl Url {
    /// Only `http` and `https`, to one host.
    pub(super) fn parse(text: &str, around: &Surroundings) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let is_tls = scheme.eq_ignore_ascii_case("https");
        (is_tls || scheme.eq_ignore_ascii_case("http")).then_some(())?;
        // A password may have a `/`, `?` or `#` that nobody escaped. A scope's `@` follows a slash.
        let login = rest.rmatch_indices('@').map(|(at, _)| rest.split_at(at)).find(|(login, _)| !login.ends_with('/'));
        let rest = login.map_or(rest, |(_, rest)| rest.trim_start_matches('@')).split(['?', '#']).next()?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (authority, None),
        };
        let host = host.parse::<HostPattern>().ok()?.exact()?.to_string();
        let all = path.split('/').filter(|segment| !segment.is_empty());
        let is_safe = |segment: &&str| {
            !segment.contains(['$', '*', '{'])
                && !segment.split('.').any(looks_like_a_token)
                && !around.holds_a_key(segment)
        };
        let segments: Vec<String> = all.clone().take_while(is_safe).map(Into::into).collect();
        let (port, was_cut) =
            (port.filter(|port| *port != if is_tls { 443 } else { 80 }), segments.len() < all.count());
        let url = Self { is_tls, host, port, segments, had_login: login.is_some(), was_cut };
        Some(url).filter(|url| url.to_string().len() <= MAX_BYTES && !around.holds_a_key(&url.to_string()))
    }

    /// With only the first segments of its path.
    pub(super) fn up_to(&self, segments: usize) -> Self {
        let was_cut = self.was_cut && segments > self.segments.len();
        Self { segments: self.segments.iter().take(segments).cloned().collect(), was_cut, ..self.clone() }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        (self.is_tls, &self.host, self.port) == (other.is_tls, &other.host, other.port)
            && other.segments.starts_with(&self.segments)
    }

    /// A guess from the name alone, since nothing is looked up.
    pub(super) fn is_local(&self) -> bool {
        match self.host.parse() {
            Ok(IpAddr::V4(address)) => address.is_private() || address.is_loopback(),
            _ => !self.host.contains('.') || LOCAL_ENDINGS.iter().any(|ending| self.host.ends_with(ending)),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        self.segments.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}
