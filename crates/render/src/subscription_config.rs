//! A Subscription's `spec.config`, merged into a pod template as OLM merges it.

use bundle_schema::api::SubscriptionConfig;
use marline_model::json::Json;
use serde_json::{Value, json};

/// Returns the annotations for the Deployment itself.
pub fn apply(config: &SubscriptionConfig, template: &mut Value) -> Value {
    let config = json!(config);
    let pod = &mut template["spec"];
    for container in pod["containers"].list() {
        config["env"].items().iter().for_each(|variable| replace_by_name(&mut container["env"], variable.clone()));
        merge_mounts(container, config["volumeMounts"].items());
        append_new(container, "envFrom", &config);
        if !config["resources"].is_null() {
            container["resources"] = config["resources"].clone();
        }
    }
    config["volumes"].items().iter().for_each(|volume| replace_by_name(&mut pod["volumes"], volume.clone()));
    append_new(pod, "tolerations", &config);
    if config["nodeSelector"] == json!({}) {
        pod.remove("nodeSelector");
    } else if !config["nodeSelector"].is_null() {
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

/// A volume may be mounted at several paths, so a mount replaces only one of the author's: that at its own path, or
/// else the last of its volume.
fn merge_mounts(container: &mut Value, configured: &[Value]) {
    let mut authors: Vec<usize> = (0..container["volumeMounts"].items().len()).collect();
    for mount in configured {
        let mounts = container["volumeMounts"].list();
        let of_volume = authors.iter().copied().filter(|at| mounts[*at]["name"] == mount["name"]);
        match of_volume.max_by_key(|at| mounts[*at]["mountPath"] == mount["mountPath"]) {
            Some(replaced) => {
                mounts[replaced] = mount.clone();
                authors.retain(|at| *at != replaced);
            }
            None => mounts.push(mount.clone()),
        }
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
        let mount = |text: &str| json!({ "name": text[..1], "mountPath": text[1..] });
        let mounts = |text: &str| text.split(' ').map(mount).collect::<Value>();
        let cases = [
            ("/spec/containers/0", "env", &old, new.clone(), by_name.clone()),
            ("/spec/containers/0", "volumeMounts", &mounts("a/1 b/2"), mounts("b/3 c/4"), mounts("a/1 b/3 c/4")),
            ("/spec/containers/0", "volumeMounts", &mounts("a/1"), mounts("b/2 b/3"), mounts("a/1 b/2 b/3")),
            ("/spec/containers/0", "volumeMounts", &mounts("a/1"), mounts("a/2 a/1"), mounts("a/2 a/1")),
            ("/spec/containers/0", "volumeMounts", &mounts("a/1 a/2"), mounts("a/1"), mounts("a/1 a/2")),
            ("/spec", "nodeSelector", &one, json!({}), Value::Null),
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
