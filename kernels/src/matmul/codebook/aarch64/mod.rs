//! The codebook kernels on AArch64. A vector holds a run of 16 columns of one row.
//!
//! ```text
//! for each block:
//!     for each of 16 rows, and each quarter of its block:
//!         levels, signs and sub-block scales = loads from their tables       `gather`
//!         products = levels × signs · activations
//!         sums += the products of the quarter before × their sub-block scales
//!     total += float(each row's sums, added up) × block scale × activation scale
//! ```
//!
//! A quarter's products are scaled among the next one's multiplies, so that neither waits for a result.

mod gather;
mod program;

use core::slice;

use super::shape::{Codebook, scale_bits};
use super::{unpack_scales, with_decode};
use crate::Cpu;
use crate::matmul::backend::{Backend, RowPointers, Task};
use crate::matmul::dot::aarch64::{Headers, add_terms, bytes, dotprod, load_halves, terms};
use crate::matmul::dot::rounding::LongGroup;
use crate::matmul::expanded_rows::Unpacked;
use crate::matmul::lookahead::Lookahead;
use crate::simd::aarch64::in_order::*;
use gather::Gather;

const ROWS: usize = 16;

pub(super) const fn on_neon<C: Codebook>() -> Backend {
    with_decode(bytes::on_neon(unpack::<C>), ROWS, &[decode::<C, false>])
}

pub(super) fn on_dotprod<C: Codebook>(cpu: Cpu) -> &'static Backend {
    match dotprod::wants_in_order(cpu) {
        true => {
            const { &with_decode(bytes::on_dotprod::<true>(unpack::<C>), ROWS, &[decode_by_dots::<C>]) }
        }
        false => {
            const { &with_decode(bytes::on_dotprod::<false>(unpack::<C>), ROWS, &[decode_by_dots::<C>]) }
        }
    }
}

pub(super) const fn on_i8mm<C: Codebook>() -> Backend {
    with_decode(bytes::on_i8mm(unpack::<C>), ROWS, &[decode_by_dots::<C>])
}

unsafe fn unpack<C: Codebook>(_: Cpu, blocks: &[*const u8], to: &mut Unpacked) {
    let (mut gather, mut levels) = (Gather::<C, false>::new(None), [splat(0); 4]);
    for (row, &block) in blocks.iter().enumerate() {
        // SAFETY: the driver vouches for the block. A row's levels are 16 runs, which are aligned.
        unsafe {
            gather.open(block);
            unpack_scales::<C>(slice::from_raw_parts(block, C::SHAPE.bytes), row, to);
            let runs = to.levels[row].as_mut_ptr().cast::<Register>();
            let store = |quarter: usize, levels: [Register; 4]| {
                (0..4).for_each(|v| runs.add(4 * quarter + v).write_volatile(levels[v]))
            };
            unroll!(QUARTER in [0, 1, 2, 3] {
                gather.load::<QUARTER>();
                if let Some(before) = QUARTER.checked_sub(1) {
                    store(before, levels);
                }
                levels = gather.levels();
            });
            store(3, levels);
        }
    }
}

/// A row's sums, and the last quarter's products, which have yet to join them. `DOTS` says whether the CPU has
/// the dot product.
struct Sums<const DOTS: bool> {
    sums: [Register; 2],
    /// For each run. Without the dot product these are words, each at most 2 × 62 × 127. With it, the first run
    /// of a sub-block has them all.
    products: [Register; 4],
    sub_scales: [Register; 4],
}

impl<const DOTS: bool> Sums<DOTS> {
    /// Adds the products of the quarter before, and makes those of this one.
    ///
    /// # Safety
    ///
    /// If `DOTS`, the CPU has the dot product.
    #[inline(always)]
    unsafe fn multiply<C: Codebook>(&mut self, quarter: &Gather<C, true>) {
        let waiting = self.joined();
        let (levels, activations) = (quarter.levels(), quarter.activations());
        let mut products = levels;
        if DOTS {
            let runs = C::SHAPE.sub_scales.columns / 16;
            products = each(|v| if v % runs == 0 { zero() } else { splat(0) });
            self.add::<C>(waiting, 0);
            for v in [0, 2, 1, 3] {
                // SAFETY: passed on from the caller.
                products[v - v % runs] =
                    unsafe { dot(products[v - v % runs], levels[v], activations[v]) };
            }
        } else {
            products = each(|v| multiply_low(products[v], activations[v]));
            self.add::<C>(waiting, 0);
            products = each(|v| multiply_add_high(products[v], levels[v], activations[v]));
        }
        self.add::<C>(waiting, 1);
        (self.products, self.sub_scales) = (products, quarter.sub_scales());
    }

