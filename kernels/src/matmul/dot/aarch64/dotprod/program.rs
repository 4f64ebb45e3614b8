//! The vector instructions for 32 columns, listed in order while the crate compiles. They say which bytes
//! they need, and leave it to [`placement`](super::placement) to load those in time.
//!
//! For one token and one vector of rows, 128 multiply-adds take:
//!
//! | | Operations |
//! |---|---|
//! | Multiplying | 8 `sdot`, each by a lane of four activations. An accumulator reaches 32 × 128 × 127 |
//! | Unpacking | 4 for 4 bits, 14 or 15 for 3, 5 or 6, and 16 with a table, which the tokens share |
//! | A zero point | Up to 1 |
//! | Scaling | 1 for each sub-block. Without those, 4 on floats, and 2 more with a min |

use super::super::unpack::{self, shares_bytes};
use super::Quads;
use super::op::{Kind, Kind::*, Name, Op};
use crate::matmul::dot::rounding::GROUP_QUANTS;
use crate::matmul::dot::shape::DotFormat;
use crate::matmul::dot::tile::{STRIPS, TileMap};

/// The name of an operand that an instruction does not have.
pub(super) const UNUSED: Name = 0;
// The pointers: to the bundles, to the block scales or else the sub-block scales, and to each token's group.
pub(super) const BUNDLES: Name = 1;
pub(super) const SCALES: Name = 2;
pub(super) const GROUPS: Name = 3;
// The constant vectors. A strip's two vectors of rows each have a zero point.
pub(super) const SIXTEEN: Name = 7;
pub(super) const LOW_NIBBLES: Name = 8;
pub(super) const TABLE: Name = 9;
pub(super) const SCALE_LIMIT: Name = 10;
pub(super) const ZERO_POINTS: Name = 11;
pub(super) const START_OF_WHOLE_BYTES: Name = 13;
pub(super) const SCALE_FACTOR: Name = 14;
/// Eight vectors that outlast the 32 columns: the sums of a block with sub-blocks, or else the totals.
pub(super) const RESULTS: Name = 15;

pub(super) const MAX_OPS: usize = 192;

/// `repeat!(index in start..end => statement)`, as a `const fn` can have no `for`.
macro_rules! repeat {
    ($index:ident in $range:expr => $body:expr) => {{
        let core::ops::Range { start: mut $index, end } = $range;
        while $index < end {
            $body;
            $index += 1;
        }
    }};
}
pub(super) use repeat;

/// Where a vector comes from, if no instruction makes it.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Computed,
    Zeros,
    /// 8 bytes at an offset from a pointer.
    Half(Name, usize),
    /// 16 bytes.
    Whole(Name, usize),
}

pub(super) struct Program {
    pub ops: [Op; MAX_OPS],
    pub len: usize,
    pub sources: [Source; 256],
    pub names: usize,
    pub in_order: bool,
    /// The vectors of rows. Accumulator `at` is for token `at / width` and vector `at % width`.
    width: usize,
    pub tokens: usize,
    accumulators: [Name; 8],
    /// For each strip, as [`unpack::chain`] counts them.
    stored: [[Name; 16]; STRIPS],
    quants: [[Name; 16]; STRIPS],
}

impl Program {
    pub const fn new<F: DotFormat>(in_order: bool, width: usize, tokens: usize) -> Self {
        let mut program = Self {
            ops: [Op::NOTHING; _],
            len: 0,
            sources: [Source::Computed; _],
            names: RESULTS as usize + 8,
            in_order,
            width,
            tokens,
            accumulators: [UNUSED; _],
            stored: [[UNUSED; _]; _],
            quants: [[UNUSED; _]; _],
        };
        program.multiply::<F>();
        program
    }

    const fn name(&mut self, source: Source) -> Name {
        self.sources[self.names] = source;
        self.names += 1;
        (self.names - 1) as Name
    }

    const fn push_to(&mut self, to: Name, kind: Kind, operands: &[Name], number: usize) -> Name {
        let mut from = [UNUSED; 3];
        repeat!(at in 0..operands.len() => from[at] = operands[at]);
        self.ops[self.len] = Op::new(kind, to, from, number as isize);
        self.len += 1;
        to
    }

