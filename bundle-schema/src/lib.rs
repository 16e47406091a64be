//! bundle-schema
