//! Answers what a planner could not see in a cache.

use http::Method;
use kube::core::params::ListParams;
use marline_plan::json::Json;
use marline_plan::model::{Kind, Object, Question};
use serde_json::{Value, json};

use crate::api::{self, Api, Error};
use crate::inspection;

pub enum Answer {
    Value(Value),
    /// To be put into the cache.
    Objects(Vec<Object>),
    /// The object that was to be confirmed does not exist.
    Absent,
}

pub async fn answer(api: &Api, question: &Question) -> Result<Answer, Error> {
    Ok(Answer::Value(match question {
        Question::ServerVersion => api.call(Method::GET, "/version", None).await?["gitVersion"].take(),
        Question::Identity => {
            let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
            let mut answer =
                api.call(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", Some(&review)).await?;
            answer["status"]["userInfo"]["username"].take()
        }
        // A broken aggregated API counts as absent, and does not fail the plan.
        Question::Serves(api_version, kind) => match api.call(Method::GET, &api::group_path(api_version), None).await {
            Ok(discovery) => (!discovery["resources"].find("kind", kind).is_null()).into(),
            // A server that is too busy to answer has not said that the API is absent.
            Err(Error::Refused { code, .. }) if code != 429 => false.into(),
            Err(error) => return Err(error),
        },
        // This only explains a wait, so a doubt is no reason to hold up the plan's writes.
        Question::Exists(key) => (!matches!(api.get(key).await, Ok(None))).into(),
        Question::Whole(key) => api.get_whole(key).await?,
        Question::List(kind, namespace) => {
            api.list(*kind, namespace, ListParams::default()).await?.into_iter().map(|object| object.value).collect()
        }
        Question::Impact(asked) => json!(inspection::impact(api, asked).await),
        Question::Confirm(key) => {
            return Ok(api.get(key).await?.map_or(Answer::Absent, |object| Answer::Objects(vec![object])));
        }
        Question::ConfirmPods(namespace) => {
            return Ok(Answer::Objects(api.list(Kind::POD, namespace, ListParams::default()).await?));
        }
    }))
}
