//! A URL from somebody's settings, less whatever in it might be a credential.

use std::{fmt, net::IpAddr};

use tollkeep_matchers::{HostPattern, document::looks_like_a_token};

use super::Surroundings;

/// A preset's argument has no more.
const MAX_BYTES: usize = 512;
/// A shorter word in mixed case is mostly a name.
const MIN_RANDOM: usize = 16;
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
        let place = without_login(rest)?;
        let had_login = place.len() < rest.len();
        let rest = place.split(['?', '#']).next()?;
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
        let url = Self { is_tls, host, port, segments, had_login, was_cut };
        Some(url).filter(|url| url.to_string().len() <= MAX_BYTES && !around.holds_a_key(&url.to_string()))
    }

    /// Cut also before a UUID or a short random word, which hosted registries take as a token. A repository or a file
    /// may well have such a name, so [`Self::parse`] keeps it.
    pub(super) fn guarded(mut self) -> Self {
        if let Some(at) = self.segments.iter().position(|segment| may_be_a_token(segment)) {
            self.segments.truncate(at);
            self.was_cut = true;
        }
        self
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

/// A password may have a `/`, `?` or `#` that nobody escaped, and a path may have an `@`, as in `feed@Release`. `None` if
/// it is unclear where the host starts, since a wrong guess would write a password or bind a key to a stranger.
fn without_login(rest: &str) -> Option<&str> {
    // A scope's `@` follows a slash.
    let ends = rest.match_indices('@').filter(|(at, _)| rest.get(..*at).is_some_and(|login| !login.ends_with('/')));
    let readings = std::iter::once(rest).chain(ends.filter_map(|(at, _)| rest.get(at + 1..)));
    let mut readings: Vec<&str> = readings.filter(|reading| !authority(reading).contains('@')).collect();
    let last = readings.pop()?;
    readings.retain(|reading| has_a_domain(reading));
    match readings.as_slice() {
        [] => Some(last),
        [earlier] if !has_a_domain(last) && !authority(earlier).contains(':') => Some(*earlier),
        _ => None,
    }
}

fn authority(rest: &str) -> &str {
    rest.split(['/', '?', '#']).next().unwrap_or_default()
}

fn has_a_domain(rest: &str) -> bool {
    let (host, port) = authority(rest).split_once(':').unwrap_or((authority(rest), "443"));
    host.contains('.') && port.parse::<u16>().is_ok()
}

fn may_be_a_token(segment: &str) -> bool {
    let is_random = |word: &str| {
        let count = |is_of_kind: fn(&u8) -> bool| word.bytes().filter(is_of_kind).count();
        let (upper, digits) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_digit));
        word.len() >= MIN_RANDOM && count(u8::is_ascii_lowercase) > 0 && (upper > 3 || upper > 0 && digits > 0)
    };
    segment.split('-').map(str::len).eq([8, 4, 4, 4, 12]) || segment.split(['-', '_', '.', '%', '@']).any(is_random)
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        self.segments.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}
