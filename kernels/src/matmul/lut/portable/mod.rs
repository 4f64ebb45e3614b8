//! The portable vector body of the table kernels. A byte is a row, so one shuffle reads a table for 16 or
//! 32 rows.
//!
//! ```text
//! for each block:
//!     for each table:
//!         nibbles = the tile's next nibble of every row         1.5 operations, shared by the tokens
//!         for each token: tally += look_up(table, nibbles)      3 operations
//!     for each token: total += float(tally + bias) × block scale × activation scale
//! ```
//!
//! Widening each entry to add it would take three operations by itself. A [`Tally`] takes two.

mod tables;

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::tile::RowOrder;
use super::{Scheme, TileTask, assemble, summary};
use crate::matmul::backend::{Backend, loops};
use crate::simd::{
    Integers, Isa, Portable, Vector, enter, inlining, prefetch, prefetch_to_l2, unroll,
};
use tables::table_place;

/// How far ahead of its reads the weights are fetched. Any further, and with a token's tables they
/// outgrow an L1 cache of 32 KiB before they are used.
const PREFETCH_BYTES: usize = 3072;
/// A decode gets through [`PREFETCH_BYTES`] sooner than memory answers. So it also prefetches its weights
/// into L2, this far ahead.
const FAR_BYTES: usize = 16_384;
/// The most tokens that share the splitting of a sub-scaled block.
const SUB_SCALED_TOKENS: usize = 8;

pub(super) fn backend<S: Scheme, I: Portable>(_: &I) -> &'static Backend {
    const {
        let tokens = if S::SUB_SCALED { SUB_SCALED_TOKENS } else { 4 };
        &assemble::<S, InQuads<I>, I>(loops!(mul<S, I>, up to tokens))
    }
}

struct InQuads<I>(PhantomData<I>);

impl<I: Portable> RowOrder for InQuads<I> {
    const ROWS: usize = I::Register::BYTES;

    /// Widening bytes to lanes works within quads. Dealing the rows out to the quads, four at a time,
    /// undoes that, so the sums come out by row.
    #[inline(always)]
    fn row_place(row: usize) -> usize {
        row / 4 % I::Register::QUADS * 16 + row / I::Register::LANES * 4 + row % 4
    }
}

/// The sum of 2^k unsigned bytes for each row, kept in two bytes that together give it exactly.
///
/// `mean` comes from a tree of averages. Each level rounds up by at most a half, so `mean × 2^k` exceeds
/// the sum by at most `k × 2^(k-1)`: 80 for 32 bytes. That fits in a byte, so the low bits of the sum tell
/// how much it is. They are added up two rows to a word, and so hold the same carries from one row to the
/// next as `mean` does when it is shifted in words.
#[derive(Clone, Copy)]
struct Tally<V> {
    mean: V,
    low: V,
}

impl<V: Integers> Tally<V> {
    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        // The compiler would move all the adds to the end, and spill the entries.
        let [mean, low] = self.mean.average_u8(other.mean).opaque_pair(self.low.add_i16(other.low));
        Self { mean, low }
    }

    /// How much `mean × 2^k` exceeds the sum of 2^k bytes.
    #[inline(always)]
    fn excess(self, k: u32) -> V {
        self.mean.shift_words_left(k).sub_i16(self.low)
    }
}

/// Multiplies a tile by `N` tokens. Sub-scaled batches of every size share one loop.
unsafe fn mul<S: Scheme, I: Portable, const N: usize>(task: &TileTask) {
    // SAFETY: passed on from the driver.
    unsafe {
        if const { S::SUB_SCALED && N > 1 } {
            multiply::<S, I, SUB_SCALED_TOKENS>(task, N)
        } else {
            multiply::<S, I, N>(task, N)
        }
    }
}

