//! The loops over the state that each tier supplies.

use crate::simd::{Chunk, Isa, Vector};

/// The rows of the state that a loop takes at once.
pub(super) const TILE_ROWS: usize = 4;
/// A float is at least 2⁻⁶³ if it has either of these bits. A smaller one in the state counts as zero,
/// so that no product with a key, and no sum of those, is subnormal.
pub(super) const LARGE_ENOUGH: u32 = 0x6000_0000;

/// What one token has for a chunk of columns.
#[repr(C)]
pub(super) struct Channels {
    pub decay: Chunk,
    pub key: Chunk,
    pub query: Chunk,
}

/// `rows` is [`TILE_ROWS`] rows, each of a chunk for every element of `token`.
pub(super) trait StateLoops: Isa {
    /// A chunk, in registers where Rust can name them.
    type Floats: Vector;

    /// Decays the rows, and returns their dot products with the key and with the query.
    fn decay_and_read(self, rows: &mut [Chunk], token: &[Channels]) -> [[f32; TILE_ROWS]; 2];
    /// Adds the key to each row, times the row's delta.
    fn write(self, rows: &mut [Chunk], token: &[Channels], deltas: &[f32; TILE_ROWS]);

    /// [`StateLoops::write`] for one token, then [`StateLoops::decay_and_read`] for the `next`. A tier can
    /// do both in one pass, which loads and stores the rows half as often.
    #[inline(always)]
    fn write_and_read(
        self,
        rows: &mut [Chunk],
        token: &[Channels],
        deltas: &[f32; TILE_ROWS],
        next: &[Channels],
    ) -> [[f32; TILE_ROWS]; 2] {
        self.write(rows, token, deltas);
        self.decay_and_read(rows, next)
    }
}
