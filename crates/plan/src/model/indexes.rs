//! The ways in which planners look objects up, other than by name.

use super::{Kind, Object};
use crate::json::Json;
use crate::names;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Index {
    All,
    In(String),
    /// The owner labels name something in this namespace.
    OwnedFrom(String),
    /// A binding with a service account of this namespace among its subjects, or an OperatorGroup that lists it.
    Binds(String),
    /// A binding to the ClusterRole with this name.
    BindsClusterRole(String),
    /// A binding to the Role with this namespace and name, unless it has the Role's name, as marline's own have.
    BindsRole(String, String),
    /// A CRD of this API group, or a CSV that owns an API in it.
    ApiGroup(String),
    /// A CRD or a webhook configuration that calls a Service of this namespace.
    Calls(String),
    /// A component of the Operator with this name.
    Component(String),
    /// A copy of the CSV with this namespace and name.
    CopyOf(String, String),
    /// An OperatorGroup with `staticProvidedAPIs`.
    Static,
}

impl Index {
    /// An OperatorGroup that lists no namespace.
    pub(crate) const UNLISTED: Self = Self::Binds(String::new());

    pub fn of(object: &Object) -> Vec<Self> {
        let mut indexes = vec![Self::All];
        let spec = &object["spec"];
        match object.key.kind {
            Kind::POD => return vec![Self::In(object.namespace().into())],
            Kind::COPIED_CSV => {
                let source = object.label(names::COPIED_FROM).unwrap_or_default();
                return vec![Self::CopyOf(source.into(), object.name().into())];
            }
            Kind::CRD => {
                let service = &spec["conversion"]["webhook"]["clientConfig"]["service"];
                indexes.push(Self::ApiGroup(spec["group"].text().into()));
                indexes.extend(service["namespace"].as_str().map(|namespace| Self::Calls(namespace.into())));
            }
            Kind::MUTATING | Kind::VALIDATING => {
                let service = &object["webhooks"][0]["clientConfig"]["service"];
                indexes.extend(service["namespace"].as_str().map(|namespace| Self::Calls(namespace.into())));
            }
            Kind::CSV => {
                let crds = spec["customresourcedefinitions"]["owned"].items().iter();
                let services = spec["apiservicedefinitions"]["owned"].items().iter();
                indexes.extend(crds.map(|crd| Self::ApiGroup(names::group_of_crd(crd["name"].text()).into())));
                indexes.extend(services.map(|api| Self::ApiGroup(api["group"].text().into())));
            }
            Kind::ROLE_BINDING | Kind::CLUSTER_ROLE_BINDING => {
                let accounts = object["subjects"].items().iter().filter_map(|subject| object.bound_account(subject));
                indexes.extend(accounts.map(|(namespace, _)| Self::Binds(namespace.into())));
                let role = object["roleRef"]["name"].text();
                if object["roleRef"]["kind"] == Kind::CLUSTER_ROLE.name {
                    indexes.push(Self::BindsClusterRole(role.into()));
                } else if role != object.name() {
                    indexes.push(Self::BindsRole(object.namespace().into(), role.into()));
                }
            }
            Kind::OPERATOR_GROUP => {
                let targets = &spec["targetNamespaces"];
                indexes.extend(targets.texts().map(|namespace| Self::Binds(namespace.into())));
                indexes.extend(targets.items().is_empty().then_some(Self::UNLISTED));
                indexes.extend((spec["staticProvidedAPIs"] == true).then_some(Self::Static));
            }
            _ => {}
        }
        if object.key.kind.namespaced {
            indexes.push(Self::In(object.namespace().into()));
        }
        indexes.extend(object.label(names::OWNER_NAMESPACE).map(|namespace| Self::OwnedFrom(namespace.into())));
        indexes.extend(object.operators().map(|operator| Self::Component(operator.into())));
        indexes
    }
}

impl Object {
    /// The namespace and name of the service account that a subject of this binding stands for.
    pub fn bound_account<'a>(&'a self, subject: &'a serde_json::Value) -> Option<(&'a str, &'a str)> {
        match subject["kind"].text() {
            "ServiceAccount" => {
                let namespace = subject["namespace"].as_str().filter(|namespace| !namespace.is_empty());
                Some((namespace.unwrap_or(self.namespace()), subject["name"].text()))
            }
            "User" => subject["name"].text().strip_prefix("system:serviceaccount:")?.split_once(':'),
            _ => None,
        }
    }

    /// The Operators that this is labelled as a component of.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.labels().entries().filter_map(|(key, _)| key.strip_prefix(names::OPERATOR_PREFIX))
    }
}
