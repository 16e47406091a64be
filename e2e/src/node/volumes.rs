//! Delivers Secrets and ConfigMaps to containers as files, a little late.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Container, KeyToPath, Pod, Secret, VolumeMount};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;

use super::lag::{self, Lag};

type Files = BTreeMap<String, Vec<u8>>;

pub(super) struct VolumeSources {
    secrets: Store<Secret>,
    config_maps: Store<ConfigMap>,
}

impl VolumeSources {
    pub fn watch(client: &Client, secret_lag: Lag, config_map_lag: Lag) -> Self {
        Self { secrets: lagging_store(client, secret_lag), config_maps: lagging_store(client, config_map_lag) }
    }

    /// Whether all that the pod's containers mount has arrived. A volume that none mounts is not waited for.
    pub fn can_mount(&self, pod: &Pod) -> bool {
        let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
        containers.flat_map(mounts).all(|mount| self.files(pod, &mount.name).is_some())
    }

    /// Writes the container's mounts under `root`. One whose source is gone keeps its files, as on a real node.
    pub fn project(&self, pod: &Pod, container: &Container, root: &Path) -> Result<()> {
        for mount in mounts(container) {
            for (name, content) in self.files(pod, &mount.name).unwrap_or_default() {
                let Some(path) = path_in_container(mount, &name) else { continue };
                let path = Path::new(path.trim_start_matches('/'));
                ensure!(!path.components().any(|part| part == Component::ParentDir), "{path:?} leaves the container");
                let file = root.join(path);
                fs::create_dir_all(file.parent().context("a mounted file has a folder")?)?;
                fs::write(file, content)?;
            }
        }
        Ok(())
    }

    /// The files of a volume, or `None` while one is missing. Volumes of other types are empty.
    fn files(&self, pod: &Pod, volume: &str) -> Option<Files> {
        let namespace = pod.metadata.namespace.as_deref()?;
        let volume = pod.spec.as_ref()?.volumes.iter().flatten().find(|candidate| candidate.name == volume)?;
        if let Some(source) = &volume.secret {
            let secret = self.secrets.get(&ObjectRef::new(source.secret_name.as_ref()?).within(namespace));
            choose(secret.as_deref().map(secret_data), source.items.as_deref(), source.optional == Some(true))
        } else if let Some(source) = &volume.config_map {
            let config_map = self.config_maps.get(&ObjectRef::new(&source.name).within(namespace));
            choose(config_map.as_deref().map(config_map_data), source.items.as_deref(), source.optional == Some(true))
        } else {
            Some(Files::new())
        }
    }
}

fn lagging_store<K>(client: &Client, lag: Lag) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, mut writer) = reflector::store();
    tokio::spawn(lag.delay(lag::events(client)).map(move |event| writer.apply_watcher_event(&event)).collect::<()>());
    store
}

fn mounts(container: &Container) -> impl Iterator<Item = &VolumeMount> {
    container.volume_mounts.iter().flatten()
}

/// Where a volume's file appears, if the mount's `subPath` shows it at all.
fn path_in_container(mount: &VolumeMount, file: &str) -> Option<String> {
    match mount.sub_path.as_deref() {
        None | Some("") => Some(format!("{}/{file}", mount.mount_path)),
        Some(sub_path) => (sub_path == file).then(|| mount.mount_path.clone()),
    }
}

fn secret_data(secret: &Secret) -> Files {
    secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone())).collect()
}

fn config_map_data(config_map: &ConfigMap) -> Files {
    let text = config_map.data.iter().flatten().map(|(key, text)| (key.clone(), text.clone().into_bytes()));
    text.chain(config_map.binary_data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone()))).collect()
}

fn choose(data: Option<Files>, items: Option<&[KeyToPath]>, optional: bool) -> Option<Files> {
    let data = data.or_else(|| optional.then(Files::new))?;
    let Some(items) = items.filter(|items| !items.is_empty()) else { return Some(data) };
    let files = items.iter().map(|item| Some((item.path.clone(), data.get(&item.key)?.clone())));
    if optional { Some(files.flatten().collect()) } else { files.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(names: &[&str]) -> Files {
        names.iter().map(|name| (name.to_string(), b"content".to_vec())).collect()
    }

    fn item(key: &str, path: &str) -> KeyToPath {
        KeyToPath { key: key.into(), path: path.into(), mode: None }
    }

    #[test]
    fn items_rename_their_keys_and_hide_the_others() {
        let chosen = choose(Some(files(&["tls.crt", "next.crt"])), Some(&[item("tls.crt", "apiserver.crt")]), false);

        assert_eq!(chosen, Some(files(&["apiserver.crt"])));
    }

    #[test]
    fn a_missing_source_or_key_is_waited_for_unless_optional() {
        let items = [item("tls.key", "tls.key")];

        assert_eq!(choose(None, None, false), None);
        assert_eq!(choose(Some(files(&["tls.crt"])), Some(&items), false), None);
        assert_eq!(choose(None, Some(&items), true), Some(Files::new()));
    }
}
