//! The two sides of a vector: a kernel's name with `key=value` fields, and the bits that they must give.

use core::{fmt, str::FromStr};

use crate::{Bits, Error};

/// A kernel's name and the fields that say how its inputs are made.
#[derive(Clone, Copy, Debug)]
pub struct Recipe<'a>(&'a str);

impl<'a> Recipe<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub(crate) fn kernel(self) -> &'a str {
        self.0.split_once(' ').map_or(self.0, |(kernel, _)| kernel)
    }

    /// The text of a field.
    ///
    /// # Errors
    ///
    /// [`Error::Grammar`] if there is no such field.
    pub fn text(self, key: &'static str) -> Result<&'a str, Error> {
        let value = |field: &'a str| field.strip_prefix(key)?.strip_prefix('=');
        self.0.split(' ').find_map(value).ok_or(Error::Grammar(key))
    }

    /// The value of a field.
    ///
    /// # Errors
    ///
    /// [`Error::Grammar`] if there is no such field, or it does not parse.
    pub fn value<T: FromStr>(self, key: &'static str) -> Result<T, Error> {
        self.text(key)?.parse().map_err(|_| Error::Grammar(key))
    }
}

impl fmt::Display for Recipe<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

impl FromStr for Bits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |(digest, first)| {
            let digest = u64::from_str_radix(digest, 16).ok()?;
            Some(Self { digest, first: u32::from_str_radix(first, 16).ok()? })
        };
        text.split_once(' ').and_then(parse).ok_or(Error::Grammar("the expected bits"))
    }
}
