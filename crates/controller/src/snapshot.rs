//! One look at a cluster with no watches, for commands that plan once.

use kube::core::params::ListParams;
use marline_plan::model::{Answers, Cache, Index, Kind, Question, Read, View};
use serde_json::Value;

use crate::api::{Api, Error};
use crate::questions::{self, Answer};
use crate::watch::{SOURCES, Source};

pub struct Snapshot<'a> {
    api: &'a Api,
    pub cache: Cache,
    answers: Answers,
    listed: Vec<Kind>,
}

impl<'a> Snapshot<'a> {
    /// Lists these kinds as the controller's watches would.
    pub async fn of(api: &'a Api, kinds: &[Kind]) -> Result<Self, Error> {
        let (cache, answers, listed) = Default::default();
        let mut snapshot = Self { api, cache, answers, listed };
        for kind in kinds {
            snapshot.list(*kind, *kind == Kind::RECORD).await?;
        }
        Ok(snapshot)
    }

    /// A plan does without an optional kind that the caller may not list.
    async fn list(&mut self, kind: Kind, is_optional: bool) -> Result<(), Error> {
        let source = SOURCES.into_iter().find(|source| source.kind == kind).unwrap_or(Source::all(kind));
        let params =
            if source.labels.is_empty() { ListParams::default() } else { ListParams::default().labels(source.labels) };
        self.listed.push(kind);
        match self.api.list(kind, source.namespace, params).await {
            Err(error) if is_optional && error.code() == Some(403) => {}
            objects => objects?.into_iter().for_each(|object| drop(self.cache.insert(object))),
        }
        Ok(())
    }

    /// All that the controller would see.
    pub async fn whole(api: &'a Api) -> Result<Self, Error> {
        Self::of(api, &SOURCES.map(|source| source.kind)).await
    }

    /// Calls `planner` until it has been given all that it asks for.
    pub async fn plan<T>(&mut self, planner: impl Fn(&View) -> T) -> Result<T, Error> {
        loop {
            let view = View::new(&self.cache, &self.answers);
            let planned = planner(&view);
            let (reads, mut questions) = view.finish();
            let listed = self.listed.len();
            for read in reads {
                match read {
                    Read::Index(Kind::POD, Index::In(namespace)) if !self.cache.knows_pods(&namespace) => {
                        self.cache.learn_pods(&namespace);
                        questions.insert(Question::ConfirmPods(namespace));
                    }
                    // A cluster's bindings are many, and matter only to a plan that creates or widens a ClusterRole.
                    Read::Index(kind, Index::BindsClusterRole(_)) if !self.listed.contains(&kind) => {
                        self.list(kind, true).await?;
                    }
                    _ => {}
                }
            }
            if questions.is_empty() && listed == self.listed.len() {
                return Ok(planned);
            }
            for question in questions {
                let value = match (questions::answer(self.api, &question).await?, &question) {
                    (Answer::Value(value), _) => value,
                    (Answer::Objects(objects), _) => {
                        objects.into_iter().for_each(|object| drop(self.cache.insert(object)));
                        Value::Null
                    }
                    (Answer::Absent, Question::Confirm(key)) => {
                        self.cache.remove(key);
                        Value::Null
                    }
                    (Answer::Absent, _) => Value::Null,
                };
                self.answers.insert(question, value);
            }
        }
    }
}
