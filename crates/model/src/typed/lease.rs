//! Leases.

use k8s_openapi::jiff::Timestamp;

use super::kinds::kind;

kind! {
    Lease = [LEASE] {
        /// `None` once it has been released.
        holder: Option<&str> = spec.holderIdentity;
        duration_seconds: i64 = spec.leaseDurationSeconds;
        renew_time: Option<Timestamp> = spec.renewTime;
        transitions: i64 = spec.leaseTransitions;
    }
}
