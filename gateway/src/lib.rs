//! The Tollkeep engine: identity, DNS, TLS, the request pipeline, secrets, redaction and audit.

pub mod config;
