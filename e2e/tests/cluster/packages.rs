//! `packagemanifests`, served by marline's own pods.

use std::cell::Cell;
use std::time::Duration;

use e2e::{Cluster, Kind, PATIENCE, SampleBundle, ServingCert, eventually, has_condition, kind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::support::{assert_refused, core_object, decode, encode, gone, name_of, until};

const API: &str = "/apis/packages.operators.coreos.com/v1";
const API_SERVICE: &str = "v1.packages.operators.coreos.com";
/// The API server's metric, on which an alert rests.
pub const UNAVAILABLE: &str = "aggregator_unavailable_apiservice";
const SYSTEM: &str = "marline-system";
const SECRET: &str = "marline-packages-cert";
const VIEWER: [(&str, &str); 1] = [("Impersonate-User", "viewer")];

/// The status code and the body.
async fn get(client: &Client, path: &str, headers: &[(&str, &str)]) -> kube::Result<(u16, String)> {
    let request = headers.iter().fold(http::Request::get(path), |request, (name, value)| request.header(*name, *value));
    let (head, body) = client.send(request.body(Vec::new().into()).unwrap()).await?.into_parts();
    Ok((head.status.as_u16(), String::from_utf8(body.collect_bytes().await?.into()).unwrap()))
}

async fn read(cluster: &Cluster, path: &str, headers: &[(&str, &str)]) -> Value {
    let (_, body) = get(cluster.client(), &format!("{API}/{path}"), headers).await.unwrap();
    serde_json::from_str(&body).unwrap_or_else(|_| body.into())
}

/// `namespace/name@catalog` for each item.
async fn listed(cluster: &Cluster, path: &str) -> Vec<String> {
    let list = read(cluster, path, &[]).await;
    let place = |item: &Value| {
        format!("{}/{}@{}", item["metadata"]["namespace"], name_of(item), item["status"]["catalogSource"])
            .replace('"', "")
    };
    list["items"].as_array().into_iter().flatten().map(place).collect()
}

async fn add_catalog(cluster: &Cluster, namespace: &str, name: &str, priority: i32, packages: &[&str]) {
    let (mut csvs, mut crds, mut listings) = (Vec::new(), Vec::new(), Vec::new());
    for package in packages {
        let new = SampleBundle::new(package).version("1.1.0").replaces("1.0.0").edit_csv(|csv| {
            // Long enough for a list to be sent in several parts.
            csv["spec"]["description"] = "A line of text.\n".repeat(2500).into();
            if *package == "gadgets" {
                csv["spec"]["icon"] = json!([{ "mediatype": "image/png", "base64data": encode("a picture") }]);
            }
        });
        csvs.extend([SampleBundle::new(package).csv().clone(), new.csv().clone()]);
        crds.push(new.crd().clone());
        listings
            .push(json!({ "packageName": package, "channels": [{ "name": "stable", "currentCSV": new.csv_name() }] }));
    }
    let mut config_map = core_object("ConfigMap", namespace, name);
    config_map["data"] = json!({
        "clusterServiceVersions": json!(csvs).to_string(), "customResourceDefinitions": json!(crds).to_string(),
        "packages": json!(listings).to_string(),
    });
    let source = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
        "metadata": { "name": name, "namespace": namespace },
        "spec": {
            "sourceType": "configmap", "configMap": name, "priority": priority, "displayName": name.to_uppercase(),
        },
    });
    cluster.create_namespace(namespace).await.unwrap();
    cluster.apply(&config_map).await.unwrap();
    cluster.apply(&source).await.unwrap();
}

async fn available(cluster: &Cluster) -> Value {
    until(&cluster.all(kind::API_SERVICE), API_SERVICE, PATIENCE, |live| has_condition(live, "Available")).await
}

async fn patch_deployment(cluster: &Cluster, spec: Value) {
    cluster.namespaced(kind::DEPLOYMENT, SYSTEM).patch("marline", &json!({ "spec": spec })).await.unwrap();
}

