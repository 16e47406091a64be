//! What the controller's planners would write, on a snapshot.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use marline_client::{Api, Snapshot};
use marline_model::json::Json;
use marline_model::status::PhaseStatus;
use marline_model::typed::{Csv, Deployment, Typed};
use marline_model::{Action, Key, Kind, Object, Phase, Question, Write, drift, text};
use marline_plan::{Settings, Subject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Verdict;

/// A step is planned only once the one before it is seen. The users' ClusterRoles come after the Deployments.
const ROUNDS: usize = 4;

pub struct Preview {
    pub subject: Subject,
    /// One for each object.
    pub changes: Vec<Change>,
    /// For a CSV: whether it has Succeeded now, and what it would show first.
    phases: Option<(bool, Option<PhaseStatus>)>,
}

pub struct Change {
    key: Key,
    effect: Effect,
}

enum Effect {
    Adopted,
    /// With the field of the pod template that changes.
    Restarted(String),
    Rotated,
    Other(String),
}

pub async fn all(snapshot: &mut Snapshot<'_, Api>) -> Result<Vec<Preview>> {
    // The first write to each object only makes marline the manager of OLM's fields. The report is of what follows it.
    let unmerged: Vec<Object> = snapshot.cache.objects().filter(|object| object.managers.unmerged).cloned().collect();
    for mut object in unmerged {
        object.managers.unmerged = false;
        snapshot.cache.insert(object);
    }
    let subjects: BTreeSet<Subject> = snapshot.cache.objects().flat_map(Subject::raised_by).collect();
    let mut previews = Vec::new();
    for subject in subjects {
        previews.push(Preview::of(subject, snapshot).await?);
    }
    Ok(previews)
}

impl Preview {
    async fn of(subject: Subject, snapshot: &mut Snapshot<'_, Api>) -> Result<Self> {
        let csv = snapshot.cache.get(subject.key()).filter(|_| matches!(subject, Subject::Csv(_)));
        let is_healthy = csv.map(|csv| Csv::of(csv).is_in(Phase::Succeeded));
        let (mut changes, mut first_status) = (Vec::<Change>::new(), None);
        for _ in 0..if is_healthy.is_some() { ROUNDS } else { 1 } {
            let plan = snapshot.plan(|view| marline_plan::plan(&subject, view, &Settings::default(), Timestamp::now()));
            let (plan, known) = (plan.await?, changes.len());
            first_status.get_or_insert(plan.report.map(|report| report.phase_status));
            let described: BTreeSet<Key> = changes.iter().map(|change| change.key.clone()).collect();
            // A drain would hold a Deployment's write back, and begin with steps that leave no trace.
            let deployments = tried_deployments(snapshot)?;
            let is_new = deployments.iter().any(|write| !described.contains(&write.key));
            let writes = if is_new { deployments } else { plan.writes };
            for write in writes.iter().filter(|write| !described.contains(&write.key)) {
                let live = snapshot.cache.get(&write.key);
                changes.push(Change { key: write.key.clone(), effect: effect(write, live) });
                if let Some(result) = result(write, live) {
                    snapshot.cache.insert(result);
                }
            }
            if changes.len() == known {
                break;
            }
        }
        Ok(Self { subject, changes, phases: is_healthy.map(|is_healthy| (is_healthy, first_status.flatten())) })
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |Change { key, effect }: &Change| match effect {
            Effect::Adopted if key.kind == Kind::DEPLOYMENT => format!("adopt {key}, with no restart"),
            Effect::Adopted => format!("adopt {key}"),
            Effect::Restarted(field) => format!("update {key}, which restarts its pods ({field})"),
            Effect::Rotated => format!("rotate the certificate in {key}, with overlap"),
            Effect::Other(write) => write.clone(),
        };
        self.changes.iter().map(line).collect()
    }

    /// `None` for a subject that is no operator.
    pub fn verdict(&self) -> Option<Verdict> {
        let (is_healthy, status) = self.phases.as_ref()?;
        let failure = status.as_ref().filter(|status| matches!(status.phase, Phase::Failed | Phase::Pending));
        let effects = self.changes.iter().filter_map(|Change { key, effect }| match effect {
            Effect::Restarted(field) => Some(format!("restarts the pods of {} ({field})", key.name)),
            Effect::Rotated => Some(format!("gets a new certificate in {}", key.name)),
            Effect::Adopted | Effect::Other(_) => None,
        });
        let text = match (failure, text::listing(effects)) {
            (Some(status), _) => format!("would be {}: {}", status.phase, status.message),
            (None, _) if self.changes.is_empty() => "needs no change".into(),
            (None, effects) if effects.is_empty() => "is adopted, with no restart".into(),
            (None, effects) => effects,
        };
        let Key { namespace, name, .. } = self.subject.key().clone();
        Some(Verdict { namespace, name, text, is_worse: *is_healthy && failure.is_some() })
    }
}

/// The applies of which a plan has asked whether they would replace pods.
fn tried_deployments(snapshot: &mut Snapshot<'_, Api>) -> Result<Vec<Write>> {
    let mut writes = Vec::new();
    for (question, _) in snapshot.answers.extract_if(.., |question, _| matches!(question, Question::TemplateAfter(_))) {
        if let Question::TemplateAfter(tried) = question {
            let wanted = Object::at(tried.key.clone(), serde_json::from_str(&tried.body)?);
            writes.push(Write::apply(wanted, snapshot.cache.get(&tried.key)));
        }
    }
    Ok(writes)
}

fn effect(write: &Write, live: Option<&Object>) -> Effect {
    let kind = write.key.kind;
    let is_about_metadata = write.field.as_ref().is_some_and(|field| field.starts_with("metadata"));
    match (&write.action, live) {
        (Action::Apply(wanted), Some(live)) if kind == Kind::DEPLOYMENT => {
            template_change(wanted, live).map_or(Effect::Adopted, Effect::Restarted)
        }
        (Action::Apply(_) | Action::Patch(_), Some(_)) if is_about_metadata => Effect::Adopted,
        (Action::Merge(patch), _) if kind == Kind::SECRET && patch["data"].entries().any(|(_, it)| !it.is_null()) => {
            Effect::Rotated
        }
        (Action::Status(_), Some(_)) if kind == Kind::COPIED_CSV => Effect::Adopted,
        _ => Effect::Other(write.to_string()),
    }
}

/// The object after a write, near enough for the next plan. A Secret stays as it is, so that no rotation goes on.
fn result(write: &Write, live: Option<&Object>) -> Option<Object> {
    let mut object = live.cloned().unwrap_or_else(|| Object::at(write.key.clone(), json!({})));
    object.managers.unmerged = false;
    match &write.action {
        _ if write.key.kind.on_the_wire() == Kind::SECRET.name => return None,
        Action::Apply(body) | Action::Create(body) | Action::Merge(body) => json_patch::merge(&mut object.value, body),
        Action::Patch(operations) => {
            json_patch::patch(&mut object.value, &json_patch::Patch::deserialize(json!(operations)).ok()?).ok()?;
        }
        _ => return None,
    }
    Some(object)
}

/// Besides what marline would set, a variable that only OLM did set, such as a cluster-wide proxy, would go.
fn template_change(wanted: &Value, live: &Object) -> Option<String> {
    let wanted = Object::at(live.key.clone(), json!({ "spec": wanted["spec"] }));
    drift::difference(&wanted, live).filter(|field| field.starts_with("spec.template")).or_else(|| {
        let containers = |deployment| Deployment::of(deployment).template().containers();
        containers(live).zip(containers(&wanted)).find_map(|(live, wanted)| {
            let lost = live.env().find(|variable| wanted.env().all(|kept| kept.name() != variable.name()))?;
            Some(format!("if OLM set the variable {}", lost.name()))
        })
    })
}
