//! Lookup by name, and the traits of types that are identified by one.

use crate::error::{Error, Result};

/// The item that `name` names, in upper or lower case.
pub(crate) fn find<T: Copy>(
    what: &'static str,
    all: &[T],
    name_of: fn(T) -> &'static str,
    name: &str,
) -> Result<T> {
    let found = all.iter().find(|&&item| name_of(item).eq_ignore_ascii_case(name));
    found.copied().ok_or(Error::UnknownName { what })
}

/// Makes a type that has `ALL` and `name` compare, hash and print by its name.
macro_rules! named_constant {
    ($type:ty) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                core::ptr::eq(self.0, other.0) || self.name() == other.name()
            }
        }

        impl Eq for $type {}

        impl core::hash::Hash for $type {
            fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
                self.name().hash(state);
            }
        }

        impl core::fmt::Display for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }

        impl core::fmt::Debug for $type {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named_constant;
