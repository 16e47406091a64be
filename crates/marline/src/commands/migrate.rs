use anyhow::{Context, Result};
use marline_client::instances::Instances;
use marline_model::Kind;
use marline_model::typed::Crd;

use crate::cluster::Connection;
use crate::waiting::{Progress, Timeout};

#[derive(clap::Args)]
pub struct Args {
    /// The CRD's name, such as widgets.example.com
    crd: String,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let key = Kind::CRD.named(&args.crd);
    let crd =
        cluster.api.get(&key).await?.with_context(|| format!("{key} does not exist; kubectl get crd lists them"))?;
    let crd = Crd::from(crd);
    let progress = Progress::start(Timeout::NONE);
    let counter = progress.counter(&key, "rewritten");
    let (count, _) = Instances::of(&cluster.api, &crd).for_a_command(&counter).migrate(None).await?;
    progress.done(&format!("{key} now stores only {} ({count} objects rewritten)", crd.spec().storage_version()));
    Ok(())
}
