//! What is asked of the cluster before the first write, so that a refusal leaves nothing half applied.

use anyhow::{Result, anyhow};
use marline_controller::api::Api;
use marline_plan::install::{Installation, SchemaChange};
use marline_plan::model::Kind;
use marline_plan::names;
use serde_json::Value;

use crate::waiting::Progress;
use crate::{instances, output};

const OBJECTS_NAMED: usize = 10;

pub fn refusal(reasons: Vec<String>) -> anyhow::Error {
    anyhow!("the install was refused, and nothing was written:\n  {}", reasons.join("\n  "))
}

pub async fn before_any_write(api: &Api, installation: &Installation, progress: &Progress) -> Result<()> {
    let mut reasons = Vec::new();
    for change in &installation.schema_changes {
        progress.doing(&format!("checking the objects of {}", change.crd));
        reasons.extend(rejected_objects(api, change).await?);
    }

    let new_namespaces: Vec<_> = installation
        .steps
        .iter()
        .filter(|step| step.after.key.kind == Kind::NAMESPACE)
        .map(|step| step.after.name())
        .collect();
    for step in installation.steps.iter().filter(|step| !new_namespaces.contains(&step.after.namespace())) {
        progress.doing(&format!("checking {}", step.after.key));
        // Other answers come of the earlier steps not having been taken.
        if let Err(error) = api.rehearse(step.write.rehearse.first().unwrap_or(&step.write)).await
            && matches!(error.code(), Some(400 | 403 | 413 | 422))
        {
            reasons.push(format!("cannot {}: {error}", step.write));
        }
    }
    if reasons.is_empty() { Ok(()) } else { Err(refusal(reasons)) }
}

async fn rejected_objects(api: &Api, change: &SchemaChange) -> Result<Vec<String>> {
    let (mut count, mut named, mut losses) = (0, Vec::new(), Vec::new());
    let check = async |object: Value| {
        let dropped = change.dropped_field(&object).filter(|_| losses.len() < OBJECTS_NAMED);
        losses.extend(dropped.map(|field| format!("{field} of {}", instances::name(&object))));
        if let Some(fault) = change.new_faults(&object).first() {
            count += 1;
            named.extend((count <= OBJECTS_NAMED).then(|| format!("  {}: {fault}", instances::name(&object))));
        }
        Ok(())
    };
    instances::each(api, &change.list_path, check).await?;
    if !losses.is_empty() {
        let (version, crd) = (&change.version, &change.crd);
        output::tell(&format!(
            "warning: the new {version} schema of CRD {crd} drops {}; copy what you need of it first",
            names::listing(losses)
        ));
    }
    let heading = format!(
        "the new {} schema of CRD {} rejects {count} of its objects; correct or delete them first:",
        change.version, change.crd
    );
    Ok(if count == 0 { Vec::new() } else { [vec![heading], named].concat() })
}