    /// The products as [`Sums::add`] takes them. The words of two runs share a vector.
    #[inline(always)]
    fn joined(&self) -> [Register; 4] {
        let products = self.products;
        if DOTS {
            products
        } else {
            some(2, |half| word_pairs(products[2 * half], products[2 * half + 1]))
        }
    }

    /// Adds one half of the products, times their sub-block scales.
    #[inline(always)]
    fn add<C: Codebook>(&mut self, joined: [Register; 4], half: usize) {
        let ([first, second], scales) = (&mut self.sums, &self.sub_scales[2 * half..]);
        if !DOTS {
            // SAFETY: ARMv8.0 instructions that touch only these registers.
            unsafe {
                by_word!("smlal {:v}.4s, {:v}.4h", inlateout(vreg) *first, in(vreg) joined[half]; scales[0], 0);
                by_word!("smlal2 {:v}.4s, {:v}.8h", inlateout(vreg) *second, in(vreg) joined[half]; scales[1], 0);
            }
        } else if C::SHAPE.sub_scales.columns == 32 {
            self.sums[half] = multiply_add_by_second(self.sums[half], joined[2 * half], scales[0]);
        } else {
            *first = multiply_add_by_second(*first, joined[2 * half], scales[0]);
            *second = multiply_add_by_second(*second, joined[2 * half + 1], scales[1]);
        }
    }
}

#[target_feature(enable = "dotprod")]
unsafe fn decode_by_dots<C: Codebook>(task: &Task<RowPointers>) {
    // SAFETY: passed on from the driver.
    unsafe { decode::<C, true>(task) }
}

#[inline(always)]
unsafe fn decode<C: Codebook, const DOTS: bool>(task: &Task<RowPointers>) {
    let (bytes, none) = (C::SHAPE.bytes, [splat(0); 4]);
    let mut ahead = Lookahead::new(task, ROWS, 1, bytes);
    // A row's sums are whole only in the next one's turn, so the first place is never read.
    let (mut of_rows, mut scales) = ([splat(0); 1 + ROWS], [0u16; ROWS]);
    // SAFETY: the driver vouches for the tier, for `blocks` blocks of each row and of the token, and for the output.
    unsafe {
        if !task.resume {
            task.output.write_bytes(0, ROWS);
        }
        for index in 0..task.blocks {
            let long = &*task.token::<LongGroup>(0).add(index);
            let mut sums = Sums::<DOTS> { sums: [splat(0); 2], products: none, sub_scales: none };
            let (mut gather, mut block) =
                (Gather::<C, true>::new(Some(long)), task.weights[0].add(index * bytes));
            gather.open(block);
            for row in 0..ROWS {
                // The work around the quarters goes where nothing has to wait for it.
                gather.load::<0>();
                let (scale, next) = (
                    scale_bits::<C>(slice::from_raw_parts(block, bytes)),
                    task.weights[(row + 1) % ROWS],
                );
                let next = pinned(next);
                sums.multiply(&gather);

                gather.load::<1>();
                (&raw mut scales[row]).write_volatile(scale);
                let whole = add_i32(sums.sums[0], sums.sums[1]);
                sums.sums = [zero(), zero()];
                sums.multiply(&gather);

                gather.load::<2>();
                (&raw mut of_rows[row]).write_volatile(whole);
                block = pinned(next.add(index * bytes));
                crate::simd::prefetch(ahead.take(), bytes);
                sums.multiply(&gather);

                gather.load::<3>();
                gather.open(block);
                sums.multiply(&gather);
            }
            let waiting = sums.joined();
            (0..2).for_each(|half| sums.add::<C>(waiting, half));
            of_rows[ROWS] = add_i32(sums.sums[0], sums.sums[1]);

            let sums = each_pair(&each_pair::<8>(&of_rows[1..], pairs_i32), pairs_i32);
            let block_scales = load_halves::<0, 4>(scales.as_ptr().cast()).map(from_f16);
            let scale = Headers::apart([constant((long.scale * C::SHAPE.factor).to_bits())]);
            let mut totals = [task.output.cast::<[Register; 4]>().read_unaligned()];
            add_terms(&mut totals, terms([sums], from_i32, block_scales, None, scale));
            task.output.cast::<[Register; 4]>().write_unaligned(totals[0]);
        }
    }
}
