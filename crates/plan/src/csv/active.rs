//! Which CSV of a lineage writes the operator's objects.

use marline_model::typed::Csv;

use super::observed::Observed;
use super::preconditions::Preconditions;
use crate::lineage;

/// The newest that can run or has begun to; else the oldest. One that has begun stays active when it goes wrong, since
/// a rollback is never automatic. `own` saves working out the observed CSV's preconditions again.
pub fn find<'a>(observed: &Observed<'a>, own: Option<&Preconditions>) -> Option<&'a Csv> {
    let members: Vec<_> = observed.lineage.members.iter().copied().filter(|member| !member.is_deleting()).collect();
    members.iter().skip(1).rev().find(|member| runs_or_can_run(observed, member, own)).or(members.first()).copied()
}

/// The CSV that takes over the objects of one that is being deleted. A newer CSV that is blocked and never started is
/// no successor: it would leave the objects unmanaged.
pub fn successor<'a>(observed: &Observed<'a>) -> Option<&'a Csv> {
    let successor = find(observed, None).filter(|_| !observed.is_namespace_terminating())?;
    (observed.lineage.is_newer(observed.csv, successor) || runs_or_can_run(observed, successor, None))
        .then_some(successor)
}

fn runs_or_can_run<'a>(observed: &Observed<'a>, member: &'a Csv, own: Option<&Preconditions>) -> bool {
    lineage::has_started(member, observed.view)
        || match own.filter(|_| member.key == observed.csv.key) {
            Some(own) => own.block.is_none(),
            None => Preconditions::of(member, &observed.lineage, observed.view).block.is_none(),
        }
}
