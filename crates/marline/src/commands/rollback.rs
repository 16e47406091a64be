use anyhow::{Context, Result, bail};
use marline_plan::install::rollback::{self, Restorer};
use marline_plan::model::{Action, Kind, Write};

use crate::cluster::Connection;
use crate::operators::{self, Named};
use crate::output;
use crate::waiting::Progress;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    operator: Named,
}

pub async fn run(Args { operator }: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    cluster.refuse_beside_olm().await?;
    let namespace = operator.namespace.as_ref().unwrap_or(&cluster.namespace);
    let mut snapshot = cluster.snapshot(&[Kind::CSV, Kind::RECORD]).await?;
    let mut csvs = snapshot.plan(|view| operators::find(&operator.name, namespace, view)).await??;
    let newest = csvs.pop().context("an operator has a CSV")?;
    let Some(older) =
        csvs.iter().rfind(|older| !older.is_deleting()).filter(|_| newest["status"]["phase"] != "Succeeded")
    else {
        bail!(
            "{} has no unfinished upgrade to undo; to go back, install the older bundle with --allow-downgrade",
            newest.key
        );
    };

    let mut progress = Progress::start(operator.timeout);
    let restores = snapshot.plan(|view| rollback::restores(&newest, view, Restorer::Caller)).await?;
    restores.findings.iter().for_each(|finding| progress.tell(&format!("warning: {}", finding.with_reason())));
    let (crds, others): (Vec<_>, Vec<_>) = restores.writes.into_iter().partition(|write| write.key.kind == Kind::CRD);
    for write in others {
        cluster.api.write(&write).await.with_context(|| format!("cannot restore {}", write.key))?;
        progress.done(&format!("{} restored", write.key));
    }
    // Pinned to the version that was read: were the upgrade to succeed first, this would be an uninstall.
    cluster
        .api
        .write(&Write::to(&newest, Action::Delete))
        .await
        .with_context(|| format!("cannot delete {}; run this again", newest.key))?;
    // CRDs wait until the new version no longer claims them. The controller restores them too, unless the group's
    // account may not, so a conflict only means that it was first.
    for write in crds {
        if let Err(error) = cluster.api.write(&write).await
            && error.code() != Some(409)
        {
            output::tell(&format!("warning: cannot restore {}: {error}", write.key));
        }
    }
    progress.until_gone(&cluster.api, &newest.key).await?;
    if csvs.len() == 1 {
        progress.until_succeeded(&cluster.api, &older.key).await?;
    }
    progress.done(&format!("rolled back from {} to {}", newest.name(), older.name()));
    Ok(())
}
