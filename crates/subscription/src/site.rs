//! What a bundle must suit to run in a namespace: the OperatorGroup's targets, and the version of Kubernetes.

use marline_model::Key;
use marline_model::json::Json;
use marline_model::status::shorten;
use marline_model::typed::InstallModes;
use marline_plan::meets_min_kube_version;
use marline_render::Targets;
use marline_resolve::{Cause, Failure};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Site {
    pub group: Key,
    pub targets: Targets,
    pub server_version: String,
}

impl marline_resolve::Site for Site {
    fn objection(&self, bundle: &str, metadata: &Value) -> Option<Failure> {
        let Self { group, targets, server_version } = self;
        let (modes, minimum) = (&metadata["installModes"], metadata["minKubeVersion"].text());
        // A catalog need not state the modes, and a selector may match no namespace yet.
        let can_tell = !modes.items().is_empty() && !targets.listed().is_empty();
        if let Some(why) = targets.unsupported_by(InstallModes::of(modes), &group.namespace).filter(|_| can_tell) {
            let message =
                format!("{bundle} does not fit {group}: {why}. Change its targets, or use another namespace.");
            return Some(Failure::of(Cause::InstallMode, message));
        }
        (!meets_min_kube_version(server_version, minimum)).then(|| {
            let minimum = shorten(minimum, 64);
            let message =
                format!("{bundle} needs Kubernetes {minimum}, and the server is {server_version}. Upgrade Kubernetes.");
            Failure::of(Cause::KubeVersion, message)
        })
    }
}
