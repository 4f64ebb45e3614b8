//! Moving raw blocks into a tile and back: a row at a time, or all rows by vectors.

use core::{array, mem, ptr, slice};

use super::bytes::{Arranger, Bytes};
use super::{ARM, Piece, Places, SIDE_RUN, STRIPS, pieces};
use crate::matmul::dot::Scheme;
use crate::matmul::dot::shape::{Bits, Place, RUN, Shape, Units, ones};
use crate::simd::unroll;

/// The numbers of the largest side.
type Side = [u8; 32 * 16];

/// The pieces of each code vector, for each number of bits from 3.
static PIECES: [[[Piece; 3]; 8]; 6] = {
    let (mut all, mut at) = ([[pieces(8, 0); 8]; 6], 0);
    while at < 6 * 8 {
        all[at / 8][at % 8] = pieces(3 + at / 8, at % 8);
        at += 1;
    }
    all
};

/// A run of one row: each piece, with its pair of columns and its offset in the tile's block.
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
    /// The bytes in a raw block.
    pub bytes: usize,
    pub flips: [u8; 2],
    pub add_to_side: fn([&[u8]; 4], &mut [u8], usize),
}

/// Puts the scales and mins of four neighbouring rows in their strip's side, which is given from the
/// first row's place on. They lie within 16 bytes of a block, and a word can hold one of those bytes
/// for all four rows.
#[allow(clippy::useless_conversion, reason = "ARM's words are narrower")]
pub(super) fn add_to_side<S: Scheme>(blocks: [&[u8]; 4], side: &mut [u8], lanes: usize) {
    const LANE: usize = 8 * SIDE_RUN;
    const ONES: u64 = 1 | 1 << LANE | 1 << (2 * LANE) | 1 << (3 * LANE);
    if const { !S::SCALED } {
        return;
    }
    let (start, mut all) = (const { S::SHAPE.side_start() }, 0u64);
    let words = Bytes::columns(blocks.map(|block| Bytes::load(&block[start..])));
    let get = |bits: Bits| match bits.width {
        0 => 0,
        width => {
            u64::from(words[usize::from(bits.byte) - start]) >> bits.shift
                & (ONES * u64::from(ones(width)))
        }
    };
    unroll!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
        let Some(Place(low, high)) = (const { S::SHAPE.side_place(INDEX) }) else { return };
        let first = INDEX / SIDE_RUN * SIDE_RUN;
        all |= (get(low) | get(high) << low.width) << (8 * (INDEX - first));
        if INDEX + 1 == first + SIDE_RUN {
            side[2 * lanes * first..][..4 * SIDE_RUN].copy_from_slice(&mem::take(&mut all).to_le_bytes()[..4 * SIDE_RUN]);
        }
    });
}

impl Bytes {
    #[inline(always)]
    pub(super) fn unpack_quarters([a, b, c]: [Self; 3]) -> [Self; 4] {
        let top = |bytes: Self, by: u8| bytes.and(Self::splat(0xc0)).shift_right(by);
        let low = Self::splat(ones(6));
        [a.and(low), b.and(low), c.and(low), top(a, 6).or(top(b, 4)).or(top(c, 2))]
    }
}

impl Plan {
    fn rows(&self) -> usize {
        STRIPS * 2 * self.lanes
    }

    fn unit_bytes(&self) -> usize {
        if matches!(self.shape.units, Units::F32(_)) { 4 } else { 2 }
    }

    /// Visits each two bytes of a row's units, with their offsets in a raw block and in the tile's.
    #[inline(always)]
    fn for_units(&self, row: usize, mut visit: impl FnMut(usize, usize)) {
        match self.shape.units {
            Units::F16(at) => visit(at, 2 * row),
            Units::F16AndMin(at) => {
                (0..2).for_each(|half| visit(at + 2 * half, 2 * (half * self.rows() + row)))
            }
            Units::F32(at) => (0..2).for_each(|half| visit(at + 2 * half, 4 * row + 2 * half)),
        }
    }

    /// The offset of a strip's side in the tile's block. That after the last is the codes'.
    #[inline(always)]
    fn side_at(&self, strip: usize) -> usize {
        self.rows() * self.shape.units.span().1 + strip * 2 * self.lanes * self.shape.side_bytes()
    }

