//! What the loops of this crate need of an API server.

use marline_model::{Action, Key, Kind, Object, Question, Version};
use serde_json::Value;

use crate::error::Error;

/// [`crate::Api`] for a real one. The simulation has a model of one.
#[expect(async_fn_in_trait, reason = "no caller needs a future that is Send for every implementation")]
pub trait Server: Sized {
    /// Sends one request that changes an object.
    async fn send(&self, request: &Request<'_>) -> Result<Response, Error>;

    async fn answer(&self, question: &Question) -> Result<Answer, Error>;

    /// All of a kind that the controller's watch would report.
    async fn list_watched(&self, kind: Kind) -> Result<Vec<Object>, Error>;

    /// The same server, with writes made under the installers' field manager and given time for large CRDs.
    fn for_install(&self) -> Self;
}

pub struct Request<'a> {
    pub key: &'a Key,
    /// The preconditions. `None` for an object that must not exist yet.
    pub seen: Option<Version>,
    pub action: &'a Action,
    /// The user to impersonate.
    pub account: Option<&'a str>,
    pub is_dry_run: bool,
}

pub struct Response {
    /// As a cache holds it. `None` once it is deleted.
    pub object: Option<Object>,
    pub warnings: Vec<String>,
}

pub enum Answer {
    Value(Value),
    /// To be put into the cache.
    Objects(Vec<Object>),
    /// The object that was to be confirmed does not exist.
    Absent,
}

/// Sends `count` requests at once, and returns their answers in order. One that is rejected for load is sent again
/// alone: a server with one seat for marline would reject a part of every batch.
pub(crate) async fn side_by_side<T, F>(count: usize, send: impl Fn(usize) -> F) -> Vec<Result<T, Error>>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut answers = futures::future::join_all((0..count).map(&send)).await;
    for (index, answer) in answers.iter_mut().enumerate() {
        if answer.as_ref().is_err_and(|error| error.code() == Some(429)) {
            *answer = send(index).await;
        }
    }
    answers
}
