//! How a dot format describes its raw block: where each number's bits lie, and what they mean.

use core::ops::Range;

use half::f16;

/// The columns whose quants share a [`Place`]: they lie in the same bits of neighbouring bytes.
pub(crate) const RUN: usize = 16;

/// An f32 or E8M0 block scale of a smaller magnitude, 2^-49, counts as zero. That keeps every sum above the
/// subnormals, which ARMv7 flushes to zero.
pub(crate) const LEAST_F32_SCALE: f32 = f32::from_bits((127 - 49) << 23);
/// The same as an [`Encoding::E8M0`].
#[allow(dead_code, reason = "the portable tiers compare floats")]
pub(crate) const LEAST_E8M0_SCALE: u8 = 128 - 49;

/// A format of this family. Only `SHAPE` is stated; the loops branch on the rest while they compile.
#[allow(dead_code, reason = "some serve only the vector tiers")]
pub(crate) trait DotFormat: 'static {
    const SHAPE: Shape;

    const BLOCK_BYTES: usize = Self::SHAPE.block_bytes();
    /// The bits of a quant.
    const BITS: usize = Self::SHAPE.quants.bits();
    const SUB_LEN: usize = Self::SHAPE.sub_len();
    const SUB_SCALED: bool = Self::SHAPE.has_sub_scales();
    const HAS_MIN: bool = Self::SHAPE.scale.has_min;
    const F32_SCALE: bool = matches!(Self::SHAPE.scale.encoding, Encoding::F32);
    const E8M0_SCALE: bool = matches!(Self::SHAPE.scale.encoding, Encoding::E8M0);
    /// Whether each run has a float scale of its own, and so gives a term of its own.
    const RUN_SCALED: bool = matches!(Self::SHAPE.scale.encoding, Encoding::Ue4m3);
    const BYTE_SCALE: bool = Self::E8M0_SCALE || Self::RUN_SCALED;
    /// Whether the scales have the range of an f32, so that the activations need a higher floor.
    const WIDE_SCALE: bool = Self::F32_SCALE || Self::E8M0_SCALE;
    /// The columns of one of a block's [parts](Shape::parts), which the vector loops take for a block.
    const PART_LEN: usize = Self::SHAPE.block_len / Self::SHAPE.parts();
    const HAS_TABLE: bool = matches!(Self::SHAPE.quants.coding, Coding::Table(_));
    const TABLE: [i8; 16] = match Self::SHAPE.quants.coding {
        Coding::Table(table) => table.values,
        _ => [0; 16],
    };
    /// Whether what is multiplied of a quant is a signed byte: the quant itself, or its value in a table.
    const FULL_BYTE: bool = Self::BITS == 8 || Self::HAS_TABLE;
    /// The largest magnitude of a quant's value.
    const LARGEST: usize = Self::SHAPE.quants.largest();
    /// On ARM without a dot product, the steps whose products add up in 16 bits. Each step adds two.
    const WORD_STEPS: usize = {
        let fitting = 1 << (i16::MAX as usize / (2 * 127 * Self::LARGEST)).ilog2();
        if Self::FULL_BYTE && fitting < Self::SUB_LEN / 4 { fitting } else { Self::SUB_LEN / 4 }
    };
    /// Whether there are loops over raw blocks, which have to be an f16 and 32 bytes.
    const RUNS_RAW: bool = Self::BITS == 8 && !Self::F32_SCALE;
}

/// The numbers of a raw block. One without sub-blocks counts their scale and their min as 1.
pub(crate) struct Shape {
    /// 32, or 256 if there are sub-blocks, or 64 in two [parts](Shape::parts).
    pub block_len: usize,
    pub scale: BlockScale,
    /// One place for each [`RUN`] of columns: of 3 to 6 bits, or signed bytes.
    pub quants: Field,
    /// One place for each sub-block of 16 or 32 columns: of 6 bits, or signed bytes.
    pub sub_scales: Field,
    /// As many as the sub-block scales and of their kind, or none.
    pub sub_mins: Field,
}

/// A block's floats: its scale, and after that any block min. Or else a scale for each run.
#[derive(Clone, Copy)]
pub(crate) struct BlockScale {
    /// The offset in a block.
    pub at: usize,
    pub encoding: Encoding,
    /// Without sub-blocks, ggml adds the min and does not subtract it.
    pub has_min: bool,
}

