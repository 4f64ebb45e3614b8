//! Large allocations: aligned for the kernels, and refused with a message rather than an abort.

use std::iter::repeat_n;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};

/// A vector load that straddles two cache lines costs two, so weights start on one.
const CACHE_LINE: usize = 64;

/// Values that start on a cache line.
pub struct Aligned<T = u8> {
    storage: Vec<T>,
    start: usize,
    len: usize,
}

impl Aligned {
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::at_offset(0, 0, len)
    }
}

impl<T: Clone> Aligned<T> {
    /// `len` copies of `value` that start `offset` elements past a cache line instead.
    pub fn at_offset(offset: usize, value: T, len: usize) -> Result<Self> {
        let storage = filled(len.saturating_add(offset + CACHE_LINE / size_of::<T>()), value)?;
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>() + offset;
        Ok(Self { storage, start, len })
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage[self.start..][..self.len]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..][..self.len]
    }
}

impl<T> AsRef<[T]> for Aligned<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Aligned<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T> std::fmt::Debug for Aligned<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{} bytes]", size_of_val(&**self))
    }
}

/// `vec![value; len]`, or an error if there is no memory for it.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let megabytes = len as f64 * size_of::<T>() as f64 / 1e6;
    vector
        .try_reserve_exact(len)
        .ok()
        .with_context(|| format!("cannot allocate {megabytes:.0} MB"))?;
    // In the tests' profile, `resize` would call a dependency's unoptimized copy of its loop.
    vector.extend(repeat_n(value, len));
    Ok(vector)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_start_on_a_cache_line() {
        for len in [0, 1, 63, 64, 1000] {
            let buffer = Aligned::zeroed(len).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % CACHE_LINE), (len, 0));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Aligned::zeroed(usize::MAX).unwrap_err().to_string().contains("cannot allocate"));
    }
}
