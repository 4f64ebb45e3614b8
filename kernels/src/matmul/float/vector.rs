//! The loop of every tier that has vectors in Rust.
//!
//! A row and a token have 16 sums, which are four registers of 128 bits. A decode can hold them all. A prefill
//! holds one register for each pair, so that a loaded vector meets several others, and makes a pass over the
//! columns for each register of a chunk:
//!
//! ```text
//! columns   | 0-3 | 4-7 | 8-11 | 12-15 || 16-19 | 20-23 | ...
//! pass      |  0  |  1  |   2  |   3   ||   0   |   1   | ...
//! ```

use core::ops::Range;

use super::{Encoding, Floats, GROUP, Loops, Operands, ROWS, Sums, loops, mul};
use crate::Tier;
use crate::matmul::backend::Backend;
use crate::matmul::pieces::pieces;
use crate::simd::arch::{IS_AARCH64, on_aarch64};
use crate::simd::{
    CACHE_LINE, CHUNK, Chunk, Integers, Isa, Simd, Vector, enter, prefetch, prefetch_line_to_l2,
    unroll,
};

/// The chunks that all passes cover before any goes on. Those of a group of rows and six tokens take 16 to
/// 20 KiB, which stay in the L1 cache.
const SPAN: usize = 32;

pub(super) fn backend<S: Simd, F: Floats>(_: &S) -> &'static Backend {
    const { &super::backend::<S, F>(loops!(mul<S, F>, up to most_tokens(S::TIER))) }
}

/// AArch64 keeps eight registers for the products that are under way, and `scalar` has few.
const fn most_tokens(tier: Tier) -> usize {
    if IS_AARCH64 || matches!(tier, Tier::Scalar) { 4 } else { 6 }
}

/// Whether there are registers for `count` sums of that many lanes each.
const fn has_room<S: Simd>(count: usize, lanes: usize) -> bool {
    let room = match S::Register::LANES {
        CHUNK => 24,
        _ if IS_AARCH64 => 16,
        _ => 12,
    };
    count * lanes / S::Register::LANES <= room
}

