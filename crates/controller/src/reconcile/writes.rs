//! Makes a reconcile's writes, and takes in what comes of them.

use std::time::Instant;

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use marline_plan::model::{Kind, Object, Question, Version, Write};
use marline_plan::status;
use tracing::{debug, info, warn};

use super::Reconcile;
use crate::api::{Api, Error, Outcome, Warnings};
use crate::preflight;
use crate::questions::{self, Answer};

impl Reconcile<'_> {
    /// Makes the writes in order, until one fails. A check that fails counts as a refusal of the first.
    pub(super) async fn install(&mut self, writes: &[Write], needs_dry_run: bool) -> Result<(), Error> {
        let api = self.engine.api.for_install();
        if needs_dry_run && let Some((index, error)) = preflight::first_refusal(&api, writes).await {
            return self.fail(&writes[0], &writes[index], error).await;
        }
        let warnings = Warnings::default();
        let api = api.noting(&warnings);
        for write in writes {
            if !self.carry_out(&api, write).await? {
                break;
            }
            self.pass_on(write, warnings.take()).await;
        }
        Ok(())
    }

    /// Such as for a deprecated API. Those about a Secret might quote it.
    async fn pass_on(&self, write: &Write, warnings: Vec<String>) {
        if warnings.is_empty() {
            return;
        }
        self.engine.state().tally.install_warnings += 1;
        let plan = self.engine.state().cache.objects.get(self.job.key()).cloned();
        if let Some(plan) = plan.filter(|_| write.key.kind != Kind::SECRET) {
            let message = format!("{}: {}", write.key, warnings.join("; "));
            self.record(status::event(&plan, true, "AppliedWithWarnings", &message, Timestamp::now())).await;
        }
    }

    /// Makes every write, whatever comes of the others.
    pub(super) async fn carry_out_all(&mut self, writes: &[Write]) -> Result<(), Error> {
        let (api, width) = (&self.engine.api, self.engine.state().queue.width(self.lane));
        // An account that may not `bind` needs a role to exist before its binding.
        let stands_alone = |write: &Write| write.seen.is_none() && write.account.is_none() && write.dry_runs.is_empty();
        let runs = writes.chunk_by(|a, b| stands_alone(a) && stands_alone(b));
        for batch in runs.flat_map(|run| run.chunks(width)).collect::<Vec<_>>() {
            if let [write] = batch {
                self.carry_out(api, write).await?;
                continue;
            }
            let sent: Vec<_> = batch.iter().map(|write| self.send(api, write)).collect();
            for (write, result) in batch.iter().zip(join_all(sent).await) {
                self.take_result(write, None, result).await?;
            }
        }
        Ok(())
    }

    /// False if the write was refused.
    async fn carry_out(&mut self, api: &Api, write: &Write) -> Result<bool, Error> {
        for dry_run in &write.dry_runs {
            if let Err(error) = api.dry_run(dry_run).await {
                return self.fail(write, dry_run, error).await.map(|()| false);
            }
        }
        let other_manager =
            self.engine.state().cache.objects.get(&write.key).and_then(|live| live.managers.other_manager.clone());
        let result = self.send(api, write).await;
        self.take_result(write, other_manager, result).await
    }

    /// `other_manager` is the field manager that had written the object last.
    async fn take_result(
        &mut self,
        write: &Write,
        other_manager: Option<String>,
        result: Result<Outcome, Error>,
    ) -> Result<bool, Error> {
        let seen = write.seen.as_ref().and_then(|seen| seen.resource_version.parse::<u128>().ok());
        let changed_nothing = match result {
            Err(error) => return self.fail(write, write, error).await.map(|()| false),
            Ok(Outcome::Gone) => {
                self.engine.learn(|cache| cache.remove(&write.key, seen.unwrap_or_default() + 1));
                false
            }
            Ok(Outcome::Written(object)) => {
                let changed_nothing = Some(object.revision()) == seen;
                self.saw(object);
                changed_nothing
            }
        };
        info!("{}: {write}", self.job);
        self.backoff.succeeded(write, changed_nothing, other_manager.as_deref(), Instant::now());
        for event in &write.events {
            self.record(event.clone()).await;
        }
        Ok(true)
    }

    async fn send(&self, api: &Api, write: &Write) -> Result<Outcome, Error> {
        let result = api.write(write).await;
        self.engine.state().tally.wrote(self.job, write, result.as_ref().err());
        result
    }

    async fn record(&self, event: Object) {
        if let Err(error) = self.send(&self.engine.api, &Write::create(event)).await {
            debug!("{}: cannot record an Event: {error}", self.job);
        }
    }

    /// A refusal that comes of a stale cache is no failure: the object is read, and the plan made again.
    async fn fail(&mut self, write: &Write, refused: &Write, error: Error) -> Result<(), Error> {
        if matches!(error.code(), Some(404 | 409 | 422)) {
            let question = Question::Confirm(refused.key.clone());
            let (held, answer) = (self.held(&question), questions::answer(&self.engine.api, &question).await?);
            let read = if let Answer::Objects(objects) = &answer { objects.first().map(Version::of) } else { None };
            self.take_in(&question, held, answer);
            let now = self.engine.state().cache.objects.get(&refused.key).map(Version::of).or(read);
            if now != refused.seen {
                debug!("{}: {refused} was planned against an older version", self.job);
                return Ok(());
            }
        }
        warn!("{}: cannot {refused}: {error}", self.job);
        // Only a CSV has a status that could say it.
        let about = self.engine.state().cache.objects.get(self.job.key()).cloned();
        let is_news = !error.is_transient() && !self.backoff.has_any_failure() && !self.job.is_csv();
        if let Some(about) = about.filter(|_| is_news) {
            let message = format!("cannot {refused}: {error}");
            self.record(status::event(&about, true, "WriteRefused", &message, Timestamp::now())).await;
        }
        self.backoff.failed(write, refused, &error, Instant::now());
        Ok(())
    }
}
