//! The instructions that a [program](super::program) is made of, and what issues them.
//!
//! An [`Op`] is a constant wherever it is issued, so all that remains of [`Registers::issue`] is one
//! instruction. The compiler gives each [`Name`] a real register for as long as it is in use.

use crate::simd::aarch64::in_order::*;

/// One of the 256 vectors or of the 256 pointers of [`Registers`].
pub(super) type Name = u8;

#[derive(Clone, Copy)]
pub(super) struct Op {
    pub kind: Kind,
    pub to: Name,
    /// An instruction that adds to a vector, or changes part of one, names that vector first.
    pub from: [Name; 3],
    /// A lane, a shift, or an offset in bytes.
    pub number: i16,
}

/// Each is the function or the macro of `in_order` that [`Registers::issue`] gives it.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Nothing,
    Zero,
    Dot,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Insert,
    And,
    AndNot,
    AddBytes,
    AtLeast,
    EqualBytes,
    RaiseBytes,
    LookUp,
    MultiplyBySecond,
    MultiplyAddBySecond,
    MultiplyAdd,
    MultiplySubtract,
    WidenBytes,
    WidenLow,
    WidenHigh,
    FromF16,
    FromHighF16,
    FromBf16,
    FromHighBf16,
    FromI32,
    Exceeds,
    Multiply,
    MultiplyByLane,
    Add,
    Subtract,
    // The rest leave the vector unit free. All but the first take a pointer.
    LoadZero,
    /// A pointer plus an offset.
    Address,
    /// 64 bits, to the low half of a vector.
    LoadLow,
    /// 64 bits with no offset, to the high half of the vector that has the pointer's name.
    LoadHigh,
    LoadWhole,
}

impl Op {
    pub const NOTHING: Self = Self::new(Kind::Nothing, 0, [0; 3], 0);

    pub const fn new(kind: Kind, to: Name, from: [Name; 3], number: isize) -> Self {
        assert!(number as i16 as isize == number);
        Self { kind, to, from, number: number as i16 }
    }

    pub const fn is_nothing(&self) -> bool {
        matches!(self.kind, Kind::Nothing)
    }

    /// Whether its result is ready in one or two cycles, where the others take four.
    pub const fn is_quick(&self) -> bool {
        use Kind::*;
        matches!(
            self.kind,
            ShiftLeft
                | ShiftRight
                | ShiftRightSigned
                | And
                | AndNot
                | AddBytes
                | AtLeast
                | EqualBytes
                | RaiseBytes
                | FromBf16
                | FromHighBf16
                | WidenBytes
                | WidenLow
                | WidenHigh
        )
    }

    pub const fn reads(&self, name: Name) -> bool {
        self.from[0] == name || self.from[1] == name || self.from[2] == name
    }
}

pub(super) struct Registers {
    pub vectors: [Register; 256],
    pub pointers: [*const u8; 256],
}

/// [`shift!`] by a number from 1 to 7 that becomes a constant only when this is inlined.
macro_rules! shift_by {
    ($by:expr, $($operands:tt)+) => {
        match $by {
            1 => shift!($($operands)+, 1),
            2 => shift!($($operands)+, 2),
            3 => shift!($($operands)+, 3),
            4 => shift!($($operands)+, 4),
            5 => shift!($($operands)+, 5),
            6 => shift!($($operands)+, 6),
            _ => shift!($($operands)+, 7),
        }
    };
}

impl Registers {
    /// Not `inline(always)`: an unoptimized build would then repeat every arm for every instruction.
    ///
    /// # Safety
    ///
    /// The CPU has the dot product, and the bytes that a load reads are valid.
    #[inline]
    pub unsafe fn issue(&mut self, Op { kind, to, from, number }: Op) {
        let vector = |at: usize| self.vectors[usize::from(from[at])];
        let (to, a, b, c) = (usize::from(to), vector(0), vector(1), vector(2));
        let (pointer, offset) = (self.pointers[usize::from(from[0])], isize::from(number));
        // SAFETY: passed on from the caller. The shifts touch only their registers.
        self.vectors[to] = unsafe {
            match kind {
                Kind::Nothing => return,
                Kind::Zero => zero(),
                Kind::Dot => dot_by_lane(a, b, c, number as usize),
                Kind::ShiftLeft => shift_by!(number, shl, a),
                Kind::ShiftRight => shift_by!(number, ushr, a),
                Kind::ShiftRightSigned => shift_by!(number, sshr, a),
                Kind::Insert => shift_by!(number, sli, a, b),
                Kind::And => and(a, b),
                Kind::AndNot => and_not(a, b),
                Kind::AddBytes => add_i8(a, b),
                Kind::AtLeast => at_least(a, b),
                Kind::EqualBytes => equal_bytes(a, b),
                Kind::RaiseBytes => raise_low_bytes(a),
                Kind::LookUp => look_up(a, b),
                Kind::MultiplyBySecond => multiply_by_second(a, b),
                Kind::MultiplyAddBySecond => multiply_add_by_second(a, b, c),
                Kind::MultiplyAdd => multiply_add_i32(a, b, c),
                Kind::MultiplySubtract => multiply_subtract_i32(a, b, c),
                Kind::WidenBytes => widen_i8(a),
                Kind::WidenLow => widen_low_i16(a),
                Kind::WidenHigh => widen_high_i16(a),
                Kind::FromF16 => from_f16(a),
                Kind::FromHighF16 => from_high_f16(a),
                Kind::FromBf16 => from_bf16(a),
                Kind::FromHighBf16 => from_high_bf16(a),
                Kind::FromI32 => from_i32(a),
                Kind::Exceeds => exceeds(a, b),
                Kind::Multiply => multiply(a, b),
                Kind::MultiplyByLane => multiply_by_lane(a, b, number as usize),
                Kind::Add => add(a, b),
                Kind::Subtract => subtract(a, b),
                Kind::LoadZero => load_zero(),
                Kind::Address => {
                    let pointer = pinned(pointer);
                    self.pointers[usize::from(from[0])] = pointer;
                    return self.pointers[to] = pinned(pointer.wrapping_offset(offset));
                }
                Kind::LoadLow => load_low(pointer, offset),
                Kind::LoadHigh => load_high(a, pointer),
                Kind::LoadWhole => load_whole(pointer.wrapping_offset(offset)),
            }
        };
    }
}
