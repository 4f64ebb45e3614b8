//! A grid in 16 bits for each entry, which AVX-512 looks up in registers. An entry has a *code* of two or four bits
//! for each column, which chooses one of the grid's few distinct levels.
//!
//! Looking up 32 indices takes three instructions for each 64 entries, and turning their codes into levels three
//! for each vector. Up to 512 entries, that is quicker than a load for each index.

use crate::matmul::codebook::shape::{Codebook, Shape};
use crate::simd::Integers;

const MAX_ENTRIES: usize = 512;

pub(super) const fn are_used<C: Codebook, V: Integers>() -> bool {
    V::QUADS == 4 && C::SHAPE.entries() <= MAX_ENTRIES
}

/// The codes for words of indices.
#[inline(always)]
pub(super) fn look_up<C: Codebook, V: Integers>(indices: V) -> V {
    indices.look_up_words(&const { codes_and_levels(&C::SHAPE).0 }[..C::SHAPE.entries()])
}

/// A vector of levels.
///
/// # Safety
///
/// The CPU has `V`, and `codes` points to those of as many columns as it has bytes.
#[inline(always)]
pub(super) unsafe fn levels<C: Codebook, V: Integers>(codes: *const u8) -> V {
    let levels = const { &codes_and_levels(&C::SHAPE).1 }.as_ptr().cast();
    // SAFETY: passed on from the caller. There are 16 levels.
    unsafe {
        V::splat_quad(levels).look_up_nibbles(V::load_fields(codes, 16 / C::SHAPE.indices.columns))
    }
}

/// The entries, and the level for each nibble that ends in a code.
const fn codes_and_levels(shape: &Shape) -> ([u16; MAX_ENTRIES], [i8; 16]) {
    let (columns, width) = (shape.indices.columns, 16 / shape.indices.columns);
    let (mut entries, mut levels, mut known, mut at) = ([0; _], [0; 16], 0, 0);
    while at < shape.grid.len() && shape.entries() <= MAX_ENTRIES {
        let mut code = 0;
        while code < known && levels[code] != shape.grid[at] {
            code += 1;
        }
        assert!(code < 1 << width);
        (levels[code], known) = (shape.grid[at], known + (code == known) as usize);
        entries[at / columns] |= (code as u16) << (at % columns * width);
        at += 1;
    }
    while known < 16 {
        (levels[known], known) = (levels[known % (1 << width)], known + 1);
    }
    (entries, levels)
}
