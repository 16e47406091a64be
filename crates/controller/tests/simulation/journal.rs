//! What has happened, to show with a failure.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use crate::{Checked, ensure};

/// More than any one run needs, so marline is going round in circles.
const MAX_EVENTS: usize = 1000;

#[derive(Clone, Default)]
pub struct Journal {
    events: Vec<(Timestamp, String)>,
    /// How many there were when marline was last given something new to do.
    explained: usize,
}

impl Journal {
    pub fn push(&mut self, now: Timestamp, event: String) -> Checked {
        self.events.push((now, event));
        ensure!(self.len() < self.explained + MAX_EVENTS, "the writes do not end");
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn expect_more(&mut self) {
        self.explained = self.len();
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|(at, event)| writeln!(f, "{} {event}", at.strftime("%F %T")))
    }
}
