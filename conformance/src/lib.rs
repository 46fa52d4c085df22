//! The harness for black-box tests of the `tollkeep` binary.
//!
//! [`isolated`] runs a test in namespaces of its own, with no route out, and hands it a [`World`]: a scratch folder, a
//! recording [`Upstream`] and a recording [`Resolver`]. The test starts a [`Gateway`], and talks to it as a [`Sandbox`]
//! would, or lists its [`Case`]s for [`World::table`]. Afterwards the harness fails the test if a real secret, in any
//! encoding, reached a client, a log, a metric or a state file. Give `Canary7Qm` to each real secret that a test makes up:
//! that is what it looks for. [`let_through`] is the only exception.
//!
//! Every call blocks, and every failure is a panic that says what was expected.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a harness reports by panicking"
)]

mod admin;
mod audit;
mod canary;
mod client;
mod container;
mod gateway;
mod guest;
mod isolate;
mod leak;
mod lender;
mod message;
pub mod network;
mod process;
mod request;
mod resolver;
mod run;
mod sandbox;
mod setup;
mod table;
mod tls;
mod unpack;
mod upstream;
mod wait;
mod wire;
mod world;

pub use admin::{Admin, Events};
pub use audit::{Audit, Event};
pub use client::{Call, Connection, Reply};
pub use container::Container;
pub use gateway::{Gateway, PROXY, SHARED, TRANSPARENT};
pub use guest::Guest;
pub use isolate::{isolated, sandboxed};
pub use leak::{ROTATED, SECRET, inspect, let_through, mask};
pub use message::{Fields, Part, Stream, Version};
pub use process::{Output, Process};
pub use request::{Request, request};
pub use resolver::Resolver;
pub use run::Run;
pub use sandbox::{Sandbox, Way, login};
pub use setup::{Setup, grant};
pub use table::{Case, Expect, case};
pub use tls::{Roots, client_hello};
pub use upstream::{Exchange, Seen, Upstream};
pub use wait::{Gate, PATIENCE, eventually, settled};
pub use wire::Wire;
pub use world::World;
