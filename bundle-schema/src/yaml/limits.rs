//! Limits on what is read, so that a hostile file cannot exhaust the memory or the stack.

/// The largest file that is read, in bytes. Aliases may add as much again.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting of lists and maps that is read.
pub const MAX_DEPTH: usize = 200;
/// The most memory that a bundle, or one document of a catalog, may take: its text, and the values made from it.
pub const MAX_PARSED_BYTES: usize = 128 << 20;
/// The most values in one object of a bundle. Each can have findings, which take far more memory than it does. An
/// object that etcd can store has fewer.
pub const MAX_VALUES_PER_OBJECT: usize = 120_000;

/// What a value takes besides its text, with its place in a list or map and the note of its line.
pub(super) const VALUE_BYTES: usize = 128;
/// What a map takes besides: however few its keys, it allocates a B-tree node for eleven.
pub(super) const MAP_BYTES: usize = 640;
