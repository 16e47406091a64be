//! The messages of the service `api.Registry` that marline uses.

/// Streams every bundle, once for each channel that it is in. The request is empty.
pub const LIST_BUNDLES: &str = "/api.Registry/ListBundles";
pub const GET_PACKAGE: &str = "/api.Registry/GetPackage";
/// Answers with the channel's head, and with its `csv_json`.
pub const GET_BUNDLE_FOR_CHANNEL: &str = "/api.Registry/GetBundleForChannel";

#[derive(Clone, PartialEq, prost::Message)]
pub struct GetPackageRequest {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct GetBundleInChannelRequest {
    #[prost(string, tag = "1")]
    pub pkg_name: String,
    #[prost(string, tag = "2")]
    pub channel_name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Package {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub channels: Vec<Channel>,
    #[prost(string, tag = "3")]
    pub default_channel_name: String,
    #[prost(message, optional, tag = "4")]
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Channel {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub csv_name: String,
    #[prost(message, optional, tag = "3")]
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Bundle {
    #[prost(string, tag = "1")]
    pub csv_name: String,
    #[prost(string, tag = "2")]
    pub package_name: String,
    #[prost(string, tag = "3")]
    pub channel_name: String,
    #[prost(string, tag = "4")]
    pub csv_json: String,
    #[prost(string, repeated, tag = "5")]
    pub object: Vec<String>,
    /// The reference of the bundle image.
    #[prost(string, tag = "6")]
    pub bundle_path: String,
    #[prost(message, repeated, tag = "7")]
    pub provided_apis: Vec<GroupVersionKind>,
    #[prost(message, repeated, tag = "8")]
    pub required_apis: Vec<GroupVersionKind>,
    #[prost(string, tag = "9")]
    pub version: String,
    #[prost(string, tag = "10")]
    pub skip_range: String,
    #[prost(message, repeated, tag = "11")]
    pub dependencies: Vec<Property>,
    #[prost(message, repeated, tag = "12")]
    pub properties: Vec<Property>,
    #[prost(string, tag = "13")]
    pub replaces: String,
    #[prost(string, repeated, tag = "14")]
    pub skips: Vec<String>,
    #[prost(message, optional, tag = "15")]
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct GroupVersionKind {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, tag = "3")]
    pub kind: String,
}

/// Also used for the API's `Dependency` message, which has the same fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Property {
    #[prost(string, tag = "1")]
    pub r#type: String,
    /// The value as JSON text.
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Deprecation {
    #[prost(string, tag = "1")]
    pub message: String,
}
