//! The results of a soak test, and the criteria for passing it.

use std::fmt;
use std::time::Duration;

use super::census::Census;
use crate::Tally;

/// How often marline's memory is sampled.
pub(super) const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const MEMORY_MAY_GROW_BY_MIB: f64 = 2.0;
/// Memory growth is judged only with four minutes of samples. A younger process is still paging in its code and sizing
/// its buffers.
const FEWEST_SAMPLES: usize = 48;
/// Upper bounds on marline's Events, which should report only the steps of an install or upgrade and the end of a
/// rotation.
const EVENTS_PER_RELEASE: usize = 12;
const EVENTS_PER_ROTATION: usize = 2;
const ERRORS_SHOWN: usize = 10;

pub(super) struct OperatorOutcome {
    pub name: String,
    pub rotations: usize,
    pub tally: Tally,
}

pub(super) struct Totals {
    pub requests: usize,
    pub failed: usize,
    pub unchecked: usize,
    pub rotations: usize,
}

impl Totals {
    pub fn of(operators: &[OperatorOutcome]) -> Self {
        let sum = |count: fn(&OperatorOutcome) -> usize| operators.iter().map(count).sum();
        Self {
            requests: sum(|operator| operator.tally.total()),
            failed: sum(|operator| operator.tally.failed),
            unchecked: sum(|operator| operator.tally.unchecked),
            rotations: sum(|operator| operator.rotations),
        }
    }
}

pub(super) struct SoakOutcome {
    pub minutes: usize,
    pub operators: Vec<OperatorOutcome>,
    pub upgrades: usize,
    pub failed_upgrades: Vec<String>,
    pub kills: usize,
    /// The resident MiB of the last process, through its life.
    pub memory: Vec<f64>,
    pub objects_before: Census,
    pub objects_after: Census,
    pub marlines_events: usize,
}

impl SoakOutcome {
    /// Empty if the soak passed.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = self.request_faults();
        faults.extend(self.failed_upgrades.iter().cloned());
        let fewest = self.fewest_rotations();
        for OperatorOutcome { name, rotations, .. } in self.operators.iter().filter(|each| each.rotations < fewest) {
            faults.push(format!("{name} finished {rotations} rotations, and at least {fewest} were due"));
        }
        if let Some((early, late)) = self.memory_levels().filter(|(early, late)| *late > early + MEMORY_MAY_GROW_BY_MIB)
        {
            faults.push(format!("marline's memory grew by {:.1} MiB", late - early));
        }
        faults.extend(self.objects_after.growth(&self.objects_before, self.operators.len()));
        let (events, most) = (self.marlines_events, self.most_events());
        if events > most {
            faults.push(format!("marline recorded {events} Events, and its work explains {most}"));
        }
        faults
    }

    fn request_faults(&self) -> Vec<String> {
        let (mut faults, mut errors) = (Vec::new(), Vec::new());
        for OperatorOutcome { name, tally, .. } in &self.operators {
            if tally.failed + tally.unchecked > 0 {
                faults.push(format!("{name}: {tally}"));
            } else if [tally.admitted, tally.denied, tally.converted].contains(&0) {
                faults.push(format!("{name}: a webhook was not exercised: {tally}"));
            }
            errors.extend(tally.errors.iter().map(|error| format!("{error} ({name})")));
        }
        // Each error starts with its timestamp, so this sorts them by time.
        errors.sort();
        faults.extend(errors.into_iter().take(ERRORS_SHOWN));
        faults
    }

    /// Each operator should rotate once a minute. A tenth is taken off for the rotation in progress at the end, and for
    /// delays from killing marline.
    fn fewest_rotations(&self) -> usize {
        self.minutes * 9 / 10
    }

    fn most_events(&self) -> usize {
        let releases = self.operators.len() + self.upgrades;
        releases * EVENTS_PER_RELEASE + Totals::of(&self.operators).rotations * EVENTS_PER_ROTATION
    }

    /// The medians of the second and the last fifth of the process's life. The first is its warm-up.
    fn memory_levels(&self) -> Option<(f64, f64)> {
        let (count, fifth) = (self.memory.len(), self.memory.len() / 5);
        (count >= FEWEST_SAMPLES)
            .then(|| (median(&self.memory[fifth..2 * fifth]), median(&self.memory[count - fifth..])))
    }
}

