//! Tries a CRD's new schema on the objects that exist, a page at a time.

use std::collections::HashMap;

use kube::core::params::ListParams;
use marline_compat::{Impact, ObjectCheck};
use marline_model::json::Json;
use marline_model::{Action, Inspection, SchemaChange, Write};
use serde_json::{Value, json};

use crate::api::Api;
use crate::error::Error;
use crate::paths::escape;
use crate::writer;

const PAGE: u32 = 200;

/// A failure is part of the answer, so that a status can tell of it.
pub async fn impact(api: &Api, inspection: &Inspection) -> Impact {
    inspect(&api.as_installer(), inspection).await.unwrap_or_else(Impact::unknown)
}

async fn inspect(api: &Api, inspection: &Inspection) -> Result<Impact, String> {
    let Inspection { schema, crd, account, .. } = inspection;
    let [group, version, plural] = [&schema.group, &schema.listed_version, &schema.plural].map(|part| escape(part));
    let unlisted = |error: Error| match (account, error.code()) {
        // A conversion webhook's error may quote another tenant's object.
        (Some(_), Some(code)) => format!("the API server answered their list with the code {code}"),
        _ => format!("cannot list them: {error}"),
    };
    let (mut impact, mut check, mut readable) = (Impact::default(), None, HashMap::new());
    let mut pages = api.pages(&format!("/apis/{group}/{version}/{plural}"), ListParams::default().limit(PAGE));
    while let Some(items) = pages.next().await.map_err(unlisted)? {
        if check.is_none() && !items.is_empty() {
            dry_run(api, inspection).await.map_err(|error| format!("cannot update {crd}: {error}"))?;
            check = Some(ObjectCheck::new(schema));
        }
        for item in items {
            // Rotations run on this thread too, and must not wait for a long list.
            tokio::task::yield_now().await;
            let object: Value = serde_json::from_str(item.get()).map_err(|error| unlisted(error.into()))?;
            let Some(effect) = check.as_ref().and_then(|check| check.effect_on(&object)) else { continue };
            let namespace = object["metadata"]["namespace"].text();
            if let Some(user) = account.as_ref().filter(|_| !readable.contains_key(namespace)) {
                // If the access review fails, the object's name is withheld.
                readable.insert(namespace.to_owned(), may_list(api, user, schema, namespace).await.unwrap_or(false));
            }
            impact.add(readable.get(namespace).is_none_or(|may| *may).then_some(&*name(&object)), effect);
        }
    }
    Ok(impact)
}

/// A dry run comes first: the API server refuses CEL rules that are too deep or too costly to run here.
async fn dry_run(api: &Api, inspection: &Inspection) -> Result<(), Error> {
    let Some(live) = api.get(&inspection.crd).await? else { return Ok(()) };
    let mut write = Write::to(&live, Action::Replace(serde_json::from_str(&inspection.replacement)?));
    write.make_as(inspection.account.as_deref());
    writer::dry_run(api, &write).await
}

async fn may_list(api: &Api, user: &str, schema: &SchemaChange, namespace: &str) -> Result<bool, Error> {
    // The groups that the API server gives a ServiceAccount.
    let own_namespace = user.split(':').nth(2).unwrap_or_default();
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{own_namespace}")];
    let attributes =
        json!({ "verb": "list", "group": schema.group, "resource": schema.plural, "namespace": namespace });
    api.is_allowed(&json!({ "user": user, "groups": groups, "resourceAttributes": attributes })).await
}

/// `namespace/name`, or the name alone.
pub fn name(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].text());
    format!("{namespace}/{name}").trim_start_matches('/').to_owned()
}
