//! The ClusterRoles that give a cluster's admins, editors and viewers the use of an operator's APIs.

use std::collections::BTreeMap;

use marline_model::typed::{Crd, Typed};
use marline_model::{Key, Kind, Object, names};
use serde_json::{Value, json};

use crate::{Owner, Release, apis};

pub const LEVELS: [(&str, &[&str]); 3] =
    [("admin", &["*"]), ("edit", &["create", "update", "patch", "delete"]), ("view", &["get", "list", "watch"])];

/// The label that aggregates an API's admin, edit or view role into its OperatorGroup's. `api` is `Kind.version.group`.
pub fn aggregation_label(api: &str, level: &str) -> String {
    format!("olm.opgroup.permissions/aggregate-to-{}-{level}", names::fnv(api))
}

/// `find` looks up the CRD or APIService that owns the roles, which therefore outlive the CSV.
pub fn render<'a>(release: &Release, find: impl Fn(&Key) -> Option<&'a Object>) -> Vec<Object> {
    let spec = &release.csv.spec;
    let mut roles = BTreeMap::new();
    let mut add = |name: String, api: &str, level: &str, rule: Value, owner: &Key| {
        let labels = json!({
            names::MANAGED: "true",
            format!("rbac.authorization.k8s.io/aggregate-to-{level}"): "true",
            aggregation_label(api, level): "true",
        });
        let mut body = json!({ "metadata": { "labels": labels }, "rules": [rule] });
        if let Some(owner) = find(owner) {
            body["metadata"]["ownerReferences"] = json!([Owner::reference(owner)]);
        }
        roles.insert(name.clone(), Object::at(Kind::CLUSTER_ROLE.named(&name), body));
    };

    let crds = spec.customresourcedefinitions.owned.iter().map(|crd| {
        let (plural, group) = crd.name.split_once('.').unwrap_or_default();
        (Kind::CRD.named(&crd.name), plural, group, &crd.version, &crd.kind)
    });
    let services = spec.apiservicedefinitions.owned.iter();
    let services = services.map(|api| (apis::api_service_key(api), &*api.name, &*api.group, &api.version, &api.kind));
    for (owner, plural, group, version, kind) in crds.chain(services) {
        // Installs that share a CRD must agree on its roles, whatever kind each says that it has.
        let kind = find(&owner).map(|live| Crd::of(live).kind_name()).filter(|live| !live.is_empty()).unwrap_or(kind);
        // OLM leaves the group out of an APIService's role names, where two operators can then collide.
        let (prefix, api) = (format!("{plural}.{group}-{version}"), format!("{kind}.{version}.{group}"));
        for (level, verbs) in LEVELS {
            let rule = json!({ "verbs": verbs, "apiGroups": [group], "resources": [plural] });
            add(format!("{prefix}-{level}"), &api, level, rule, &owner);
        }
        if owner.kind == Kind::CRD {
            let rule = json!({
                "verbs": ["get"], "apiGroups": [Kind::CRD.group()], "resources": [Kind::CRD.plural],
                "resourceNames": [owner.name],
            });
            add(format!("{prefix}-crdview"), &api, "view", rule, &owner);
        }
    }
    roles.into_values().collect()
}
