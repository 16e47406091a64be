//! The API types read and write JSON as their Go originals do, and lose nothing.

use bundle_schema::api::{ClusterServiceVersion, Subscription};
use serde_json::json;

#[test]
fn null_and_missing_fields_are_zero_and_required_ones_are_written() {
    let read =
        json!({ "apiVersion": "v3", "metadata": null, "spec": { "keywords": null, "icon": [{ "mediatype": null }] } });
    let csv: ClusterServiceVersion = serde_json::from_value(read).unwrap();
    let written = json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {},
        "spec": { "displayName": "", "icon": [{ "base64data": "", "mediatype": "" }], "install": { "strategy": "" } },
    });
    assert_eq!(json!(csv), written);
}

#[test]
fn fields_newer_than_the_types_are_kept() {
    let spec = json!({
        "name": "widgets",
        "source": "catalog",
        "sourceNamespace": "catalogs",
        "newer": [1],
        "config": { "volumes": [{ "name": "data", "newerSource": {} }], "newer": true },
    });
    let subscription: Subscription = serde_json::from_value(json!({ "spec": spec })).unwrap();
    assert_eq!(json!(subscription.spec), spec);
}
