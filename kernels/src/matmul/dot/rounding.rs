//! Activations rounded to int8, with one scale for each block of the weights that they meet.
//!
//! ```text
//! Group       | scale | minus sum | 32 quants |
//! LongGroup   | 8 groups with one scale | 8 sums of 32 quants | 16 sums of 16 | minus sum | scale |
//! ```

use core::{array, slice};

use super::shape::DotFormat;
use crate::Cpu;
use crate::matmul::backend::{Backend, Form, Raw, Tiles};
use crate::simd::{Isa, ROUNDER, Scalar, enter};

pub(crate) const GROUP_LEN: usize = 32;
pub(crate) type Values = [f32; GROUP_LEN];

/// 32 activations, each close to `quant × scale`. Every other kind of group starts as this one does.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Group {
    /// NaN if an activation is not finite; the other fields then mean nothing.
    pub scale: f32,
    /// Minus the sum of the quants, for mins and zero points.
    pub minus_sum: i32,
    /// From -127 to 127.
    pub quants: [i8; GROUP_LEN],
}

/// The offset of a group's quants.
#[allow(dead_code, reason = "the scalar loops have no use for it")]
pub(crate) const GROUP_QUANTS: usize = core::mem::offset_of!(Group, quants);

/// A group for the scalar tier, whose quants are widened once for all the rows.
#[repr(C)]
pub(crate) struct WideGroup {
    pub scale: f32,
    pub minus_sum: i32,
    pub quants: [i16; GROUP_LEN],
}

impl WideGroup {
    /// One quant. 32-bit ARM multiplies by either half of a register, so there one load serves two.
    #[inline(always)]
    pub fn quant(&self, at: usize) -> i32 {
        if !cfg!(all(target_arch = "arm", target_endian = "little")) {
            return self.quants[at].into();
        }
        // SAFETY: any four bytes are an `i32`.
        let pair: i32 =
            unsafe { core::mem::transmute::<[i16; 2], _>(self.quants.as_chunks().0[at / 2]) };
        if at.is_multiple_of(2) { (pair as i16).into() } else { pair >> 16 }
    }
}

impl From<Group> for WideGroup {
    fn from(Group { scale, minus_sum, quants }: Group) -> Self {
        Self { scale, minus_sum, quants: quants.map(i16::from) }
    }
}

/// 256 activations with one scale.
#[repr(C)]
pub(crate) struct LongGroup<G = Group> {
    pub groups: [G; 8],
    pub sums_of_32: [i16; 8],
    pub sums_of_16: [i16; 16],
    /// Minus the sum of all the quants.
    pub minus_sum: i32,
    pub scale: f32,
}

impl<G> LongGroup<G> {
    /// The sum of the quants of each sub-block.
    #[inline(always)]
    pub fn sums(&self, sub_len: usize) -> &[i16] {
        if sub_len == 16 { &self.sums_of_16 } else { &self.sums_of_32 }
    }
}

/// The bits of the least that a group's largest magnitude counts as: 2^-70, or 2^-46 if the weights'
/// scales have the range of an f32. The least block scale is 2^-24 or 2^-49, so no term and no sum of terms is subnormal,
/// which ARMv7 would flush to zero. A subnormal input rounds to the quant 0, flushed or not.
pub(crate) const fn floor(wide_scale: bool) -> u32 {
    (127 - if wide_scale { 46 } else { 70 }) << 23
}

/// Takes the largest magnitude as bits, in whose order a NaN is above infinity and cannot vanish.
#[inline(always)]
pub(super) fn scale_and_inverse(largest: u32) -> (f32, f32) {
    let largest = f32::from_bits(largest);
    (if largest.is_finite() { largest / 127.0 } else { f32::NAN }, 127.0 / largest)
}

/// One tier's way to round. Every method needs a CPU that runs the tier.
pub(crate) trait Round: Isa {
    /// The bits of the largest magnitude. There is at least one group.
    unsafe fn largest(groups: &[Values]) -> u32;

    /// The integers nearest to `value × inverse`, ties to even, and the sum of each half of them.
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]);

    /// Calls `visit` with the index of each group, and its rounding.
    #[inline(always)]
    unsafe fn round_all<const WIDE_SCALE: bool>(
        groups: &[Values],
        mut visit: impl FnMut(usize, Group),
    ) {
        for (index, values) in groups.iter().enumerate() {
            // SAFETY: passed on from the caller.
            unsafe {
                let largest = Self::largest(slice::from_ref(values));
                let (scale, inverse) = scale_and_inverse(largest.max(floor(WIDE_SCALE)));
                let (quants, [first, second]) = Self::quants(values, inverse);
                let minus_sum = -i32::from(first) - i32::from(second);
                visit(index, Group { scale, minus_sum, quants });
            }
        }
    }
}

