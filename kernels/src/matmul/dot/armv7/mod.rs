//! The dot kernels on ARMv7 NEON. The loops are assembler macros, starting from `loops.s`.

pub(crate) mod bytes;
mod raw;
mod rounding;

use core::mem::{MaybeUninit, offset_of};

use super::rounding::{GROUP_QUANTS, Group, LongGroup, backend as reading};
use super::shape::{DotFormat, LEAST_E8M0_SCALE, LEAST_F32_SCALE};
use super::tile::{Pairs, TileMap};
use crate::matmul::backend::{Backend, Raw, Task, loops};
use crate::simd::armv7::{Armv7, neon};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 544;

pub(super) const fn backend<F: DotFormat>() -> Backend {
    let raw = Raw { rows: 16, mul: &[raw::multiply::<1>, raw::multiply::<2>] };
    reading::<F, Armv7, Group>(TileMap::<F, Pairs>::with(loops!(packed<F>, up to 2)), raw)
}

/// Text that defines the loops' assembler macros, and the two that widen the f16s in `q12`, or
/// in `q12` and `q13`. The floats go to `q1` and `q2`, then `q12` and `q13`.
macro_rules! macros {
    () => {
        concat!(
            ".ifndef .Llowbit_dot\n.set .Llowbit_dot, 1\n.macro lowbit_dot_widen_two fill:vararg\n",
            $crate::simd::armv7::halves::widen_scales!(
                constants: q1 q2 q3,
                halves: [q12 with q14 q4, q13 with q15 q5],
                fill: r"\fill",
                floats: [
                    q1 from d24 d28 with q4, q2 from d25 d29 with q5,
                    q12 from d26 d30 with q6, q13 from d27 d31 with q7
                ],
            ),
            ".endm\n.macro lowbit_dot_widen_one fill:vararg\n",
            $crate::simd::armv7::halves::widen_scales!(
                constants: q1 q2 q3,
                halves: [q12 with q14 q4],
                fill: r"\fill",
                floats: [q1 from d24 d28 with q4, q2 from d25 d29 with q5],
            ),
            ".endm\n",
            $crate::matmul::dot::armv7::files!("loops", "narrow", "wide", "scaled", "byte_scales"),
            ".endif\n",
        )
    };
}
pub(crate) use macros;

/// The text of these files, wherever it is asked for.
macro_rules! files {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/matmul/dot/armv7/", $name, ".s"))),+)
    };
}
pub(crate) use files;

