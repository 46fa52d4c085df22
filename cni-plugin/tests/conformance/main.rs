//! The real plugin, on a node made of namespaces, with stand-ins for the primary CNI and the gateway.
//! Needs `ip`, `nsenter` and `unshare`.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the helpers of tests report by panicking too"
)]

mod fence;
mod frames;
mod gateway;
mod install;
mod node;
mod sidecar;
mod specification;
