//! The objects that OLM leaves after a Subscription has installed an operator with webhooks for all namespaces.
//!
//! The simulation includes this file too. OLM's hashes of Go values are made up here, since marline must adopt
//! them whatever they are. The takeover of a snapshot of a real OLM passes the same checks.

use marline_model::names;
use serde_json::{Value, json};

const OLM_API: &str = "operators.coreos.com/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_API: &str = "rbac.authorization.k8s.io/v1";
/// The field managers: olm-operator, its server-side applies, catalog-operator, and the user.
pub const OLM: &str = "olm";
pub const OLM_APPLY: &str = "olm.install";
pub const CATALOG: &str = "catalog";
pub const USER: &str = "kubectl";

/// An object and its field manager.
pub type Made = (&'static str, Value);

/// The bundle is the sample operator's, whose package, Deployment and ServiceAccount have one name.
pub struct Install<'a> {
    pub csv: &'a Value,
    pub crd: &'a Value,
    pub namespace: &'a str,
    /// The `data` of the certificate's Secret.
    pub secret: Value,
    pub ca_hash: String,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn merged(mut object: Value, more: Value) -> Value {
    json_patch::merge(&mut object, &more);
    object
}

fn object(api_version: &str, kind: &str, (namespace, name): (Option<&str>, &str), body: Value) -> Value {
    let metadata = json!({ "name": name, "namespace": namespace, "uid": format!("uid/{kind}/{name}/") });
    merged(body, json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }))
}

fn labelled(object: Value, labels: &Value) -> Value {
    merged(object, json!({ "metadata": { "labels": labels } }))
}

fn owned(object: Value, owner: &Value, is_controller: bool) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "controller": is_controller, "blockOwnerDeletion": false,
    });
    merged(object, json!({ "metadata": { "ownerReferences": [reference] } }))
}

