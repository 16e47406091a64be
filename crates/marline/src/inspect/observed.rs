//! The objects that were read, and the kinds that the caller may not read.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::core::params::ListParams;
use marline_client::{Api, Error, Snapshot};
use marline_model::typed::Typed;
use marline_model::{Answers, Cache, Index, Key, Kind, Object, View};

use crate::cluster;

pub struct Observed {
    cache: Cache,
    answers: Answers,
    pub now: Timestamp,
    /// A kind, and the namespace in which it was refused: empty for all.
    hidden: BTreeSet<(Kind, String)>,
}

impl Observed {
    pub fn at(now: Timestamp) -> Self {
        Self { cache: Cache::default(), answers: Answers::new(), now, hidden: BTreeSet::new() }
    }

    pub async fn list(&mut self, api: &Api, kind: Kind, namespace: &str, params: ListParams) -> Result<(), Error> {
        let listed = api.list(kind, namespace, params).await;
        self.take(kind, namespace, listed)
    }

    /// The CSVs that are not copies.
    pub async fn list_csvs(&mut self, api: &Api, namespace: &str) -> Result<(), Error> {
        self.list(api, Kind::CSV, namespace, cluster::original_csvs()).await
    }

    pub async fn read(&mut self, api: &Api, key: &Key) -> Result<(), Error> {
        if key.name.is_empty() || key.kind.namespaced && key.namespace.is_empty() || self.get(key).is_some() {
            return Ok(());
        }
        let found = match key.kind {
            // A cache would drop the content of one that is not named like marline's.
            Kind::SECRET => {
                api.get_whole(key).await.map(|whole| whole.is_object().then(|| Object::new(key.kind, whole)))
            }
            _ => api.get(key).await,
        };
        self.take(key.kind, &key.namespace, found)
    }

    /// Sets the time, after the reads, so that nothing read is from the future. It is the API server's: by a wrong
    /// clock on this machine, a Lease would look abandoned or a certificate not yet valid.
    pub async fn finish(&mut self, api: &Api) {
        self.now = api.now().await;
    }

    fn take(
        &mut self,
        kind: Kind,
        namespace: &str,
        answer: Result<impl IntoIterator<Item = Object>, Error>,
    ) -> Result<(), Error> {
        match answer {
            Ok(objects) => objects.into_iter().for_each(|object| drop(self.cache.insert(object))),
            Err(error) if error.code() == Some(403) => self.hide(kind, namespace),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn hide(&mut self, kind: Kind, namespace: &str) {
        self.hidden.insert((kind, namespace.into()));
    }

    /// For the planners' own functions.
    pub fn view(&self) -> View<'_> {
        View::new(&self.cache, &self.answers)
    }

    /// Finds the answers to what `planner` asks, so that it has them when it is called on [`Self::view`].
    pub async fn ask(&mut self, api: &Api, planner: impl Fn(&View)) -> Result<(), Error> {
        let mut snapshot = Snapshot::new(api, std::mem::take(&mut self.cache));
        let asked = snapshot.plan(planner).await;
        (self.cache, self.answers) = (snapshot.cache, snapshot.answers);
        asked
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

    /// Whether an object that was asked for is known not to exist.
    pub fn lacks(&self, key: &Key) -> bool {
        self.get(key).is_none() && self.sees(key.kind, &key.namespace)
    }

    /// Such as `secrets in olm`, for all that was refused.
    pub fn unseen(&self) -> Vec<String> {
        let named = |(kind, namespace): &(Kind, String)| match namespace.as_str() {
            "" => kind.plural.to_owned(),
            _ => format!("{} in {namespace}", kind.plural),
        };
        self.hidden.iter().map(named).collect()
    }

    #[cfg(test)]
    pub fn of(objects: impl IntoIterator<Item = Object>, now: Timestamp) -> Self {
        let mut observed = Self::at(now);
        objects.into_iter().for_each(|object| drop(observed.cache.insert(object)));
        observed
    }
}
