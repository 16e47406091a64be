//! A container's environment variables: literal ones, and those of the downward API.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use super::context::NODE_NAME;

/// The file that `$KUBECONFIG` names, in a container's root folder. It holds the service account's kubeconfig.
pub(super) const KUBECONFIG: &str = "kubeconfig";

pub(super) type Variables = BTreeMap<String, String>;

pub(super) fn variables(pod: &Pod, ip: Ipv4Addr, container: &Container) -> Variables {
    let mut variables = Variables::new();
    for variable in container.env.iter().flatten() {
        let value = match variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref()) {
            Some(selector) => field(pod, ip, &selector.field_path),
            None => variable.value.as_ref().map(|value| expand(value, &variables)),
        };
        variables.insert(variable.name.clone(), value.unwrap_or_default());
    }
    variables
}

/// Replaces each `$(NAME)` whose variable exists.
pub(super) fn expand(text: &str, variables: &Variables) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}

fn field(pod: &Pod, ip: Ipv4Addr, path: &str) -> Option<String> {
    match path.strip_suffix("']").and_then(|path| path.split_once("['")) {
        Some(("metadata.annotations", key)) => pod.annotations().get(key).cloned(),
        Some(("metadata.labels", key)) => pod.labels().get(key).cloned(),
        _ => match path {
            "metadata.name" => Some(pod.name_any()),
            "metadata.namespace" => pod.namespace(),
            "metadata.uid" => pod.uid(),
            "spec.nodeName" => Some(NODE_NAME.to_owned()),
            "spec.serviceAccountName" => pod.spec.as_ref()?.service_account_name.clone(),
            "status.podIP" => Some(ip.to_string()),
            _ => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn variables_come_from_annotations_and_from_earlier_variables() {
        let pod = from_value(json!({"metadata": {"annotations": {"olm.targetNamespaces": "a,b"}}})).unwrap();
        let container = from_value(json!({"name": "manager", "env": [
            {"name": "WATCH", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['olm.targetNamespaces']"}}},
            {"name": "FLAG", "value": "--watch=$(WATCH) $(UNKNOWN)"},
        ]}));

        let variables = variables(&pod, Ipv4Addr::LOCALHOST, &container.unwrap());

        assert_eq!(variables["WATCH"], "a,b");
        assert_eq!(variables["FLAG"], "--watch=a,b $(UNKNOWN)");
    }
}
