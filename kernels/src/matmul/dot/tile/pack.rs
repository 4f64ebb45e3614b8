//! Moving raw blocks into a tile and back: a row at a time, or all rows by vectors.

use core::{array, mem, ops::Range, ptr, slice};

use super::arrange::{Sources, arrange, sources};
use super::{Piece, Places, STRIPS, SUB_SCALES_TOGETHER, pieces, split_quarters};
use crate::Cpu;
use crate::matmul::dot::shape::{Bits, DotFormat, Place, RUN, Shape, ones};
use crate::simd::arch::{IS_AARCH64, IS_ARM};
use crate::simd::{Integers, Quad, Vector, enter_quads, inlining, unroll};

/// A strip's sub-block scales and mins in their packed order, but with a byte for each.
type SubScales = [u8; 32 * 16];

/// The pieces of each of a bundle's vectors of quants, for each number of bits from 3.
static PIECES: [[[Piece; 3]; 8]; 6] = {
    let (mut all, mut at) = ([[pieces(8, 0); 8]; 6], 0);
    while at < 6 * 8 {
        all[at / 8][at % 8] = pieces(3 + at / 8, at % 8);
        at += 1;
    }
    all
};

/// Where a run of one row lies: each piece, with its pair of columns and its offset in the tile's block.
struct Pieces {
    list: [(u8, Piece, u16); 24],
    count: usize,
}

impl Pieces {
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = (usize, Piece, usize)> {
        self.list[..self.count].iter().map(|&(pair, piece, at)| (pair.into(), piece, at.into()))
    }
}

/// A format on a tier, as data, so that all of them share this code.
pub(super) struct Plan {
    pub shape: &'static Shape,
    pub places: &'static Places,
    /// The rows in a vector.
    pub lanes: usize,
    pub long: bool,
    pub block_bytes: usize,
    /// See `TileMap::flip`.
    pub flips: [u8; 2],
    pub copy_sub_scales: fn([&[u8]; 4], &mut [u8], usize),
    pub write_tile: unsafe fn(&Self, Cpu, &[u8], &mut [u8]),
}

/// The first 16 bytes. Every CPU that this module is built for has the operations that need no lookup.
#[inline(always)]
fn load(from: &[u8]) -> Quad {
    // SAFETY: the slice has 16 bytes.
    unsafe { Quad::read(from[..16].as_ptr()) }
}

#[inline(always)]
fn store(quad: Quad, to: &mut [u8]) {
    // SAFETY: the slice has 16 bytes.
    unsafe { quad.store(to[..16].as_mut_ptr().cast()) }
}

/// For each of 16 bytes, a word that has it from all four rows, [`SUB_SCALES_TOGETHER`] bytes apart.
#[inline(always)]
fn columns([a, b, c, d]: [Quad; 4]) -> [u64; 16] {
    let ([ab, ab_high], [cd, cd_high]) = (a.zip::<1>(b), c.zip::<1>(d));
    let fours = [ab.zip::<2>(cd), ab_high.zip::<2>(cd_high)];
    if const { SUB_SCALES_TOGETHER == 1 } {
        return array::from_fn(|byte| fours.as_flattened()[byte / 4].lane(byte % 4).into());
    }
    let spaced = fours.map(|two| two.map(|four| four.zip::<1>(four.all_u8(0))));
    // SAFETY: both types are 128 plain bytes.
    unsafe { mem::transmute::<[[[Quad; 2]; 2]; 2], [u64; 16]>(spaced) }
}

