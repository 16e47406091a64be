//! Tests on the real control plane. They share one binary, so that one cluster runs at a time.

#![allow(clippy::unwrap_used, reason = "a panic is what makes a cluster print its state")]

mod hand_wired;
mod harness;
