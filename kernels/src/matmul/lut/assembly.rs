//! What the two ARM tiers, whose inner loops are assembly, have in common.

use super::Scheme;
use super::tables::{start, weights};

/// Calls an assembly macro on a template that multiplies a tile of `S` by `N` tokens, and can name the
/// constants below.
macro_rules! with_offsets {
    ($($assemble:ident)::+, ($($template:tt)*) $(, $($registers:tt)*)?) => {
        $($assemble)::+!(
            $($template)*,
            tokens = const N,
            sub_scaled = const S::SUB_SCALED as usize,
            code_bytes = const S::CODE_BYTES,
            summary_at = const S::SUMMARY_AT,
            summary_bytes = const size_of::<Summary>(),
            scale = const core::mem::offset_of!(Summary, scale),
            bias = const core::mem::offset_of!(Summary, bias),
            step = const core::mem::offset_of!(Summary, step),
            half_sums = const core::mem::offset_of!(Summary, half_sums),
            sub_biases = const core::mem::offset_of!(Summary, sub_biases),
            blocks = const core::mem::offset_of!(TileTask, blocks),
            prepared = const core::mem::offset_of!(TileTask, prepared),
            prepared_stride = const core::mem::offset_of!(TileTask, prepared_stride),
            output = const core::mem::offset_of!(TileTask, output),
            output_stride = const core::mem::offset_of!(TileTask, output_stride),
            resume = const core::mem::offset_of!(TileTask, resume),
            weights = const core::mem::offset_of!(TileTask, weights),
            $($($registers)*)?
        )
    };
}
pub(super) use with_offsets;

/// The constants that expand rounded activations to tables. They are the constant terms of eight tables,
/// what the first column's weight gains from an even nibble to the next, and each of four columns' weights
/// in the even nibbles.
pub(super) const fn expansion_constants<S: Scheme>() -> &'static [[i16; 8]; 6] {
    const {
        let (even, odd) = (start(0, 128), start(1, 128));
        &[
            [even, odd, even, odd, even, odd, even, odd],
            [weights::<S>(1, 0)[0] - weights::<S>(0, 0)[0]; 8],
            weights::<S>(0, 0),
            weights::<S>(0, 1),
            weights::<S>(0, 2),
            weights::<S>(0, 3),
        ]
    }
}

/// The constant terms of an even and an odd ternary table before they are centred, as one word.
pub(super) const UNCENTRED_STARTS: u32 =
    start(0, 128) as u16 as u32 | (start(1, 128) as u16 as u32) << 16;
