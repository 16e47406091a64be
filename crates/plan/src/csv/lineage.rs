//! The CSVs of one operator, linked by `replaces` and `skips`.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::preconditions::Preconditions;
use crate::json::Json;
use crate::model::{Index, Key, Kind, Object, View};
use crate::render::Owner;

pub struct Lineage<'a> {
    /// Oldest first. Each replaces or skips the one before, directly or through others.
    pub members: Vec<&'a Object>,
}

impl<'a> Lineage<'a> {
    /// Of two CSVs that replace the same one, the later stands alone, and so conflicts with the others.
    pub fn of(csv: &'a Object, view: &View<'a>) -> Self {
        let all = view.within(Kind::CSV, csv.namespace());
        let is_linked = |a: &Object, b: &Object| supersedes(a, b) || supersedes(b, a);
        let related = reachable(csv, &all, is_linked);
        let ancestors = |csv| reachable(csv, &related, supersedes);

        let mut candidates = related.clone();
        candidates.sort_by_cached_key(|csv| (ancestors(csv).len(), csv.created(), csv.name()));
        let mut members: Vec<&Object> = Vec::new();
        for candidate in candidates {
            if members.last().is_none_or(|last| ancestors(candidate).iter().any(|older| older.key == last.key)) {
                members.push(candidate);
            }
        }
        let lineage = Self { members };
        if lineage.contains(&csv.key) { lineage } else { Self { members: vec![csv] } }
    }

    pub fn contains(&self, csv: &Key) -> bool {
        self.position(csv).is_some()
    }

    pub fn is_newer(&self, csv: &Object, than: &Object) -> bool {
        self.position(&csv.key) > self.position(&than.key)
    }

    fn position(&self, csv: &Key) -> Option<usize> {
        self.members.iter().position(|member| member.key == *csv)
    }

    /// The members that `csv` is replacing, oldest first, without those that are being deleted.
    pub fn before(&self, csv: &Object) -> Vec<&'a Object> {
        self.members
            .iter()
            .copied()
            .take_while(|member| member.key != csv.key)
            .filter(|member| !member.is_deleting())
            .collect()
    }

    /// Until `csv` has succeeded, the CSVs that it replaces own its objects too.
    pub(crate) fn owner(&self, csv: &Object) -> Owner {
        self.owner_with(csv, |_| true)
    }

    /// `csv`, with those of the CSVs that it replaces which `shares` picks.
    pub(super) fn owner_with(&self, csv: &Object, shares: impl Fn(&Object) -> bool) -> Owner {
        let mut owner = Owner::of(csv);
        owner.references.splice(..0, self.before(csv).into_iter().filter(|older| shares(older)).map(Owner::reference));
        owner
    }

    /// The newest member that can run or has begun to; else the oldest. One that has begun stays active when it goes
    /// wrong, since a rollback is never automatic. `known` saves working out one member's preconditions again.
    pub(super) fn active(&self, view: &View<'a>, known: Option<(&Object, &Preconditions)>) -> Option<&'a Object> {
        let members: Vec<_> = self.members.iter().copied().filter(|member| !member.is_deleting()).collect();
        let can_run = |member: &'a Object| match known {
            Some((csv, preconditions)) if csv.key == member.key => preconditions.block.is_none(),
            _ => Preconditions::of(member, self, view).block.is_none(),
        };
        let newest = members.iter().skip(1).rev().find(|member| has_started(member, view) || can_run(member));
        newest.or(members.first()).copied()
    }

    pub fn has_started(&self, view: &View) -> bool {
        self.members.iter().any(|member| has_started(member, view))
    }

    /// Lower goes first when two operators claim one API.
    pub fn seniority(&self, view: &View) -> (bool, Timestamp, Key) {
        let oldest = self.members[0];
        (!self.has_started(view), oldest.created(), oldest.key.clone())
    }

    /// Whether the labels or the references of `object` name a member.
    pub fn owns(&self, object: &Object) -> bool {
        self.members.iter().any(|member| is_owned_by(object, member))
    }

    /// The members' objects of one kind: in their namespace, or cluster-wide.
    pub fn objects(&self, kind: Kind, view: &View<'a>) -> Vec<&'a Object> {
        let namespace = self.members[0].namespace().to_owned();
        let mut objects =
            view.by_index(kind, if kind.namespaced { Index::In(namespace) } else { Index::OwnedFrom(namespace) });
        objects.retain(|object| self.owns(object));
        objects
    }
}

pub fn is_owned_by(object: &Object, csv: &Object) -> bool {
    object.is_labelled_for(&csv.key)
        || object.namespace() == csv.namespace()
            && object.owner_references().iter().any(|owner| owner["uid"] == csv.uid())
}

/// Whether pods or webhooks have been made for this very CSV.
pub fn has_started(csv: &Object, view: &View) -> bool {
    let is_its_own = |object: &&Object| !object.key.kind.namespaced || object.namespace() == csv.namespace();
    let kinds = [Kind::DEPLOYMENT, Kind::REPLICA_SET, Kind::MUTATING, Kind::VALIDATING];
    kinds.into_iter().any(|kind| view.labelled(kind, &csv.key).iter().any(is_its_own))
}

fn supersedes(newer: &Object, older: &Object) -> bool {
    newer["spec"]["replaces"] == older.name() || newer["spec"]["skips"].texts().any(|skipped| skipped == older.name())
}

/// `start`, and all of `among` that a path of `step`s leads to.
fn reachable<'a>(start: &'a Object, among: &[&'a Object], step: impl Fn(&Object, &Object) -> bool) -> Vec<&'a Object> {
    let mut found = vec![start];
    let mut names = BTreeSet::from([start.name()]);
    let mut next = 0;
    while let Some(from) = found.get(next).copied() {
        found.extend(among.iter().filter(|to| step(from, to) && names.insert(to.name())));
        next += 1;
    }
    found
}
