//! Short names of Kubernetes Services. A pod's resolver expands `db` or `db.shop` by its search list, and only a granted
//! expansion exists. The client then dials that name's address, but still says `db` in SNI and Host.

use http::{HeaderValue, Request, Uri, header::HOST, uri::Authority};
use tollkeep_matchers::{Grant, Host, HostName};

const MARK: &str = ".svc.";

/// The full name of the Service whose address was dialled.
#[derive(Clone)]
pub(crate) struct Service(HostName);

impl Service {
    pub(crate) fn of(dialled: &Host) -> Option<Self> {
        match dialled {
            Host::Name(name) if name.as_str().contains(MARK) => Some(Self(name.clone())),
            _ => None,
        }
    }

    /// The full name, if `said` is short for it and is not granted as it stands.
    pub(crate) fn expand(&self, said: &Host, grant: &Grant) -> Option<Host> {
        let Host::Name(short) = said else { return None };
        (stems(&self.0).any(|stem| stem == short.as_str()) && !grant.names(said)).then(|| Host::Name(self.0.clone()))
    }

    /// Puts the full name into the request, which is then judged and sent as if the client had.
    pub(crate) fn spell_out<B>(&self, request: &mut Request<B>, grant: &Grant) {
        let full = |said: &[u8]| {
            let said = Authority::try_from(said).ok().filter(|said| !said.as_str().contains('@'))?;
            let host = self.expand(&Host::parse(said.host()).ok()?, grant)?;
            Authority::try_from(format!("{host}{}", said.as_str().strip_prefix(said.host())?)).ok()
        };
        if let http::header::Entry::Occupied(mut values) = request.headers_mut().entry(HOST) {
            for value in values.iter_mut() {
                let longer = full(value.as_bytes()).and_then(|full| HeaderValue::from_str(full.as_str()).ok());
                *value = longer.unwrap_or_else(|| value.clone());
            }
        }
        if let Some(authority) = request.uri().authority().and_then(|said| full(said.as_str().as_bytes())) {
            let mut parts = request.uri().clone().into_parts();
            parts.authority = Some(authority);
            *request.uri_mut() = Uri::from_parts(parts).unwrap_or_else(|_| request.uri().clone());
        }
    }
}

/// Whether only a wildcard grants `name`, and it is the expansion of an outside name that is granted too. A resolver stops
/// at the first name that exists, so `github.com.svc.cluster.local` must not.
pub(super) fn would_shadow(name: &HostName, grant: &Grant) -> bool {
    let is_granted = |stem: &str| stem.contains('.') && Host::parse(stem).is_ok_and(|host| grant.names(&host));
    let is_by_wildcard = |host: Host| grant.names(&host) && !grant.names_exactly(&host);
    stems(name).any(is_granted) && is_by_wildcard(Host::Name(name.clone()))
}

/// What a search list could have expanded to `NAME.NS.svc.DOMAIN`: `NAME`, `NAME.NS` and `NAME.NS.svc`.
fn stems(name: &HostName) -> impl Iterator<Item = &str> {
    let (name, end) = (name.as_str(), name.as_str().rfind(MARK));
    let ends = [end.and_then(|end| name.get(..end)?.rfind('.')), end, end.map(|end| end + MARK.len() - 1)];
    ends.into_iter().filter_map(|end| name.get(..end?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(hosts: &str) -> Grant {
        Grant::parse("grant", format!("allow: [{{host: [{hosts}]}}]").as_bytes()).unwrap()
    }

    #[test]
    fn only_a_short_form_of_the_dialled_service_is_spelt_out() {
        let service = Service::of(&Host::parse("db.shop.svc.cluster.local").unwrap()).unwrap();
        for (said, granted, sent) in [
            ("db", "a.example", "db.shop.svc.cluster.local"),
            ("DB.shop:8080", "a.example", "db.shop.svc.cluster.local:8080"),
            ("db.shop.svc", "a.example", "db.shop.svc.cluster.local"),
            ("db.shop", "db.shop", "db.shop"),
            ("db.other", "a.example", "db.other"),
            ("d", "a.example", "d"),
            ("me@db", "a.example", "me@db"),
        ] {
            let mut request = Request::get(format!("http://{said}/a?b")).header(HOST, said).body(()).unwrap();
            service.spell_out(&mut request, &grant(granted));
            assert_eq!(request.headers()[HOST], sent);
            assert_eq!(request.uri().to_string(), format!("http://{sent}/a?b"));
        }
        assert!(Service::of(&Host::parse("db.example.com").unwrap()).is_none());
    }

    #[test]
    fn a_wildcard_over_the_cluster_hides_no_granted_name() {
        let grant = grant("'**.svc.cluster.local', github.com, db.shop, db.shop.svc.cluster.local");
        for (name, shadows) in [
            ("github.com.shop.svc.cluster.local", true),
            ("github.com.svc.cluster.local", true),
            ("web.shop.svc.cluster.local", false),
            ("db.shop.svc.cluster.local", false),
        ] {
            let Ok(Host::Name(name)) = Host::parse(name) else { panic!("{name} is a name") };
            assert_eq!(would_shadow(&name, &grant), shadows, "{name:?}");
        }
    }
}
