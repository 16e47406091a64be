//! What is reconciled: an operator's subject, or a task on the way from a catalog to a CSV.

use std::fmt;

use marline_model::{Cache, Key, Kind, Object};
use marline_plan::Subject;
use marline_subscription::Task;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Subject(Subject),
    Task(Task),
}

impl Job {
    pub fn raised_by(object: &Object) -> Vec<Self> {
        Subject::raised_by(object)
            .into_iter()
            .map(Self::Subject)
            .chain(Task::raised_by(object).map(Self::Task))
            .collect()
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Subject(subject) => subject.key(),
            Self::Task(task) => task.key(),
        }
    }

    /// Whether the objects that this job exists for are gone.
    pub fn is_over(&self, cache: &Cache) -> bool {
        match self {
            Self::Task(Task::Subscriptions(key)) => cache.keys(Kind::SUBSCRIPTION, &key.name).is_empty(),
            _ => cache.revision(self.key()).is_none(),
        }
    }

    pub fn is_csv(&self) -> bool {
        matches!(self, Self::Subject(Subject::Csv(_)))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subject(subject) => subject.fmt(f),
            Self::Task(task) => task.fmt(f),
        }
    }
}
