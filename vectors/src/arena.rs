//! Slices cut from the caller's buffer, in place of an allocator.

use core::cell::Cell;

use bytemuck::Pod;

use crate::{Error, Platform};

/// A [`Platform`] of one buffer and one thread.
pub struct Arena<'a>(Cell<&'a mut [u8]>);

impl<'a> Arena<'a> {
    /// The buffer may have any alignment.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self(Cell::new(buffer))
    }
}

impl<'a> Platform for Arena<'a> {
    type Buffer<T: Pod> = &'a mut [T];
    type Error = Error;

    fn filled<T: Pod>(&self, value: T, len: usize) -> Result<&'a mut [T], Error> {
        let free = self.0.take();
        let padding = free.as_ptr().addr().wrapping_neg() % align_of::<T>();
        let end = len.saturating_mul(size_of::<T>()).saturating_add(padding);
        let (taken, rest) = free.split_at_mut_checked(end).ok_or(Error::Buffer)?;
        self.0.set(rest);
        let taken = bytemuck::cast_slice_mut(&mut taken[padding..]);
        taken.fill(value);
        Ok(taken)
    }
}
