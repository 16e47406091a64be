//! marline's end of the model cluster. Each request waits here until the simulation serves it, or marline is killed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use k8s_openapi::jiff::Timestamp;
use marline_client::{Answer, Error, Request, Response, Server};
use marline_controller::Host;
use marline_model::{Action, Key, Kind, Object, Question, Version, names};
use marline_subscription::{ResolveRequest, Solved};

use crate::cluster::Cluster;

pub enum Call {
    Send(Change, oneshot::Sender<Result<Response, Error>>),
    Answer(Question, oneshot::Sender<Answer>),
    List(Kind, oneshot::Sender<Vec<Object>>),
}

/// A [`Request`] that owns its parts.
pub struct Change {
    pub manager: &'static str,
    pub key: Key,
    pub seen: Option<Version>,
    pub action: Action,
    pub is_dry_run: bool,
}

#[derive(Clone)]
pub struct Connection {
    manager: &'static str,
    link: Rc<Link>,
}

struct Link {
    calls: RefCell<VecDeque<Call>>,
    /// With when each is to wake, by the steady clock.
    sleepers: RefCell<Vec<(Timestamp, oneshot::Sender<()>)>>,
    wall: Cell<Timestamp>,
    steady: Cell<Timestamp>,
    /// One moment, on the steady clock and as an `Instant`.
    opened: (Timestamp, Instant),
}

impl Change {
    pub fn verb(&self) -> &'static str {
        match self.action {
            _ if self.seen.is_none() => "create",
            Action::Delete | Action::Orphan => "delete",
            Action::Status(_) => "report on",
            _ => "update",
        }
    }
}

impl Connection {
    pub fn open(manager: &'static str, cluster: &Cluster) -> Self {
        let (wall, steady) = (cluster.now.into(), cluster.steady().into());
        let link = Link {
            calls: RefCell::default(),
            sleepers: RefCell::default(),
            wall,
            steady,
            opened: (cluster.steady(), Instant::now()),
        };
        Self { manager, link: link.into() }
    }

    /// Also wakes those that have slept long enough.
    pub fn set_clocks(&self, cluster: &Cluster) {
        self.link.wall.set(cluster.now);
        self.link.steady.set(cluster.steady());
        self.link
            .sleepers
            .borrow_mut()
            .extract_if(.., |(until, _)| *until <= cluster.steady())
            .for_each(|(_, wake)| wake.send(()).unwrap());
    }

    pub fn next_call(&self) -> Option<Call> {
        self.link.calls.borrow_mut().pop_front()
    }

    /// By the steady clock.
    pub fn sleeps_until(&self) -> Option<Timestamp> {
        self.link.sleepers.borrow().iter().map(|(until, _)| *until).min()
    }

    async fn call<T>(&self, call: impl FnOnce(oneshot::Sender<T>) -> Call) -> T {
        let (sender, answer) = oneshot::channel();
        self.link.calls.borrow_mut().push_back(call(sender));
        answer.await.unwrap()
    }
}

impl Server for Connection {
    async fn send(&self, request: &Request<'_>) -> Result<Response, Error> {
        let Request { key, seen, action, is_dry_run, .. } = request;
        let change = Change {
            manager: self.manager,
            key: Key::clone(key),
            seen: seen.clone(),
            action: Action::clone(action),
            is_dry_run: *is_dry_run,
        };
        self.call(|sender| Call::Send(change, sender)).await
    }

    async fn answer(&self, question: &Question) -> Result<Answer, Error> {
        Ok(self.call(|sender| Call::Answer(question.clone(), sender)).await)
    }

    async fn list_watched(&self, kind: Kind) -> Result<Vec<Object>, Error> {
        Ok(self.call(|sender| Call::List(kind, sender)).await)
    }

    fn for_install(&self) -> Self {
        Self { manager: names::INSTALL_MANAGER, ..self.clone() }
    }
}

impl Host for Connection {
    fn wall_clock(&self) -> Timestamp {
        self.link.wall.get()
    }

    fn monotonic_clock(&self) -> Instant {
        let (steady, instant) = self.link.opened;
        instant + self.link.steady.get().duration_since(steady).unsigned_abs()
    }

    async fn sleep(&self, length: Duration) {
        // A request takes no time here, so neither do the milliseconds that pace requests.
        if length >= Duration::from_millis(500) {
            let (wake, woken) = oneshot::channel();
            self.link.sleepers.borrow_mut().push((self.link.steady.get() + length, wake));
            woken.await.unwrap();
        }
    }

    async fn solve(&self, request: ResolveRequest) -> Result<Solved, Error> {
        Ok(request.solve())
    }
}
