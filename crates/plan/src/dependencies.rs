//! Which installed operators depend on which. A CRD outlives its operator, so no CSV's phase shows that one has gone.

use bundle_schema::api::GroupVersionKind;
use bundle_schema::{Constraint, Dependency, Range};
use marline_model::json::Json;
use marline_model::typed::{Api, Crd, Csv};
use marline_model::{Index, Problem, Reason, View, names};
use marline_render::Targets;

use crate::{Lineage, package};

/// What a CSV needs, and no CSV in `view` provides.
pub fn unprovided(csv: &Csv, view: &View) -> Vec<Dependency> {
    let mut needs = of(csv);
    needs.retain(|need| !view.list("").into_iter().any(|other| may_provide(other, need)));
    needs
}

/// A dependency that has gone. `view` must hold all CSVs and CRDs.
pub fn lost(csv: &Csv, view: &View) -> Option<Problem> {
    // An API need not come from a bundle. The CSV's own status says whether an aggregated one is served.
    let is_from_elsewhere = |need: &Dependency| {
        let Dependency::Gvk(api) = need else { return false };
        let is_bundled =
            |crd: &Crd| crd.annotations().entries().any(|(key, _)| key.starts_with(names::ALONGSIDE_PREFIX));
        let crds = view.select::<Crd>(Index::ApiGroup(api.group.clone()));
        crds.into_iter().any(|crd| crd.kind_name() == api.kind && !is_bundled(crd))
            || csv.required_api_services().any(|required| is_same(&required.of_api_service(), api))
    };
    let need = unprovided(csv, view).into_iter().find(|need| !is_from_elsewhere(need))?;
    let cause = format!("depends on {need}, which no installed operator provides");
    Some(Problem::new(Reason::RequirementsNotMet, &csv.key, cause, "install one again; marline search finds operators"))
}

/// The other CSVs that have something from this operator alone, each with the first such thing.
pub fn dependents<'a>(lineage: &Lineage, view: &View<'a>) -> Vec<(&'a Csv, Dependency)> {
    let all = view.list::<Csv>("");
    let relies_on_it = |csv: &Csv, need: &Dependency| {
        let serves_it = |other: &&Csv| {
            other.namespace() == csv.namespace()
                || Targets::last(other).is_some_and(|targets| targets.contains(csv.namespace()))
        };
        // Each tenant may have a provider of its own.
        let (near, far): (Vec<_>, Vec<_>) =
            all.iter().copied().filter(|other| may_provide(other, need)).partition(serves_it);
        let providers = if near.is_empty() { far } else { near };
        !providers.is_empty() && providers.iter().all(|provider| lineage.contains(&provider.key))
    };
    let others = all.iter().copied().filter(|csv| !lineage.contains(&csv.key));
    others.filter_map(|csv| Some((csv, of(csv).into_iter().find(|need| relies_on_it(csv, need))?))).collect()
}

/// What its catalog listed, and the APIs that it requires.
fn of(csv: &Csv) -> Vec<Dependency> {
    let properties = csv.properties().unwrap_or_default();
    let listed = properties.iter().filter(|(type_, _)| type_.ends_with(".required") || type_ == "olm.constraint");
    let required = csv.required_apis().map(|Api { group, version, kind }| {
        let (group, version, kind) = (group.into(), version.into(), kind.into());
        Dependency::Gvk(GroupVersionKind { group, version, kind, ..Default::default() })
    });
    listed.filter_map(|(type_, value)| Dependency::parse(type_, value)?.ok()).chain(required).collect()
}

fn may_provide(csv: &Csv, need: &Dependency) -> bool {
    Providers { csvs: &[csv], has_api: &|api| has_api(csv, api) }.may_meet(need)
}

/// Packages and labels come from CSVs, whereas an API need not.
pub(crate) struct Providers<'a> {
    pub csvs: &'a [&'a Csv],
    pub has_api: &'a dyn Fn(&GroupVersionKind) -> bool,
}

