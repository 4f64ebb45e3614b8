//! Why a vector failed.

use core::fmt;

use crate::Bits;

/// Why a vector failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The kernel ran and gave other bits.
    Mismatch {
        /// What the data file holds.
        expected: Bits,
        /// What the kernel gave.
        actual: Bits,
    },
    /// The named part of the line is missing or malformed.
    Grammar(&'static str),
    /// The buffer is too short for the recipe.
    Buffer,
    /// This row of a matrix reads back other than it was given.
    ReadBack(usize),
    /// The library refused the recipe.
    Refused(lowbit::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch { expected, actual } => write!(f, "expected {expected}, got {actual}"),
            Self::Grammar(what) => write!(f, "cannot read {what}"),
            Self::Buffer => f.write_str("the buffer is too short for this recipe"),
            Self::ReadBack(row) => write!(f, "row {row} reads back changed"),
            Self::Refused(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for Error {}

impl From<lowbit::Error> for Error {
    fn from(error: lowbit::Error) -> Self {
        Self::Refused(error)
    }
}
