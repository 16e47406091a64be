//! Which packages a query is about, and what it is told of catalogs that are not loaded.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use marline_model::text;
use marline_subscription::{Catalogs, LoadState, LoadedCatalog};

use crate::offer::Offer;
use crate::query::Query;
use crate::reply::Refusal;

/// The offers, and a warning that names the catalogs which have no content to offer.
pub fn look_up(catalogs: &Catalogs, query: &Query) -> Result<(Vec<Offer>, Option<HeaderValue>), Refusal> {
    if !catalogs.is_listed {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "marline has not listed the CatalogSources yet"));
    }
    let loaded_catalogs: Vec<&LoadedCatalog> = match query.namespace.as_str() {
        "" => catalogs.loaded_catalogs.values().map(Arc::as_ref).collect(),
        namespace => catalogs.visible_from(namespace).collect(),
    };
    let sources = loaded_catalogs.iter().filter_map(|loaded| Some((loaded.source.clone(), loaded.content.clone()?)));
    let offers = Offer::all(sources.collect(), &query.namespace, query.name());
    let missing = loaded_catalogs.iter().filter(|loaded| loaded.content.is_none());

    // A list can say that it is partial, so one slow catalog does not fail it. "Not found" would simply be untrue.
    if let Some(name) = query.name().filter(|_| offers.is_empty())
        && let Some(loaded) = missing.clone().find(|loaded| loaded.state == LoadState::Loading)
    {
        let message = format!("{} is still being read, and may hold {name:?}; try again", loaded.source.key);
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let missing = text::listing(missing.map(|loaded| loaded.source.key.to_string()));
    let warning = format!("299 - \"not loaded, so no packages are shown of {missing}\"");
    Ok((offers, HeaderValue::from_str(&warning).ok().filter(|_| !missing.is_empty())))
}

#[cfg(test)]
mod tests {
    use marline_model::{Kind, Object};
    use serde_json::json;

    use super::*;
    use crate::{API_VERSION, PLURAL};

    #[test]
    fn a_name_is_not_missing_while_a_catalog_that_may_hold_it_is_being_read() {
        let failing = LoadState::Failing { reason: marline_model::Reason::RegistryServerError, message: String::new() };
        // `Ok` with whether there is a warning.
        let cases = [
            (LoadState::Loading, "team", "/etcd", Err(503)),
            (LoadState::Loading, "team", "?fieldSelector=metadata.name%3Detcd", Err(503)),
            (LoadState::Loading, "team", "", Ok(true)),
            (LoadState::Loading, "other", "/etcd", Ok(false)),
            (failing, "team", "/etcd", Ok(true)),
        ];
        for (state, namespace, rest, expected) in cases {
            let key = Kind::CATALOG_SOURCE.key("team", "own");
            let loaded = LoadedCatalog { state, ..LoadedCatalog::loading(Object::at(key.clone(), json!({})).into()) };
            let catalogs =
                Catalogs { is_listed: true, loaded_catalogs: [(key, loaded.into())].into(), ..Catalogs::default() };
            let uri = format!("/apis/{API_VERSION}/namespaces/{namespace}/{PLURAL}{rest}").parse().unwrap();
            let found = look_up(&catalogs, &Query::parse(&http::Method::GET, &uri, "").unwrap());
            let found = found.map(|(_, warning)| warning.is_some()).map_err(|refusal| refusal.code.as_u16());
            assert_eq!(found, expected, "{uri}");
        }
    }
}
