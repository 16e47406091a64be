//! Whether anything keeps the statuses up to date.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::Object;
use marline_model::typed::{Lease, Typed};

/// Twice the Lease's time, since the API server's clock is not the controller's.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Controller {
    Running,
    /// Since it last renewed its Lease.
    Stopped(Timestamp),
    /// OLM runs, so marline writes nothing.
    Olm,
    /// The Lease may not be read, or there is none, as with `--leader-elect=false`.
    Unknown,
}

impl Controller {
    pub fn holding(lease: Option<&Object>, now: Timestamp) -> Self {
        let Some((lease, renewed)) = lease.map(Lease::of).and_then(|lease| Some((lease, lease.renew_time()?))) else {
            return Self::Unknown;
        };
        let is_held = lease.holder().is_some() && now.duration_since(renewed) < SILENCE;
        if is_held { Self::Running } else { Self::Stopped(renewed) }
    }
}
