//! Tests of the resolver: its rules, its messages, its limits, and its agreement with an exhaustive search.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod choices;
mod constraints;
mod corpus;
mod exhaustive;
mod limits;
mod messages;
mod oracle;
mod scene;
