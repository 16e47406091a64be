//! Copies the admission policy of `deploy/keep.yaml`, which keeps the CRDs and namespaces when marline is removed.
//!
//! `kubectl delete -k deploy` is refused those, but deletes the policy. Without a copy that no manifest names, running
//! it a second time would delete every operator.

use std::convert::Infallible;
use std::time::Duration;

use marline_client::{Api, Error, writer};
use marline_model::{Kind, Object, Write, drift};
use serde_json::json;
use tracing::warn;

const ORIGINAL: &str = "marline-keep";
const COPY: &str = "marline-keep-after-removal";
const RETRY: Duration = Duration::from_secs(10);

/// Once for each time that a replica comes to lead, as after each upgrade of marline.
pub async fn keep(api: &Api) -> Infallible {
    while let Err(error) = copy(api).await {
        warn!("cannot copy the ValidatingAdmissionPolicy {ORIGINAL}: {error}");
        if !error.is_transient() {
            break;
        }
        tokio::time::sleep(RETRY).await;
    }
    std::future::pending().await
}

async fn copy(api: &Api) -> Result<(), Error> {
    for kind in [Kind::ADMISSION_POLICY, Kind::ADMISSION_POLICY_BINDING] {
        let Some(original) = api.get(&kind.named(ORIGINAL)).await? else { return Ok(()) };
        let mut body = json!({ "spec": original["spec"] });
        if kind == Kind::ADMISSION_POLICY_BINDING {
            body["spec"]["policyName"] = COPY.into();
        }
        let wanted = drift::stamp(Object::at(kind.named(COPY), body));
        let live = api.get(&wanted.key).await?;
        if live.as_ref().is_none_or(|live| drift::difference(&wanted, live).is_some()) {
            writer::write(api, &Write::apply(wanted, live.as_ref())).await?;
        }
    }
    Ok(())
}
