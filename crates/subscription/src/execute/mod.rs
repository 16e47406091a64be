//! Carries out an InstallPlan, or says what it would change while it awaits approval.

mod parts;
mod preview;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_plan::install::{self, Installation, Request};
use marline_plan::json::{self, Json};
use marline_plan::model::{Action, Key, Kind, Object, Question, View, Write};
use marline_plan::{group, held_back_by, status};
use serde_json::{Value, json};

use self::parts::Part;
use crate::install_plan::{
    COMPLETE, FAILED, INSTALLING, InstallPlan, Item, LOOKUP_FAILED, PREVIEWED, REQUIRES_APPROVAL,
};
use crate::{Preflight, Refusal, Supplies, Work};

/// What refuses an install may go away with no event that marline would see.
const RECHECK: SignedDuration = SignedDuration::from_secs(10);
const MAX_MESSAGE: usize = 4096;

/// Why a plan does not go on. None is final.
enum Obstacle {
    /// Something is on its way, and there is nothing to say yet.
    Loading,
    Waiting(String),
    Lookup(String),
    Refused(String),
}

struct Run<'a, 'v> {
    view: &'v View<'a>,
    plan: InstallPlan<'a>,
    subscriptions: Vec<&'a Object>,
    now: Timestamp,
}

pub fn plan(key: &Key, view: &View, supplies: &Supplies, refusal: Option<&Refusal>, now: Timestamp) -> Work {
    let mut work = Work::default();
    let Some(object) = view.get(key).filter(|plan| plan["status"]["phase"] != COMPLETE && !plan.is_deleting()) else {
        return work;
    };
    let subscriptions = view.within(Kind::SUBSCRIPTION, &key.namespace);
    let run = Run { view, plan: InstallPlan::of(object, &subscriptions), subscriptions, now };
    if !run.is_current() || !view.is_open(&key.namespace) || run.plan.has_steps() && !run.plan.is_approved() {
        return work;
    }

    let outcome = run.parts(supplies, &mut work.bundles).and_then(|parts| match run.plan.is_approved() {
        true => run.install(&parts, refusal, &mut work),
        false => Ok(run.preview(&parts)),
    });
    let mut changes = match outcome {
        Ok(changes) => changes,
        Err(Obstacle::Loading) => return work,
        Err(Obstacle::Waiting(message)) => run.held_up(INSTALLING, "InstallCheckFailed", &message),
        Err(Obstacle::Lookup(message)) => run.held_up(INSTALLING, LOOKUP_FAILED, &message),
        Err(Obstacle::Refused(message)) => run.held_up(FAILED, "InstallComponentFailed", &message),
    };
    if !run.plan.is_approved() {
        changes["phase"] = REQUIRES_APPROVAL.into();
    }
    work.reports.extend(run.report(&changes));
    work
}

impl<'a> Run<'a, '_> {
    fn namespace(&self) -> &'a str {
        self.plan.object.namespace()
    }

    fn subscription_of(&self, item: &Item) -> Option<&'a Object> {
        item.follower(&self.subscriptions)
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

    fn installation(&self, part: &Part) -> Result<Installation, Obstacle> {
        group::sole(self.namespace(), self.view).map_err(|fault| Obstacle::Waiting(fault.message))?;
        let replaced = self.replaced(part.item);
        let request = Request {
            namespace: self.namespace().into(),
            ignore_dependencies: true,
            // A channel's edges may lead to a lower version, but only from the CSV that they were followed from.
            allow_downgrade: replaced.is_some_and(|csv| csv["status"]["phase"] != "Replacing"),
            ..Request::default()
        };
        install::plan_listed(&part.bundle, &part.listed, &request, self.view, self.now).map_err(
            |reasons| match replaced.and_then(|csv| held_back_by(csv, self.view)) {
                Some(held) if reasons == [held.message.clone()] => Obstacle::Waiting(held.message),
                _ => Obstacle::Refused(format!("{} cannot be installed: {}", part.item.csv, reasons.join("; "))),
            },
        )
    }

    /// Adds the writes that are left, and returns the status for when they have all been made.
    fn install(&self, parts: &[Part], refusal: Option<&Refusal>, work: &mut Work) -> Result<Value, Obstacle> {
        // A tag can be pushed again. The approval was not for this, so the plan goes, and a new one is made.
        let shown = self.plan.object.condition(PREVIEWED)["message"].as_str();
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
        let installations: Result<Vec<_>, _> = parts.iter().map(|part| self.installation(part)).collect();
        let installations = installations.inspect_err(|obstacle| {
            if matches!(obstacle, Obstacle::Refused(_)) {
                work.plan.wake(self.now + RECHECK);
            }
        })?;

        let (mut steps, mut schema_changes, mut subscriptions) = (Vec::new(), Vec::new(), Vec::new());
        for (part, installation) in parts.iter().zip(installations) {
            steps.extend(self.steps(part, &installation, true));
            work.plan.writes.extend(installation.steps.into_iter().map(|step| step.write));
            schema_changes.extend(installation.schema_changes);
            subscriptions.extend(
                part.item
                    .generated_subscription(self.namespace())
                    .filter(|_| self.subscription_of(part.item).is_none()),
            );
        }
        let user = group::scoped_user(self.namespace(), self.view);
        work.plan.writes.iter_mut().for_each(|write| write.make_as(user.as_deref()));
        work.plan.writes.extend(subscriptions.into_iter().map(|mut subscription| {
            subscription.value["metadata"]["annotations"] = json!({ "olm.generated-by": self.plan.object.name() });
            Write::create(subscription)
        }));
        work.is_install = true;
        work.preflight =
            (!self.plan.items.iter().all(|item| self.is_begun(item))).then_some(Preflight { schema_changes });

        let account = account.map(|key| json!({ "kind": key.kind.name, "namespace": key.namespace, "name": key.name }));
        match refusal {
            Some(Refusal { message, is_forbidden: true }) => Err(Obstacle::Waiting(message.clone())),
            Some(Refusal { message, .. }) => Err(Obstacle::Refused(message.clone())),
            None => Ok(json!({
                "phase": COMPLETE, "message": null, "plan": steps,
                "conditions": [status::condition(self.plan.object, "Installed", true, "", "", self.now)],
                "attenuatedServiceAccountRef": account,
            })),
        }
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

    fn held_up(&self, phase: &str, reason: &str, message: &str) -> Value {
        let message = status::shorten(message, MAX_MESSAGE);
        let condition = status::condition(self.plan.object, "Installed", false, reason, &message, self.now);
        let previewed = Some(self.plan.object.condition(PREVIEWED).clone()).filter(|kept| !kept.is_null());
        let conditions: Value = [condition].into_iter().chain(previewed).collect();
        json!({ "phase": phase, "message": message, "conditions": conditions })
    }

    fn report(&self, changes: &Value) -> Option<Write> {
        let (object, old) = (self.plan.object, &self.plan.object["status"]);
        if old.includes(changes) {
            return None;
        }
        let mut status = old.clone();
        status.extend(changes);
        if self.plan.is_approved() && status["startTime"].is_null() {
            status["startTime"] = json::time(self.now);
        }
        json::drop_nulls(&mut status);
        let is_news = status["phase"] == FAILED && old["phase"] != FAILED;
        let event =
            is_news.then(|| status::event(object, true, "InstallComponentFailed", status["message"].text(), self.now));
        Some(Write { event, ..Write::to(object, Action::Status(status)) })
    }
}
