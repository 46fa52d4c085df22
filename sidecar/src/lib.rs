//! What stands beside a sandbox: network capture and trust files.
//!
//! [`Fence`] starts a command in namespaces of its own and hands the caller the only sockets that lead out of them.
//! Three processes take part:
//!
//! - the **gateway**, which calls this crate, holds the secrets and stays outside (`fence`, `view`);
//! - **init**, a fresh copy of the same program with no secret in it, which builds the sandbox from inside and is its
//!   process 1 (`init`, `net`);
//! - the **command**, init's child.
#![expect(unsafe_code, reason = "namespaces, capabilities and signals have no safe interface")]

mod channel;
mod error;
mod fence;
mod init;
mod net;
pub mod pod;
mod process;
mod trust;
mod view;

pub use error::{Error, Need};
pub use fence::{Fence, Loopback, Plan, Sockets, probe};
pub use init::init_if_requested;
pub use net::{Netns, original_destination};
pub use process::{exit_like, protect_process};
pub use trust::Trust;