    /// The place of a row's `index`th number in its strip's side.
    #[inline(always)]
    fn side_place(&self, row: usize, index: usize) -> usize {
        let first = index / SIDE_RUN * SIDE_RUN;
        (first * 2 * self.lanes + row * SIDE_RUN + index - first) % size_of::<Side>()
    }

    #[inline(never)]
    fn read_side(&self, packed: &[u8], strip: usize, side: &mut Side) {
        let stored = &packed[self.side_at(strip)..self.side_at(strip + 1)];
        if self.shape.scales.bits() == 8 {
            return side[..stored.len()].copy_from_slice(stored);
        }
        let quarter = stored.len() / 3;
        for at in (0..quarter).step_by(16) {
            let parts = array::from_fn(|part| Bytes::load(&stored[part * quarter + at..]));
            for (part, numbers) in Bytes::unpack_quarters(parts).into_iter().enumerate() {
                side[part * quarter + at..][..16].copy_from_slice(&numbers.to_array());
            }
        }
    }

    #[inline(never)]
    fn write_side(&self, side: &Side, strip: usize, packed: &mut [u8]) {
        let stored = &mut packed[self.side_at(strip)..self.side_at(strip + 1)];
        if self.shape.scales.bits() == 8 {
            return stored.copy_from_slice(&side[..stored.len()]);
        }
        let quarter = stored.len() / 3;
        for at in (0..quarter).step_by(16) {
            let last = Bytes::load(&side[3 * quarter + at..]);
            for (part, by) in [(0, 6), (1, 4), (2, 2)] {
                let top = last.shift_left(by).and(Bytes::splat(0xc0));
                let bytes = Bytes::load(&side[part * quarter + at..]).or(top);
                stored[part * quarter + at..][..16].copy_from_slice(&bytes.to_array());
            }
        }
    }

    /// Only AArch64 has a long order, and the others are spared its code.
    #[inline(always)]
    fn long(&self) -> bool {
        cfg!(target_arch = "aarch64") && self.long
    }

    /// The offset in the tile's block of the bundle with a run of a strip's `v`th vector of rows.
    #[inline(always)]
    fn bundle_at(&self, strip: usize, v: usize, run: usize) -> usize {
        let index = match self.long() {
            true => (run & !1) * STRIPS + 2 * strip + v,
            false => run * STRIPS + strip,
        };
        self.side_at(STRIPS) + index * 4 * self.lanes * self.shape.codes.bits()
    }

    /// Each piece of each pair of a row's columns in its first two runs.
    #[inline(never)]
    fn pieces_of(&self, row: usize) -> [Pieces; 2] {
        let (strip, v, lane) = (row / (2 * self.lanes), row / self.lanes % 2, row % self.lanes);
        array::from_fn(|run| {
            let start = self.bundle_at(strip, v, run) + lane / 4 * 16;
            let (mut list, mut count) = ([(0, PIECES[0][0][0], 0); _], 0);
            for (pair, &(step, place)) in (0..).zip(&self.places[lane % 4]) {
                let step = usize::from(step);
                let code = if self.long() { 4 * run + step } else { 2 * step + v };
                let pieces = &PIECES[self.shape.codes.bits() - 3][code];
                for &piece in pieces.iter().take_while(|piece| piece.width != 0) {
                    let at = start + piece.vector * 4 * self.lanes + 2 * usize::from(place);
                    (list[count], count) = ((pair, piece, at as u16), count + 1);
                }
            }
            Pieces { list, count }
        })
    }

    /// The bytes from one run's bundles to those of the next but one.
    fn two_runs_bytes(&self) -> usize {
        self.rows() * 4 * self.shape.codes.bits()
    }

