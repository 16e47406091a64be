//! Reports what the checks before the first write have found.

use anyhow::{Context, Result, anyhow};
use marline_controller::api::Api;
use marline_controller::preflight;
use marline_model::text;
use marline_plan::install::Installation;

use crate::output;
use crate::waiting::Progress;

pub fn refusal(reasons: Vec<String>) -> anyhow::Error {
    anyhow!(output::Failures { heading: "the install was refused, and nothing was written", lines: reasons })
}

pub async fn before_any_write(api: &Api, installation: &mut Installation, progress: &Progress) -> Result<()> {
    let mut reasons = Vec::new();
    for change in installation.schema_changes.drain(..) {
        progress.doing(&format!("checking the objects of {}", change.crd));
        let (version, crd, path) = (change.version.clone(), change.crd.clone(), change.list_path.clone());
        let impact = preflight::impact(api, change).await.with_context(|| format!("cannot list {path}"))?;
        if !impact.losses.is_empty() {
            output::tell(&format!(
                "warning: the new {version} schema of CRD {crd} drops {}; copy what you need of it first",
                text::listing(impact.losses)
            ));
        }
        reasons.extend(impact.rejections);
    }

    progress.doing("checking each write");
    let writes: Vec<_> = installation.steps.iter().map(|step| step.write.clone()).collect();
    let refused = preflight::refused(api, &writes).await;
    reasons.extend(refused.into_iter().map(|(index, error)| format!("cannot {}: {error}", writes[index])));
    if reasons.is_empty() { Ok(()) } else { Err(refusal(reasons)) }
}
