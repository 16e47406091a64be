//! An operator that serves an aggregated API.

use std::time::Duration;

use e2e::{Cluster, PATIENCE, SampleBundle, eventually, kind};
use serde_json::json;

use crate::scenario::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![cluster, an_aggregated_api_answers_through_a_rotation_and_an_upgrade]
}

async fn an_aggregated_api_answers_through_a_rotation_and_an_upgrade(cluster: &Cluster) {
    let bundle = SampleBundle::new("api").with_aggregated_api();
    let operator = cluster.install(bundle.clone(), "api").await.unwrap();
    let (reports, services, name) =
        (cluster.all(bundle.reports()), cluster.all(kind::API_SERVICE), "v1.reports.api.example.com");
    eventually("the API to answer", PATIENCE, async || reports.get("summary").await).await;

    let mut answered = 0;
    let reads = async {
        loop {
            reports.get("summary").await.unwrap();
            answered += 1;
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    };
    let changes = async {
        operator.rotate().await.unwrap();
        cluster.install(bundle.clone().version("1.1.0"), "api").await.unwrap()
    };
    let upgraded = tokio::select! {
        upgraded = changes => upgraded,
        never = reads => never,
    };
    assert!(answered > 50, "{answered} reads");
    assert_eq!(
        certificates_in(&services.get(name).await.unwrap()["spec"]["caBundle"]),
        decode(&operator.secret().await.unwrap()["data"]["olmCAKey"])
    );

    services.delete(name).await.unwrap();
    until(&services, name, REPAIR_TIME, |_| true).await;
    upgraded.objects(kind::DEPLOYMENT).patch("api-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
    upgraded.shows("APIService v1.reports.api.example.com").await.unwrap();
    upgraded.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    assert!(services.find(name).await.unwrap().is_none());
}
