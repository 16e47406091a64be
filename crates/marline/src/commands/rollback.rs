use anyhow::{Context, Result};
use marline_client::commands;
use marline_model::{Kind, View};
use marline_plan::install::rollback;

use crate::cluster::Connection;
use crate::operators::{self, Named};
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
    let plan = |view: &View| {
        let lineage = operators::find(&operator.name, namespace, view)?;
        let rollback = rollback::plan(&lineage, view).with_context(|| {
let newest = &lineage.members[lineage.members.len() - 1].key;
format!("{newest} has no unfinished upgrade to undo; to go back, install the older bundle with --allow-downgrade")
})?;
        anyhow::Ok((rollback, lineage.members.len() == 2))
    };
    let (rollback, leaves_one) = snapshot.plan(plan).await??;

    let mut progress = Progress::start(operator.timeout);
    rollback.findings.iter().for_each(|finding| progress.tell(&format!("warning: {}", finding.with_reason())));
    let warnings = commands::roll_back(&cluster.api, &rollback, |key| progress.done(&format!("{key} restored"))).await;
    warnings.map_err(anyhow::Error::msg)?.iter().for_each(|warning| progress.tell(&format!("warning: {warning}")));
    progress.until_gone(&cluster.api, &rollback.from).await?;
    if leaves_one {
        progress.until_succeeded(&cluster.api, &rollback.to).await?;
    }
    progress.done(&format!("rolled back from {} to {}", rollback.from.name, rollback.to.name));
    Ok(())
}