/// How a float is stored, in little-endian order.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    F16,
    /// See [`LEAST_F32_SCALE`].
    F32,
    /// A byte `e` that means 2^(e − 128), or zero below [`LEAST_F32_SCALE`].
    E8M0,
    /// A byte for each run, which means half of the FP8 number E4M3 without its sign. 0x7f means zero.
    Ue4m3,
}

/// A block's integers of one kind.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub coding: Coding,
    pub places: &'static [Place],
}

/// What an integer's bits stand for.
#[derive(Clone, Copy)]
pub(crate) enum Coding {
    Unsigned,
    /// Unsigned, less a zero point of half their range.
    Centred,
    /// A byte in two's complement.
    Signed,
    /// A nibble that chooses a value.
    Table(&'static Table),
}

/// The values of [`Coding::Table`].
pub(crate) struct Table {
    pub values: [i8; 16],
    /// For the search, which needs ascending values: the one nearest to `index / 2 - 128`, or to anything
    /// less than a half more.
    pub nearest: [i8; 512],
}

/// An integer's low bits, and any high bits that lie elsewhere.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub Bits, pub Bits);

/// Some bits within a byte.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    pub byte: u8,
    pub shift: u8,
    pub width: u8,
    /// The bits of the block that each column takes up: 8, or 4 for [`Bits::nibbles`], or 1 for a string.
    pub stride: u8,
}

/// `field!(CODING, COUNT, |index| low)` or `field!(CODING, COUNT, |index| low, high)`.
macro_rules! field {
    ($coding:expr, $count:expr, |$index:ident| $low:expr $(, $high:expr)?) => {{
        use $crate::matmul::dot::shape::{Coding::*, Field, Place};
        const PLACES: [Place; $count] = {
            let (mut places, mut $index) = ([Place(Bits::NONE, Bits::NONE); $count], 0);
            while $index < $count {
                places[$index].0 = $low;
                $(places[$index].1 = $high;)?
                $index += 1;
            }
            places
        };
        Field { coding: $coding, places: &PLACES }
    }};
}
pub(crate) use field;

impl Table {
    pub const fn new(values: [i8; 16]) -> Self {
        let (mut nearest, mut index, mut at) = ([0; 512], 0, 0);
        while index < 512 {
            if at < 15 && index as i32 - 256 >= values[at] as i32 + values[at + 1] as i32 {
                at += 1;
            }
            nearest[index] = values[at];
            index += 1;
        }
        Self { values, nearest }
    }
}

impl Bits {
    pub const NONE: Self = Self::at(0, 0, 0);

    /// The same bits of the following bytes serve the following columns.
    pub const fn at(byte: usize, shift: usize, width: usize) -> Self {
        Self { byte: byte as u8, shift: shift as u8, width: width as u8, stride: 8 }
    }

    /// One bit for each column, from bit 0 of `byte` on.
    pub const fn string(byte: usize) -> Self {
        Self { stride: 1, ..Self::at(byte, 0, 1) }
    }

    /// Eight columns in the low nibbles of the bytes from `byte` on, and then eight in their high ones.
    pub const fn nibbles(byte: usize) -> Self {
        Self { stride: 4, ..Self::at(byte, 0, 4) }
    }
}

/// A byte with its low `width` bits set.
#[inline(always)]
pub(crate) const fn ones(width: u8) -> u8 {
    ((1u16 << width) - 1) as u8
}

// The remainders below change nothing. They show the compiler that no shift overflows.
impl Place {
    /// A sub-block's scale or min.
    #[inline(always)]
    pub fn get(self, block: &[u8]) -> u8 {
        let get = |bits: Bits| block[usize::from(bits.byte)] >> (bits.shift % 8) & ones(bits.width);
        get(self.0) | get(self.1) << (self.0.width % 8)
    }

    /// Stores what [`Place::get`] reads, where the bits are still clear.
    #[inline]
    pub fn put(self, block: &mut [u8], number: u8) {
        for (bits, part) in [(self.0, number), (self.1, number >> (self.0.width % 8))] {
            block[usize::from(bits.byte)] |= (part & ones(bits.width)) << bits.shift;
        }
    }

