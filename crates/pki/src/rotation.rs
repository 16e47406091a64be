//! The next step of a rotation: Stage, Trust, Serve, Roll, Retire.
//!
//! Stage, Serve and Retire change the Secret. Trust and Roll are the caller's: it keeps every `caBundle` and the pod
//! template equal to [`Published`].

use k8s_openapi::jiff::Timestamp;

use crate::{Authority, Generation, IssueError, Policy, ServiceName, Store};

/// A rollout that never ends adds a CA with each rotation. Past this many, the expired ones go.
const MAX_PREVIOUS: usize = 8;

/// What surrounds the Secret.
pub struct Seen<'a> {
    pub service: ServiceName<'a>,
    /// The CAs in each live `caBundle` that points at the Service.
    pub bundles: &'a [Vec<Authority>],
    /// The CA hash on the pod template, if a Deployment mounts the Secret.
    pub template: Option<&'a str>,
    /// The CA hash of every pod that mounts the Secret, terminating ones included; `None` while that is not known.
    /// It is called only when the answer matters, so a settled operator needs no watch on pods.
    pub pods: &'a dyn Fn() -> Option<Vec<String>>,
    /// What the Secret held when it was last seen whole, if that is still in memory.
    pub remembered: Option<&'a Store>,
}

/// Why the Secret changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A first certificate, with nothing to overlap.
    Issue,
    /// The Secret learns again of CAs that pods may depend on.
    Recover,
    Stage,
    StartClock,
    StopClock,
    Serve,
    Retire,
}

/// What every `caBundle` and the pod template must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub authorities: Vec<Authority>,
    pub pod_hash: String,
}

#[derive(Debug, Default)]
pub struct Next {
    pub write: Option<(Change, Store)>,
    /// `None` while no `caBundle` may be written: the Secret must change first, or the pods are not known yet.
    pub published: Option<Published>,
    /// The step cannot be taken back, so what was seen must be confirmed by uncached reads.
    pub confirm: bool,
    pub wake_at: Option<Timestamp>,
}

pub fn advance(store: &Store, seen: &Seen, policy: &Policy, now: Timestamp) -> Result<Next, IssueError> {
    let rotation = Rotation { store, seen, policy, now };
    match rotation.restore()? {
        Some(next) => Ok(next),
        None => rotation.proceed(),
    }
}

struct Rotation<'a> {
    store: &'a Store,
    seen: &'a Seen<'a>,
    policy: &'a Policy,
    now: Timestamp,
}

