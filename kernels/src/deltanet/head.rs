//! The fast path for one head. The rows of a state never meet, so a band of them goes through several
//! tokens while it is in L1.

use core::{ops::Range, slice};

use super::Grouping;
use super::inputs::Call;
use super::loops::{Channels, LARGE_ENOUGH, StateLoops, TILE_ROWS};
use crate::error::{Result, at_least};
use crate::ops::formulas::floored;
use crate::ops::functions;
use crate::simd::{CHUNK, Chunk, Vector, inlining};

/// The tokens that are prepared together. With keys of 128 they take 12 KB, and a band 8 KB.
const TOKENS: usize = 8;
/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// A larger decay could lift a subnormal, which ARMv7 flushes, above the state's floor.
const HIGHEST_LOG_DECAY: f32 = 40.0;

pub(super) fn scratch_bytes(key_size: usize) -> usize {
    ALIGNMENT + TOKENS * key_size / CHUNK * size_of::<Channels>()
}

pub(super) fn channels(key_size: usize, scratch: &mut [u8]) -> Result<&mut [Channels]> {
    at_least("scratch", scratch.len(), scratch_bytes(key_size))?;
    let padding = scratch.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let (start, len) = (scratch[padding..].as_mut_ptr().cast(), TOKENS * key_size / CHUNK);
    // SAFETY: they are aligned and lie inside the length just checked, and any bytes are floats.
    Ok(unsafe { slice::from_raw_parts_mut(start, len) })
}

pub(super) struct Head<'a> {
    call: &'a Call<'a>,
    index: usize,
    state: &'a mut [Chunk],
    output: *mut f32,
}

impl<'a> Head<'a> {
    /// # Safety
    ///
    /// `state` and `output` must be those of the whole call, and this head's parts of them its own for `'a`.
    pub unsafe fn new(call: &'a Call<'a>, index: usize, state: *mut f32, output: *mut f32) -> Self {
        let len = call.shape.value_size * call.shape.key_size / CHUNK;
        // SAFETY: passed on from the caller.
        let state =
            unsafe { slice::from_raw_parts_mut(state.cast::<Chunk>().add(index * len), len) };
        Self { call, index, state, output }
    }

    #[inline(always)]
    pub fn run<T: StateLoops>(&mut self, tier: T, channels: &mut [Channels]) {
        let Call { shape, inputs, tokens, strides, .. } = *self.call;
        let width = shape.key_size / CHUNK;
        for first in (0..tokens).step_by(TOKENS) {
            let tokens = first..tokens.min(first + TOKENS);
            self.prepare_decays(tokens.clone(), channels);
            let overlaps = self.prepare_keys(tier, tokens.clone(), channels);
            for band in 0..shape.value_size / CHUNK {
                let rows = &mut self.state[band * CHUNK * width..][..CHUNK * width];
                let column = self.index * shape.value_size + band * CHUNK;
                let of = |slot: usize| &channels[slot * width..][..width];
                let mut deltas = [0.0; CHUNK];
                for (slot, token) in tokens.clone().enumerate() {
                    let value = &inputs.values[token * strides[2] + column..].as_chunks().0[0];
                    let beta = inputs.betas[token * shape.heads + self.index];
                    // A token's key is added in the pass that reads for the next one.
                    let [recalled, read] = match slot {
                        0 => inlining!(by_tiles(rows, width, &deltas), |rows, _| tier
                            .decay_and_read(rows, of(0))),
                        _ => inlining!(by_tiles(rows, width, &deltas), |rows, deltas| {
                            tier.write_and_read(rows, of(slot - 1), deltas, of(slot))
                        }),
                    };
                    deltas = value.sub(recalled).mul([beta; CHUNK]);
                    for delta in &mut deltas {
                        *delta = if delta.to_bits() & LARGE_ENOUGH == 0 { 0.0 } else { *delta };
                    }
                    // The output is that of the rows with the key added, which they do not have yet.
                    let output = read.add(deltas.mul([overlaps[slot]; CHUNK]));
                    let start = token * shape.heads * shape.value_size + column;
                    // SAFETY: this is a chunk of the head's part of a token's output.
                    unsafe { self.output.add(start).cast::<Chunk>().write(output) };
                }
                for (tile, deltas) in deltas.as_chunks().0.iter().enumerate() {
                    let rows = &mut rows[tile * TILE_ROWS * width..][..TILE_ROWS * width];
                    tier.write(rows, of(tokens.len() - 1), deltas);
                }
            }
        }
    }

