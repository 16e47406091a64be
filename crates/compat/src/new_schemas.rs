//! The schemas that a CRD's objects would be held to for the first time, and what their verdicts mean for an install.

use marline_model::typed::{CrdSpec, CrdVersion};
use marline_model::{Problem, Reason, SchemaChange, names};

use crate::fields::without_prose;
use crate::impact::{Affected, Impact};
use crate::judge::{Change, Conversion};

pub struct NewSchema {
    pub change: SchemaChange,
    rejections: Weight,
    losses: Weight,
}

#[derive(Clone, Copy, PartialEq)]
enum Weight {
    /// No request would be held to the schema that is not already.
    None,
    /// It matters only to a client that moves to this version, or it depends on the new release's conversion webhook.
    Possible,
    Certain,
}

impl Change<'_> {
    pub(crate) fn new_schemas(&self, spec: &CrdSpec) -> Vec<NewSchema> {
        let live = self.live.spec();
        let stored = live.version(live.storage_version());
        // With no conversion webhook, every version shows the stored objects as they are.
        let as_stored = stored
            .into_iter()
            .chain(live.versions())
            .find(|version| version.is_served())
            .filter(|_| self.conversion != Conversion::Webhook);
        let mut pairs = Vec::new();
        for new in spec.versions() {
            let served_now = live.version(new.name()).filter(|old| old.is_served());
            pairs.extend(served_now.map(|old| (old, new)));
            let is_new_storage = new.is_storage() && (new.name() != live.storage_version() || served_now.is_none());
            if is_new_storage || served_now.is_none() && new.is_served() {
                pairs.extend(as_stored.map(|old| (old, new)));
            }
        }
        pairs.into_iter().filter_map(|(listed, new)| self.new_schema(spec, listed, new)).collect()
    }

    /// For the objects as the version `listed` shows them now. `None` if the schema treats them as before.
    fn new_schema(&self, spec: &CrdSpec, listed: &CrdVersion, new: &CrdVersion) -> Option<NewSchema> {
        let live = self.live.spec();
        // A CRD that was made before apiextensions.k8s.io/v1 may prune nothing, whatever its schemas say.
        let starts_pruning = live.preserves_unknown_fields() && !spec.preserves_unknown_fields();
        let [old_schema, new_schema] = [listed, new].map(|version| without_prose(version.schema()));
        if old_schema == new_schema && !starts_pruning {
            return None;
        }
        let is_used = if listed.name() == new.name() {
            // What this version shows of the stored objects is for the new webhook to say.
            let storage = live.storage_version();
            self.conversion != Conversion::Webhook || new.name() == storage || !live.serves(storage)
        } else {
            let owned = &self.release.crd_versions;
            let stays = |name: &str| spec.serves(name) && (owned.is_empty() || owned.iter().any(|own| own == name));
            !live.versions().any(|version| version.is_served() && stays(version.name()))
        };
        let weight = |is_certain| if is_certain { Weight::Certain } else { Weight::Possible };
        let validates = new.is_served() && (listed.name() == new.name() || !live.serves(new.name()));
        Some(NewSchema {
            change: SchemaChange {
                group: self.live.group().into(),
                plural: self.live.plural().into(),
                listed_version: listed.name().into(),
                version: new.name().into(),
                old: old_schema.to_string(),
                new: new_schema.to_string(),
            },
            rejections: if validates { weight(is_used) } else { Weight::None },
            losses: weight(is_used || new.is_storage()),
        })
    }

    pub(crate) fn harm(&self, schema: &NewSchema, impact: Impact) -> Vec<Problem> {
        let (NewSchema { rejections, losses, .. }, version) = (schema, &schema.change.version);
        let about = |affected: Affected, reason, harm: &str, fix: &str| {
            let cause = format!("has a new {version} schema {harm} {}", affected.how_many()?);
            Some(Problem { examples: affected.examples, ..self.finding(reason, cause, fix) })
        };
        let before_use = &format!("check them before you write them as {version}");
        let unlisted = impact.error.map(|why| {
            let cause = format!("has a new {version} schema, which its objects could not be checked against: {why}");
            let finding = self.finding(Reason::ObjectsUnchecked, cause, "put that right first");
            match losses {
                _ if impact.is_forbidden => finding,
                Weight::Certain => self.overrulable(finding),
                _ => Problem { reason: Reason::RulesUnchecked, fix: before_use.clone(), ..finding },
            }
        });
        let rejected = match rejections {
            Weight::Certain => {
                // Until the upgrade, a field that only the new schema has is pruned from a correction.
                let fix = "delete them first, or correct them if the installed schema allows that";
                about(impact.rejected, Reason::ObjectsRejected, "that rejects", fix).map(|it| self.overrulable(it))
            }
            Weight::Possible => about(impact.rejected, Reason::NewVersionRejectsObjects, "that may reject", before_use),
            Weight::None => None,
        };
        let pruned = match losses {
            Weight::Certain => {
                let fix = "copy what you need of them first";
                about(impact.pruned, Reason::FieldsDropped, "that drops values from", fix)
                    .map(|finding| Problem { fields: impact.fields, ..finding })
            }
            _ => about(impact.pruned, Reason::NewVersionRejectsObjects, "that may drop values from", before_use),
        };
        let doubts = [
            (
                impact.rejected_in_status,
                Reason::StatusRejected,
                "that rejects the status of",
                "the operator has to correct that",
            ),
            (impact.unchecked, Reason::RulesUnchecked, "that could not all be tried on", "check that they keep to it"),
        ];
        let doubts = doubts.into_iter().filter(|_| *rejections == Weight::Certain);
        let doubts = doubts.filter_map(|(affected, reason, harm, fix)| about(affected, reason, harm, fix));
        unlisted.into_iter().chain(rejected).chain(pruned).chain(doubts).collect()
    }

    fn overrulable(&self, refusal: Problem) -> Problem {
        if self.is_forced {
            return Problem { reason: Reason::Overruled, fix: "that check was overruled".into(), ..refusal };
        }
        let fix = format!(
            "{}; to overrule this check, pass --force to marline install or approve, or annotate the Subscription with \
             {}={}",
            refusal.fix,
            names::FORCE,
            self.csv
        );
        Problem { fix, ..refusal }
    }
}
