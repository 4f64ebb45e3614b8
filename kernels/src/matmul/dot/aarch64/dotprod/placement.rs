//! Places a [`Program`]'s loads among its vector instructions, while the crate compiles.
//!
//! An out-of-order core gets whole vectors, just before their use. On a Cortex-A55 such a load holds the
//! vector unit for two cycles, but one 64-bit load or addition issues beside each vector instruction for
//! nothing. So an in-order core gets a vector in three parts, each as late as its latency allows:
//!
//! ```text
//! vector instruction    -11       -8              -4                   0
//! beside it             address   the low half    the high half        the first use
//! ```
//!
//! What the first instructions need is thus loaded among the last ones for the 32 columns before. Those
//! loads are *early*. The loop runs them once before it starts, and leaves them out of its last round, so
//! it reads nothing beyond its operands.

use super::op::{Kind::*, Name, Op};
use super::program::{BUNDLES, GROUPS, MAX_OPS, Program, Source, UNUSED, repeat};

/// The cycles from a load to the use of its vector, and from an addition to a load from that address.
const LOAD_LATENCY: isize = 4;
const ADDRESS_LATENCY: isize = 3;
/// How many instructions earlier a load may go to find a free place. It holds a register for that long.
const REACH: isize = 10;

// The parts of a loop: the early loads alone, 32 columns, and those without the early loads.
pub(super) const LEAD_IN: usize = 0;
pub(super) const ROUND: usize = 1;
pub(super) const LAST_ROUND: usize = 2;

/// The instructions that are issued by one call.
pub(super) const CHUNK: usize = 16;

/// The instructions of one part of a loop.
pub(super) struct Part {
    pub chunks: [[Op; CHUNK]; 20],
    pub len: usize,
}

impl Part {
    const fn push(&mut self, op: Op) {
        if !op.is_nothing() {
            self.chunks[self.len / CHUNK][self.len % CHUNK] = op;
            self.len += 1;
        }
    }
}

#[derive(Clone, Copy)]
struct Placed {
    op: Op,
    early: bool,
}

struct Placement {
    program: Program,
    /// What comes before each vector instruction. The first issues beside the vector instruction before,
    /// and any other costs a cycle.
    places: [[Placed; 4]; MAX_OPS],
    /// The bytes by which each pointer moves for 32 columns.
    strides: [usize; GROUPS as usize + 4],
}

/// The loop of a program. Its pointers have to start one stride before the first 32 columns.
pub(super) const fn place(program: Program, strides: [usize; GROUPS as usize + 4]) -> [Part; 3] {
    let places = [[Placed { op: Op::NOTHING, early: false }; _]; _];
    let mut placement = Placement { program, places, strides };
    let mut first_uses = [0; 256];
    repeat!(back in 0..placement.program.len => {
        let at = placement.program.len - 1 - back;
        repeat!(operand in 0..3 => first_uses[placement.program.ops[at].from[operand] as usize] = at as isize + 1);
    });
    // The later a load is needed, the sooner it is placed. Whole vectors take what places are left.
    repeat!(round in 0..2 => repeat!(back in 0..placement.program.names => {
        let name = placement.program.names - 1 - back;
        if first_uses[name] != 0 && matches!(placement.program.sources[name], Source::Whole(..)) == (round == 1) {
            placement.load(name as Name, first_uses[name] - 1);
        }
    }));
    repeat!(pointer in BUNDLES..GROUPS + placement.program.tokens as Name => placement.advance(pointer));
    placement.parts()
}

impl Placement {
    const fn load(&mut self, name: Name, first_use: isize) {
        // A place comes before the instruction of its index, and so in the cycle of the one before that.
        let latest = if self.program.in_order { first_use + 1 - LOAD_LATENCY } else { first_use };
        let op = match self.program.sources[name as usize] {
            Source::Computed => return,
            Source::Zeros => Op::new(LoadZero, name, [UNUSED; 3], 0),
            Source::Half(pointer, at) => from(LoadLow, name, pointer, at as isize),
            Source::Whole(pointer, at) => {
                if let Some(high) = self.free_place(latest)
                    && let Some(low) = self.free_place(high - LOAD_LATENCY)
                    && let Some(address) = self.place_to_add(low - ADDRESS_LATENCY)
                {
                    self.put(from(LoadHigh, name, name, 0), high, 0);
                    self.put(from(LoadLow, name, name, -8), low, 0);
                    return self.put(from(Address, name, pointer, at as isize + 8), address, 0);
                }
                return self.put_alone(from(LoadWhole, name, pointer, at as isize), latest);
            }
        };
        match self.free_place(latest) {
            Some(index) => self.put(op, index, 0),
            None => self.put_alone(op, latest),
        }
    }

