//! Where a request goes. The connection, the target and the Host header must all name the same place.

use http::{HeaderValue, Version, header::HOST, request::Parts};

use super::Arrival;
use crate::{
    Denial, Endpoint, Host,
    host::{parse_authority, parse_port},
    inert,
};

/// A host, and the port if one was written.
type Claim = (Host, Option<u16>);

/// Returns the destination, and leaves its canonical spelling in the Host header.
pub(super) fn settle(head: &mut Parts, arrival: Arrival<'_>) -> Result<Endpoint, Denial> {
    as_committed(head, arrival).map_or_else(|| reconcile(head, arrival), Ok)
}

fn reconcile(head: &mut Parts, arrival: Arrival<'_>) -> Result<Endpoint, Denial> {
    let in_target = head.uri.authority().map(|authority| parse_authority(authority.as_str())).transpose()?;
    let in_header = host_header(head)?;
    let (host, port) = match (&in_target, &in_header, arrival.host) {
        (Some(claim), ..) | (None, Some(claim), _) => claim.clone(),
        (None, None, Some(host)) if head.version == Version::HTTP_10 => {
            (host.clone(), arrival.port.filter(|&port| port != arrival.scheme.default_port()))
        }
        (None, None, _) => return Err(Denial::ambiguous("the request names no host", "Send a Host header.")),
    };
    let endpoint = Endpoint { host, port: port.or(arrival.port).unwrap_or(arrival.scheme.default_port()) };
    check_arrival(head, &endpoint, arrival)?;

    let written_port = match in_header {
        Some((host, port)) if host != endpoint.host || port.is_some_and(|port| port != endpoint.port) => {
            let requested = Endpoint { host, port: port.unwrap_or(endpoint.port) }.to_string();
            return Err(Denial::HostMismatch { committed: endpoint.to_string(), requested, retry_helps: false });
        }
        Some((_, in_header)) => in_header.or(port),
        None => port,
    };
    write_host(head, &endpoint.host, written_port)?;
    Ok(endpoint)
}

/// The destination of the usual request, which names its connection's host just once, in the canonical spelling.
fn as_committed(head: &mut Parts, arrival: Arrival<'_>) -> Option<Endpoint> {
    let host @ Host::Name(name) = arrival.host? else { return None };
    let mut in_headers = head.headers.get_all(HOST).iter();
    let named = match (head.uri.authority(), in_headers.next(), in_headers.next()) {
        (Some(in_target), None, _) if head.uri.scheme_str() == Some(arrival.scheme.as_str()) => in_target.as_str(),
        (None, Some(in_header), None) => in_header.to_str().ok()?,
        _ => return None,
    };
    let port = match named.strip_prefix(name.as_str())? {
        "" => arrival.port.unwrap_or(arrival.scheme.default_port()),
        rest => parse_port(rest.strip_prefix(':')?).filter(|&port| arrival.port.is_none_or(|own| own == port))?,
    };
    if head.uri.authority().is_some() {
        head.headers.try_insert(HOST, HeaderValue::from_str(named).ok()?).ok()?;
    }
    Some(Endpoint { host: host.clone(), port })
}

fn host_header(head: &Parts) -> Result<Option<Claim>, Denial> {
    let mut values = head.headers.get_all(HOST).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => parse_authority(&String::from_utf8_lossy(value.as_bytes())).map(Some),
        (Some(_), Some(_)) => Err(Denial::ambiguous("the request has two Host headers", "Send one.")),
    }
}

fn check_arrival(head: &Parts, endpoint: &Endpoint, arrival: Arrival<'_>) -> Result<(), Denial> {
    let (host, port) = (arrival.host.unwrap_or(&endpoint.host), arrival.port.unwrap_or(endpoint.port));
    if *host != endpoint.host || port != endpoint.port {
        // An HTTP/2 client may have reused a connection for a second name, and opens a new one after a 421.
        let retry_helps = head.version == Version::HTTP_2;
        return Err(Denial::HostMismatch {
            committed: format!("{host}:{port}"),
            requested: endpoint.to_string(),
            retry_helps,
        });
    }
    match head.uri.scheme_str() {
        Some(scheme) if !scheme.eq_ignore_ascii_case(arrival.scheme.as_str()) => Err(Denial::HostMismatch {
            committed: format!("{}://{endpoint}", arrival.scheme),
            requested: format!("{}://{endpoint}", inert(scheme.as_bytes(), 32)),
            retry_helps: false,
        }),
        _ => Ok(()),
    }
}

fn write_host(head: &mut Parts, host: &Host, port: Option<u16>) -> Result<(), Denial> {
    let value = match (host, port) {
        (Host::Name(name), None) => HeaderValue::from_str(name.as_str()),
        (_, None) => HeaderValue::try_from(host.to_string()),
        (_, Some(port)) => HeaderValue::try_from(format!("{host}:{port}")),
    };
    let value = value.map_err(|_| Denial::ambiguous("the host cannot be sent in a header", "Use a plain name."))?;
    head.headers.try_insert(HOST, value).map(drop).map_err(|_| Denial::HeadersTooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scheme;

    #[test]
    fn the_short_way_agrees_with_the_long_one() {
        let tails = ["", ":443", ":8443", ":0443", ":+443", ":", ".", ".:443", "x", ".evil.test", ":443@evil.test"];
        let names = Vec::from_iter(tails.map(|tail| format!("a.test{tail}")).into_iter().chain(["A.test".into()]));
        let origins = names.iter().flat_map(|name| ["https://", "http://"].map(|scheme| format!("{scheme}{name}")));
        let (host, mut short) = (Host::parse("a.test").unwrap(), 0);
        for origin in origins.chain([String::new()]) {
            for headers in names.iter().flat_map(|name| [vec![], vec![name], vec![name, name]]) {
                for port in [None, Some(443), Some(8443)] {
                    let request = http::Request::get(format!("{origin}/x"));
                    let request = headers.iter().fold(request, |request, &name| request.header(HOST, name));
                    let Ok(request) = request.body(()) else { continue };
                    let arrival = Arrival { scheme: Scheme::Https, host: Some(&host), port };
                    let [mut quick, mut slow] = [request.clone().into_parts().0, request.into_parts().0];
                    if let Some(endpoint) = as_committed(&mut quick, arrival) {
                        assert_eq!(reconcile(&mut slow, arrival).ok(), Some(endpoint), "{origin} {headers:?}");
                        short += 1;
                    }
                    assert_eq!(quick.headers, slow.headers, "{origin} {headers:?}");
                }
            }
        }
        assert!(short > 10);
    }
}
