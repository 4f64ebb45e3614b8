//! The portable vector body of the codebook kernels. A vector has a word for each eight columns of one row, and so
//! spans a *part* of a block: a quarter for each quad. Four steps each take two columns of every word.
//!
//! ```text
//! for each block of a vector's worth of rows:
//!     take each row's numbers apart                                        `words`
//!     deal each part's activations out to the steps
//!     for each row and part:
//!         codes = the grid's word for each index                           `codes`
//!         for each step:  products = level of each code · activations with the signs
//!         sums += products × sub-block scales
//!     total += float(each row's sums, added up) × block scale × activation scale
//! ```
//!
//! So the signs and the sub-block scales are used where they lie in their words. A word holds the products of two
//! steps, at most 4 × 62 × 127, or in IQ1 those of all four.

mod codes;
mod words;

use core::slice;

use super::shape::{Codebook, block_scale, scale_bits};
use super::with_decode;
use crate::Cpu;
use crate::matmul::backend::{Backend, MAX_RAW_ROWS, RowPointers, Task};
use crate::matmul::dot::portable::bytes;
use crate::matmul::dot::portable::engine::{Register, WordGroup};
use crate::matmul::dot::rounding::{GROUP_LEN, GROUP_QUANTS, Group, LongGroup};
use crate::matmul::expanded_rows::Unpacked;
use crate::matmul::lookahead::Lookahead;
use crate::simd::Multiplier::WordPairs;
use crate::simd::{Integers, Portable, Quad, Vector, enter, inlining, prefetch};
use codes::Codes;
use words::Words;

pub(super) fn backend<C: Codebook, I: Portable>(_: &I) -> &'static Backend {
    const { &with_decode(bytes::backend::<I>(unpack::<C, I>), I::Register::LANES, &[decode::<C, I>]) }
}

/// Added to a level of IQ1, it leaves none negative.
const ZERO_POINT: u8 = 9;

/// A part of a row's block.
struct Part<V> {
    codes: [V; 2],
    signs: V,
    sub_scales: V,
}

impl<V: Integers> Part<V> {
    /// It needs what [`Words::codes`] does.
    #[inline(always)]
    unsafe fn new<C: Codebook>(words: &Words, block: *const u8, part: usize) -> Self {
        // SAFETY: passed on from the caller.
        unsafe {
            let first = words.codes::<C, V>(block, part, 0);
            let second = if const { C::SHAPE.indices.columns == 4 } {
                words.codes::<C, V>(block, part, 1)
            } else {
                first
            };
            Self {
                codes: [first, second],
                signs: words.signs.as_ptr().cast::<V>().add(part).read(),
                sub_scales: words.sub_scales.as_ptr().cast::<V>().add(part).read(),
            }
        }
    }

    #[inline(always)]
    fn with_signs(&self, bytes: V, step: usize) -> V {
        bytes.with_signs(self.signs.shift_words_left(6 - 2 * step as u32))
    }

    #[inline(always)]
    fn levels<C: Codebook>(&self, step: usize) -> V {
        let grid = Codes::<C>::TABLES.levels(self.codes, step);
        if const { C::SHAPE.has_shifts() } {
            grid.add_i8(self.signs)
        } else {
            self.with_signs(grid, step)
        }
    }

    /// Adds the part's products, times their sub-block scales, to the int32 lanes of `sums`. On the tiers whose
    /// activations are words, `steps` has the even columns and `odd_steps` the odd ones.
    #[inline(always)]
    fn add_products<C: Codebook, I: Portable<Register = V>>(
        &self,
        isa: I,
        sums: V,
        steps: &[V; 4],
        odd_steps: &[V; 4],
    ) -> V {
        let (mut words, mut excess) = ([isa.zero(); 2], isa.zero());
        for (step, &activations) in steps.iter().enumerate() {
            let grid = Codes::<C>::TABLES.levels(self.codes, step);
            // In a product of bytes, one side has to be unsigned.
            let products = if const { matches!(I::MULTIPLIER, WordPairs) } {
                let [even, odd] = self.levels::<C>(step).widen_signed_bytes();
                even.mul_i16(activations).add_i16(odd.mul_i16(odd_steps[step]))
            } else if const { C::SHAPE.has_shifts() } {
                // The excess is the same for every row, so the compiler takes it out of their loop.
                let zero_point = grid.all_u8(ZERO_POINT);
                excess = excess.add_i16(zero_point.dot_bytes(activations));
                grid.add_i8(self.signs.add_i8(zero_point).opaque()).dot_bytes(activations)
            } else {
                grid.dot_bytes(self.with_signs(activations, step))
            };
            words[step / 2] = words[step / 2].add_i16(products);
        }
        if const { C::SHAPE.has_shifts() } {
            let words = words[0].add_i16(words[1]).sub_i16(excess.opaque());
            return isa.add_word_dots(sums, [words, self.sub_scales]);
        }
        isa.add_word_dots(
            isa.add_word_dots(sums, [words[0], self.sub_scales]),
            [words[1], self.sub_scales],
        )
    }
}

