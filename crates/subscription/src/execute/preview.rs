//! What a plan that awaits approval would change.

use bundle_schema::Manifest;
use bundle_schema::api::ClusterServiceVersion;
use marline_model::text::printable;
use marline_plan::install::{Step, changes};
use marline_plan::model::{Kind, Object, Write};
use marline_plan::{names, status};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Obstacle, Part, Run};
use crate::install_plan::PREVIEWED;

const MAX_PREVIEW: usize = 64 << 10;

impl Run<'_, '_> {
    /// The steps, and in the message what an approver should weigh.
    pub(super) fn preview(&self, parts: &[Part]) -> Value {
        let (mut steps, mut lines) = (Vec::new(), Vec::new());
        for part in parts {
            let (item, new) = (part.item, &part.bundle.csv);
            let replaced = self.replaced(item);
            lines.push(match replaced {
                Some(old) => format!("Upgrades {} to {}.", old.name(), item.csv),
                None if item.subscription.is_some() => format!("Installs {}, as a dependency.", item.csv),
                None => format!("Installs {}.", item.csv),
            });
            let writes = match self.installation(part) {
                Ok(installation) => {
                    steps.extend(self.steps(part, &installation, false));
                    installation.steps
                }
                Err(obstacle) => {
                    if let Obstacle::Waiting(why) | Obstacle::Refused(why) = obstacle {
                        lines.push(format!("  When this plan was made, it could not have gone on: {why}"));
                    }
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
        let previewed = status::condition(self.plan.object, PREVIEWED, true, "BundlesRead", &digest(parts), self.now);
        json!({ "plan": steps, "message": status::shorten(&lines.join("\n"), MAX_PREVIEW), "conditions": [previewed] })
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
    let of_part = |part: &Part| {
        let manifests = part.bundle.manifests.iter().map(|manifest| names::digest(&manifest.value));
        manifests.chain([names::digest(&json!(part.bundle.csv))]).collect::<Value>()
    };
    names::digest(&parts.iter().map(of_part).collect())
}
