//! How a codebook format describes its raw block of 256 weights.

use super::tables;
use crate::simd::{f16_to_f32, unroll};

/// The bytes that are loaded at once, to take several numbers from.
pub(super) const WINDOW: usize = size_of::<usize>();

/// A format of this family.
pub(crate) trait Codebook: 'static {
    const SHAPE: Shape;
}

pub(crate) struct Shape {
    pub bytes: usize,
    /// The f16 scale, perhaps in pieces from its lowest bits up.
    pub scale: Field,
    /// The block scale is that f16 times this power of two.
    pub factor: f32,
    /// Each stands for twice itself plus one.
    pub sub_scales: Field,
    /// The levels of each index in turn. With a sign or a shift, no magnitude is above 62. A grid that takes signs
    /// has no negative level.
    pub grid: &'static [i8],
    /// The low bits of the indices, and any high bits that lie elsewhere.
    pub indices: Field,
    pub high_indices: Field,
    /// A set bit stands for -1. With eight bits, those are the signs of eight weights. With seven, the last sign
    /// makes their product positive. With one, it is the shift.
    pub signs: Field,
}

/// Where a block has its numbers of one kind. Bits are counted from the lowest of the first byte on. Except in the
/// block scale, the numbers of each 64 columns lie a whole number of bytes after those of the 64 before.
///
/// ```text
/// first                     first + group_bits
/// | number | gap | number | other fields ... | number | gap | number | ...        here `in_group` is 2
/// |     step     |
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub first: usize,
    pub width: usize,
    /// The columns that each number serves.
    pub columns: usize,
    pub step: usize,
    pub in_group: usize,
    pub group_bits: usize,
}

/// Where one number lies: in the [`WINDOW`] from `byte` on, `shift` bits up.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub byte: usize,
    pub shift: usize,
    pub width: usize,
}

impl Field {
    pub const NONE: Self = Self::at(2, 0, 0);

    /// Numbers of `width` bits that follow each other, from bit `shift` of `byte` on.
    pub const fn at(byte: usize, shift: usize, width: usize) -> Self {
        Self {
            first: 8 * byte + shift,
            width,
            columns: 256,
            step: width,
            in_group: 256,
            group_bits: 0,
        }
    }

    /// There is one number for so many columns.
    pub const fn for_each(self, columns: usize) -> Self {
        Self { columns, ..self }
    }

    /// Each number starts so many bits after the one before.
    pub const fn apart(self, step: usize) -> Self {
        Self { step, ..self }
    }

    /// The numbers come in groups, each of which starts so many bits after the one before.
    pub const fn in_groups(self, in_group: usize, group_bits: usize) -> Self {
        Self { in_group, group_bits, ..self }
    }

    /// Where the number for a column starts.
    #[inline(always)]
    pub(super) const fn bit(self, column: usize) -> usize {
        let number = column / self.columns;
        self.first + number / self.in_group * self.group_bits + number % self.in_group * self.step
    }
}

impl Place {
    #[inline(always)]
    pub fn get(self, block: &[u8]) -> usize {
        let window = usize::from_le_bytes(block[self.byte..].as_chunks().0[0]);
        window >> self.shift & ((1 << self.width) - 1)
    }
}

impl Shape {
    /// Where a field has the number for a column. Windows lie side by side from the first index on, so that
    /// fields share them, and the last one ends with the block.
    #[inline(always)]
    pub(super) const fn place(&self, field: Field, column: usize) -> Place {
        let (bit, origin) = (field.bit(column), self.indices.first / 8);
        let byte = if bit < 8 * origin { 0 } else { origin + (bit / 8 - origin) / WINDOW * WINDOW };
        let byte = if byte + WINDOW > self.bytes { self.bytes - WINDOW } else { byte };
        Place { byte, shift: bit - 8 * byte, width: field.width }
    }

    /// Whether every number lies within its window, and so within the block, and chooses an entry that its table
    /// has. The loops rely on this, and check no bounds.
    pub(super) const fn fields_fit(&self) -> bool {
        let fields = [self.scale, self.sub_scales, self.indices, self.high_indices, self.signs];
        let mut fit = self.grid.len() == self.indices.columns * self.entries()
            && self.sub_scales.width <= 4
            && matches!((self.signs.width, self.signs.columns), (7 | 8, 8) | (1, 8 | 32));
        let mut at = 0;
        while at < fields.len() * 64 {
            let place = self.place(fields[at / 64], at % 64 * 4);
            (fit, at) = (fit && place.shift + place.width <= 8 * WINDOW, at + 1);
        }
        fit
    }

    pub(super) const fn entries(&self) -> usize {
        1 << (self.indices.width + self.high_indices.width)
    }

    /// Whether the signs are shifts, which are added to the grid's levels and do not multiply them.
    pub(super) const fn has_shifts(&self) -> bool {
        self.signs.width == 1
    }

    /// The table that the signs index, and the bytes of an entry. Each byte is 1 or -1.
    pub(super) const fn sign_table(&self) -> (&'static [i8], usize) {
        match self.signs.width {
            1 => (tables::SHIFTS.0.as_flattened(), 16),
            7 => (tables::SEVEN_SIGNS.0.as_flattened(), 8),
            _ => (tables::EIGHT_SIGNS.0.as_flattened(), 8),
        }
    }
}

/// The bits of a block's f16 scale.
#[inline(always)]
pub(super) fn scale_bits<C: Codebook>(block: &[u8]) -> u16 {
    if const { WINDOW == 8 && C::SHAPE.scale.width == 4 } {
        // A nibble tops each word. A multiply moves them all to the last word, and no two copies overlap.
        const {
            assert!(
                C::SHAPE.scale.width != 4
                    || (C::SHAPE.scale.step == 16 && C::SHAPE.scale.first % 16 == 12)
            )
        };
        let words = u64::from_le_bytes(block[C::SHAPE.scale.first / 16 * 2..].as_chunks().0[0]);
        return ((words & 0xf000_f000_f000_f000).wrapping_mul(0x10_0100_1001) >> 48) as u16;
    }
    let mut bits = 0;
    unroll!(PIECE in [0, 1, 2, 3] {
        if const { PIECE * C::SHAPE.scale.width < 16 } {
            let place = const { C::SHAPE.place(C::SHAPE.scale, PIECE * C::SHAPE.scale.columns) };
            bits |= place.get(block) << (PIECE * place.width);
        }
    });
    bits as u16
}

#[inline(always)]
pub(super) fn block_scale<C: Codebook>(block: &[u8]) -> f32 {
    f16_to_f32(scale_bits::<C>(block)) * C::SHAPE.factor
}
