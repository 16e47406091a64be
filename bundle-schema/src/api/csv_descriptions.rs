//! The APIs that a ClusterServiceVersion owns or requires.

use super::macros::objects;

objects! {
    /// The CRDs that the operator brings, and those that it needs from others.
    pub struct CustomResourceDefinitions {
        optional {
            owned: Vec<CrdDescription>,
            required: Vec<CrdDescription>,
        }
    }

    /// One version of a CRD.
    pub struct CrdDescription {
        required {
            kind: String,
            /// The CRD's name, `plural.group`.
            name: String,
            version: String,
        }
        optional {
            action_descriptors: Vec<Descriptor>,
            description: String,
            display_name: String,
            resources: Vec<ApiResourceReference>,
            spec_descriptors: Vec<Descriptor>,
            status_descriptors: Vec<Descriptor>,
        }
    }

    /// The aggregated APIs that the operator serves, and those that it needs from others.
    pub struct ApiServiceDefinitions {
        optional {
            owned: Vec<ApiServiceDescription>,
            required: Vec<ApiServiceDescription>,
        }
    }

    /// One kind of an aggregated API.
    pub struct ApiServiceDescription {
        required {
            group: String,
            kind: String,
            /// The resource's plural name.
            name: String,
            version: String,
        }
        optional {
            action_descriptors: Vec<Descriptor>,
            /// The port that serves the API; 443 when absent.
            container_port: i32,
            /// The Deployment, from the install strategy, that serves the API.
            deployment_name: String,
            description: String,
            display_name: String,
            resources: Vec<ApiResourceReference>,
            spec_descriptors: Vec<Descriptor>,
            status_descriptors: Vec<Descriptor>,
        }
    }

    /// Tells a user interface how to show a field or an action.
    pub struct Descriptor {
        required {
            path: String,
        }
        optional {
            description: String,
            display_name: String,
            /// Any JSON value.
            value: serde_json::Value,
            #[serde(rename = "x-descriptors")]
            x_descriptors: Vec<String>,
        }
    }

    /// A kind of object that the operator creates for a custom resource.
    pub struct ApiResourceReference {
        required {
            kind: String,
            name: String,
            version: String,
        }
    }

    /// Names an API.
    pub struct GroupVersionKind {
        required {
            group: String,
            kind: String,
            version: String,
        }
    }
}