/// Copies the sub-block scales and mins of four neighbouring rows to their strip's [`SubScales`], which
/// is given from the first row's place on. They lie within 16 bytes of a block, so each shift and mask of
/// one of [`columns`] serves all four rows.
#[inline]
pub(crate) fn copy_sub_scales<F: DotFormat>(blocks: [&[u8]; 4], to: &mut [u8], lanes: usize) {
    const TOGETHER: usize = SUB_SCALES_TOGETHER;
    const EACH_ROW: u64 = 1 | 1 << (8 * TOGETHER) | 1 << (16 * TOGETHER) | 1 << (24 * TOGETHER);
    if const { F::SUB_SCALED } {
        let (start, mut word) = (const { F::SHAPE.sub_scales_start() }, 0u64);
        let columns = columns(blocks.map(|block| load(&block[start..])));
        let get = |bits: Bits| match bits.width {
            0 => 0,
            width => {
                columns[usize::from(bits.byte) - start] >> bits.shift
                    & (EACH_ROW * u64::from(ones(width)))
            }
        };
        unroll!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            let Some(Place(low, high)) = (const { F::SHAPE.sub_scale_place(INDEX) }) else { return };
            let first = INDEX / TOGETHER * TOGETHER;
            word |= (get(low) | get(high) << low.width) << (8 * (INDEX - first));
            if INDEX + 1 == first + TOGETHER {
                to[2 * lanes * first..][..4 * TOGETHER].copy_from_slice(&mem::take(&mut word).to_le_bytes()[..4 * TOGETHER]);
            }
        });
    }
}

impl Plan {
    fn rows(&self) -> usize {
        STRIPS * 2 * self.lanes
    }

    /// Visits each of a row's floats, with its bytes in a raw block and its offset in the tile's.
    #[inline(always)]
    fn for_block_scale(&self, row: usize, mut visit: impl FnMut(Range<usize>, usize)) {
        let scale = self.shape.scale;
        for part in 0..self.shape.parts() {
            for which in 0..scale.count() {
                let within = (which * self.rows() + row) * scale.encoding.bytes();
                visit(scale.range(2 * part + which), part * self.two_runs_bytes() + within);
            }
        }
    }

    /// The offset of a strip's sub-block scales in the tile's block. The quants start where those of one
    /// more strip would.
    #[inline(always)]
    fn sub_scales_at(&self, strip: usize) -> usize {
        self.rows() * self.shape.scale.bytes()
            + strip * 2 * self.lanes * self.shape.sub_scale_bytes()
    }

    /// Where in [`SubScales`] a row of the strip has its `index`th scale or min.
    #[inline(always)]
    fn sub_scale_index(&self, row: usize, index: usize) -> usize {
        let first = index / SUB_SCALES_TOGETHER * SUB_SCALES_TOGETHER;
        // The remainder only spares a check of bounds.
        (first * 2 * self.lanes + row * SUB_SCALES_TOGETHER + index - first)
            % size_of::<SubScales>()
    }

    /// Where each sub-block scale and min of a row lies: in a raw block, and in [`SubScales`].
    #[inline(always)]
    fn sub_scale_places(&self, row: usize) -> impl Iterator<Item = (&Place, usize)> {
        let (row, places) = (row % (2 * self.lanes), self.shape.sub_scales.places.iter());
        places
            .chain(self.shape.sub_mins.places)
            .zip((0..).map(move |index| self.sub_scale_index(row, index)))
    }

    #[inline(never)]
    fn read_sub_scales(&self, packed: &[u8], strip: usize, numbers: &mut SubScales) {
        let stored = &packed[self.sub_scales_at(strip)..self.sub_scales_at(strip + 1)];
        if self.shape.sub_scales.bits() == 8 {
            return numbers[..stored.len()].copy_from_slice(stored);
        }
        let quarter = stored.len() / 3;
        for at in (0..quarter).step_by(16) {
            let parts = split_quarters(array::from_fn(|part| load(&stored[part * quarter + at..])));
            (0..4).for_each(|part| store(parts[part], &mut numbers[part * quarter + at..]));
        }
    }

    #[inline(never)]
    fn write_sub_scales(&self, numbers: &SubScales, strip: usize, packed: &mut [u8]) {
        let stored = &mut packed[self.sub_scales_at(strip)..self.sub_scales_at(strip + 1)];
        if self.shape.sub_scales.bits() == 8 {
            return stored.copy_from_slice(&numbers[..stored.len()]);
        }
        let quarter = stored.len() / 3;
        for at in (0..quarter).step_by(16) {
            let last = load(&numbers[3 * quarter + at..]);
            for (part, by) in [(0, 6), (1, 4), (2, 2)] {
                let (at, top) =
                    (part * quarter + at, last.shift_left(by).and_bits(last.all_u8(0xc0)));
                store(load(&numbers[at..]).or_bits(top), &mut stored[at..]);
            }
        }
    }

