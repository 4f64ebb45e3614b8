//! The passes on AArch64, in an order that keeps an in-order core busy: about six cycles lie between an
//! instruction and the first that uses its result.

use core::arch::asm;

use super::vector::Pass;
use super::{Encoding, Floats, GROUP};
use crate::simd::CHUNK;
use crate::simd::aarch64::in_order::{self, Register, each, load};

/// A sum for each row.
type Rows = [Register; GROUP];

impl<const TOKENS: usize> Pass<'_, TOKENS> {
    /// A pass over one register's lanes, or for a single token over all lanes of all chunks.
    ///
    /// # Safety
    ///
    /// The operands have these chunks, a group of rows and those lanes.
    #[inline(always)]
    pub(super) unsafe fn run_in_order<F: Floats>(self) {
        let rows = core::array::from_fn(|row| self.operands.rows[self.row + row]);
        // SAFETY: passed on from the caller.
        unsafe {
            if TOKENS > 1 {
                return self.in_registers::<F, TOKENS>([1, 0], |tokens, column, sums| {
                    prefill_step::<F, TOKENS>(&rows, tokens, column, sums);
                });
            }
            let (mut rows, mut token) = (rows, self.operands.tokens[0]);
            self.in_registers::<F, 4>([0, 4], |_, _, sums| {
                let [low, high] = sums.as_chunks_mut().0 else { unreachable!() };
                decode_step::<F, 0>(&rows, token, low);
                decode_step::<F, 8>(&rows, token, high);
                rows = rows.map(|row| in_order::pinned(row.add(CHUNK * F::BYTES)));
                token = token.add(CHUNK);
            });
        }
    }

    /// Calls `step` for each chunk, with `N` sums of each row. From one to the next there are so many `tokens`
    /// and `lanes`.
    #[inline(always)]
    unsafe fn in_registers<F: Floats, const N: usize>(
        mut self,
        [tokens, lanes]: [usize; 2],
        mut step: impl FnMut(&[*const f32; TOKENS], usize, &mut [Rows; N]),
    ) {
        let places = self.places();
        let place = |sum: usize, row| {
            places(sum * tokens, row).wrapping_add(sum * lanes).cast::<Register>()
        };
        let inputs = self.operands.tokens;
        // SAFETY: each place is that of four sums.
        unsafe {
            let mut sums = [[in_order::zero(); GROUP]; N];
            in_order::unroll!(SUM in [0, 1, 2, 3] {
                if SUM < N {
                    sums[SUM % N] = each(|row| place(SUM, row).read_unaligned());
                }
            });
            for chunk in self.span.clone() {
                step(&inputs, chunk * CHUNK + self.lane, &mut sums);
                self.prefetch(GROUP * (4 + 3 * lanes) * F::BYTES);
            }
            in_order::unroll!(SUM in [0, 1, 2, 3] {
                for row in (0..GROUP).filter(|_| SUM < N) {
                    place(SUM, row).write_unaligned(sums[SUM % N][row]);
                }
            });
        }
    }
}

/// Loads the `d` or `q` register at an address that is the sum of two registers.
macro_rules! load_at {
    ($size:literal, $base:expr, $offset:expr) => {{
        let vector: Register;
        asm!(concat!("ldr {0:", $size, "}, [{1}, {2}]"), out(vreg) vector, in(reg) $base, in(reg) $offset,
            options(readonly, nostack, preserves_flags));
        vector
    }};
}

/// The floats of the weights in the low half of each register, or in the high half.
#[inline(always)]
fn widened<F: Floats>(weights: Rows, is_high: bool) -> Rows {
    each(|row| match (F::ENCODING, is_high) {
        (Encoding::F32, _) => weights[row],
        (Encoding::F16, false) => in_order::from_f16(weights[row]),
        (Encoding::F16, true) => in_order::from_high_f16(weights[row]),
        (Encoding::Bf16, false) => in_order::from_bf16(weights[row]),
        (Encoding::Bf16, true) => in_order::from_high_bf16(weights[row]),
    })
}

/// Adds `N` rounds of products to as many sums. Where they are not fused, the adds lag a round behind.
#[inline(always)]
fn add_rounds<F: Floats, const N: usize>(
    sums: &mut [Rows; N],
    factors: impl Fn(usize) -> (Rows, Register),
) {
    let mut products = *sums;
    in_order::unroll!(ROUND in [0, 1, 2, 3, 4] {
        if ROUND < N {
            let ((weights, values), at) = (factors(ROUND), ROUND % N);
            match F::ROUNDS {
                true => sums[at] = each(|row| in_order::multiply_add(sums[at][row], weights[row], values)),
                false => products[at] = each(|row| in_order::multiply(weights[row], values)),
            }
        }
        if let Some(at) = ROUND.checked_sub(1).filter(|&at| at < N && !F::ROUNDS) {
            sums[at] = each(|row| in_order::add(sums[at][row], products[at][row]));
        }
    });
}

/// Four columns of up to four tokens.
///
/// # Safety
///
/// The rows and the tokens have them.
#[inline(always)]
unsafe fn prefill_step<F: Floats, const TOKENS: usize>(
    rows: &[*const u8; GROUP],
    tokens: &[*const f32; TOKENS],
    column: usize,
    sums: &mut [Rows; TOKENS],
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let weights = each(|row| match F::ENCODING {
            Encoding::F32 => load_at!("q", rows[row], column * F::BYTES),
            _ => load_at!("d", rows[row], column * F::BYTES),
        });
        let load = |token: usize| load_at!("q", tokens[token % TOKENS], column * size_of::<f32>());
        let early: [_; 2] = each(load);
        let weights = widened::<F>(weights, false);
        let values: [_; TOKENS] = each(|token| if token < 2 { early[token] } else { load(token) });
        add_rounds::<F, TOKENS>(
            sums,
            #[inline(always)]
            |token| (weights, values[token]),
        );
    }
}

/// Eight columns of one token, from `COLUMN` on.
///
/// # Safety
///
/// The rows and the token have them.
#[inline(always)]
unsafe fn decode_step<F: Floats, const COLUMN: usize>(
    rows: &[*const u8; GROUP],
    token: *const f32,
    sums: &mut [Rows; 2],
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let low: Rows = each(|row| load!(q, rows[row], COLUMN * F::BYTES));
        let high = match F::ENCODING {
            Encoding::F32 => each(|row| load!(q, rows[row], (COLUMN + 4) * F::BYTES)),
            _ => low,
        };
        let values = [load!(q, token, 4 * COLUMN), load!(q, token, 4 * (COLUMN + 4))];
        let weights = [widened::<F>(low, false), widened::<F>(high, true)];
        add_rounds::<F, 2>(
            sums,
            #[inline(always)]
            |half| (weights[half], values[half]),
        );
    }
}
