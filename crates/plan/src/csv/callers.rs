//! Finds what makes the API server call an operator: its webhooks, conversions and APIServices.

use serde_json::Value;

use super::Pass;
use crate::json::Json;
use crate::model::{Index, Kind, Object};
use crate::names;

/// A place from which the API server calls a Service.
pub struct ClientConfig<'a> {
    pub object: &'a Object,
    /// The JSON pointer to `config`.
    pub pointer: String,
    /// Holds `service` and `caBundle`.
    pub config: &'a Value,
}

/// The client configurations in a webhook configuration, CRD or APIService, each with its JSON pointer.
pub fn client_configs(object: &Object) -> impl Iterator<Item = (String, &Value)> {
    let pointers = match object.key.kind {
        Kind::CRD => vec!["/spec/conversion/webhook/clientConfig".to_owned()],
        Kind::API_SERVICE => vec!["/spec".to_owned()],
        _ => (0..object["webhooks"].items().len()).map(|index| format!("/webhooks/{index}/clientConfig")).collect(),
    };
    pointers.into_iter().filter_map(|pointer| object.pointer(&pointer).map(|config| (pointer, config)))
}

impl<'a> Pass<'a, '_> {
    /// The lineage's webhook configurations and APIServices.
    pub(super) fn registrations(&self) -> Vec<&'a Object> {
        let mut found = Kind::REGISTRATIONS.map(|kind| self.lineage.objects(kind, self.view)).concat();
        // One that has lost its labels is known by marline's annotation and the Service that it calls.
        let callers = Kind::ADMISSION
            .into_iter()
            .flat_map(|kind| self.view.by_index(kind, Index::Calls(self.namespace().into())));
        found.extend(callers.filter(|live| {
            let secret = names::secret(live["webhooks"][0]["clientConfig"]["service"]["name"].text());
            live.annotation(names::INTENT).is_some()
                && live.labelled_owner().is_none()
                && self
                    .view
                    .get(&Kind::SECRET.key(self.namespace(), &secret))
                    .is_some_and(|secret| self.lineage.owns(secret))
        }));
        found
    }

    pub(super) fn client_configs(&self, service: &str) -> Vec<ClientConfig<'a>> {
        let objects =
            self.callers.get_or_init(|| [self.registrations(), self.converted_crds()].concat()).iter().copied();
        let mut client_configs: Vec<_> = objects
            .flat_map(|object| {
                client_configs(object).map(move |(pointer, config)| ClientConfig { object, pointer, config })
            })
            .collect();
        client_configs.retain(|client_config| {
            client_config.config["service"]["name"] == service
                && client_config.config["service"]["namespace"] == self.namespace()
        });
        client_configs
    }
}
