//! What is wrong with any operator of a namespace or of the cluster, or with what they all rely on.

use marline_model::typed::CatalogSource;

use super::advice;
use super::diagnosis::{Case, catalog_state, cause};
use super::operator::Operator;
use crate::inspect::{Controller, Diagnosis, Health, Observed};

pub struct Survey<'a> {
    /// Each with the cause of its trouble, if it has one.
    pub operators: Vec<(Operator<'a>, Option<Diagnosis>)>,
    /// Of the controller, and of the catalogs that no Subscription names.
    shared: Vec<Diagnosis>,
}

impl<'a> Survey<'a> {
    pub fn of(observed: &'a Observed, controller: &Controller, namespace: &str) -> Self {
        let diagnose = |operator: Operator<'a>| {
            let cause = cause(&Case { operator: &operator, observed, controller, checks: &[] });
            (operator, cause)
        };
        let operators: Vec<_> = Operator::within(observed, namespace).into_iter().map(diagnose).collect();

        let catalogs = observed.objects::<CatalogSource>("");
        let is_down = |catalog: &&CatalogSource| catalog_state(catalog).0 == Health::Fault;
        let severity = if catalogs.iter().all(is_down) { Health::Fault } else { Health::Warning };
        let is_unnamed = |catalog: &&CatalogSource| {
            operators.iter().all(|(operator, _)| operator.catalog().as_ref() != Some(&catalog.key))
        };
        let describe = |catalog: &CatalogSource| {
            let [reason, message] =
                [catalog.reason(), catalog.message()].map(|text| if text.is_empty() { catalog.state() } else { text });
            let message = format!("{}: {message}", catalog.key);
            Diagnosis { severity, reason: reason.into(), message, fix: advice::for_catalog(&catalog.key) }
        };
        let down = catalogs.iter().copied().filter(is_down).filter(is_unnamed).map(describe);
        let shared = controller.trouble().into_iter().chain(down).collect();
        Self { operators, shared }
    }

    /// Those of the controller and the catalogs, and then each operator's fault.
    pub fn problems(&self) -> Vec<Diagnosis> {
        let named = |(operator, cause): &(Operator, Option<Diagnosis>)| {
            let cause = cause.clone().filter(|cause| cause.severity == Health::Fault)?;
            let message = format!("{}/{}: {}", operator.namespace(), operator.package(), cause.message);
            Some(Diagnosis { message, ..cause })
        };
        self.shared.iter().cloned().chain(self.operators.iter().filter_map(named)).collect()
    }
}