unsafe fn multiply<S: Scheme, I: Portable, const MOST: usize>(task: &TileTask, tokens: usize) {
    // SAFETY: passed on from the driver.
    unsafe {
        inlining!(over_tile::<S, I, MOST>(task, tokens), |isa, weights, index, totals| {
            let ahead = weights.wrapping_add(task.cpu.prefetch_distance(PREFETCH_BYTES));
            let far =
                (MOST == 1).then(|| weights.wrapping_add(task.cpu.prefetch_distance(FAR_BYTES)));
            let block = Block { isa, weights, ahead, far, zero: isa.zero() };
            let prepared = |token| task.prepared_block::<S>(token, index);
            if const { S::SUB_SCALED } {
                block.add_sub_scaled::<S, MOST>(prepared, totals);
            } else {
                block.add::<S, MOST>(prepared, totals);
            }
        })
    }
}

/// Runs `add_block(isa, weights, index, totals)` over the blocks of a tile that has a row for each byte of
/// a register.
///
/// # Safety
///
/// The task is valid for that tile and for `tokens` tokens, at most `MOST`, on the tier.
#[inline(always)]
pub(super) unsafe fn over_tile<S: Scheme, I: Isa, const MOST: usize>(
    task: &TileTask,
    tokens: usize,
    add_block: impl Fn(I, *const u8, usize, &mut [[I::Register; 4]]),
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let isa = *I::of(task.cpu);
        enter!(isa, {
            let mut totals = [[isa.zero(); 4]; MOST];
            let totals = &mut totals[..if MOST == SUB_SCALED_TOKENS { tokens } else { MOST }];
            for (token, totals) in totals.iter_mut().enumerate().filter(|_| task.resume) {
                *totals = Vector::load(task.output(token));
            }
            for index in 0..task.blocks {
                add_block(
                    isa,
                    task.weights.add(index * I::Register::BYTES * S::BLOCK_BYTES),
                    index,
                    totals,
                );
            }
            for (token, &totals) in totals.iter().enumerate() {
                // This turns an infinity into NaN.
                totals.add(totals.sub(totals)).store(task.output(token));
            }
        });
    }
}

/// One block of a tile. The methods need `prepared(token)` to give each token's tables for it.
struct Block<I, V> {
    isa: I,
    weights: *const u8,
    /// What is prefetched in the place of `weights`, into L1 and into L2.
    ahead: *const u8,
    far: Option<*const u8>,
    zero: V,
}

impl<V: Integers, I: Isa<Register = V>> Block<I, V> {
    #[inline(always)]
    fn prefetch(&self, offset: usize) {
        prefetch(self.ahead.wrapping_add(offset), 1);
        if let Some(far) = self.far {
            prefetch_to_l2(far.wrapping_add(offset), 1);
        }
    }

    /// Byte `byte` of every row. At the start of a cache line, it also prefetches one.
    #[inline(always)]
    unsafe fn bytes(&self, byte: usize) -> V {
        if (byte * V::BYTES).is_multiple_of(64) {
            self.prefetch(byte * V::BYTES);
        }
        // SAFETY: the caller names a byte within the block.
        unsafe { V::read(self.weights.add(byte * V::BYTES)) }
    }

    /// Every row's block scale if `which` is 0, and its block min if it is 1.
    #[inline(always)]
    unsafe fn floats<S: Scheme>(&self, which: usize) -> [V; 4] {
        let at = (S::SCALES_AT + 2 * which) * V::BYTES;
        self.prefetch(at);
        // SAFETY: the caller names floats that the block has.
        unsafe { Vector::load_f16(self.weights.add(at).cast()) }
    }

    /// The nibbles that index tables `8 × octet` and on.
    #[inline(always)]
    unsafe fn nibbles(&self, octet: usize) -> [V; 8] {
        let mut nibbles = [self.zero; 8];
        // SAFETY: the caller names an octet within the block.
        unroll!(BYTE in [0, 1, 2, 3] { [nibbles[2 * BYTE], nibbles[2 * BYTE + 1]] = split(unsafe { self.bytes(4 * octet + BYTE) }) });
        nibbles
    }

