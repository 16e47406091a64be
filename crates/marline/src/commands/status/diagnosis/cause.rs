//! Chooses among what is wrong with a CSV and with its Subscription.

use super::case::Case;
use super::{csv, subscription};
use crate::inspect::{Diagnosis, Health};

pub fn cause(case: &Case) -> Option<Diagnosis> {
    let of_subscription = || subscription::diagnose(case, case.operator.subscription?);
    let Some(newest) = case.operator.newest() else { return csv::group_fault(case).or_else(of_subscription) };
    let mut found = csv::diagnose(case, newest);
    found.extend(case.operator.subscription.and_then(|own| subscription::catalog_fault(case, own)));
    let first = found.iter().find(|diagnosis| diagnosis.severity == Health::Fault).or(found.first()).cloned();
    // The operator runs, and only its next upgrade is at stake.
    first
        .or_else(|| of_subscription().map(|found| Diagnosis { severity: found.severity.min(Health::Warning), ..found }))
}
