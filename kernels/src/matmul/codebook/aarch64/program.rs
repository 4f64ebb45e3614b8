//! The instructions that load a block's levels, signs and sub-block scales, listed while the crate compiles.
//!
//! A *lookup* takes a number from a window of the block, makes an address of it, and loads part of a vector. An
//! in-order core would wait at each of those steps, so they run ahead of each other. It issues one integer
//! operation beside each load, or two beside each other, so an odd number of them comes before every load:
//!
//! ```text
//! cycle       1        2        3        4        5
//! integer     take 5   take 6   add 4    take 7   add 5  ...
//! beside it   load 0   add 3    load 1   load 2   take 8 ...
//! ```
//!
//! Each quarter of the block loads lane 0 of its four vectors, then lane 1, and so on.

use crate::matmul::codebook::shape::{Place, Shape, WINDOW};
use crate::matmul::dot::rounding::Group;

// The tables. Each has an integer register of that name, and four vectors.
pub(super) const GRID: usize = 0;
pub(super) const SIGNS: usize = 1;
pub(super) const SCALES: usize = 2;
/// The names of the other integer registers: the windows, and then two for each lookup.
const WINDOWS: usize = 3;
const NUMBERS: usize = WINDOWS + 16;
pub(super) const INTEGERS: usize = NUMBERS + 2 * MOST_LOOKUPS;
const MOST_LOOKUPS: usize = 4 * 28;

/// The lookups by which the making of an address, and the load of a window, precede their use.
const LEAD: usize = 2;
const WINDOW_LEAD: usize = 10;

/// One instruction. `to` and `from` name integer registers, except that a load's `to` counts vectors, four for
/// each table and then four for the activations.
#[derive(Clone, Copy)]
pub(super) struct Op {
    pub kind: u8,
    pub to: usize,
    pub from: [usize; 2],
    pub number: isize,
}

// The kinds of instruction. They are integers so that the compiler drops the other arms early.
pub(super) const NONE: u8 = 0;
/// Loads a window from the byte `number` of the block.
pub(super) const WINDOW_AT: u8 = 1;
/// Rotates a window right by `number`, and masks it. The second of `from` is the mask itself.
pub(super) const TAKE: u8 = 2;
pub(super) const ADD: u8 = 3;
/// Starts a vector with `number` bytes, from a pointer and an offset.
pub(super) const START: u8 = 4;
/// Loads the high half of a vector from a pointer, or its lane `number`.
pub(super) const HIGH_HALF: u8 = 5;
pub(super) const LANE: u8 = 6;
/// Loads the activations `number` bytes from the block's middle ones.
pub(super) const ACTIVATIONS: u8 = 7;

const fn op(kind: u8, to: usize, from: [usize; 2], number: usize) -> Op {
    Op { kind, to, from, number: number as isize }
}

const NOTHING: Op = op(NONE, 0, [0; 2], 0);

/// The part that loads a block's first windows. A loop runs it while it still has work on the block before.
pub(super) const OPENING: usize = 4;

/// One part's instructions, in chunks.
pub(super) type Ops = [[Op; 16]; 8];

#[derive(Clone, Copy)]
struct Lookup {
    table: usize,
    /// The number's low bits, and any high ones.
    places: [Place; 2],
    /// The bytes from one entry to the next.
    stride: usize,
    load: Op,
}

impl Lookup {
    /// The lookup of that number, if a quarter has `counts` of them in the tables.
    const fn new(shape: &Shape, counts: [usize; 3], number: usize) -> Self {
        let count = counts[GRID] + counts[SIGNS] + counts[SCALES];
        let (mut table, mut at) = (GRID, number % count);
        while at >= counts[table] {
            (at, table) = (at - counts[table], table + 1);
        }
        let (field, stride) = match table {
            GRID => (shape.indices, shape.indices.columns),
            SIGNS => (shape.signs, shape.sign_table().1),
            _ => (shape.sub_scales, 8),
        };
        let (vector, lane) = if field.columns == 32 { (2 * at, 0) } else { (at % 4, at / 4) };
        let column = number / count * 64 + 16 * vector + lane * field.columns;
        let mut places = [shape.place(field, column), shape.place(shape.high_indices, column)];
        places[1].width *= (table == GRID) as usize;
        let (offset, bytes) =
            (NUMBERS + 2 * number, if field.columns < stride { field.columns } else { stride });
        let base = if places[1].width == 0 { table } else { offset + 1 };
        // Only a load that starts a vector takes an offset. For the others, the pointer is added to that first.
        let (kind, number) = match (lane, bytes) {
            (0, _) => (START, bytes),
            (_, 8) => (HIGH_HALF, 0),
            _ => (LANE, lane),
        };
        Self { table, places, stride, load: op(kind, 4 * table + vector, [base, offset], number) }
    }
}