    /// A negative index is in the round before.
    const fn wrapped(&self, index: isize) -> usize {
        index.rem_euclid(self.program.len as isize) as usize
    }

    /// Whether something can issue beside the instruction before this one. A load among quick
    /// instructions would make the next of them wait.
    const fn is_free(&self, index: isize) -> bool {
        let (before, at) = (self.wrapped(index - 1), self.wrapped(index));
        self.places[at][0].op.is_nothing()
            && !(self.program.ops[before].is_quick() && self.program.ops[at].is_quick())
    }

    /// The last free place up to `latest`. It leaves those that suit an addition if it can.
    const fn free_place(&self, latest: isize) -> Option<isize> {
        let mut spare = None;
        repeat!(back in 0..REACH * self.program.in_order as isize => if self.is_free(latest - back) {
            if !self.suits_addition(latest - back) {
                return Some(latest - back);
            } else if spare.is_none() {
                spare = Some(latest - back);
            }
        });
        spare
    }

    /// The same for an addition. The cycle model makes one wait behind a multiply, though the core does
    /// not, so it goes where both let it issue if it can: at either end of a burst, or before a conversion.
    const fn place_to_add(&self, latest: isize) -> Option<isize> {
        repeat!(back in 0..2 * REACH * self.program.in_order as isize => if self.suits_addition(latest - back) {
            return Some(latest - back);
        });
        self.free_place(latest)
    }

    const fn suits_addition(&self, index: isize) -> bool {
        let (before, after) =
            (&self.program.ops[self.wrapped(index - 1)], &self.program.ops[self.wrapped(index)]);
        self.is_free(index)
            && (before.is_quick()
                || after.is_quick()
                || matches!(after.kind, FromI32 | FromF16 | MultiplyByLane))
    }

    /// Puts a load in a cycle of its own, and outside any burst.
    const fn put_alone(&mut self, op: Op, latest: isize) {
        repeat!(back in 0..2 * REACH => repeat!(depth in 1..4 => {
            let (index, before) = (latest - back, self.wrapped(latest - back - 1));
            let in_burst = self.program.in_order && self.program.ops[before].is_quick() && self.program.ops[self.wrapped(index)].is_quick();
            if !in_burst && self.places[self.wrapped(index)][depth].op.is_nothing() {
                return self.put(op, index, depth);
            }
        }));
        panic!("there is no place for a load")
    }

    const fn put(&mut self, mut op: Op, index: isize, depth: usize) {
        if index < 0 && (op.from[0] as usize) < self.strides.len() {
            op.number += self.strides[op.from[0] as usize] as i16;
        }
        self.places[self.wrapped(index)][depth] = Placed { op, early: index < 0 };
    }

    /// Moves a pointer on, in the last place that keeps no load waiting, and corrects the offsets after it.
    const fn advance(&mut self, pointer: Name) {
        let (len, stride) = (self.program.len, self.strides[pointer as usize] as i16);
        repeat!(choice in 0..4usize => repeat!(back in 0..len => {
            let (index, depth) = (len - 1 - back, choice.saturating_sub(1));
            let mut is_free = match choice {
                0 => self.suits_addition(index as isize),
                1 => self.is_free(index as isize),
                _ => self.places[index][depth].op.is_nothing(),
            };
            repeat!(later in 0..ADDRESS_LATENCY as usize * is_free as usize => repeat!(at in 0..4 => {
                is_free &= !self.places[(index + later) % len][at].op.reads(pointer);
            }));
            if is_free {
                repeat!(later in index..len => repeat!(at in 0..4 => if self.places[later][at].op.reads(pointer) {
                    self.places[later][at].op.number -= stride;
                }));
                self.places[index][depth].op = from(Address, pointer, pointer, stride as isize);
                return;
            }
        }));
        panic!("there is no place to move a pointer")
    }

    const fn parts(&self) -> [Part; 3] {
        let mut parts = [const { Part { chunks: [[Op::NOTHING; _]; _], len: 0 } }; 3];
        repeat!(index in 0..self.program.len => repeat!(at in 0..5 => {
            let Placed { op, early } = match at {
                4 => Placed { op: self.program.ops[index], early: false },
                _ => self.places[index][at],
            };
            assert!(self.program.in_order || !early);
            if early || matches!(op.kind, Address) && op.reads(op.to) {
                parts[LEAD_IN].push(op);
            }
            parts[ROUND].push(op);
            if !early {
                parts[LAST_ROUND].push(op);
            }
        }));
        parts
    }
}

const fn from(kind: super::op::Kind, to: Name, pointer: Name, offset: isize) -> Op {
    Op::new(kind, to, [pointer, UNUSED, UNUSED], offset)
}