impl Providers<'_> {
    pub fn may_meet(&self, need: &Dependency) -> bool {
        match need {
            Dependency::Package { name, range } => self.has_package(name, range),
            Dependency::Gvk(api) => (self.has_api)(api),
            Dependency::Label(label) => {
                self.csvs.iter().flat_map(|csv| package::properties(csv, "olm.label")).any(|own| own["label"] == *label)
            }
            Dependency::Constraint { constraint, .. } => self.may_hold(constraint),
        }
    }

    /// Only the resolver evaluates CEL and `not`, so here they rule nothing out.
    fn may_hold(&self, constraint: &Constraint) -> bool {
        match constraint {
            Constraint::Package { name, range } => self.has_package(name, range),
            Constraint::Gvk(api) => (self.has_api)(api),
            Constraint::All(parts) => parts.iter().all(|part| self.may_hold(part)),
            Constraint::Any(parts) => parts.iter().any(|part| self.may_hold(part)),
            Constraint::Cel(_) | Constraint::Not(_) => true,
        }
    }

    fn has_package(&self, name: &str, range: &Range) -> bool {
        let is_in_range = |csv: &Csv| csv.version().is_some_and(|version| range.contains(&version));
        self.csvs.iter().any(|csv| package::of(csv) == name && is_in_range(csv))
    }
}

fn has_api(csv: &Csv, api: &GroupVersionKind) -> bool {
    csv.owned_apis().any(|owned| is_same(&owned, api))
        || package::properties(csv, "olm.gvk").iter().any(|own| own["group"] == api.group && own["kind"] == api.kind)
}

/// In any version, since a CSV seldom lists all that its CRD serves.
fn is_same(ours: &Api, theirs: &GroupVersionKind) -> bool {
    ours.group == theirs.group && ours.kind == theirs.kind
}

#[cfg(test)]
mod tests {
    use marline_model::typed::Typed;
    use marline_model::{Answers, Cache, Kind, Object};
    use serde_json::{Value, json};

    use super::*;

    fn gears() -> Value {
        json!({ "name": "gears.example.com", "group": "example.com", "version": "v1", "kind": "Gear" })
    }

    fn base(namespace: &str) -> Object {
        let spec = json!({ "version": "1.0.0", "customresourcedefinitions": { "owned": [gears()] } });
        Object::at(Kind::CSV.key(namespace, "base.v1.0.0"), json!({ "spec": spec }))
    }

    /// With a property, or else with a required CRD.
    fn app(namespace: &str, property: &Value) -> Object {
        let annotations = json!({ names::PROPERTIES: json!({ "properties": [property] }).to_string() });
        let spec = json!({ "customresourcedefinitions": { "required": property.is_null().then(|| [gears()]) } });
        Object::at(
            Kind::CSV.key(namespace, "app.v1"),
            json!({ "metadata": { "annotations": annotations }, "spec": spec }),
        )
    }

    fn crd(annotation: &str) -> Object {
        let spec = json!({ "group": "example.com", "names": { "kind": "Gear" } });
        let body = json!({ "metadata": { "annotations": { annotation: "a/base.v1.0.0" } }, "spec": spec });
        Object::at(Kind::CRD.named("gears.example.com"), body)
    }

    fn within<T>(objects: &[&Object], look: impl Fn(&View) -> T) -> T {
        let mut cache = Cache::default();
        objects.iter().for_each(|object| drop(cache.insert(Object::clone(object))));
        look(&View::new(&cache, &Answers::new()))
    }

    #[test]
    fn each_way_to_depend_is_seen_from_both_ends() {
        let package = json!({ "packageName": "base", "versionRange": ">=1.0.0" });
        let properties = [
            Value::Null,
            json!({ "type": "olm.gvk.required", "value": gears() }),
            json!({ "type": "olm.package.required", "value": package }),
            json!({ "type": "olm.constraint", "value": { "all": { "constraints": [{ "package": package }] } } }),
        ];
        let (base, other_base, left) = (base("a"), base("b"), crd(&format!("{}1", names::ALONGSIDE_PREFIX)));
        for property in properties {
            let (app, other_app) = (app("a", &property), app("b", &property));
            let of_base = |view: &View| {
                let found = dependents(&Lineage { members: vec![Csv::of(&base)] }, view);
                found.iter().map(|(csv, _)| csv.namespace()).collect::<String>()
            };
            assert_eq!(within(&[&base, &app, &other_app], of_base), "ab", "{property}");
            assert_eq!(within(&[&base, &app, &other_app, &other_base], of_base), "a", "{property}");

            let has_lost = |view: &View| lost(Csv::of(&app), view).is_some();
            assert!(!within(&[&app, &left, &base], has_lost) && within(&[&app, &left], has_lost), "{property}");
        }
    }

    #[test]
    fn an_api_that_no_bundle_brought_needs_no_operator() {
        let app = app("a", &Value::Null);
        assert_eq!(within(&[&app, &crd("meta.helm.sh/release-name")], |view| lost(Csv::of(&app), view)), None);
    }
}