impl fmt::Display for SoakOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { upgrades, kills, objects_before: before, objects_after: after, marlines_events, .. } = self;
        let Totals { requests, failed, unchecked, rotations } = Totals::of(&self.operators);
        writeln!(f, "Requests   {requests}: {failed} failed, {unchecked} unchecked")?;
        let each: Vec<_> = self.operators.iter().map(|operator| operator.rotations).collect();
        writeln!(f, "Rotations  {rotations}, at least {} due of each operator: {each:?}", self.fewest_rotations())?;
        writeln!(f, "Upgrades   {upgrades}, and {} that failed", self.failed_upgrades.len())?;
        writeln!(f, "Kills      {kills}")?;

        let life = SAMPLE_EVERY.as_secs_f64() * self.memory.len() as f64 / 60.0;
        let highest = self.memory.iter().copied().fold(0.0, f64::max);
        write!(f, "Memory     at most {highest:.1} MiB in the last process's {life:.1} minutes")?;
        match self.memory_levels() {
            Some((early, late)) => {
                let bound = MEMORY_MAY_GROW_BY_MIB;
                writeln!(f, ": {early:.1} MiB early and {late:.1} MiB late; it may grow by {bound} MiB")?;
            }
            None => writeln!(f, ", which is too short to judge its growth")?,
        }
        let (kinds, changes) = (after.0.len(), after.changes(before).join(", "));
        writeln!(f, "Objects    {} at first and {} at last, without Events", before.objects(), after.objects())?;
        writeln!(f, "           changed, of {kinds} kinds: {changes}")?;
        write!(f, "Events     {marlines_events} are marline's, of at most {}", self.most_events())
    }
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flawless() -> SoakOutcome {
        let operator = |name: &str| OperatorOutcome {
            name: name.to_owned(),
            rotations: 20,
            tally: Tally { admitted: 4, denied: 4, converted: 2, ..Tally::default() },
        };
        let counts = [("events", 10), ("pods", 4), ("replicasets.apps", 2), ("secrets", 2)];
        let census = Census(counts.map(|(kind, count)| (kind.to_owned(), count)).into());
        SoakOutcome {
            minutes: 20,
            operators: vec![operator("a"), operator("b")],
            upgrades: 6,
            failed_upgrades: Vec::new(),
            kills: 20,
            memory: vec![20.0; 120],
            objects_before: census.clone(),
            objects_after: census,
            marlines_events: 80,
        }
    }

    fn count(outcome: &mut SoakOutcome, kind: &str, count: usize) {
        outcome.objects_after.0.insert(kind.to_owned(), count);
    }

    fn leak(outcome: &mut SoakOutcome, per_sample: f64) {
        outcome.memory.iter_mut().zip(0..).for_each(|(sample, index)| *sample += f64::from(index) * per_sample);
    }

    #[test]
    fn each_fault_fails_the_soak_and_nothing_else_does() {
        type Change = fn(&mut SoakOutcome);
        let cases: [(Change, Option<&str>); 19] = [
            (|_| {}, None),
            (|it| it.operators[1].tally.failed = 1, Some("b: 11 requests")),
            (|it| it.operators[0].tally.unchecked = 1, Some("1 slipped through")),
            (|it| it.operators[0].tally.denied = 0, Some("a: a webhook was not exercised")),
            (|it| it.operators[0].rotations = 18, None),
            (|it| it.operators[0].rotations = 17, Some("a finished 17 rotations")),
            (|it| it.failed_upgrades.push("b was not upgraded".to_owned()), Some("b was not upgraded")),
            (|it| it.memory[..24].fill(1.0), None),
            (|it| it.memory[119] *= 2.0, None),
            (|it| leak(it, 0.027), None),
            (|it| leak(it, 0.029), Some("memory grew by 2.1 MiB")),
            (|it| it.memory = (0..47).map(f64::from).collect(), None),
            (|it| count(it, "secrets", 1), None),
            (|it| count(it, "secrets", 3), Some("3 secrets")),
            (|it| count(it, "configmaps", 1), Some("1 configmaps")),
            (|it| count(it, "replicasets.apps", 6), None),
            (|it| count(it, "replicasets.apps", 7), Some("7 replicasets.apps")),
            (|it| count(it, "events", 5000), None),
            (|it| it.marlines_events = 177, Some("177 Events")),
        ];
        for (index, (change, expected)) in cases.into_iter().enumerate() {
            let mut outcome = flawless();
            change(&mut outcome);
            let faults = outcome.faults();
            assert_eq!(faults.len(), expected.iter().len(), "case {index}: {faults:?}");
            assert!(expected.is_none_or(|text| faults[0].contains(text)), "case {index}: {faults:?}");
        }
    }

    #[test]
    fn errors_are_shown_in_order_of_time_with_their_operator() {
        let mut outcome = flawless();
        for (operator, error) in outcome.operators.iter_mut().zip(["12:05 refused", "12:01 x509"]) {
            (operator.tally.failed, operator.tally.errors) = (1, vec![error.to_owned()]);
        }
        assert_eq!(outcome.faults()[2..], ["12:01 x509 (b)", "12:05 refused (a)"]);
    }
}
