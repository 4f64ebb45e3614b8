//! The dot kernels on ARMv7 NEON. The loops are assembler macros, starting from `loops.s`.

mod raw;

use core::mem::{MaybeUninit, offset_of};

use super::rounding::{self, Group, LEAST_F32_UNIT, LEVELS, LongGroup};
use super::shape::TABLE;
use super::tile::{Pairs, Tile};
use super::{Scheme, loops};
use crate::matmul::backend::{Backend, Raw, Task};
use crate::simd::armv7::{Armv7, neon};

/// How far ahead of its reads a tile is fetched.
pub(crate) const PREFETCH_BYTES: usize = 544;

pub(super) const fn backend<S: Scheme>() -> Backend {
    let raw = Raw { rows: 16, mul: &[raw::multiply::<1>, raw::multiply::<2>] };
    rounding::backend::<S, Armv7>(Tile::<S, Pairs>::with(loops!(packed<S>, [1, 2])), raw)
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
            $crate::matmul::dot::armv7::files!("loops", "narrow", "wide", "scaled"),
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
    /// From a pass's units to its side.
    to_side: usize,
    padding: [u32; 3],
    sides: [[u8; 128]; 2],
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
unsafe fn packed<S: Scheme, const TOKENS: usize>(task: &Task<*const u8>) {
    let mut buffer = MaybeUninit::<Buffer>::uninit();
    let buffer = buffer.as_mut_ptr();
    for pass in 0..TOKENS {
        let units = 8 * pass * Tile::<S, Pairs>::UNIT;
        // SAFETY: the driver vouches for NEON and the output. The loop reads `blocks` blocks of the
        // tile and as many groups of each token, and of the buffer only what was written.
        unsafe {
            if S::TABLE {
                (*buffer).table = TABLE;
            }
            if S::SCALED {
                (*buffer).to_side =
                    Tile::<S, Pairs>::SIDES_AT + pass * Tile::<S, Pairs>::SIDE - units;
            }
            let [first, second] = totals::<_, TOKENS>(task, pass);
            with_symbols!(
                [
                    tokens = TOKENS,
                    bits = S::BITS,
                    table = S::TABLE as u8,
                    wide = S::WIDE as u8,
                    scaled = S::SCALED as u8,
                    min = S::MIN as u8,
                    f32_unit = S::F32_UNIT as u8,
                    least_unit = LEAST_F32_UNIT.to_bits(),
                    sub_len = S::SUB_LEN,
                    side_len = S::SHAPE.side_len(),
                    scale_bits = S::SHAPE.scales.bits(),
                    scale_offset = S::SHAPE.scales.offset(),
                    first_excess = Tile::<S, Pairs>::excess(0),
                    second_excess = Tile::<S, Pairs>::excess(1),
                    bytes = Tile::<S, Pairs>::BYTES,
                    codes = Tile::<S, Pairs>::CODES_AT,
                    group = size_of::<Group>(),
                    levels = LEVELS,
                    sums = size_of::<LongGroup>() - offset_of!(LongGroup, sums_of_32),
                    sides = offset_of!(Buffer, sides),
                    subs = offset_of!(Buffer, subs),
                ],
                buffer = in(reg) buffer,
                inout("r0") task.weights.add(Tile::<S, Pairs>::CODES_AT + pass * Tile::<S, Pairs>::BUNDLE) => _,
                inout("r1") task.token::<u8>(0) => _,
                inout("r2") task.token::<u8>(TOKENS - 1) => _,
                inout("r3") task.weights.add(units) => _,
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
