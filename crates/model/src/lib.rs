//! What marline's other crates share: reading Kubernetes objects as JSON, and writing text for people.

pub mod json;
pub mod text;
