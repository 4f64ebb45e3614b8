//! Turning a run of four rows, one quant to a byte, into the vectors of its four steps.

use super::Places;
use crate::simd::arch::{on_aarch64, on_armv7, on_portable};
use crate::simd::{Integers, Quad};

/// For each byte of each step, which of the four rows' 64 it is.
pub(crate) type Sources = [[[u8; 2]; 8]; 4];

pub(crate) const fn sources(places: &Places) -> Sources {
    let (mut sources, mut pair) = ([[[0; 2]; 8]; 4], 0);
    while pair < 32 {
        let (step, place) = places.as_flattened()[pair as usize];
        (sources[step as usize][place as usize], pair) = ([2 * pair, 2 * pair + 1], pair + 1);
    }
    sources
}

on_portable! {
    /// These tiers all have the default order, which is a transpose.
    #[inline(always)]
    pub(crate) fn arrange(_: &Sources, rows: [Quad; 4]) -> [Quad; 4] {
        Quad::transpose(rows)
    }
}

on_aarch64! {
    /// A lookup in four registers serves every order.
    #[inline(always)]
    pub(crate) fn arrange(sources: &Sources, rows: [Quad; 4]) -> [Quad; 4] {
        use core::arch::aarch64::*;
        // SAFETY: the target has NEON, each step has 16 sources, and any bytes are a valid register.
        sources.each_ref().map(|step| unsafe {
            let table = core::mem::transmute::<[Quad; 4], uint8x16x4_t>(rows);
            vreinterpretq_f32_u8(vqtbl4q_u8(table, vreinterpretq_u8_f32(Quad::read(step.as_ptr().cast()))))
        })
    }
}

on_armv7! {
    /// The one tier has the order of `Pairs`, which is made in integer registers.
    #[inline(never)]
    pub(crate) fn arrange(_: &Sources, rows: [Quad; 4]) -> [Quad; 4] {
        let mut steps = [[0; 4]; 4];
        for (row, places) in rows.into_iter().zip(<super::Pairs as super::Order>::PLACES) {
            for (pair, (step, place)) in places.into_iter().enumerate() {
                let both = row.lane(pair / 2) >> (pair % 2 * 16) & 0xffff;
                steps[usize::from(step)][usize::from(place / 2)] |= both << (place % 2 * 16);
            }
        }
        steps.map(|step| step.map(f32::from_bits))
    }
}
