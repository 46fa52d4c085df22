//! The Tollkeep engine: identity, DNS, TLS, the request pipeline, secrets, redaction and audit.
//!
//! Start a [`Gateway`] from a [`config::Config`], make a [`Sandbox`] with a grant, and attach to it the sockets on
//! which that sandbox's traffic arrives. The gateway never learns how they were captured. [`Server`] does all that for
//! the fixed sandboxes of a configuration.

pub mod attach;
mod audit;
mod bound;
mod broker;
mod checkup;
pub mod config;
mod dns;
mod error;
mod fixed;
mod gateway;
mod history;
mod ingress;
mod pipeline;
mod policy;
mod random;
mod redact;
mod sandbox;
mod settings;
mod sift;
mod state;
mod tls;
mod transport;
mod tunnel;
mod upstream;
mod websocket;

pub use audit::{Denied, Remedy, Summary};
pub use broker::LoginCopy;
pub use checkup::{SourceCheck, check_sources};
pub use error::Error;
pub use fixed::Server;
pub use gateway::Gateway;
pub use sandbox::{OriginalDestination, Sandbox};
pub use state::{RunId, StateDir};
pub use tollkeep_vault_adapters::Location;
