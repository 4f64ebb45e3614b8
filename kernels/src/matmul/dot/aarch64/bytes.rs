//! Tiles of [`Bytes`] on AArch64.

use super::{dotprod, i8mm, neon};
use crate::Cpu;
use crate::matmul::backend::Backend;
use crate::matmul::dot::bytes::{Bytes, expanding, write_all_scales};
use crate::matmul::dot::shape::RUN;
use crate::matmul::dot::tile::arrange::{arrange, sources};
use crate::matmul::dot::tile::{Octets, Order, Pairs, STRIPS, TileMap};
use crate::matmul::expanded_rows::{Unpack, Unpacked};
use crate::simd::{Integers, Quad, Vector};

const SIZES: (usize, usize) = (4, TileMap::<Bytes, Pairs>::BYTES);

pub(crate) const fn on_neon(unpack: Unpack) -> Backend {
    expanding(neon::backend::<Bytes>(), SIZES, unpack, write::<Pairs>)
}

pub(crate) const fn on_dotprod<const IN_ORDER: bool>(unpack: Unpack) -> Backend {
    expanding(dotprod::with_loops::<Bytes, IN_ORDER>(), SIZES, unpack, write::<dotprod::Quads>)
}

pub(crate) const fn on_i8mm(unpack: Unpack) -> Backend {
    expanding(i8mm::backend::<Bytes>(), SIZES, unpack, write::<Octets>)
}

/// Each run of the four rows is arranged into its four steps.
unsafe fn write<O: Order>(_: Cpu, rows: &Unpacked, vector: usize, block: &mut [u8]) {
    // The places are counted in vectors, of which a bundle has eight.
    let (first, to_odd_run, to_step) = match O::LONG {
        true => (8 * vector, 4, 1),
        false => (8 * (vector / 2) + vector % 2, 8 * STRIPS, 2),
    };
    // SAFETY: the driver vouches for a block of a tile, and each row has 16 runs.
    unsafe {
        write_all_scales::<O>(rows, vector, block);
        let vectors =
            block.as_mut_ptr().add(TileMap::<Bytes, O>::QUANTS_AT).cast::<Quad>().add(first);
        for group in 0..8 {
            let steps = [0, 1].map(|odd| {
                let run = [0, 1, 2, 3].map(|row| {
                    Quad::read(rows.levels[row][RUN * (2 * group + odd)..].as_ptr().cast())
                });
                arrange(const { &sources(&O::PLACES) }, run)
            });
            for (at, quants) in steps.as_flattened().iter().enumerate() {
                quants.store(
                    vectors
                        .add(16 * STRIPS * group + at / 4 * to_odd_run + at % 4 * to_step)
                        .cast(),
                );
            }
        }
    }
}
