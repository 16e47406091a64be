//! The vocabulary that the tests share.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use e2e::{Cluster, Installed, Marline, Objects, Options, Output, PATIENCE, SampleBundle, eventually, kind};
use serde_json::{Value, json};

/// Without a Lease, a killed controller's successor starts at once.
pub const FLAGS: [&str; 2] = ["--settle=1s", "--leader-elect=false"];
/// The promise for anything that the controller made.
pub const REPAIR_TIME: Duration = Duration::from_secs(5);

pub async fn start() -> (Cluster, Marline) {
    start_with(Options::default(), &[]).await
}

pub async fn start_with(options: Options, flags: &[&str]) -> (Cluster, Marline) {
    let cluster = Cluster::start_with(options).await.unwrap();
    let controller = cluster.start_controller(&[&FLAGS, flags].concat()).unwrap();
    (cluster, controller)
}

pub async fn install<'a>(cluster: &'a Cluster, name: &str) -> Installed<'a> {
    cluster.install(SampleBundle::new(name), name).await.unwrap()
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Adds a fail-closed webhook that denies objects with the forbidden label.
pub fn with_guard(bundle: SampleBundle, name: &str, group: &str, resources: &[&str]) -> SampleBundle {
    let deployment = bundle.csv()["spec"]["install"]["spec"]["deployments"][0]["name"].clone();
    let webhook = json!({
        "type": "ValidatingAdmissionWebhook", "generateName": format!("{name}.{}", bundle.group()),
        "deploymentName": deployment, "targetPort": 9443, "webhookPath": "/validate-label",
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "rules": [{ "apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["*"] }],
    });
    bundle.edit_csv(|csv| push(&mut csv["spec"]["webhookdefinitions"], webhook))
}

/// The sample with one CRD version and no conversion, so that it can support every install mode.
pub fn for_any_targets(name: &str) -> SampleBundle {
    let pop = |list: &mut Value| drop(list.as_array_mut().unwrap().pop());
    SampleBundle::new(name).edit_crd(|crd| pop(&mut crd["spec"]["versions"])).edit_csv(|csv| {
        pop(&mut csv["spec"]["webhookdefinitions"]);
        pop(&mut csv["spec"]["customresourcedefinitions"]["owned"]);
        csv["spec"]["installModes"].as_array_mut().unwrap().iter_mut().for_each(|mode| mode["supported"] = true.into());
    })
}

/// The sample operator cannot start without a certificate, so this one has an image that runs nothing.
pub fn without_webhooks(bundle: SampleBundle) -> SampleBundle {
    bundle.image("example.com/plain").edit_csv(|csv| csv["spec"]["webhookdefinitions"] = json!([]))
}

pub fn always_restarting(csv: &mut Value) {
    csv["metadata"]["annotations"]["marline/restart-on-rotation"] = "true".into();
}

pub fn without_permissions(bundle: SampleBundle) -> SampleBundle {
    let bundle = bundle.edit_csv(|csv| {
        csv["spec"]["install"]["spec"]["permissions"] = json!([]);
        csv["spec"]["install"]["spec"]["clusterPermissions"] = json!([]);
    });
    bundle.edit_deployment(|deployment| deployment["spec"]["template"]["spec"]["serviceAccountName"] = "default".into())
}

pub async fn create_group(cluster: &Cluster, namespace: &str, name: &str, spec: Value) {
    cluster.create_namespace(namespace).await.unwrap();
    let metadata = json!({ "name": name, "namespace": namespace });
    let group =
        json!({ "apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": metadata, "spec": spec });
    cluster.apply(&group).await.unwrap();
}

/// Applies the CRD and the CSV as kubectl would, and nothing else.
pub async fn apply_by_hand<'a>(cluster: &'a Cluster, bundle: SampleBundle, namespace: &str) -> Installed<'a> {
    cluster.apply(bundle.crd()).await.unwrap();
    let operator = cluster.operator(bundle, namespace);
    operator.objects(kind::CSV).apply(operator.bundle.csv()).await.unwrap();
    operator
}

/// Binds a new role with these rules to an account: in one namespace, or with `None` in all.
pub async fn grant(
    cluster: &Cluster,
    (namespace, account): (&str, &str),
    scope: Option<&str>,
    name: &str,
    rules: &Value,
) {
    let (api_version, kind) = ("rbac.authorization.k8s.io/v1", if scope.is_some() { "Role" } else { "ClusterRole" });
    let metadata = json!({ "name": name, "namespace": scope });
    cluster
        .apply(&json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules }))
        .await
        .unwrap();
    let binding = json!({
        "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name },
        "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": namespace }],
    });
    cluster.apply(&binding).await.unwrap();
}

