//! The dry runs before an InstallPlan's first write, and what a plan costs.

use std::time::Duration;

use e2e::{Cluster, SampleCatalog, kind};
use serde_json::json;

use crate::subscribed::*;

pub async fn a_dry_run_with_no_verdict_holds_a_plan_up_and_a_clear_one_costs_few_writes(cluster: &Cluster) {
    let (held, clear) = (plain("held", "1.0.0"), plain("clear", "1.0.0"));
    publish(cluster, &SampleCatalog::new().inline(&held).inline(&clear).to_json()).await;
    create_tenant(cluster, "held").await;
    create_tenant(cluster, "clear").await;
    // The API server answers 500 for a webhook that it cannot call.
    let unanswered = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": "unanswered" },
        "webhooks": [{
            "name": "unanswered.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": { "service": { "namespace": "held", "name": "absent" } },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "held" } },
            "rules": [{
                "apiGroups": ["rbac.authorization.k8s.io"], "apiVersions": ["v1"], "resources": ["rolebindings"],
                "operations": ["CREATE"],
            }],
        }],
    });
    cluster.apply(&unanswered).await.unwrap();
    source_shows(cluster, "olm", "main", &["READY"]).await;
    cluster.quiet_for(Duration::from_millis(500)).await.unwrap();

    let mark = cluster.audit().mark();
    Subscription::create(cluster, "clear", "clear", json!({})).await.runs("1.0.0").await;
    let (writes, reads) = (mark.writes().unwrap(), mark.reads().unwrap());
    let count = |resource: &str| writes.iter().filter(|write| write.resource == resource).count();
    assert!(count("installplans") <= 3 && count("subscriptions") <= 6, "{writes:#?}");
    // Once for the install, once for the owner references, and once to see that nothing is left.
    assert!(reads.iter().filter(|read| read.resource == "customresourcedefinitions").count() <= 3, "{reads:#?}");

    let subscription = Subscription::create(cluster, "held", "held", json!({})).await;
    subscription.shows(&["InstallPlanFailed=True", "failed calling webhook"]).await;
    assert_eq!(cluster.all(kind::CRD).find(&held.crd_name()).await.unwrap(), None);
    cluster.all(kind::VALIDATING_WEBHOOKS).delete("unanswered").await.unwrap();
    subscription.runs("1.0.0").await;
}
