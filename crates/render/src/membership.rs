//! What a CSV takes from its OperatorGroup: its target namespaces, and the ServiceAccount to write as.

use std::collections::BTreeSet;

use bundle_schema::api::InstallMode;

use marline_model::typed::{InstallModes, OperatorGroup};
use marline_model::{Object, names};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Targets {
    All,
    Some(BTreeSet<String>),
}

impl Targets {
    /// What a CSV was last told to watch.
    pub fn last(csv: &Object) -> Option<Self> {
        Some(match csv.annotation(names::TARGET_NAMESPACES)? {
            "" => Self::All,
            listed => Self::Some(listed.split(',').map(String::from).collect()),
        })
    }

    pub fn contains(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Some(namespaces) => namespaces.contains(namespace),
        }
    }

    /// As in an OperatorGroup's status, where all namespaces are one empty name.
    pub fn listed(&self) -> Vec<String> {
        match self {
            Self::All => vec![String::new()],
            Self::Some(namespaces) => namespaces.iter().cloned().collect(),
        }
    }

    /// A selector that also matches a target that is created later, from its first moment.
    pub fn by_name(&self) -> Value {
        let Self::Some(names) = self else { return json!({}) };
        json!({ "matchExpressions": [{ "key": "kubernetes.io/metadata.name", "operator": "In", "values": names }] })
    }

    /// Why a CSV in `namespace` with these `installModes` cannot watch the targets.
    pub fn unsupported_by(&self, install_modes: &InstallModes, namespace: &str) -> Option<String> {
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
        let (mode, what) = needs.into_iter().find(|(mode, _)| !install_modes.supports(mode))?;
        Some(format!("{mode} InstallModeType not supported, cannot configure to watch {what}"))
    }
}

/// What a CSV takes from its OperatorGroup.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub group: String,
    pub namespace: String,
    pub targets: Targets,
    /// The `namespaceSelector` of the CSV's webhooks.
    pub namespace_selector: Value,
    /// The ServiceAccount that marline writes as.
    pub account: Option<String>,
}

impl Membership {
    pub fn new(group: &OperatorGroup, targets: Targets) -> Self {
        let namespace_selector = if group.lists_targets() {
            targets.by_name()
        } else if group.has_selector() {
            group.selector().clone()
        } else {
            json!({})
        };
        let account = group.service_account().map(String::from);
        Self { group: group.name().into(), namespace: group.namespace().into(), targets, namespace_selector, account }
    }

    pub fn annotations(&self) -> Value {
        json!({
            names::OPERATOR_GROUP: self.group,
            names::OPERATOR_NAMESPACE: self.namespace,
            names::TARGET_NAMESPACES: self.targets.listed().join(","),
        })
    }

    /// An OperatorGroup's selector can come to match any namespace, with no write by marline.
    pub fn may_select(&self, namespace: &str) -> bool {
        self.namespace_selector != self.targets.by_name() || self.targets.contains(namespace)
    }

    /// Two OperatorGroups overlap when their targets, each with its own namespace, do.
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
