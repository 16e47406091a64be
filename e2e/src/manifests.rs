//! Applies the parts of `deploy/` that every test cluster needs: the CRDs, and marline's ServiceAccount and RBAC.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use kube::Client;
use serde_json::Value;

use crate::objects::{self, Objects, has_condition};
use crate::{kind, wait_for};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

pub(crate) async fn apply(client: &Client) -> Result<()> {
    let deploy = Path::new(DEPLOY);
    let mut crds = Vec::new();
    for entry in fs::read_dir(deploy.join("crds")).context("cannot read deploy/crds")? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            crds.extend(read(&path)?);
        }
    }
    try_join_all(crds.iter().map(|crd| establish(client, crd))).await?;

    let rbac = deploy.join("rbac.yaml");
    if rbac.exists() {
        for object in read(&rbac)? {
            objects::apply_manifest(client, &object).await?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Value>> {
    let cannot_read = || format!("cannot read {}", path.display());
    serde_saphyr::from_multiple(&fs::read_to_string(path).with_context(cannot_read)?).with_context(cannot_read)
}

async fn establish(client: &Client, crd: &Value) -> Result<()> {
    let crds = Objects::new(client, &kind::CRD, None);
    let name = objects::name_of(crd)?;
    crds.apply(crd).await.with_context(|| format!("cannot apply the CRD {name}"))?;
    wait_for(&format!("the CRD {name} to be established"), Duration::from_secs(30), async || {
        crds.get(name).await.is_ok_and(|crd| has_condition(&crd, "Established"))
    })
    .await
}