#[tokio::test]
async fn packages_are_served_without_a_gap_and_registered_only_while_they_are() {
    let cluster = Cluster::start().await.unwrap();
    add_catalog(&cluster, "olm", "a-low", -1, &["gadgets", "widgets"]).await;
    add_catalog(&cluster, "olm", "b-high", 5, &["widgets"]).await;
    add_catalog(&cluster, "team", "own", -9, &["widgets"]).await;
    cluster.apply(&left_behind_by_olm()).await.unwrap();
    let without_the_api = commands(&cluster).await;

    cluster.deploy_marline(&["--cert-validity=15s", "--settle=1s"]).await.unwrap();
    let registration = available(&cluster).await;
    let all = ["olm/gadgets@a-low", "olm/widgets@b-high", "olm/widgets@a-low", "team/widgets@own"];
    eventually("the catalogs to load", PATIENCE, async || listed(&cluster, "packagemanifests").await.len() == 4).await;
    assert_eq!(listed(&cluster, "packagemanifests").await, all);
    assert_eq!(commands(&cluster).await, without_the_api);
    answers_as_an_api_server_does(&cluster).await;
    refuses_all_but_those_with_a_role(&cluster).await;

    let (answered, is_done) = (Cell::new(0), Cell::new(false));
    let load = async {
        while !is_done.get() {
            let list = read(&cluster, "namespaces/team/packagemanifests", &VIEWER).await;
            assert_eq!(list["items"].as_array().map(Vec::len), Some(4), "after {} answers: {list}", answered.get());
            answered.set(answered.get() + 1);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let changes = async {
        rotates(&cluster).await;
        replaces_its_pods(&cluster).await;
        is_done.set(true);
    };
    tokio::join!(load, changes);
    println!("{} lists were answered, and none failed", answered.get());
    assert!(answered.get() > 20);
    assert_eq!(available(&cluster).await["metadata"]["uid"], registration["metadata"]["uid"]);

    // An APIService that nobody serves would keep this namespace for good.
    patch_deployment(&cluster, json!({ "replicas": 0 })).await;
    gone(&cluster.all(kind::API_SERVICE), API_SERVICE).await;
    cluster.all(kind::NAMESPACE).delete("team").await.unwrap();
    gone(&cluster.all(kind::NAMESPACE), "team").await;
    is_named_when_killed_pods_leave_it(&cluster, &registration).await;

    patch_deployment(&cluster, json!({ "replicas": 1 })).await;
    available(&cluster).await;
    cluster.all(kind::CLUSTER_ROLE).delete("marline").await.unwrap();
    gone(&cluster.all(kind::API_SERVICE), API_SERVICE).await;
}

async fn is_named_when_killed_pods_leave_it(cluster: &Cluster, registration: &Value) {
    let left = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": registration["spec"],
        "metadata": { "name": API_SERVICE, "labels": registration["metadata"]["labels"] },
    });
    cluster.apply(&left).await.unwrap();
    let alarming = format!("{UNAVAILABLE}{{name=\"{API_SERVICE}\"}} 1");
    let is_shown = async || get(cluster.client(), "/metrics", &[]).await.unwrap().1.contains(&alarming);
    eventually("the alert's metric", PATIENCE, is_shown).await;
    let doctor = cluster.marline(&["doctor"]).await.unwrap();
    let fix = format!("kubectl delete apiservice {API_SERVICE}");
    assert!(doctor.status.code() == Some(1) && doctor.stdout.contains(&fix), "{doctor:#?}");
    cluster.all(kind::API_SERVICE).delete(API_SERVICE).await.unwrap();
}

fn left_behind_by_olm() -> Value {
    let labels = json!({
        "olm.owner": "packageserver", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "olm",
    });
    json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": { "name": API_SERVICE, "labels": labels },
        "spec": {
            "group": "packages.operators.coreos.com", "version": "v1", "groupPriorityMinimum": 2000,
            "versionPriority": 15, "service": { "namespace": "olm", "name": "packageserver-service" },
        },
    })
}

/// What `search` and `show` print.
async fn commands(cluster: &Cluster) -> [String; 2] {
    assert_refused(&cluster.marline(&["show", "wigdets", "-n", "team"]).await.unwrap(), &["near names are widgets"]);
    let run = async |arguments: &[&str]| cluster.marline(arguments).await.unwrap().succeeded().unwrap().stdout;
    let (search, show) = (run(&["search", "-n", "team"]).await, run(&["show", "widgets", "-n", "team"]).await);
    let catalogs: Vec<_> = search.lines().filter_map(|line| line.split_whitespace().nth(3)).collect();
    assert_eq!(catalogs, ["CATALOG", "olm/a-low", "team/own", "olm/b-high", "olm/a-low"]);
    assert!(show.contains("olm/b-high, olm/a-low"), "{show}");
    [search, show]
}

