//! What a planner returns.

use k8s_openapi::jiff::Timestamp;

use crate::Write;
use crate::status::Report;

/// What to do next for one job, such as a CSV.
///
/// Each write is safe by itself, given what was seen. A step that depends on another appears only in a later plan,
/// once that one's result has been seen. So any write may fail, and marline may be killed after any. An install is the
/// exception: see [`Order`].
#[derive(Debug, Default)]
pub struct Plan {
    pub writes: Vec<Write>,
    pub order: Order,
    /// A CSV's status, to write once no other write is left to make.
    pub report: Option<Report>,
    /// The status writes of other kinds, for the same moment.
    pub status_writes: Vec<Write>,
    pub wake_at: Option<Timestamp>,
}

/// How a plan's writes depend on one another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Each is made, whatever comes of the others.
    #[default]
    Any,
    /// None is made after one that fails.
    Sequence,
    /// The same, and none is made unless all pass a dry run, so that a refusal leaves nothing half installed.
    SequenceAfterDryRun,
}

impl FromIterator<Write> for Plan {
    fn from_iter<I: IntoIterator<Item = Write>>(writes: I) -> Self {
        Self { writes: writes.into_iter().collect(), ..Self::default() }
    }
}
