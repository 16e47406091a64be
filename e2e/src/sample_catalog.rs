//! File-based catalogs of sample bundles.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::SampleBundle;

/// [`SampleCatalog::by_image`] and [`SampleCatalog::inline`] add a bundle, and the methods after them amend it.
///
/// As with `opm render`, its APIs and its upgrade edges come from its CSV. It is in the channel `stable`.
#[derive(Clone, Debug, Default)]
pub struct SampleCatalog {
    pub(crate) members: Vec<Member>,
    default_channels: BTreeMap<String, String>,
    /// Deprecation messages by package and channel. The channel is `None` for a whole package.
    pub(crate) deprecations: BTreeMap<(String, Option<String>), String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub bundle: SampleBundle,
    pub image: Option<String>,
    pub channels: Vec<String>,
    pub entry: Value,
    pub deprecation: Option<String>,
    extra_properties: Vec<Value>,
}

impl SampleCatalog {
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists the bundle with `olm.csv.metadata`.
    pub fn by_image(self, bundle: &SampleBundle, image: &str) -> Self {
        self.inline(bundle).amend(|member| member.image = Some(image.into()))
    }

    /// Lists the bundle with an `olm.bundle.object` for each manifest.
    pub fn inline(mut self, bundle: &SampleBundle) -> Self {
        let csv = bundle.csv();
        let entry = without_nulls(json!({
            "name": bundle.csv_name(),
            "replaces": csv["spec"]["replaces"],
            "skips": csv["spec"]["skips"],
            "skipRange": csv["metadata"]["annotations"]["olm.skipRange"],
        }));
        let (bundle, channels, extra_properties) = (bundle.clone(), vec!["stable".into()], Vec::new());
        self.members.push(Member { bundle, image: None, channels, entry, deprecation: None, extra_properties });
        self
    }

    pub fn channels(self, names: &[&str]) -> Self {
        self.amend(|member| member.channels = names.iter().map(ToString::to_string).collect())
    }

    pub fn replaces(self, version: &str) -> Self {
        self.amend(|member| member.entry["replaces"] = member.name_of(version).into())
    }

    pub fn skips(self, versions: &[&str]) -> Self {
        self.amend(|member| member.entry["skips"] = versions.iter().map(|version| member.name_of(version)).collect())
    }

    pub fn skip_range(self, range: &str) -> Self {
        self.amend(|member| member.entry["skipRange"] = range.into())
    }

    pub fn property(self, kind: &str, value: Value) -> Self {
        self.amend(|member| member.extra_properties.push(json!({"type": kind, "value": value})))
    }

    pub fn requires_package(self, package: &str, range: &str) -> Self {
        self.property("olm.package.required", json!({"packageName": package, "versionRange": range}))
    }

    /// Requires the Templates, in `v1`, that `provider` has.
    pub fn requires_api(self, provider: &SampleBundle) -> Self {
        self.property("olm.gvk.required", json!({"group": provider.group(), "kind": "Template", "version": "v1"}))
    }

    pub fn deprecated(self, message: &str) -> Self {
        self.amend(|member| member.deprecation = Some(message.into()))
    }

    /// Sets a package's default channel. Without this, it is the first channel of the package's first bundle.
    pub fn default_channel(mut self, package: &str, channel: &str) -> Self {
        self.default_channels.insert(package.into(), channel.into());
        self
    }

    pub fn deprecate_package(mut self, package: &str, message: &str) -> Self {
        self.deprecations.insert((package.into(), None), message.into());
        self
    }

    pub fn deprecate_channel(mut self, package: &str, channel: &str, message: &str) -> Self {
        self.deprecations.insert((package.into(), Some(channel.into())), message.into());
        self
    }