    /// Only AArch64 has a long order, and the others are spared its code.
    #[inline(always)]
    fn long(&self) -> bool {
        IS_AARCH64 && self.long
    }

    /// The offset in the tile's block of the bundle with a run of a strip's `v`th vector of rows.
    #[inline(always)]
    fn bundle_at(&self, strip: usize, v: usize, run: usize) -> usize {
        let index = if self.long() { 2 * strip + v } else { run % 2 * STRIPS + strip };
        self.sub_scales_at(STRIPS)
            + run / 2 * self.two_runs_bytes()
            + index * 4 * self.lanes * self.shape.quants.bits()
    }

    /// Where a row's first two runs lie. Each further two are [`Plan::two_runs_bytes`] on.
    #[inline(never)]
    fn pieces_of(&self, row: usize) -> [Pieces; 2] {
        let (strip, v, lane) = (row / (2 * self.lanes), row / self.lanes % 2, row % self.lanes);
        array::from_fn(|run| {
            let start = self.bundle_at(strip, v, run) + lane / 4 * 16;
            let (mut list, mut count) = ([(0, PIECES[0][0][0], 0); _], 0);
            for (pair, &(step, place)) in (0..).zip(&self.places[lane % 4]) {
                let step = usize::from(step);
                let index = if self.long() { 4 * run + step } else { 2 * step + v };
                let pieces = &PIECES[self.shape.quants.bits() - 3][index];
                for &piece in pieces.iter().take_while(|piece| piece.width != 0) {
                    let at = start + piece.vector * 4 * self.lanes + 2 * usize::from(place);
                    (list[count], count) = ((pair, piece, at as u16), count + 1);
                }
            }
            Pieces { list, count }
        })
    }

    /// The bytes from a run to the second one after it. In a block of two parts, scales lie in between.
    #[inline(always)]
    fn two_runs_bytes(&self) -> usize {
        let between = if self.shape.parts() > 1 { self.shape.scale.bytes() } else { 0 };
        self.rows() * (4 * self.shape.quants.bits() + between)
    }

