//! `--remove-olm`. `marline_plan::olm::removal` decides what goes.

use anyhow::{Context, Result, anyhow, ensure};
use marline_client::writer;
use marline_model::{Kind, Write};
use marline_plan::olm::removal;

use super::Args;
use crate::cluster::Cluster;
use crate::inspect::Controller;
use crate::output;
use crate::waiting::Progress;

pub async fn run(args: &Args, cluster: &Cluster) -> Result<()> {
    let (api, namespace) = (&cluster.api, &args.olm_namespace);
    let mut snapshot = cluster.snapshot(&removal::KINDS).await?;
    let writes = snapshot.plan(|view| removal::plan(namespace, view)).await?.map_err(|problem| anyhow!("{problem}"))?;
    cluster.refuse_beside_olm().await?;
    ensure!(
        Controller::find(api).await.0 == Controller::Running,
        "no marline controller holds the Lease, so OLM stays; run marline setup, and see marline status -A"
    );
    if writes.is_empty() {
        output::say(&format!("Nothing of OLM's was found in namespace {namespace}; --olm-namespace names another."));
        return Ok(());
    }
    if args.check {
        output::section("To be deleted", &writes.iter().map(|write| write.key.to_string()).collect::<Vec<_>>());
        output::say("Nothing was written.");
        return Ok(());
    }

    let mut progress = Progress::start(args.timeout);
    for write @ Write { key, .. } in &writes {
        match writer::write(api, write).await {
            Err(error) if error.code() == Some(404) => {}
            deleted => drop(deleted.with_context(|| format!("cannot delete {key}, so run this again"))?),
        }
        // The package server's pods use OLM's account.
        if key.kind == Kind::CSV {
            progress.until_gone(api, key).await?;
        }
        progress.done(&format!("{key} deleted"));
    }
    Ok(())
}
