//! The documents that describe the API, which the API server fetches by itself.

use serde_json::{Value, json};

use crate::identity::{API_VERSION, GROUP, KIND, PLURAL, VERSION};
use crate::reply::{self, Reply};

const SINGULAR: &str = "packagemanifest";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const SCHEMA_NAME: &str = "com.coreos.operators.packages.v1.PackageManifest";

/// `None` for any other path.
pub fn document(path: &str, accept: &str) -> Option<Reply> {
    let version = json!({ "groupVersion": API_VERSION, "version": VERSION });
    let mut group = json!({ "name": GROUP, "versions": [version], "preferredVersion": version });
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let document = match segments[..] {
        ["apis"] if accept.split(',').any(|media_type| media_type.trim().starts_with(AGGREGATED)) => {
            return Some(reply::typed(AGGREGATED, reply::whole(aggregated().to_string())));
        }
        ["apis"] => json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": [group] }),
        ["apis", GROUP] => {
            (group["apiVersion"], group["kind"]) = ("v1".into(), "APIGroup".into());
            group
        }
        ["apis", GROUP, VERSION] => resources(),
        ["openapi", "v2"] => open_api_v2(),
        ["openapi", "v3"] => {
            let hash = marline_model::names::digest(&open_api_v3());
            let url = format!("/openapi/v3/apis/{API_VERSION}?hash={hash}");
            json!({ "paths": { format!("apis/{API_VERSION}"): { "serverRelativeURL": url } } })
        }
        ["openapi", "v3", "apis", GROUP, VERSION] => open_api_v3(),
        _ => return None,
    };
    Some(reply::document(&document))
}

fn kind() -> Value {
    json!({ "group": GROUP, "version": VERSION, "kind": KIND })
}

fn resources() -> Value {
    let resource = |name: &str, singular: &str, verbs: &[&str]| {
        json!({
            "name": name, "singularName": singular, "namespaced": true, "kind": KIND, "verbs": verbs,
        })
    };
    let resources = [resource(PLURAL, SINGULAR, &["get", "list"]), resource(&format!("{PLURAL}/icon"), "", &["get"])];
    json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources })
}

fn aggregated() -> Value {
    let resource = json!({
        "resource": PLURAL, "singularResource": SINGULAR, "scope": "Namespaced", "responseKind": kind(),
        "verbs": ["get", "list"], "subresources": [{ "subresource": "icon", "responseKind": kind(), "verbs": ["get"] }],
    });
    let version = json!({ "version": VERSION, "freshness": "Current", "resources": [resource] });
    json!({
        "apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "metadata": {},
        "items": [{ "metadata": { "name": GROUP }, "versions": [version] }],
    })
}

fn open_api_v2() -> Value {
    let response = json!({ "description": "OK", "schema": { "$ref": format!("#/definitions/{SCHEMA_NAME}") } });
    let parameter = |name: &str| json!({ "name": name, "in": "path", "required": true, "type": "string" });
    json!({
        "swagger": "2.0", "info": { "title": GROUP, "version": VERSION },
        "paths": paths(&response, parameter), "definitions": { SCHEMA_NAME: schema() },
    })
}

fn open_api_v3() -> Value {
    let content = json!({ reply::JSON: { "schema": { "$ref": format!("#/components/schemas/{SCHEMA_NAME}") } } });
    let parameter =
        |name: &str| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
    json!({
        "openapi": "3.0.0", "info": { "title": GROUP, "version": VERSION },
        "paths": paths(&json!({ "description": "OK", "content": content }), parameter),
        "components": { "schemas": { SCHEMA_NAME: schema() } },
    })
}

/// `kubectl explain` finds a resource's kind through the path of its get.
fn paths(response: &Value, parameter: impl Fn(&str) -> Value) -> Value {
    let get = json!({
        "operationId": "readPackagesOperatorsV1NamespacedPackageManifest", "responses": { "200": response },
        "x-kubernetes-action": "get", "x-kubernetes-group-version-kind": kind(),
    });
    let path = format!("/apis/{API_VERSION}/namespaces/{{namespace}}/{PLURAL}/{{name}}");
    json!({ path: { "get": get, "parameters": [parameter("namespace"), parameter("name")] } })
}

fn schema() -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let map = |description: &str| json!({ "type": "object", "description": description });
    let object = |description: &str, properties: Value| {
        json!({
            "type": "object", "description": description, "properties": properties,
        })
    };
    let list = |description: &str, items: Value| json!({ "type": "array", "description": description, "items": items });
    let deprecation = object("Present if it is deprecated.", json!({ "message": text("Why, and what to use.") }));
    let entry = json!({
        "name": text("The name of its ClusterServiceVersion."), "version": text("Its semantic version."),
        "replaces": text("The release that it upgrades from."), "deprecation": deprecation,
        "skips": list("Other releases that it upgrades from.", text("A release's name.")),
        "skipRange": text("The versions that it also upgrades from."),
    });
    let channel = json!({
        "name": text("For a Subscription's spec.channel."), "currentCSV": text("The release at its head."),
        "currentCSVDesc": map("What that release says of itself."), "deprecation": deprecation,
        "entries": list("Its releases, by descending version.", object("A release.", entry)),
    });
    let status = json!({
        "packageName": text("For a Subscription's spec.name."),
        "catalogSource": text("For a Subscription's spec.source."),
        "catalogSourceNamespace": text("For a Subscription's spec.sourceNamespace."),
        "catalogSourceDisplayName": text("The CatalogSource's display name."),
        "catalogSourcePublisher": text("The CatalogSource's publisher."),
        "provider": map("The name and url of the package's maker."), "deprecation": deprecation,
        "defaultChannel": text("The channel of a Subscription that names none."),
        "channels": list("By name.", object("A channel.", channel)),
    });
    let properties = json!({
        "apiVersion": text(API_VERSION), "kind": text(KIND), "metadata": map("Its name is the package's."),
        "spec": map("Always empty."), "status": object("The package, as its catalog lists it.", status),
    });
    let mut schema = object("A package that a catalog offers.", properties);
    schema["x-kubernetes-group-version-kind"] = json!([kind()]);
    schema
}
