//! The users as which marline and the controller manager call the API server.

/// The user that marline's controller runs as, and whose requests are audited.
pub const MARLINE_USER: &str = "system:serviceaccount:marline-system:marline";

/// The names under which the controller manager makes its requests. Distributions differ in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerIdentity {
    /// A service account in `kube-system` for each controller, as kubeadm sets it up.
    ServiceAccounts,
    /// `system:kube-controller-manager` for all of them.
    OwnName,
}
