//! Which namespaces a group targets, and whether a CSV can be its member.

use marline_model::text;
use std::collections::BTreeSet;

use bundle_schema::api::InstallMode;
use serde_json::{Value, json};

use crate::json::Json;
use crate::model::{Index, Key, Kind, Object, View};
use crate::names;
use crate::status::{PhaseStatus, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Targets {
    All,
    Some(BTreeSet<String>),
}

impl Targets {
    pub fn of(group: &Object, view: &View) -> Self {
        let spec = &group["spec"];
        if !spec["targetNamespaces"].items().is_empty() {
            return Self::Some(
                spec["targetNamespaces"].texts().filter(|name| !name.is_empty()).map(String::from).collect(),
            );
        }
        if !has_selector(group) {
            return Self::All;
        }
        let selected = view.matching(Kind::NAMESPACE, Index::All, |namespace| Self::names(group, namespace));
        Self::Some(selected.into_iter().map(|namespace| namespace.name().to_owned()).collect())
    }

    /// What a CSV was last told to watch.
    pub fn last(csv: &Object) -> Option<Self> {
        Some(match csv.annotation(names::TARGET_NAMESPACES)? {
            "" => Self::All,
            listed => Self::Some(listed.split(',').map(String::from).collect()),
        })
    }

    /// Whether a group that is not global targets `namespace`.
    pub(super) fn names(group: &Object, namespace: &Object) -> bool {
        match group["spec"]["targetNamespaces"].items() {
            [] => has_selector(group) && group["spec"]["selector"].selects(namespace.labels()),
            listed => listed.iter().any(|name| name == namespace.name()),
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Some(namespaces) => namespaces.contains(namespace),
        }
    }

    /// As in a group's status, where all namespaces are one empty name.
    pub fn listed(&self) -> Vec<String> {
        match self {
            Self::All => vec![String::new()],
            Self::Some(namespaces) => namespaces.iter().cloned().collect(),
        }
    }

    /// Why a CSV in `namespace` with these `installModes` cannot watch the targets.
    pub fn unsupported_by(&self, install_modes: &Value, namespace: &str) -> Option<String> {
        let own = (InstallMode::OWN_NAMESPACE, "own namespace".to_owned());
        let needs = match self {
            Self::All => vec![(InstallMode::ALL_NAMESPACES, "all namespaces".to_owned())],
            Self::Some(targets) => match (targets.len(), targets.contains(namespace)) {
                (1, true) => vec![own],
                (1, false) => vec![(InstallMode::SINGLE_NAMESPACE, "one namespace".to_owned())],
                (count, has_own) => {
                    let several = (InstallMode::MULTI_NAMESPACE, format!("{count} namespaces"));
                    if has_own { vec![several, own] } else { vec![several] }
                }
            },
        };
        let (mode, what) = needs.into_iter().find(|(mode, _)| install_modes.find("type", mode)["supported"] != true)?;
        Some(format!("{mode} InstallModeType not supported, cannot configure to watch {what}"))
    }
}

fn has_selector(group: &Object) -> bool {
    let selector = &group["spec"]["selector"];
    selector["matchLabels"].entries().next().is_some() || !selector["matchExpressions"].items().is_empty()
}

/// What a CSV takes from its OperatorGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub group: String,
    pub namespace: String,
    pub targets: Targets,
    /// The `namespaceSelector` of the CSV's webhooks.
    pub namespace_selector: Value,
    /// The service account that marline writes as.
    pub account: Option<String>,
}

impl Membership {
    pub fn new(group: &Object, targets: Targets) -> Self {
        let spec = &group["spec"];
        let namespace_selector = if !spec["targetNamespaces"].items().is_empty() {
            json!({ "matchLabels": { format!("{}{}", names::GROUP_PREFIX, group.uid()): "" } })
        } else if has_selector(group) {
            spec["selector"].clone()
        } else {
            json!({})
        };
        let account = spec["serviceAccountName"].as_str().filter(|name| !name.is_empty()).map(String::from);
        Self { group: group.name().into(), namespace: group.namespace().into(), targets, namespace_selector, account }
    }

    /// The one group in the CSV's namespace, if the CSV supports its targets.
    pub fn of(csv: &Object, view: &View) -> Result<Self, PhaseStatus> {
        Self::within(sole(csv.namespace(), view)?, csv, view)
    }

