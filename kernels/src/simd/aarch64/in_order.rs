//! AArch64 instructions that stay in source order.
//!
//! The in-order cores stall when a result is used within four to six cycles, and the compiler does
//! not schedule for them. It never reorders `asm!` blocks that are not `pure`, so loops made of
//! these wrappers are scheduled by hand and leave only the registers to the compiler.

use core::arch::{aarch64::*, asm};

pub(crate) use crate::simd::unroll;

/// A vector register, read as each instruction says.
pub(crate) type Register = uint8x16_t;

/// Loads a `q`, `d`, `s` or `h` register from a constant offset. The compiler would merge plain
/// loads into pairs, which take three times as long on a Cortex-A55.
macro_rules! load {
    ($size:ident, $base:expr, $offset:expr) => {{
        let vector: $crate::simd::aarch64::in_order::Register;
        core::arch::asm!(
            concat!("ldr {0:", stringify!($size), "}, [{1}, #{2}]"),
            out(vreg) vector,
            in(reg) $base,
            const $offset,
            options(readonly, nostack, preserves_flags),
        );
        vector
    }};
}
pub(crate) use load;

/// Shifts each byte by a constant, with `shl`, `sshr` or `ushr`; or with `sli`, into another vector.
macro_rules! shift {
    (sli, $into:expr, $bytes:expr, $by:expr) => {{
        let mut vector: $crate::simd::aarch64::in_order::Register = $into;
        core::arch::asm!("sli {0:v}.16b, {1:v}.16b, #{2}", inlateout(vreg) vector, in(vreg) $bytes,
            const $by, options(nomem, nostack, preserves_flags));
        vector
    }};
    ($name:ident, $bytes:expr, $by:expr) => {{
        let vector: $crate::simd::aarch64::in_order::Register;
        core::arch::asm!(concat!(stringify!($name), " {0:v}.16b, {1:v}.16b, #{2}"), lateout(vreg) vector,
            in(vreg) $bytes, const $by, options(nomem, nostack, preserves_flags));
        vector
    }};
}
pub(crate) use shift;