    /// Adds the block's terms. A row's sum of entries is at most 128 × 255, which fits an unsigned word.
    #[inline(always)]
    unsafe fn add<S: Scheme, const N: usize>(
        &self,
        prepared: impl Fn(usize) -> *const u8,
        totals: &mut [[V; 4]],
    ) {
        let (zero, mut sums) = (self.zero, [[self.zero; 2]; N]);
        // As two bytes, this is 32 and -1: a sum is 32 times the mean, less the excess.
        let mean_and_excess = [zero.all_i16(-256 + 32); 2];
        // SAFETY: every offset stays within this block of the tile or of a token's tables.
        unsafe {
            for run in 0..S::CODE_BYTES / 16 {
                let mut halves = [[Tally { mean: zero, low: zero }; 2]; N];
                unroll!(OCTET in [0, 1, 2, 3] {
                    let nibbles = self.nibbles(4 * run + OCTET);
                    unroll!(TOKEN in [0, 1, 2, 3] {
                        if const { TOKEN < N } {
                            let (tally, halves) = (look_up(self.isa, &nibbles, prepared(TOKEN), 4 * run + OCTET), &mut halves[TOKEN % N]);
                            halves[OCTET / 2] = if OCTET % 2 == 1 { halves[OCTET / 2].merge(tally) } else { tally };
                            if const { OCTET == 3 } {
                                let whole = halves[0].merge(halves[1]);
                                add_dots(&mut sums[TOKEN % N], whole.mean.zip::<1>(whole.excess(5)), mean_and_excess);
                            }
                        }
                    });
                });
            }
            let scales = self.floats::<S>(0);
            for (token, (totals, &sums)) in totals.iter_mut().zip(&sums).enumerate() {
                let summary = summary::<S>(prepared(token));
                // Under this high word, a sum is the float 2^23 plus itself.
                let sums = zip_words(sums, [zero.all_i16(0x4b00); 2])
                    .sub(scales.all(((1 << 23) - summary.bias) as f32));
                *totals = totals.add(sums.mul(scales).mul(scales.all(summary.scale)));
            }
        }
    }

    /// [`Block::add`] with sub-block scales, which one multiply of bytes applies to two sub-blocks. The sums
    /// of scaled means reach 16 × 15 × 255, which fits a signed word once the entries' 128 is taken off.
    ///
    /// Only one token's sums fit in registers. So a batch splits the block's nibbles onto the stack, and
    /// its tokens take them from there in turn.
    #[inline(always)]
    unsafe fn add_sub_scaled<S: Scheme, const MOST: usize>(
        &self,
        prepared: impl Fn(usize) -> *const u8,
        totals: &mut [[V; 4]],
    ) {
        let zero = self.zero;
        // SAFETY: every offset stays within this block of the tile or of a token's tables. `nibbles` is
        // read only if it was filled.
        unsafe {
            let (mut sub_scales, mut sub_mins, mut scale_sums) =
                ([[zero; 2]; 8], [[zero; 2]; 8], [zero; 2]);
            for pair in 0..8 {
                let at = S::CODE_BYTES + 2 * pair;
                let both = self.bytes(at).zip::<1>(self.bytes(at + 1));
                for half in 0..2 {
                    [sub_scales[pair][half], sub_mins[pair][half]] = split(both[half]);
                    scale_sums[half] = scale_sums[half].add_i8(sub_scales[pair][half]);
                }
            }
            let mut nibbles = [MaybeUninit::uninit(); 16];
            for (octet, nibbles) in nibbles.iter_mut().enumerate().filter(|_| MOST > 1) {
                nibbles.write(self.nibbles(octet));
            }

            let (scales, block_mins) = (self.floats::<S>(0), self.floats::<S>(1));
            for (token, totals) in totals.iter_mut().enumerate() {
                let (prepared, mut means, mut excesses) = (prepared(token), [zero; 2], [zero; 2]);
                for (pair, &sub_scales) in sub_scales.iter().enumerate() {
                    let mut tallies = [Tally { mean: zero, low: zero }; 2];
                    unroll!(HALF in [0, 1] {
                        let octet = 2 * pair + HALF;
                        let nibbles = if MOST > 1 { nibbles[octet].assume_init_ref() } else { &self.nibbles(octet) };
                        tallies[HALF] = look_up(self.isa, nibbles, prepared, octet);
                    });
                    let [a, b] = tallies;
                    add_dots(&mut means, a.mean.zip::<1>(b.mean), sub_scales);
                    add_dots(&mut excesses, a.excess(3).zip::<1>(b.excess(3)), sub_scales);
                }

                let (summary, mut by_scales, mut by_mins) =
                    (summary::<S>(prepared), [zero; 2], [zero; 2]);
                for (pair, &half_sums) in summary.half_sums.as_chunks().0.iter().enumerate() {
                    let half_sums =
                        [zero.all_i16(i16::from_le_bytes(half_sums.map(i8::cast_unsigned))); 2];
                    add_dots(&mut by_scales, sub_scales[pair], half_sums);
                    add_dots(&mut by_mins, sub_mins[pair], half_sums);
                }
                add_dots(&mut means, scale_sums, [zero.all_u8(128); 2]);

                // sum = 8 × means + 3 × step × by_scales − excesses, and mins = 2 × step × by_mins.
                let (gains, losses) = (zip_words(means, by_scales), zip_words(excesses, [zero; 2]));
                let (gain_factors, mins) =
                    (zero.all_i32(8 + ((3 * summary.step) << 16)), zip_words(by_mins, [zero; 2]));
                for (at, total) in totals.iter_mut().enumerate() {
                    let sum = gains[at].dot_words(gain_factors).sub_i32(losses[at]).to_f32();
                    let mins = mins[at].dot_words(zero.all_i32(2 * summary.step)).to_f32();
                    let term = sum.mul(scales[at]).sub(mins.mul(block_mins[at]));
                    *total = total.add(term.mul(zero.all(summary.scale)));
                }
            }
        }
    }
}

