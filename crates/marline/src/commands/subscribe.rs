use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bundle_schema::Range;
use marline_client::Writer;
use marline_model::typed::{CatalogSource, Typed};
use marline_model::{Key, Kind, Object, Order, names};
use marline_subscription::Outcome;
use marline_subscription::subscribe::{Request, plan};
use serde_json::Value;

use crate::cluster::{Cluster, Connection, namespace_name};
use crate::packages::{self, StillLoading};
use crate::sources::RegistryArgs;
use crate::waiting::{Progress, Timeout};

/// What stays the same for this long is not about to clear by itself.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The package, as marline search lists it
    package: String,
    /// The channel to follow [default: the package's default]
    #[arg(long)]
    channel: Option<String>,
    /// The versions that may be installed, such as 1.2.3 or ">=1.2.0 <2.0.0"
    #[arg(long = "version", value_name = "RANGE", value_parser = Range::pin)]
    range: Option<Range>,
    /// Install and upgrade only after marline approve
    #[arg(long)]
    manual: bool,
    /// The CatalogSource to take it from [default: the one with the highest priority]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Where the global catalogs are, for a cluster that does not serve packagemanifests
    #[arg(long, value_name = "NAMESPACE", default_value = names::CATALOG_NAMESPACE, value_parser = namespace_name)]
    catalog_namespace: String,
    /// The namespace to install into [default: the context's; in place of `default`, `operators` if that fits]
    #[arg(short, long, value_parser = namespace_name)]
    namespace: Option<String>,
    /// A namespace for the operator to watch, if the namespace has no OperatorGroup yet [default: all, or else its own]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    target_namespace: Vec<String>,
    /// Return when the operator serves or, with --manual, when it awaits approval
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    registries: RegistryArgs,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut progress = Progress::start(args.timeout);
    progress.doing("looking for the package");
    let offers = offers(&args, &cluster, &mut progress).await?;
    let mut snapshot = cluster.snapshot(&[Kind::NAMESPACE, Kind::OPERATOR_GROUP, Kind::SUBSCRIPTION]).await?;
    let request = Request {
        package: &args.package,
        channel: args.channel.as_deref(),
        range: args.range.as_ref(),
        is_manual: args.manual,
        source: args.source.as_deref(),
        namespace: args.namespace.as_deref(),
        default_namespace: &cluster.namespace,
        targets: &args.target_namespace,
    };
    let (subscription, writes) =
        snapshot.plan(|view| plan(&request, &offers, view)).await?.map_err(anyhow::Error::msg)?;

    if writes.is_empty() {
        progress.done(&format!("{subscription} is up to date"));
    }
    let mut writer = Writer::new(&cluster.api, &writes, Order::Sequence);
    while let Some((write, result)) = writer.next().await {
        result.map_err(|failure| failure.error).with_context(|| format!("cannot {write}"))?;
        progress.done(&format!("{} {}d", write.key, write.verb()));
    }
    if !args.wait {
        progress.done(&format!("marline status {} -n {} shows how far it is", args.package, subscription.namespace));
        return Ok(());
    }
    // An edit of an annotation makes no new generation, and OLM's CRDs keep no observedGeneration.
    if writes.iter().any(|write| write.seen.is_some()) {
        progress.after_an_edit().await;
    }
    until_done(&cluster, &subscription, &offers, &mut progress).await
}

async fn until_done(cluster: &Cluster, key: &Key, offers: &[Value], progress: &mut Progress) -> Result<()> {
    let (mut last, mut since) = (Outcome::Unreported, Instant::now());
    loop {
        let subscription = cluster.api.get(key).await?.with_context(|| format!("{key} was deleted meanwhile"))?;
        let outcome = Outcome::of(&subscription.into(), offers);
        if outcome != last {
            (last, since) = (outcome, Instant::now());
        }
        let reason = match (&last, since.elapsed() > PATIENCE) {
            (Outcome::Unreported, false) => format!("waiting for the status of {key}"),
            (Outcome::Unreported, true) => format!("{key} gets no status; see that marline controller is running"),
            (Outcome::Failed(why), true) => bail!("{why}"),
            (Outcome::Failed(why) | Outcome::Waiting(why), _) => why.clone(),
            (Outcome::Done { message, note }, _) => {
                note.iter().for_each(|why| progress.tell(&format!("note: no upgrade can be taken. {why}")));
                progress.done(message);
                return Ok(());
            }
        };
        progress.wait(reason).await?;
    }
}

/// Just after `marline setup`, the catalog that has the package may still be on its way.
async fn offers(args: &Args, cluster: &Cluster, progress: &mut Progress) -> Result<Vec<Value>> {
    let (namespace, global) = (args.namespace.as_ref().unwrap_or(&cluster.namespace), &args.catalog_namespace);
    // OLM's server does not say that it is waiting for a catalog.
    let is_connecting = |source: &Object| CatalogSource::of(source).state() == CatalogSource::CONNECTING;
    loop {
        let error = match packages::offers(cluster, &args.registries, namespace, global, &args.package).await {
            Ok(offers) => return Ok(offers),
            Err(error) => error,
        };
        let sources = cluster.api.list(Kind::CATALOG_SOURCE, global, Default::default()).await.unwrap_or_default();
        let reason = match sources.into_iter().find(is_connecting) {
            Some(source) => format!("{} is not found yet, and {} is still being read", args.package, source.key),
            None if error.is::<StillLoading>() => error.to_string(),
            None => return Err(error),
        };
        progress.wait(reason).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