impl Round for Scalar {
    #[inline(always)]
    unsafe fn largest(groups: &[Values]) -> u32 {
        groups.as_flattened().iter().fold(0, |largest, value| value.abs().to_bits().max(largest))
    }

    #[inline(always)]
    unsafe fn quants(values: &Values, inverse: f32) -> ([i8; GROUP_LEN], [i16; 2]) {
        let quants = values.map(|value| (value * inverse + ROUNDER).to_bits() as i8);
        let sum = |half: usize| quants[16 * half..][..16].iter().copied().map(i16::from).sum();
        (quants, array::from_fn(sum))
    }
}

/// A backend's `prepare` that stores one `G` after another.
pub(crate) unsafe fn prepare_groups<R: Round, G: From<Group>, const WIDE_SCALE: bool>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    let (values, groups) = (input.as_chunks().0, prepared.cast::<G>());
    // SAFETY: the driver vouches for the tier, and for aligned room for each group.
    unsafe {
        let store = |index, group: Group| groups.add(index).write(group.into());
        enter!(*R::of(cpu), R::round_all::<WIDE_SCALE>(values, store))
    }
}

/// The same for a [`LongGroup`].
pub(crate) unsafe fn prepare_long<R: Round, G: From<Group>, const WIDE_SCALE: bool>(
    cpu: Cpu,
    input: &[f32],
    prepared: *mut u8,
) {
    // SAFETY: the driver vouches for the tier, and for aligned room for each group. Any bytes are a
    // valid one.
    unsafe {
        enter!(*R::of(cpu), {
            for (index, block) in input.as_chunks().0.as_chunks::<8>().0.iter().enumerate() {
                let long = &mut *prepared.cast::<LongGroup<G>>().add(index);
                let (scale, inverse) = scale_and_inverse(R::largest(block).max(floor(WIDE_SCALE)));
                let mut all = 0;
                for (at, values) in block.iter().enumerate() {
                    let (quants, sums) = R::quants(values, inverse);
                    let sum = i32::from(sums[0]) + i32::from(sums[1]);
                    long.groups[at] = Group { scale, minus_sum: -sum, quants }.into();
                    long.sums_of_32[at] = sum as i16;
                    long.sums_of_16[2 * at..][..2].copy_from_slice(&sums);
                    all += sum;
                }
                (long.minus_sum, long.scale) = (-all, scale);
            }
        });
    }
}

/// The form of [`LongGroup`]s.
pub(super) const fn long_form(wide_scale: bool) -> Form {
    Form::coarse(if wide_scale { "int8 for f32" } else { "int8" })
}

/// The backend of loops that read a [`LongGroup`] for each block.
pub(crate) const fn long_backend<R: Round, G: From<Group>, const WIDE_SCALE: bool>(
    tiles: Option<Tiles>,
) -> Backend {
    let bytes = size_of::<LongGroup<G>>();
    Backend {
        tiles,
        ..Backend::new(long_form(WIDE_SCALE), bytes, prepare_long::<R, G, WIDE_SCALE>)
    }
}

/// The backend of loops that read a `G`, or if `F` has sub-blocks eight of them, for each part of a block. Loops
/// that it has no use for are not compiled.
pub(super) const fn backend<F: DotFormat, R: Round, G: From<Group>>(
    tiles: Option<Tiles>,
    raw: Raw,
) -> Backend {
    let (name, prepare): (_, crate::matmul::backend::Prepare) = match (F::SUB_SCALED, F::WIDE_SCALE)
    {
        (true, true) => return long_backend::<R, G, true>(tiles),
        (true, false) => return long_backend::<R, G, false>(tiles),
        (_, true) => ("int8 for f32", prepare_groups::<R, G, true>),
        _ => ("int8", prepare_groups::<R, G, false>),
    };
    let raw = if F::RUNS_RAW { Some(raw) } else { None };
    Backend {
        tiles,
        raw,
        ..Backend::new(Form::fine(name), F::SHAPE.parts() * size_of::<G>(), prepare)
    }
}
