//! Whether a CSV may run, and if not, why.

use bundle_schema::Finding;
use bundle_schema::api::{ClusterServiceVersion, RequirementStatus, SubscriptionConfig};
use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde_json::{Value, json};

use super::lineage::{self, Lineage};
use super::{ownership, requirements};
use crate::group::{Membership, provided};
use crate::json::Json;
use crate::model::{Kind, Object, View};
use crate::render::Release;
use crate::status::{Phase, PhaseStatus, Reason};
use crate::{names, record, validate};

#[derive(Default)]
pub struct Preconditions {
    pub membership: Option<Membership>,
    /// There when the CSV is valid and has a group, so that its objects can be worked out.
    pub release: Option<Release>,
    /// The `spec.config` that holds for it, without marline's own proxy variables.
    pub config: Value,
    pub requirements: Vec<RequirementStatus>,
    pub block: Option<PhaseStatus>,
    /// What blocks it may go away with no event that marline would see.
    pub needs_polling: bool,
}

impl Preconditions {
    pub fn of<'a>(csv: &'a Object, lineage: &Lineage<'a>, view: &View<'a>) -> Self {
        let (membership, group_fault) = match Membership::of(csv, view) {
            Ok(membership) => (Some(membership), None),
            Err(fault) => (Membership::last(csv, view), Some(fault)),
        };
        let config = subscription_config(csv, lineage, view);
        let (typed, membership) = match (read(csv, view), membership) {
            (Ok(typed), Some(membership)) => (typed, membership),
            (typed, membership) => {
                return Self { membership, config, block: typed.err().or(group_fault), ..Self::default() };
            }
        };

        let owner = lineage.owner(csv);
        let release = Release { csv: typed, owner, membership: membership.clone(), config: with_proxy(&config, view) };
        let requirements = requirements::check(&release, view);
        let has_started = lineage::has_started(csv, view);
        let stranger = ownership::first_stranger(&release, lineage, has_started, view);
        let unmet = (!requirements.unmet.is_empty()).then(|| {
            let phase = if has_started { Phase::Failed } else { Phase::Pending };
            PhaseStatus::new(phase, Reason::RequirementsNotMet, requirements.unmet.join("; "))
        });
        let block = group_fault
            .or_else(|| provided::conflict(csv, &membership, view))
            .or_else(|| stranger.as_ref().map(|stranger| stranger.phase_status.clone()))
            .or_else(|| lineage.before(csv).iter().filter(|_| !has_started).find_map(|older| held_back_by(older, view)))
            .or(unmet);
        Self {
            membership: Some(membership),
            release: Some(release),
            config,
            requirements: requirements.entries,
            block,
            needs_polling: requirements.needs_polling || stranger.is_some_and(|stranger| !stranger.is_watched),
        }
    }
}

pub fn read(csv: &Object, view: &View) -> Result<ClusterServiceVersion, PhaseStatus> {
    let unreadable =
        |why: String| PhaseStatus::failed(Reason::InvalidInstallStrategy, format!("the spec cannot be read: {why}"));
    if let Some(why) = csv.annotation(names::UNREADABLE) {
        return Err(unreadable(format!("{why}; simplify it")));
    }
    let without_status = csv.entries().filter(|(field, _)| *field != "status");
    let typed = ClusterServiceVersion::deserialize(MapDeserializer::<_, serde_json::Error>::new(without_status));
    let typed = typed.map_err(|error| unreadable(format!("{error}; correct it")))?;
    view.fault(csv, || first_errors(&typed)).map_or(Ok(typed), Err)
}

/// The same checks as `marline validate`.
fn first_errors(csv: &ClusterServiceVersion) -> Option<PhaseStatus> {
    let errors: Vec<Finding> = validate::csv(csv).into_iter().filter(Finding::is_error).collect();
    let reason = match errors.first()?.field.as_str() {
        field if field.starts_with("spec.webhookdefinitions") => Reason::InvalidWebhookDescription,
        field if field.starts_with("spec.installModes") => Reason::InvalidInstallModes,
        _ => Reason::InvalidInstallStrategy,
    };
    let messages: Vec<_> = errors.iter().take(3).map(|error| format!("{}: {}", error.field, error.advice())).collect();
    Some(PhaseStatus::failed(reason, messages.join("; ")))
}

/// The Subscription's. While there is none, or its config cannot be read, the last one recorded holds, so that pods stay
/// as they are.
fn subscription_config(csv: &Object, lineage: &Lineage, view: &View) -> Value {
    let follows = |subscription: &&Object| lineage.members.iter().any(|member| subscription.follows(member));
    let subscription = view.within(Kind::SUBSCRIPTION, csv.namespace()).into_iter().find(follows);
    let none = json!({});
    let stated = subscription.map(|found| found["spec"].get("config").unwrap_or(&none));
    let recorded = [csv].into_iter().chain(lineage.members.iter().rev().copied()).map(|csv| record::config(csv, view));
    let is_readable = |config: &&Value| SubscriptionConfig::deserialize(*config).is_ok();
    stated.into_iter().chain(recorded).find(is_readable).unwrap_or(&none).clone()
}

fn with_proxy(config: &Value, view: &View) -> SubscriptionConfig {
    let mut config = SubscriptionConfig::deserialize(config).unwrap_or_default();
    let is_proxy = |name: &str| names::PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name));
    if !config.env.iter().any(|variable| is_proxy(json!(variable)["name"].text())) {
        config.env.extend(view.proxy_variables().iter().filter_map(|variable| Deserialize::deserialize(variable).ok()));
    }
    config
}

/// An admin's override wins over what the operator says.
pub fn held_back_by(older: &Object, view: &View) -> Option<PhaseStatus> {
    let condition = view.get(&Kind::OPERATOR_CONDITION.key(older.namespace(), older.name()))?;
    let entries = [&condition["spec"]["overrides"], &condition["spec"]["conditions"]];
    let entry = entries.map(|list| list.find("type", "Upgradeable")).into_iter().find(|entry| !entry.is_null())?;
    let is_overridden = !entries[0].find("type", "Upgradeable").is_null();
    let holds_back = entry["status"] == "False" || is_overridden && entry["status"] != "True";
    holds_back.then(|| {
        let message = format!(
            "{} is not upgradeable: {}; wait, or set Upgradeable to True in spec.overrides of {}",
            older.name(),
            entry["message"].text(),
            condition.key,
        );
        PhaseStatus::new(Phase::Pending, Reason::OperatorConditionNotUpgradeable, message)
    })
}
