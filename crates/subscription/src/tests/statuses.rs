//! What Subscriptions and CatalogSources say of themselves.

use marline_model::json::Json;
use marline_model::{Key, Kind, Object, Reason};
use serde_json::{Value, json};

use super::scene::{Scene, release, shows, statuses};
use crate::{LoadState, LoadedCatalog, Task};

fn running(more: Value) -> Scene {
    Scene::new(&[release("a.v1")]).running("ns", &release("a.v1"), "ns").subscribed("ns", "a", more)
}

fn fail(loaded: &mut LoadedCatalog) {
    loaded.state = LoadState::Failing { reason: Reason::RegistryServerError, message: "503".into() };
}

#[test]
fn catalogs_are_unhealthy_when_one_is_missing_or_has_no_content() {
    let never_read = |loaded: &mut LoadedCatalog| {
        fail(loaded);
        loaded.content = None;
    };
    let after_a_restart = |loaded: &mut LoadedCatalog| {
        let status = json!({ "status": { "connectionState": { "lastObservedState": "TRANSIENT_FAILURE" } } });
        *loaded = LoadedCatalog::loading(Object::at(loaded.source.key.clone(), status).into());
    };
    let with_other = |holds: &str| {
        let conditions = json!([{ "type": "CatalogSourcesUnhealthy", "status": holds }]);
        running(json!({ "status": { "conditions": conditions } })).catalog("ns", &[])
    };
    shows(&[
        (running(json!({})), "CatalogSourcesUnhealthy=False AllCatalogSourcesHealthy"),
        (running(json!({})).edit_catalog("olm", fail), "CatalogSourcesUnhealthy=False ... olm/main ... Ready=True"),
        (running(json!({})).edit_catalog("olm", never_read), "CatalogSourcesUnhealthy=True"),
        (
            running(json!({ "spec": { "source": "gone" } })),
            "CatalogSourcesUnhealthy=True UnhealthyCatalogSourceFound: CatalogSource olm/gone",
        ),
        (with_other("False").edit_catalog("ns", after_a_restart), "CatalogSourcesUnhealthy=False"),
        (with_other("True").edit_catalog("ns", after_a_restart), "CatalogSourcesUnhealthy=True"),
    ]);
}

#[test]
fn a_status_names_its_generation_and_is_not_written_again_where_that_is_pruned() {
    let catalog = Kind::CATALOG_SOURCE.key("olm", "main");
    let cases: [(Key, Task); 2] = [
        (Kind::SUBSCRIPTION.key("ns", "a"), Task::Subscriptions(Kind::NAMESPACE.named("ns"))),
        (catalog.clone(), Task::Catalog(catalog)),
    ];
    for (key, task) in cases {
        let written = |stored: &Value| {
            let scene = running(json!({ "metadata": { "generation": 4 } }));
            let mut body = scene.cache.get(&key).unwrap().value.clone();
            body["status"] = stored.clone();
            statuses(&scene.with(key.clone(), body).plan(&task)).pop()
        };
        let mut status = written(&Value::Null).unwrap();
        assert_eq!((&status["observedGeneration"], written(&status)), (&json!(4), None), "{key}");
        status["observedGeneration"] = 3.into();
        assert_eq!(written(&status).unwrap()["observedGeneration"], 4, "{key}");
        status.remove("observedGeneration");
        assert_eq!(written(&status), None, "{key}");
    }
}

#[test]
fn a_catalog_has_a_registry_service_from_its_first_content_on() {
    let key = Kind::CATALOG_SOURCE.key("olm", "main");
    let service = |scene: Scene| statuses(&scene.plan(&Task::Catalog(key.clone())))[0]["registryService"].clone();
    let unread = || Scene::new(&[]).edit_catalog("olm", fail).edit_catalog("olm", |loaded| loaded.content = None);
    assert_eq!(service(Scene::new(&[])), json!({ "protocol": "grpc", "createdAt": "1970-01-01T00:00:00Z" }));
    assert_eq!(service(unread()), Value::Null);

    // OLM's Service is not marline's to name.
    let olms = json!({ "protocol": "grpc", "createdAt": "2020-01-01T00:00:00Z", "serviceName": "main", "port": "1" });
    let body = json!({ "spec": { "sourceType": "grpc", "image": "a.test/b" }, "status": { "registryService": olms } });
    assert_eq!(service(unread().with(key.clone(), body)), json!({ "createdAt": "2020-01-01T00:00:00Z" }));
}