/// Declares a wrapper for each instruction. `{0}` is the result; in an `inout` one, that register
/// is also the first argument.
macro_rules! instructions {
    ($($(#[$doc:meta])* $mode:ident fn $name:ident($($argument:ident),*) $text:literal;)*) => {$(
        instructions!(@$mode $(#[$doc])* $name($($argument),*) $text);
    )*};
    (@out $(#[$doc:meta])* $name:ident($($argument:ident),*) $text:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name($($argument: Register),*) -> Register {
            let result;
            // SAFETY: an ARMv8.0 instruction that touches only these registers.
            unsafe {
                asm!($text, lateout(vreg) result, $(in(vreg) $argument,)*
                    options(nomem, nostack, preserves_flags));
            }
            result
        }
    };
    (@inout $(#[$doc:meta])* $name:ident($total:ident, $($argument:ident),*) $text:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(mut $total: Register, $($argument: Register),*) -> Register {
            // SAFETY: an ARMv8.0 instruction that touches only these registers.
            unsafe {
                asm!($text, inlateout(vreg) $total, $(in(vreg) $argument,)*
                    options(nomem, nostack, preserves_flags));
            }
            $total
        }
    };
}

instructions! {
    out fn zero() "movi {0:v}.16b, #0";
    out fn and(a, b) "and {0:v}.16b, {1:v}.16b, {2:v}.16b";
    out fn or(a, b) "orr {0:v}.16b, {1:v}.16b, {2:v}.16b";
    /// All ones in each byte where `a` and `b` have a bit in common.
    out fn test_bits(a, b) "cmtst {0:v}.16b, {1:v}.16b, {2:v}.16b";
    out fn swap_pairs(bytes) "rev32 {0:v}.8h, {1:v}.8h";
    out fn swap_fours(bytes) "rev64 {0:v}.4s, {1:v}.4s";
    out fn multiply_low(a, b) "smull {0:v}.8h, {1:v}.8b, {2:v}.8b";
    inout fn multiply_add_low(sums, a, b) "smlal {0:v}.8h, {1:v}.8b, {2:v}.8b";
    inout fn multiply_add_high(sums, a, b) "smlal2 {0:v}.8h, {1:v}.16b, {2:v}.16b";
    inout fn multiply_subtract_i16(sums, a, b) "mls {0:v}.8h, {1:v}.8h, {2:v}.8h";
    inout fn multiply_subtract_i32(sums, a, b) "mls {0:v}.4s, {1:v}.4s, {2:v}.4s";
    inout fn multiply_add_i32(sums, a, b) "mla {0:v}.4s, {1:v}.4s, {2:v}.4s";
    inout fn multiply_add_by_second(sums, a, b) "mla {0:v}.4s, {1:v}.4s, {2:v}.s[1]";
    out fn multiply_by_second(a, b) "mul {0:v}.4s, {1:v}.4s, {2:v}.s[1]";
    out fn multiply_u8(a, b) "mul {0:v}.16b, {1:v}.16b, {2:v}.16b";
    /// All ones in each byte where `a` is at least `b`, unsigned.
    out fn at_least(a, b) "cmhs {0:v}.16b, {1:v}.16b, {2:v}.16b";
    inout fn add_top_bit(sums, bytes) "usra {0:v}.16b, {1:v}.16b, #7";
    /// The low halves of `a` and `b`.
    out fn low_halves(a, b) "zip1 {0:v}.2d, {1:v}.2d, {2:v}.2d";
    out fn high_halves(a, b) "zip2 {0:v}.2d, {1:v}.2d, {2:v}.2d";
    /// The first two lanes of `a` and `b` in turn.
    out fn low_lanes(a, b) "zip1 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn high_lanes(a, b) "zip2 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    /// The even lanes of `a` and `b` in turn.
    out fn even_lanes(a, b) "trn1 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn odd_lanes(a, b) "trn2 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    /// The even lanes of `a`, then those of `b`.
    out fn all_even_lanes(a, b) "uzp1 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn all_odd_lanes(a, b) "uzp2 {0:v}.4s, {1:v}.4s, {2:v}.4s";
    /// Each of the first eight bytes twice.
    out fn bytes_twice(bytes) "zip1 {0:v}.16b, {1:v}.16b, {1:v}.16b";
    out fn add_i8(a, b) "add {0:v}.16b, {1:v}.16b, {2:v}.16b";
    /// All ones in each byte where the two are equal.
    out fn equal_bytes(a, b) "cmeq {0:v}.16b, {1:v}.16b, {2:v}.16b";
    /// The first eight bytes as words, seven bits up.
    out fn raise_low_bytes(bytes) "ushll {0:v}.8h, {1:v}.8b, #7";
    out fn raise_high_bytes(bytes) "ushll2 {0:v}.8h, {1:v}.16b, #7";
    out fn subtract_i8(a, b) "sub {0:v}.16b, {1:v}.16b, {2:v}.16b";
    /// The top two bits of each byte, above the top six of `below`.
    inout fn join_tops(bytes, below) "sri {0:v}.16b, {1:v}.16b, #2";
    out fn look_up(table, indices) "tbl {0:v}.16b, {{{1:v}.16b}}, {2:v}.16b";
    out fn widen_i8(bytes) "sxtl {0:v}.8h, {1:v}.8b";
    out fn widen_low_i16(shorts) "sxtl {0:v}.4s, {1:v}.4h";
    out fn widen_high_i16(shorts) "sxtl2 {0:v}.4s, {1:v}.8h";
    out fn pairs_i8(bytes) "saddlp {0:v}.8h, {1:v}.16b";
    inout fn add_pairs_i8(sums, bytes) "sadalp {0:v}.8h, {1:v}.16b";
    out fn pairs_i16(shorts) "saddlp {0:v}.4s, {1:v}.8h";
    inout fn add_pairs_i16(sums, shorts) "sadalp {0:v}.4s, {1:v}.8h";
    /// The sums of neighbouring lanes of `a`, then of `b`.
    out fn pairs_i32(a, b) "addp {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn pairs_f32(a, b) "faddp {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn max_u32(a, b) "umax {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn magnitude(floats) "fabs {0:v}.4s, {1:v}.4s";
    /// The nearest integers, ties to even.
    out fn to_i32(floats) "fcvtns {0:v}.4s, {1:v}.4s";
    out fn add_i32(a, b) "add {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn add_i16(a, b) "add {0:v}.8h, {1:v}.8h, {2:v}.8h";
    /// The sums of neighbouring words of `a`, then of `b`.
    out fn word_pairs(a, b) "addp {0:v}.8h, {1:v}.8h, {2:v}.8h";
    /// The even words of `a`, then those of `b`.
    out fn all_even_words(a, b) "uzp1 {0:v}.8h, {1:v}.8h, {2:v}.8h";
    /// The odd bytes of `a` and `b` in turn.
    out fn odd_bytes(a, b) "trn2 {0:v}.16b, {1:v}.16b, {2:v}.16b";
    out fn divide_by_512(words) "sshr {0:v}.8h, {1:v}.8h, #9";
    out fn copy(a) "mov {0:v}.16b, {1:v}.16b";
    out fn from_f16(halves) "fcvtl {0:v}.4s, {1:v}.4h";
    /// All ones in each lane where `a` has the larger magnitude.
    out fn exceeds(a, b) "facgt {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn and_not(a, b) "bic {0:v}.16b, {1:v}.16b, {2:v}.16b";
    out fn from_i32(integers) "scvtf {0:v}.4s, {1:v}.4s";
    out fn add(a, b) "fadd {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn subtract(a, b) "fsub {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn from_bf16(halves) "shll {0:v}.4s, {1:v}.4h, #16";
    out fn from_high_f16(halves) "fcvtl2 {0:v}.4s, {1:v}.8h";
    out fn from_high_bf16(halves) "shll2 {0:v}.4s, {1:v}.8h, #16";
    inout fn multiply_add(sums, a, b) "fmla {0:v}.4s, {1:v}.4s, {2:v}.4s";
    out fn multiply(a, b) "fmul {0:v}.4s, {1:v}.4s, {2:v}.4s";
}

/// An `asm!` whose `{lane}` is the one of 0 to 3 that `$lane` folds to after inlining.
macro_rules! with_lane {
    ($lane:expr, $text:literal, $($operands:tt)*) => {
        match $lane {
            0 => asm!($text, $($operands)*, lane = const 0, options(readonly, nostack, preserves_flags)),
            1 => asm!($text, $($operands)*, lane = const 1, options(readonly, nostack, preserves_flags)),
            2 => asm!($text, $($operands)*, lane = const 2, options(readonly, nostack, preserves_flags)),
            _ => asm!($text, $($operands)*, lane = const 3, options(readonly, nostack, preserves_flags)),
        }
    };
}

#[inline(always)]
pub(crate) fn multiply_by_lane(a: Register, b: Register, lane: usize) -> Register {
    let result;
    // SAFETY: an ARMv8.0 instruction that touches only these registers.
    unsafe {
        with_lane!(lane, "fmul {0:v}.4s, {1:v}.4s, {2:v}.s[{lane}]", lateout(vreg) result, in(vreg) a, in(vreg) b);
    }
    result
}

/// Signed integers that count in 2^-`BITS`, as floats.
#[inline(always)]
pub(crate) fn from_fixed<const BITS: usize>(integers: Register) -> Register {
    let result;
    // SAFETY: an ARMv8.0 instruction that touches only these registers.
    unsafe {
        asm!("scvtf {0:v}.4s, {1:v}.4s, #{2}", lateout(vreg) result, in(vreg) integers, const BITS,
            options(nomem, nostack, preserves_flags));
    }
    result
}

/// `by_word!("instruction", lateout(vreg) result, ...; words, index)`: an instruction whose last operand is
/// one of the eight `words`.
macro_rules! by_word {
    ($text:literal, $($mode:ident(vreg) $operand:expr),+; $words:expr, $index:expr) => {
        core::arch::asm!(concat!($text, ", {words:v}.h[{index}]"), $($mode(vreg) $operand,)+
            words = in(vreg_low16) $words, index = const $index, options(nomem, nostack, preserves_flags))
    };
}
pub(crate) use by_word;

/// Adds the products of each four bytes of `a` and `b` to their lane.
#[inline]
#[target_feature(enable = "dotprod")]
pub(crate) fn dot(mut sums: Register, a: Register, b: Register) -> Register {
    // SAFETY: the function's feature has the instruction, which touches only these registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inlateout(vreg) sums, in(vreg) a, in(vreg) b,
            options(nomem, nostack, preserves_flags));
    }
    sums
}

/// [`dot`] with the same four bytes of `b` for every lane.
#[inline]
#[target_feature(enable = "dotprod")]
pub(crate) fn dot_by_lane(mut sums: Register, a: Register, b: Register, lane: usize) -> Register {
    // SAFETY: the function's feature has the instruction, which touches only these registers.
    unsafe {
        with_lane!(lane, "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{lane}]", inlateout(vreg) sums, in(vreg) a, in(vreg) b);
    }
    sums
}

/// Adds to lane `2i + j` the dot product of half `i` of `a` and half `j` of `b`.
#[inline]
#[target_feature(enable = "i8mm")]
pub(crate) fn dot_halves(mut sums: Register, a: Register, b: Register) -> Register {
    // SAFETY: the function's feature has the instruction, which touches only these registers.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inlateout(vreg) sums, in(vreg) a, in(vreg) b,
            options(nomem, nostack, preserves_flags));
    }
    sums
}

/// Declares a wrapper for a load into one lane, of that size. Lane 0 starts a new vector.
macro_rules! lane_load {
    ($name:ident, $size:ident, $text:literal) => {
        #[inline(always)]
        pub(crate) unsafe fn $name(mut vector: Register, lane: usize, from: *const u8) -> Register {
            // SAFETY: the caller vouches for the bytes.
            unsafe {
                match lane {
                    0 => vector = load!($size, from, 0),
                    _ => with_lane!(lane, $text, inlateout(vreg) vector, in(reg) from),
                }
            }
            vector
        }
    };
}
lane_load!(load_lane_16, h, "ld1 {{{0:v}.h}}[{lane}], [{1}]");
lane_load!(load_lane_32, s, "ld1 {{{0:v}.s}}[{lane}], [{1}]");

/// Declares a wrapper for each load that takes no offset.
macro_rules! loads {
    ($($(#[$doc:meta])* fn $name:ident $text:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) unsafe fn $name(from: *const u8) -> Register {
            let vector;
            // SAFETY: the caller vouches for the bytes.
            unsafe { asm!($text, out(vreg) vector, in(reg) from, options(readonly, nostack, preserves_flags)) };
            vector
        }
    )*};
}

loads! {
    fn load_8_bytes "ld1 {{{0:v}.8b}}, [{1}]";
    /// Eight bytes, in both halves.
    fn load_twice "ld1r {{{0:v}.2d}}, [{1}]";
    /// Four bytes, in every lane.
    fn load_to_all "ld1r {{{0:v}.4s}}, [{1}]";
}

/// Eight bytes at an offset that is kept in a register. Unlike one that is a constant, the cycle model
/// issues this load beside a multiply, as a Cortex-A55 does both.
#[inline(always)]
pub(crate) unsafe fn load_low(from: *const u8, offset: isize) -> Register {
    let vector;
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        asm!("ldr {0:d}, [{1}, {2}]", lateout(vreg) vector, in(reg) from, in(reg) offset,
            options(readonly, nostack, preserves_flags));
    }
    vector
}

