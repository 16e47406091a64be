//! What a task's planner is told of its earlier plans, and what it returns.

use marline_model::{Plan, Problem};

use crate::catalog_inputs::BundleId;
use crate::resolve_request::{ResolveRequest, Solved};

/// What came of the task's earlier plans in this reconcile.
#[derive(Default)]
pub struct PriorResults {
    /// The first required write of the last plan that could not be made.
    pub refusal: Option<Problem>,
    pub solved: Option<Solved>,
}

/// A plan, and what it needs that the API server does not have.
#[derive(Default)]
pub struct Work {
    pub plan: Plan,
    /// To be fetched, and kept for as long as plans ask for them.
    pub bundles: Vec<BundleId>,
    /// Like an open question: the plan is to be made again with its solution.
    pub resolve_request: Option<ResolveRequest>,
}

impl From<Plan> for Work {
    fn from(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }
}
