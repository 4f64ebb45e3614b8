//! The loops over the state on AArch64. They are assembly, because the compiler puts each result next to
//! its use, and spends three instructions on zeroing a tiny cell where two do.

use core::arch::aarch64::{float32x4_t, vdupq_n_u32};
use core::arch::asm;
use core::mem::{MaybeUninit, offset_of, transmute};

use super::loops::{Channels, LARGE_ENOUGH, StateLoops, TILE_ROWS};
use crate::simd::aarch64::Neon;
use crate::simd::{CHUNK, Chunk, Simd};

/// A vector of the state costs 7 operations to decay and read, and 2 to write. Doing both in one pass
/// spares it a load and a store, which hold the vector unit of a Cortex-A53 or A55 for three cycles.
impl StateLoops for Neon {
    type Floats = <Self as Simd>::Wide;

    #[inline(always)]
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2] {
        pass::<0, 1>(rows, token, &[0.0; TILE_ROWS], token)
    }

    #[inline(always)]
    fn write(self, rows: &mut [Chunk], token: &[Channels], deltas: &[f32; TILE_ROWS]) {
        pass::<1, 0>(rows, token, deltas, token);
    }

    #[inline(always)]
    fn write_and_read(
        self,
        rows: &mut [Chunk],
        token: &[Channels],
        deltas: &[f32; TILE_ROWS],
        next: &[Channels],
    ) -> [[f32; TILE_ROWS]; 2] {
        pass::<1, 1>(rows, token, deltas, next)
    }
}

/// Runs `aarch64.s`. `WRITES` and `READS` are 0 or 1, and the result means nothing unless it reads.
#[inline(always)]
fn pass<const WRITES: u8, const READS: u8>(
    rows: &mut [Chunk],
    before: &[Channels],
    deltas: &[f32; TILE_ROWS],
    token: &[Channels],
) -> [[f32; TILE_ROWS]; 2] {
    assert!(!token.is_empty() && before.len() == token.len());
    let (rows, pitch) =
        (rows[..TILE_ROWS * token.len()].as_mut_ptr(), token.len() * size_of::<Chunk>());
    let mut sums = MaybeUninit::<[float32x4_t; 2 * TILE_ROWS]>::uninit();
    let (recalled, read): (float32x4_t, float32x4_t);
    // SAFETY: the target has NEON. The loops touch the rows that were just sliced, as many chunks of both
    // tokens, and `sums`, which they write before they read it. A register is four floats.
    unsafe {
        asm!(
            include_str!("aarch64.s"),
            writes = const WRITES,
            reads = const READS,
            decay = const offset_of!(Channels, decay),
            key = const offset_of!(Channels, key),
            query = const offset_of!(Channels, query),
            channels = const size_of::<Channels>(),
            rows = in(reg) rows,
            pitch = in(reg) pitch,
            first_before = in(reg) before.as_ptr(),
            first_token = in(reg) token.as_ptr(),
            ahead = inout(reg) rows.wrapping_byte_add(CHUNK * pitch) => _,
            sums = inout(reg) sums.as_mut_ptr() => _,
            row0 = out(reg) _, row1 = out(reg) _, row2 = out(reg) _, row3 = out(reg) _,
            before = out(reg) _, token = out(reg) _, left = out(reg) _,
            in("v14") transmute::<[f32; TILE_ROWS], float32x4_t>(*deltas),
            in("v15") vdupq_n_u32(LARGE_ENOUGH),
            out("v0") recalled, out("v1") read,
            out("v2") _, out("v3") _, out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            out("v8") _, out("v9") _, out("v10") _, out("v11") _, out("v12") _, out("v13") _,
            out("v16") _, out("v17") _, out("v18") _, out("v19") _, out("v20") _, out("v21") _,
            out("v22") _, out("v23") _, out("v24") _, out("v25") _, out("v26") _, out("v27") _,
            out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(nostack),
        );
        transmute([recalled, read])
    }
}
