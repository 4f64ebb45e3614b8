//! A block's numbers, each in a word of its own, so that the loops need not know where a format has its bits.
//!
//! One shuffle brings each word the two bytes that hold its number, and a multiply and a shift drop the rest:
//!
//! ```text
//! | higher bits | number | lower bits |  × 2^(the count of higher bits)  >> (16 − width)
//! ```

use core::mem::MaybeUninit;

use super::codes;
use crate::matmul::codebook::shape::{Codebook, Field};
use crate::simd::{Integers, inlining, unroll};

#[repr(C, align(64))]
pub(super) struct Words {
    /// The indices, or where the tier [has those](codes::are_used), their codes.
    pub indices: [MaybeUninit<u16>; 64],
    /// For each eight columns: a bit for each one's sign or shift, and what their sub-block scale stands for.
    pub signs: [MaybeUninit<u16>; 32],
    pub sub_scales: [MaybeUninit<u16>; 32],
}

impl Words {
    pub const UNWRITTEN: Self = {
        let none = MaybeUninit::uninit();
        Self { indices: [none; _], signs: [none; _], sub_scales: [none; _] }
    };

    /// # Safety
    ///
    /// The CPU has `V`, and `block` points to a raw block.
    #[inline(always)]
    pub unsafe fn write<C: Codebook, V: Integers>(&mut self, block: *const u8) {
        /// For each nibble, the top bit of a byte if it has an odd number of bits.
        const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
        /// Vector `AT` of a field's numbers, one for every so many columns.
        macro_rules! numbers {
            ($field:ident, $columns:expr) => {
                const { &Pick::new(C::SHAPE.$field, $columns, AT * V::QUADS) }.numbers::<V>(block)
            };
        }
        // SAFETY: passed on from the caller. The vectors fill each array, and no more.
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7] { unsafe {
            let first = 8 * V::QUADS * AT;
            if const { 8 * V::QUADS * AT < 256 / C::SHAPE.indices.columns } {
                let mut indices = numbers!(indices, C::SHAPE.indices.columns);
                if const { C::SHAPE.high_indices.width > 0 } {
                    let high = numbers!(high_indices, C::SHAPE.indices.columns);
                    indices = indices.or_bits(high.shift_words_left(8));
                }
                if const { codes::are_used::<C, V>() } {
                    indices = codes::look_up::<C, V>(indices);
                }
                indices.store(self.indices.as_mut_ptr().add(first).cast());
            }
            if const { 8 * V::QUADS * AT < 32 } {
                let (signs, scales) = (numbers!(signs, 8), numbers!(sub_scales, 8));
                let eighth = V::splat_quad(ODD.as_ptr()).look_up_nibbles(signs.xor(signs.shift_words_right(4)));
                let signs = match C::SHAPE.signs.width {
                    1 => signs.all_i16(0).sub_i16(signs),
                    7 => signs.or_bits(eighth),
                    _ => signs,
                };
                signs.store(self.signs.as_mut_ptr().add(first).cast());
                let scales = scales.add_i16(scales).or_bits(scales.all_i16(1));
                scales.store(self.sub_scales.as_mut_ptr().add(first).cast());
            }
        } });
    }
}

/// The constants that take up to four quads of numbers from a block.
struct Pick {
    /// Where each quad's 16 bytes start. They end with its last number.
    starts: [usize; 4],
    shuffle: [[u8; 2]; 32],
    factors: [u16; 32],
    width: usize,
}

impl Pick {
    const fn new(field: Field, columns: usize, first_quad: usize) -> Self {
        let (mut starts, mut shuffle, mut factors, mut word) = ([0; 4], [[0; 2]; 32], [0; 32], 0);
        while word < 32 && field.width > 0 {
            let number = 8 * first_quad + word;
            let end = field.bit((number | 7) * columns % 256) + field.width;
            starts[word / 8] = end.div_ceil(8).saturating_sub(16);
            let bit = field.bit(number * columns % 256) - 8 * starts[word / 8];
            shuffle[word] = [(bit / 8) as u8, ((bit + field.width - 1) / 8) as u8];
            (factors[word], word) = (1 << (16 - field.width - bit % 8), word + 1);
        }
        Self { starts, shuffle, factors, width: field.width }
    }

    /// It needs what [`Words::write`] does.
    #[inline(always)]
    unsafe fn numbers<V: Integers>(&self, block: *const u8) -> V {
        // SAFETY: each quad's bytes lie within the block, and no vector is longer than the arrays.
        unsafe {
            let bytes: V = inlining!(V::load_quads(), |quad| block.add(self.starts[quad]));
            let words = bytes.opaque().look_up(V::read(self.shuffle.as_ptr().cast()));
            let factors = V::read(self.factors.as_ptr().cast()).opaque();
            words.mul_i16(factors).shift_words_right(16 - self.width as u32)
        }
    }
}