async fn answers_as_an_api_server_does(cluster: &Cluster) {
    for (namespace, source) in [("team", "own"), ("default", "b-high")] {
        let manifests =
            cluster.namespaced(Kind::new("packages.operators.coreos.com/v1", "packagemanifests"), namespace);
        let widgets = manifests.get("widgets").await.unwrap();
        assert_eq!([&widgets["metadata"]["namespace"], &widgets["status"]["catalogSource"]], [namespace, source]);
        let entries = &widgets["status"]["channels"][0]["entries"];
        assert_eq!((&entries[0]["version"], &entries[0]["replaces"]), (&json!("1.1.0"), &entries[1]["name"]));
        assert_eq!(manifests.find("absent").await.unwrap(), None);
    }
    let selected =
        "namespaces/default/packagemanifests?labelSelector=catalog!=b-high&fieldSelector=metadata.name=widgets";
    assert_eq!(listed(cluster, selected).await, ["default/widgets@a-low"]);
    let accept = [("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io,application/json")];
    let table = read(cluster, "namespaces/team/packagemanifests/gadgets", &accept).await;
    assert_eq!(table["rows"][0]["cells"].as_array().unwrap()[..2], ["gadgets", "A-LOW"]);
    let icon = async |name| read(cluster, &format!("namespaces/team/packagemanifests/{name}/icon"), &[]).await;
    assert_eq!(icon("gadgets").await, "a picture");
    assert!(icon("widgets").await.as_str().unwrap().starts_with("<svg"));
    assert_eq!(read(cluster, "packagemanifests?watch=true", &[]).await["reason"], "MethodNotAllowed");

    // The API server has these only if it could use what marline gave it.
    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    for (path, accept, text) in [
        ("/apis", aggregated, r#""singularResource":"packagemanifest""#),
        ("/openapi/v2", "application/json", "A package that a catalog offers."),
        (&format!("/openapi/v3{API}"), "application/json", "A package that a catalog offers."),
    ] {
        let has_it = async || get(cluster.client(), path, &[("Accept", accept)]).await.unwrap().1.contains(text);
        eventually(path, PATIENCE, has_it).await;
    }
}

async fn refuses_all_but_those_with_a_role(cluster: &Cluster) {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "metadata": { "name": "viewer", "namespace": "team" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view" },
        "subjects": [{ "apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "viewer" }],
    });
    cluster.apply(&binding).await.unwrap();
    let may_list = async || read(cluster, "namespaces/team/packagemanifests", &VIEWER).await["items"].is_array();
    eventually("the role to take effect", PATIENCE, may_list).await;
    assert_eq!(read(cluster, "packagemanifests", &VIEWER).await["reason"], "Forbidden");

    // The API server refuses that user itself, so marline's own checks show only on a direct connection.
    let file = |name| std::fs::read_to_string(cluster.folder().join(name)).unwrap();
    let (cert, key) = (file("proxy-client-cert-file"), file("proxy-client-key-file"));
    let as_proxy = direct(cluster, Some((&cert, &key))).await;
    let ask = async |client: &Client, namespace: &str, headers: &[(&str, &str)]| {
        let answer = get(client, &format!("{API}/namespaces/{namespace}/packagemanifests"), headers).await;
        answer.map(|(code, _)| code).ok()
    };
    for (user, namespace, code) in [("viewer", "team", 200), ("viewer", "olm", 403), ("other", "team", 403)] {
        assert_eq!(ask(&as_proxy, namespace, &[("X-Remote-User", user)]).await, Some(code), "{user} in {namespace}");
    }
    let forged = [("X-Remote-User", "admin"), ("X-Remote-Group", "system:masters")];
    assert_eq!(ask(&direct(cluster, None).await, "team", &forged).await, Some(401));
    let lookalike = ServingCert::issue("front-proxy-client").unwrap();
    assert_eq!(ask(&direct(cluster, Some((&lookalike.cert, &lookalike.key))).await, "team", &forged).await, None);
}

/// A client of one pod's port.
async fn direct(cluster: &Cluster, identity: Option<(&str, &str)>) -> Client {
    let log = cluster.marline_pod_log(name_of(&cluster.marline_pods().await.unwrap()[0]));
    let address = log.split("serving packagemanifests on ").nth(1).unwrap().lines().next().unwrap();
    let user = identity.map_or(
        json!({}),
        |(cert, key)| json!({ "client-certificate-data": encode(cert), "client-key-data": encode(key) }),
    );
    let server = json!({
        "server": format!("https://{address}"), "tls-server-name": "marline-packages.marline-system.svc",
        "certificate-authority-data": available(cluster).await["spec"]["caBundle"],
    });
    let kubeconfig: Kubeconfig = serde_json::from_value(json!({
        "current-context": "pod", "contexts": [{ "name": "pod", "context": { "cluster": "pod", "user": "pod" } }],
        "clusters": [{ "name": "pod", "cluster": server }], "users": [{ "name": "pod", "user": user }],
    }))
    .unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    (config.default_retry, config.proxy_url) = (false, None);
    Client::try_from(config).unwrap()
}

/// Waits until a new CA is the only one trusted. After that, marline asks for nothing but users' rights.
async fn rotates(cluster: &Cluster) {
    let old = cluster.namespaced(kind::SECRET, SYSTEM).get(SECRET).await.unwrap()["data"]["olmCAKey"].clone();
    let is_retired = |live: &Value| !decode(&live["spec"]["caBundle"]).contains(&decode(&old));
    until(&cluster.all(kind::API_SERVICE), API_SERVICE, PATIENCE, is_retired).await;

    tokio::time::sleep(Duration::from_millis(500)).await;
    let mark = cluster.audit().mark();
    assert_eq!(read(cluster, "", &[]).await["kind"], "APIResourceList");
    tokio::time::sleep(Duration::from_secs(2)).await;
    let requests = [mark.reads().unwrap(), mark.writes().unwrap()].concat();
    let is_review = |request: &e2e::Request| request.resource == "subjectaccessreviews";
    assert!(requests.len() <= 2 && requests.iter().all(is_review), "{requests:#?}");
}

async fn replaces_its_pods(cluster: &Cluster) {
    let old = cluster.marline_pods().await.unwrap();
    patch_deployment(cluster, json!({ "template": { "metadata": { "annotations": { "restarted": "1" } } } })).await;
    for pod in old {
        gone(&cluster.namespaced(kind::POD, SYSTEM), name_of(&pod)).await;
    }
}