    #[inline(never)]
    pub(super) fn write_row(&self, blocks: &[u8], row: usize, tile: &mut [u8]) {
        let (runs, mut side) = (self.pieces_of(row), [0; _]);
        let flip = self.flips[row / self.lanes % 2];
        let (strip, in_strip) = (row / (2 * self.lanes), row % (2 * self.lanes));
        let packed = tile.chunks_exact_mut(self.rows() * self.bytes);
        for (block, packed) in blocks.chunks_exact(self.bytes).zip(packed) {
            self.for_units(row, |raw, at| put_pair(packed, at, pair_at(block, raw)));
            if self.shape.has_scales() {
                self.read_side(packed, strip, &mut side);
                for (index, place) in self.shape.side().enumerate() {
                    side[self.side_place(in_strip, index)] = place.get(block);
                }
                self.write_side(&side, strip, packed);
            }
            for (run, place) in self.shape.codes.places.iter().enumerate() {
                let codes = place.get_run(block).map(|code| code ^ flip);
                let packed = &mut packed[run / 2 * self.two_runs_bytes()..];
                for (pair, piece, at) in runs[run % 2].iter() {
                    let mask = (u16::from(ones(piece.width)) * 0x0101) << piece.shift;
                    let new = pair_at(&codes, 2 * pair) >> piece.position << piece.shift;
                    put_pair(packed, at, pair_at(packed, at) & !mask | new & mask);
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn read_row(&self, tile: &[u8], row: usize, blocks: &mut [u8]) {
        let (runs, mut side) = (self.pieces_of(row), [0; _]);
        let flip = self.flips[row / self.lanes % 2];
        let (strip, in_strip) = (row / (2 * self.lanes), row % (2 * self.lanes));
        blocks.fill(0);
        let packed = tile.chunks_exact(self.rows() * self.bytes);
        for (block, packed) in blocks.chunks_exact_mut(self.bytes).zip(packed) {
            self.for_units(row, |raw, at| put_pair(block, raw, pair_at(packed, at)));
            if self.shape.has_scales() {
                self.read_side(packed, strip, &mut side);
                for (index, place) in self.shape.side().enumerate() {
                    place.put(block, side[self.side_place(in_strip, index)]);
                }
            }
            for (run, place) in self.shape.codes.places.iter().enumerate() {
                let (packed, mut pairs) =
                    (&packed[run / 2 * self.two_runs_bytes()..], [0; RUN / 2]);
                for (pair, piece, at) in runs[run % 2].iter() {
                    let mask = u16::from(ones(piece.width)) * 0x0101;
                    pairs[pair % 8] |=
                        (pair_at(packed, at) >> piece.shift & mask) << piece.position;
                }
                place.put_run(
                    block,
                    array::from_fn(|at| pairs[at / 2].to_le_bytes()[at % 2] ^ flip),
                );
            }
        }
    }

    /// Takes four rows of each of a strip's two vectors at a time.
    #[inline(never)]
    pub(super) fn write_tile<const BITS: usize>(&self, raw: &[u8], tile: &mut [u8]) {
        // On ARM this lets the compiler fold the offsets.
        let lanes = if ARM { 4 } else { self.lanes };
        assert!(raw.len() == tile.len() && BITS == self.shape.codes.bits() && lanes == self.lanes);
        let (rows, row_bytes, mut side) = (self.rows(), raw.len() / self.rows(), [0; _]);
        let (arranger, flips) = (Arranger::new(self.places), self.flips.map(Bytes::splat));
        let mut starts = [raw.as_ptr(); 32];
        for (start, row) in starts.iter_mut().zip(raw.chunks_exact(row_bytes.max(1))) {
            *start = row.as_ptr();
        }
        for (index, packed) in tile.chunks_exact_mut(rows * self.bytes).enumerate() {
            let at = index * self.bytes;
            // SAFETY: each row has as many blocks as the tile. `kernel` checks that the units and every
            // run of a shape lie within a block, and the bundles fill the rest of the tile's.
            unsafe {
                self.for_units(0, |from, to| {
                    let (to, step) = (packed.as_mut_ptr().add(to), self.unit_bytes());
                    for (row, start) in starts[..STRIPS * 2 * lanes].iter().enumerate() {
                        ptr::copy_nonoverlapping(start.add(at + from), to.add(row * step), 2);
                    }
                });
                for strip in 0..STRIPS {
                    for lane in (0..lanes).step_by(4) {
                        let four = |v: usize| {
                            starts.as_chunks::<4>().0[((2 * strip + v) * lanes + lane) / 4 % 8]
                        };
                        let fours = [four(0), four(1)];
                        for v in (0..2).filter(|_| self.shape.has_scales()) {
                            let blocks = fours[v]
                                .map(|start| slice::from_raw_parts(start.add(at), self.bytes));
                            (self.add_to_side)(
                                blocks,
                                &mut side[self.side_place(v * lanes + lane, 0)..],
                                lanes,
                            );
                        }
                        let places = self.shape.codes.places;
                        for (run, &place) in places.iter().enumerate() {
                            let halves = match self.long() {
                                true => {
                                    [0, 1].map(|half| (&fours[run % 2], places[run & !1 | half]))
                                }
                                false => [(&fours[0], place), (&fours[1], place)],
                            };
                            let stored = self.bundle::<BITS>(halves, at, &arranger, flips);
                            let to = packed
                                .as_mut_ptr()
                                .add(self.bundle_at(strip, run % 2, run) + 4 * lane);
                            for (vector, bytes) in stored.into_iter().enumerate() {
                                to.add(4 * lanes * vector)
                                    .cast::<[u8; 16]>()
                                    .write(bytes.to_array());
                            }
                        }
                    }
                    if self.shape.has_scales() {
                        self.write_side(&side, strip, packed);
                    }
                }
            }
        }
    }

    /// The stored vectors of a bundle. Each half is a run of four rows, whose blocks are `at` that offset.
    #[inline(always)]
    unsafe fn bundle<const BITS: usize>(
        &self,
        halves: [(&[*const u8; 4], Place); 2],
        at: usize,
        arranger: &Arranger,
        flips: [Bytes; 2],
    ) -> [Bytes; BITS] {
        let mut steps = [[Bytes::splat(0); 4]; 2];
        unroll!(HALF in [0, 1] {
            let (four, place) = halves[HALF];
            // SAFETY: the caller vouches for the run.
            let mut rows = unsafe { Self::codes::<BITS>(four, at, place.0) };
            if BITS != 4 && BITS != 8 {
                // SAFETY: as above.
                let high = unsafe { Self::codes::<BITS>(four, at, place.1) };
                rows = array::from_fn(|row| rows[row].or(high[row].shift_left(place.0.width)));
            }
            steps[HALF] = arranger.arrange(rows);
            if ARM && BITS != 8 {
                steps[HALF] = steps[HALF].map(|codes| codes.xor(flips[HALF]));
            }
        });
        let mut stored = [Bytes::splat(0); BITS];
        unroll!(CODE in [0, 1, 2, 3, 4, 5, 6, 7] {
            let codes = if self.long() { steps[CODE / 4][CODE % 4] } else { steps[CODE % 2][CODE / 2] };
            unroll!(AT in [0, 1, 2] {
                if const { pieces(BITS, CODE)[AT].width != 0 } {
                    let (piece, mut bits) = (const { pieces(BITS, CODE)[AT] }, codes);
                    if usize::from(piece.width) != BITS {
                        bits = bits.shift_right(piece.position).and(Bytes::splat(ones(piece.width)));
                    }
                    stored[piece.vector] = stored[piece.vector].or(bits.shift_left(piece.shift));
                }
            });
        });
        stored
    }

    /// Those bits of each column of four blocks, one column to a byte.
    #[inline(always)]
    unsafe fn codes<const BITS: usize>(rows: &[*const u8; 4], at: usize, bits: Bits) -> [Bytes; 4] {
        let (at, mask) = (at + usize::from(bits.byte), Bytes::splat(ones(bits.width)));
        // SAFETY: the caller vouches for the run.
        let bytes = |row: usize, len| unsafe { slice::from_raw_parts(rows[row].add(at), len) };
        match BITS {
            5 if bits.stride == 1 => {
                array::from_fn(|row| Bytes::from_bits(pair_at(bytes(row, 2), 0)))
            }
            8 => array::from_fn(|row| Bytes::load(bytes(row, 16))),
            _ => {
                array::from_fn(|row| Bytes::load(bytes(row, 16)).shift_right(bits.shift).and(mask))
            }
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
