//! The codebook kernels on ARMv7 NEON. The loops over a block are in `loops.s`.

use core::{ptr, slice};

use super::shape::{Codebook, scale_bits};
use super::tables::Aligned;
use super::{unpack_scales, with_decode};
use crate::Cpu;
use crate::matmul::backend::{Backend, RowPointers, Task};
use crate::matmul::dot::armv7::{bytes, macros, totals};
use crate::matmul::dot::rounding::{GROUP_QUANTS, LongGroup};
use crate::matmul::expanded_rows::Unpacked;
use crate::simd::armv7::{armv7_integers, neon};

const ROWS: usize = 16;

/// What each sub-block scale stands for, in every word of half a vector.
static SUB_SCALE_WORDS: Aligned<[[i16; 4]; 16]> = {
    let (mut table, mut number) = ([[0; 4]; 16], 0);
    while number < 16 {
        (table[number], number) = ([2 * number as i16 + 1; 4], number + 1);
    }
    Aligned(table)
};

pub(super) const fn backend<C: Codebook>() -> Backend {
    with_decode(bytes::backend(unpack::<C>), ROWS, &[decode::<C>])
}

/// A block of each of some rows, as `loops.s` takes them: after a spare place, and up to a null.
type List<const PLACES: usize> = [*const u8; PLACES];

/// Runs a macro of `loops.s` on a [`List`] of blocks of the format `C`.
macro_rules! on_list {
    ($body:literal, $list:expr, $other:expr) => {
        on_list!($body, $list, $other, indices high_indices signs sub_scales)
    };
    ($body:literal, $list:expr, $other:expr, $($field:ident)+) => {
        neon!(
            [
                armv7_integers!(),
                include_str!("loops.s"),
                $(concat!("lowbit_codebook_field ", stringify!($field), ", {}, {}, {}, {}, {}, {}"),)+
                ".set .Lbytes, {bytes}\n.set .Lactivations, {activations}\n.set .Lsigns_shift, {signs_shift}",
                concat!("lowbit_codebook ", $body),
            ],
            $(
                const C::SHAPE.$field.first, const C::SHAPE.$field.width, const C::SHAPE.$field.columns,
                const C::SHAPE.$field.step, const C::SHAPE.$field.in_group, const C::SHAPE.$field.group_bits,
            )+
            bytes = const C::SHAPE.bytes,
            activations = const GROUP_QUANTS,
            signs_shift = const C::SHAPE.sign_table().1.ilog2(),
            inout("r0") $list.as_mut_ptr().add(1) => _,
            inout("r1") $other => _,
            in("r2") C::SHAPE.grid.as_ptr(),
            in("r3") C::SHAPE.sign_table().0.as_ptr(),
            in("r4") SUB_SCALE_WORDS.0.as_ptr(),
            out("r5") _,
            out("r8") _,
            out("r10") _,
            out("r12") _,
            out("lr") _,
        )
    };
}

/// # Safety
///
/// The CPU has NEON, and the list has four blocks.
#[inline(never)]
unsafe fn store_levels<C: Codebook>(list: &mut List<6>, to: &mut Unpacked) {
    // SAFETY: passed on from the caller. `Shape::fields_fit` has checked that the tables have every entry.
    unsafe { on_list!("lowbit_codebook_store", list, to.levels.as_mut_ptr()) }
}

/// Replaces each block with its sum, which is an `i32`.
///
/// # Safety
///
/// The CPU has NEON, the list has a block of each row, and `long` is aligned to eight bytes.
#[inline(never)]
unsafe fn make_sums<C: Codebook>(list: &mut List<{ ROWS + 2 }>, long: &LongGroup) {
    // SAFETY: as above.
    unsafe { on_list!("lowbit_codebook_sums", list, long) }
}

unsafe fn unpack<C: Codebook>(_: Cpu, blocks: &[*const u8], to: &mut Unpacked) {
    let mut list = [ptr::null(); _];
    list[1..5].copy_from_slice(blocks);
    // SAFETY: the driver vouches for NEON, and for a block of each row in a vector.
    unsafe {
        store_levels::<C>(&mut list, to);
        for (row, &block) in blocks.iter().enumerate() {
            unpack_scales::<C>(slice::from_raw_parts(block, C::SHAPE.bytes), row, to);
        }
    }
}

unsafe fn decode<C: Codebook>(task: &Task<RowPointers>) {
    const { assert!(size_of::<LongGroup>().is_multiple_of(8)) };
    let (bytes, mut list, mut scales) = (C::SHAPE.bytes, [ptr::null(); _], [0; ROWS]);
    // SAFETY: the driver vouches for NEON, for `blocks` blocks of each row and of the token, and for the output.
    unsafe {
        let totals = totals::<_, 1>(task, 0);
        for index in 0..task.blocks {
            for row in 0..ROWS {
                let block = task.weights[row].add(index * bytes);
                (list[1 + row], scales[row]) =
                    (block, scale_bits::<C>(slice::from_raw_parts(block, bytes)));
            }
            let long = &*task.token::<LongGroup>(0).add(index);
            make_sums::<C>(&mut list, long);
            add_terms(totals, list[1..].as_ptr().cast(), &scales, long.scale * C::SHAPE.factor);
        }
    }
}

/// Ends a block as the dot family's loops do.
///
/// # Safety
///
/// The CPU has NEON, and the pointers are valid.
#[inline(never)]
unsafe fn add_terms(
    totals: [*mut [f32; 8]; 2],
    sums: *const [i32; ROWS],
    scales: &[u16; ROWS],
    scale: f32,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        neon!(
            [
                macros!(),
                r".set .Ltokens, 1
                .set .Lmin, 0
                vldmia {sums}, {{d16-d23}}
                vld1.16 {{q12, q13}}, [{scales}]
                vdup.32 d0, {scale}
                lowbit_dot_times_halves
                lowbit_dot_add_terms vmls.f32",
            ],
            sums = in(reg) sums,
            scales = in(reg) scales,
            scale = in(reg) scale.to_bits(),
            in("r4") totals[0],
            in("r5") totals[1],
        );
    }
}
