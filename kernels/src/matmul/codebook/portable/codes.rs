//! A grid in a word for each entry. The word has a *code* of two or four bits for each column, which chooses one of
//! the grid's few distinct levels. Its low byte has the even columns:
//!
//! ```text
//! 8 columns   | 7 | 5 | 3 | 1 | 6 | 4 | 2 | 0 |
//! 4 columns   |   3   |   1   |   2   |   0   |
//! ```

use core::marker::PhantomData;

use crate::matmul::codebook::shape::{Codebook, Shape};
use crate::simd::{Integers, inlining};

#[repr(C, align(64))]
pub(super) struct Codes<C> {
    entries: [u16; 2048],
    /// Their low bytes and their high bytes.
    planes: [[u8; 2048]; 2],
    /// The level for each nibble, by its first code and by its second.
    levels: [[i8; 16]; 2],
    format: PhantomData<C>,
}

impl<C: Codebook> Codes<C> {
    pub const TABLES: &'static Self = &Self::new(&C::SHAPE);
    const WIDTH: usize = 16 / C::SHAPE.indices.columns;

    const fn new(shape: &Shape) -> Self {
        let (mut entries, mut distinct, mut known, mut at) = ([0; _], [0; 16], 0, 0);
        while at < shape.grid.len() {
            let (column, mut code) = (at % shape.indices.columns, 0);
            while code < known && distinct[code] != shape.grid[at] {
                code += 1;
            }
            assert!(code < 1 << Self::WIDTH);
            (distinct[code], known) = (shape.grid[at], known + (code == known) as usize);
            entries[at / shape.indices.columns] |=
                (code as u16) << (column % 2 * 8 + column / 2 * Self::WIDTH);
            at += 1;
        }
        let (mut levels, mut nibble) = ([[0; 16]; 2], 0);
        while nibble < 16 {
            levels[0][nibble] = distinct[nibble % (1 << Self::WIDTH)];
            (levels[1][nibble], nibble) = (distinct[nibble >> Self::WIDTH], nibble + 1);
        }
        let (mut planes, mut at) = ([[0; _]; 2], 0);
        while at < shape.entries() {
            [planes[0][at], planes[1][at]] = u16::to_le_bytes(entries[at]);
            at += 1;
        }
        Self { entries, planes, levels, format: PhantomData }
    }

    /// Replaces the indices of some rows with their entries, from tables in registers. Only AVX-512 gains by that:
    /// it takes three instructions for 64 indices and 128 entries, where loads take two for each index.
    #[inline(always)]
    pub fn look_up<V: Integers>(&self, indices: [V; 8]) -> [V; 8] {
        let [low, high] = &self.planes;
        V::look_up_words(indices, [&low[..C::SHAPE.entries()], &high[..C::SHAPE.entries()]])
    }

    /// Loads the entry for each word.
    ///
    /// # Safety
    ///
    /// The CPU has `V`, and the grid has each `index(word)`.
    #[inline(always)]
    pub unsafe fn load<V: Integers>(&self, index: impl Fn(usize) -> usize) -> V {
        // SAFETY: passed on from the caller.
        unsafe { inlining!(V::load_words(), |word| self.entries.as_ptr().add(index(word))) }
    }

    /// The levels of columns `2 × step` and `2 × step + 1` of each eight. Where an entry has four columns, those
    /// of the last four are in the second vector of `codes`.
    #[inline(always)]
    pub fn levels<V: Integers>(&self, codes: [V; 2], step: usize) -> V {
        let bit = step * Self::WIDTH;
        let nibbles = codes[bit / 8].shift_words_right(bit as u32 & 4);
        // SAFETY: `codes` proves the CPU, and a table is a quad.
        unsafe { V::splat_quad(self.levels[bit / 2 % 2].as_ptr().cast()) }.look_up_nibbles(nibbles)
    }
}
