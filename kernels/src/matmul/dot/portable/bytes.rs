//! Tiles of [`Bytes`] on the portable tiers. They have the layout of an [expanded](super::expansion) tile.

use core::array;

use super::engine::{Engine, Register};
use super::{multiply, rounding};
use crate::Cpu;
use crate::matmul::backend::{Backend, Task, loops};
use crate::matmul::dot::bytes::{Bytes, expanding, write_all_scales};
use crate::matmul::dot::shape::RUN;
use crate::matmul::dot::tile::TileMap;
use crate::matmul::expanded_rows::{Unpack, Unpacked};
use crate::matmul::gather;
use crate::simd::{Integers, Portable, Vector, enter};

pub(crate) const fn backend<I: Portable>(unpack: Unpack) -> Backend {
    let mul = const { loops!(resuming<I>, up to if I::Register::LANES == 16 { 6 } else { 4 }) };
    let packed = rounding::long_backend::<I, true>(TileMap::<Bytes, I>::with(mul));
    expanding(
        packed,
        (I::Register::LANES, Engine::<Bytes, I, true>::BLOCK_BYTES),
        unpack,
        write::<I>,
    )
}

unsafe fn resuming<I: Portable, const TOKENS: usize>(task: &Task<*const u8>) {
    // SAFETY: passed on from the driver.
    unsafe { multiply::<Bytes, I, true, TOKENS>(task, |token| task.output(token)) }
}

/// Each run of the rows is transposed into its four steps. A row's runs come in fours of vectors, in which each
/// quad has four neighbours: with two quads, in the order 0 4 1 5 2 6 3 7.
unsafe fn write<I: Portable>(cpu: Cpu, rows: &Unpacked, vector: usize, block: &mut [u8]) {
    // SAFETY: the driver vouches for the tier, and for an aligned block of a tile.
    unsafe {
        enter!(*I::of(cpu), {
            write_all_scales::<I>(rows, vector, block);
            let levels =
                array::from_fn(|row| rows.levels[row % I::Register::LANES].as_ptr().cast());
            let vectors =
                block.as_mut_ptr().add(Engine::<Bytes, I, true>::QUANTS_AT).cast::<Register<I>>();
            for run in 0..256 / RUN {
                let quads = I::Register::QUADS;
                let place = run - run % (4 * quads) + run % 4 * quads + run / 4 % quads;
                let steps = Register::<I>::transpose(gather::rows(&levels, RUN * place));
                for (step, levels) in steps.iter().enumerate() {
                    let zero_point = levels.all_u8(Engine::<Bytes, I, true>::ZERO_POINT as u8);
                    vectors.add(8 * run + 2 * step + vector).write(levels.add_i8(zero_point));
                }
            }
        });
    }
}