    /// Appends an instruction, and returns a new name for its result.
    const fn push(&mut self, kind: Kind, operands: &[Name], number: usize) -> Name {
        let to = self.name(Source::Computed);
        self.push_to(to, kind, operands, number)
    }

    /// Appends an instruction whose first operand, and result, is accumulator `at`.
    const fn update(&mut self, at: usize, kind: Kind, [b, c]: [Name; 2], number: usize) {
        self.push_to(self.accumulators[at], kind, &[self.accumulators[at], b, c], number);
    }

    /// Each token's scale, and in the second lane minus the sum of its activations.
    const fn headers(&mut self) -> [Name; 4] {
        let mut headers = [UNUSED; 4];
        repeat!(token in 0..self.tokens => headers[token] = self.name(Source::Half(GROUPS + token as Name, 0)));
        headers
    }

    /// Eight steps of four columns.
    const fn multiply<F: DotFormat>(&mut self) {
        let (count, steps) = (self.width * self.tokens, F::SUB_LEN / 4);
        let (mut activations, mut scales) = ([UNUSED; 4], [UNUSED; 4]);
        repeat!(strip in 0..self.width / 2 => repeat!(vector in 0..2 * F::BITS => {
            self.stored[strip][vector] = self.name(Source::Whole(BUNDLES, unpack::offset(F::BITS, strip, vector)));
        }));
        repeat!(step in 0..8 => {
            if F::SUB_SCALED {
                self.widen_scales::<F>(&mut scales, step);
            } else if F::BYTE_SCALE {
                self.convert_scales::<F>(&mut scales, step);
            }
            self.unpack::<F>(step);
            let lane = step % if self.in_order { 2 } else { 4 };
            if lane == 0 {
                repeat!(token in 0..self.tokens => {
                    let (group, at) = (GROUPS + token as Name, GROUP_QUANTS + 4 * step);
                    activations[token] = self.name(if self.in_order { Source::Half(group, at) } else { Source::Whole(group, at) });
                });
            }
            if step % steps == 0 {
                self.start::<F>();
            }
            repeat!(at in 0..count => {
                let (token, v) = (at / self.width, at % self.width);
                let operands = [self.accumulators[at], self.quants[v / 2][2 * step + v % 2], activations[token]];
                // What an accumulator starts from keeps its own name, so that it can be loaded early.
                let to = if step % steps == 0 { self.name(Source::Computed) } else { operands[0] };
                self.accumulators[at] = self.push_to(to, Dot, &operands, lane);
            });
            if step % steps == steps - 1 {
                self.finish::<F>(scales);
                if !F::SUB_SCALED {
                    self.add_terms::<F>(scales);
                }
            }
        });
    }

    /// The unpacking that comes just before a step. Shifts take half the time of a multiply, and wait for
    /// any that is under way, so they go in bursts. A quant in pieces gets one instruction in each burst.
    const fn unpack<F: DotFormat>(&mut self, step: usize) {
        // The nibbles of one strip are too few for a burst, so they are unpacked for two steps at a time.
        let period = if F::BITS == 4 && self.width == 2 { 2 } else { 1 };
        let (mut due, mut count) = ([(0, unpack::chain(8, false, 0).0[0]); 8], 0);
        repeat!(index in 2 * step..(if step < 4 { 2 * step + 8 } else { 16 }) => {
            let (chain, len) = unpack::chain(F::BITS, F::HAS_TABLE, index);
            repeat!(at in 0..len => {
                let lead = if F::HAS_TABLE { 0 } else { len - 1 - at };
                if (index / 2 - lead) / period * period == step {
                    (due[count], count) = ((index, chain[at]), count + 1);
                }
            });
        });
        repeat!(kind in unpack::WHOLE..unpack::LOOK_UP + 1 => repeat!(at in 0..count => if due[at].1.kind == kind {
            repeat!(strip in 0..self.width / 2 => {
                let (index, op) = due[at];
                let (stored, quant) = (self.stored[strip][op.vector], self.quants[strip][index]);
                self.quants[strip][index] = match kind {
                    unpack::WHOLE => stored,
                    unpack::TOP => self.push(ShiftRightSigned, &[stored], 8 - F::BITS),
                    unpack::LOWER => self.push_to(quant, ShiftRightSigned, &[quant], 8 - F::BITS),
                    unpack::RAISE => self.push(ShiftLeft, &[stored], op.shift),
                    unpack::HIGH_NIBBLE => self.push(ShiftRight, &[stored], 4),
                    unpack::LOW_NIBBLE => self.push(And, &[stored, LOW_NIBBLES], 0),
                    unpack::INSERT => self.push_to(quant, Insert, &[quant, stored], op.shift),
                    _ => self.push_to(quant, LookUp, &[TABLE, quant], 0),
                };
            });
        }));
    }

