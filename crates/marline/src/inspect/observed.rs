//! The objects that were read, and the kinds that the caller may not read.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use marline_client::{Answer, Api, Error, Server};
use marline_model::typed::Typed;
use marline_model::{Answers, Cache, Index, Key, Kind, Object, View, names};

use super::{Controller, Read};

const READS_AT_ONCE: usize = 32;

pub struct Observed {
    cache: Cache,
    answers: Answers,
    pub now: Timestamp,
    /// All that was asked for.
    sent: BTreeSet<Read>,
    /// The lists that were answered.
    lists: Vec<Read>,
    /// A kind, and the namespace in which it was refused: empty for all.
    hidden: BTreeSet<(Kind, String)>,
}

impl Observed {
    pub fn at(now: Timestamp) -> Self {
        let (cache, answers, sent, lists, hidden) = Default::default();
        Self { cache, answers, now, sent, lists, hidden }
    }

    /// Makes the reads side by side, less those whose answer is here already. What is refused is noted as hidden.
    pub async fn read(&mut self, api: &Api, reads: impl IntoIterator<Item = Read>) -> Result<(), Error> {
        self.send(api, reads, true).await
    }

    /// The same, for reads that the answer can do without.
    pub async fn read_if_allowed(&mut self, api: &Api, reads: impl IntoIterator<Item = Read>) -> Result<(), Error> {
        self.send(api, reads, false).await
    }

    /// A kind that the cluster lacks is an error, but the others are still read.
    async fn send(&mut self, api: &Api, reads: impl IntoIterator<Item = Read>, is_needed: bool) -> Result<(), Error> {
        let reads: BTreeSet<_> =
            reads.into_iter().filter(|read| !self.sent.contains(read) && !self.has(read)).collect();
        let mut answers =
            stream::iter(&reads).map(async |read| (read, read.send(api).await)).buffer_unordered(READS_AT_ONCE);
        let mut missing = None;
        while let Some((read, answer)) = answers.next().await {
            let objects = match answer {
                Ok(objects) => objects,
                Err(error) if error.code() == Some(403) => {
                    if is_needed {
                        self.hide(read.scope().0, read.scope().1);
                        self.sent.insert(read.clone());
                    }
                    continue;
                }
                Err(error) if error.code() == Some(404) => {
                    missing = Some(error);
                    Vec::new()
                }
                Err(error) => return Err(error),
            };
            objects.into_iter().for_each(|object| drop(self.cache.insert(object)));
            self.sent.insert(read.clone());
            self.lists.extend(matches!(read, Read::List { .. }).then(|| read.clone()));
        }
        missing.map_or(Ok(()), Err)
    }

    /// Whether all that a read would find is here.
    pub fn has(&self, read: &Read) -> bool {
        match read {
            // A list keeps the content only of Secrets that are named like marline's.
            Read::Get(key) if key.kind == Kind::SECRET && names::service_of_secret(&key.name).is_none() => false,
            Read::Get(key) if self.get(key).is_some() => true,
            _ => self.lists.iter().any(|list| list.covers(read)),
        }
    }

    /// Looks for the controller and sets the time. That comes last, so that nothing read is from the future.
    pub async fn finish(&mut self, api: &Api) -> Controller {
        let controller;
        (controller, self.now) = Controller::find(api).await;
        controller
    }

    pub fn hide(&mut self, kind: Kind, namespace: &str) {
        self.hidden.insert((kind, namespace.into()));
    }

    /// For the planners' own functions.
    pub fn view(&self) -> View<'_> {
        View::new(&self.cache, &self.answers)
    }

    /// Finds the answers to what `planner` asks, so that it has them when it is called on [`Self::view`]. No question
    /// may depend on another's answer. A handshake is mostly waiting, so many more are open than the controller has.
    pub async fn ask(&mut self, api: &Api, planner: impl Fn(&View)) -> Result<(), Error> {
        let view = self.view();
        planner(&view);
        let (_, questions) = view.finish();
        let asked = stream::iter(questions).map(async |question| (api.answer(&question).await, question));
        let mut answers = asked.buffer_unordered(READS_AT_ONCE);
        while let Some((answer, question)) = answers.next().await {
            if let Answer::Value(value) = answer? {
                self.answers.insert(question, value);
            }
        }
        Ok(())
    }

    pub fn find<T: Typed>(&self, key: &Key) -> Option<&T> {
        self.view().find(key)
    }

    /// Those of a namespace or, if that is empty, of all.
    pub fn objects<T: Typed>(&self, namespace: &str) -> Vec<&T> {
        self.view().list(namespace)
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.cache.get(key)
    }

    pub fn all(&self, kind: Kind) -> Vec<&Object> {
        self.cache.by_index(kind, Index::All)
    }

    pub fn sees(&self, kind: Kind, namespace: &str) -> bool {
        [namespace, ""].into_iter().all(|scope| !self.hidden.contains(&(kind, scope.into())))
    }

    /// Whether an object was looked for, and is known not to exist.
    pub fn lacks(&self, key: &Key) -> bool {
        let was_sought = || {
            self.sent.contains(&Read::Get(key.clone()))
                || self.lists.iter().any(|list| list.lists((key.kind, &key.namespace)))
        };
        self.get(key).is_none() && self.sees(key.kind, &key.namespace) && was_sought()
    }

    /// Such as `secrets in olm`, for all that was refused.
    pub fn unseen(&self) -> Vec<String> {
        let named = |(kind, namespace): &(Kind, String)| match namespace.as_str() {
            "" => kind.plural.to_owned(),
            _ => format!("{} in {namespace}", kind.plural),
        };
        self.hidden.iter().map(named).collect()
    }

    /// As if these were all that the cluster holds.
    #[cfg(test)]
    pub fn of(objects: impl IntoIterator<Item = Object>, now: Timestamp) -> Self {
        let mut observed = Self::at(now);
        let kinds = marline_client::watch::SOURCES.map(|source| source.kind);
        observed.lists.extend(kinds.into_iter().chain([Kind::CATALOG_SOURCE]).map(|kind| Read::all(kind, "")));
        objects.into_iter().for_each(|object| drop(observed.cache.insert(object)));
        observed
    }
}
