//! The controller's flags, as far as plans depend on them.

use marline_pki::Policy;

#[derive(Clone, Default)]
pub struct Settings {
    pub certificates: Policy,
    /// By name and value, for the pods of every operator whose Subscription sets no proxy variable of its own.
    pub proxy_variables: Vec<(String, String)>,
}
