//! An operator as a person counts them: a Subscription, a line of CSVs, or both.

use marline_plan::Lineage;
use marline_plan::json::Json;
use marline_plan::model::{Key, Kind, Object};
use marline_plan::package;

use crate::inspect::Observed;
use crate::operators::{self, answers_to};

pub struct Operator<'a> {
    pub subscription: Option<&'a Object>,
    pub lineage: Lineage<'a>,
    head: &'a Object,
}

impl<'a> Operator<'a> {
    pub fn all(observed: &'a Observed) -> Vec<Self> {
        let view = observed.view();
        let lineage_from = |csv: &'a Object| {
            let lineage = Lineage::of(csv, &view);
            (lineage.members[0].key == csv.key).then_some(Self { subscription: None, lineage, head: csv })
        };
        let mut operators: Vec<Self> = observed.all(Kind::CSV).into_iter().filter_map(lineage_from).collect();

        // A Subscription that names its CSV has the first claim. One that has not been seen yet goes by the package.
        let mut subscriptions = observed.all(Kind::SUBSCRIPTION);
        let names_it = |subscription: &Object, csv: &Object| subscription.follows(csv);
        let has_package = |subscription: &Object, csv: &Object| subscription["spec"]["name"] == package::of(csv);
        for claims in [names_it, has_package] {
            for operator in operators.iter_mut().filter(|operator| operator.subscription.is_none()) {
                let found = subscriptions.iter().position(|subscription| {
                    subscription.namespace() == operator.namespace()
                        && operator.lineage.members.iter().any(|csv| claims(subscription, csv))
                });
                operator.subscription = found.map(|index| subscriptions.remove(index));
            }
        }
        let bare = |head| Self { subscription: Some(head), lineage: Lineage { members: Vec::new() }, head };
        operators.extend(subscriptions.into_iter().map(bare));
        operators.sort_by_cached_key(|operator| (operator.namespace(), operator.package()));
        operators
    }

    /// Within a namespace, the name of an object wins over that of a package.
    pub fn named(name: &str, observed: &'a Observed) -> Vec<Self> {
        let (mut exact, mut others): (Vec<_>, Vec<_>) = Self::all(observed).into_iter().partition(|operator| {
            operator.subscription.iter().chain(&operator.lineage.members).any(|object| object.name() == name)
        });
        others.retain(|other| {
            let awaits_it = other.subscription.is_some_and(|found| found["status"]["currentCSV"] == name);
            (other.package() == name || awaits_it || other.lineage.members.iter().any(|csv| answers_to(csv, name)))
                && exact.iter().all(|operator| operator.namespace() != other.namespace())
        });
        exact.append(&mut others);
        exact
    }

    /// Its Subscription, or else its oldest CSV.
    pub fn head(&self) -> &'a Object {
        self.subscription.unwrap_or(self.head)
    }

    pub fn namespace(&self) -> &'a str {
        self.head.namespace()
    }

    pub fn package(&self) -> String {
        self.subscription.map_or_else(|| package::of(self.head), |found| found["spec"]["name"].text().into())
    }

    /// The version that runs, until a later one has succeeded.
    pub fn installed(&self) -> Option<&'a Object> {
        let members = &self.lineage.members;
        let succeeded = members.iter().rev().find(|csv| !csv.is_deleting() && csv["status"]["phase"] == "Succeeded");
        succeeded.or_else(|| members.iter().find(|csv| !csv.is_deleting())).or(members.first()).copied()
    }

    /// The version whose status says how things stand.
    pub fn newest(&self) -> Option<&'a Object> {
        let members = &self.lineage.members;
        members.iter().rev().find(|csv| !csv.is_deleting()).or(members.last()).copied()
    }

    pub fn catalog(&self) -> Option<Key> {
        let spec = &self.subscription?["spec"];
        let namespace = spec["sourceNamespace"].as_str().filter(|namespace| !namespace.is_empty());
        Some(Kind::CATALOG_SOURCE.key(namespace.unwrap_or(self.namespace()), spec["source"].text()))
    }

    pub fn plan(&self) -> Option<Key> {
        Some(Kind::INSTALL_PLAN.key(self.namespace(), self.subscription?["status"]["installPlanRef"]["name"].as_str()?))
    }

    /// The CSV that the Subscription is moving to, and that does not exist yet.
    pub fn awaited(&self) -> Option<&'a str> {
        let current = self.subscription?["status"]["currentCSV"].as_str().filter(|name| !name.is_empty())?;
        self.lineage.members.iter().all(|csv| csv.name() != current).then_some(current)
    }

    pub fn needs_approval(&self, observed: &Observed) -> bool {
        let plan = self.plan().and_then(|key| observed.get(&key));
        self.awaited().is_some()
            && plan
                .is_some_and(|plan| plan["status"]["phase"] == "RequiresApproval" && plan["spec"]["approved"] != true)
    }

    /// The CRDs that the newest CSV owns or requires.
    pub fn crds(&self) -> Vec<Key> {
        operators::crds(self.newest(), &["owned", "required"])
    }

    /// The live objects of a kind that belong to one of its CSVs.
    pub fn owned(&self, kind: Kind, observed: &'a Observed) -> Vec<&'a Object> {
        let mut objects = observed.within(kind, self.namespace());
        objects.retain(|object| self.lineage.owns(object));
        objects
    }
}

pub fn pods_of<'a>(deployment: &Object, observed: &'a Observed) -> Vec<&'a Object> {
    let mut pods = observed.within(Kind::POD, deployment.namespace());
    pods.retain(|pod| {
        marline_plan::is_pod_of(pod, deployment) && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
    });
    pods
}

pub fn declared_deployments(csv: &Object) -> impl Iterator<Item = Key> {
    let deployments = csv["spec"]["install"]["spec"]["deployments"].items().iter();
    deployments.map(|deployment| Kind::DEPLOYMENT.key(csv.namespace(), deployment["name"].text()))
}
