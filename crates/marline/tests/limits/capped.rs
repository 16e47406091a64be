//! A process that the kernel stops if it takes much memory or processor time.

use std::process::{Command, Output};

/// The heap and the threads' stacks together.
pub const MEMORY_MIB: usize = 128;
/// Far more than a debug build needs, and far less than reading the inputs whole would.
const PROCESSOR_SECONDS: usize = 60;

pub fn command(program: &str, memory_mib: usize) -> Command {
    let caps = format!("ulimit -c 0 && ulimit -d {} && ulimit -t {PROCESSOR_SECONDS}", memory_mib << 10);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{caps} && exec \"$0\" \"$@\""), program]).env_clear();
    // The cap counts writable memory that is never touched too, and by default the allocator maps 1 GiB of it.
    command.env("MIMALLOC_ARENA_EAGER_COMMIT", "0");
    command
}

pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
pub fn assert_refused(output: &Output, reason: &str) {
    let text = text(output);
    assert!(
        output.status.code() == Some(1) && text.contains(reason),
        "{}, no {reason:?} in {text:.1000}",
        output.status
    );
}
