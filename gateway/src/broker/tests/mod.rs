//! The broker, asked directly. What needs a verified connection is in the conformance suite.

mod given;
mod rotation;
mod survey;
mod variables;