    /// Whether the zero point is taken off after a sub-block, and not by what its accumulators start from.
    /// Where the high nibbles have one, that takes half the multiplies, and an in-order core loads zeros for
    /// nothing.
    const fn corrects_late<F: DotFormat>(&self) -> bool {
        self.in_order && shares_bytes::<F>() && TileMap::<F, Quads>::zero_point(0) != 0
    }

    /// Starts a sub-block's accumulators from the zero point times minus the sum of the activations.
    const fn start<F: DotFormat>(&mut self) {
        let headers = self.headers();
        repeat!(at in 0..self.width * self.tokens => {
            let (factor, is_zero) = match shares_bytes::<F>() && at % 2 == 1 {
                true => (START_OF_WHOLE_BYTES, start_of_whole_bytes::<F>() == 0),
                false => (ZERO_POINTS + at as Name % 2, TileMap::<F, Quads>::zero_point(at % 2) == 0),
            };
            self.accumulators[at] = match (is_zero || self.corrects_late::<F>(), self.in_order) {
                (true, true) => self.name(Source::Zeros),
                (true, false) => self.push(Zero, &[], 0),
                _ => self.push(MultiplyBySecond, &[factor, headers[at / self.width]], 0),
            };
        });
    }

    /// Widens a sub-block's scales from 8 bits to 32, in the bursts four and two steps before its end.
    const fn widen_scales<F: DotFormat>(&mut self, scales: &mut [Name; 4], step: usize) {
        let (sub, steps) = (4 * step / F::SUB_LEN, F::SUB_LEN / 4);
        repeat!(strip in 0..self.width / 2 => if step % steps == steps - 4 {
            let bytes = self.name(Source::Half(SCALES, 8 * (sub + strip * F::SHAPE.sub_scale_count())));
            scales[2 * strip] = self.push(WidenBytes, &[bytes], 0);
        } else if step % steps == steps - 2 {
            scales[2 * strip + 1] = self.push(WidenHigh, &[scales[2 * strip]], 0);
            scales[2 * strip] = self.push(WidenLow, &[scales[2 * strip]], 0);
        });
    }

    /// Makes floats of [scales of a byte](super::super::byte_scales), over the last four steps of their columns.
    const fn convert_scales<F: DotFormat>(&mut self, scales: &mut [Name; 4], step: usize) {
        let (which, steps) = (4 * step / F::SUB_LEN, F::SUB_LEN / 4);
        repeat!(strip in 0..self.width / 2 => {
            let (a, b) = (scales[2 * strip], scales[2 * strip + 1]);
            (scales[2 * strip], scales[2 * strip + 1]) = match (steps - step % steps, F::E8M0_SCALE) {
                (4, _) => {
                    let bytes = self.name(Source::Half(SCALES, 8 * (which * STRIPS + strip)));
                    let limit = [bytes, SCALE_LIMIT];
                    match F::E8M0_SCALE {
                        true => (bytes, self.push(AtLeast, &limit, 0)),
                        false => (self.push(And, &limit, 0), self.push(EqualBytes, &limit, 0)),
                    }
                }
                // The mask is -1 for each scale that counts.
                (3, true) => (self.push(AddBytes, &[a, b], 0), b),
                (2, true) => (self.push(And, &[a, b], 0), b),
                (1, true) | (2, false) => (self.push(RaiseBytes, &[a], 0), b),
                (3, false) => (self.push(AndNot, &[a, b], 0), b),
                (1, false) => (self.push(FromF16, &[a], 0), self.push(FromHighF16, &[a], 0)),
                _ => (a, b),
            };
        });
    }

