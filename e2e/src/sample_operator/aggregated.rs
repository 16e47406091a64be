//! A read-only aggregated API, in any group and version: the cluster-scoped kind `Report`, with one object.

use serde_json::{Value, json};

const REPORT_NAME: &str = "summary";

pub(super) fn get(path: &str) -> Option<Value> {
    let segments: Vec<_> = path.trim_matches('/').split('/').collect();
    let ["apis", group, version, rest @ ..] = segments.as_slice() else { return None };
    let api_version = format!("{group}/{version}");
    let report = json!({"apiVersion": api_version, "kind": "Report", "metadata": {"name": REPORT_NAME}});
    match rest {
        [] => Some(json!({
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": api_version,
            "resources": [{
                "name": "reports",
                "singularName": "report",
                "kind": "Report",
                "namespaced": false,
                "verbs": ["get", "list"],
            }],
        })),
        ["reports"] => {
            Some(json!({"apiVersion": api_version, "kind": "ReportList", "metadata": {}, "items": [report]}))
        }
        ["reports", REPORT_NAME] => Some(report),
        _ => None,
    }
}