/// Deals a part's activations out to the steps. Each run of 16 is the quad at `run(index)`.
///
/// # Safety
///
/// The CPU has `V`, and the part's runs can be read.
#[inline(always)]
unsafe fn deal<V: Integers>(part: usize, run: impl Fn(usize) -> *const u8) -> [V; 4] {
    // SAFETY: passed on from the caller.
    let mut runs = [unsafe { V::splat(0.0) }; 4];
    for (at, runs) in runs.iter_mut().enumerate() {
        // SAFETY: as above.
        *runs =
            unsafe { inlining!(V::load_quads(), |quad| run(4 * (V::QUADS * part + quad) + at)) };
    }
    V::interleave::<2, _>(runs, 3)
}

unsafe fn unpack<C: Codebook, I: Portable>(cpu: Cpu, blocks: &[*const u8], to: &mut Unpacked) {
    // SAFETY: the driver vouches for the tier and the blocks, and each store is within a row.
    unsafe {
        enter!(*I::of(cpu), {
            let mut words = [Words::UNWRITTEN; MAX_RAW_ROWS];
            Words::write_all::<C, Register<I>>(&mut words, blocks);
            for row in 0..I::Register::LANES {
                for at in 0..4 / I::Register::QUADS {
                    let part = Part::<Register<I>>::new::<C>(&words[row], blocks[row], at);
                    let levels = [
                        part.levels::<C>(0),
                        part.levels::<C>(1),
                        part.levels::<C>(2),
                        part.levels::<C>(3),
                    ];
                    let runs = to.levels[row].as_mut_ptr().cast::<[Register<I>; 4]>();
                    runs.add(at).write(Integers::interleave::<2, _>(levels, 2));
                }
                let block = slice::from_raw_parts(blocks[row], C::SHAPE.bytes);
                to.scales[row] = block_scale::<C>(block).to_le_bytes();
                // A lane holds a run's scale in both of its words.
                let mut runs = words[row].sub_scales.as_ptr().cast::<[Quad; 4]>().read();
                runs.iter_mut().for_each(|four| *four = four.shift_right(16));
                Quad::narrow_to_bytes(runs).store(to.sub_scales[row].as_mut_ptr().cast());
            }
        });
    }
}

unsafe fn decode<C: Codebook, I: Portable>(task: &Task<RowPointers>) {
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of each row and of the token, and for the output.
    unsafe {
        let isa = *I::of(task.cpu);
        enter!(isa, {
            let (rows, bytes, has_words) =
                (I::Register::LANES, C::SHAPE.bytes, I::MULTIPLIER == WordPairs);
            let group_bytes = if has_words { size_of::<WordGroup>() } else { size_of::<Group>() };
            let (mut ahead, mut words) =
                (Lookahead::new(task, rows, rows, bytes), [Words::UNWRITTEN; MAX_RAW_ROWS]);
            let mut totals = if task.resume { Vector::load(task.output) } else { isa.zero() };
            for index in 0..task.blocks {
                let long =
                    task.prepared.add(index * (8 * group_bytes + size_of::<LongGroup<()>>()));
                let (mut blocks, mut sums, mut scales) =
                    (task.weights, [isa.zero(); _], [0; MAX_RAW_ROWS]);
                for (block, scale) in blocks[..rows].iter_mut().zip(&mut scales) {
                    *block = block.add(index * bytes);
                    *scale = scale_bits::<C>(slice::from_raw_parts(*block, bytes));
                }
                Words::write_all::<C, Register<I>>(&mut words, &blocks);
                prefetch(ahead.take(), rows * bytes);
                let quants = |run| long.add(run / 2 * group_bytes + GROUP_QUANTS + run % 2 * 16);
                let [mut steps, mut odd_steps] = [[[isa.zero(); 4]; 4]; 2];
                for at in 0..4 / I::Register::QUADS {
                    steps[at] = deal(at, quants);
                    if const { matches!(I::MULTIPLIER, WordPairs) } {
                        odd_steps[at] = deal(at, |run| quants(run).add(GROUP_LEN));
                    }
                }
                for row in 0..rows {
                    let mut sum = isa.zero();
                    for at in 0..4 / I::Register::QUADS {
                        let part = Part::new::<C>(&words[row], blocks[row], at);
                        sum = part.add_products::<C, I>(isa, sum, &steps[at], &odd_steps[at]);
                    }
                    sums[row] = sum;
                }
                let scale =
                    (*long.add(8 * group_bytes).cast::<LongGroup<()>>()).scale * C::SHAPE.factor;
                let term = across_lanes(&sums).to_f32().mul(Vector::load_f16(scales.as_ptr()));
                totals = totals.add(term.mul(term.all(scale)));
            }
            totals.store(task.output);
        });
    }
}

/// Lane `v` is the sum of all the lanes of vector `v`.
#[inline(always)]
fn across_lanes<V: Integers>(vectors: &[V; MAX_RAW_ROWS]) -> V {
    let mut fours = [vectors[0]; 4];
    for (four, vectors) in fours[..V::QUADS].iter_mut().zip(vectors.as_chunks().0) {
        *four = V::sum_lanes(*vectors);
    }
    match V::QUADS {
        1 => fours[0],
        2 => fours[0].sum_quad_pairs(fours[1]),
        _ => fours[0].sum_quad_pairs(fours[1]).sum_quad_pairs(fours[2].sum_quad_pairs(fours[3])),
    }
}
