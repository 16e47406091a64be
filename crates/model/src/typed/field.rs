//! How a JSON field is read as a Rust type, and the macros that declare accessors.

use std::{iter, slice};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;

pub trait Field<'a> {
    fn read(json: &'a Value) -> Self;
}

/// The items of a list.
pub type Items<'a, T> = iter::Map<slice::Iter<'a, Value>, fn(&'a Value) -> T>;

macro_rules! readers {
    ($($type:ty = $read:expr;)*) => {$(
        impl<'a> Field<'a> for $type {
            fn read(json: &'a Value) -> Self {
                let read: fn(&'a Value) -> Self = $read;
                read(json)
            }
        }
    )*};
}

readers! {
    &'a Value = |json| json;
    &'a [Value] = Json::items;
    &'a str = Json::text;
    Option<&'a str> = |json| json.as_str().filter(|text| !text.is_empty());
    bool = |json| *json == true;
    Option<bool> = Value::as_bool;
    i64 = Json::number;
    Option<i64> = Value::as_i64;
    Option<Timestamp> = Json::time;
}

impl<'a, T: Field<'a>> Field<'a> for Items<'a, T> {
    fn read(json: &'a Value) -> Self {
        json.items().iter().map(T::read)
    }
}

/// Declares a method for each `name: Type = path.to.field;`.
macro_rules! fields {
    ($name:ident { $($(#[$doc:meta])* $method:ident: $type:ty = $($field:ident).+;)* }) => {
        impl $name {$(
            $(#[$doc])*
            pub fn $method(&self) -> $type {
                $crate::typed::field::Field::read(&self.0$([stringify!($field)])+)
            }
        )*}
    };
}

/// Declares a type for a part of an object, with its [`fields!`].
macro_rules! part {
    ($(#[$doc:meta])* $name:ident $fields:tt) => {
        $(#[$doc])*
        #[derive(ref_cast::RefCast, serde::Serialize, PartialEq)]
        #[repr(transparent)]
        pub struct $name(serde_json::Value);

        impl $name {
            pub fn of(json: &serde_json::Value) -> &Self {
                ref_cast::RefCast::ref_cast(json)
            }

            pub fn json(&self) -> &serde_json::Value {
                &self.0
            }

            pub fn exists(&self) -> bool {
                !self.0.is_null()
            }
        }

        impl<'a> $crate::typed::field::Field<'a> for &'a $name {
            fn read(json: &'a serde_json::Value) -> Self {
                $name::of(json)
            }
        }

        $crate::typed::field::fields!($name $fields);
    };
}

pub(super) use {fields, part};
