//! What the relay in a microVM and the gateway say to each other. `docs/microvms.md` describes it for other programs.
//!
//! The guest opens one stream for each thing that it wants, and starts it with an [`Opening`]. The rest is [`Framed`],
//! because vsock devices pass on neither a half-close nor a reset. Nothing in a stream says who the guest is.

mod framed;
mod opening;
mod setup;

pub use framed::Framed;
pub use opening::{Fault, GREETING, Opening, read_greeting};
pub use setup::{Bytes, Login, Setup};

/// The host's vsock port, unless the guest is told another.
pub const PORT: u32 = 7411;
