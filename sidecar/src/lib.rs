//! What stands beside a sandbox: network capture and trust files.
//!
//! [`Fence`] starts a command in namespaces of its own and hands the caller the only sockets that lead out of them.
//! Three processes take part:
//!
//! - the **gateway**, which calls this crate, holds the secrets and stays outside (`fence`, `view`);
//! - **init**, a fresh copy of the same program with no secret in it, which builds the sandbox from inside and is its
//!   process 1 (`init`, `net`);
//! - the **command**, init's child.
//!
//! [`Guest`] captures the network of a microVM from inside, and relays it to a gateway on the host.
#![cfg_attr(
    target_os = "linux",
    expect(unsafe_code, reason = "namespaces, capabilities and signals have no safe interface")
)]
#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "what is portable has parts for the fence"))]

#[cfg(target_os = "linux")]
mod channel;
mod disk;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod error;
#[cfg(target_os = "linux")]
mod fence;
#[cfg(target_os = "linux")]
mod guest;
#[cfg(target_os = "linux")]
mod init;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod name_services;
#[cfg(target_os = "linux")]
mod net;
mod notify;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
pub mod pod;
mod process;
mod trust;
#[cfg(target_os = "linux")]
mod view;

#[cfg(not(target_os = "linux"))]
pub use elsewhere::{init_if_requested, probe};
pub use error::{Error, Need};
#[cfg(target_os = "linux")]
pub use fence::{Fence, Loopback, probe};
#[cfg(target_os = "linux")]
pub use guest::{Guest, GuestPlan, Host};
#[cfg(target_os = "linux")]
pub use init::init_if_requested;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use name_services::use_builtin_name_services;
#[cfg(target_os = "linux")]
pub use net::{Netns, Sockets, original_destination};
pub use notify::notify_service_manager;
#[cfg(target_os = "linux")]
pub use plan::Plan;
pub use process::protect_process;
#[cfg(target_os = "linux")]
pub use process::{exit_like, replace_path};
pub use trust::Trust;