    #[inline(always)]
    fn prepare_decays(&self, tokens: Range<usize>, channels: &mut [Channels]) {
        let Call { shape, inputs, per_channel, .. } = *self.call;
        let width = shape.key_size / CHUNK;
        let usable = |log: f32| if log <= HIGHEST_LOG_DECAY { log } else { f32::NAN };
        for (slot, token) in tokens.enumerate() {
            let (index, mut decay) = (token * shape.heads + self.index, [0.0; CHUNK]);
            for (chunk, channels) in channels[slot * width..][..width].iter_mut().enumerate() {
                if per_channel || chunk == 0 {
                    decay = match per_channel {
                        true => inputs.log_decays.as_chunks::<CHUNK>().0[index * width + chunk]
                            .map(usable),
                        false => [usable(inputs.log_decays[index]); CHUNK],
                    };
                    functions::exp(shape.cpu, &mut decay);
                    decay = floored(decay);
                }
                channels.decay = decay;
            }
        }
    }

    /// Returns each token's dot product of key and query.
    #[inline(always)]
    fn prepare_keys<T: StateLoops>(
        &self,
        _: T,
        tokens: Range<usize>,
        channels: &mut [Channels],
    ) -> [f32; TOKENS] {
        let Call { shape, inputs, strides, .. } = *self.call;
        let scale = inputs.scale.unwrap_or(1.0 / libm::sqrtf(shape.key_size as f32));
        let start = shape.key_size
            * match inputs.grouping {
                Grouping::Tiled | Grouping::Unstated => self.index % shape.key_heads,
                Grouping::Adjacent => self.index / (shape.heads / shape.key_heads),
            };
        let (width, mut overlaps) = (shape.key_size / CHUNK, [0.0; TOKENS]);
        for (slot, token) in tokens.enumerate() {
            let queries: &[Chunk] = inputs.queries[token * strides[0] + start..].as_chunks().0;
            let keys: &[Chunk] = inputs.keys[token * strides[1] + start..].as_chunks().0;
            let mut sums = [0.0; CHUNK];
            for ((channels, query), key) in
                channels[slot * width..][..width].iter_mut().zip(queries).zip(keys)
            {
                // SAFETY: the token proves the CPU, and each of these is a chunk.
                unsafe {
                    let key = floored(T::Floats::load(key.as_ptr()));
                    let query = floored(T::Floats::load(query.as_ptr()).mul(key.all(scale)));
                    key.store(channels.key.as_mut_ptr());
                    query.store(channels.query.as_mut_ptr());
                    T::Floats::load(sums.as_ptr()).add(key.mul(query)).store(sums.as_mut_ptr());
                }
            }
            let [a, b, c, d] = core::array::from_fn(|lane| {
                (sums[lane] + sums[lane + 8]) + (sums[lane + 4] + sums[lane + 12])
            });
            overlaps[slot] = (a + b) + (c + d);
        }
        overlaps
    }
}

/// Runs a loop on each tile of a band of 16 rows, `width` chunks long, with that tile's deltas. It returns the
/// rows' dot products with the key and with the query.
#[inline(always)]
fn by_tiles(
    rows: &mut [Chunk],
    width: usize,
    deltas: &Chunk,
    run: impl Fn(&mut [Chunk], &[f32; TILE_ROWS]) -> [[f32; TILE_ROWS]; 2],
) -> [Chunk; 2] {
    let (len, mut recalled, mut read) = (TILE_ROWS * width, [0.0; CHUNK], [0.0; CHUNK]);
    for (tile, deltas) in deltas.as_chunks().0.iter().enumerate() {
        [recalled.as_chunks_mut().0[tile], read.as_chunks_mut().0[tile]] =
            run(&mut rows[tile * len..][..len], deltas);
    }
    [recalled, read]
}
