//! A tenant gains no right, and learns nothing of its neighbours, through what marline does.

use std::time::Duration;

use e2e::{Cluster, Objects, PATIENCE, SampleCatalog, eventually, kind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn scenarios<'a>(cluster: &'a Cluster, controller: &'a e2e::Marline) -> Scenarios<'a> {
    let mut all = scenarios![
        cluster,
        no_repair_widens_a_tenants_binding,
        no_upgrade_widens_a_tenants_binding,
        a_role_that_was_bound_before_it_was_created_is_given_up,
        a_tenant_is_not_told_of_anothers_objects,
        a_forged_role_is_not_spread,
        a_caller_without_the_record_installs_and_gains_nothing,
    ];
    all.extend(scenarios![(cluster, controller), a_line_break_forges_no_line]);
    all
}

fn role(name: &str, rules: &Value) -> Value {
    json!({ "apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": { "name": name }, "rules": rules })
}

fn binding(name: &str, (role_kind, role): (&str, &str), user: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": { "name": name },
        "roleRef": { "apiGroup": RBAC, "kind": role_kind, "name": role },
        "subjects": [{ "kind": "User", "name": user }],
    })
}

/// A user with Kubernetes' role `admin` in one namespace, whose name it has.
struct Admin {
    name: &'static str,
    roles: Objects,
    bindings: Objects,
}

impl Admin {
    async fn of(cluster: &Cluster, name: &'static str) -> Self {
        cluster.create_namespace(name).await.unwrap();
        cluster
            .namespaced(kind::ROLE_BINDING, name)
            .create(&binding("admin", ("ClusterRole", "admin"), name))
            .await
            .unwrap();
        eventually("the admin's rights", PATIENCE, async || may(cluster, name, "get", "pods", name).await).await;
        let kubeconfig = Kubeconfig::read_from(kubeconfig_of(cluster, name)).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        let client = kube::Client::try_from(config).unwrap();
        let [roles, bindings] = [kind::ROLE, kind::ROLE_BINDING].map(|kind| Objects::new(&client, &kind, Some(name)));
        Self { name, roles, bindings }
    }

    /// Leaves a binding of their own to a Role that does not exist.
    async fn lie_in_wait(&self, name: &str) {
        self.roles
            .apply(&role(name, &json!([{ "apiGroups": [""], "resources": ["pods"], "verbs": ["get"] }])))
            .await
            .unwrap();
        let trap = binding("trap", ("Role", name), self.name);
        eventually("the narrow role to be seen", PATIENCE, async || self.bindings.create(&trap).await).await;
        self.roles.delete(name).await.unwrap();
    }

    async fn gains_nothing(&self, cluster: &Cluster) {
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(!may(cluster, self.name, "delete", "resourcequotas", self.name).await);
    }
}

async fn no_repair_widens_a_tenants_binding(cluster: &Cluster) {
    let admin = Admin::of(cluster, "repair-target").await;
    create_group(cluster, "repair", "own", json!({ "targetNamespaces": [admin.name] })).await;
    let catalog = SampleCatalog::new().inline(&deleting_quotas(plain("repair", "1.0.0")));
    Subscription::on_its_own(cluster, "repair", &catalog, json!({})).await.runs("1.0.0").await;

    let operators = admin.roles.list_labelled("olm.owner.namespace=repair").await.unwrap().remove(0);
    admin.lie_in_wait(name_of(&operators)).await;
    admin.gains_nothing(cluster).await;
    gets_its_rights(cluster, "repair", admin.name).await;

    // The role with another name is the operator's like any other.
    set_targets(cluster, "repair", &["repair"]).await;
    let are_gone = async || admin.roles.list_labelled("olm.owner.namespace=repair").await.unwrap().is_empty();
    eventually("the rights to be taken back", PATIENCE, are_gone).await;
}

