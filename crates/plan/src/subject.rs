//! The things that get a plan of their own.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use marline_pki::Policy;

use crate::model::{Key, Kind, Object, Plan, View};
use crate::{csv, group, names, operator};

/// In order of urgency. A subject's object may be gone, which calls for a clean-up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Namespace(Key),
    Csv(Key),
    Group(Key),
    Config(Key),
    Operator(Key),
    Record(Key),
    CopiesOf(Key),
}

impl Subject {
    /// The subjects that exist because `object` does.
    pub fn raised_by(object: &Object) -> Vec<Self> {
        let key = object.key.clone();
        let mut subjects = match key.kind {
            Kind::CSV => vec![Self::Csv(key.clone()), Self::CopiesOf(key)],
            Kind::COPIED_CSV => {
                vec![Self::CopiesOf(Kind::CSV.key(object.label(names::COPIED_FROM).unwrap_or_default(), &key.name))]
            }
            Kind::NAMESPACE => vec![Self::Namespace(key)],
            Kind::OPERATOR_GROUP => vec![Self::Group(key)],
            Kind::OLM_CONFIG => vec![Self::Config(key)],
            Kind::OPERATOR => vec![Self::Operator(key)],
            Kind::RECORD => vec![Self::Record(key)],
            // No garbage collector removes these, so their owner is looked for even if it was never seen.
            kind if !kind.namespaced => match object.labelled_owner() {
                Some(owner) if owner.kind == Kind::CSV => vec![Self::Csv(owner)],
                owner => owner.map(Self::Group).into_iter().collect(),
            },
            _ => Vec::new(),
        };
        if matches!(object.key.kind, Kind::CSV | Kind::SUBSCRIPTION) {
            subjects.extend(object.operators().map(|operator| Self::Operator(Kind::OPERATOR.named(operator))));
        }
        subjects
    }

    pub fn key(&self) -> &Key {
        let (Self::Namespace(key)
        | Self::Csv(key)
        | Self::Group(key)
        | Self::Config(key)
        | Self::Operator(key)
        | Self::Record(key)
        | Self::CopiesOf(key)) = self;
        key
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if matches!(self, Self::CopiesOf(_)) { "copies of " } else { "" }, self.key())
    }
}

pub fn plan(subject: &Subject, view: &View, policy: &Policy, now: Timestamp) -> Plan {
    match subject {
        Subject::Namespace(key) => group::plan_labels(key, view),
        Subject::Csv(key) => csv::plan(key, view, policy, now),
        Subject::Group(key) => group::plan(key, view, now),
        Subject::Config(key) => group::copies::plan_config(key, view, now),
        Subject::Operator(key) => operator::plan(key, view, now),
        Subject::Record(key) => csv::recording::plan_expiry(key, view, now),
        Subject::CopiesOf(key) => group::copies::plan(key, view, now),
    }
}
