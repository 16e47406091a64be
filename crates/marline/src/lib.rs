//! crates/marline