    /// The quants of a run.
    #[inline]
    #[allow(dead_code, reason = "only the vector tiers pack")]
    pub fn get_run(self, block: &[u8]) -> [u8; RUN] {
        let (mut quants, mut position) = ([0; RUN], 0);
        for bits in [self.0, self.1].into_iter().filter(|bits| bits.width != 0) {
            let from = &block[usize::from(bits.byte)..];
            let bytes: [u8; RUN] = match bits.stride {
                1 => core::array::from_fn(|column| from[column / 8] >> (column % 8)),
                4 => core::array::from_fn(|column| from[column % 8] >> (column / 8 * 4)),
                _ => from.as_chunks().0[0],
            };
            for (quant, byte) in quants.iter_mut().zip(bytes) {
                *quant |= (byte >> (bits.shift % 8) & ones(bits.width)) << (position % 8);
            }
            position += bits.width;
        }
        quants
    }

    /// Stores what [`Place::get_run`] reads, where the bits are still clear.
    #[inline]
    pub fn put_run(self, block: &mut [u8], quants: [u8; RUN]) {
        for (bits, position) in [(self.0, 0), (self.1, self.0.width % 8)] {
            let to = &mut block[usize::from(bits.byte)..];
            let parts =
                quants.map(|quant| (quant >> position & ones(bits.width)) << (bits.shift % 8));
            match bits.stride {
                1 => (0..RUN).for_each(|column| to[column / 8] |= parts[column] << (column % 8)),
                4 => (0..RUN / 2).for_each(|at| to[at] |= parts[at] | parts[8 + at] << 4),
                _ => to[..RUN].iter_mut().zip(parts).for_each(|(byte, part)| *byte |= part),
            }
        }
    }
}

impl Field {
    pub const NONE: Self = Self { coding: Coding::Unsigned, places: &[] };

    /// The bits of each integer.
    pub const fn bits(self) -> usize {
        match self.places {
            [Place(low, high), ..] => (low.width + high.width) as usize,
            [] => 0,
        }
    }

    /// The stored number that stands for zero.
    pub const fn zero_point(self) -> i32 {
        if matches!(self.coding, Coding::Centred) { 1 << (self.bits() - 1) } else { 0 }
    }

    /// The least and the greatest value that an integer can stand for.
    const fn range(self) -> (i32, i32) {
        match self.coding {
            Coding::Signed | Coding::Table(_) => (-128, 127),
            _ => (-self.zero_point(), (1 << self.bits()) - 1 - self.zero_point()),
        }
    }

    /// The largest magnitude that an integer can stand for.
    const fn largest(self) -> usize {
        let (mut largest, mut number) = (0, 0);
        while number < 1 << self.bits() {
            let magnitude = self.value(number as u8).unsigned_abs() as usize;
            (largest, number) = (if magnitude > largest { magnitude } else { largest }, number + 1);
        }
        largest
    }

    /// A block's `index`th sub-block scale or min.
    #[inline(always)]
    pub fn get(self, index: usize, block: &[u8]) -> i8 {
        self.value(self.places[index].get(block))
    }

    /// What a stored number stands for.
    #[inline(always)]
    pub const fn value(self, number: u8) -> i8 {
        match self.coding {
            Coding::Table(table) => table.values[number as usize % 16],
            _ => (number as i32 - self.zero_point()) as i8,
        }
    }
}

impl Encoding {
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 => 2,
            Self::F32 => 4,
            Self::E8M0 | Self::Ue4m3 => 1,
        }
    }

    /// Stores the nearest float at the start of `bytes`, and returns it as it is stored.
    pub fn put(self, value: f32, bytes: &mut [u8]) -> f32 {
        let half = f16::from_f32(value);
        match self {
            Self::F16 => (bytes[..2].copy_from_slice(&half.to_le_bytes()), half.to_f32()).1,
            Self::F32 => (bytes[..4].copy_from_slice(&value.to_le_bytes()), value).1,
            Self::E8M0 | Self::Ue4m3 => {
                unreachable!("the FP4 formats have quantizers of their own")
            }
        }
    }
}

