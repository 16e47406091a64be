//! One provider for each API, wherever two groups' namespaces overlap.
//!
//! The answer is worked out from the CSVs themselves, so it does not depend on who was looked at first. An operator
//! that runs keeps its APIs; among those that do not, the older wins.

use std::collections::BTreeSet;

use super::{Membership, Targets};
use crate::csv::lineage::Lineage;
use crate::json::Json;
use crate::model::{Kind, Object, Tag, View};
use crate::names;
use crate::status::{Reason, Verdict};

/// The APIs that a CSV owns, each as `Kind.version.group`.
pub fn by_csv(csv: &Object) -> BTreeSet<String> {
    let name =
        |api: &serde_json::Value, group: &str| format!("{}.{}.{group}", api["kind"].text(), api["version"].text());
    let crds = csv["spec"]["customresourcedefinitions"]["owned"].items().iter();
    let services = csv["spec"]["apiservicedefinitions"]["owned"].items().iter();
    crds.map(|crd| name(crd, names::group_of_crd(crd["name"].text())))
        .chain(services.map(|api| name(api, api["group"].text())))
        .collect()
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
pub fn conflict(csv: &Object, membership: &Membership, view: &View) -> Option<Verdict> {
    let apis = by_csv(csv);
    if apis.is_empty() {
        return None;
    }
    for group in super::static_groups(view) {
        let reserved = reserved_by(group);
        if group.namespace() == csv.namespace() {
            if !apis.is_subset(&reserved) {
                let missing = names::listing(apis.difference(&reserved));
                let message = format!(
                    "{} is static and does not list {missing}; add them to its {} annotation",
                    group.key,
                    names::PROVIDED_APIS
                );
                return Some(Verdict::failed(Reason::CannotModifyStaticGroup, message));
            }
        } else if !apis.is_disjoint(&reserved) && membership.overlaps(&Membership::new(group, Targets::of(group, view)))
        {
            return Some(overlap(&apis, &reserved, group));
        }
    }

    let groups: BTreeSet<&str> = apis.iter().filter_map(|api| api.splitn(3, '.').nth(2)).collect();
    let mut rivals = groups.into_iter().flat_map(|group| view.tagged(Kind::CSV, Tag::ApiGroup(group.into())));
    let lineage = Lineage::of(csv, view);
    rivals.find_map(|rival| {
        if lineage.contains(&rival.key) {
            return None;
        }
        let verdict = if rival.namespace() == csv.namespace() {
            let shared = owned_crds(csv).intersection(&owned_crds(rival)).next().map(|crd| format!("CRD {crd}"));
            let shared = shared.or_else(|| apis.intersection(&by_csv(rival)).next().cloned())?;
            let message = format!("{shared} is owned by {}; delete that, or name it in spec.replaces", rival.key);
            Verdict::failed(Reason::OwnerConflict, message)
        } else {
            Some(by_csv(rival))
                .filter(|theirs| !apis.is_disjoint(theirs))
                .map(|theirs| overlap(&apis, &theirs, rival))?
        };
        let their_lineage = Lineage::of(rival, view);
        let is_in_reach = match Membership::of(rival, view) {
            Ok(theirs) => theirs.overlaps(membership),
            Err(_) => their_lineage.has_started(view),
        };
        (is_in_reach && their_lineage.seniority(view) < lineage.seniority(view)).then_some(verdict)
    })
}

fn owned_crds(csv: &Object) -> BTreeSet<&str> {
    csv["spec"]["customresourcedefinitions"]["owned"].items().iter().map(|crd| crd["name"].text()).collect()
}

fn overlap(ours: &BTreeSet<String>, theirs: &BTreeSet<String>, provider: &Object) -> Verdict {
    let message = format!(
        "{} already provides {} to namespaces that this OperatorGroup targets; remove it, or give the two groups targets that do not overlap",
        provider.key,
        names::listing(ours.intersection(theirs)),
    );
    Verdict::failed(Reason::InterOperatorGroupOwnerConflict, message)
}