/// The same for four bytes.
#[inline(always)]
pub(crate) unsafe fn load_lane(from: *const u8, offset: isize) -> Register {
    let vector;
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        asm!("ldr {0:s}, [{1}, {2}]", lateout(vreg) vector, in(reg) from, in(reg) offset,
            options(readonly, nostack, preserves_flags));
    }
    vector
}

/// Replaces a vector's high half with eight bytes.
#[inline(always)]
pub(crate) unsafe fn load_high(mut vector: Register, from: *const u8) -> Register {
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        asm!("ld1 {{{0:v}.d}}[1], [{1}]", inlateout(vreg) vector, in(reg) from,
            options(readonly, nostack, preserves_flags));
    }
    vector
}

/// [`load!`] from an address that is a constant offset from a register only once this is inlined.
#[inline(always)]
pub(crate) unsafe fn load_whole(from: *const u8) -> Register {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(Register);
    // SAFETY: the caller vouches for the bytes. Being volatile keeps the load in its place, and single.
    unsafe { from.cast::<Unaligned>().read_volatile().0 }
}

/// The `N` vectors that make up `from`, by a load each.
#[inline(always)]
pub(crate) fn load_all<T, const N: usize>(from: &T) -> [Register; N] {
    const { assert!(size_of::<T>() == 16 * N && N <= 16) };
    let mut all = [splat(0); N];
    unroll!(AT in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
        if const { AT < N } {
            // SAFETY: the vector lies within `from`.
            all[AT % N] = unsafe { load!(q, from, 16 * AT) };
        }
    });
    all
}