    /// A stream of JSON objects, for a file or a ConfigMap.
    pub fn to_json(&self) -> String {
        let mut objects = Vec::new();
        for (package, channels) in self.packages() {
            let default = self.default_of(&package);
            let icon = channels.get(default).and_then(|members| members.last()?.bundle.csv().pointer("/spec/icon/0"));
            objects.push(json!({"schema": "olm.package", "name": package, "defaultChannel": default, "icon": icon}));
            for (name, members) in &channels {
                let entries: Vec<_> = members.iter().map(|member| &member.entry).collect();
                objects.push(json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries}));
            }
            let mut deprecations = Vec::new();
            let mut deprecate = |schema: &str, name: Option<&str>, message: &str| {
                let reference = without_nulls(json!({"schema": schema, "name": name}));
                deprecations.push(json!({"reference": reference, "message": message}));
            };
            for ((_, channel), message) in self.deprecations.iter().filter(|((name, _), _)| *name == package) {
                deprecate(if channel.is_some() { "olm.channel" } else { "olm.package" }, channel.as_deref(), message);
            }
            for member in self.members.iter().filter(|member| member.bundle.package() == package) {
                objects.push(member.object());
                if let Some(message) = &member.deprecation {
                    deprecate("olm.bundle", Some(member.bundle.csv_name()), message);
                }
            }
            if !deprecations.is_empty() {
                objects.push(json!({"schema": "olm.deprecations", "package": package, "entries": deprecations}));
            }
        }
        objects.into_iter().map(|object| format!("{:#}\n", without_nulls(object))).collect()
    }

    /// The members of each channel of each package.
    pub(crate) fn packages(&self) -> BTreeMap<String, BTreeMap<&str, Vec<&Member>>> {
        let mut packages: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for member in &self.members {
            for channel in &member.channels {
                packages.entry(member.bundle.package()).or_default().entry(&**channel).or_default().push(member);
            }
        }
        packages
    }

    pub(crate) fn default_of(&self, package: &str) -> &str {
        let first = || self.members.iter().find(|member| member.bundle.package() == package)?.channels.first();
        self.default_channels.get(package).or_else(first).map_or("", |channel| channel)
    }

    fn amend(mut self, edit: impl FnOnce(&mut Member)) -> Self {
        edit(self.members.last_mut().expect("a bundle is added before it is amended"));
        self
    }
}

impl Member {
    fn name_of(&self, version: &str) -> String {
        format!("{}.v{version}", self.bundle.package())
    }

    /// The bundle's properties, except `olm.bundle.object` and `olm.csv.metadata`.
    pub fn properties(&self) -> Vec<Value> {
        let spec = &self.bundle.csv()["spec"];
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let api = |kind: &str, group: &Value, named: &Value, version: &Value| {
            let value = json!({"group": group, "kind": named["kind"], "version": version});
            json!({"type": kind, "value": value})
        };
        let package = json!({"packageName": self.bundle.package(), "version": spec["version"]});
        let mut properties = vec![json!({"type": "olm.package", "value": package})];
        for crd in self.bundle.objects().filter(|object| object["kind"] == "CustomResourceDefinition") {
            let crd = &crd["spec"];
            let provided = |version: &Value| api("olm.gvk", &crd["group"], &crd["names"], &version["name"]);
            properties.extend(items(&crd["versions"]).iter().map(provided));
        }
        for crd in items(&spec["customresourcedefinitions"]["required"]) {
            let group = crd["name"].as_str().and_then(|name| name.split_once('.')).map(|(_, group)| group);
            properties.push(api("olm.gvk.required", &group.into(), &crd, &crd["version"]));
        }
        for (list, kind) in [("owned", "olm.gvk"), ("required", "olm.gvk.required")] {
            let services = items(&spec["apiservicedefinitions"][list]);
            properties.extend(services.iter().map(|each| api(kind, &each["group"], each, &each["version"])));
        }
        properties.extend(self.extra_properties.iter().cloned());
        properties
    }

    fn object(&self) -> Value {
        let (csv, mut properties) = (self.bundle.csv(), self.properties());
        if self.image.is_some() {
            let mut metadata = json!({
                "annotations": csv["metadata"]["annotations"],
                "labels": csv["metadata"]["labels"],
                "apiServiceDefinitions": csv["spec"]["apiservicedefinitions"],
                "crdDescriptions": csv["spec"]["customresourcedefinitions"],
            });
            let fields = "description displayName installModes keywords links maintainers maturity minKubeVersion \
                          nativeAPIs provider";
            for field in fields.split(' ') {
                metadata[field] = csv["spec"][field].clone();
            }
            properties.push(json!({"type": "olm.csv.metadata", "value": without_nulls(metadata)}));
        } else {
            let data = self.bundle.objects().map(|object| BASE64_STANDARD.encode(object.to_string()));
            properties.extend(data.map(|data| json!({"type": "olm.bundle.object", "value": {"data": data}})));
        }
        let (package, name) = (self.bundle.package(), self.bundle.csv_name());
        json!({
            "schema": "olm.bundle",
            "package": package,
            "name": name,
            "image": self.image,
            "properties": properties,
            "relatedImages": bundle_schema::catalog::related_images(self.bundle.csv()),
        })
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
