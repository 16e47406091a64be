//! A bundled object whose place is taken: by another install of the same package, by another operator, or by a user.

use marline_model::json::Json;
use marline_model::typed::{Csv, Role, Typed};
use marline_model::{Index, Key, Kind, Object, Problem, Reason, View, Write, drift};
use marline_render::{Release, permissions};
use serde_json::{Value, json};

use super::installer::{Installer, Step};
use crate::rbac::{self, Allowed};
use crate::record::{self, Record};
use crate::{Lineage, group, package};

impl Installer<'_, '_> {
    /// Leaves `live` to whom it belongs. That matters to the operator only if its content differs.
    pub fn leave(&mut self, shipped: &Object, live: &Object, owner: Option<&Csv>, release: &Release) {
        if has_own_rules(shipped)
            && has_own_rules(live)
            && owner.is_some_and(|owner| package::of(owner) == self.package)
        {
            return self.widen(shipped, live);
        }
        let owner = owner.map(|owner| group::named_for(release.namespace(), &owner.key, self.view));
        let whose = owner.as_ref().map_or("was there before".into(), |owner| format!("belongs to {owner}"));
        let cause = format!("{whose}, and stays as it is");
        let mut content = shipped.clone();
        content.value.remove("metadata");
        // Whether a Secret's values differ would tell of them.
        if live.key.kind != Kind::SECRET && drift::difference(&content, live).is_none() {
            return self.notes.push(format!("{} {cause}", live.key));
        }
        let fix = match owner {
            Some(_) => "check that both operators work with it",
            None if self.has_record && live.key.kind.is_access() => {
                self.awaited.push(live.key.clone());
                "to hand it over, delete it, and marline creates the bundle's at once"
            }
            None => "to hand it over, delete it, and the next install or upgrade creates the bundle's",
        };
        self.findings.push(Problem::new(Reason::NotApplied, &live.key, cause, fix));
    }

    /// A ClusterRole serves all installs of a package, so it gains the rules that this release needs.
    fn widen(&mut self, shipped: &Object, live: &Object) {
        let own: Vec<_> = Role::of(shipped).rules().iter().map(permissions::as_stored).collect();
        let lacking = rbac::lacking(Role::of(live), &own);
        if !lacking.is_empty() {
            let mut after = live.clone();
            after.value["rules"].list().extend(lacking);
            let write = Write::merge(live, json!({ "rules": after["rules"] }));
            self.steps.push(Step { write, before: Some(live.clone()), after });
        }
    }

    /// Adds to a ClusterRole of this operator's the rules that the package's other installs need of it. Only rules that
    /// it has already are kept, so another's release record grants nothing.
    pub fn keep_others_rules(&self, wanted: &mut Object, live: &Object) {
        if !has_own_rules(wanted) {
            return;
        }
        let is_sibling = |csv: &Csv| {
            !csv.is_deleting()
                && package::of(csv) == self.package
                && self.relatives.iter().all(|own| own.key != csv.key)
        };
        for sibling in self.view.matching(Index::All, is_sibling) {
            let access = Record::stored(sibling, self.view).unwrap_or_default().access;
            let is_it = |manifest: &&Value| record::key_of_manifest(manifest, "").as_ref() == Some(&live.key);
            let needed = access.iter().filter(is_it).flat_map(|role| role["rules"].items()).map(permissions::as_stored);
            let held = Allowed::of_rules(Role::of(live).rules()).among(&needed.collect::<Vec<_>>());
            let lacking = rbac::lacking(Role::of(wanted), &held);
            if !lacking.is_empty() {
                wanted.value["rules"].list().extend(lacking);
            }
        }
    }
}

/// Whether it is a ClusterRole that is not aggregated.
fn has_own_rules(object: &Object) -> bool {
    object.key.kind == Kind::CLUSTER_ROLE && object["aggregationRule"].is_null()
}

/// A record's findings, without those about an object that its user has handed over since.
pub(crate) fn standing_findings(record: &Record, lineage: &Lineage, view: &View) -> Vec<Problem> {
    let namespace = lineage.members[0].namespace();
    let is_awaited = |key: &Key| record.objects.as_ref().is_some_and(|own| !own.contains(&record::entry(key)));
    let is_handed_over = |finding: &Problem| {
        let mut keys = record.access.iter().filter_map(|manifest| record::key_of_manifest(manifest, namespace));
        let key = keys.find(|key| key.to_string() == finding.object).filter(is_awaited);
        key.and_then(|key| view.get(&key)).is_some_and(|live| lineage.owns(live))
    };
    record.findings.iter().filter(|finding| !is_handed_over(finding)).cloned().collect()
}
