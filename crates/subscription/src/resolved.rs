//! A namespace's Subscriptions and InstallPlans, with what the resolver made of them. Nothing here decides anything.

use marline_model::typed::Csv;
use marline_model::{Kind, Problem, View};
use marline_plan::record;
use marline_resolve::Resolution;

use crate::catalog_inputs::{Catalogs, LoadedCatalog};
use crate::parsed_plan::{Item, ParsedPlan};
use crate::subscriber::Subscriber;

pub struct Resolved<'a> {
    pub view: &'a View<'a>,
    pub namespace: &'a str,
    pub catalogs: &'a Catalogs,
    /// Those that the namespace sees.
    pub loaded_catalogs: Vec<&'a LoadedCatalog>,
    /// Oldest first.
    pub subscribers: Vec<Subscriber<'a>>,
    /// Newest first.
    pub plans: Vec<ParsedPlan<'a>>,
    pub fails_forward: bool,
    /// An error says why nothing can be resolved here.
    pub resolution: Result<Resolution, Problem>,
}

impl<'a> Resolved<'a> {
    /// The InstallPlans that are not Complete, and that no later one has overtaken.
    pub fn open_plans(&self) -> impl Iterator<Item = &ParsedPlan<'a>> {
        self.plans.iter().filter(|plan| {
            let overtakes = |later: &ParsedPlan| {
                later.is_complete()
                    && later.plan_generation() > plan.plan_generation()
                    && plan.items.iter().any(|item| later.item(&item.package).is_some())
            };
            !plan.is_complete() && !plan.items.is_empty() && !self.plans.iter().any(overtakes)
        })
    }

    pub fn csv(&self, name: &str) -> Option<&'a Csv> {
        self.view.find(&Kind::CSV.key(self.namespace, name))
    }

    /// Whether this very upgrade was made before, and rolled back. Making it again unasked would undo the rollback.
    pub fn was_undone(&self, item: &Item) -> bool {
        let Some(older) = self.csv(&item.replaces) else { return false };
        let made_it =
            |plan: &ParsedPlan| plan.items.iter().any(|done| done.csv == item.csv && done.replaces == item.replaces);
        // The InstallPlan tells of a rollback that was over before the controller could record it.
        record::was_rolled_back(&item.csv, older, self.view)
            || self.plans.iter().any(|plan| plan.is_complete() && plan.created() >= older.created() && made_it(plan))
    }
}
