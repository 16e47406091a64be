//! What an InstallPlan says, whether marline or OLM made it.

use marline_model::text;
use marline_plan::json::Json;
use marline_plan::model::{Key, Kind, Object, View};
use marline_plan::names;
use serde_json::{Value, json};

pub const REQUIRES_APPROVAL: &str = "RequiresApproval";
pub const INSTALLING: &str = "Installing";
pub const COMPLETE: &str = "Complete";
pub const FAILED: &str = "Failed";

/// The reason of the condition `Installed` while a bundle cannot be fetched.
pub(crate) const LOOKUP_FAILED: &str = "BundleLookupFailed";

/// On a plan, by package: the digest of what its Subscription asked for when the plan was made.
pub(crate) const TERMS: &str = "marline/terms";
/// A plan's condition, whose message says what its summary describes, and so what an approval is for. Its first word is
/// the digest of the bundles. The others are the fields that would be dropped, and the last [`HELD`] that was seen.
pub(crate) const PREVIEWED: &str = "Previewed";
/// On a plan whose approval marline took back, since it did not cover a loss: a word that is new each time.
pub(crate) const HELD: &str = "marline/held";
/// On the Subscription that a plan made for a dependency.
pub(crate) const GENERATED_BY: &str = "olm.generated-by";

pub struct InstallPlan<'a> {
    pub object: &'a Object,
    /// From the status, which an approver cannot write. Dependencies come first.
    pub items: Vec<Item>,
}

/// One bundle of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub csv: String,
    pub package: String,
    pub catalog: Key,
    /// Empty for a bundle that the catalog holds itself.
    pub image: String,
    pub replaces: String,
    /// The Subscription that the plan makes for a new dependency.
    pub subscription: Option<Value>,
}

impl<'a> InstallPlan<'a> {
    /// `subscriptions` name the packages where one of OLM's plans does not.
    pub fn of(object: &'a Object, subscriptions: &[&Object]) -> Self {
        let steps = object["status"]["plan"].items();
        let of_kind = |kind: Kind| steps.iter().filter(move |step| step["resource"]["kind"] == kind.name);
        let generated: Vec<Value> =
            of_kind(Kind::SUBSCRIPTION).map(|step| parsed(&step["resource"]["manifest"])).collect();
        let item = |csv: &str, catalog: Key, lookup: &Value| {
            let subscription = generated.iter().find(|generated| generated["spec"]["startingCSV"] == csv).cloned();
            let stated =
                parsed(&lookup["properties"])["properties"].find("type", "olm.package")["value"]["packageName"].clone();
            let subscriber = subscriptions.iter().find(|subscriber| subscriber["status"]["currentCSV"] == csv);
            let subscribed = subscription.as_ref().or(subscriber.map(|subscriber| &subscriber.value));
            let package = stated.as_str().or(subscribed.and_then(|subscribed| subscribed["spec"]["name"].as_str()));
            let package = package.or(csv.split('.').next()).unwrap_or_default().to_owned();
            let [image, replaces] = ["path", "replaces"].map(|field| lookup[field].text().to_owned());
            Item { csv: csv.into(), package, catalog, image, replaces, subscription }
        };

        let mut items = Vec::new();
        for lookup in object["status"]["bundleLookups"].items() {
            let [namespace, name] = ["namespace", "name"].map(|field| lookup["catalogSourceRef"][field].text());
            items.push(item(lookup["identifier"].text(), Kind::CATALOG_SOURCE.key(namespace, name), lookup));
        }
        for resource in of_kind(Kind::CSV).map(|step| &step["resource"]) {
            let [csv, namespace, name] = ["name", "sourceNamespace", "sourceName"].map(|field| resource[field].text());
            if items.iter().all(|item| item.csv != csv) {
                items.push(item(csv, Kind::CATALOG_SOURCE.key(namespace, name), &Value::Null));
            }
        }
        Self { object, items }
    }

