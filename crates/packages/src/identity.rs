//! The API's names.

use marline_model::names::SYSTEM_NAMESPACE;
use marline_pki::ServiceName;

pub const API_VERSION: &str = "packages.operators.coreos.com/v1";
pub const PLURAL: &str = "packagemanifests";
pub const GROUP: &str = "packages.operators.coreos.com";
pub const VERSION: &str = "v1";
pub const KIND: &str = "PackageManifest";
pub const API_SERVICE: &str = "v1.packages.operators.coreos.com";
pub const SERVICE: ServiceName = ServiceName { name: "marline-packages", namespace: SYSTEM_NAMESPACE };
pub const SECRET: &str = "marline-packages-cert";
