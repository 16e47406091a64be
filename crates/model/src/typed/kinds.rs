//! What the types of whole objects have in common.

use crate::{Kind, Object};

/// An [`Object`] that is known to be of one of these kinds. It dereferences to the object, for its metadata.
pub trait Typed: 'static {
    const KINDS: &[Kind];

    fn of(object: &Object) -> &Self;
}

/// Declares a type for whole objects, with its `fields!`.
macro_rules! kind {
    ($(#[$doc:meta])* $name:ident = [$($kind:ident),+] $fields:tt) => {
        $(#[$doc])*
        #[derive(ref_cast::RefCast, Clone, Debug)]
        #[repr(transparent)]
        pub struct $name($crate::Object);

        impl $crate::typed::kinds::Typed for $name {
            const KINDS: &[$crate::Kind] = &[$($crate::Kind::$kind),+];

            fn of(object: &$crate::Object) -> &Self {
                ref_cast::RefCast::ref_cast(object)
            }
        }

        impl From<$crate::Object> for $name {
            fn from(object: $crate::Object) -> Self {
                Self(object)
            }
        }

        impl std::ops::Deref for $name {
            type Target = $crate::Object;

            fn deref(&self) -> &$crate::Object {
                &self.0
            }
        }

        $crate::typed::field::fields!($name $fields);
    };
}

pub(super) use kind;
