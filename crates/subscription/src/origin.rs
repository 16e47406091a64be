//! Where a CatalogSource says that its catalog is.

use std::time::Duration;

use marline_model::typed::CatalogSource;

/// OLM's, for an interval that it cannot read.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(15 * 60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub place: Place,
    /// Pull Secrets in the CatalogSource's namespace, for its image and its bundles'.
    pub secrets: Vec<String>,
    /// How often to look for new content.
    pub interval: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Image { image: String, folder: Option<String> },
    Address(String),
    ConfigMap(String),
}

impl Origin {
    pub fn of(source: &CatalogSource) -> Result<Self, String> {
        let set = |value: &str| Some(value.trim().to_owned()).filter(|text| !text.is_empty());
        let place = match source.source_type() {
            "grpc" => match (set(source.address()), set(source.image())) {
                (Some(address), _) => Place::Address(address),
                (None, Some(image)) => Place::Image { image, folder: set(source.catalog_dir()) },
                (None, None) => return Err("spec.sourceType is grpc; set spec.image or spec.address".into()),
            },
            "configmap" | "internal" => {
                Place::ConfigMap(set(source.config_map()).ok_or("spec.configMap is empty; name a ConfigMap there")?)
            }
            other => return Err(format!("spec.sourceType is {other:?}; set it to grpc or configmap")),
        };
        let interval = interval(source).map(|read| read.unwrap_or(FALLBACK_INTERVAL).max(SHORTEST_INTERVAL));
        let secrets = source.secrets().filter(|name| !name.is_empty()).map(String::from).collect();
        Ok(Self { place, secrets, interval })
    }
}

/// `None` without polling. An error is a sentence for the status.
pub(crate) fn interval(source: &CatalogSource) -> Option<Result<Duration, String>> {
    let text = Some(source.registry_poll()).filter(|poll| poll.exists())?.interval();
    let read = text.parse::<kube::core::Duration>().ok().filter(|read| !read.is_negative()).map(Duration::from);
    Some(read.filter(|read| !read.is_zero()).ok_or_else(|| {
        format!("spec.updateStrategy.registryPoll.interval is {text:?}, so 15m is used; write a duration such as 30m")
    }))
}

#[cfg(test)]
mod tests {
    use marline_model::{Kind, Object};
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value) -> Result<Origin, String> {
        Origin::of(&Object::at(Kind::CATALOG_SOURCE.key("olm", "main"), json!({ "spec": spec })).into())
    }

    #[test]
    fn the_place_is_the_one_that_olm_would_use() {
        let cases = [
            (json!({ "sourceType": "grpc", "image": "a", "address": "b:1" }), Ok(Place::Address("b:1".into()))),
            (json!({ "sourceType": "grpc", "image": "a" }), Ok(Place::Image { image: "a".into(), folder: None })),
            (json!({ "sourceType": "internal", "configMap": "a" }), Ok(Place::ConfigMap("a".into()))),
            (json!({ "sourceType": "grpc", "configMap": "a" }), Err("spec.image")),
            (json!({ "sourceType": "configmap" }), Err("spec.configMap")),
            (json!({ "sourceType": "image", "image": "a" }), Err("spec.sourceType")),
        ];
        for (spec, expected) in cases {
            match (read(spec), expected) {
                (Err(error), Err(field)) => assert!(error.contains(field), "{error}"),
                (origin, place) => assert_eq!(origin.unwrap().place, place.unwrap()),
            }
        }
    }

    #[test]
    fn an_interval_that_cannot_be_used_is_fifteen_minutes() {
        for (text, seconds) in [("1h30m", 5400), ("10ms", 1), ("45mError", 900), ("0", 900), ("-1m", 900), ("", 900)] {
            let strategy = json!({ "registryPoll": { "interval": text } });
            let origin = read(json!({ "sourceType": "grpc", "image": "a", "updateStrategy": strategy })).unwrap();
            assert_eq!(origin.interval, Some(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(read(json!({ "sourceType": "grpc", "image": "a" })).unwrap().interval, None);
    }
}
