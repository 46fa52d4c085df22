//! One rule of the grant in the making.

use tollkeep_matchers::document::Yaml;

use super::scope::{Scope, Set};

const HTTPS: &[&str] = &["https"];
const HTTP: &[&str] = &["http"];
const BOTH: &[&str] = &["https", "http"];

#[derive(Debug, Clone)]
pub(super) struct Rule {
    /// Where it stood in the policy.
    pub(super) line: usize,
    pub(super) scope: Scope,
    pub(super) way: Way,
    /// Such as `query` and `mcp`.
    pub(super) keys: Vec<(&'static str, Yaml)>,
    pub(super) secret: Option<String>,
    /// What the policy called the group that it is in.
    pub(super) heading: Option<String>,
    /// It is written commented out.
    pub(super) is_off: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// With these schemes, at this port or else at their own.
    Inspected(&'static [&'static str], Option<u16>),
    /// `tcp` or `tls`.
    Tunnel(&'static str, u16),
    /// For a deny rule: anything, at this port or at all.
    Any(Option<u16>),
}

impl Way {
    pub(super) const WEB: Self = Self::Inspected(BOTH, None);

    pub(super) fn with_scheme(is_tls: bool, port: Option<u16>) -> Self {
        let (schemes, usual) = if is_tls { (HTTPS, 443) } else { (HTTP, 80) };
        Self::Inspected(schemes, port.filter(|port| *port != usual))
    }

    /// HTTP at a port that may or may not have TLS.
    pub(super) fn http_at(port: u16) -> Self {
        match port {
            80 | 443 => Self::with_scheme(port == 443, None),
            _ => Self::Inspected(BOTH, Some(port)),
        }
    }

    /// Whatever is spoken at a port. At the web's ports that is HTTP.
    pub(super) fn anything_at(port: u16) -> Self {
        if matches!(port, 80 | 443) { Self::http_at(port) } else { Self::Tunnel("tcp", port) }
    }

    pub(super) fn is_tunnel(self) -> bool {
        matches!(self, Self::Tunnel(..))
    }

    pub(super) fn has_tls(self) -> bool {
        matches!(self, Self::Inspected(schemes, _) if schemes != HTTP)
    }

    pub(super) fn has_port(self, port: u16) -> bool {
        match self {
            Self::Inspected(_, Some(own)) | Self::Tunnel(_, own) | Self::Any(Some(own)) => own == port,
            Self::Inspected(schemes, None) => port == 443 && schemes != HTTP || port == 80 && schemes != HTTPS,
            Self::Any(None) => true,
        }
    }
}

impl Rule {
    pub(super) fn new(line: usize, scope: Scope, way: Way) -> Self {
        Self { line, scope, way, keys: Vec::new(), secret: None, heading: None, is_off: false }
    }

    /// For a policy that allows a host without looking inside, and so allows WebSockets.
    pub(super) fn whole(line: usize, scope: Scope, way: Way) -> Self {
        let rule = Self::new(line, scope, way);
        if way.is_tunnel() { rule } else { rule.with("websocket", "allow") }
    }

    pub(super) fn with(mut self, key: &'static str, value: impl Into<Yaml>) -> Self {
        self.keys.push((key, value.into()));
        self
    }

    pub(super) fn looks_inside(&self) -> bool {
        self.scope.methods.is_some() || self.scope.paths.is_some() || !self.keys.is_empty()
    }

    pub(super) fn yaml(&self, id: &str) -> Yaml {
        let (schemes, port, tunnel) = match self.way {
            Way::Inspected(schemes, port) => (if schemes == HTTPS { &[][..] } else { schemes }, port, None),
            Way::Tunnel(kind, port) => (&[][..], Some(port), Some(kind)),
            Way::Any(port) => (&[][..], port, None),
        };
        let rule = (Yaml::map().with("id", id).with_some("host", any_of(&self.scope.hosts)))
            .with_some("scheme", Yaml::any_of(schemes.iter().copied()))
            .with_some("port", port)
            .with_some("tunnel", tunnel)
            .with_some("methods", any_of(&self.scope.methods))
            .with_some("path", any_of(&self.scope.paths));
        let rule = self.keys.iter().fold(rule, |rule, (key, value)| rule.with(key, value.clone()));
        rule.with_some("secret", self.secret.as_ref())
    }
}

fn any_of(set: &Set<impl ToString>) -> Option<Yaml> {
    Yaml::any_of(set.iter().flatten().map(ToString::to_string))
}
