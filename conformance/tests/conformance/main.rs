//! Tollkeep's guarantees, tested through its binary. `docs/guarantees.md` lists them under the ids that start the
//! tests' names.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the helpers of tests report by panicking too"
)]

mod addresses;
mod admin;
mod approvals;
mod attaching;
mod audit;
mod audit_log;
mod aws;
mod bodies;
mod ca;
mod canary;
mod capture;
mod codings;
mod commands;
mod common;
mod connections;
mod denials;
mod destination;
mod dns;
mod fidelity;
mod findings;
mod framing;
mod git;
mod graphql;
mod grpc;
mod harness;
mod history;
mod identity;
mod import;
mod init;
mod later_secrets;
mod learning;
mod limits;
mod logins;
mod mcp;
mod microvm;
mod minted;
mod monitoring;
mod mutual_tls;
mod netns;
mod parent;
mod parsing;
mod presets;
mod proving;
mod quotas;
mod records;
mod redaction;
mod sandboxed;
mod secrets;
mod secrets_manager;
mod serve;
mod shared_proxy;
mod signing;
mod sinks;
mod slots;
mod stores;
mod sts;
mod tunnels;
mod unread;
mod websocket;
mod withdrawal;