impl Rotation<'_> {
    /// Makes the Secret account for all that pods may serve. `None` once it does.
    fn restore(&self) -> Result<Option<Next>, IssueError> {
        let Self { store, seen, .. } = *self;
        let write = |change, store| Ok(Some(Next { write: Some((change, store)), ..Next::default() }));
        let strangers = self.strangers();
        let is_damaged = store.serving.is_none();

        if is_damaged && seen.template.is_none() {
            let is_first = seen.remembered.is_none() && seen.bundles.iter().all(Vec::is_empty);
            let pods = if is_first { Some(Vec::new()) } else { (seen.pods)() };
            match pods {
                None => return Ok(Some(Next::default())),
                Some(pods) if pods.is_empty() => {
                    return write(Change::Issue, Store { serving: Some(self.issue()?), ..Store::default() });
                }
                Some(_) => {}
            }
        }
        if is_damaged && (store.staged.is_none() || !strangers.is_empty()) {
            return write(Change::Recover, self.recovered(strangers)?);
        }
        if strangers.is_empty() {
            return Ok(None);
        }

        // A CA that the Secret does not list is drift, unless a pod dates from a time that the Secret has forgotten.
        let Some(pods) = (seen.pods)() else { return Ok(Some(Next::default())) };
        if pods.iter().map(String::as_str).chain(seen.template).all(|hash| store.knows(hash)) {
            return Ok(None);
        }
        let previous = [strangers, store.previous.clone()].concat();
        write(Change::Recover, Store { previous, served_since: Some(self.now), ..store.clone() })
    }

    /// The Secret of running pods is lost: keep trusting what they may serve, and stage its successor.
    fn recovered(&self, strangers: Vec<Authority>) -> Result<Store, IssueError> {
        let remembered = self.seen.remembered;
        // With the last certificate back in place, a pod that restarts meanwhile has one that is trusted.
        let serving = remembered.and_then(|last| last.serving.clone()).filter(|last| self.all_trust(&last.authority));
        let mut previous = self.store.previous.clone();
        for authority in remembered.into_iter().flat_map(Store::authorities).chain(strangers) {
            if !previous.contains(&authority) {
                previous.push(authority);
            }
        }
        let staged = self.store.staged.clone().map_or_else(|| self.issue(), Ok)?;
        previous.retain(|old| serving.iter().chain([&staged]).all(|current| current.authority != *old));
        Ok(Store { serving, staged: Some(staged), previous, served_since: Some(self.now), ..Store::default() })
    }

    fn proceed(&self) -> Result<Next, IssueError> {
        let mut next = Next { confirm: !self.strangers().is_empty(), ..Next::default() };
        let is_trust_broken = self.store.trusted_since.is_some()
            && self.store.staged.as_ref().is_some_and(|staged| !self.all_trust(&staged.authority));
        let retirement = if is_trust_broken { None } else { self.retire(&mut next) };
        next.write = match retirement {
            Some(write) => Some(write),
            None => self.renew(&mut next)?,
        };
        // The clock stops before a caBundle is repaired: a crash in between must not leave it running.
        if !matches!(next.write, Some((Change::StopClock, _))) {
            next.published = Some(Published { authorities: self.store.authorities(), pod_hash: self.pod_hash() });
        }
        Ok(next)
    }

    /// Stage, Trust and Serve.
    fn renew(&self, next: &mut Next) -> Result<Option<(Change, Store)>, IssueError> {
        let Self { store, now, .. } = *self;
        let with_clock = |trusted_since| Store { trusted_since, ..store.clone() };
        let Some(staged) = store.staged.as_ref().filter(|staged| !self.is_due(staged)) else {
            // A clock with nothing staged is what is left of a rotation whose next generation was damaged.
            let has_begun = store.staged.is_some() || store.trusted_since.is_some() || store.requested;
            let is_good = |serving: &&Generation| !has_begun && !self.is_due(serving);
            if let Some(serving) = store.serving.as_ref().filter(is_good) {
                next.wake(self.policy.rotate_at(serving, self.seen.service));
                return Ok(None);
            }
            let staged = Some(self.issue()?);
            return Ok(Some((Change::Stage, Store { staged, requested: false, ..with_clock(None) })));
        };

        if !self.all_trust(&staged.authority) {
            return Ok(store.trusted_since.map(|_| (Change::StopClock, with_clock(None))));
        }
        let Some(since) = store.trusted_since.filter(|since| *since <= now) else {
            return Ok(Some((Change::StartClock, with_clock(Some(now)))));
        };
        if now < since + self.policy.settle() {
            next.wake(since + self.policy.settle());
            return Ok(None);
        }

        let mut previous = store.previous.clone();
        previous.extend(store.serving.iter().map(|serving| serving.authority.clone()));
        if previous.len() > MAX_PREVIOUS
            && let Some(pods) = (self.seen.pods)()
        {
            previous.retain(|authority| authority.not_after > now || pods.iter().any(|hash| hash == authority.hash()));
        }
        next.confirm = true;
        let serving = Some(staged.clone());
        let served = Store { serving, staged: None, previous, served_since: Some(now), ..with_clock(None) };
        Ok(Some((Change::Serve, served)))
    }

    /// The wait before Roll, and Retire.
    fn retire(&self, next: &mut Next) -> Option<(Change, Store)> {
        let Self { store, seen, now, .. } = *self;
        let current = store.serving.as_ref()?.authority.hash();
        if store.previous.is_empty() && store.served_since.is_none() {
            return None;
        }
        let Some(since) = store.served_since.filter(|since| *since <= now) else {
            return Some((Change::StartClock, Store { served_since: Some(now), ..store.clone() }));
        };
        if now < since + self.policy.settle() {
            next.wake(since + self.policy.settle());
            return None;
        }
        if seen.template.is_some_and(|hash| hash != current) || (seen.pods)()?.iter().any(|hash| hash != current) {
            return None;
        }
        next.confirm = true;
        Some((Change::Retire, Store { previous: Vec::new(), served_since: None, ..store.clone() }))
    }

    /// A pod with a CA's hash serves that generation or a later one. So the template takes the new hash only when
    /// every kubelet has had time to see the new certificate.
    fn pod_hash(&self) -> String {
        let Self { store, seen, now, .. } = *self;
        let is_delivered = store.served_since.map_or(store.previous.is_empty(), |at| now >= at + self.policy.settle());
        match &store.serving {
            Some(serving) if is_delivered && self.all_trust(&serving.authority) => serving.authority.hash().to_owned(),
            _ => {
                let oldest = store.authorities().first().map(|authority| authority.hash().to_owned());
                seen.template.map(str::to_owned).or(oldest).unwrap_or_default()
            }
        }
    }

    fn is_due(&self, generation: &Generation) -> bool {
        self.now < generation.not_before || self.now >= self.policy.rotate_at(generation, self.seen.service)
    }

    fn all_trust(&self, authority: &Authority) -> bool {
        self.seen.bundles.iter().all(|bundle| bundle.contains(authority))
    }

    /// CAs that a live `caBundle` holds and the Secret does not.
    fn strangers(&self) -> Vec<Authority> {
        let known = self.store.authorities();
        let mut strangers = Vec::new();
        for authority in self.seen.bundles.iter().flatten() {
            if !known.contains(authority) && !strangers.contains(authority) {
                strangers.push(authority.clone());
            }
        }
        strangers
    }

    fn issue(&self) -> Result<Generation, IssueError> {
        Generation::issue(self.seen.service, self.now, self.policy.validity())
    }
}

impl Next {
    fn wake(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}
