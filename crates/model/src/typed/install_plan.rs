//! InstallPlans.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use strum::EnumString;

use super::field::{Items, part};
use super::kinds::kind;
use super::meta::Condition;
use crate::ConditionType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumString)]
pub enum InstallPlanPhase {
    RequiresApproval,
    Installing,
    Complete,
    Failed,
}

kind! {
    InstallPlan = [INSTALL_PLAN] {
        is_approved: bool = spec.approved;
        approval: &str = spec.approval;
        /// Counts a namespace's InstallPlans. It is not `metadata.generation`.
        plan_generation: i64 = spec.generation;
        csv_names: Items<'_, &str> = spec.clusterServiceVersionNames;
        phase_text: &str = status.phase;
        message: &str = status.message;
        start_time: Option<Timestamp> = status.startTime;
        steps: Items<'_, &InstallPlanStep> = status.plan;
        bundle_lookups: Items<'_, &BundleLookup> = status.bundleLookups;
    }
}

impl InstallPlan {
    pub fn phase(&self) -> Option<InstallPlanPhase> {
        self.phase_text().parse().ok()
    }

    pub fn is_complete(&self) -> bool {
        self.phase() == Some(InstallPlanPhase::Complete)
    }

    pub fn has_failed(&self) -> bool {
        self.phase() == Some(InstallPlanPhase::Failed)
    }

    pub fn is_manual(&self) -> bool {
        self.approval() == "Manual"
    }

    /// The condition that says what keeps it from going on, if anything does.
    pub fn obstacle(&self) -> Option<&Condition> {
        Some(self.condition(ConditionType::Installed)).filter(|installed| installed.is_false())
    }
}

part! {
    InstallPlanStep {
        /// The CSV whose bundle has the object.
        resolving: &str = resolving;
        kind: &str = resource.kind;
        name: &str = resource.name;
        /// JSON text: the object, or from OLM a reference to the ConfigMap that holds it.
        manifest: &str = resource.manifest;
        source_name: &str = resource.sourceName;
        source_namespace: &str = resource.sourceNamespace;
    }
}

part! {
    BundleLookup {
        csv: &str = identifier;
        image: &str = path;
        replaces: &str = replaces;
        /// JSON text.
        properties: &str = properties;
        source_name: &str = catalogSourceRef.name;
        source_namespace: &str = catalogSourceRef.namespace;
    }
}
