//! The crate's one error type, and the size checks that produce it.

use core::fmt;

use crate::Tier;

/// Why a call was refused. A call that returns an error has written nothing.
///
/// The `what` fields name an argument for people to read; their wording may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The tier needs instructions that this CPU, or this build, does not have.
    TierUnavailable(Tier),
    /// A name matches no tier, format or kernel.
    UnknownName {
        /// The kind of thing that was looked up.
        what: &'static str,
    },
    /// A row is empty, or is not a whole number of the format's blocks.
    Columns {
        /// The row length that was given.
        cols: usize,
        /// The weights in one block.
        block_len: usize,
    },
    /// A slice does not have the one length that fits.
    Length {
        /// The slice.
        what: &'static str,
        /// The length that fits, in elements.
        expected: usize,
        /// The length that was given.
        actual: usize,
    },
    /// A buffer or a stride is smaller than the least that fits.
    TooSmall {
        /// The buffer or stride.
        what: &'static str,
        /// The least that fits, in elements.
        needed: usize,
        /// What was given.
        actual: usize,
    },
    /// An index, or the end of a range, lies beyond what it indexes.
    OutOfRange {
        /// The index.
        what: &'static str,
        /// Its value.
        index: usize,
        /// The number of things that it indexes.
        len: usize,
    },
    /// A size does not fit in this machine's address space.
    Overflow,
    /// The activations were prepared for another kernel, tier or row length.
    ActivationsMismatch,
    /// The kernel cannot read raw blocks; its weights have to be packed.
    NeedsPacking,
    /// The format of that name can be read and multiplied, but not written.
    NoQuantizer(&'static str),
    /// A token has to be scored, but the head was cut without its row.
    TokenMissing(u32),
    /// A setting has a value that means nothing.
    Invalid {
        /// The rule that the value breaks.
        what: &'static str,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TierUnavailable(tier) => write!(f, "the {tier} tier does not run on this CPU"),
            Self::UnknownName { what } => write!(f, "no {what} has that name"),
            Self::Columns { cols, block_len } => {
                write!(f, "a row of {cols} values is not a positive multiple of {block_len}")
            }
            Self::Length { what, expected, actual } => {
                write!(f, "{what}: the length is {actual}, but must be {expected}")
            }
            Self::TooSmall { what, needed, actual } => {
                write!(f, "{what}: {actual} is too small, at least {needed} is needed")
            }
            Self::OutOfRange { what, index, len } => {
                write!(f, "{what} {index} is out of range: there are {len}")
            }
            Self::Overflow => f.write_str("the size does not fit in this machine's address space"),
            Self::ActivationsMismatch => {
                f.write_str("the activations were prepared for another kernel, tier or row length")
            }
            Self::NeedsPacking => f.write_str("this kernel needs packed weights, not raw blocks"),
            Self::NoQuantizer(format) => write!(
                f,
                "lowbit has no quantizer for {format}; llama.cpp's llama-quantize makes it"
            ),
            Self::TokenMissing(token) => write!(f, "the head was cut without token {token}"),
            Self::Invalid { what } => f.write_str(what),
        }
    }
}

impl core::error::Error for Error {}

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

/// `a × b`, if a slice can be that long.
pub(crate) fn product(a: usize, b: usize) -> Result<usize> {
    a.checked_mul(b).filter(|&size| size <= isize::MAX as usize).ok_or(Error::Overflow)
}

/// The elements spanned by `count` runs of `len` that start `stride` apart.
pub(crate) fn span(count: usize, stride: usize, len: usize) -> Result<usize> {
    match count.checked_sub(1) {
        Some(gaps) => product(gaps, stride)?.checked_add(len).ok_or(Error::Overflow),
        None => Ok(0),
    }
}

pub(crate) fn exactly(what: &'static str, actual: usize, expected: usize) -> Result<()> {
    if actual == expected { Ok(()) } else { Err(Error::Length { what, expected, actual }) }
}

pub(crate) fn at_least(what: &'static str, actual: usize, needed: usize) -> Result<()> {
    if actual >= needed { Ok(()) } else { Err(Error::TooSmall { what, needed, actual }) }
}

/// How many runs of `len` (not zero) make up `actual` elements, none left over.
pub(crate) fn whole_runs(what: &'static str, actual: usize, len: usize) -> Result<usize> {
    let runs = actual / len;
    exactly(what, actual, runs.max(usize::from(actual > 0)) * len).map(|()| runs)
}

pub(crate) fn below(what: &'static str, index: usize, len: usize) -> Result<()> {
    if index < len { Ok(()) } else { Err(Error::OutOfRange { what, index, len }) }
}

/// For the end of a range, which may equal `len`.
pub(crate) fn up_to(what: &'static str, index: usize, len: usize) -> Result<()> {
    if index <= len { Ok(()) } else { Err(Error::OutOfRange { what, index, len }) }
}
