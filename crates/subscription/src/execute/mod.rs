//! Carries out an InstallPlan, or says what it would change while it awaits approval.

mod parts;
mod preview;
mod report;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_compat::Reason;
use marline_plan::install::{self, Installation, Losses, Request};
use marline_plan::json::Json;
use marline_plan::model::{Key, Kind, Object, Question, View, Write};
use marline_plan::record::Source;
use marline_plan::{group, held_back_by, status};
use serde_json::{Value, json};

use self::parts::Part;
use self::report::Progress;
use crate::install_plan::{
    COMPLETE, FAILED, GENERATED_BY, HELD, INSTALLING, InstallPlan, Item, LOOKUP_FAILED, REQUIRES_APPROVAL,
};
use crate::{CatalogInputs, Refusal, Work};

/// What refuses an install may go away with no event that marline would see. Each look may list a CRD's objects, so they
/// get rarer with time.
const FIRST_RECHECK: SignedDuration = SignedDuration::from_secs(2);
const LAST_RECHECK: SignedDuration = SignedDuration::from_secs(30);
const CHECK_FAILED: &str = "InstallCheckFailed";
const COMPONENT_FAILED: &str = "InstallComponentFailed";

/// Why a plan does not go on. None is final.
enum Obstacle {
    /// Something is on its way, and there is nothing to say yet.
    Loading,
    Waiting(String),
    Lookup(String),
    Refused(String),
    /// The installer will not write this CSV.
    Judged(String, install::Refusal),
}

struct Run<'a, 'v> {
    view: &'v View<'a>,
    plan: InstallPlan<'a>,
    subscriptions: Vec<&'a Object>,
    now: Timestamp,
}

pub fn plan(key: &Key, view: &View, catalog_inputs: &CatalogInputs, refusal: Option<&Refusal>, now: Timestamp) -> Work {
    let mut work = Work::default();
    let Some(object) = view.get(key).filter(|plan| plan["status"]["phase"] != COMPLETE && !plan.is_deleting()) else {
        return work;
    };
    let subscriptions = view.within(Kind::SUBSCRIPTION, &key.namespace);
    let run = Run { view, plan: InstallPlan::of(object, &subscriptions), subscriptions, now };
    if !run.is_current() || !view.is_open(&key.namespace) || run.plan.has_summary() && !run.plan.is_approved() {
        return work;
    }

    let outcome = run.parts(catalog_inputs, &mut work.bundles).and_then(|parts| match run.plan.is_approved() {
        true => run.install(&parts, refusal, &mut work),
        false => Ok(run.preview(&parts)),
    });
    let mut progress = match outcome {
        Ok(progress) => progress,
        Err(Obstacle::Loading) => return work,
        Err(Obstacle::Waiting(message)) => run.held_up(INSTALLING, CHECK_FAILED, &message),
        Err(Obstacle::Lookup(message)) => run.held_up(INSTALLING, LOOKUP_FAILED, &message),
        Err(Obstacle::Refused(message)) => run.held_up(FAILED, COMPONENT_FAILED, &message),
        Err(Obstacle::Judged(_, judged)) if judged.awaits_approval() => {
            work.plan.writes.push(run.take_approval_back());
            let Some(Refusal { message, .. }) = refusal else { return work };
            let message = format!("{}; {message}", judged.lines().join("; "));
            Progress { findings: judged.findings, ..run.held_up(INSTALLING, CHECK_FAILED, &message) }
        }
        Err(Obstacle::Judged(csv, judged)) => {
            work.plan.wake(run.next_check());
            let message = format!("{csv} cannot be installed: {}", judged.lines().join("; "));
            let may_pass = judged.findings.iter().all(|finding| finding.reason == Reason::ObjectsUnchecked);
            let (phase, reason) = if judged.reasons.is_empty() && may_pass {
                (INSTALLING, CHECK_FAILED)
            } else {
                (FAILED, COMPONENT_FAILED)
            };
            Progress { findings: judged.findings, ..run.held_up(phase, reason, &message) }
        }
    };
    if !run.plan.is_approved() {
        progress.changes["phase"] = REQUIRES_APPROVAL.into();
    }
    work.reports.extend(run.report(progress));
    work
}

