//! Whether anything keeps the statuses up to date.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_client::{Api, olm};
use marline_model::typed::{Deployment, Lease, Typed};
use marline_model::{Key, Kind, Object, Reason, names};

use super::Diagnosis;

/// Twice the Lease's time, since the API server's clock is not the controller's.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Controller {
    Running,
    /// Since it last renewed its Lease or, if it never had one, since it was deployed.
    Stopped(Timestamp),
    /// OLM runs, so marline writes nothing.
    Olm,
    /// There is no Lease. One that runs with `--leader-elect=false` holds none.
    Absent,
    /// The Lease may not be read.
    Unknown,
}

impl Controller {
    pub const START: &str =
        "start it: kubectl get pods -n marline-system shows its pods, and marline setup installs them";

    pub fn deployment() -> Key {
        Kind::DEPLOYMENT.key(names::SYSTEM_NAMESPACE, names::MANAGER)
    }

    /// Also returns the API server's time: by a wrong clock on this machine, the Lease would look abandoned. Few users
    /// may read these objects, so a refusal is no error.
    pub async fn find(api: &Api) -> (Self, Timestamp) {
        let key = Kind::LEASE.key(names::SYSTEM_NAMESPACE, names::MANAGER);
        let (lease, now) = tokio::join!(api.get(&key), api.now());
        let found = match lease.map_or(Self::Unknown, |lease| Self::holding(lease.as_ref(), now)) {
            Self::Running => Self::Running,
            _ if !olm::running(api).await.unwrap_or_default().is_empty() => Self::Olm,
            Self::Absent => {
                let live = api.get(&Self::deployment()).await.unwrap_or_default().map(Deployment::from);
                live.filter(|live| live.ready_replicas() == 0)
                    .map_or(Self::Absent, |live| Self::Stopped(live.created()))
            }
            other => other,
        };
        (found, now)
    }

    pub fn trouble(&self) -> Option<Diagnosis> {
        const EFFECT: &str = "so statuses may be out of date, and no certificate is rotated";
        let (reason, object) = (Reason::ControllerNotRunning, "no marline controller");
        match self {
            Self::Stopped(since) => Some(Diagnosis::fault(
                reason,
                object,
                format!("has held the Lease since {since:.0}, {EFFECT}"),
                Self::START,
            )),
            Self::Absent => {
                let cause = "has taken the Lease, so none runs unless with --leader-elect=false";
                Some(Diagnosis::warning(reason, object, cause, Self::START))
            }
            Self::Running | Self::Olm | Self::Unknown => None,
        }
    }

    pub fn holding(lease: Option<&Object>, now: Timestamp) -> Self {
        let Some((lease, renewed)) = lease.map(Lease::of).and_then(|lease| Some((lease, lease.renew_time()?))) else {
            return Self::Absent;
        };
        let is_held = lease.holder().is_some() && now.duration_since(renewed) < SILENCE;
        if is_held { Self::Running } else { Self::Stopped(renewed) }
    }
}
