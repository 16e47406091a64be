//! A real API server as a [`Server`]: the request that answers each of a planner's questions.

use http::Method;
use kube::core::params::ListParams;
use marline_model::json::Json;
use marline_model::{Kind, Object, Question};
use serde_json::json;

use crate::api::Api;
use crate::error::Error;
use crate::server::{Answer, Request, Response, Server};
use crate::watch::Source;
use crate::{handshake, inspection, paths};

impl Server for Api {
    async fn send(&self, request: &Request<'_>) -> Result<Response, Error> {
        self.act(request).await
    }

    async fn answer(&self, question: &Question) -> Result<Answer, Error> {
        answer(self, question).await
    }

    async fn list_watched(&self, kind: Kind) -> Result<Vec<Object>, Error> {
        let Source { namespace, labels, .. } = Source::of(kind);
        self.list(
            kind,
            namespace,
            if labels.is_empty() { ListParams::default() } else { ListParams::default().labels(labels) },
        )
        .await
    }

    fn for_install(&self) -> Self {
        self.as_installer()
    }
}

async fn answer(api: &Api, question: &Question) -> Result<Answer, Error> {
    Ok(Answer::Value(match question {
        Question::ServerVersion => api.call(Method::GET, "/version", None).await?["gitVersion"].take(),
        Question::Identity => {
            let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
            let mut answer =
                api.call(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", Some(&review)).await?;
            answer["status"]["userInfo"]["username"].take()
        }
        // A broken aggregated API counts as absent, and does not fail the plan.
        Question::Serves(api_version, kind) => match api.call(Method::GET, &paths::group_path(api_version), None).await
        {
            Ok(discovery) => (!discovery["resources"].find("kind", kind).is_null()).into(),
            // A server that is too busy to answer has not said that the API is absent.
            Err(Error::Refused { code, .. }) if code != 429 => false.into(),
            Err(error) => return Err(error),
        },
        // The answer only goes into a status message, so an error must not hold up the plan's writes.
        Question::Exists(key) => (!matches!(api.get(key).await, Ok(None))).into(),
        Question::Whole(key) => api.get_whole(key).await?,
        Question::List(kind, namespace) => {
            api.list(*kind, namespace, ListParams::default()).await?.into_iter().map(|object| object.value).collect()
        }
        Question::Impact(asked) => json!(inspection::impact(api, asked).await),
        Question::HasNoObjects(crd) => inspection::has_no_objects(api, crd).await.into(),
        Question::Lacks(right) => matches!(inspection::has_right(api, right).await, Ok(false)).into(),
        Question::Handshake(asked) => json!(handshake::served(api, asked).await),
        Question::TemplateAfter(asked) => api.template_after(asked).await?,
        Question::Confirm(key) => {
            return Ok(api.get(key).await?.map_or(Answer::Absent, |object| Answer::Objects(vec![object])));
        }
        Question::ConfirmPods(namespace) => {
            return Ok(Answer::Objects(api.list(Kind::POD, namespace, ListParams::default()).await?));
        }
    }))
}
