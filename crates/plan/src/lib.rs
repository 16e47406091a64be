//! crates/plan
