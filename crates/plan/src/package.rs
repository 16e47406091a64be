//! Which package a CSV is of.
//!
//! A catalog or a bundle's annotations state the package. A lone CSV has only its name, which by convention is
//! `<package>.v<version>`. A name alone is never enough to replace an operator.

use bundle_schema::parse_version;
use marline_model::json::Json;
use marline_model::typed::Csv;
use serde_json::Value;

use crate::group::provided;

/// The values of a CSV's properties of one type.
pub fn properties(csv: &Csv, type_: &str) -> Vec<Value> {
    csv.properties().into_iter().flatten().filter(|(own, _)| own == type_).map(|(_, value)| value).collect()
}

/// The package that a CSV's properties name or, without one, its name less the version.
pub fn of(csv: &Csv) -> String {
    listed(csv).unwrap_or_else(|| stem(csv).to_owned())
}

/// The package that a CSV's properties name, unless that may be a guess: format 1 wrote there all before the first dot
/// of a lone CSV's name, so `acme` for both `acme.cache.v1.0.0` and `acme.database.v1.0.0`.
pub fn stated(csv: &Csv) -> Option<String> {
    listed(csv).filter(|package| package == stem(csv) || csv.name().split('.').next() != Some(package))
}

/// Whether `new` is another release of the operator that `installed` is. `package` is the one that its bundle or
/// catalog states.
pub(crate) fn is_same_operator(new: &Csv, package: Option<&str>, installed: &Csv) -> bool {
    let shares_something = || {
        new.deployments().any(|ours| installed.deployment(ours.name()).is_some())
            || !provided::by_csv(new).is_disjoint(&provided::by_csv(installed))
    };
    let is_named_alike = stem(new) == stem(installed);
    match (package, stated(installed)) {
        (Some(package), Some(stated)) => package == stated,
        (Some(package), None) if of(installed) == package => is_named_alike || shares_something(),
        _ => is_named_alike && shares_something(),
    }
}

fn listed(csv: &Csv) -> Option<String> {
    properties(csv, "olm.package").first().map(|package| package["packageName"].text().to_owned())
}

fn stem(csv: &Csv) -> &str {
    without_version(csv.name(), csv.version_text())
}

/// A CSV's name without its version. A number that is not the version, as in `postgres-14`, is part of the name.
pub(crate) fn without_version<'a>(name: &'a str, version: &str) -> &'a str {
    let numbers = |text: &str| parse_version(text).ok().map(|version| (version.major, version.minor, version.patch));
    let is_version = |suffix: &str| {
        numbers(&suffix[1..]).is_some_and(|found| suffix.starts_with(".v") || Some(found) == numbers(version))
    };
    let start = name.match_indices(['.', '-']).map(|(start, _)| start).find(|start| is_version(&name[*start..]));
    &name[..start.unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use marline_model::{Kind, Object, names};

    #[test]
    fn only_a_version_is_cut_from_a_name() {
        let cases = [
            ("acme.database.v1.0.0", "acme.database"),
            ("acme.v2.cache.v1.0.0-rc.1", "acme.v2.cache"),
            ("etcd.1.0.0", "etcd"),
            ("etcd-v1.0.0", "etcd"),
            ("etcd.v0.9", "etcd"),
            ("postgres-14", "postgres-14"),
            ("acme.cache", "acme.cache"),
        ];
        for (name, stem) in cases {
            assert_eq!(without_version(name, "1.0.0"), stem);
        }
    }

    #[test]
    fn nothing_is_replaced_on_a_guess() {
        // A name, a package or nothing, and a Deployment.
        let csv = |text: &str| {
            let [name, package, deployment] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
            let property = json!({ "type": "olm.package", "value": { "packageName": package } });
            let properties = (package != "-").then(|| json!({ "properties": [property] }).to_string());
            let body = json!({
                "metadata": { "annotations": { names::PROPERTIES: properties } },
                "spec": { "install": { "spec": { "deployments": [{ "name": deployment }] } } },
            });
            Csv::from(Object::at(Kind::CSV.key("ns", name), body))
        };
        let cases = [
            ("acme.database.v1.0.0 acme manager", "acme.cache.v1.0.0 - manager", false),
            ("acme.database.v1.0.0 acme database", "acme.v1.0.0 acme manager", false),
            ("operator.v1.0.0 - database", "operator.v2.0.0 - cache", false),
            ("etcd.v1.0.0 etcd etcd", "etcd.v2.0.0 etcd-community etcd", false),
            ("etcdoperator.v1.0.0 etcd etcd", "etcd.v2.0.0 - other", false),
            ("acme.database.v1.0.0 acme database", "acme.database.v2.0.0 - database", true),
            ("acme.database.v1.0.0 acme database", "acme.database.v2.0.0 acme renamed", true),
            ("etcd.v1.0.0 - etcd", "etcd.v2.0.0 etcd renamed", true),
            ("etcdoperator.v1.0.0 etcd etcd", "etcd.v2.0.0 etcd renamed", true),
        ];
        for (installed, new, expected) in cases {
            let found = is_same_operator(&csv(new), listed(&csv(new)).as_deref(), &csv(installed));
            assert_eq!(found, expected, "{new} after {installed}");
        }
    }
}