impl<S: Simd> Loops for S {
    #[inline(never)]
    unsafe fn add_products<F: Floats, const TOKENS: usize>(
        self,
        operands: &Operands<TOKENS>,
        sums: &mut Sums<TOKENS>,
    ) {
        // SAFETY: `self` proves the CPU, and the caller vouches for the chunks.
        enter!(self, unsafe {
            let (span_chunks, lanes) = match has_room::<S>(GROUP * TOKENS, CHUNK) {
                true => (operands.chunks, CHUNK),
                false => (SPAN, S::Register::LANES),
            };
            let rows = if has_room::<S>(GROUP * TOKENS, lanes) { GROUP } else { 2 };
            let mut next = operands.next;
            for span in pieces(0..operands.chunks, span_chunks) {
                for row in (0..ROWS).step_by(rows) {
                    for lane in (0..CHUNK).step_by(lanes) {
                        let pass =
                            Pass { operands, sums, span: span.clone(), row, lane, next: &mut next };
                        on_aarch64! {
                            if S::TIER != Tier::Scalar {
                                pass.run_in_order::<F>();
                                continue;
                            }
                        }
                        // The choices above are repeated as constants, so that only one loop is compiled.
                        if const { has_room::<S>(GROUP * TOKENS, CHUNK) } {
                            pass.run::<S::Wide, F, GROUP>();
                        } else if const { has_room::<S>(GROUP * TOKENS, S::Register::LANES) } {
                            pass.run::<S::Register, F, GROUP>();
                        } else {
                            pass.run::<S::Register, F, 2>();
                        }
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn fold(self, sums: &[Chunk; GROUP]) -> [f32; GROUP] {
        type Quad<S> = <<S as Isa>::Register as Integers>::Quad;
        let mut totals = [0.0; GROUP];
        // SAFETY: `self` proves the CPU, a chunk is four quads, and `totals` is one.
        unsafe {
            let mut quads = [Quad::<S>::splat(0.0); GROUP];
            for (quad, sums) in quads.iter_mut().zip(sums) {
                let [a, b, c, d] = <[Quad<S>; 4]>::load(sums.as_ptr());
                *quad = a.add(c).add(b.add(d));
            }
            let [a, b, c, d] = Integers::transpose(quads);
            a.add(c).add(b.add(d)).store(totals.as_mut_ptr());
        }
        totals
    }
}

/// Adds a span of chunks to the sums of some rows from `row` on, in some lanes from `lane` on.
pub(super) struct Pass<'a, const TOKENS: usize> {
    pub operands: &'a Operands<TOKENS>,
    sums: &'a mut Sums<TOKENS>,
    pub span: Range<usize>,
    pub row: usize,
    pub lane: usize,
    /// The next weights to prefetch.
    next: &'a mut *const u8,
}

impl<const TOKENS: usize> Pass<'_, TOKENS> {
    /// The pass's first sum for each token and each of its rows.
    #[inline(always)]
    pub fn places(&mut self) -> impl Fn(usize, usize) -> *mut f32 + use<TOKENS> {
        let first = self.sums.as_mut_ptr().cast::<f32>().wrapping_add(self.row * CHUNK + self.lane);
        move |token, row| first.wrapping_add((token * ROWS + row) * CHUNK)
    }

    /// Prefetches as many weights as a step has read. A prefill's L1 cache is kept for the activations.
    #[inline(always)]
    pub fn prefetch(&mut self, bytes: usize) {
        for line in (0..bytes).step_by(CACHE_LINE).map(|line| self.next.wrapping_add(line)) {
            if TOKENS == 1 { prefetch(line, 1) } else { prefetch_line_to_l2(line) }
        }
        *self.next = self.next.wrapping_add(bytes);
    }

    /// Takes `R` rows and the lanes of a `V`. A step is `R + TOKENS` loads, `R` conversions and `R × TOKENS`
    /// products.
    ///
    /// # Safety
    ///
    /// The CPU must have `V`, and the operands those chunks, rows and lanes.
    #[inline(always)]
    unsafe fn run<V: Vector, F: Floats, const R: usize>(mut self) {
        // The sums stay in registers only if every index is a constant.
        macro_rules! for_each_token {
            ($token:ident $body:block) => {
                unroll!($token in [0, 1, 2, 3, 4, 5] { if const { $token < TOKENS } $body })
            };
        }
        let rows: [*const u8; R] = core::array::from_fn(|row| self.operands.rows[self.row + row]);
        let (tokens, place) = (self.operands.tokens, self.places());
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = [[V::splat(0.0); R]; 6];
            for_each_token!(TOKEN {
                for (row, sum) in sums[TOKEN].iter_mut().enumerate() {
                    *sum = V::load(place(TOKEN, row));
                }
            });
            for chunk in self.span.clone() {
                self.prefetch(R * V::LANES * F::BYTES);
                let column = chunk * CHUNK + self.lane;
                let mut weights = [V::splat(0.0); R];
                for (weights, row) in weights.iter_mut().zip(rows) {
                    *weights = load::<V, F>(row.add(column * F::BYTES));
                }
                for_each_token!(TOKEN {
                    let values = V::load(tokens[TOKEN % TOKENS].add(column));
                    for (sum, weights) in sums[TOKEN].iter_mut().zip(weights) {
                        *sum = match F::ROUNDS {
                            true => sum.add_exact_product(weights, values),
                            false => sum.add(weights.mul(values)),
                        };
                    }
                });
            }
            for_each_token!(TOKEN {
                for (row, sum) in sums[TOKEN].iter().enumerate() {
                    sum.store(place(TOKEN, row));
                }
            });
        }
    }
}

/// # Safety
///
/// The CPU must have `V`, and `from` a weight for each of its lanes.
#[inline(always)]
unsafe fn load<V: Vector, F: Floats>(mut from: *const u8) -> V {
    let mut swapped = [0; size_of::<Chunk>()];
    // SAFETY: passed on from the caller; no vector is wider than a chunk.
    unsafe {
        if cfg!(target_endian = "big") {
            from.copy_to_nonoverlapping(swapped.as_mut_ptr(), V::LANES * F::BYTES);
            swapped.chunks_exact_mut(F::BYTES).for_each(<[u8]>::reverse);
            from = swapped.as_ptr();
        }
        match F::ENCODING {
            Encoding::F32 => V::load(from.cast()),
            Encoding::F16 => V::load_f16(from.cast()),
            Encoding::Bf16 => V::load_bf16(from.cast()),
        }
    }
}
