//! One provider for each API, wherever two groups' namespaces overlap.
//!
//! The answer is worked out from the CSVs themselves, so it does not depend on who was looked at first. An operator
//! that runs keeps the APIs that it provides; otherwise the older wins.

use marline_model::text;
use std::collections::BTreeSet;

use serde_json::Value;

use super::{Membership, Targets};
use crate::csv::lineage::Lineage;
use crate::json::Json;
use crate::model::{Index, Key, Kind, Object, View};
use crate::names;
use crate::status::{PhaseStatus, Reason};

/// The APIs that a CSV owns, each as `Kind.version.group`.
pub fn by_csv(csv: &Object) -> BTreeSet<String> {
    let crds = owned_crds(csv).iter().map(|crd| api_name(crd, names::group_of_crd(crd["name"].text())));
    let services = csv["spec"]["apiservicedefinitions"]["owned"].items().iter();
    crds.chain(services.map(|api| api_name(api, api["group"].text()))).collect()
}

/// The APIs of a group's members or, for a static group, of its annotation.
pub fn by_group(group: &Object, view: &View) -> BTreeSet<String> {
    if group["spec"]["staticProvidedAPIs"] == true {
        return reserved_by(group);
    }
    let is_member = |csv: &&Object| {
        let membership = Membership::of(csv, view).ok().or_else(|| Membership::last(csv, view));
        membership
            .is_some_and(|membership| membership.group == group.name() && conflict(csv, &membership, view).is_none())
    };
    view.within(Kind::CSV, group.namespace()).into_iter().filter(is_member).flat_map(by_csv).collect()
}

fn reserved_by(group: &Object) -> BTreeSet<String> {
    let apis = group.annotation(names::PROVIDED_APIS).unwrap_or_default().split(',');
    apis.map(|api| api.replace(' ', "")).filter(|api| !api.is_empty()).collect()
}

/// Why `csv` may not provide its APIs.
pub fn conflict(csv: &Object, membership: &Membership, view: &View) -> Option<PhaseStatus> {
    conflict_without(csv, membership, &BTreeSet::new(), view)
}

/// The same, once the CSVs that are `leaving` have gone.
pub(crate) fn conflict_without(
    csv: &Object,
    membership: &Membership,
    leaving: &BTreeSet<Key>,
    view: &View,
) -> Option<PhaseStatus> {
    let apis = by_csv(csv);
    if apis.is_empty() {
        return None;
    }
    for group in super::static_groups(view) {
        let reserved = reserved_by(group);
        if group.namespace() == csv.namespace() {
            if !apis.is_subset(&reserved) {
                let missing = text::listing(apis.difference(&reserved));
                let message = format!(
                    "{} is static and does not list {missing}; add them to its {} annotation",
                    group.key,
                    names::PROVIDED_APIS
                );
                return Some(PhaseStatus::failed(Reason::CannotModifyStaticGroup, message));
            }
        } else if !apis.is_disjoint(&reserved) && membership.overlaps(&Membership::new(group, Targets::of(group, view)))
        {
            return Some(overlap(&text::listing(apis.intersection(&reserved)), group, csv, view));
        }
    }

    let groups: BTreeSet<&str> = apis.iter().filter_map(|api| api.splitn(3, '.').nth(2)).collect();
    let mut seen = BTreeSet::new();
    let rivals = groups.into_iter().flat_map(|group| view.by_index(Kind::CSV, Index::ApiGroup(group.into())));
    let mut rivals = rivals.filter(|rival| seen.insert(&rival.key));
    let lineage = Lineage::of(csv, view);
    rivals.find_map(|rival| {
        if lineage.contains(&rival.key) || leaving.contains(&rival.key) {
            return None;
        }
        let (shared, theirs) = (shared_api(csv, rival)?, Lineage::of(rival, view));
        let is_in_reach = match Membership::of(rival, view).ok().or_else(|| Membership::last(rival, view)) {
            Some(other) => other.overlaps(membership),
            None => {
                theirs.has_started(view)
                    && Targets::last(rival).is_none_or(|targets| {
                        Membership { namespace: rival.namespace().into(), targets, ..membership.clone() }
                            .overlaps(membership)
                    })
            }
        };
        let rank = |csv: &Object, lineage: &Lineage| (!is_listed(csv, &shared, view), lineage.seniority(view));
        (is_in_reach && rank(rival, &theirs) < rank(csv, &lineage)).then(|| {
            if rival.namespace() != csv.namespace() {
                return overlap(&shared, rival, csv, view);
            }
            PhaseStatus::failed(
                Reason::OwnerConflict,
                format!("{shared} is owned by {}; delete that, or name it in spec.replaces", rival.key),
            )
        })
    })
}

/// An API that two CSVs both claim. A CRD goes by its name, since the kind that a CSV gives for it is only its word.
/// Two may own different versions of one, unless they share a namespace or one of them converts it.
fn shared_api(csv: &Object, rival: &Object) -> Option<String> {
    let converts = |csv: &Object, crd: &Value| {
        csv["spec"]["webhookdefinitions"].items().iter().any(|webhook| webhook["conversionCRDs"].items().contains(crd))
    };
    let theirs: BTreeSet<_> = owned_crds(rival).iter().map(|crd| (crd["name"].text(), crd["version"].text())).collect();
    let is_shared = |ours: &&Value| {
        let name = ours["name"].text();
        let is_whole =
            || csv.namespace() == rival.namespace() || converts(csv, &ours["name"]) || converts(rival, &ours["name"]);
        theirs.contains(&(name, ours["version"].text()))
            || theirs.range((name, "")..).next().is_some_and(|(other, _)| *other == name) && is_whole()
    };
    let crd = owned_crds(csv).iter().find(is_shared).map(|crd| format!("CRD {}", crd["name"].text()));
    crd.or_else(|| by_csv(csv).intersection(&by_csv(rival)).next().cloned())
}

/// Whether the group of a running CSV says that it provides `shared` already.
fn is_listed(csv: &Object, shared: &str, view: &View) -> bool {
    let crd = owned_crds(csv).iter().find(|crd| shared.strip_prefix("CRD ") == crd["name"].as_str());
    let api = crd.map_or(shared.to_owned(), |crd| api_name(crd, names::group_of_crd(crd["name"].text())));
    Lineage::of(csv, view).has_started(view)
        && view.within(Kind::OPERATOR_GROUP, csv.namespace()).iter().any(|group| reserved_by(group).contains(&api))
}

fn api_name(api: &Value, group: &str) -> String {
    format!("{}.{}.{group}", api["kind"].text(), api["version"].text())
}

fn owned_crds(csv: &Object) -> &[Value] {
    csv["spec"]["customresourcedefinitions"]["owned"].items()
}

fn overlap(api: &str, provider: &Object, csv: &Object, view: &View) -> PhaseStatus {
    let message = format!(
        "{} already provides {api} to namespaces that this OperatorGroup targets; remove it, or give the two groups \
         targets that do not overlap",
        super::named_for(csv.namespace(), &provider.key, view),
    );
    PhaseStatus::failed(Reason::InterOperatorGroupOwnerConflict, message)
}
