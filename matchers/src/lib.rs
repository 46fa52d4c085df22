//! The grant language, canonical requests and the decision.
//!
//! Nothing here does I/O or reads a clock. [`Request::canonicalise`] refuses what could be read in two ways, and
//! [`Grant::decide`] turns what is left into a [`Permit`] or a [`Denial`].
//!
//! ```
//! use std::time::Duration;
//! use tollkeep_matchers::{Arrival, Grant, Request, Scheme};
//!
//! let grant = Grant::parse("grant.yaml", b"allow: [{id: docs, host: example.com, path: /docs/**}]")?;
//! let (mut head, ()) = http::Request::get("https://example.com/docs/intro").body(())?.into_parts();
//! let request = Request::canonicalise(&mut head, Arrival { scheme: Scheme::Https, host: None, port: None })?;
//! assert_eq!(grant.decide(&request, Duration::ZERO)?.rule().as_str(), "docs");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod denial;
pub mod document;
mod glob;
mod grant;
mod host;
mod path;
mod request;
mod sequence;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use denial::{Denial, Flaw, RuleName, SecretMisuse};
pub use grant::{
    Binding, Description, Draft, Grant, Handling, InvalidGrant, Permit, Tunnel, suggest_request, suggest_tunnel,
};
pub use host::{BadHostPattern, Endpoint, Host, HostName, HostPattern, Scheme};
pub use request::{Arrival, Request, is_connection_header};
pub use text::inert;
