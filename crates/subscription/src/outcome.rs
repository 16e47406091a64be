//! What `marline subscribe --wait` makes of a Subscription's status.

use marline_model::ConditionType::{InstallPlanFailed, InstallPlanPending, Ready, ResolutionFailed, UpgradeWithheld};
use marline_model::typed::{PackageManifest, Subscription};
use marline_model::{Reason, status};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The controller has not reported on this spec yet.
    Unreported,
    Waiting(String),
    /// It is not expected to clear by itself.
    Failed(String),
    /// The operator serves, or awaits approval.
    Done {
        message: String,
        /// Why it is not at the channel's latest version.
        note: Option<String>,
    },
}

impl Outcome {
    /// `offers` are the package's PackageManifests.
    pub fn of(subscription: &Subscription, offers: &[Value]) -> Self {
        let [ready, pending, unresolved, refused, withheld] =
            [Ready, InstallPlanPending, ResolutionFailed, InstallPlanFailed, UpgradeWithheld]
                .map(|type_| subscription.condition(type_));
        if !ready.exists() || status::is_of_another_generation(subscription, subscription.generation()) {
            Self::Unreported
        } else if pending.has_reason(Reason::RequiresApproval) {
            Self::Done { message: pending.message().into(), note: None }
        } else if unresolved.has_reason(Reason::ErrorPreventedResolution) {
            Self::Waiting(unresolved.message().into())
        } else if let Some(failure) = [unresolved, refused].into_iter().find(|condition| condition.is_true()) {
            Self::Failed(failure.message().into())
        } else if !ready.is_true() {
            Self::Waiting(ready.message().into())
        } else if withheld.is_true() && !withheld.has_reason(Reason::OutOfRange) && !is_on_channel(subscription, offers)
        {
            Self::Failed(withheld.message().into())
        } else {
            Self::Done { message: ready.message().into(), note: withheld.is_true().then(|| withheld.message().into()) }
        }
    }
}

/// Whether its channel has the installed CSV.
fn is_on_channel(subscription: &Subscription, offers: &[Value]) -> bool {
    let catalog = subscription.catalog();
    let offers = offers.iter().map(PackageManifest::of);
    offers
        .filter(|offer| offer.source() == catalog.name && offer.source_namespace() == catalog.namespace)
        .flat_map(PackageManifest::channels)
        .filter(|channel| subscription.channel().is_none_or(|name| name == channel.name()))
        .flat_map(|channel| channel.entries().map(|entry| entry.name()).chain([channel.current_csv()]))
        .any(|name| Some(name) == subscription.installed_csv())
}

#[cfg(test)]
mod tests {
    use marline_model::{Kind, Object};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_current_status_on_the_channel_is_a_success() {
        let channels =
            json!([{ "name": "old", "entries": [{ "name": "a.v1" }] }, { "name": "new", "currentCSV": "a.v9" }]);
        let offer =
            json!({ "status": { "catalogSource": "main", "catalogSourceNamespace": "ns", "channels": channels } });
        let done = |note: Option<&str>| Outcome::Done { message: "Ready".into(), note: note.map(String::from) };
        let cases = [
            ("old", json!(2), "", done(None)),
            ("old", json!(null), "", done(None)),
            ("old", json!(1), "", Outcome::Unreported),
            ("old", json!(2), "UpgradeWithheld ConstraintsNotSatisfiable", done(Some("UpgradeWithheld"))),
            ("new", json!(2), "UpgradeWithheld ConstraintsNotSatisfiable", Outcome::Failed("UpgradeWithheld".into())),
            ("new", json!(2), "UpgradeWithheld OutOfRange", done(Some("UpgradeWithheld"))),
            ("old", json!(2), "ResolutionFailed ConstraintsNotSatisfiable", Outcome::Failed("ResolutionFailed".into())),
            ("old", json!(2), "ResolutionFailed ErrorPreventedResolution", Outcome::Waiting("ResolutionFailed".into())),
        ];
        for (channel, observed, other, expected) in cases {
            let conditions = ["Ready InstallSucceeded", other].into_iter().filter_map(|text| text.split_once(' '));
            let conditions: Vec<_> = conditions
                .map(|(type_, reason)| json!({ "type": type_, "status": "True", "reason": reason, "message": type_ }))
                .collect();
            let body = json!({
                "metadata": { "generation": 2 }, "spec": { "source": "main", "channel": channel },
                "status": { "installedCSV": "a.v1", "observedGeneration": observed, "conditions": conditions },
            });
            let subscription = Object::at(Kind::SUBSCRIPTION.key("ns", "a"), body).into();
            assert_eq!(Outcome::of(&subscription, std::slice::from_ref(&offer)), expected, "{channel} {other}");
        }
    }
}
