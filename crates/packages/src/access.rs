//! Whether a user may read, as the cluster's authorizers see it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;
use marline_client::Api;
use marline_model::json::Json;
use marline_model::names;
use serde_json::{Value, json};

use crate::front_proxy::User;
use crate::identity::{GROUP, PLURAL};
use crate::reply::Refusal;

/// Kubernetes lets this group do anything, whatever its authorizers say.
const MASTERS: &str = "system:masters";
const MEMORY: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 1024;

pub struct Access {
    api: Api,
    /// When each was allowed, by the digest of its review. A refusal is not kept, so a new role works at once.
    allowed: Mutex<HashMap<String, Instant>>,
}

impl Access {
    pub fn new(api: Api) -> Self {
        Self { api, allowed: Mutex::default() }
    }

    pub async fn check(&self, user: &User, attributes: &Value) -> Result<(), Refusal> {
        let mut spec = json!(user);
        spec["resourceAttributes"] = attributes.clone();
        let digest = names::digest(&spec);
        let is_remembered = self.allowed().get(&digest).is_some_and(|at| at.elapsed() < MEMORY);
        if is_remembered || user.groups.iter().any(|group| group == MASTERS) {
            return Ok(());
        }

        let asked_at = Instant::now();
        let is_allowed = self.api.is_allowed(&spec).await.map_err(|error| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("marline cannot create a SubjectAccessReview: {error}"),
            )
        })?;
        if !is_allowed {
            let scope = match attributes["namespace"].text() {
                "" => "at the cluster scope".to_owned(),
                namespace => format!("in the namespace {namespace:?}"),
            };
            let (name, verb) = (&user.user, attributes["verb"].text());
            let message = format!("{PLURAL}.{GROUP} is forbidden: User {name:?} cannot {verb} them {scope}");
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let mut allowed = self.allowed();
        if allowed.len() >= MAX_REMEMBERED {
            allowed.clear();
        }
        allowed.insert(digest, asked_at);
        Ok(())
    }

    fn allowed(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.allowed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
