//! The users' objects of a CRD, which may be too many to hold at once.

use anyhow::{Context, Result, bail};
use http::Method;
use kube::core::params::ListParams;
use marline_client::inspection::name;
use marline_client::{Api, paths, writer};
use marline_model::json::Json;
use marline_model::typed::{Crd, CrdVersion};
use marline_model::{Action, Write};
use serde_json::{Value, json};

const PAGE: u32 = 200;

/// Calls `visit` for each object listed at `path`, a page at a time.
async fn each(api: &Api, path: &str, mut visit: impl AsyncFnMut(Value) -> Result<()>) -> Result<()> {
    let mut pages = api.pages(path, ListParams::default().limit(PAGE));
    while let Some(items) = pages.next().await.with_context(|| format!("cannot list {path}"))? {
        for item in items {
            visit(serde_json::from_str(item.get())?).await?;
        }
    }
    Ok(())
}

/// A CRD's objects, reached through a version that needs no conversion if one is served.
pub struct Instances<'a> {
    api: &'a Api,
    crd: &'a Crd,
    root: String,
}

impl<'a> Instances<'a> {
    pub fn of(api: &'a Api, crd: &'a Crd) -> Self {
        let served = crd.versions().filter(|version| version.is_served());
        let version = served.max_by_key(|version| version.is_storage()).map_or("", CrdVersion::name);
        Self { api, crd, root: format!("/apis/{}/{version}", crd.group()) }
    }

    fn list_path(&self) -> String {
        format!("{}/{}", self.root, self.crd.plural())
    }

    /// How many there are, and the name of the first.
    pub async fn count(&self) -> Result<(usize, String)> {
        let (mut count, mut first) = (0, None);
        let tally = async |object: Value| {
            count += 1;
            first.get_or_insert_with(|| name(&object));
            Ok(())
        };
        each(self.api, &self.list_path(), tally).await?;
        Ok((count, first.unwrap_or_default()))
    }

    /// Sends one request for each object. One that has gone meanwhile is no error.
    async fn send_to_each(&self, method: Method, verb: &str) -> Result<usize> {
        let mut count = 0;
        let send = async |object: Value| {
            let scope = object["metadata"]["namespace"]
                .as_str()
                .map(|namespace| format!("/namespaces/{namespace}"))
                .unwrap_or_default();
            let plural = self.crd.plural();
            let path = format!("{}{scope}/{plural}/{}", self.root, paths::escape(object["metadata"]["name"].text()));
            count += 1;
            match self.api.call(method.clone(), &path, Some(&json!({}))).await {
                Err(error) if error.code() != Some(404) => {
                    bail!("cannot {verb} {} {}: {error}", object["kind"].text(), name(&object))
                }
                _ => Ok(()),
            }
        };
        each(self.api, &self.list_path(), send).await?;
        Ok(count)
    }

    pub async fn delete(&self) -> Result<usize> {
        self.send_to_each(Method::DELETE, "delete").await
    }

    /// Rewrites every object in the storage version, then records that no other is stored. An empty patch changes no
    /// content, but the API server stores its result anew.
    pub async fn migrate(&self) -> Result<usize> {
        let count = self.send_to_each(Method::PATCH, "rewrite").await?;
        let key = &self.crd.key;
        let Some(live) = self
            .api
            .get(key)
            .await?
            .map(Crd::from)
            .filter(|live| live.spec().storage_version() == self.crd.spec().storage_version())
        else {
            bail!("the storage version of {key} changed meanwhile; run this again");
        };
        let mut status = live.status().clone();
        status["storedVersions"] = json!([live.spec().storage_version()]);
        writer::write(self.api, &Write::to(&live, Action::Status(status)))
            .await
            .with_context(|| format!("cannot update the status of {key}"))?;
        Ok(count)
    }
}
