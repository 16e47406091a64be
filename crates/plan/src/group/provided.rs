//! One provider for each API, wherever two OperatorGroups' namespaces overlap.
//!
//! The answer is worked out from the CSVs themselves, so it does not depend on which was reconciled first. An operator
//! that runs keeps the APIs that it provides; otherwise the older wins.

use std::collections::BTreeSet;
use std::fmt;

use marline_model::typed::{Csv, OperatorGroup};
use marline_model::{Index, Key, Problem, Reason, View, names, text};
use marline_render::{Membership, Targets};

use super::membership::{last_membership, membership, named_for, targets};
use crate::Lineage;

/// The APIs that a CSV owns, each as `Kind.version.group`.
pub fn by_csv(csv: &Csv) -> BTreeSet<String> {
    csv.owned_apis().map(|api| api.to_string()).collect()
}

/// The APIs of an OperatorGroup's members or, if it is static, of its annotation.
pub fn by_group(group: &OperatorGroup, view: &View) -> BTreeSet<String> {
    if group.is_static() {
        return annotated(group);
    }
    let is_member = |csv: &&Csv| {
        present_or_last(csv, view)
            .is_some_and(|membership| membership.group == group.name() && conflict(csv, &membership, view).is_none())
    };
    view.list(group.namespace()).into_iter().filter(is_member).flat_map(by_csv).collect()
}

fn present_or_last(csv: &Csv, view: &View) -> Option<Membership> {
    membership(csv, view).ok().or_else(|| last_membership(csv, view))
}

fn annotated(group: &OperatorGroup) -> BTreeSet<String> {
    let apis = group.annotation(names::PROVIDED_APIS).unwrap_or_default().split(',');
    apis.map(|api| api.replace(' ', "")).filter(|api| !api.is_empty()).collect()
}

/// Why `csv` may not provide its APIs.
pub fn conflict(csv: &Csv, membership: &Membership, view: &View) -> Option<Problem> {
    conflict_without(csv, membership, &BTreeSet::new(), view)
}

/// The same, once the CSVs that are `leaving` have gone.
pub fn conflict_without(csv: &Csv, membership: &Membership, leaving: &BTreeSet<Key>, view: &View) -> Option<Problem> {
    let api_groups: BTreeSet<&str> = csv.owned_apis().map(|api| api.group).collect();
    if api_groups.is_empty() {
        return None;
    }
    view.select(Index::Static).into_iter().find_map(|group| conflict_with_static(csv, membership, group, view)).or_else(
        || {
            let (lineage, mut seen) = (Lineage::of(csv, view), BTreeSet::new());
            let others = api_groups.into_iter().flat_map(|group| view.select::<Csv>(Index::ApiGroup(group.into())));
            others
                .filter(|other| {
                    seen.insert(&other.key) && !lineage.contains(&other.key) && !leaving.contains(&other.key)
                })
                .find_map(|other| conflict_with(csv, &lineage, membership, other, view))
        },
    )
}

fn conflict_with_static(csv: &Csv, membership: &Membership, group: &OperatorGroup, view: &View) -> Option<Problem> {
    let (apis, reserved) = (by_csv(csv), annotated(group));
    if group.namespace() == csv.namespace() {
        return (!apis.is_subset(&reserved)).then(|| {
            let cause = format!("is static and does not list {}", text::listing(apis.difference(&reserved)));
            let fix = format!("add them to its {} annotation", names::PROVIDED_APIS);
            Problem::new(Reason::CannotModifyStaticOperatorGroupProvidedAPIs, &group.key, cause, fix)
        });
    }
    (!apis.is_disjoint(&reserved) && membership.overlaps(&Membership::new(group, targets(group, view))))
        .then(|| overlap(&text::listing(apis.intersection(&reserved)), &group.key, csv, view))
}

fn conflict_with(csv: &Csv, lineage: &Lineage, membership: &Membership, other: &Csv, view: &View) -> Option<Problem> {
    let (shared, theirs) = (Shared::by(csv, other)?, Lineage::of(other, view));
    let overlaps = match present_or_last(other, view) {
        Some(other) => other.overlaps(membership),
        None => {
            let last = |targets| Membership { namespace: other.namespace().into(), targets, ..membership.clone() };
            theirs.has_started(view) && Targets::last(other).is_none_or(|targets| last(targets).overlaps(membership))
        }
    };
    let rank = |csv: &Csv, lineage: &Lineage| (!shared.is_provided_by(csv, lineage, view), lineage.seniority(view));
    (overlaps && rank(other, &theirs) < rank(csv, lineage)).then(|| {
        if other.namespace() != csv.namespace() {
            return overlap(&shared.to_string(), &other.key, csv, view);
        }
        Problem::new(
            Reason::OwnerConflict,
            &shared,
            format!("is owned by {}", other.key),
            "delete that, or name it in spec.replaces",
        )
    })
}

/// What two CSVs both claim.
enum Shared<'a> {
    /// By its name, since nothing checks the kind that a CSV gives for a CRD.
    Crd(&'a str),
    Api(String),
}

impl<'a> Shared<'a> {
    /// Two CSVs may own different versions of one CRD, unless they share a namespace or one of them converts it.
    fn by(csv: &'a Csv, other: &Csv) -> Option<Self> {
        let theirs: BTreeSet<_> = other.owned_crds().map(|crd| (crd.name(), crd.version())).collect();
        let crd = csv.owned_crds().find(|ours| {
            let name = ours.name();
            let is_indivisible = || csv.namespace() == other.namespace() || csv.converts(name) || other.converts(name);
            theirs.contains(&(name, ours.version()))
                || theirs.range((name, "")..).next().is_some_and(|(found, _)| *found == name) && is_indivisible()
        });
        crd.map(|crd| Self::Crd(crd.name()))
            .or_else(|| by_csv(csv).intersection(&by_csv(other)).next().cloned().map(Self::Api))
    }

    /// Whether `csv` runs, and its OperatorGroup says that it provides this already.
    fn is_provided_by(&self, csv: &Csv, lineage: &Lineage, view: &View) -> bool {
        let api = match self {
            Self::Crd(name) => csv.owned_crds().find(|crd| crd.name() == *name).map(|crd| crd.of_crd().to_string()),
            Self::Api(api) => Some(api.clone()),
        };
        lineage.has_started(view)
            && api
                .is_some_and(|api| view.list(csv.namespace()).into_iter().any(|group| annotated(group).contains(&api)))
    }
}

impl fmt::Display for Shared<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crd(name) => write!(f, "CRD {name}"),
            Self::Api(api) => f.write_str(api),
        }
    }
}

fn overlap(api: &str, provider: &Key, csv: &Csv, view: &View) -> Problem {
    let cause = format!("already provides {api} to namespaces that this OperatorGroup targets");
    let fix = "remove it, or give the two groups targets that do not overlap";
    Problem::new(Reason::InterOperatorGroupOwnerConflict, named_for(csv.namespace(), provider, view), cause, fix)
}