pub(super) struct Program {
    /// The four quarters, and then the [`OPENING`].
    pub parts: [Ops; 5],
    lens: [usize; 5],
    /// The block's lookups in order, and the number of those in a quarter.
    lookups: [Lookup; MOST_LOOKUPS],
    count: usize,
    /// The next integer operation: four places for each lookup, some of them empty.
    next: usize,
    /// A bit for each window that has been loaded.
    loaded: u32,
}

impl Program {
    /// Unless it `multiplies`, it needs neither the activations nor the sub-block scales.
    pub const fn new(shape: &Shape, multiplies: bool) -> Self {
        let scales = 64 / shape.sub_scales.columns * multiplies as usize;
        let counts = [64 / shape.indices.columns, 64 / shape.signs.columns, scales];
        let count = counts[GRID] + counts[SIGNS] + scales;
        let parts = [[[NOTHING; _]; _]; _];
        let (mut lookups, mut number) = ([Lookup::new(shape, counts, 0); _], 1);
        while number < 4 * count {
            (lookups[number], number) = (Lookup::new(shape, counts, number), number + 1);
        }
        let mut program = Self { parts, lens: [0; _], lookups, count, next: 0, loaded: 0 };
        number = 0;
        while number < WINDOW_LEAD {
            program.load_windows(OPENING, number);
            number += 1;
        }
        number = 0;
        while number < 4 * count {
            let (quarter, mut vector) = (number / count, 0);
            while multiplies && number % count == 0 && vector < 4 {
                let offset =
                    (2 * quarter + vector / 2).wrapping_sub(4).wrapping_mul(size_of::<Group>());
                let load =
                    op(ACTIVATIONS, 12 + vector, [0; 2], offset.wrapping_add(vector % 2 * 16));
                program.load(quarter, load, 1);
                vector += 1;
            }
            program.load_windows(quarter, number + WINDOW_LEAD);
            program.load(quarter, program.lookups[number].load, 4 * (number + 3 + LEAD));
            number += 1;
        }
        program
    }

    const fn push(&mut self, quarter: usize, op: Op) {
        let len = self.lens[quarter];
        (self.parts[quarter][len / 16][len % 16], self.lens[quarter]) = (op, len + 1);
    }

    /// Appends a load. Before it come the integer operations up to the place `until`, and if there are any such
    /// places, as many more as make their number odd.
    const fn load(&mut self, quarter: usize, load: Op, until: usize) {
        let mut issued = 0;
        while self.next < 4 * (4 * self.count + 2)
            && (self.next < until || until > 0 && issued % 2 == 0)
        {
            let op = self.integer_op(self.next);
            if op.kind == TAKE && self.loaded >> op.from[0] & 1 == 0 {
                assert!(self.next >= until);
                break;
            }
            if op.kind != NONE {
                self.push(quarter, op);
                issued += 1;
            }
            self.next += 1;
        }
        self.push(quarter, load);
    }

    /// Loads those windows of a lookup that no earlier one had.
    const fn load_windows(&mut self, quarter: usize, number: usize) {
        let mut at = 0;
        while number < 4 * self.count && at < 2 {
            let place = self.lookups[number].places[at];
            if place.width != 0 && self.loaded >> window(place) & 1 == 0 {
                self.load(
                    quarter,
                    op(WINDOW_AT, window(place), [0; 2], place.byte),
                    (quarter != OPENING) as usize,
                );
                self.loaded |= 1 << window(place);
            }
            at += 1;
        }
    }

    /// A lookup's places hold the taking of its number's two parts, the addition of the table to the high part of
    /// the lookup before, and the addition of that to the low part of the one before that.
    const fn integer_op(&self, place: usize) -> Op {
        let (stage, number) = (place % 4, (place / 4).wrapping_sub((place % 4).saturating_sub(1)));
        if number >= 4 * self.count {
            return NOTHING;
        }
        let Lookup { table, places: [low, high], stride, load } = self.lookups[number];
        let (low_name, high_name) = (NUMBERS + 2 * number, NUMBERS + 2 * number + 1);
        match (stage, load.kind) {
            (0, _) if high.width != 0 => take(high_name, high, stride << low.width),
            (1, _) => take(low_name, low, stride),
            (2, _) if high.width != 0 => op(ADD, high_name, [high_name, table], 0),
            (3, HIGH_HALF | LANE) => op(ADD, low_name, load.from, 0),
            _ => NOTHING,
        }
    }
}

/// The name of a place's window. The first starts at byte 0 or 2, and the last may overlap the one before.
const fn window(place: Place) -> usize {
    WINDOWS + (place.byte + WINDOW - 3) / WINDOW
}

/// Takes a number times `stride`.
const fn take(to: usize, place: Place, stride: usize) -> Op {
    let by = (place.shift + 64 - stride.ilog2() as usize) % 64;
    op(TAKE, to, [window(place), ((1 << place.width) - 1) * stride], by)
}
