//! Tries a CRD's new schema on the objects that exist, a page at a time.

use std::collections::HashMap;
use std::thread;

use kube::core::params::ListParams;
use marline_compat::{Effect, Impact, ObjectCheck};
use marline_model::json::Json;
use marline_model::typed::Crd;
use marline_model::{Action, Inspection, Key, Right, SchemaChange, Write};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::api::Api;
use crate::error::Error;
use crate::paths::escape;
use crate::writer;

const PAGE: u32 = 200;

/// An object that a new schema does something to.
struct Harmed {
    namespace: String,
    name: String,
    effect: Effect,
}

/// A page, and where to send what is found in it.
type Batch = (Vec<Box<RawValue>>, oneshot::Sender<serde_json::Result<Vec<Harmed>>>);

/// A failure is part of the answer, so that a status can tell of it.
pub async fn impact(api: &Api, inspection: &Inspection) -> Impact {
    inspect(&api.as_installer(), inspection)
        .await
        .unwrap_or_else(|(why, is_forbidden)| Impact::unknown(why, is_forbidden))
}

/// False if that cannot be told.
pub async fn has_no_objects(api: &Api, crd: &Key) -> bool {
    let Ok(Some(crd)) = api.get(crd).await.map(|live| live.map(Crd::from)) else { return false };
    let served = crd.versions().filter(|version| version.is_served());
    let Some(version) = served.max_by_key(|version| version.is_storage()) else { return false };
    let page = api.page(&collection(crd.group(), version.name(), crd.plural()), &ListParams::default().limit(1)).await;
    page.is_ok_and(|page| page.items.is_empty() && page.next().is_none())
}

/// An error says why the objects could not be checked, and whether that is for want of a right.
async fn inspect(api: &Api, inspection: &Inspection) -> Result<Impact, (String, bool)> {
    let Inspection { schema, crd, account, .. } = inspection;
    let failed = |why: String, error: &Error| (why, matches!(error.code(), Some(401 | 403)));
    let unlisted = |error: Error| match (account, error.code()) {
        // A conversion webhook's error may quote another tenant's object.
        (Some(_), Some(code)) => failed(format!("the API server answered their list with the code {code}"), &error),
        _ => failed(format!("cannot list them: {error}"), &error),
    };
    let path = collection(&schema.group, &schema.listed_version, &schema.plural);
    let mut pages = api.pages(&path, ListParams::default().limit(PAGE));
    let (mut impact, mut checker, mut readable) = (Impact::default(), None, HashMap::new());
    while let Some(items) = pages.next().await.map_err(unlisted)? {
        if checker.is_none() && !items.is_empty() {
            dry_run(api, inspection).await.map_err(|error| failed(format!("cannot update {crd}: {error}"), &error))?;
            checker = Some(start_checker(schema.clone()).map_err(|error| (error.to_string(), false))?);
        }
        let Some(checker) = &checker else { continue };
        let (reply, found) = oneshot::channel();
        // If the thread has ended, so has the reply.
        _ = checker.send((items, reply));
        let found = found.await.map_err(|_| ("the check failed; see marline's log".to_owned(), false))?;
        for Harmed { namespace, name, effect } in found.map_err(|error| unlisted(error.into()))? {
            if let Some(user) = account.as_ref().filter(|_| !readable.contains_key(&namespace)) {
                let (group, resource) = (schema.group.clone(), schema.plural.clone());
                let right = Right { user: user.clone(), verb: "list", group, resource, namespace: namespace.clone() };
                // If the access review fails, the object's name is withheld.
                readable.insert(namespace.clone(), has_right(api, &right).await.unwrap_or(false));
            }
            impact.add(readable.get(&namespace).is_none_or(|may| *may).then_some(&*name), effect);
        }
    }
    Ok(impact)
}

/// The checks get a thread of their own, since rotations and the Lease run on the caller's. It ends with the sender.
fn start_checker(schema: SchemaChange) -> std::io::Result<mpsc::UnboundedSender<Batch>> {
    let (sender, mut batches) = mpsc::unbounded_channel::<Batch>();
    thread::Builder::new().stack_size(ObjectCheck::STACK_BYTES).spawn(move || {
        let check = ObjectCheck::new(&schema);
        let harmed = |object: Value| {
            let (namespace, name) = (object["metadata"]["namespace"].text().to_owned(), name(&object));
            Some(Harmed { namespace, name, effect: check.effect_on(&object)? })
        };
        while let Some((items, reply)) = batches.blocking_recv() {
            _ = reply.send(
                items.iter().filter_map(|item| serde_json::from_str(item.get()).map(harmed).transpose()).collect(),
            );
        }
    })?;
    Ok(sender)
}

fn collection(group: &str, version: &str, plural: &str) -> String {
    format!("/apis/{}/{}/{}", escape(group), escape(version), escape(plural))
}

/// A dry run comes first: the API server refuses CEL rules that are too deep or too costly to run here.
async fn dry_run(api: &Api, inspection: &Inspection) -> Result<(), Error> {
    let Some(live) = api.get(&inspection.crd).await? else { return Ok(()) };
    let mut write = Write::to(&live, Action::Replace(serde_json::from_str(&inspection.replacement)?));
    write.make_as(inspection.account.as_deref());
    writer::dry_run(api, &write).await
}

pub async fn has_right(api: &Api, Right { user, verb, group, resource, namespace }: &Right) -> Result<bool, Error> {
    // The groups that the API server gives a ServiceAccount.
    let own_namespace = user.split(':').nth(2).unwrap_or_default();
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{own_namespace}")];
    let attributes = json!({ "verb": verb, "group": group, "resource": resource, "namespace": namespace });
    api.is_allowed(&json!({ "user": user, "groups": groups, "resourceAttributes": attributes })).await
}

/// `namespace/name`, or the name alone.
pub fn name(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].text());
    format!("{namespace}/{name}").trim_start_matches('/').to_owned()
}
