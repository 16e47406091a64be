//! What came of one subject's recent writes, so that marline neither fights another manager nor hammers a refusal.
//! It is only in memory: after a restart, each such write is tried once more.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use marline_model::status::WriteFailure;
use marline_model::typed::Caller;
use marline_model::{Action, Key, Kind, Version, Write};

use crate::error::Error;

/// After this many repairs of one field in quick succession, another field manager is taken to be undoing them.
const FIGHT: u32 = 5;
const SOON: Duration = Duration::from_secs(5);
const LONGEST_REPAIR_DELAY: Duration = Duration::from_secs(300);
/// For what requests fail, or slip through, without.
const LONGEST_URGENT_DELAY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// Each attempt reads a whole bundle, and sends a dry run of each object.
const LAST_INSTALL_RETRY: Duration = Duration::from_secs(30);
const LAST_OPTIONAL_RETRY: Duration = Duration::from_secs(60);
/// A transient error is retried, and is not yet worth a change of status.
const PATIENCE: u32 = 4;

#[derive(Default)]
pub struct Backoff {
    entries: HashMap<(Key, u64), Entry>,
    is_of_install: bool,
}

struct Entry {
    count: u32,
    not_before: Instant,
    failure: Option<WriteFailure>,
    has_failed: bool,
    /// The write changed nothing in this version, as when the server drops a field behind a feature gate.
    futile_at: Option<Version>,
}

pub enum Advice {
    Go,
    /// It holds the time of the next attempt, or `None` if another would change nothing.
    Hold(Option<Instant>, Option<WriteFailure>),
}

impl Backoff {
    pub fn for_install() -> Self {
        Self { is_of_install: true, ..Self::default() }
    }

    pub fn advise(&self, write: &Write, now: Instant) -> Advice {
        match self.entries.get(&identity(write)) {
            Some(entry) if entry.futile_at.is_some() && entry.futile_at == write.seen => Advice::Hold(None, None),
            Some(entry) if entry.not_before > now => {
                Advice::Hold(Some(entry.not_before), entry.failure.clone().filter(|_| entry.has_failed))
            }
            _ => Advice::Go,
        }
    }

    pub fn has_failed(&self, write: &Write) -> bool {
        self.entries.get(&identity(write)).is_some_and(|entry| entry.has_failed)
    }

    /// Whether the same write was made, or tried, a moment ago.
    pub fn is_repeated(&self, write: &Write) -> bool {
        self.entries.contains_key(&identity(write))
    }

    pub fn has_any_failure(&self) -> bool {
        self.entries.values().any(|entry| entry.has_failed)
    }

    /// `other_manager` is the field manager that wrote the object last.
    pub fn succeeded(&mut self, write: &Write, changed_nothing: bool, other_manager: Option<&str>, now: Instant) {
        let is_repair = write.field.is_some() || write.seen.is_none() && write.key.kind != Kind::SECRET;
        let earlier =
            self.entries.remove(&identity(write)).filter(|entry| !entry.has_failed && now < entry.conflict_ends_at());
        if !is_repair && !changed_nothing {
            return;
        }
        let count = earlier.map_or(1, |entry| entry.count + 1);
        let delay = count
            .checked_sub(FIGHT)
            .map(|rounds| doubled(Duration::from_secs(1), rounds, longest_repair_delay(write)))
            .filter(|_| !changed_nothing);
        let failure = delay.map(|_| WriteFailure::contested(write, other_manager));
        let futile_at = write.seen.clone().filter(|_| changed_nothing);
        self.entries.insert(
            identity(write),
            Entry { count, not_before: now + delay.unwrap_or_default(), failure, has_failed: false, futile_at },
        );
    }

    /// `refused` is `write` itself, or one of its dry runs.
    pub fn failed(&mut self, write: &Write, refused: &Write, error: &Error, now: Instant) {
        let count =
            self.entries.get(&identity(write)).filter(|entry| entry.has_failed).map_or(1, |entry| entry.count + 1);
        let longest = if self.is_of_install { LAST_INSTALL_RETRY } else { LAST_RETRY };
        let delay = doubled(FIRST_RETRY, count, if write.is_optional() { LAST_OPTIONAL_RETRY } else { longest });
        let failure = (!error.is_transient() || count >= PATIENCE).then(|| {
            WriteFailure::refused(refused, &error.to_string(), error.code() == Some(403), !write.is_optional())
        });
        self.entries.insert(
            identity(write),
            Entry { count, not_before: now + delay, failure, has_failed: true, futile_at: None },
        );
    }

    /// The fields that another manager keeps changing, each with the time after which, left alone, it is no longer
    /// reported.
    pub fn fights(&self, now: Instant) -> Vec<(Instant, WriteFailure)> {
        let mut entries: Vec<_> =
            self.entries.iter().filter(|(_, entry)| !entry.has_failed && now < entry.conflict_ends_at()).collect();
        entries.sort_by_key(|(identity, _)| *identity);
        entries.dedup_by_key(|((key, _), entry)| (key, entry.failure.is_some()));
        entries.into_iter().filter_map(|(_, entry)| Some((entry.conflict_ends_at(), entry.failure.clone()?))).collect()
    }

