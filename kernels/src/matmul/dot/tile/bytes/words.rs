//! Sixteen bytes for packing, in integer registers.

use core::array;

use super::{Order, Pairs, Places};

/// A shift may carry bits from one byte into the next.
#[derive(Clone, Copy)]
pub(super) struct Bytes([u32; 4]);

macro_rules! wordwise {
    ($(fn $name:ident(self, $other:ident: $type:ty) = |$word:ident, $at:pat_param| $value:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(mut self, $other: $type) -> Self {
            for ($at, word) in self.0.iter_mut().enumerate() {
                let $word = *word;
                *word = $value;
            }
            self
        }
    )*};
}

impl Bytes {
    wordwise! {
        fn and(self, other: Self) = |word, at| word & other.0[at];
        fn or(self, other: Self) = |word, at| word | other.0[at];
        fn xor(self, other: Self) = |word, at| word ^ other.0[at];
        fn shift_left(self, by: u8) = |word, _| word << by;
        fn shift_right(self, by: u8) = |word, _| word >> by;
    }

    #[inline(always)]
    pub fn load(from: &[u8]) -> Self {
        let words = from[..16].as_chunks().0;
        Self(array::from_fn(|at| u32::from_le_bytes(words[at])))
    }

    #[inline(always)]
    pub fn splat(byte: u8) -> Self {
        Self([u32::from(byte) * 0x0101_0101; 4])
    }

    #[inline(always)]
    pub fn to_array(self) -> [u8; 16] {
        array::from_fn(|at| self.0[at / 4].to_le_bytes()[at % 4])
    }

    #[inline(always)]
    pub fn columns(rows: [Self; 4]) -> [u32; 16] {
        array::from_fn(|at| u32::from_le_bytes(rows.map(|row| row.0[at / 4].to_le_bytes()[at % 4])))
    }

    #[inline(always)]
    pub fn from_bits(bits: u16) -> Self {
        Self(array::from_fn(|at| (u32::from(bits >> (4 * at) & 15) * 0x0020_4081) & 0x0101_0101))
    }
}

/// Makes four steps of four rows' codes.
pub(super) struct Arranger;

impl Arranger {
    /// The one tier has the order of [`Pairs`].
    pub fn new(_: &Places) -> Self {
        Self
    }

    #[inline(never)]
    pub fn arrange(&self, rows: [Bytes; 4]) -> [Bytes; 4] {
        let mut steps = [Bytes::splat(0); 4];
        for (row, places) in rows.into_iter().zip(Pairs::PLACES) {
            for (pair, (step, place)) in places.into_iter().enumerate() {
                let both = row.0[pair / 2] >> (pair % 2 * 16) & 0xffff;
                steps[usize::from(step)].0[usize::from(place / 2)] |= both << (place % 2 * 16);
            }
        }
        steps
    }
}
