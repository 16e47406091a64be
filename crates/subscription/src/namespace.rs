//! The plan for one namespace's Subscriptions: resolve them, keep the InstallPlans that this calls for, and report.

use k8s_openapi::jiff::Timestamp;
use marline_model::typed::{InstallPlan, Subscription};
use marline_model::{Plan, View, Write, names};
use marline_plan::group;
use serde_json::json;

use crate::catalog_inputs::Catalogs;
use crate::parsed_plan::ParsedPlan;
use crate::resolve_request::ResolveRequest;
use crate::resolved::Resolved;
use crate::subscriber::{self, Subscriber};
use crate::work::{PriorResults, Work};
use crate::{dependents, install_plans, report};

pub fn plan(namespace: &str, view: &View, catalogs: &Catalogs, prior_results: &PriorResults, now: Timestamp) -> Work {
    let mut subscriptions = view.list::<Subscription>(namespace);
    subscriptions.retain(|subscription| !subscription.is_deleting());
    if subscriptions.is_empty() || !view.is_open(namespace) {
        return Work::default();
    }
    let loaded_catalogs = catalogs.watched_from(namespace, view);
    if !catalogs.is_listed {
        return Work::default();
    }
    subscriptions.sort_by_key(|subscription| subscription.created());
    let plans = view.list::<InstallPlan>(namespace).into_iter().filter(|plan| !plan.is_deleting());
    let mut plans: Vec<_> = plans.map(|plan| ParsedPlan::of(plan, &subscriptions)).collect();
    plans.sort_by_key(|plan| std::cmp::Reverse((plan.plan_generation(), plan.created())));
    let mut subscribers: Vec<_> =
        subscriptions.iter().map(|subscription| Subscriber::of(subscription, &loaded_catalogs, view)).collect();
    dependents::share_approval(&mut subscribers);

    let group = group::sole(namespace, view);
    let fails_forward = group.as_ref().is_ok_and(|group| group.fails_forward());
    let request = ResolveRequest {
        namespace: namespace.into(),
        loaded_catalogs: loaded_catalogs
            .iter()
            .map(|loaded| catalogs.loaded_catalogs[&loaded.source.key].clone())
            .collect(),
        wants: subscribers.iter().map(|subscriber| subscriber.want(fails_forward)).collect(),
        installed: subscriber::installed(namespace, &subscribers, view),
    };
    let resolution = match (group, prior_results.solved.as_ref().and_then(|solved| solved.answer_to(&request))) {
        (Err(problem), _) => Err(problem),
        (Ok(_), Some(resolution)) => Ok(resolution.clone()),
        (Ok(_), None) => return Work { resolve_request: Some(request), ..Work::default() },
    };
    let resolved =
        &Resolved { view, namespace, catalogs, loaded_catalogs, subscribers, plans, fails_forward, resolution };

    let tidying = install_plans::collect_old(resolved).into_iter().chain(resolved.subscribers.iter().filter_map(label));
    let status = |subscriber| report::write(resolved, subscriber, prior_results.refusal.as_ref(), now);
    Work::from(Plan {
        status_writes: resolved.subscribers.iter().filter_map(status).collect(),
        ..install_plans::keep(resolved).into_iter().chain(tidying.map(Write::optional)).collect()
    })
}

/// The label that makes a Subscription a component of its Operator.
fn label(subscriber: &Subscriber) -> Option<Write> {
    let subscription = subscriber.subscription;
    let key = format!("{}{}", names::OPERATOR_PREFIX, names::operator(subscriber.package(), subscription.namespace()));
    let is_due = subscriber.listed().is_some() && subscription.label(&key).is_none();
    is_due
        .then(|| Write::merge(subscription, json!({ "metadata": { "labels": { key: "" } } })).about("metadata.labels"))
}
