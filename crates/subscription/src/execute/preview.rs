//! What a plan that awaits approval would change.

use std::collections::BTreeSet;

use bundle_schema::Manifest;
use bundle_schema::api::ClusterServiceVersion;
use marline_model::text::printable;
use marline_plan::install::{self, Losses, Step, changes};
use marline_plan::model::{Kind, Object, Write};
use marline_plan::{names, status};
use serde::Deserialize;
use serde_json::json;

use super::{Obstacle, Part, Progress, Run};
use crate::install_plan::{HELD, PREVIEWED};

const MAX_PREVIEW: usize = 64 << 10;

impl Run<'_, '_> {
    /// The steps, and in the message what an approver should weigh.
    pub(super) fn preview(&self, parts: &[Part]) -> Progress {
        let (mut steps, mut lines, mut findings) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            let (item, new) = (part.item, &part.bundle.csv);
            let replaced = self.replaced(item);
            lines.push(match replaced {
                Some(old) => format!("Upgrades {} to {}.", old.name(), item.csv),
                None if item.subscription.is_some() => format!("Installs {}, as a dependency.", item.csv),
                None => format!("Installs {}.", item.csv),
            });
            let writes = match self.installation(part, Losses::Any) {
                Ok(installation) => {
                    steps.extend(self.steps(part, &installation, false));
                    lines.extend(installation.findings.iter().map(|finding| format!("  {}", finding.with_reason())));
                    findings.extend(installation.findings);
                    installation.steps
                }
                Err(obstacle) => {
                    let causes = match obstacle {
                        Obstacle::Waiting(why) => vec![why],
                        Obstacle::Judged(_, judged) => {
                            findings.extend(judged.findings.iter().cloned());
                            judged.lines()
                        }
                        _ => Vec::new(),
                    };
                    lines.extend(
                        causes.iter().map(|why| format!("  When this plan was made, it could not have gone on: {why}")),
                    );
                    let csv = Object::at(Kind::CSV.key(self.namespace(), &item.csv), json!({}));
                    let objects = [csv].into_iter().chain(item.generated_subscription(self.namespace()));
                    steps.extend(objects.map(|object| item.step(&object, "Unknown")));
                    self.bundled_access(part)
                }
            };
            let old = replaced.and_then(|old| ClusterServiceVersion::deserialize(&old.value).ok());
            let sections = changes::sections(old.as_ref(), new, &writes);
            for (heading, entries) in sections.into_iter().filter(|(_, entries)| !entries.is_empty()) {
                lines.push(format!("  {heading}:"));
                lines.extend(entries.iter().map(|entry| format!("    {entry}")));
            }
        }
        let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
        let losses: BTreeSet<_> = findings.iter().flat_map(Losses::of).collect();
        let held = self.plan.object.annotation(HELD).map(String::from);
        let shown: Vec<_> = [digest(parts)].into_iter().chain(losses).chain(held).collect();
        let previewed = status::condition(self.plan.object, PREVIEWED, true, "BundlesRead", &shown.join(" "), self.now);
        let message = status::shorten(&lines.join("\n"), MAX_PREVIEW);
        Progress { changes: json!({ "plan": steps, "message": message, "conditions": [previewed] }), findings }
    }

    /// The bundle's own roles and bindings, as if all were new.
    fn bundled_access(&self, part: &Part) -> Vec<Step> {
        let step = |manifest: &Manifest| {
            let kind = Kind::bundled(manifest.kind()).filter(|kind| kind.is_access())?;
            let after = Object::at(kind.key(self.namespace(), manifest.name()), manifest.value.clone());
            Some(Step { write: Write::create(after.clone()), before: None, after })
        };
        part.bundle.manifests.iter().filter_map(step).collect()
    }
}

pub(super) fn digest(parts: &[Part]) -> String {
    names::digest(&parts.iter().map(|part| install::digests(&part.bundle)).collect())
}
