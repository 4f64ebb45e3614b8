//! How a dot format describes its raw block: where each number's bits lie, and what they mean.

use core::{array, ops::Range};

/// The columns whose codes share a [`Place`].
pub(crate) const RUN: usize = 16;

/// The levels of [`Levels::Table`], which IQ4_NL and IQ4_XS define.
pub(crate) const TABLE: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// A weight is `unit × scale × level − min unit × min`. A block without scales counts them, and its
/// min, as 1.
pub(crate) struct Shape {
    /// 32, or 256 if there are scales.
    pub block_len: usize,
    pub units: Units,
    /// One place for each [`RUN`] of columns: of 3 to 6 bits, or signed bytes.
    pub codes: Field,
    /// One place for each sub-block of 16 or 32 columns: of 6 bits, or signed bytes.
    pub scales: Field,
    /// As many as the scales and of their kind, or none.
    pub mins: Field,
}

/// A block's floats, each given by its byte offset.
#[derive(Clone, Copy)]
pub(crate) enum Units {
    F16(usize),
    /// Two f16s: the unit, then the min unit. Without scales, the second is added and not subtracted.
    F16AndMin(usize),
    F32(usize),
}

/// Numbers of one kind.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub levels: Levels,
    pub places: &'static [Place],
}

/// What a number's bits stand for.
#[derive(Clone, Copy)]
pub(crate) enum Levels {
    Unsigned,
    /// The bits less half their range.
    Centred,
    /// A byte in two's complement.
    Signed,
    /// An index into [`TABLE`].
    Table,
}

/// A number's low bits, and any high bits that lie elsewhere.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub Bits, pub Bits);

/// Some bits within a byte.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    pub byte: u8,
    pub shift: u8,
    pub width: u8,
    /// The bits from one column's to the next's.
    pub stride: u8,
}

/// `field!(LEVELS, COUNT, |index| low)` or `field!(LEVELS, COUNT, |index| low, high)`.
macro_rules! field {
    ($levels:ident, $count:expr, |$index:ident| $low:expr) => {
        $crate::matmul::dot::shape::field!($levels, $count, |$index| $low, Bits::NONE)
    };
    ($levels:ident, $count:expr, |$index:ident| $low:expr, $high:expr) => {{
        use $crate::matmul::dot::shape::{Field, Levels, Place};
        const PLACES: [Place; $count] = {
            let (mut places, mut $index) = ([Place(Bits::NONE, Bits::NONE); $count], 0);
            while $index < $count {
                places[$index] = Place($low, $high);
                $index += 1;
            }
            places
        };
        Field { levels: Levels::$levels, places: &PLACES }
    }};
}
pub(crate) use field;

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
}

/// A byte with its low `width` bits set.
#[inline(always)]
pub(crate) const fn ones(width: u8) -> u8 {
    ((1u16 << width) - 1) as u8
}

impl Place {
    /// A scale or a min.
    #[inline(always)]
    pub fn get(self, block: &[u8]) -> u8 {
        let get = |bits: Bits| block[usize::from(bits.byte)] >> (bits.shift % 8) & ones(bits.width);
        get(self.0) | get(self.1) << (self.0.width % 8)
    }

    /// The numbers for all of a run's columns.
    #[inline]
    pub fn get_run(self, block: &[u8]) -> [u8; RUN] {
        let (mut numbers, mut position) = ([0; RUN], 0);
        for bits in [self.0, self.1].into_iter().filter(|bits| bits.width != 0) {
            let from = &block[usize::from(bits.byte)..];
            let bytes: [u8; RUN] = match bits.stride {
                1 => array::from_fn(|column| from[column / 8] >> (column % 8)),
                _ => from.as_chunks().0[0],
            };
            for (number, byte) in numbers.iter_mut().zip(bytes) {
                *number |= (byte >> (bits.shift % 8) & ones(bits.width)) << (position % 8);
            }
            position += bits.width;
        }
        numbers
    }

    /// Stores what [`Place::get_run`] reads, where the bits are still clear.
    #[inline]
    pub fn put_run(self, block: &mut [u8], numbers: [u8; RUN]) {
        for (bits, position) in [(self.0, 0), (self.1, self.0.width % 8)] {
            let to = &mut block[usize::from(bits.byte)..];
            let parts =
                numbers.map(|number| (number >> position & ones(bits.width)) << (bits.shift % 8));
            if bits.stride == 1 {
                parts
                    .iter()
                    .enumerate()
                    .for_each(|(column, bit)| to[column / 8] |= bit << (column % 8));
            } else {
                to[..RUN].iter_mut().zip(parts).for_each(|(byte, part)| *byte |= part);
            }
        }
    }

