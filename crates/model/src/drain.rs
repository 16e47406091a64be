//! How far the drain of a Service's old pods has come. The Service holds it in an annotation.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum DrainStep {
    /// The Service selects the old pods alone, while the new ones start beside them.
    Hold,
    /// The Service selects the other pods, which every node has to learn.
    Switch,
    /// A new comment in each `caBundle` makes the API servers give up their connections.
    Reconnect,
    /// Nothing calls the old pods any more, and they stop.
    Release,
}

impl DrainStep {
    pub fn waits_for(self) -> &'static str {
        match self {
            Self::Hold => "the new pods to answer",
            Self::Switch => "the nodes to learn which pods the Service selects",
            Self::Reconnect => "the API servers to open new connections",
            Self::Release => "the old pods to stop",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub step: DrainStep,
    pub since: Timestamp,
    /// In Reconnect: `since` is when every `caBundle` had the comment.
    pub is_commented: bool,
    /// The Service's ports for the old pods.
    pub old_ports: Vec<Value>,
    /// The names of the webhooks and APIServices that the old pods were called for.
    pub old_callers: Vec<String>,
}
