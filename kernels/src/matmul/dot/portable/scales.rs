//! Block scales as floats, in each of their encodings.

use crate::matmul::dot::shape::{DotFormat, Encoding, LEAST_F32_SCALE};
use crate::simd::Integers;

/// The scales of a vector of rows.
///
/// # Safety
///
/// The CPU has `V`, and there is a scale at `from` for each of its lanes.
#[inline(always)]
pub(super) unsafe fn load<F: DotFormat, V: Integers>(from: *const u8) -> V {
    // SAFETY: passed on from the caller.
    unsafe {
        let zero = V::splat(0.0);
        match const { F::SHAPE.scale.encoding } {
            Encoding::F16 => V::load_f16(from.cast()),
            Encoding::F32 => {
                V::read(from).abs().if_less(zero.all(LEAST_F32_SCALE), zero, V::read(from))
            }
            Encoding::E8M0 => {
                // The byte 0 becomes -∞, which is too small as well.
                let scales = V::load_u8(from).shift_left(23).sub_i32(zero.all_i32(1 << 23));
                scales.if_less(zero.all(LEAST_F32_SCALE), zero, scales)
            }
            Encoding::Ue4m3 => from_ue4m3(V::load_u8(from)),
        }
    }
}

/// It works as `from_f16` does: the bits are taken for a normal number, which is then mended if they were not.
#[inline(always)]
fn from_ue4m3<V: Integers>(bytes: V) -> V {
    const LEAST_NORMAL: f32 = 1.0 / 128.0;
    let normal =
        bytes.and_bits(bytes.all_i32(0x7f)).shift_left(20).add_bits(bytes.all_i32((127 - 8) << 23));
    let scales = normal.add(normal).sub(bytes.all(LEAST_NORMAL)).min_f32(normal);
    bytes.xor(bytes.all_i32(0x7f)).to_f32().if_less(bytes.all(1.0), bytes.all(0.0), scales)
}