/// Whether the API server lets `user` do `verb` to a resource of the core group. An empty namespace stands for all.
pub async fn may(cluster: &Cluster, user: &str, verb: &str, resource: &str, namespace: &str) -> bool {
    let spec =
        json!({ "user": user, "resourceAttributes": { "verb": verb, "resource": resource, "namespace": namespace } });
    let reviews = cluster.all(e2e::Kind::new("authorization.k8s.io/v1", "subjectaccessreviews"));
    let review = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec });
    reviews.create(&review).await.unwrap()["status"]["allowed"] == true
}

/// The path of a kubeconfig that acts as `user`.
pub fn kubeconfig_of(cluster: &Cluster, user: &str) -> String {
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = user.into();
    let path = cluster.folder().join(format!("{user}.kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path.to_str().unwrap().into()
}

/// The user of the sample operator `name`, installed in the namespace of that name.
pub fn operator_user(name: &str) -> String {
    format!("system:serviceaccount:{name}:{name}-operator")
}

/// Gives the operator a right, in its targets, that a namespace's admin does not have.
pub fn deleting_quotas(bundle: SampleBundle) -> SampleBundle {
    let rule = json!({ "apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["delete"] });
    bundle.edit_csv(|csv| push(&mut csv["spec"]["install"]["spec"]["permissions"][0]["rules"], rule))
}

/// Waits until the operator `name` has the right of [`deleting_quotas`] in a namespace.
pub async fn gets_its_rights(cluster: &Cluster, name: &str, namespace: &str) {
    let has_them = async || may(cluster, &operator_user(name), "delete", "resourcequotas", namespace).await;
    eventually(&format!("{name}'s rights in {namespace}"), 3 * REPAIR_TIME, has_them).await;
}

/// Deletes the Roles that come of the `permissions` of the operator `name` in a namespace, and waits until all are
/// back.
pub async fn roles_come_back(cluster: &Cluster, name: &str, namespace: &str) {
    let roles = cluster.namespaced(kind::ROLE, namespace);
    let lost = roles.list_labelled(&format!("olm.owner.namespace={name},olm.permissions.hash")).await.unwrap();
    assert!(!lost.is_empty());
    for role in lost {
        roles.delete(name_of(&role)).await.unwrap();
        until(&roles, name_of(&role), 3 * REPAIR_TIME, |again| again["rules"] == role["rules"]).await;
    }
}

pub async fn set_targets(cluster: &Cluster, namespace: &str, targets: &[&str]) {
    for target in targets {
        cluster.create_namespace(target).await.unwrap();
    }
    let groups = cluster.namespaced(kind::OPERATOR_GROUP, namespace);
    let group = groups.list().await.unwrap().remove(0);
    groups.patch(name_of(&group), &json!({ "spec": { "targetNamespaces": targets } })).await.unwrap();
}

pub async fn disable_copies(cluster: &Cluster) {
    let spec = json!({ "features": { "disableCopiedCSVs": true } });
    let config = json!({
        "apiVersion": "operators.coreos.com/v1", "kind": "OLMConfig", "metadata": { "name": "cluster" }, "spec": spec,
    });
    cluster.apply(&config).await.unwrap();
    until(&cluster.all(kind::OLM_CONFIG), "cluster", PATIENCE, |config| {
        e2e::has_condition(config, "DisabledCopiedCSVs")
    })
    .await;
}

pub fn core_object(kind: &str, namespace: &str, name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name, "namespace": namespace } })
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub fn decode(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

/// A `caBundle` without the comment that a drain leaves.
pub fn certificates_in(ca_bundle: &Value) -> String {
    decode(ca_bundle).split('#').next().unwrap().into()
}

pub async fn gone(objects: &Objects, name: &str) {
    eventually(&format!("{name} to go"), PATIENCE, async || objects.find(name).await.unwrap().is_none()).await;
}

/// Waits until an object exists and passes `test`.
pub async fn until(objects: &Objects, name: &str, limit: Duration, test: impl Fn(&Value) -> bool) -> Value {
    let look = async || {
        let object = objects.get(name).await?;
        anyhow::ensure!(test(&object), "it is {object}");
        Ok(object)
    };
    eventually(&format!("{name} to change"), limit, look).await
}

pub async fn has_event(events: &Objects, text: &str) {
    let holds_it = |event: &Value| {
        format!("{} {}: {}", event["type"], event["reason"], event["message"]).replace('"', "").contains(text)
    };
    eventually(&format!("an Event with {text:?}"), PATIENCE, async || {
        events.list().await.unwrap().iter().any(holds_it)
    })
    .await;
}

#[track_caller]
pub fn assert_refused(output: &Output, causes: &[&str]) {
    assert_eq!(output.status.code(), Some(1), "{output:#?}");
    assert!(causes.iter().all(|cause| output.stderr.contains(cause)), "{causes:?} are not all in: {}", output.stderr);
}