impl Install<'_> {
    /// Owners come before what they own, and webhook configurations after their Deployment.
    pub fn objects(&self) -> Vec<Made> {
        let (csv, namespace) = (self.installed_csv(), object("v1", "Namespace", (None, self.namespace), json!({})));
        let granted = self.permissions(&csv);
        let [subscription, plan] = self.subscription_and_plan(&granted);
        let mut all = vec![(USER, namespace), (OLM, self.converting_crd()), (USER, self.group())];
        all.extend([(USER, subscription), (CATALOG, csv.clone()), (CATALOG, plan)]);
        all.extend(granted.into_iter().map(|object| (CATALOG, object)));
        all.extend(self.for_all_namespaces());
        all.push((OLM, self.operator()));
        all.extend(self.condition(&csv));
        all.extend(self.backend(&csv));
        all.extend(self.configurations().chain(self.users_roles()).map(|object| (OLM, object)));
        all
    }

    /// The CSV as OLM copies it to another namespace.
    pub fn copy_in(&self, namespace: &str) -> Made {
        let metadata = json!({
            "namespace": namespace, "uid": "uid/copy/", "finalizers": null,
            "labels": { "olm.copiedFrom": self.namespace, self.operator_label(): null },
            "annotations": { "olm.targetNamespaces": null },
        });
        let message = format!("The operator is running in {} but is managing this namespace", self.namespace);
        let status = json!({ "reason": "Copied", "message": message });
        (OLM, merged(self.installed_csv(), json!({ "metadata": metadata, "status": status })))
    }

    fn name(&self) -> &str {
        text(&self.csv["metadata"]["name"])
    }

    fn strategy(&self) -> &Value {
        &self.csv["spec"]["install"]["spec"]
    }

    fn package(&self) -> &str {
        text(&self.strategy()["deployments"][0]["name"])
    }

    fn service(&self) -> String {
        format!("{}-service", self.package())
    }

    fn webhooks(&self) -> &[Value] {
        items(&self.csv["spec"]["webhookdefinitions"])
    }

    fn here<'a>(&'a self, name: &'a str) -> (Option<&'a str>, &'a str) {
        (Some(self.namespace), name)
    }

    fn operator_label(&self) -> String {
        format!("operators.coreos.com/{}.{}", self.package(), self.namespace)
    }

    fn component_labels(&self) -> Value {
        json!({ "olm.managed": "true", self.operator_label(): "" })
    }

    fn owner_labels(&self, more: Value) -> Value {
        let owner = json!({
            "olm.owner": self.name(), "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": self.namespace,
        });
        merged(merged(self.component_labels(), owner), more)
    }

    fn installed_csv(&self) -> Value {
        let package = json!({ "packageName": self.package(), "version": self.csv["spec"]["version"] });
        let annotations = json!({
            "olm.operatorGroup": "group", "olm.operatorNamespace": self.namespace, "olm.targetNamespaces": "",
            "operatorframework.io/properties":
                json!({ "properties": [{ "type": "olm.package", "value": package }] }).to_string(),
        });
        let more = json!({
            "metadata": { "annotations": annotations, "finalizers": ["operators.coreos.com/csv-cleanup"] },
            "status": {
                "phase": "Succeeded", "reason": "InstallSucceeded",
                "message": "install strategy completed with no errors",
            },
        });
        let csv = object(OLM_API, "ClusterServiceVersion", self.here(self.name()), merged(self.csv.clone(), more));
        labelled(csv, &self.component_labels())
    }

    fn group(&self) -> Value {
        let api = |owned: &Value| [&owned["kind"], &owned["version"], &self.crd["spec"]["group"]].map(text).join(".");
        let apis: Vec<_> = items(&self.csv["spec"]["customresourcedefinitions"]["owned"]).iter().map(api).collect();
        let body = json!({
            "metadata": { "annotations": { "olm.providedAPIs": apis.join(",") } },
            "spec": { "upgradeStrategy": "Default" },
            "status": { "lastUpdated": "2026-01-01T00:00:00Z", "namespaces": [""] },
        });
        object("operators.coreos.com/v1", "OperatorGroup", self.here("group"), body)
    }

    fn operator(&self) -> Value {
        let name = format!("{}.{}", self.package(), self.namespace);
        object("operators.coreos.com/v1", "Operator", (None, &name), json!({ "spec": {} }))
    }

    fn client_config(&self, webhook: &Value) -> Value {
        let service = json!({
            "namespace": self.namespace, "name": self.service(), "path": webhook["webhookPath"],
            "port": webhook["containerPort"],
        });
        json!({ "service": service, "caBundle": self.secret["olmCAKey"] })
    }

    fn converting_crd(&self) -> Value {
        let converter = self.webhooks().iter().find(|webhook| webhook["type"] == "ConversionWebhook").unwrap();
        let webhook = json!({ "clientConfig": self.client_config(converter), "conversionReviewVersions": ["v1"] });
        let alongside = format!("{}/{}", self.namespace, self.name());
        let more = json!({
            "metadata": { "annotations": { "operatorframework.io/installed-alongside-0123456789abcdef": alongside } },
            "spec": { "conversion": { "strategy": "Webhook", "webhook": webhook } },
        });
        let name = (None, text(&self.crd["metadata"]["name"]));
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, merged(self.crd.clone(), more));
        labelled(crd, &self.component_labels())
    }

    fn binding(&self, place: (Option<&str>, &str), (role_kind, role): (&str, &str)) -> Value {
        let body = json!({
            "roleRef": { "apiGroup": RBAC, "kind": role_kind, "name": role },
            "subjects": [{ "kind": "ServiceAccount", "name": self.package(), "namespace": self.namespace }],
        });
        object(RBAC_API, if place.0.is_some() { "RoleBinding" } else { "ClusterRoleBinding" }, place, body)
    }

    /// A Role or a ClusterRole, and the binding of the same name for the operator's ServiceAccount.
    fn bound_role(&self, place: (Option<&str>, &str), rules: &Value, labels: &Value) -> [Value; 2] {
        let kind = if place.0.is_some() { "Role" } else { "ClusterRole" };
        [object(RBAC_API, kind, place, json!({ "rules": rules })), self.binding(place, (kind, place.1))]
            .map(|object| labelled(object, labels))
    }

    fn role_name(&self) -> String {
        format!("{}-{}-namespacedRulesHash", self.name(), self.package())
    }

    /// What the InstallPlan creates for the CSV's `permissions` and `clusterPermissions`.
    fn permissions(&self, csv: &Value) -> Vec<Value> {
        let labels = |hash: &str| self.owner_labels(json!({ "olm.permissions.hash": hash }));
        let rules = |list: &str| &self.strategy()[list][0]["rules"];
        let account =
            labelled(object("v1", "ServiceAccount", self.here(self.package()), json!({})), &self.component_labels());
        let namespaced = self.bound_role(self.here(&self.role_name()), rules("permissions"), &labels("namespaced"));
        let name = format!("{}-clusterRulesHash", self.name());
        let cluster_wide = self.bound_role((None, &name), rules("clusterPermissions"), &labels("cluster"));
        [account].into_iter().chain(namespaced).map(|object| owned(object, csv, false)).chain(cluster_wide).collect()
    }

    /// OLM copies the Role of a global operator to a ClusterRole, and adds the right to read namespaces.
    fn for_all_namespaces(&self) -> [Made; 2] {
        let mut rules = items(&self.strategy()["permissions"][0]["rules"]).to_vec();
        rules.push(json!({ "apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"] }));
        let labels = self.owner_labels(json!({ "olm.permissions.hash": "namespaced" }));
        self.bound_role((None, &self.role_name()), &rules.into(), &labels).map(|object| (OLM, object))
    }

    fn subscription_and_plan(&self, granted: &[Value]) -> [Value; 2] {
        let step = |object: &Value| {
            let (group, version) = text(&object["apiVersion"]).rsplit_once('/').unwrap_or(("", "v1"));
            // A step's manifest has no `apiVersion` or `kind` unless the bundle holds it.
            let is_bundled = object == self.csv || object == self.crd;
            let bare = json!({ "apiVersion": null, "kind": null, "metadata": { "uid": null } });
            let manifest = if is_bundled { object.clone() } else { merged(object.clone(), bare) };
            let resource = json!({
                "group": group, "version": version, "kind": object["kind"], "name": object["metadata"]["name"],
                "manifest": manifest.to_string(), "sourceName": "gone", "sourceNamespace": "olm",
            });
            json!({ "resolving": self.name(), "resource": resource, "status": "Present" })
        };
        let steps: Vec<_> = [self.csv, self.crd].into_iter().chain(granted).map(step).collect();
        let plan = json!({
            "spec": {
                "approval": "Automatic", "approved": true, "clusterServiceVersionNames": [self.name()], "generation": 1,
            },
            "status": { "phase": "Complete", "catalogSources": ["gone"], "plan": steps },
        });
        let subscription = json!({
            "spec": { "name": self.package(), "channel": "stable", "source": "gone", "sourceNamespace": "olm" },
            "status": {
                "state": "AtLatestKnown", "currentCSV": self.name(), "installedCSV": self.name(),
                "installPlanGeneration": 1, "lastUpdated": "2026-01-01T00:00:00Z",
                "installPlanRef": {
                    "apiVersion": OLM_API, "kind": "InstallPlan", "name": "install-first", "namespace": self.namespace,
                },
            },
        });
        let subscription = object(OLM_API, "Subscription", self.here(self.package()), subscription);
        let plan = owned(object(OLM_API, "InstallPlan", self.here("install-first"), plan), &subscription, false);
        [subscription, plan].map(|object| labelled(object, &json!({ self.operator_label(): "" })))
    }

    fn condition(&self, csv: &Value) -> [Made; 3] {
        // OLM lists an account once for each permission that names it, and binds it without a namespace.
        let spec = json!({ "deployments": [self.package()], "serviceAccounts": [self.package(), self.package()] });
        let subject = json!({ "kind": "ServiceAccount", "name": self.package() });
        let condition =
            object("operators.coreos.com/v2", "OperatorCondition", self.here(self.name()), json!({ "spec": spec }));
        let condition = owned(labelled(condition, &json!({ self.operator_label(): "" })), csv, true);
        let rules = json!([{
            "apiGroups": ["operators.coreos.com"], "resources": ["operatorconditions"], "resourceNames": [self.name()],
            "verbs": ["get", "update", "patch"],
        }]);
        let [role, binding] = self.bound_role(self.here(self.name()), &rules, &json!({ "olm.managed": "true" }));
        let binding = merged(binding, json!({ "subjects": [subject, subject] }));
        let [role, binding] = [role, binding].map(|object| owned(object, &condition, true));
        [condition, role, binding].map(|object| (OLM, object))
    }

    /// The Secret, the Service, the RBAC that goes with them, and the Deployment.
    fn backend(&self, csv: &Value) -> [Made; 7] {
        let (service, labels) = (self.service(), self.component_labels());
        let name = format!("{service}-cert");
        let secret = json!({
            "metadata": { "annotations": { "olmcahash": self.ca_hash } }, "type": "kubernetes.io/tls",
            "data": self.secret,
        });
        let secret = labelled(object("v1", "Secret", self.here(&name), secret), &labels);
        let rules = json!([{ "apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"] }]);
        let [role, binding] = self.bound_role(self.here(&name), &rules, &labels);

        let port = |webhook: &Value| {
            let port = &webhook["containerPort"];
            json!({ "name": port.to_string(), "protocol": "TCP", "port": port, "targetPort": webhook["targetPort"] })
        };
        let mut ports: Vec<_> = self.webhooks().iter().map(port).collect();
        ports.dedup();
        let spec =
            json!({ "ports": ports, "selector": self.strategy()["deployments"][0]["spec"]["selector"]["matchLabels"] });
        let routing = labelled(object("v1", "Service", self.here(&service), json!({ "spec": spec })), &labels);

        let delegator =
            self.binding((None, &format!("{service}-system:auth-delegator")), ("ClusterRole", "system:auth-delegator"));
        let reader = self.binding(
            (Some("kube-system"), &format!("{service}-auth-reader")),
            ("Role", "extension-apiserver-authentication-reader"),
        );
        [
            (OLM, owned(secret, csv, false)),
            (OLM, owned(role, csv, false)),
            (OLM, owned(binding, csv, false)),
            (OLM_APPLY, owned(routing, csv, false)),
            (OLM_APPLY, labelled(delegator, &self.owner_labels(json!({})))),
            (OLM_APPLY, labelled(reader, &json!({ "olm.managed": "true" }))),
            (OLM, owned(self.deployment(csv, &name), csv, false)),
        ]
    }

    fn deployment(&self, csv: &Value, secret: &str) -> Value {
        let volume = |name: &str, file: &str| {
            let items =
                ["crt", "key"].map(|end| json!({ "key": format!("tls.{end}"), "path": format!("{file}.{end}") }));
            json!({ "name": name, "secret": { "secretName": secret, "items": items } })
        };
        let annotations = merged(csv["metadata"]["annotations"].clone(), json!({ "olmcahash": self.ca_hash }));
        let volumes = [volume("apiservice-cert", "apiserver"), volume("webhook-cert", "tls")];
        let template = json!({ "metadata": { "annotations": annotations }, "spec": { "volumes": volumes } });
        let more = json!({ "revisionHistoryLimit": 1, "template": template });
        let mut spec = merged(self.strategy()["deployments"][0]["spec"].clone(), more);
        let container = &mut spec["template"]["spec"]["containers"][0];
        container["env"] = json!([{ "name": "OPERATOR_CONDITION_NAME", "value": self.name() }]);
        container["volumeMounts"] = json!([
            { "name": "apiservice-cert", "mountPath": "/apiserver.local.config/certificates" },
            { "name": "webhook-cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs" },
        ]);
        let deployment = object("apps/v1", "Deployment", self.here(self.package()), json!({ "spec": spec }));
        labelled(deployment, &self.owner_labels(json!({ "olm.deployment-spec-hash": "specHash" })))
    }

    fn configurations(&self) -> impl Iterator<Item = Value> {
        self.webhooks().iter().filter_map(|definition| {
            let kind = format!("{}WebhookConfiguration", text(&definition["type"]).strip_suffix("AdmissionWebhook")?);
            let name = text(&definition["generateName"]);
            let mut webhook = json!({ "name": name, "clientConfig": self.client_config(definition) });
            for field in ["rules", "failurePolicy", "sideEffects", "admissionReviewVersions"] {
                webhook[field] = definition[field].clone();
            }
            let labels = self.owner_labels(json!({
                "olm.webhook-description-generate-name": name, "olm.webhook-description-hash": "definitionHash",
                self.operator_label(): null,
            }));
            let body = json!({ "webhooks": [webhook] });
            Some(labelled(
                object("admissionregistration.k8s.io/v1", &kind, (None, &format!("{name}-x7k2p")), body),
                &labels,
            ))
        })
    }

    /// For each version of the API, the roles that Kubernetes aggregates into `admin`, `edit` and `view`. Then the
    /// group's.
    fn users_roles(&self) -> Vec<Value> {
        let (crd, spec) = (text(&self.crd["metadata"]["name"]), &self.crd["spec"]);
        let on_objects = |verbs: &[&str]| {
            json!({
                "apiGroups": [spec["group"]], "resources": [spec["names"]["plural"]], "verbs": verbs,
            })
        };
        let on_the_crd = json!({
            "apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": [crd],
            "verbs": ["get"],
        });
        let roles = [
            ("admin", "admin", on_objects(&["*"])),
            ("edit", "edit", on_objects(&["create", "update", "patch", "delete"])),
            ("view", "view", on_objects(&["get", "list", "watch"])),
            ("crdview", "view", on_the_crd),
        ];
        let versions: Vec<_> = items(&spec["versions"]).iter().map(|version| text(&version["name"])).collect();
        let to_group = |version: &str, level: &str| {
            format!("olm.opgroup.permissions/aggregate-to-{}-{version}-{level}", self.namespace)
        };
        let mut all = Vec::new();
        for version in &versions {
            for (suffix, level, rule) in &roles {
                let name = format!("{crd}-{version}-{suffix}");
                let labels = json!({
                    "olm.managed": "true", to_group(version, level): "true",
                    format!("{RBAC}/aggregate-to-{level}"): "true",
                });
                let role =
                    labelled(object(RBAC_API, "ClusterRole", (None, &name), json!({ "rules": [rule] })), &labels);
                // OLM writes this kind in lower case.
                let owner = merged(self.converting_crd(), json!({ "kind": "customresourcedefinition" }));
                all.push(owned(role, &owner, false));
            }
        }
        for level in ["admin", "edit", "view"] {
            let selectors: Vec<_> =
                versions.iter().map(|version| json!({ "matchLabels": { to_group(version, level): "true" } })).collect();
            let name =
                format!("olm.og.group.{level}-{}", names::hash(format!("{}/group/{level}", self.namespace).as_bytes()));
            let body = json!({ "aggregationRule": { "clusterRoleSelectors": selectors } });
            let labels = json!({
                "olm.managed": "true", "olm.owner": "group", "olm.owner.kind": "OperatorGroup",
                "olm.owner.namespace": self.namespace,
            });
            all.push(labelled(object(RBAC_API, "ClusterRole", (None, &name), body), &labels));
        }
        all
    }
}