    /// The membership that a CSV had before its groups went wrong, so that what runs is still repaired.
    pub fn last(csv: &Object, view: &View) -> Option<Self> {
        let group = view.get(&Kind::OPERATOR_GROUP.key(csv.namespace(), csv.annotation(names::OPERATOR_GROUP)?))?;
        Self::within(group, csv, view).ok().or_else(|| {
            let targets = Targets::last(csv)?;
            // The group's label has moved on to its new targets.
            let by_name = json!({ "key": "kubernetes.io/metadata.name", "operator": "In", "values": targets.listed() });
            let namespace_selector =
                if targets == Targets::All { json!({}) } else { json!({ "matchExpressions": [by_name] }) };
            Some(Self { namespace_selector, ..Self::new(group, targets) })
        })
    }

    fn within(group: &Object, csv: &Object, view: &View) -> Result<Self, PhaseStatus> {
        let targets = Targets::of(group, view);
        if targets.listed().is_empty() {
            let message = format!("{} targets no namespace; name one, or label one to match its selector", group.key);
            return Err(PhaseStatus::failed(Reason::NoTargetNamespaces, message));
        }
        match targets.unsupported_by(&csv["spec"]["installModes"], csv.namespace()) {
            Some(why) => Err(PhaseStatus::failed(
                Reason::UnsupportedOperatorGroup,
                format!("{why}; change the targets of {}", group.key),
            )),
            None => Ok(Self::new(group, targets)),
        }
    }

    pub fn annotations(&self) -> Value {
        json!({
            names::OPERATOR_GROUP: self.group,
            names::OPERATOR_NAMESPACE: self.namespace,
            names::TARGET_NAMESPACES: self.targets.listed().join(","),
        })
    }

    /// The label that marline puts on the targets, if webhooks select on it.
    pub fn label(&self) -> Option<&str> {
        let mut labels = self.namespace_selector["matchLabels"].entries();
        labels.find_map(|(key, _)| key.starts_with(names::GROUP_PREFIX).then_some(key))
    }

    /// A group's selector can come to match any namespace, with no write by marline.
    pub fn may_select(&self, namespace: &str) -> bool {
        self.label().is_none() || self.targets.contains(namespace)
    }

    /// Two groups overlap when their targets, each with its own namespace, do.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.targets, &other.targets) {
            (Targets::Some(ours), Targets::Some(theirs)) => {
                let mut reach = ours.iter().chain([&self.namespace]);
                reach.any(|namespace| theirs.contains(namespace) || *namespace == other.namespace)
            }
            _ => true,
        }
    }
}

/// The user that writes for the CSVs of a namespace, if a group there names a service account. It holds whatever else
/// is wrong with the groups: a tenant must not gain marline's rights by adding a second one.
pub fn scoped_user(namespace: &str, view: &View) -> Option<String> {
    let account = scoped_account(namespace, view)?;
    Some(names::account_user(namespace, account))
}

/// The name of that user's service account.
pub fn scoped_account<'a>(namespace: &str, view: &View<'a>) -> Option<&'a str> {
    let groups = view.within(Kind::OPERATOR_GROUP, namespace);
    groups.iter().map(|group| group["spec"]["serviceAccountName"].text()).find(|name| !name.is_empty())
}

/// What a status in `namespace` may call an object. A scoped group's tenant is not told of other namespaces.
pub fn named_for(namespace: &str, key: &Key, view: &View) -> String {
    let is_hidden = !["", namespace].contains(&key.namespace.as_str()) && scoped_account(namespace, view).is_some();
    if is_hidden { format!("another namespace's {}", key.kind.name) } else { key.to_string() }
}

/// The one group of a namespace.
pub fn sole<'a>(namespace: &str, view: &View<'a>) -> Result<&'a Object, PhaseStatus> {
    match view.within(Kind::OPERATOR_GROUP, namespace)[..] {
        [] => Err(PhaseStatus::failed(
            Reason::NoOperatorGroup,
            format!("namespace {namespace} has no OperatorGroup; create one"),
        )),
        [group] => Ok(group),
        ref groups => {
            let all = text::listing(groups.iter().map(|group| group.name()));
            let message = format!("namespace {namespace} has the OperatorGroups {all}; delete all but one");
            Err(PhaseStatus::failed(Reason::TooManyOperatorGroups, message))
        }
    }
}