    /// False if nothing is left to remember.
    pub fn prune(&mut self, now: Instant) -> bool {
        let memory = |entry: &Entry| if entry.has_failed { LAST_OPTIONAL_RETRY } else { Duration::ZERO };
        self.entries.retain(|_, entry| entry.futile_at.is_some() || now < entry.conflict_ends_at() + memory(entry));
        !self.entries.is_empty()
    }
}

impl Entry {
    fn conflict_ends_at(&self) -> Instant {
        self.not_before + SOON
    }
}

fn longest_repair_delay(write: &Write) -> Duration {
    let kind = write.key.kind;
    let is_called_through = Caller::KINDS.contains(&kind) || matches!(kind, Kind::SERVICE | Kind::SECRET);
    let is_cosmetic = write.field.as_ref().is_some_and(|field| field.starts_with("metadata"));
    if is_called_through && !is_cosmetic { LONGEST_URGENT_DELAY } else { LONGEST_REPAIR_DELAY }
}

fn doubled(first: Duration, times: u32, limit: Duration) -> Duration {
    (first * 2u32.pow(times.min(16))).min(limit)
}

/// Tells the same write from another to the same object, so that a corrected CSV is not held up by the old one's
/// refusals.
fn identity(write: &Write) -> (Key, u64) {
    let mut hasher = FixedState::default().build_hasher();
    std::mem::discriminant(&write.action).hash(&mut hasher);
    // A Secret's keys and a status's times are new with each plan.
    match &write.action {
        _ if write.key.kind == Kind::SECRET && write.field.is_none() => {}
        // So is the time in a new release record.
        _ if write.key.kind == Kind::RECORD && write.seen.is_none() => {}
        // A copied CSV's body is not hashed: each holds a whole CSV, and there are thousands.
        _ if write.key.kind == Kind::COPIED_CSV => {}
        Action::Apply(body) | Action::Create(body) | Action::Replace(body) | Action::Merge(body) => {
            body.hash(&mut hasher)
        }
        Action::Patch(operations) => operations.hash(&mut hasher),
        Action::Status(_) | Action::Delete | Action::Orphan | Action::MergeManagers | Action::Migrate => {}
    }
    (write.key.clone(), hasher.finish())
}

#[cfg(test)]
mod tests {
    use marline_model::Object;
    use serde_json::json;

    use super::*;

    fn repair(value: &str) -> Write {
        Write::annotate(&Object::at(Kind::SERVICE.key("ns", "a"), json!({})), "key", value)
            .about("metadata.annotations.key")
    }

    /// How many of the attempts, one every `gap`, are let through.
    fn repairs_made(backoff: &mut Backoff, start: Instant, gap: Duration, attempts: u32) -> usize {
        let made = (0..attempts).map(|attempt| start + gap * attempt).filter(|now| {
            let goes = matches!(backoff.advise(&repair("x"), *now), Advice::Go);
            if goes {
                backoff.succeeded(&repair("x"), false, Some("argocd"), *now);
            }
            goes
        });
        made.count()
    }

    #[test]
    fn a_fight_is_slowed_and_named_until_it_stops() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        assert_eq!(repairs_made(&mut backoff, start, Duration::from_millis(100), 600), 10);
        let fights = backoff.fights(start + Duration::from_secs(60));
        assert!(matches!(&fights[..], [(_, failure)] if failure.problem.object == r#"field manager "argocd""#));
        assert!(matches!(backoff.advise(&repair("other"), start + Duration::from_secs(60)), Advice::Go));
        assert!(backoff.fights(fights[0].0).is_empty());
    }

    #[test]
    fn what_requests_depend_on_is_repaired_every_second_however_long_the_fight() {
        let webhook = Object::at(Kind::VALIDATING.named("a"), json!({}));
        for write in [Write::merge(&webhook, json!({})).about("caBundle"), Write::apply(webhook, None)] {
            let (mut backoff, start) = (Backoff::default(), Instant::now());
            for now in (0..600).map(|seconds| start + Duration::from_secs(seconds)) {
                assert!(matches!(backoff.advise(&write, now), Advice::Go), "{write} at {:?}", now - start);
                backoff.succeeded(&write, false, Some("injector"), now);
            }
            assert_eq!(backoff.fights(start + Duration::from_secs(600)).len(), 1);
        }
    }

    #[test]
    fn repairs_now_and_then_are_no_fight() {
        assert_eq!(repairs_made(&mut Backoff::default(), Instant::now(), Duration::from_secs(6), 20), 20);
    }

    #[test]
    fn a_write_that_changes_nothing_is_not_repeated() {
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        backoff.succeeded(&repair("x"), true, None, now);
        assert!(matches!(backoff.advise(&repair("x"), now + LONGEST_REPAIR_DELAY), Advice::Hold(None, None)));
    }
}
