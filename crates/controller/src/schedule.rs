//! Which subject is planned next: one whose plan looked at something that has changed, or whose time has come.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_plan::Subject;
use marline_plan::model::{Interest, Kind, Tag};

const WORKERS: usize = 8;
/// Copies are many and none is urgent, so they get few of the workers and only when nothing else waits.
const BULK_WORKERS: usize = 2;
/// A monotonic timer stands still while a machine is suspended, so the wall clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Alarm {
    pub deadline: Option<Timestamp>,
    pub retry: Option<Instant>,
}

#[derive(Default)]
pub struct Schedule {
    watchers: HashMap<Interest, HashSet<Subject>>,
    interests: HashMap<Subject, BTreeSet<Interest>>,
    urgent: VecDeque<Subject>,
    bulk: VecDeque<Subject>,
    queued: HashSet<Subject>,
    running: HashSet<Subject>,
    alarms: HashMap<Subject, Alarm>,
    pod_namespaces: BTreeSet<String>,
}

fn is_bulk(subject: &Subject) -> bool {
    matches!(subject, Subject::CopiesOf(_) | Subject::Operator(_))
}

impl Schedule {
    pub fn enqueue(&mut self, subject: Subject) {
        if self.queued.insert(subject.clone()) {
            if is_bulk(&subject) { &mut self.bulk } else { &mut self.urgent }.push_back(subject);
        }
    }

    /// A subject that has been planned before is woken by its interests instead.
    pub fn introduce(&mut self, subject: Subject) {
        if !self.interests.contains_key(&subject) {
            self.enqueue(subject);
        }
    }

    pub fn touch(&mut self, changed: &[Interest]) {
        let woken: Vec<_> =
            changed.iter().filter_map(|interest| self.watchers.get(interest)).flatten().cloned().collect();
        woken.into_iter().for_each(|subject| self.enqueue(subject));
    }

    /// Replaces what a subject's plan depends on.
    pub fn subscribe(&mut self, subject: &Subject, interests: BTreeSet<Interest>) {
        let old = self.interests.remove(subject).unwrap_or_default();
        for lost in old.difference(&interests) {
            if self.watchers.get_mut(lost).is_some_and(|subjects| subjects.remove(subject) && subjects.is_empty()) {
                self.watchers.remove(lost);
                pod_namespace(lost).map(|namespace| self.pod_namespaces.remove(namespace));
            }
        }
        for new in interests.difference(&old) {
            self.watchers.entry(new.clone()).or_default().insert(subject.clone());
            self.pod_namespaces.extend(pod_namespace(new).cloned());
        }
        if !interests.is_empty() {
            self.interests.insert(subject.clone(), interests);
        }
    }

    /// The namespaces whose pods some plan is looking at.
    pub fn pod_namespaces(&self) -> &BTreeSet<String> {
        &self.pod_namespaces
    }

    /// Takes the next subject to work on, if there is one and a worker for it.
    pub fn start(&mut self) -> Option<Subject> {
        if self.running.len() >= WORKERS {
            return None;
        }
        let has_bulk_worker = self.running.iter().filter(|subject| is_bulk(subject)).count() < BULK_WORKERS;
        let take = |queue: &mut VecDeque<Subject>| {
            queue.remove(queue.iter().position(|subject| !self.running.contains(subject))?)
        };
        let subject = take(&mut self.urgent).or_else(|| has_bulk_worker.then(|| take(&mut self.bulk)).flatten())?;
        self.queued.remove(&subject);
        self.alarms.remove(&subject);
        self.running.insert(subject.clone());
        Some(subject)
    }

    pub fn finish(&mut self, subject: Subject, alarm: Alarm) {
        self.running.remove(&subject);
        if alarm.deadline.is_some() || alarm.retry.is_some() {
            self.alarms.insert(subject, alarm);
        }
    }

    /// Queues the subjects whose time has come, and returns how long to sleep before calling again.
    pub fn ring(&mut self, now: Timestamp) -> Duration {
        let left = |alarm: &Alarm| {
            let deadline = alarm.deadline.map(|at| at.duration_since(now).try_into().unwrap_or_default());
            deadline.into_iter().chain(alarm.retry.map(|at| at.saturating_duration_since(Instant::now()))).min()
        };
        let due: Vec<_> = self.alarms.extract_if(|_, alarm| left(alarm) == Some(Duration::ZERO)).collect();
        due.into_iter().for_each(|(subject, _)| self.enqueue(subject));
        self.alarms.values().filter_map(left).fold(LONGEST_SLEEP, Duration::min)
    }
}

fn pod_namespace(interest: &Interest) -> Option<&String> {
    match interest {
        Interest::Tagged(Kind::POD, Tag::In(namespace)) => Some(namespace),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::SignedDuration;

    use super::*;

    fn csv(name: &str) -> Subject {
        Subject::Csv(Kind::CSV.key("ns", name))
    }

    #[test]
    fn a_change_during_a_run_leads_to_one_more_run_after_it() {
        let mut schedule = Schedule::default();
        schedule.introduce(csv("a"));
        assert_eq!(schedule.start(), Some(csv("a")));
        schedule.subscribe(&csv("a"), [Interest::pods("ns")].into());
        schedule.touch(&[Interest::pods("ns"), Interest::pods("ns"), Interest::pods("other")]);
        assert_eq!(schedule.start(), None);
        schedule.finish(csv("a"), Alarm::default());
        assert_eq!((schedule.start(), schedule.start()), (Some(csv("a")), None));
    }

    #[test]
    fn copies_wait_for_operators() {
        let mut schedule = Schedule::default();
        schedule.enqueue(Subject::CopiesOf(Kind::CSV.key("ns", "a")));
        schedule.enqueue(csv("b"));
        assert_eq!(schedule.start(), Some(csv("b")));
    }

    #[test]
    fn a_deadline_is_met_when_the_wall_clock_jumps_past_it() {
        let (mut schedule, now, year) = (Schedule::default(), Timestamp::UNIX_EPOCH, SignedDuration::from_hours(8760));
        schedule.finish(csv("a"), Alarm { deadline: Some(now + year), retry: None });
        assert_eq!((schedule.ring(now), schedule.start()), (LONGEST_SLEEP, None));
        schedule.ring(now + year);
        assert_eq!(schedule.start(), Some(csv("a")));
    }
}
