//! The plan for one namespace's Subscriptions: resolve them, keep the InstallPlans that this calls for, and report.

use k8s_openapi::jiff::SignedDuration;
use marline_model::json::Json;
use marline_model::typed::{InstallPlan, OperatorGroup, Subscription};
use marline_model::{Clock, Plan, Question, View, Write, names};
use marline_plan::group;
use marline_resolve::{Cause, Resolution};
use serde_json::json;

use crate::catalog_inputs::{Catalogs, LoadedCatalog};
use crate::parsed_plan::ParsedPlan;
use crate::resolve_request::ResolveRequest;
use crate::resolved::Resolved;
use crate::site::Site;
use crate::subscriber::Subscriber;
use crate::work::{PriorResults, Work};
use crate::{dependents, install_plans, installed, report};

const SERVER_VERSION_POLL: SignedDuration = SignedDuration::from_mins(10);

pub fn plan(namespace: &str, view: &View, catalogs: &Catalogs, prior_results: &PriorResults, clock: &Clock) -> Work {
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
    let resolution = match group {
        Err(problem) => Err(problem),
        Ok(group) => {
            let Some(request) = request(group, &subscribers, &loaded_catalogs, catalogs, view) else {
                return Work::default();
            };
            let Some(resolution) = prior_results.solved.as_ref().and_then(|solved| solved.answer_to(&request)) else {
                return Work { resolve_request: Some(request), ..Work::default() };
            };
            await_newer_server(resolution, view, clock);
            Ok(resolution.clone())
        }
    };
    let resolved =
        &Resolved { view, namespace, catalogs, loaded_catalogs, subscribers, plans, fails_forward, resolution };

    let tidying = install_plans::collect_old(resolved).into_iter().chain(resolved.subscribers.iter().filter_map(label));
    let status = |subscriber| report::write(resolved, subscriber, prior_results.refusal.as_ref(), clock.now());
    Work::from(Plan {
        status_writes: resolved.subscribers.iter().filter_map(status).collect(),
        ..install_plans::keep(resolved).into_iter().chain(tidying.map(Write::optional)).collect()
    })
}

/// `None` until the server has said its version.
fn request(
    group: &OperatorGroup,
    subscribers: &[Subscriber],
    loaded_catalogs: &[&LoadedCatalog],
    catalogs: &Catalogs,
    view: &View,
) -> Option<ResolveRequest> {
    let (namespace, server_version) = (group.namespace(), view.ask(Question::ServerVersion).text().into());
    view.known(&Question::ServerVersion)?;
    let installed = installed::within(namespace, subscribers, view);
    // A plan that looks at other namespaces' operators is made again with each change to one of them.
    let elsewhere = match installed::may_have_dependencies(&installed, subscribers) {
        true => installed::elsewhere(namespace, catalogs, view),
        false => Vec::new(),
    };
    Some(ResolveRequest {
        namespace: namespace.into(),
        loaded_catalogs: loaded_catalogs.iter().map(|it| catalogs.loaded_catalogs[&it.source.key].clone()).collect(),
        wants: subscribers.iter().map(|subscriber| subscriber.want(group.fails_forward())).collect(),
        installed,
        elsewhere,
        site: Site { group: group.key.clone(), targets: group::targets(group, view), server_version },
    })
}

/// No watch reports an upgrade of Kubernetes, so its version is polled while a Subscription waits for one.
fn await_newer_server(resolution: &Resolution, view: &View, clock: &Clock) {
    if resolution.failures.values().chain(resolution.withheld.values()).any(|why| why.cause == Cause::KubeVersion) {
        view.ask_afresh(Question::ServerVersion);
        clock.wake_at(clock.now() + SERVER_VERSION_POLL);
    }
}

/// The label that makes a Subscription a component of its Operator.
fn label(subscriber: &Subscriber) -> Option<Write> {
    let subscription = subscriber.subscription;
    let key = format!("{}{}", names::OPERATOR_PREFIX, names::operator(subscriber.package(), subscription.namespace()));
    let is_due = subscriber.listed().is_some() && subscription.label(&key).is_none();
    is_due
        .then(|| Write::merge(subscription, json!({ "metadata": { "labels": { key: "" } } })).about("metadata.labels"))
}
