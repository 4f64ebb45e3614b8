//! The portable vector body of the codebook kernels. A vector holds neighbouring columns of one row, and each of
//! its quads is a run of 16 with a sub-block scale.
//!
//! ```text
//! for each block of a vector's worth of rows:
//!     take each row's numbers apart                                        `words`
//!     for each 64 columns, each row, and each vector of those columns:
//!         levels = a load from the grid for each 4 or 8 columns            or `codes`
//!         signs, sub-block scales = shuffles of their words
//!         sums += (levels · activations with those signs) × sub-block scales
//!     total += float(each row's sums, added up) × block scale × activation scale
//! ```
//!
//! A word holds two products, at most 2 × 62 × 127. The loads are the limit. The rows take turns after every 64
//! columns because the compiler would spill the loads of a longer loop.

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
use words::Words;

pub(super) fn backend<C: Codebook, I: Portable>(_: &I) -> &'static Backend {
    const { &with_decode(bytes::backend::<I>(unpack::<C, I>), I::Register::LANES, &[decode::<C, I>]) }
}

/// For each of 64 columns: the byte of the words that has its signs, and the one that has its byte of their scale.
/// Then its bit of the signs, and what makes that bit negative and zero positive.
const PER_COLUMN: [[u8; 64]; 4] = {
    let (mut all, mut column) = ([[0; 64]; 4], 0);
    while column < 64 {
        let (word, bit) = (column as u8 / 8 * 2, 1 << (column % 8));
        (all[0][column], all[1][column]) = (word, word + column as u8 % 2);
        (all[2][column], all[3][column]) = (bit, if bit == 128 { 1 } else { 128 - bit });
        column += 1;
    }
    all
};

/// One vector of a row's columns.
struct Loaded<V> {
    grid: V,
    /// Bytes that are negative or positive, as the signs or the shifts are.
    signs: V,
    /// In every word.
    sub_scales: V,
}

impl<V: Integers> Loaded<V> {
    /// Loads the columns from `within` on, of a quarter of a block.
    ///
    /// # Safety
    ///
    /// The CPU has `V`, the words have been written, and the vector lies within the quarter.
    #[inline(always)]
    unsafe fn new<C: Codebook>(words: &Words, quarter: usize, within: usize) -> Self {
        let columns = C::SHAPE.indices.columns;
        // SAFETY: passed on from the caller. `Shape::fields_fit` has checked that the grid has every entry.
        unsafe {
            let indices =
                words.indices.as_ptr().add((64 * quarter + within) / columns).cast::<u16>();
            // Unless these loads are volatile, the compiler extracts each index from a vector.
            let entry = |at| {
                C::SHAPE
                    .grid
                    .as_ptr()
                    .add(columns * usize::from(indices.add(at).read_volatile()))
                    .cast()
            };
            let grid = match columns {
                _ if const { codes::are_used::<C, V>() } => codes::levels::<C, V>(indices.cast()),
                4 => V::load_lanes(entry),
                _ => V::load_halves(entry),
            };
            let constant = |which: usize| const { &PER_COLUMN }[which].as_ptr().add(within);
            let signs = V::splat_quad(words.signs.as_ptr().add(8 * quarter).cast()).opaque();
            let scales = V::splat_quad(words.sub_scales.as_ptr().add(8 * quarter).cast()).opaque();
            let bits = signs.look_up(V::read(constant(0))).and_bits(V::read(constant(2)));
            Self {
                grid,
                signs: bits.add_i8(V::read(constant(3))),
                sub_scales: scales.look_up(V::read(constant(1))),
            }
        }
    }

    #[inline(always)]
    fn levels<C: Codebook>(&self) -> V {
        match C::SHAPE.has_shifts() {
            true => self.grid.add_i8(self.grid.all_u8(1).with_signs(self.signs)),
            false => self.grid.with_signs(self.signs),
        }
    }

    /// The sums of each two products with activations that are bytes.
    #[inline(always)]
    fn times<C: Codebook>(&self, activations: V) -> V {
        // One side has to be unsigned. With shifts it is the activations, whose magnitudes serve every row.
        let (unsigned, signed) = match C::SHAPE.has_shifts() {
            true => {
                (activations.with_signs(activations), self.levels::<C>().with_signs(activations))
            }
            false => (self.grid, activations.with_signs(self.signs)),
        };
        unsigned.dot_bytes(signed)
    }
}

/// Calls `visit(row, column, loaded)` for each vector of a block of each row in a vector. It leaves their `words`.
///
/// # Safety
///
/// The CPU has `V`, and `blocks` has a raw block for each of its lanes.
#[inline(always)]
unsafe fn for_each_vector<C: Codebook, V: Integers>(
    blocks: &[*const u8],
    words: &mut [Words; MAX_RAW_ROWS],
    mut visit: impl FnMut(usize, usize, Loaded<V>),
) {
    // SAFETY: passed on from the caller.
    unsafe {
        for (&block, words) in blocks[..V::LANES].iter().zip(&mut *words) {
            words.write::<C, V>(block);
        }
        for quarter in 0..4 {
            for (row, words) in words[..V::LANES].iter().enumerate() {
                for within in (0..64 / V::BYTES).map(|vector| vector * V::BYTES) {
                    visit(row, 64 * quarter + within, Loaded::new::<C>(words, quarter, within));
                }
            }
        }
    }
}

unsafe fn unpack<C: Codebook, I: Portable>(cpu: Cpu, blocks: &[*const u8], to: &mut Unpacked) {
    // SAFETY: the driver vouches for the tier and the blocks, and each store is within a row.
    unsafe {
        enter!(*I::of(cpu), {
            let mut words = [Words::UNWRITTEN; _];
            inlining!(for_each_vector::<C, _>(blocks, &mut words), |row,
                                                                    column,
                                                                    loaded: Loaded<
                Register<I>,
            >| {
                loaded.levels::<C>().store(to.levels[row].as_mut_ptr().add(column).cast());
            });
            for row in 0..I::Register::LANES {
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
                (Lookahead::new(task, rows, rows, bytes), [Words::UNWRITTEN; _]);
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
                prefetch(ahead.take(), rows * bytes);
                inlining!(for_each_vector::<C, _>(&blocks, &mut words), |row,
                                                                         column,
                                                                         loaded: Loaded<
                    Register<I>,
                >| {
                    let quants = long
                        .add(column / GROUP_LEN * group_bytes + GROUP_QUANTS + column % GROUP_LEN);
                    let activations =
                        Integers::load_quad_pairs(|pair| quants.add(pair * group_bytes));
                    let products = if const { matches!(I::MULTIPLIER, WordPairs) } {
                        let [even, odd] = loaded.levels::<C>().widen_signed_bytes();
                        even.mul_i16(activations)
                            .add_i16(odd.mul_i16(Integers::read(quants.add(GROUP_LEN))))
                    } else {
                        loaded.times::<C>(activations)
                    };
                    sums[row] = isa.add_word_dots(sums[row], [products, loaded.sub_scales]);
                });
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
