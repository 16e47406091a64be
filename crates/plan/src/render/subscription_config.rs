//! A Subscription's `spec.config`, merged into a pod template as OLM merges it.

use bundle_schema::api::SubscriptionConfig;
use serde_json::{Value, json};

use super::deployment::replace_by_name;
use crate::json::Json;

/// Returns the annotations for the Deployment itself.
pub fn apply(config: &SubscriptionConfig, template: &mut Value) -> Value {
    let config = json!(config);
    let pod = &mut template["spec"];
    for container in pod["containers"].list() {
        for list in ["env", "volumeMounts"] {
            config[list].items().iter().for_each(|item| replace_by_name(&mut container[list], item.clone()));
        }
        append_new(container, "envFrom", &config);
        if !config["resources"].is_null() {
            container["resources"] = config["resources"].clone();
        }
    }
    config["volumes"].items().iter().for_each(|volume| replace_by_name(&mut pod["volumes"], volume.clone()));
    append_new(pod, "tolerations", &config);
    if !config["nodeSelector"].is_null() {
        pod["nodeSelector"] = config["nodeSelector"].clone();
    }
    if config["affinity"] == json!({}) {
        pod.remove("affinity");
    }
    for (part, rules) in config["affinity"].entries() {
        if *rules == json!({}) {
            pod.get_mut("affinity").map(|affinity| affinity.remove(part));
        } else {
            pod["affinity"][part] = rules.clone();
        }
    }

    let mut annotations = json!({});
    annotations.extend(&config["annotations"]);
    let own = std::mem::replace(&mut template["metadata"]["annotations"], annotations.clone());
    template["metadata"]["annotations"].extend(&own);
    annotations
}

fn append_new(holder: &mut Value, list: &str, config: &Value) {
    for item in config[list].items() {
        if !holder[list].items().contains(item) {
            holder[list].list().push(item.clone());
        }
    }
}
