//! Limits on what is read, so that a hostile file cannot exhaust the memory or the stack.

/// The largest file that is read, in bytes. Aliases may add as much again.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting of lists and maps that is read.
pub const MAX_DEPTH: usize = 200;