/// [`zero`] by a short load, which a Cortex-A55 issues beside the vector operation before it.
#[inline(always)]
pub(crate) fn load_zero() -> Register {
    // SAFETY: the array has the bytes.
    unsafe { load_8_bytes(const { &[0; 8] }.as_ptr()) }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<const OFFSET: usize>(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{0}, #{1}]", in(reg) address, const OFFSET,
            options(readonly, nostack, preserves_flags));
    }
}

/// A pointer moved on, here. The compiler would scatter the additions among the vector instructions.
macro_rules! advanced {
    ($pointer:expr, $bytes:expr) => {{
        let (from, pointer): (*const u8, *const u8);
        from = $pointer;
        #[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is only added to")]
        // SAFETY: an addition that touches only this register.
        unsafe {
            core::arch::asm!("add {0}, {1}, #{2}", lateout(reg) pointer, in(reg) from, const $bytes,
                options(nomem, nostack, preserves_flags));
        }
        pointer
    }};
}
pub(crate) use advanced;

/// The same pointer, which the compiler has to work out here, and not just before its use.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is not read through")]
pub(crate) fn pinned(mut pointer: *const u8) -> *const u8 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub(crate) fn advance<const BYTES: usize>(pointers: &mut [*const u8]) {
    for pointer in pointers {
        *pointer = advanced!(*pointer, BYTES);
    }
}

