//! What the codebook formats' codecs share. With the dot family's reference, those define the kernels. They read
//! the grids, and nothing else that a fast path does.

use super::grid::Grid;

/// `width` bits, up to nine, that start `shift` bits after the lowest of byte `at`.
#[inline]
pub(crate) fn bits_at(block: &[u8], at: usize, shift: usize, width: usize) -> i32 {
    let (first, last) = (block[at + shift / 8], block[at + (shift + width - 1) / 8]);
    i32::from(u16::from_le_bytes([first, last])) >> (shift % 8) & ((1 << width) - 1)
}

/// What a sign bit stands for.
#[inline]
pub(crate) fn sign(bit: i32) -> i32 {
    1 - 2 * bit
}

/// A column's sign, given the bits of the first seven of its eight. An even number of the eight are negative.
#[inline]
pub(crate) fn sign_of_seven(seven: i32, column: usize) -> i32 {
    sign(if column % 8 == 7 {
        seven.count_ones().cast_signed() % 2
    } else {
        seven >> (column % 8) & 1
    })
}

impl<const LEVELS: usize> Grid<LEVELS> {
    /// A column's level in the entry of that index, which has `len` of them.
    #[inline]
    pub fn level(&self, index: i32, len: usize, column: usize) -> i32 {
        self.0[index as usize * len + column % len].into()
    }
}
