//! What Subscriptions wait for.

use marline_model::ConditionType::{InstallPlanPending, Ready, UpgradeWithheld};
use marline_model::typed::{Condition, Subscription, Typed};
use marline_model::{Cache, ConditionType, Index, Kind, Reason};

use super::page::Page;

pub fn describe(cache: &Cache, page: &mut Page) {
    let mut gauge = |name, help, type_: ConditionType, holds: fn(&Condition) -> bool| {
        let mut family = page.gauge(name, help);
        for subscription in cache.scan(Kind::SUBSCRIPTION, Index::All) {
            let (subscription, condition) = (Subscription::of(&subscription), subscription.condition(type_));
            let labels = [
                ("name", subscription.name()),
                ("namespace", subscription.namespace()),
                ("package", subscription.package()),
                ("reason", condition.reason()),
            ];
            family.add(&labels, holds(condition).into());
        }
    };
    gauge("marline_subscription_ready", "Whether the condition Ready is True.", Ready, Condition::is_true);
    gauge(
        "marline_subscription_upgrade_withheld",
        "Whether the condition UpgradeWithheld is True.",
        UpgradeWithheld,
        Condition::is_true,
    );
    gauge(
        "marline_subscription_awaiting_approval",
        "Whether the Subscription's InstallPlan waits for approval.",
        InstallPlanPending,
        |pending| pending.has_reason(Reason::RequiresApproval),
    );
}