    pub fn phase(&self) -> &'a str {
        self.object["status"]["phase"].text()
    }

    pub fn is_approved(&self) -> bool {
        self.object["spec"]["approved"] == true
    }

    pub fn generation(&self) -> i64 {
        self.object["spec"]["generation"].number()
    }

    /// Whether its bundles have been read, so that it lists their objects.
    pub fn has_steps(&self) -> bool {
        self.object["status"]["plan"].items().iter().any(|step| step["resource"]["kind"] == Kind::CSV.name)
    }

    /// The words of the condition [`PREVIEWED`].
    pub(crate) fn previewed(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.object.condition(PREVIEWED)["message"].text().split_whitespace()
    }

    /// Whether its status tells an approver all that an approval would be for.
    pub fn has_summary(&self) -> bool {
        self.has_steps() && self.object.annotation(HELD).is_none_or(|held| self.previewed().any(|word| word == held))
    }

    /// The reason and message of what keeps it from going on.
    pub fn obstacle(&self) -> Option<(&'a str, &'a str)> {
        let installed = self.object.condition("Installed");
        (installed["status"] == "False").then(|| (installed["reason"].text(), installed["message"].text()))
    }

    pub fn item(&self, package: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.package == package)
    }

    pub fn involves(&self, subscription: &Object) -> bool {
        self.object.owner_references().iter().any(|owner| owner["uid"] == subscription.uid())
            || self.item(subscription["spec"]["name"].text()).is_some()
    }

    /// Whether a Subscription has gone or, before its CSV was written, has come or asks for something else.
    pub(crate) fn is_outdated(&self, subscriptions: &[&Object], view: &View) -> bool {
        let recorded = self.object.json_annotation(TERMS);
        self.items.iter().any(|item| match item.subscriber(subscriptions) {
            None => item.subscription.is_none(),
            Some(_) if view.get(&Kind::CSV.key(self.object.namespace(), &item.csv)).is_some() => false,
            // OLM made the plan, and knew no range.
            Some(subscriber) if recorded.is_null() => subscriber.annotation(names::VERSION_RANGE).is_some(),
            Some(subscriber) => recorded[&item.package] != terms(subscriber),
        })
    }

    /// `a.v2 and b.v1`.
    pub fn listing(&self) -> String {
        text::listing(self.items.iter().map(|item| &item.csv))
    }
}

impl Item {
    /// Of several Subscriptions to one package, the oldest counts.
    pub(crate) fn subscriber<'s>(&self, subscriptions: &[&'s Object]) -> Option<&'s Object> {
        let own = subscriptions.iter().filter(|other| other["spec"]["name"] == self.package && !other.is_deleting());
        own.min_by_key(|other| (other.created(), other.name())).copied()
    }

    /// An entry of `status.plan`. Only what marline reads back has its manifest there, so that any bundle fits.
    pub(crate) fn step(&self, object: &Object, status: &str) -> Value {
        let kind = object.key.kind;
        let mut resource = json!({
            "group": kind.group(), "version": kind.version(), "kind": kind.name, "name": object.name(),
            "sourceName": self.catalog.name, "sourceNamespace": self.catalog.namespace,
        });
        if kind.is_access() || kind == Kind::SUBSCRIPTION {
            resource["manifest"] = object.value.to_string().into();
        } else if kind == Kind::SECRET {
            resource["kind"] = "BundleSecret".into();
        }
        json!({ "resolving": self.csv, "resource": resource, "status": status })
    }

    pub(crate) fn generated_subscription(&self, namespace: &str) -> Option<Object> {
        let body = self.subscription.as_ref()?;
        let key = Kind::SUBSCRIPTION.key(namespace, body["metadata"]["name"].text());
        Some(Object::at(key, json!({ "spec": body["spec"] })))
    }
}

pub(crate) fn terms(subscription: &Object) -> String {
    let spec = &subscription["spec"];
    let asked = ["source", "sourceNamespace", "channel", "startingCSV"].map(|field| spec[field].text());
    let is_manual = spec["installPlanApproval"] == "Manual";
    names::fnv(&json!([asked, is_manual, subscription.annotation(names::VERSION_RANGE)]).to_string())
}

fn parsed(text: &Value) -> Value {
    serde_json::from_str(text.text()).unwrap_or_default()
}

pub(crate) fn reference(object: &Object) -> Value {
    json!({
        "apiVersion": object.key.kind.api_version, "kind": object.key.kind.name,
        "namespace": object.namespace(), "name": object.name(), "uid": object.uid(),
    })
}
