//! The writes of an approved InstallPlan: those of `marline install` for each bundle, then the new Subscriptions.

use marline_model::json::Json;
use marline_model::typed::InstallPlanPhase;
use marline_model::{ConditionType, Kind, Object, Order, Phase, Plan, Question, Reason, Write, status};
use marline_plan::group;
use marline_plan::install::{self, Installation, Losses, Request};
use marline_plan::record::Source;
use serde_json::{Value, json};

use super::bundles::ListedBundle;
use super::execution::{Execution, Obstacle};
use super::report::Progress;
use crate::parsed_plan::GENERATED_BY;

/// The writes that are left, and the status for when they have all been made.
pub fn plan(execution: &Execution, bundles: &[ListedBundle]) -> Result<(Plan, Progress), Obstacle> {
    let Execution { view, plan, now, .. } = execution;
    let namespace = execution.namespace();
    let account = group::scoped_account(namespace, view).map(|name| Kind::SERVICE_ACCOUNT.key(namespace, name));
    if let Some(account) = account.as_ref().filter(|account| view.get(account).is_none()) {
        // OLM's words, which its users search for.
        return Err(Obstacle::Waiting(format!(
            "please make sure the service account exists: the OperatorGroup names {account}"
        )));
    }
    let approved = Losses::These(plan.previewed().map(String::from).collect());
    let (mut writes, mut listed, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for bundle in bundles {
        let installation = installation(execution, bundle, approved.clone())?;
        listed.extend(steps(execution, bundle, &installation, true));
        writes.extend(installation.steps.into_iter().map(|step| step.write));
        findings.extend(installation.recorded_findings);
    }
    let user = group::scoped_user(namespace, view);
    writes.iter_mut().for_each(|write| write.make_as(user.as_deref()));
    let unsubscribed = plan.items.iter().filter(|item| execution.subscription_of(item).is_none());
    writes.extend(unsubscribed.filter_map(|item| item.subscription.as_ref()).map(|subscription| {
        let mut subscription = Object::clone(subscription);
        subscription.value["metadata"]["annotations"] = json!({ GENERATED_BY: plan.name() });
        Write::create(subscription)
    }));

    let has_all_csvs = plan.items.iter().all(|item| execution.is_begun(item));
    let order = if has_all_csvs { Order::Sequence } else { Order::SequenceAfterDryRun };
    let changes = json!({
        "phase": InstallPlanPhase::Complete,
        "message": null,
        "plan": listed,
        "conditions": [status::condition(plan, ConditionType::Installed, true, "", "", *now)],
        "attenuatedServiceAccountRef": account.map(|key| json!({
            "kind": key.kind.name, "namespace": key.namespace, "name": key.name,
        })),
    });
    Ok((Plan { writes, order, ..Plan::default() }, Progress { changes, findings }))
}

pub fn installation(
    execution: &Execution,
    bundle: &ListedBundle,
    approved_losses: Losses,
) -> Result<Installation, Obstacle> {
    let ListedBundle { item, bundle, listed } = bundle;
    group::sole(execution.namespace(), execution.view).map_err(|problem| Obstacle::Waiting(problem.to_string()))?;
    let request = Request {
        namespace: execution.namespace().into(),
        ignore_dependencies: true,
        // A channel's edges may lead to a lower version, but only from the CSV that they were followed from.
        allow_downgrade: execution.replaced(item).is_some_and(|csv| !csv.is_in(Phase::Replacing)),
        approved_losses,
        source: Source {
            catalog: format!("{}/{}", item.catalog.namespace, item.catalog.name),
            bundle: item.image.clone(),
            install_plan: execution.plan.name().into(),
            approval: execution.plan.approval().into(),
            ..Source::default()
        },
        ..Request::default()
    };
    install::plan_listed(bundle, listed, &request, execution.view, execution.now).map_err(|refusal| {
        match &refusal.reasons[..] {
            [held] if held.reason == Reason::OperatorConditionNotUpgradeable => Obstacle::Waiting(held.to_string()),
            _ => Obstacle::Judged(item.csv.clone(), refusal),
        }
    })
}

/// The entries of `status.plan` for one bundle.
pub fn steps(execution: &Execution, bundle: &ListedBundle, installation: &Installation, is_done: bool) -> Vec<Value> {
    let step = |object: &Object| {
        let live = execution.view.known(&Question::Whole(object.key.clone()));
        let created = live.and_then(|live| live["metadata"]["creationTimestamp"].time());
        let status = if created.is_some_and(|at| at < execution.plan.created()) { "Present" } else { "Created" };
        bundle.item.step(object, if is_done { status } else { "Unknown" })
    };
    let objects = install::contents(&bundle.bundle, &bundle.listed, &installation.release);
    objects.iter().chain(bundle.item.subscription.as_deref()).map(step).collect()
}
