//! What one step of a CSV's plan returns.

use marline_model::{Key, Problem, Write};

#[derive(Default)]
#[must_use]
pub struct Step {
    pub writes: Vec<Write>,
    /// The first object that is not yet as later steps need it. `None` once they may go ahead.
    pub waits_for: Option<Key>,
    /// What the admin should know, though it does not change the phase.
    pub notices: Vec<Problem>,
}

impl Step {
    pub fn of(writes: impl IntoIterator<Item = Write>) -> Self {
        Self { writes: writes.into_iter().collect(), ..Self::default() }
    }

    pub fn noting(notices: impl IntoIterator<Item = Problem>) -> Self {
        Self { notices: notices.into_iter().collect(), ..Self::default() }
    }

    /// The steps in order, as one.
    pub fn all(steps: impl IntoIterator<Item = Self>) -> Self {
        steps.into_iter().fold(Self::default(), Self::and)
    }

    pub fn and(mut self, next: Self) -> Self {
        self.writes.extend(next.writes);
        self.notices.extend(next.notices);
        Self { waits_for: self.waits_for.or(next.waits_for), ..self }
    }

    /// This step while it has anything to write or to wait for, and after that the next.
    pub fn then(self, next: impl FnOnce() -> Self) -> Self {
        if self.is_done() { self.and(next()) } else { self }
    }

    pub fn is_done(&self) -> bool {
        self.writes.is_empty() && self.waits_for.is_none()
    }

    pub fn waiting_for(self, object: Option<&Key>) -> Self {
        Self { waits_for: self.waits_for.or_else(|| object.cloned()), ..self }
    }

    /// Adds writes to objects that this step does not write already. Two writes to one object would carry the same
    /// resourceVersion, so the second would be refused. What is left out here comes up again in the next plan.
    pub fn or(mut self, writes: impl IntoIterator<Item = Write>) -> Self {
        for write in writes {
            if self.writes.iter().all(|planned| planned.key != write.key) {
                self.writes.push(write);
            }
        }
        self
    }

    /// Adds a rotation's or a drain's patches. Where this step writes the whole object, that write includes the patch's
    /// change, and the patch is made only while that write keeps being refused.
    pub fn with_rotation(mut self, patches: impl IntoIterator<Item = Write>) -> Self {
        for patch in patches {
            match self.writes.iter_mut().find(|planned| planned.key == patch.key) {
                Some(planned) => planned.meanwhile = Some(Box::new(patch)),
                None => self.writes.push(patch),
            }
        }
        self
    }

    /// Has the writes made as the OperatorGroup's ServiceAccount, if it names one.
    pub fn made_as(mut self, user: Option<&str>) -> Self {
        self.writes.iter_mut().for_each(|write| write.make_as(user));
        self
    }
}
