//! Makes a reconcile's writes, and takes in what comes of them.

use marline_client::ask::{self, Learned, Planner};
use marline_client::backoff::Backoff;
use marline_client::watch::APPLY_CRDS;
use marline_client::writer::{self, Failure};
use marline_client::{Error, Response, Writer};
use marline_model::{Action, Kind, Object, Order, Reason, Version, Write, status};
use tracing::{debug, info, warn};

use super::planning::JobPlanner;
use crate::host::Host;

pub async fn carry_out<H: Host>(
    planner: &mut JobPlanner<'_, H>,
    backoff: &mut Backoff,
    writes: &[Write],
    order: Order,
) -> Result<(), Error> {
    let (host, shared, job) = (planner.host, planner.shared, planner.job);
    // Only an install is a sequence.
    let installer = (order != Order::Any).then(|| host.for_install());
    let last_manager = |write: &Write| shared.state().cache.objects.get(&write.key)?.managers.other_manager.clone();
    let mut managers = writes.iter().map(last_manager).collect::<Vec<_>>().into_iter();
    let mut writer = Writer::new(installer.as_ref().unwrap_or(host), writes, order);
    while let Some((write, result)) = writer.next().await {
        let other_manager = managers.next().flatten();
        let Response { object, warnings } = match result {
            Ok(response) => response,
            Err(failure) => {
                fail(planner, backoff, write, failure).await?;
                continue;
            }
        };
        info!("{job}: {write}");
        shared.state().tally.wrote(job, write, None);
        let seen = write.seen.as_ref().and_then(|seen| seen.resource_version.parse().ok());
        let changed_nothing = object.as_ref().is_some_and(|object| Some(object.revision()) == seen);
        if changed_nothing && matches!(write.action, Action::Status(_)) {
            warn!("{job}: the cluster's CRD for {} drops a part of the status; {APPLY_CRDS}", write.key.kind.plural);
        }
        if let (Some(field), Some(manager), false) = (&write.reverts, &other_manager, backoff.is_repeated(write)) {
            warn_on_subject(planner, Reason::EditReverted, status::reverted(&write.key, field, manager).to_string())
                .await;
        }
        planner
            .learn(object.map_or_else(|| Learned::Gone(write.key.clone(), seen.unwrap_or_default()), Learned::Object));
        backoff.succeeded(write, changed_nothing, other_manager.as_deref(), host.monotonic_clock());
        for event in &write.events {
            record(planner, event.clone()).await;
        }
        if installer.is_some() && !warnings.is_empty() {
            shared.state().tally.install_warnings += 1;
            // A warning about a Secret might quote it.
            if write.key.kind != Kind::SECRET {
                warn_on_subject(
                    planner,
                    Reason::AppliedWithWarnings,
                    format!("{}: {}", write.key, warnings.join("; ")),
                )
                .await;
            }
        }
    }
    Ok(())
}

/// A refusal that comes of a stale cache is no failure: the object is read, and the plan made again.
async fn fail<H: Host>(
    planner: &mut JobPlanner<'_, H>,
    backoff: &mut Backoff,
    write: &Write,
    failure: Failure<'_>,
) -> Result<(), Error> {
    let (host, shared, job, Failure { refused, error }) = (planner.host, planner.shared, planner.job, failure);
    // A dry run is no write, and is not counted.
    if std::ptr::eq(write, refused) {
        shared.state().tally.wrote(job, write, Some(&error));
    }
    if matches!(error.code(), Some(404 | 409 | 422)) {
        let read = ask::confirm(host, planner, &refused.key).await?;
        let latest = shared.state().cache.objects.get(&refused.key).map(Version::of).or(read);
        if latest != refused.seen {
            debug!("{job}: {refused} was planned against an older version");
            return Ok(());
        }
    }
    warn!("{job}: cannot {refused}: {error}");
    // A CSV needs no Event for this, since its status has the refusal.
    if !error.is_transient() && !backoff.has_any_failure() && !job.is_csv() {
        warn_on_subject(planner, Reason::WriteRefused, format!("cannot {refused}: {error}")).await;
    }
    backoff.failed(write, refused, &error, host.monotonic_clock());
    Ok(())
}

async fn warn_on_subject<H: Host>(planner: &JobPlanner<'_, H>, reason: Reason, message: String) {
    let now = planner.host.wall_clock();
    let event = planner
        .shared
        .state()
        .cache
        .objects
        .get(planner.job.key())
        .map(|about| status::event(about, true, reason, &message, now));
    if let Some(event) = event {
        record(planner, event).await;
    }
}

async fn record<H: Host>(planner: &JobPlanner<'_, H>, event: Object) {
    let write = Write::create(event);
    let error = writer::write(planner.host, &write).await.err();
    planner.shared.state().tally.wrote(planner.job, &write, error.as_ref());
    if let Some(error) = error {
        debug!("{}: cannot record an Event: {error}", planner.job);
    }
}