impl<'a> Run<'a, '_> {
    fn namespace(&self) -> &'a str {
        self.plan.object.namespace()
    }

    fn subscription_of(&self, item: &Item) -> Option<&'a Object> {
        item.subscriber(&self.subscriptions)
    }

    /// A plan counts only once its Subscriptions name it. So one that was given up does nothing, and
    /// `spec.config` is known for a CSV from its first pod on. One that lists nothing yet has not been told its bundles.
    fn is_current(&self) -> bool {
        let refers = |subscription: &Object| subscription["status"]["installPlanRef"]["uid"] == self.plan.object.uid();
        let is_followed = |item: &Item| {
            item.subscription.is_some()
                || self.subscription_of(item).is_some_and(|own| own["status"]["currentCSV"] == item.csv)
        };
        !self.plan.items.is_empty()
            && self.subscriptions.iter().any(|subscription| refers(subscription))
            && self.plan.items.iter().all(is_followed)
            && !self.plan.is_outdated(&self.subscriptions, self.view)
    }

    fn is_begun(&self, item: &Item) -> bool {
        self.view.get(&Kind::CSV.key(self.namespace(), &item.csv)).is_some()
    }

    fn replaced(&self, item: &Item) -> Option<&'a Object> {
        self.view.get(&Kind::CSV.key(self.namespace(), &item.replaces))
    }

    fn installation(&self, part: &Part, approved_losses: Losses) -> Result<Installation, Obstacle> {
        group::sole(self.namespace(), self.view).map_err(|fault| Obstacle::Waiting(fault.message))?;
        let replaced = self.replaced(part.item);
        let request = Request {
            namespace: self.namespace().into(),
            ignore_dependencies: true,
            // A channel's edges may lead to a lower version, but only from the CSV that they were followed from.
            allow_downgrade: replaced.is_some_and(|csv| csv["status"]["phase"] != "Replacing"),
            approved_losses,
            source: Source {
                catalog: format!("{}/{}", part.item.catalog.namespace, part.item.catalog.name),
                bundle: part.item.image.clone(),
                install_plan: self.plan.object.name().into(),
                approval: self.plan.object["spec"]["approval"].text().into(),
                ..Source::default()
            },
            ..Request::default()
        };
        install::plan_listed(&part.bundle, &part.listed, &request, self.view, self.now).map_err(|judged| match replaced
            .and_then(|csv| held_back_by(csv, self.view))
        {
            Some(held) if judged.reasons == [held.message.clone()] => Obstacle::Waiting(held.message),
            _ => Obstacle::Judged(part.item.csv.clone(), judged),
        })
    }

    /// Adds the writes that are left, and returns the status for when they have all been made.
    fn install(&self, parts: &[Part], refusal: Option<&Refusal>, work: &mut Work) -> Result<Progress, Obstacle> {
        // A tag can be pushed again. The approval was not for this, so the plan goes, and a new one is made.
        let shown = self.plan.previewed().next();
        if !self.plan.items.iter().any(|item| self.is_begun(item))
            && shown.is_some_and(|shown| shown != preview::digest(parts))
        {
            work.plan.writes.extend(Write::delete(self.plan.object));
            return Err(Obstacle::Loading);
        }
        let account = group::scoped_account(self.namespace(), self.view)
            .map(|name| Kind::SERVICE_ACCOUNT.key(self.namespace(), name));
        if let Some(account) = account.as_ref().filter(|account| self.view.get(account).is_none()) {
            return Err(Obstacle::Waiting(format!(
                "please make sure the service account exists: the OperatorGroup names {account}"
            )));
        }
        let approved = Losses::These(self.plan.previewed().map(String::from).collect());
        let installations: Result<Vec<_>, _> =
            parts.iter().map(|part| self.installation(part, approved.clone())).collect();

        let (mut steps, mut findings, mut subscriptions) = (Vec::new(), Vec::new(), Vec::new());
        for (part, installation) in parts.iter().zip(installations?) {
            steps.extend(self.steps(part, &installation, true));
            work.plan.writes.extend(installation.steps.into_iter().map(|step| step.write));
            findings.extend(installation.recorded_findings);
            subscriptions.extend(
                part.item
                    .generated_subscription(self.namespace())
                    .filter(|_| self.subscription_of(part.item).is_none()),
            );
        }
        let user = group::scoped_user(self.namespace(), self.view);
        work.plan.writes.iter_mut().for_each(|write| write.make_as(user.as_deref()));
        work.plan.writes.extend(subscriptions.into_iter().map(|mut subscription| {
            subscription.value["metadata"]["annotations"] = json!({ GENERATED_BY: self.plan.object.name() });
            Write::create(subscription)
        }));
        work.is_install = true;
        work.needs_dry_run = !self.plan.items.iter().all(|item| self.is_begun(item));

        let account = account.map(|key| json!({ "kind": key.kind.name, "namespace": key.namespace, "name": key.name }));
        match refusal {
            Some(Refusal { message, is_forbidden: true }) => Err(Obstacle::Waiting(message.clone())),
            Some(Refusal { message, .. }) => Err(Obstacle::Refused(message.clone())),
            None => {
                let changes = json!({
                    "phase": COMPLETE, "message": null, "plan": steps,
                    "conditions": [status::condition(self.plan.object, "Installed", true, "", "", self.now)],
                    "attenuatedServiceAccountRef": account,
                });
                Ok(Progress { changes, findings })
            }
        }
    }

    /// An approval, an Automatic one too, covers only the losses that the plan's summary showed before it was given.
    fn take_approval_back(&self) -> Write {
        let held = json!({ HELD: format!("held-{}", self.plan.object.generation()) });
        Write::merge(self.plan.object, json!({ "metadata": { "annotations": held }, "spec": { "approved": false } }))
    }

    fn next_check(&self) -> Timestamp {
        let since = self.plan.object.condition("Installed")["lastTransitionTime"].time().unwrap_or(self.now);
        self.now + self.now.duration_since(since).clamp(FIRST_RECHECK, LAST_RECHECK)
    }

    fn steps(&self, part: &Part, installation: &Installation, is_done: bool) -> Vec<Value> {
        let objects = install::contents(&part.bundle, &part.listed, &installation.release);
        let step = |object: Object| {
            let live = self.view.known(&Question::Whole(object.key.clone()));
            let created = live.and_then(|live| live["metadata"]["creationTimestamp"].time());
            let status = if created.is_some_and(|at| at < self.plan.object.created()) { "Present" } else { "Created" };
            part.item.step(&object, if is_done { status } else { "Unknown" })
        };
        objects.into_iter().chain(part.item.generated_subscription(self.namespace())).map(step).collect()
    }
}
