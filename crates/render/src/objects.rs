//! All the objects of a release at once, for `marline render`.

use marline_model::{Object, names};
use serde_json::Value;

use crate::{Backend, Release, admission, apis, condition, deployment, user_roles};

/// All that the controller creates, in order, without certificates or what only a cluster can fill in.
pub fn objects(release: &Release) -> Vec<Object> {
    let backends = Backend::all(release);
    let mut objects = condition::objects(release, None);
    for backend in &backends {
        objects.extend([backend.empty_secret(), backend.service(&Value::Null)]);
        objects.extend(backend.bindings());
    }
    objects.extend(release.deployments().iter().map(|spec| deployment::render(release, spec)));
    let marline = names::account_user(names::SYSTEM_NAMESPACE, names::MANAGER);
    objects
        .extend(release.admission_webhooks().map(|webhook| admission::render(release, webhook, &[release], &marline)));
    objects.extend(release.csv.spec.apiservicedefinitions.owned.iter().map(|api| apis::api_service(release, api)));
    objects.extend(user_roles::render(release, |_| None));
    // An APIService or a role may be declared once for each of its kinds.
    let mut seen = std::collections::BTreeSet::new();
    objects.retain(|object| seen.insert(object.key.clone()));
    objects
}
