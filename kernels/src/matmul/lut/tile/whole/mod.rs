//! Packing a whole tile, which is a transpose of its rows' bytes.

crate::simd::arch::on_armv7! { mod armv7; use armv7::write_block; }
crate::simd::arch::with_intrinsics! { mod quads; use quads::write_block; }

use super::{RowOrder, Scheme, ordered_place};
use crate::Cpu;

/// Sixteen bytes of codes or sub-scales.
struct Run {
    /// Where they are in a raw block.
    raw: usize,
    /// Where the first belongs in a linear block.
    first: usize,
    in_planes: bool,
}

impl Run {
    #[inline(always)]
    fn of<S: Scheme>(run: usize) -> Self {
        if 16 * run >= S::CODE_BYTES {
            return Self { raw: 0, first: S::CODE_BYTES, in_planes: false };
        }
        let first = if S::IN_PLANES { ordered_place(4 * run, 0) } else { 16 * run };
        Self { raw: S::RAW_CODES_AT + 16 * run, first, in_planes: S::IN_PLANES }
    }
}

/// # Safety
///
/// The CPU must run the tier of `O`, which has a multiple of 16 rows.
pub(super) unsafe fn write<S: Scheme, O: RowOrder>(_: Cpu, raw: &[u8], tile: &mut [u8]) {
    assert_eq!(raw.len(), tile.len());
    let row_bytes = raw.len() / O::ROWS;
    for (index, packed) in tile.chunks_exact_mut(O::ROWS * S::BLOCK_BYTES).enumerate() {
        let (block, packed) = (raw[index * S::BLOCK_BYTES..].as_ptr(), packed.as_mut_ptr());
        // SAFETY: the caller vouches for the CPU. The slices are of one length, so each row has a block
        // for each of the tile's.
        unsafe {
            write_block::<S, O>(block, row_bytes, packed);
            for row in 0..O::ROWS {
                let scales = block.add(row * row_bytes + S::RAW_SCALES_AT).cast::<[u8; 2]>();
                for scale in 0..(S::BLOCK_BYTES - S::SCALES_AT) / 2 {
                    let place = packed.add((S::SCALES_AT + 2 * scale) * O::ROWS + 2 * row);
                    place.cast::<[u8; 2]>().write(scales.add(scale).read());
                }
            }
        }
    }
}
