use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use marline_client::{Snapshot, olm};
use marline_model::json::Json;
use marline_model::status::Report;
use marline_model::typed::{Csv, Deployment, Typed};
use marline_model::{Action, Kind, Object, Phase, View, Write, drift};
use marline_plan::{Settings, Subject};
use serde_json::{Value, json};

use crate::cluster::{self, Connection};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Report and write nothing. The takeover itself is: stop OLM, start marline controller
    #[arg(long, required = true)]
    check: bool,
}

pub async fn run(_: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut snapshot = Snapshot::whole(&cluster.api).await.map_err(cluster::explain)?;
    // The first write to each object only makes marline the manager of OLM's fields. The report is of what follows it.
    let unmerged: Vec<Object> = snapshot.cache.objects().filter(|object| object.managers.unmerged).cloned().collect();
    for mut object in unmerged {
        object.managers.unmerged = false;
        snapshot.cache.insert(object);
    }

    let subjects: BTreeSet<Subject> = snapshot.cache.objects().flat_map(Subject::raised_by).collect();
    let (mut changes, mut failing) = (0, Vec::new());
    for subject in subjects {
        let (lines, report) = snapshot.plan(|view| preview(&subject, view)).await?;
        changes += lines.len();
        output::section(&subject.to_string(), &lines);
        let is_healthy = snapshot.cache.get(subject.key()).is_some_and(|csv| Csv::of(csv).is_in(Phase::Succeeded));
        let worse =
            report.filter(|report| is_healthy && matches!(report.phase_status.phase, Phase::Failed | Phase::Pending));
        failing.extend(worse.map(|report| {
            format!("{subject} would be {:?}: {}", report.phase_status.phase, report.phase_status.message)
        }));
    }

    let subscriptions = snapshot.cache.objects().filter(|object| object.key.kind == Kind::SUBSCRIPTION).count();
    if subscriptions > 0 {
        output::say(&format!(
            "{subscriptions} Subscriptions would go on following their catalogs, which marline reads itself; \
             marline search shows whether it can."
        ));
    }
    output::say(&format!("{changes} changes would be made. Nothing was written."));
    let running = olm::running(&cluster.api).await?;
    if !running.is_empty() {
        output::say(&olm::advice(&running));
    }
    if !failing.is_empty() {
        bail!(output::Failures { heading: "operators that are healthy now would not be", lines: failing });
    }
    Ok(())
}

fn preview(subject: &Subject, view: &View) -> (Vec<String>, Option<Report>) {
    let plan = marline_plan::plan(subject, view, &Settings::default(), Timestamp::now());
    (plan.writes.iter().map(|write| describe(write, view.get(&write.key))).collect(), plan.report)
}

fn describe(write: &Write, live: Option<&Object>) -> String {
    let key = &write.key;
    match (&write.action, live) {
        (Action::Apply(wanted), Some(live)) if key.kind == Kind::DEPLOYMENT => match template_change(wanted, live) {
            Some(field) => format!("update {key}, which restarts its pods ({field})"),
            None => format!("adopt {key}, with no restart"),
        },
        (Action::Apply(_) | Action::Patch(_), Some(_))
            if write.field.as_ref().is_some_and(|field| field.starts_with("metadata")) =>
        {
            format!("adopt {key}")
        }
        (Action::Merge(patch), _)
            if key.kind == Kind::SECRET && patch["data"].entries().any(|(_, value)| !value.is_null()) =>
        {
            format!("rotate the certificate in {key}, with overlap")
        }
        (Action::Status(_), Some(_)) if key.kind == Kind::COPIED_CSV => format!("adopt {key}"),
        _ => write.to_string(),
    }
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
