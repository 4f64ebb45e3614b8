//! A block's numbers, each in a word of its own, so that the loops need not know where a format has its bits.
//!
//! One shuffle brings each word the two bytes that hold its number, and a multiply and a shift drop the rest:
//!
//! ```text
//! | higher bits | number | lower bits |  × 2^(the count of higher bits)  >> (16 − width)
//! ```

use core::mem::MaybeUninit;

use super::codes::Codes;
use crate::matmul::codebook::shape::{Codebook, Field};
use crate::simd::{Integers, inlining, unroll};

/// Each array has a word for each eight columns of a block.
#[repr(C, align(64))]
pub(super) struct Words {
    /// The index, and a second if each is for four columns. AVX-512 replaces them with their [`Codes`].
    indices: [[MaybeUninit<u16>; 32]; 2],
    /// A shift is 1 or -1 in both bytes. Signs lie so that a shift of the word brings those of a step's two columns
    /// to the top of their bytes, and the set bits keep either from being zero:
    ///
    /// ```text
    /// | 7 . 5 . 3 . 1 set | 6 . 4 . 2 . 0 set |
    /// ```
    pub signs: [MaybeUninit<u16>; 32],
    /// What the sub-block scale stands for.
    pub sub_scales: [MaybeUninit<u16>; 32],
}

/// Whether the indices are whole bytes, which are read from the block one by one. Only narrow vectors gain by that.
const fn reads_bytes<C: Codebook, V: Integers>() -> bool {
    V::QUADS == 1 && C::SHAPE.entries() == 256
}

impl Words {
    pub const UNWRITTEN: Self = {
        let none = [MaybeUninit::uninit(); _];
        Self { indices: [none; _], signs: none, sub_scales: none }
    };

    /// Writes the words of each block.
    ///
    /// # Safety
    ///
    /// The CPU has `V`, and `blocks` has a raw block for each of its lanes.
    #[inline(always)]
    pub unsafe fn write_all<C: Codebook, V: Integers>(all: &mut [Self], blocks: &[*const u8]) {
        for (words, &block) in all[..V::LANES].iter_mut().zip(blocks) {
            // SAFETY: passed on from the caller.
            unsafe { words.write::<C, V>(block) };
        }
        if const { V::QUADS == 4 } {
            for rows in all[..V::LANES].as_chunks_mut::<8>().0 {
                for half in 0..8 / C::SHAPE.indices.columns {
                    let places =
                        rows.each_mut().map(|row| row.indices[half].as_mut_ptr().cast::<V>());
                    // SAFETY: each place is a vector, and has been written.
                    unsafe {
                        let codes = Codes::<C>::TABLES.look_up(places.map(|place| place.read()));
                        places.iter().zip(codes).for_each(|(place, codes)| place.write(codes));
                    }
                }
            }
        }
    }

    /// The codes of one of a block's parts: of the first or second half of each eight columns, or of all of them.
    ///
    /// # Safety
    ///
    /// The CPU has `V`, these are the words of `block`, and it has that part.
    #[inline(always)]
    pub unsafe fn codes<C: Codebook, V: Integers>(
        &self,
        block: *const u8,
        part: usize,
        half: usize,
    ) -> V {
        let (first, indices) = (8 * V::QUADS * part, &self.indices[half]);
        // SAFETY: passed on from the caller. `Shape::fields_fit` has checked that the grid has every entry.
        unsafe {
            if const { V::QUADS == 4 } {
                return V::read(indices.as_ptr().cast());
            }
            let byte = |word| C::SHAPE.indices.bit(8 * (first + word) + 4 * half) / 8;
            inlining!(Codes::<C>::load(Codes::TABLES), |word| {
                if const { reads_bytes::<C, V>() } {
                    return block.add(byte(word)).read().into();
                }
                indices[first + word].assume_init().into()
            })
        }
    }

    /// It needs what [`Words::write_all`] does.
    #[inline(always)]
    unsafe fn write<C: Codebook, V: Integers>(&mut self, block: *const u8) {
        /// For each nibble, the top bit of a byte if it has an odd number of bits.
        const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
        /// Vector `AT` of a field's numbers, for that column of each eight.
        macro_rules! numbers {
            ($field:ident, $column:expr) => {
                const { &Pick::new(C::SHAPE.$field, 64 * V::QUADS * AT + $column) }
                    .numbers::<V>(block)
            };
        }
        // SAFETY: passed on from the caller. The vectors fill each array, and no more.
        unroll!(AT in [0, 1, 2, 3] { if const { V::QUADS * AT < 4 } { unsafe {
            let first = 8 * V::QUADS * AT;
            unroll!(HALF in [0, 1] { if const { HALF * C::SHAPE.indices.columns < 8 && !reads_bytes::<C, V>() } {
                let mut indices = numbers!(indices, 4 * HALF);
                if const { C::SHAPE.high_indices.width > 0 } {
                    indices = indices.or_bits(numbers!(high_indices, 4 * HALF).shift_words_left(8));
                }
                indices.store(self.indices[HALF].as_mut_ptr().add(first).cast());
            } });
            let (mut signs, scales) = (numbers!(signs, 0), numbers!(sub_scales, 0));
            if const { C::SHAPE.signs.width == 7 } {
                let folded = signs.xor(signs.shift_words_right(4));
                signs = signs.or_bits(V::splat_quad(ODD.as_ptr()).look_up_nibbles(folded));
            }
            let signs = match C::SHAPE.has_shifts() {
                true => signs.all_i16(0).sub_i16(signs),
                false => signs.shift_words_left(8).or_bits(signs.add_i16(signs)),
            };
            signs.or_bits(signs.all_u8(1)).store(self.signs.as_mut_ptr().add(first).cast());
            let scales = scales.add_i16(scales).or_bits(scales.all_i16(1));
            scales.store(self.sub_scales.as_mut_ptr().add(first).cast());
        } } });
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
    /// For every eighth column from `first` on.
    const fn new(field: Field, first: usize) -> Self {
        let (mut starts, mut shuffle, mut factors, mut word) = ([0; 4], [[0; 2]; 32], [0; 32], 0);
        while word < 32 && field.width > 0 {
            let end = field.bit((first + 8 * (word | 7)) % 256) + field.width;
            starts[word / 8] = end.div_ceil(8).saturating_sub(16);
            let bit = field.bit((first + 8 * word) % 256) - 8 * starts[word / 8];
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