    #[inline(never)]
    pub(super) fn write_row(&self, blocks: &[u8], row: usize, tile: &mut [u8]) {
        let (runs, mut sub_scales) = (self.pieces_of(row), [0; _]);
        let (strip, flip) = (row / (2 * self.lanes), self.flips[row / self.lanes % 2]);
        let packed = tile.chunks_exact_mut(self.rows() * self.block_bytes);
        for (block, packed) in blocks.chunks_exact(self.block_bytes).zip(packed) {
            self.for_block_scale(row, |raw, at| {
                packed[at..][..raw.len()].copy_from_slice(&block[raw])
            });
            if self.shape.has_sub_scales() {
                self.read_sub_scales(packed, strip, &mut sub_scales);
                self.sub_scale_places(row)
                    .for_each(|(place, at)| sub_scales[at] = place.get(block));
                self.write_sub_scales(&sub_scales, strip, packed);
            }
            for (run, place) in self.shape.quants.places.iter().enumerate() {
                let quants = place.get_run(block).map(|quant| quant ^ flip);
                let packed = &mut packed[run / 2 * self.two_runs_bytes()..];
                for (pair, piece, at) in runs[run % 2].iter() {
                    let mask = (u16::from(ones(piece.width)) * 0x0101) << piece.shift;
                    let new = pair_at(&quants, 2 * pair) >> piece.position << piece.shift;
                    put_pair(packed, at, pair_at(packed, at) & !mask | new & mask);
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn read_row(&self, tile: &[u8], row: usize, blocks: &mut [u8]) {
        let (runs, mut sub_scales) = (self.pieces_of(row), [0; _]);
        let (strip, flip) = (row / (2 * self.lanes), self.flips[row / self.lanes % 2]);
        blocks.fill(0);
        let packed = tile.chunks_exact(self.rows() * self.block_bytes);
        for (block, packed) in blocks.chunks_exact_mut(self.block_bytes).zip(packed) {
            self.for_block_scale(row, |raw, at| {
                block[raw.clone()].copy_from_slice(&packed[at..][..raw.len()])
            });
            if self.shape.has_sub_scales() {
                self.read_sub_scales(packed, strip, &mut sub_scales);
                self.sub_scale_places(row).for_each(|(place, at)| place.put(block, sub_scales[at]));
            }
            for (run, place) in self.shape.quants.places.iter().enumerate() {
                let (packed, mut pairs) =
                    (&packed[run / 2 * self.two_runs_bytes()..], [0; RUN / 2]);
                for (pair, piece, at) in runs[run % 2].iter() {
                    let mask = u16::from(ones(piece.width)) * 0x0101;
                    pairs[pair % 8] |=
                        (pair_at(packed, at) >> piece.shift & mask) << piece.position;
                }
                let quants = array::from_fn(|at| pairs[at / 2].to_le_bytes()[at % 2] ^ flip);
                place.put_run(block, quants);
            }
        }
    }

    /// Packs all of a tile's rows, by quads: four rows of each of a strip's two vectors at a time.
    ///
    /// # Safety
    ///
    /// `cpu` has a vector tier.
    pub unsafe fn write_tile<const BITS: usize>(&self, cpu: Cpu, raw: &[u8], tile: &mut [u8]) {
        // SAFETY: passed on from the caller.
        unsafe { inlining!(enter_quads(cpu), || self.write_blocks::<BITS>(raw, tile)) }
    }

    #[inline(always)]
    fn write_blocks<const BITS: usize>(&self, raw: &[u8], tile: &mut [u8]) {
        // On ARM this lets the compiler fold the offsets.
        let lanes = if IS_ARM { 4 } else { self.lanes };
        assert!(raw.len() == tile.len() && BITS == self.shape.quants.bits() && lanes == self.lanes);
        let (sources, places) = (sources(self.places), self.shape.quants.places);
        let (mut starts, mut sub_scales) = ([raw.as_ptr(); 32], [0; _]);
        for (start, row) in
            starts.iter_mut().zip(raw.chunks_exact((raw.len() / self.rows()).max(1)))
        {
            *start = row.as_ptr();
        }
        for (index, packed) in tile.chunks_exact_mut(self.rows() * self.block_bytes).enumerate() {
            let at = index * self.block_bytes;
            // SAFETY: each row has as many blocks as the tile. `Shape::runs_fit` has checked that the block
            // scale and every run lie within a block, and the bundles fill the rest of the tile's.
            unsafe {
                self.for_block_scale(0, |from, to| {
                    let (rows, to) = (&starts[..STRIPS * 2 * lanes], packed.as_mut_ptr().add(to));
                    match from.len() {
                        1 => copy_from_each::<1>(rows, at + from.start, to),
                        2 => copy_from_each::<2>(rows, at + from.start, to),
                        _ => copy_from_each::<4>(rows, at + from.start, to),
                    }
                });
                for strip in 0..STRIPS {
                    for lane in (0..lanes).step_by(4) {
                        let four =
                            |v| starts.as_chunks::<4>().0[((2 * strip + v) * lanes + lane) / 4 % 8];
                        let fours = [four(0), four(1)];
                        for v in (0..2).filter(|_| self.shape.has_sub_scales()) {
                            let blocks = fours[v]
                                .map(|row| slice::from_raw_parts(row.add(at), self.block_bytes));
                            let first = self.sub_scale_index(v * lanes + lane, 0);
                            (self.copy_sub_scales)(blocks, &mut sub_scales[first..], lanes);
                        }
                        for (run, &place) in places.iter().enumerate() {
                            let halves = match self.long() {
                                true => {
                                    [0, 1].map(|half| (&fours[run % 2], places[run & !1 | half]))
                                }
                                false => [(&fours[0], place), (&fours[1], place)],
                            };
                            let first = self.bundle_at(strip, run % 2, run) + 4 * lane;
                            let quads = self.bundle::<BITS>(halves, at, &sources);
                            for (vector, quad) in quads.iter().enumerate() {
                                quad.store(
                                    packed.as_mut_ptr().add(first + 4 * lanes * vector).cast(),
                                );
                            }
                        }
                    }
                    if self.shape.has_sub_scales() {
                        self.write_sub_scales(&sub_scales, strip, packed);
                    }
                }
            }
        }
    }

    /// A quad of each stored vector of a bundle. Each half is a run of four rows, whose blocks are `at`
    /// that offset.
    #[inline(always)]
    unsafe fn bundle<const BITS: usize>(
        &self,
        halves: [(&[*const u8; 4], Place); 2],
        at: usize,
        sources: &Sources,
    ) -> [Quad; BITS] {
        let zero = load(&[0; 16]);
        let mut steps = [[zero; 4]; 2];
        unroll!(HALF in [0, 1] {
            let (four, Place(low, high)) = halves[HALF];
            let mut rows = [zero; 4];
            for (quants, row) in rows.iter_mut().zip(four) {
                // SAFETY: the caller vouches for the run.
                *quants = unsafe { bits_of_run::<BITS>(row.add(at), low) };
                if const { BITS != 4 && BITS != 8 } {
                    // SAFETY: as above.
                    *quants = quants.or_bits(unsafe { bits_of_run::<BITS>(row.add(at), high) }.shift_left(low.width.into()));
                }
            }
            steps[HALF] = arrange(sources, rows);
            if const { IS_ARM && BITS != 8 } {
                steps[HALF] = steps[HALF].map(|quants| quants.xor(zero.all_u8(self.flips[HALF])));
            }
        });
        let mut stored = [zero; BITS];
        unroll!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] {
            let quants = if self.long() { steps[INDEX / 4][INDEX % 4] } else { steps[INDEX % 2][INDEX / 2] };
            unroll!(AT in [0, 1, 2] {
                if const { pieces(BITS, INDEX)[AT].width != 0 } {
                    let (piece, mut bits) = (const { pieces(BITS, INDEX)[AT] }, quants);
                    if usize::from(piece.width) != BITS {
                        bits = bits.shift_right(piece.position.into()).and_bits(zero.all_u8(ones(piece.width)));
                    }
                    stored[piece.vector] = stored[piece.vector].or_bits(bits.shift_left(piece.shift.into()));
                }
            });
        });
        stored
    }
}

/// Copies the `BYTES` at that offset of each row to neighbouring places. All of those have to be valid.
#[inline(always)]
unsafe fn copy_from_each<const BYTES: usize>(rows: &[*const u8], offset: usize, to: *mut u8) {
    for (row, start) in rows.iter().enumerate() {
        // SAFETY: passed on from the caller.
        unsafe { ptr::copy_nonoverlapping(start.add(offset), to.add(row * BYTES), BYTES) };
    }
}

/// Those bits of each column of a run, one column to a byte. The block has to have them.
#[inline(always)]
unsafe fn bits_of_run<const BITS: usize>(block: *const u8, bits: Bits) -> Quad {
    // SAFETY: passed on from the caller.
    unsafe {
        let (from, zero) = (block.add(bits.byte.into()), Quad::splat(0.0));
        match BITS {
            5 if bits.stride == 1 => {
                zero.spread_bits(from.cast::<u16>().read_unaligned().into(), 1)
            }
            4 if bits.stride == 4 => {
                let both = from.cast::<u64>().read_unaligned();
                Quad::read([both, both >> 4].as_ptr().cast()).and_bits(zero.all_u8(ones(4)))
            }
            8 => Quad::read(from),
            _ => Quad::read(from)
                .shift_right(bits.shift.into())
                .and_bits(zero.all_u8(ones(bits.width))),
        }
    }
}

#[inline(always)]
fn pair_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes[at..at + 2].as_chunks().0[0])
}

#[inline(always)]
fn put_pair(bytes: &mut [u8], at: usize, pair: u16) {
    bytes[at..at + 2].copy_from_slice(&pair.to_le_bytes());
}