impl BlockScale {
    pub const fn f16(at: usize) -> Self {
        Self { at, encoding: Encoding::F16, has_min: false }
    }

    pub const fn f16_and_min(at: usize) -> Self {
        Self { has_min: true, ..Self::f16(at) }
    }

    /// The floats of one part of a block.
    pub const fn count(self) -> usize {
        1 + (self.has_min || matches!(self.encoding, Encoding::Ue4m3)) as usize
    }

    /// Their bytes.
    pub const fn bytes(self) -> usize {
        self.encoding.bytes() * self.count()
    }

    /// Where a block's float of that number lies.
    pub const fn range(self, which: usize) -> Range<usize> {
        self.at + which * self.encoding.bytes()..self.at + (which + 1) * self.encoding.bytes()
    }
}

#[allow(dead_code, reason = "some serve only the vector tiers")]
impl Shape {
    /// A block of 32 columns.
    pub const fn without_sub_blocks(scale: BlockScale, quants: Field) -> Self {
        Self { block_len: 32, scale, quants, sub_scales: Field::NONE, sub_mins: Field::NONE }
    }

    /// NVFP4's block is packed and multiplied as two *parts* of 32 columns, each with half of the scales.
    /// Any other block is one part.
    pub const fn parts(&self) -> usize {
        if self.has_sub_scales() { 1 } else { self.block_len / 32 }
    }

    pub const fn block_bytes(&self) -> usize {
        self.parts() * self.scale.bytes()
            + self.sub_scale_bytes()
            + self.block_len * self.quants.bits() / 8
    }

    /// Whether the scale and every run lie within a block, and only a fifth bit is in a [string](Bits::string).
    /// The loops rely on this, and check no bounds.
    pub const fn runs_fit(&self) -> bool {
        let (mut rest, bytes) = (self.quants.places, self.block_bytes());
        let mut fit = rest.len() * RUN == self.block_len;
        while let [Place(low, high), later @ ..] = rest {
            fit &= low.byte as usize + 2 * low.stride as usize <= bytes
                && high.byte as usize + 2 * high.stride as usize <= bytes;
            fit &= low.stride == (if self.parts() == 1 { 8 } else { 4 });
            fit &= high.stride == 8 || self.quants.bits() == 5;
            rest = later;
        }
        fit && self.scale.at + self.parts() * self.scale.bytes() <= bytes
    }

    /// The least and the greatest product of a sub-block scale and a quant's value.
    pub const fn scaled_range(&self) -> (i32, i32) {
        let ((a, b), (c, d)) = (self.sub_scales.range(), self.quants.range());
        (if a * d < b * c { a * d } else { b * c }, if a * c > b * d { a * c } else { b * d })
    }

    pub const fn has_sub_scales(&self) -> bool {
        !self.sub_scales.places.is_empty()
    }

    /// The columns in a sub-block, or else those that share a float scale.
    pub const fn sub_len(&self) -> usize {
        if self.has_sub_scales() {
            self.block_len / self.sub_scales.places.len()
        } else if matches!(self.scale.encoding, Encoding::Ue4m3) {
            RUN
        } else {
            self.block_len
        }
    }

    /// The sub-block scales and mins together, which packing treats as one list: the scales first.
    pub const fn sub_scale_count(&self) -> usize {
        self.sub_scales.places.len() + self.sub_mins.places.len()
    }

    /// The bytes of that list.
    pub const fn sub_scale_bytes(&self) -> usize {
        self.sub_scale_count() * self.sub_scales.bits() / 8
    }

    /// An item of that list.
    pub const fn sub_scale_place(&self, index: usize) -> Option<Place> {
        match index.checked_sub(self.sub_scales.places.len()) {
            None => Some(self.sub_scales.places[index]),
            Some(min) if min < self.sub_mins.places.len() => Some(self.sub_mins.places[min]),
            Some(_) => None,
        }
    }

    /// The first of 16 bytes of a block that hold all of that list.
    pub const fn sub_scales_start(&self) -> usize {
        let Some(Place(low, high)) = self.sub_scale_place(0) else { return 0 };
        let first =
            if high.width != 0 && high.byte < low.byte { high.byte } else { low.byte } as usize;
        if first + 16 > self.block_bytes() { self.block_bytes() - 16 } else { first }
    }
}
