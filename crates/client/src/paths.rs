//! Where a kind is served, and how it is best asked for.

use kube::core::ApiResource;
use marline_model::{Key, Kind};

/// A page is held whole while it is read, and these kinds' objects run to megabytes.
pub(crate) fn page_size(kind: Kind) -> u32 {
    match kind {
        Kind::CRD => 5,
        Kind::CSV | Kind::INSTALL_PLAN => 20,
        _ => 200,
    }
}

/// Whether nothing else is kept of this kind, so that the server need not send it.
pub(crate) fn is_metadata_enough(kind: Kind) -> bool {
    matches!(kind, Kind::COPIED_CSV | Kind::CONFIG_MAP | Kind::EVENT | Kind::NAMESPACE | Kind::SERVICE_ACCOUNT)
}

pub(crate) fn resource(kind: Kind) -> ApiResource {
    ApiResource {
        group: kind.group().into(),
        version: kind.version().into(),
        api_version: kind.api_version.into(),
        kind: kind.on_the_wire().into(),
        plural: kind.plural.into(),
    }
}

pub(crate) fn group_path(api_version: &str) -> String {
    let segments: Vec<_> = api_version.split('/').map(escape).collect();
    format!("/{}/{}", if segments.len() > 1 { "apis" } else { "api" }, segments.join("/"))
}

pub(crate) fn collection(kind: Kind, namespace: &str) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    format!("{}{scope}/{}", group_path(kind.api_version), kind.plural)
}

pub fn path(key: &Key) -> String {
    format!("{}/{}", collection(key.kind, &key.namespace), escape(&key.name))
}

/// The field selector for one name. No object's name holds what would end the selector's value.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace([',', '=', '\\', '/', '%'], "-"))
}

/// Names come from CSVs, and RBAC's may hold almost anything.
pub fn escape(segment: &str) -> String {
    const KEPT: percent_encoding::AsciiSet = percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
    percent_encoding::utf8_percent_encode(segment, &KEPT).to_string()
}