/// The low nibbles and the high ones.
#[inline(always)]
fn split<V: Integers>(bytes: V) -> [V; 2] {
    [bytes.and_bits(bytes.all_u8(15)), bytes.shift_words_right(4).and_bits(bytes.all_u8(15))]
}

/// Tallies the entries that `nibbles` select from tables `8 × octet` and on of a prepared block.
#[inline(always)]
unsafe fn look_up<V: Integers>(
    isa: impl Isa,
    nibbles: &[V; 8],
    prepared: *const u8,
    octet: usize,
) -> Tally<V> {
    let tables = prepared.wrapping_add(16 * table_place(8 * octet, V::QUADS));
    macro_rules! entries {
        ($table:literal) => {{
            // SAFETY: the caller names an octet within its block.
            let entry = unsafe { V::splat_quad(tables.add(16 * table_place($table, V::QUADS))) }
                .look_up(nibbles[$table]);
            Tally { mean: entry, low: entry }
        }};
        ($first:literal, $second:literal) => {
            entries!($first).merge(entries!($second))
        };
    }
    enter!(isa.shared(), {
        let first = entries!(0, 1).merge(entries!(2, 3));
        let Tally { mean, low } = first.merge(entries!(4, 5).merge(entries!(6, 7)));
        // WebAssembly's engines need this too, or they load every table before they read one.
        Tally { mean: mean.opaque(), low: low.opaque() }
    })
}

/// Adds the dot product of each row's two `unsigned` and two `signed` bytes to its word of `sums`.
#[inline(always)]
fn add_dots<V: Integers>(sums: &mut [V; 2], unsigned: [V; 2], signed: [V; 2]) {
    sums[0] = sums[0].add_i16(unsigned[0].dot_bytes(signed[0]));
    sums[1] = sums[1].add_i16(unsigned[1].dot_bytes(signed[1]));
}

/// A lane for each row, made of its two words.
#[inline(always)]
fn zip_words<V: Integers>(low: [V; 2], high: [V; 2]) -> [V; 4] {
    let ([a, b], [c, d]) = (low[0].zip::<2>(high[0]), low[1].zip::<2>(high[1]));
    [a, b, c, d]
}