    /// Stores what [`Place::get`] reads, where the bits are still clear.
    #[inline]
    pub fn put(self, block: &mut [u8], number: u8) {
        for (bits, part) in [(self.0, number), (self.1, number >> (self.0.width % 8))] {
            block[usize::from(bits.byte)] |= (part & ones(bits.width)) << bits.shift;
        }
    }
}

impl Field {
    pub const NONE: Self = Self { levels: Levels::Unsigned, places: &[] };

    /// The bits of each number.
    pub const fn bits(self) -> usize {
        match self.places {
            [Place(low, high), ..] => (low.width + high.width) as usize,
            [] => 0,
        }
    }

    /// What an unsigned or centred number exceeds its level by.
    pub const fn offset(self) -> i32 {
        if matches!(self.levels, Levels::Centred) { 1 << (self.bits() - 1) } else { 0 }
    }

    #[inline(always)]
    pub const fn level(self, number: u8) -> i8 {
        match self.levels {
            Levels::Table => TABLE[number as usize % 16],
            _ => (number as i32 - self.offset()) as i8,
        }
    }
}

impl Units {
    /// The bytes of the unit, and those that follow them.
    pub const fn ranges(self) -> [Range<usize>; 2] {
        let (at, bytes) = (self.span().0, if matches!(self, Self::F32(_)) { 4 } else { 2 });
        [at..at + bytes, at + bytes..at + 2 * bytes]
    }

    /// Their offset and their bytes.
    pub const fn span(self) -> (usize, usize) {
        match self {
            Self::F16(at) => (at, 2),
            Self::F16AndMin(at) | Self::F32(at) => (at, 4),
        }
    }
}

#[allow(dead_code, reason = "some serve only the vector tiers")]
impl Shape {
    pub const fn block_bytes(&self) -> usize {
        self.units.span().1 + self.side_bytes() + self.block_len * self.codes.bits() / 8
    }

    /// Whether the units and a place for each run lie within a block, and only a fifth bit is in a string.
    pub const fn runs_fit(&self) -> bool {
        let (mut fit, mut rest) =
            (self.codes.places.len() * RUN == self.block_len, self.codes.places);
        while let [Place(low, high), later @ ..] = rest {
            let high_end = high.byte as usize + 2 * high.stride as usize;
            fit &= low.byte as usize + RUN <= self.block_bytes() && high_end <= self.block_bytes();
            fit &= low.stride == 8 && (high.stride == 8 || self.codes.bits() == 5);
            rest = later;
        }
        fit && self.units.span().0 + self.units.span().1 <= self.block_bytes()
    }

    /// The number of scales and mins, which are the block's side.
    pub const fn side_len(&self) -> usize {
        self.scales.places.len() + self.mins.places.len()
    }

    pub const fn side_bytes(&self) -> usize {
        self.side_len() * self.scales.bits() / 8
    }

    /// The scales, then the mins.
    pub const fn side_place(&self, index: usize) -> Option<Place> {
        match index.checked_sub(self.scales.places.len()) {
            None => Some(self.scales.places[index]),
            Some(min) if min < self.mins.places.len() => Some(self.mins.places[min]),
            Some(_) => None,
        }
    }

    #[inline]
    pub fn side(&self) -> impl Iterator<Item = &Place> {
        self.scales.places.iter().chain(self.mins.places)
    }

    /// The first of 16 bytes of a block that hold all of its side.
    pub const fn side_start(&self) -> usize {
        let Some(Place(low, high)) = self.side_place(0) else { return 0 };
        let first =
            if high.width != 0 && high.byte < low.byte { high.byte } else { low.byte } as usize;
        if first + 16 > self.block_bytes() { self.block_bytes() - 16 } else { first }
    }

    pub const fn has_scales(&self) -> bool {
        !self.scales.places.is_empty()
    }

    pub const fn has_min(&self) -> bool {
        matches!(self.units, Units::F16AndMin(_))
    }

    /// The columns that share a scale.
    pub const fn sub_len(&self) -> usize {
        if self.has_scales() { self.block_len / self.scales.places.len() } else { self.block_len }
    }
}
