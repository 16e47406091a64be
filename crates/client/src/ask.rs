//! The one loop that answers a planner's questions.

use std::collections::BTreeSet;

use marline_model::{Answers, Key, Object, Question, Version};
use serde_json::Value;

use crate::error::Error;
use crate::server::{Answer, Server, side_by_side};

const READS_AT_ONCE: usize = 8;

/// A planner with the cache that it reads.
#[expect(async_fn_in_trait, reason = "no caller needs a future that is Send for every implementation")]
pub trait Planner {
    type Plan;

    /// Plans once. Also returns the questions that were left open.
    async fn plan(&mut self, answers: &Answers) -> Result<(Self::Plan, BTreeSet<Question>), Error>;

    /// The resourceVersion that the cache has of an object.
    fn cached_revision(&self, key: &Key) -> Option<u128>;

    fn learn(&mut self, learned: Learned);
}

/// What an answer adds to the cache.
pub enum Learned {
    Object(Object),
    /// The object was deleted some time after this resourceVersion.
    Gone(Key, u128),
    /// An answer that holds from one reconcile to the next.
    Lasting(Question, Value),
}

/// Plans until no question is left open. `answers` may hold some already.
pub async fn until_answered<P: Planner>(
    server: &impl Server,
    planner: &mut P,
    answers: &mut Answers,
) -> Result<P::Plan, Error> {
    loop {
        let questions = match planner.plan(answers).await? {
            (plan, questions) if questions.is_empty() => return Ok(plan),
            (_, questions) => Vec::from_iter(questions),
        };
        for batch in questions.chunks(READS_AT_ONCE) {
            // Read before the request is sent, so that a 404 does not remove an object that was created meanwhile.
            let held: Vec<_> = batch.iter().map(|question| held(planner, question)).collect();
            let given = side_by_side(batch.len(), |index| server.answer(&batch[index])).await;
            for ((question, held), answer) in batch.iter().zip(held).zip(given) {
                answers.insert(question.clone(), take_in(planner, question, held, answer?));
            }
        }
    }
}

/// Reads one object into the cache, and returns its version.
pub async fn confirm(server: &impl Server, planner: &mut impl Planner, key: &Key) -> Result<Option<Version>, Error> {
    let question = Question::Confirm(key.clone());
    let held = held(planner, &question);
    let answer = server.answer(&question).await?;
    let version = if let Answer::Objects(objects) = &answer { objects.first().map(Version::of) } else { None };
    take_in(planner, &question, held, answer);
    Ok(version)
}

fn held(planner: &impl Planner, question: &Question) -> Option<(Key, u128)> {
    let Question::Confirm(key) = question else { return None };
    Some((key.clone(), planner.cached_revision(key)?))
}

fn take_in(planner: &mut impl Planner, question: &Question, held: Option<(Key, u128)>, answer: Answer) -> Value {
    match answer {
        Answer::Value(value) => {
            if question.is_lasting() {
                planner.learn(Learned::Lasting(question.clone(), value.clone()));
            }
            return value;
        }
        Answer::Objects(objects) => objects.into_iter().for_each(|object| planner.learn(Learned::Object(object))),
        Answer::Absent => held.into_iter().for_each(|(key, revision)| planner.learn(Learned::Gone(key, revision))),
    }
    Value::Null
}
