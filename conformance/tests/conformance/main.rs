//! Tollkeep's guarantees, tested through its binary. `docs/guarantees.md` lists them under the ids that start the
//! tests' names.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the helpers of tests report by panicking too"
)]

mod harness;
