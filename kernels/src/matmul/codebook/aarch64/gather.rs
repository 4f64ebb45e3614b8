//! Runs a format's [`Program`]. Each of its instructions is a constant where it is issued, so all that remains of
//! [`Gather::issue`] is that instruction.

use core::{arch::asm, marker::PhantomData, ptr};

use super::program::*;
use crate::matmul::codebook::shape::Codebook;
use crate::matmul::dot::rounding::{GROUP_QUANTS, Group, LongGroup};
use crate::simd::aarch64::in_order::*;

/// What each sub-block scale stands for, in the first two lanes.
static SUB_SCALES: [[i32; 2]; 16] = {
    let (mut table, mut number) = ([[0; 2]; 16], 0);
    while number < 16 {
        (table[number], number) = ([2 * number as i32 + 1; 2], number + 1);
    }
    table
};

/// The lookups in one block, and the vectors of the last quarter. An entry for 32 columns is in the first of its
/// two vectors.
pub(super) struct Gather<C, const MULTIPLIES: bool> {
    block: *const u8,
    /// The activations of the block's middle column. A load reaches 256 bytes to either side.
    middle: *const i8,
    /// Addresses, and the numbers that they are made of.
    integers: [usize; INTEGERS],
    vectors: [[Register; 4]; 4],
    format: PhantomData<C>,
}

impl<C: Codebook, const MULTIPLIES: bool> Gather<C, MULTIPLIES> {
    const PARTS: &[Ops; 5] = &Program::new(&C::SHAPE, MULTIPLIES).parts;

    #[inline(always)]
    pub fn new(long: Option<&LongGroup>) -> Self {
        let mut integers = [0; _];
        integers[GRID] = C::SHAPE.grid.as_ptr().expose_provenance();
        integers[SIGNS] = C::SHAPE.sign_table().0.as_ptr().expose_provenance();
        integers[SCALES] = SUB_SCALES.as_ptr().expose_provenance();
        let middle = |long: &LongGroup| {
            ptr::from_ref(long).cast::<i8>().wrapping_add(4 * size_of::<Group>() + GROUP_QUANTS)
        };
        let (middle, vectors) = (long.map_or(ptr::null(), middle), [[splat(0); 4]; 4]);
        Self { block: ptr::null(), middle, integers, vectors, format: PhantomData }
    }

    /// Turns to a block, which has to be valid. The vectors stay as they are.
    #[inline(always)]
    pub unsafe fn open(&mut self, block: *const u8) {
        self.block = block;
        // SAFETY: passed on from the caller.
        unsafe { self.load::<OPENING>() }
    }

    /// Loads a quarter of the block.
    ///
    /// # Safety
    ///
    /// It has opened a block, and if it `MULTIPLIES` it has activations. The quarters are loaded in order.
    #[inline(always)]
    pub unsafe fn load<const PART: usize>(&mut self) {
        unroll!(CHUNK in [0, 1, 2, 3, 4, 5, 6, 7] {
            if const { Self::PARTS[PART][CHUNK][0].kind != NONE } {
                // SAFETY: passed on from the caller.
                unsafe { self.issue_chunk::<PART, CHUNK>() };
            }
        });
    }

    #[inline(always)]
    unsafe fn issue_chunk<const PART: usize, const CHUNK: usize>(&mut self) {
        // SAFETY: passed on from the caller.
        unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] { unsafe { self.issue::<PART, CHUNK, AT>() } });
    }

    /// Not `inline(always)`: simplifying each by itself is quicker to compile.
    #[inline]
    unsafe fn issue<const PART: usize, const CHUNK: usize, const AT: usize>(&mut self) {
        let Op { to, from: [a, b], number, .. } = const { Self::PARTS[PART][CHUNK][AT] };
        let (integers, vectors) = (&mut self.integers, self.vectors.as_flattened_mut());
        let address = ptr::with_exposed_provenance::<u8>;
        // SAFETY: the caller vouches for the block and the activations. `Shape::fields_fit` has checked that each
        // window lies within the block, and that the tables have every entry.
        unsafe {
            match const { Self::PARTS[PART][CHUNK][AT].kind } {
                WINDOW_AT => {
                    asm!("ldur {}, [{}, #{}]", lateout(reg) integers[to], in(reg) self.block,
                    const Self::PARTS[PART][CHUNK][AT].number, options(readonly, nostack, preserves_flags))
                }
                TAKE => {
                    asm!("and {}, {}, {}, ror #{}", lateout(reg) integers[to], in(reg) b, in(reg) integers[a],
                    const Self::PARTS[PART][CHUNK][AT].number, options(nomem, nostack, preserves_flags))
                }
                ADD => {
                    asm!("add {}, {}, {}", lateout(reg) integers[to], in(reg) integers[a], in(reg) integers[b],
                    options(nomem, nostack, preserves_flags))
                }
                START => vectors[to] = load_at(address(integers[a]), integers[b], number),
                HIGH_HALF => vectors[to] = load_high(vectors[to], address(integers[b])),
                LANE => {
                    vectors[to] = load_lane_32(vectors[to], number as usize, address(integers[b]))
                }
                ACTIVATIONS => {
                    vectors[to] = load!(q, self.middle, Self::PARTS[PART][CHUNK][AT].number)
                }
                _ => {}
            }
        }
    }

    /// The levels, by four operations.
    #[inline(always)]
    pub fn levels(&self) -> [Register; 4] {
        let [grid, signs, ..] = self.vectors;
        each(|v| match C::SHAPE.has_shifts() {
            true => add_i8(grid[v], signs[if C::SHAPE.signs.columns == 32 { v & !1 } else { v }]),
            false => multiply_u8(grid[v], signs[v]),
        })
    }

    /// Each run's sub-block scale, in the first two lanes.
    #[inline(always)]
    pub fn sub_scales(&self) -> [Register; 4] {
        each(|v| self.vectors[SCALES][if C::SHAPE.sub_scales.columns == 32 { v & !1 } else { v }])
    }

    #[inline(always)]
    pub fn activations(&self) -> [Register; 4] {
        self.vectors[3]
    }
}

/// Starts a vector with 4, 8 or 16 bytes, which have to be valid.
#[inline(always)]
unsafe fn load_at(from: *const u8, offset: usize, bytes: isize) -> Register {
    // SAFETY: passed on from the caller.
    unsafe {
        match bytes {
            4 => load_lane(from, offset.cast_signed()),
            8 => load_low(from, offset.cast_signed()),
            _ => load_whole(from.add(offset)),
        }
    }
}
