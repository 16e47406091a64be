//! The users' objects of a CRD, which may be too many to hold at once.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use kube::core::params::ListParams;
use marline_model::json::Json;
use marline_model::typed::{Crd, CrdVersion};
use marline_model::{Action, Object, Version};
use serde_json::{Value, json};

use crate::api::JSON;
use crate::inspection::name;
use crate::pages::Pages;
use crate::send::MERGE;
use crate::server::Request;
use crate::{Api, Error, decode, paths};

const PAGE: u32 = 500;
const AT_ONCE: usize = 16;

/// The request at which work on a CRD's objects stopped.
#[derive(Debug, thiserror::Error)]
#[error("cannot {what}: {error}")]
pub struct Halt {
    what: String,
    error: Error,
}

impl Halt {
    /// For a status that a tenant may read. The API server's message would name an object of any namespace.
    pub(crate) fn anonymous(self) -> Error {
        match self.error {
            Error::Refused { code, .. } => Error::Refused { code, message: format!("the API server answered {code}") },
            error => error,
        }
    }
}

/// A CRD's objects, reached through a version that needs no conversion if one is served.
pub struct Instances<'a> {
    api: &'a Api,
    crd: &'a Crd,
    root: String,
    at_once: usize,
    /// Is told how many are done.
    progress: &'a (dyn Fn(usize) + Sync),
}

impl<'a> Instances<'a> {
    /// They are written one at a time, so that the controller slows down with the API server.
    pub fn of(api: &'a Api, crd: &'a Crd) -> Self {
        let served = crd.versions().filter(|version| version.is_served());
        let version = served.max_by_key(|version| version.is_storage()).map_or("", CrdVersion::name);
        Self { api, crd, root: format!("/apis/{}/{version}", crd.group()), at_once: 1, progress: &|_| {} }
    }

    /// For a person who waits: several are written at once.
    pub fn for_a_command(self, progress: &'a (dyn Fn(usize) + Sync)) -> Self {
        Self { at_once: AT_ONCE, progress, ..self }
    }

    /// How many of them `counts`, given their metadata, and the name of the first.
    pub async fn count(&self, counts: impl Fn(&Value) -> bool) -> Result<(usize, String), Halt> {
        let (mut count, mut first, mut pages) = (0, None, self.pages());
        while let Some(objects) = self.next(&mut pages).await? {
            count += objects.iter().filter(|object| counts(object)).count();
            first = first.or_else(|| objects.iter().find(|object| counts(object)).map(name));
        }
        Ok((count, first.unwrap_or_default()))
    }

    pub async fn delete(&self) -> Result<usize, Halt> {
        self.send_to_each(Method::DELETE, "delete", None).await
    }

    /// Rewrites every object in the storage version, as `account` if there is one, then records that no other is
    /// stored. An empty patch changes no content, but the API server stores its result anew. Also returns the CRD.
    pub async fn migrate(&self, account: Option<&str>) -> Result<(usize, Object), Halt> {
        let count = self.send_to_each(Method::PATCH, "rewrite", account).await?;
        let (key, storage) = (&self.crd.key, self.crd.spec().storage_version());
        let halt = |error| Halt { what: format!("update the status of {key}"), error };
        let live = self.api.get(key).await.map_err(halt)?.map(Crd::from);
        let Some(live) = live.filter(|live| live.spec().storage_version() == storage) else {
            let message = "its storage version changed meanwhile; run this again".into();
            return Err(halt(Error::Refused { code: 409, message }));
        };
        let request =
            Request { key, seen: Some(Version::of(&live)), action: &Action::Migrate, account: None, is_dry_run: false };
        let stored = [Action::set("/status/storedVersions", json!([storage]))];
        let (text, _) =
            self.api.patch(&request, &format!("{}/status", paths::path(key)), &stored).await.map_err(halt)?;
        Ok((count, decode::cached(key.kind, &text)))
    }

    async fn send_to_each(&self, method: Method, verb: &str, account: Option<&str>) -> Result<usize, Halt> {
        let (mut count, mut pages, mut sending) = (0, self.pages(), FuturesUnordered::new());
        loop {
            let page = self.next(&mut pages).await?;
            let is_last = page.is_none();
            let mut objects = page.unwrap_or_default().into_iter();
            // The last requests of a page are still on their way while the next page is read.
            while objects.len() > 0 || is_last {
                while sending.len() < self.at_once
                    && let Some(object) = objects.next()
                {
                    sending.push(self.send(&method, verb, object, account));
                }
                let Some(sent) = sending.next().await else { return Ok(count) };
                sent?;
                count += 1;
                (self.progress)(count);
            }
        }
    }

    /// An object that has gone meanwhile is no error.
    async fn send(&self, method: &Method, verb: &str, object: Value, account: Option<&str>) -> Result<(), Halt> {
        let content_type = if method == Method::PATCH { MERGE } else { JSON };
        let request = Request { key: &self.crd.key, seen: None, action: &Action::Migrate, account, is_dry_run: false };
        let metadata = &object["metadata"];
        let scope = metadata["namespace"].as_str().map(|namespace| format!("/namespaces/{namespace}"));
        let own_name = paths::escape(metadata["name"].text());
        let path = format!("{}{}/{}/{own_name}", self.root, scope.unwrap_or_default(), self.crd.plural());
        match self.api.http(&request, method.clone(), &path, content_type, &json!({})).await {
            Err(error) if error.code() != Some(404) => {
                Err(Halt { what: format!("{verb} {} {}", self.crd.kind_name(), name(&object)), error })
            }
            _ => Ok(()),
        }
    }

    fn pages(&self) -> Pages<'_> {
        self.api.pages(&format!("{}/{}", self.root, self.crd.plural()), ListParams::default().limit(PAGE)).of_metadata()
    }

    async fn next(&self, pages: &mut Pages<'_>) -> Result<Option<Vec<Value>>, Halt> {
        let halt = |error| Halt { what: format!("list {}/{}", self.root, self.crd.plural()), error };
        let Some(items) = pages.next().await.map_err(halt)? else { return Ok(None) };
        let objects = items.iter().map(|item| serde_json::from_str(item.get())).collect::<Result<_, _>>();
        objects.map(Some).map_err(|error| halt(error.into()))
    }
}
