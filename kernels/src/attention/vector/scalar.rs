//! Tiles for the scalar tier, small enough for 16 registers of four lanes or 32 of one.

use super::{Dot, Tiling};
use crate::simd::Scalar;

impl Tiling for Scalar {
    type Dot = [f32; 4];
    const SCORE_ROWS: usize = 2;
    const BLEND_ROWS: usize = 2;
    const BLEND_CHUNKS: usize = 2;
}

impl Dot for [f32; 4] {
    #[inline(always)]
    fn fold(sums: [Self; 4]) -> Self {
        sums.map(|[a, b, c, d]| (a + b) + (c + d))
    }

    #[inline(always)]
    unsafe fn store_scores(self, to: *mut f32) {
        // SAFETY: the caller vouches for four scores.
        unsafe { to.cast::<Self>().write(self) }
    }
}
