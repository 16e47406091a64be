//! PackageManifests, as marline's packages API and OLM's serve them.

use serde_json::Value;

use super::csv::{ApiDescription, InstallModes};
use super::field::{Items, part};

part! {
    PackageManifest {
        name: &str = metadata.name;
        annotations: &Value = metadata.annotations;
        source: &str = status.catalogSource;
        source_namespace: &str = status.catalogSourceNamespace;
        provider: &str = status.provider.name;
        default_channel: &str = status.defaultChannel;
        channels: Items<'_, &PackageChannel> = status.channels;
        deprecation: &Deprecation = status.deprecation;
    }
}

impl PackageManifest {
    /// `namespace/name`, or the place that `--catalog` gave.
    pub fn catalog(&self) -> String {
        match self.source_namespace() {
            "" => self.source().to_owned(),
            namespace => format!("{namespace}/{}", self.source()),
        }
    }

    /// The head of the default channel.
    pub fn default_csv(&self) -> &CsvDescription {
        let channel = self.channels().find(|channel| channel.name() == self.default_channel());
        channel.map_or(CsvDescription::of(&Value::Null), PackageChannel::head)
    }
}

part! {
    PackageChannel {
        name: &str = name;
        current_csv: &str = currentCSV;
        head: &CsvDescription = currentCSVDesc;
        entries: Items<'_, &ChannelEntry> = entries;
        deprecation: &Deprecation = deprecation;
    }
}

part! {
    /// A catalog need not state any of this.
    CsvDescription {
        version: &str = version;
        display_name: &str = displayName;
        keywords: Items<'_, &str> = keywords;
        summary: &str = annotations.description;
        description: &str = description;
        install_modes: &InstallModes = installModes;
        /// OLM's server has none.
        provided_apis: Items<'_, &ApiDescription> = providedAPIs;
        owned_crds: Items<'_, &ApiDescription> = customresourcedefinitions.owned;
        owned_api_services: Items<'_, &ApiDescription> = apiservicedefinitions.owned;
    }
}

part! {
    ChannelEntry {
        name: &str = name;
        version: &str = version;
        replaces: &str = replaces;
        skips: Items<'_, &str> = skips;
        skip_range: &str = skipRange;
        deprecation: &Deprecation = deprecation;
    }
}

part! {
    Deprecation {
        message: &str = message;
    }
}