/// The same byte in every lane. Unlike the wrappers, the compiler may move or drop this.
#[inline(always)]
pub(crate) fn splat(byte: u8) -> Register {
    // SAFETY: this module is compiled only where NEON is enabled.
    unsafe { vdupq_n_u8(byte) }
}

/// [`splat`] for both halves.
#[inline(always)]
pub(crate) fn splat_word(bytes: u64) -> Register {
    // SAFETY: this module is compiled only where NEON is enabled.
    unsafe { vreinterpretq_u8_u64(vdupq_n_u64(bytes)) }
}

/// A vector that stays in a register, where the compiler would make it again at each use.
#[inline(always)]
pub(crate) fn constant(lanes: u32) -> Register {
    // SAFETY: NEON is enabled, and there is no instruction.
    unsafe {
        let mut vector = vreinterpretq_u8_u32(vdupq_n_u32(lanes));
        asm!("/* {0:v} */", inout(vreg) vector, options(pure, nomem, nostack, preserves_flags));
        vector
    }
}

/// One stage of a loop: `make(0)`, `make(1)` and so on, in that order.
#[inline]
pub(crate) fn each<const N: usize>(mut make: impl FnMut(usize) -> Register) -> [Register; N] {
    // There are thousands of copies of this and of `update`, and an iterator would double the code of each.
    let (mut vectors, mut at) = ([splat(0); N], 0);
    while at < N {
        vectors[at] = make(at);
        at += 1;
    }
    vectors
}

/// One stage that joins each two neighbouring vectors.
#[inline(always)]
pub(crate) fn each_pair<const N: usize>(
    vectors: &[Register],
    join: impl Fn(Register, Register) -> Register,
) -> [Register; N] {
    each(|at| join(vectors[2 * at], vectors[2 * at + 1]))
}

/// [`each`], for only the first `count` vectors.
#[inline(always)]
pub(crate) fn some<const N: usize>(
    count: usize,
    mut make: impl FnMut(usize) -> Register,
) -> [Register; N] {
    each(|at| if at < count { make(at) } else { splat(0) })
}

/// One stage of a loop over a grid: each vector becomes `change(vector, outer, inner)`, in order.
#[inline]
pub(crate) fn update<const INNER: usize, const OUTER: usize>(
    grid: &mut [[Register; INNER]; OUTER],
    mut change: impl FnMut(Register, usize, usize) -> Register,
) {
    let mut outer = 0;
    while outer < OUTER {
        let (vectors, mut inner) = (&mut grid[outer], 0);
        while inner < INNER {
            vectors[inner] = change(vectors[inner], outer, inner);
            inner += 1;
        }
        outer += 1;
    }
}