    /// Makes each accumulator the sum of its sub-block, and adds that times any scale to the block's.
    const fn finish<F: DotFormat>(&mut self, scales: [Name; 4]) {
        let count = self.width * self.tokens;
        if shares_bytes::<F>() {
            repeat!(pair in 0..count / 2 => {
                self.update(2 * pair + 1, MultiplySubtract, [self.accumulators[2 * pair], SIXTEEN], 0);
            });
        }
        if self.corrects_late::<F>() {
            assert!(TileMap::<F, Quads>::zero_point(1) == 0);
            let headers = self.headers();
            repeat!(pair in 0..count / 2 => {
                self.update(2 * pair, MultiplyAddBySecond, [ZERO_POINTS, headers[2 * pair / self.width]], 0);
            });
        }
        if F::SUB_SCALED {
            repeat!(at in 0..count => {
                let sum = RESULTS + at as Name;
                self.push_to(sum, MultiplyAdd, &[sum, self.accumulators[at], scales[at % self.width]], 0);
            });
        }
    }

    /// The block scales as floats, or if `which` is 1 the block mins. Scales of a byte are nearly `converted`.
    const fn block_scales<F: DotFormat>(
        &mut self,
        which: usize,
        converted: [Name; 4],
    ) -> [Name; 4] {
        let mut floats = [UNUSED; 4];
        repeat!(v in 0..self.width => floats[v] = if F::E8M0_SCALE {
            self.push(if v % 2 == 0 { FromBf16 } else { FromHighBf16 }, &[converted[v & !1]], 0)
        } else if F::RUN_SCALED {
            self.push(Multiply, &[converted[v], SCALE_FACTOR], 0)
        } else if F::F32_SCALE {
            let scales = self.name(Source::Whole(SCALES, 16 * v));
            let tiny = self.push(Exceeds, &[SCALE_LIMIT, scales], 0);
            self.push(AndNot, &[scales, tiny], 0)
        } else {
            let halves = self.name(Source::Half(SCALES, 2 * (which * TileMap::<F, Quads>::ROWS + 4 * v)));
            self.push(FromF16, &[halves], 0)
        });
        floats
    }

    /// `total += (sum × block scale − minus sum × block min) × activation scale`. Four independent
    /// accumulators hide the latency, and eight at once would not fit in the registers.
    const fn add_terms<F: DotFormat>(&mut self, converted: [Name; 4]) {
        let (width, count, headers) = (self.width, self.width * self.tokens, self.headers());
        let scales = self.block_scales::<F>(0, converted);
        let mins = if F::HAS_MIN { self.block_scales::<F>(1, converted) } else { scales };
        let together = if count == 8 { 4 } else { count };
        repeat!(part in 0..count / together => {
            let (first, end) = (part * together, (part + 1) * together);
            let (mut minus_sums, mut offsets) = ([UNUSED; 4], [UNUSED; 8]);
            if F::HAS_MIN {
                repeat!(token in first / width..end / width => minus_sums[token] = self.push(FromI32, &[headers[token]], 0));
            }
            repeat!(at in first..end => self.update(at, FromI32, [UNUSED; 2], 0));
            if F::HAS_MIN {
                repeat!(at in first..end => offsets[at] = self.push(MultiplyByLane, &[mins[at % width], minus_sums[at / width]], 1));
            }
            repeat!(at in first..end => self.update(at, Multiply, [scales[at % width], UNUSED], 0));
            if F::HAS_MIN {
                repeat!(at in first..end => self.update(at, Subtract, [offsets[at], UNUSED], 0));
            }
            repeat!(at in first..end => self.update(at, MultiplyByLane, [headers[at / width], UNUSED], 0));
            repeat!(at in first..end => {
                let total = RESULTS + at as Name;
                self.push_to(total, Add, &[total, self.accumulators[at]], 0);
            });
        });
    }
}

/// The zero point for the accumulator of bytes that are multiplied whole. It will lose 16 times the
/// accumulator of their high nibbles, and so starts that much higher.
pub(super) const fn start_of_whole_bytes<F: DotFormat>() -> i32 {
    TileMap::<F, Quads>::zero_point(1) + 16 * TileMap::<F, Quads>::zero_point(0)
}
