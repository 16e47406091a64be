//! A Subscription's `spec.config`, merged into a pod template as OLM merges it.

use bundle_schema::api::SubscriptionConfig;
use marline_model::json::Json;
use serde_json::{Value, json};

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

pub(crate) fn replace_by_name(list: &mut Value, item: Value) {
    let items = list.list();
    match items.iter_mut().rfind(|other| other["name"] == item["name"]) {
        Some(other) => *other = item,
        None => items.push(item),
    }
}

fn append_new(holder: &mut Value, list: &str, config: &Value) {
    for item in config[list].items() {
        if !holder[list].items().contains(item) {
            holder[list].list().push(item.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_merges_in_its_own_way() {
        let named = |name: &str, value: &str| json!({ "name": name, "value": value });
        let (old, new) = (json!([named("a", "old"), named("b", "old")]), json!([named("b", "new"), named("c", "new")]));
        let by_name = json!([named("a", "old"), named("b", "new"), named("c", "new")]);
        let (one, two) = (json!({ "a": "1" }), json!({ "b": "2" }));
        let affinity = json!({ "nodeAffinity": one, "podAntiAffinity": one });
        let cases = [
            ("/spec/containers/0", "env", &old, new.clone(), by_name.clone()),
            ("/spec/containers/0", "volumeMounts", &old, new.clone(), by_name.clone()),
            ("/spec", "volumes", &old, new, by_name),
            ("/spec/containers/0", "envFrom", &json!([one]), json!([one, two]), json!([one, two])),
            ("/spec", "tolerations", &json!([one]), json!([two, one]), json!([one, two])),
            ("/spec/containers/0", "resources", &one, two.clone(), two.clone()),
            ("/spec", "nodeSelector", &one, two.clone(), two.clone()),
            (
                "/spec",
                "affinity",
                &affinity,
                json!({ "nodeAffinity": two }),
                json!({ "nodeAffinity": two, "podAntiAffinity": one }),
            ),
            ("/spec", "affinity", &affinity, json!({ "podAntiAffinity": {} }), json!({ "nodeAffinity": one })),
            ("/spec", "affinity", &affinity, json!({}), Value::Null),
            ("/metadata", "annotations", &one, json!({ "a": "0", "b": "2" }), json!({ "a": "1", "b": "2" })),
        ];
        for (place, field, own, configured, expected) in cases {
            let mut template = json!({ "metadata": {}, "spec": { "containers": [{}], "initContainers": [{}] } });
            template.pointer_mut(place).unwrap()[field] = own.clone();
            apply(&serde_json::from_value(json!({ field: configured })).unwrap(), &mut template);
            assert_eq!(template.pointer(place).unwrap()[field], expected, "{field}");
            assert_eq!(template["spec"]["initContainers"], json!([{}]));
        }
    }
}
