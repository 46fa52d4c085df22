//! Who makes a call: the owner of its bearer token or, on the Unix socket, the gateway's own user.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, header::AUTHORIZATION};

use crate::{
    config::TokenHash,
    registry::{Caller, Code, Refusal, Registry},
};

/// Guessing is not slowed down, so a token must be beyond it.
const MIN_TOKEN_BYTES: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Peer {
    /// The gateway's own user, or root, on the Unix socket.
    Owner,
    Stranger,
    /// Anybody, on the port.
    Remote(IpAddr),
}

#[derive(Clone)]
pub(super) struct Session {
    pub(super) caller: Caller,
    token: Option<TokenHash>,
}

impl Session {
    pub(super) fn of(headers: &HeaderMap, peer: Peer, registry: &Registry) -> Result<Self, Refusal> {
        let refused = |detail: &str| Code::Unauthenticated.at("authorization", detail);
        let value = match headers.get_all(AUTHORIZATION).iter().collect::<Vec<_>>()[..] {
            [] if peer == Peer::Owner => return Ok(Self { caller: Caller::Operator, token: None }),
            [value] => value.to_str().ok().and_then(|value| value.split_once(' ')),
            _ => None,
        };
        let token = value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let token = token.ok_or_else(|| {
            refused(
                "Send one `Authorization: Bearer TOKEN`. Only the socket's owner, outside any container, needs none.",
            )
        })?;
        if token.len() < MIN_TOKEN_BYTES {
            return Err(refused("A token has at least 20 characters. Make one with `openssl rand -hex 32`."));
        }
        // Timing can tell of a hash at most, which leads to no token.
        let token = digest(&SHA256, token.as_bytes()).as_ref().try_into().ok();
        let caller = token.and_then(|token| owner_of(&token, registry));
        Ok(Self { caller: caller.ok_or_else(|| refused("The token is unknown. Ask the operator for one."))?, token })
    }

    /// A reload may have taken the token away.
    pub(super) fn is_valid(&self, registry: &Registry) -> bool {
        self.token.is_none_or(|token| owner_of(&token, registry).as_ref() == Some(&self.caller))
    }
}

fn owner_of(token: &TokenHash, registry: &Registry) -> Option<Caller> {
    Some(registry.gateway.settings().tenancy.tokens.get(token)?.clone().map_or(Caller::Operator, Caller::Tenant))
}
