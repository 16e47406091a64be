//! What `marline handback` and `marline takeover --remove-olm` write.

pub mod handback;
pub mod removal;
#[cfg(test)]
mod tests;

use marline_model::typed::Deployment;
use marline_model::{Key, Kind, Object, View};

const DEPLOYMENTS: [&str; 2] = ["olm-operator", "catalog-operator"];
/// The CSV that serves `packagemanifests` under OLM.
const PACKAGE_SERVER: &str = "packageserver";

/// Those of OLM's two controllers that exist.
fn deployments<'a>(namespace: &str, view: &View<'a>) -> Vec<&'a Deployment> {
    let keys = DEPLOYMENTS.map(|name| Kind::DEPLOYMENT.key(namespace, name));
    keys.iter().for_each(|key| view.confirm(key));
    keys.iter().filter_map(|key| view.find(key)).collect()
}

/// OLM's own objects lack the label by which marline lists, so each is read by its name.
fn read<'a>(key: &Key, view: &View<'a>) -> Option<&'a Object> {
    view.confirm(key);
    view.get(key)
}