async fn no_upgrade_widens_a_tenants_binding(cluster: &Cluster) {
    let admin = Admin::of(cluster, "upgrade-target").await;
    create_group(cluster, "upgrade", "own", json!({ "targetNamespaces": [admin.name] })).await;
    cluster.install(plain("upgrade", "1.0.0"), "upgrade").await.unwrap();

    let next = deleting_quotas(plain("upgrade", "2.0.0"));
    let folder = next.write().unwrap();
    let rendered = cluster.marline(&["render", folder.as_str(), "-n", "upgrade", "-o", "json"]).await.unwrap().stdout;
    let rendered: Value = serde_json::from_str(&rendered).unwrap();
    let is_it = |item: &&Value| item["kind"] == "Role" && item["rules"].to_string().contains("resourcequotas");
    admin.lie_in_wait(name_of(rendered["items"].as_array().unwrap().iter().find(is_it).unwrap())).await;

    cluster.install(next, "upgrade").await.unwrap();
    admin.gains_nothing(cluster).await;
    gets_its_rights(cluster, "upgrade", admin.name).await;
}

/// The state after a tenant has won the race with marline's check, or after format 1 restored the Role.
async fn a_role_that_was_bound_before_it_was_created_is_given_up(cluster: &Cluster) {
    let admin = Admin::of(cluster, "raced-target").await;
    let operator = install_alone(cluster, deleting_quotas(plain("raced", "1.0.0")), "raced").await;
    let mut whole = operator.objects(kind::ROLE).list_labelled("olm.permissions.hash").await.unwrap().remove(0);
    admin.lie_in_wait(name_of(&whole)).await;
    whole["metadata"] = json!({ "name": name_of(&whole), "labels": whole["metadata"]["labels"] });
    // Without this label, marline leaves it alone while the namespace is no target.
    whole["metadata"]["labels"].as_object_mut().unwrap().remove("olm.permissions.hash");
    cluster.namespaced(kind::ROLE, admin.name).create(&whole).await.unwrap();
    eventually("the leak", PATIENCE, async || may(cluster, admin.name, "delete", "resourcequotas", admin.name).await)
        .await;

    set_targets(cluster, "raced", &["raced", admin.name]).await;
    gets_its_rights(cluster, "raced", admin.name).await;
    admin.gains_nothing(cluster).await;
}

async fn a_tenant_is_not_told_of_anothers_objects(cluster: &Cluster) {
    let with_limits = |version, most: u8| {
        let limits = json!({ "type": "object", "additionalProperties": { "type": "integer", "maximum": most } });
        plain("scoped", version).edit_crd(|crd| schema_of(crd)["spec"]["properties"]["limits"] = limits)
    };
    let first = install_alone(cluster, with_limits("1.0.0", 9), "neighbour").await;
    create_template(
        cluster,
        &first.bundle,
        ("neighbour", "merger-plans"),
        json!({ "limits": { "takeover-target": 9 } }),
    )
    .await;
    create_group(
        cluster,
        "scoped",
        "own",
        json!({ "targetNamespaces": ["scoped"], "serviceAccountName": "installer" }),
    )
    .await;
    create_template(cluster, &first.bundle, ("scoped", "mine"), json!({ "limits": { "own-key": 9 } })).await;
    cluster.apply(&core_object("ServiceAccount", "scoped", "installer")).await.unwrap();
    let all_of = |groups: &[&str]| json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }]);
    grant(cluster, ("scoped", "installer"), Some("scoped"), "own-namespace", &all_of(&["*"])).await;
    grant(cluster, ("scoped", "installer"), None, "scoped-installer", &all_of(&["apiextensions.k8s.io", RBAC])).await;

    let catalog = SampleCatalog::new().inline(&with_limits("2.0.0", 5));
    let subscription = Subscription::on_its_own(cluster, "scoped", &catalog, json!({})).await;
    let mut told = subscription.shows(&["InstallPlanFailed=True", "scoped/mine: spec.limits.own-key"]).await;
    for kind in [kind::INSTALL_PLAN, kind::EVENT] {
        told += &json!(subscription.objects(kind).list().await.unwrap()).to_string();
    }
    assert!(["neighbour", "merger-plans", "takeover-target"].iter().all(|word| !told.contains(word)), "{told}");
    assert!(told.contains("and others that"), "{told}");
}

