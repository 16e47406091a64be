use anyhow::{Context, Result, bail};
use http::Method;
use kube::core::params::ListParams;
use marline_controller::api::{self, Api};
use marline_plan::json::Json;
use marline_plan::model::{Key, Kind, Object, View};
use marline_plan::names;
use marline_plan::package;

use crate::cluster::Connection;
use crate::instances::Instances;
use crate::operators::{self, Named};
use crate::output;
use crate::waiting::Progress;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    operator: Named,
    /// Also delete the operator's CRDs, and every object of theirs
    #[arg(long)]
    delete_crds: bool,
    /// With --delete-crds, do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Show what would go, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// What an uninstall touches.
struct Removal {
    /// Subscriptions first, or they would bring the operator back. Then the CSVs, oldest first.
    doomed: Vec<Key>,
    crds: Vec<Key>,
    /// Another operator that owns or requires one of the CRDs.
    shared: Option<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let (api, namespace) = (&cluster.api, args.operator.namespace.as_ref().unwrap_or(&cluster.namespace));
    let removal = cluster
        .snapshot(&[Kind::CSV, Kind::SUBSCRIPTION])
        .await?
        .plan(|view| Removal::of(&args.operator.name, namespace, view))
        .await??;
    if let Some(shared) = removal.shared.as_ref().filter(|_| args.delete_crds) {
        bail!("{shared}; uninstall that first, or leave out --delete-crds");
    }
    let mut crds = Vec::new();
    for key in &removal.crds {
        crds.extend(api.get(key).await?);
    }

    let total = describe(api, &removal, &crds, args.delete_crds).await?;
    if args.dry_run {
        output::say("Nothing was written.");
        return Ok(());
    }
    cluster.refuse_beside_olm().await?;
    if args.delete_crds
        && !args.yes
        && !output::confirm(&format!("Delete {} CRDs and their {total} objects? [y/N]", crds.len()))?
    {
        bail!("not confirmed, so nothing was deleted; answer y, or pass --yes");
    }

    let mut progress = Progress::start(args.operator.timeout);
    if args.delete_crds {
        delete_crds(api, &crds, &mut progress).await?;
    } else {
        for crd in crds.iter().filter(|crd| needs_migration(crd)) {
            let count = Instances::of(api, crd)
                .migrate()
                .await
                .context("the operator stays, since its objects could not be read without it")?;
            progress.done(&format!("{count} objects of {} rewritten in the storage version", crd.key));
        }
    }
    for key in &removal.doomed {
        delete(api, key).await?;
    }
    for key in &removal.doomed {
        progress.until_gone(api, key).await?;
        progress.done(&format!("{key} deleted"));
    }
    remove_own_group(api, namespace, &progress).await
}

impl Removal {
    fn of(name: &str, namespace: &str, view: &View) -> Result<Self> {
        let csvs = operators::find(name, namespace, view)?;
        // One that has no status yet would adopt the CSV, and then restore it.
        let follows = |subscription: &&Object| {
            csvs.iter().any(|csv| {
                subscription.follows(csv)
                    || package::stated(csv).is_some_and(|package| subscription["spec"]["name"] == package)
            })
        };
        let subscriptions = view.within(Kind::SUBSCRIPTION, namespace).into_iter().filter(follows);
        let doomed: Vec<Key> = subscriptions.chain(&csvs).map(|object| object.key.clone()).collect();

        let crds = operators::crds(&csvs, &["owned"]);
        let shared = view.all(Kind::CSV).into_iter().filter(|other| !doomed.contains(&other.key)).find_map(|other| {
            let crd = operators::crds([other], &["owned", "required"]).into_iter().find(|crd| crds.contains(crd))?;
            Some(format!("{} uses {crd} too", other.key))
        });
        Ok(Self { doomed, crds, shared })
    }
}

/// Objects stored in several versions can be read only while the operator converts them.
fn needs_migration(crd: &Object) -> bool {
    crd.annotation(names::CONVERSION).is_some() && crd["status"]["storedVersions"].items().len() > 1
}

/// Says what goes and what stays, and returns how many of the users' objects go.
async fn describe(api: &Api, removal: &Removal, crds: &[Object], delete_crds: bool) -> Result<usize> {
    let mut going: Vec<String> = removal.doomed.iter().map(ToString::to_string).collect();
    going.push("their webhooks, Deployments, certificates, accounts and RBAC".into());
    let (mut staying, mut total) = (Vec::new(), 0);
    for crd in crds {
        if delete_crds {
            let (count, _) = Instances::of(api, crd).count().await?;
            total += count;
            going.push(format!("{} and its {count} objects", crd.key));
        } else {
            let fate = match (needs_migration(crd), crd.annotation(names::CONVERSION)) {
                (true, _) => ", rewritten in the storage version, which alone stays served",
                (false, Some(_)) => ", served in the storage version alone",
                (false, None) => "",
            };
            staying.push(format!("{} and its objects{fate}", crd.key));
        }
    }
    output::section("To be deleted", &going);
    output::section("Staying", &staying);
    Ok(total)
}

/// Every object goes before any CRD, and all while the operator runs: it may need each of its APIs to serve a
/// finalizer.
async fn delete_crds(api: &Api, crds: &[Object], progress: &mut Progress) -> Result<()> {
    for crd in crds {
        Instances::of(api, crd).delete().await?;
    }
    for crd in crds {
        while let (count @ 1.., first) = Instances::of(api, crd).count().await? {
            progress
                .wait(format!("waiting for the finalizers of {count} objects of {}, such as {first}", crd.key))
                .await?;
        }
    }
    for crd in crds {
        delete(api, &crd.key).await?;
        progress.until_gone(api, &crd.key).await?;
        progress.done(&format!("{} deleted", crd.key));
    }
    Ok(())
}

async fn delete(api: &Api, key: &Key) -> Result<()> {
    match api.call(Method::DELETE, &api::path(key), None).await {
        Err(error) if error.code() != Some(404) => bail!("cannot delete {key}: {error}"),
        _ => Ok(()),
    }
}

async fn remove_own_group(api: &Api, namespace: &str, progress: &Progress) -> Result<()> {
    let list = async |kind| api.list(kind, namespace, ListParams::default()).await;
    if list(Kind::CSV).await?.iter().any(|csv| csv.key.kind == Kind::CSV) || !list(Kind::SUBSCRIPTION).await?.is_empty()
    {
        return Ok(());
    }
    // One that an admin has since scoped to an account is the admin's.
    let is_ours = |group: &&Object| {
        group.annotation(names::MADE_BY_INSTALL).is_some() && group["spec"]["serviceAccountName"].is_zero()
    };
    for group in list(Kind::OPERATOR_GROUP).await?.iter().filter(is_ours) {
        delete(api, &group.key).await?;
        progress.done(&format!("{} deleted", group.key));
    }
    Ok(())
}