/// The two runs of eight outputs that a pass adds to, zeroed unless the task resumes.
///
/// # Safety
///
/// The task's output has 16 values for each token, and `pass < TOKENS`.
#[inline(always)]
pub(crate) unsafe fn totals<W, const TOKENS: usize>(
    task: &Task<W>,
    pass: usize,
) -> [*mut [f32; 8]; 2] {
    let run = |token, at| task.output(token).cast::<[f32; 8]>().wrapping_add(at);
    let runs = if TOKENS == 1 { [run(0, 0), run(0, 1)] } else { [run(0, pass), run(1, pass)] };
    if !task.resume {
        // SAFETY: the caller vouches for the output, and the driver for NEON.
        unsafe {
            neon!(
                ["vmov.i32 q0, #0
                vmov.i32 q1, #0
                vst1.32 {{q0, q1}}, [{0}]
                vst1.32 {{q0, q1}}, [{1}]"],
                in(reg) runs[0],
                in(reg) runs[1],
            );
        }
    }
    runs
}

/// What a loop keeps in memory.
#[repr(C, align(32))]
struct Buffer {
    table: [i8; 16],
    /// The distance from a pass's block scales to its sub-block scales.
    to_sub_scales: usize,
    padding: u32,
    /// See `byte_scales.s`.
    subnormals: [u8; 8],
    /// Each strip's sub-block scales and mins, a byte for each.
    sub_scales: [[u8; 128]; 2],
    /// Each sub-block's accumulators.
    subs: [[u8; 64]; 16],
}

/// `neon!` for a packed loop, with each of the settings as a symbol.
macro_rules! with_symbols {
    ([$($name:ident = $value:expr),+ $(,)?], $($operands:tt)*) => {
        neon!(
            [
                macros!(),
                $(concat!(".set .L", stringify!($name), ", {", stringify!($name), "}"),)+
                "buffer .req {buffer}\nlowbit_dot_packed\n.unreq buffer",
            ],
            $($name = const $value,)+
            $($operands)*
        )
    };
}

#[inline(never)]
unsafe fn packed<F: DotFormat, const TOKENS: usize>(task: &Task<*const u8>) {
    let mut buffer = MaybeUninit::<Buffer>::uninit();
    let buffer = buffer.as_mut_ptr();
    for pass in 0..TOKENS {
        let block_scales = 8 * pass * TileMap::<F, Pairs>::SCALE_BYTES;
        // SAFETY: the driver vouches for NEON and the output. The loop reads `blocks` blocks of the
        // tile and as many groups of each token, and of the buffer only what was written.
        unsafe {
            if F::HAS_TABLE {
                (*buffer).table = F::TABLE;
            }
            if F::RUN_SCALED {
                (*buffer).subnormals = [0, 16, 24, 28, 32, 34, 36, 38];
            }
            if F::SUB_SCALED {
                (*buffer).to_sub_scales = TileMap::<F, Pairs>::SUB_SCALES_AT
                    + pass * TileMap::<F, Pairs>::SUB_SCALE_BYTES
                    - block_scales;
            }
            let [first, second] = totals::<_, TOKENS>(task, pass);
            with_symbols!(
                [
                    tokens = TOKENS,
                    bits = F::BITS,
                    table = F::HAS_TABLE as u8,
                    wide = F::FULL_BYTE as u8,
                    scaled = F::SUB_SCALED as u8,
                    min = F::HAS_MIN as u8,
                    f32_scale = F::F32_SCALE as u8,
                    least_scale = LEAST_F32_SCALE.to_bits(),
                    byte_scale = F::BYTE_SCALE as u8,
                    run_scaled = F::RUN_SCALED as u8,
                    least_byte = LEAST_E8M0_SCALE,
                    subnormals = offset_of!(Buffer, subnormals),
                    word_steps = F::WORD_STEPS,
                    sub_len = F::SUB_LEN,
                    sub_scale_count = F::SHAPE.sub_scale_count(),
                    scale_bits = F::SHAPE.sub_scales.bits(),
                    scale_offset = F::SHAPE.sub_scales.zero_point(),
                    first_zero_point = TileMap::<F, Pairs>::zero_point(0),
                    second_zero_point = TileMap::<F, Pairs>::zero_point(1),
                    bytes = TileMap::<F, Pairs>::BYTES,
                    quants = TileMap::<F, Pairs>::QUANTS_AT,
                    group = size_of::<Group>(),
                    activations = GROUP_QUANTS,
                    sums = size_of::<LongGroup>() - offset_of!(LongGroup, sums_of_32),
                    sub_scales = offset_of!(Buffer, sub_scales),
                    subs = offset_of!(Buffer, subs),
                ],
                buffer = in(reg) buffer,
                inout("r0") task.weights.add(TileMap::<F, Pairs>::QUANTS_AT + pass * TileMap::<F, Pairs>::BUNDLE) => _,
                inout("r1") task.token::<u8>(0) => _,
                inout("r2") task.token::<u8>(TOKENS - 1) => _,
                inout("r3") task.weights.add(block_scales) => _,
                in("r4") first,
                in("r5") second,
                inout("r8") task.blocks => _,
                in("r10") task.cpu.prefetch_distance(PREFETCH_BYTES),
                out("r12") _,
                out("lr") _,
            );
        }
    }
}