/// The CSV asks for a right that its namespace's admin has there, and nobody has granted it anywhere else.
async fn a_forged_role_is_not_spread(cluster: &Cluster) {
    let admin = Admin::of(cluster, "forger").await;
    create_tenant(cluster, "forger").await;
    let rules = json!([{ "apiGroups": [""], "resources": ["secrets"], "verbs": ["get"] }]);
    let bundle = without_permissions(plain("forger", "1.0.0")).edit_csv(|csv| {
        csv["metadata"]["annotations"]["marline/inventory"] = "[]".into();
        csv["spec"]["install"]["spec"]["permissions"] = json!([{ "serviceAccountName": "default", "rules": rules }]);
    });
    let operator = apply_by_hand(cluster, bundle, "forger").await;
    operator.shows("Pending RequirementsNotMet").await.unwrap();

    let (name, user) = ("forger-operator.v1.0.0-default-hash", "system:serviceaccount:forger:default");
    for (objects, mut object) in
        [(&admin.roles, role(name, &rules)), (&admin.bindings, binding(name, ("Role", name), user))]
    {
        object["metadata"]["labels"] = json!({
            "olm.managed": "true", "olm.permissions.hash": "hash", "olm.owner": operator.bundle.csv_name(),
            "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "forger",
        });
        eventually("the forgery", PATIENCE, async || objects.create(&object).await).await;
    }
    operator.shows("Succeeded").await.unwrap();
    set_targets(cluster, "forger", &["forger", "forger-victim"]).await;
    operator.shows("lacks its permissions in namespace forger-victim").await.unwrap();
    assert!(!may(cluster, user, "get", "secrets", "forger-victim").await);
    assert!(!may(cluster, admin.name, "update", "secrets", "marline-system").await);
}

async fn a_caller_without_the_record_installs_and_gains_nothing(cluster: &Cluster) {
    create_tenant(cluster, "modest").await;
    let rule = |groups: &[&str], resource: &str, verb: &str| {
        json!({
            "apiGroups": groups, "resources": [resource], "verbs": [verb],
        })
    };
    grant(cluster, ("modest", "ci"), Some("modest"), "ci", &json!([rule(&["*"], "*", "*")])).await;
    let elsewhere = json!([
        rule(&["operators.coreos.com", "apps"], "*", "list"),
        rule(&[""], "namespaces", "list"),
        rule(&["apiextensions.k8s.io"], "*", "*"),
    ]);
    grant(cluster, ("modest", "ci"), None, "modest-ci", &elsewhere).await;
    let kubeconfig = kubeconfig_of(cluster, "system:serviceaccount:modest:ci");

    let install = async |version, level| {
        let bundle = with_placeholders(deleting_quotas(plain("modest", version)), "", level);
        let bundle = bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["clusterPermissions"] = json!([]));
        let operator = cluster.operator(bundle, "modest");
        let flags = ["--wait", "--kubeconfig", &kubeconfig];
        operator.run_install(&flags).await.unwrap().succeeded().unwrap();
        operator
    };
    install("1.0.0", "1").await;
    let operator = install("2.0.0", "2").await;
    assert_eq!(operator.objects(kind::CONFIG_MAP).get("settings").await.unwrap()["data"]["level"], "2");
    roles_come_back(cluster, "modest", "modest").await;
    set_targets(cluster, "modest", &["modest", "modest-other"]).await;
    operator.shows("lacks its permissions in namespace modest-other").await.unwrap();
}

async fn a_line_break_forges_no_line(cluster: &Cluster, controller: &e2e::Marline) {
    const FORGED: &str = "ERROR forged";
    let mut role =
        role(&format!("agent\n{FORGED}"), &json!([{ "apiGroups": [""], "resources": ["pods"], "verbs": ["get"] }]));
    role["rules"][0]["resourceNames"] = json!([format!("web\n{FORGED}")]);
    let bundle = plain("lines", "1.0.0").add_manifest(role);
    let shown =
        cluster.operator(bundle.clone(), "lines").run_install(&["--dry-run"]).await.unwrap().succeeded().unwrap();
    Subscription::on_its_own(cluster, "lines", &SampleCatalog::new().inline(&bundle), json!({}))
        .await
        .runs("1.0.0")
        .await;
    for text in [shown.stdout, controller.log()] {
        assert!(text.contains(FORGED) && text.lines().all(|line| !line.starts_with(FORGED)), "{text}");
    }
}
