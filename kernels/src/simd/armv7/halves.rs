//! Widening f16 scales without the conversion instruction.

/// Text that turns f16 scales into f32 times -2^15, in 3 operations, 5 for each vector of halves and
/// 4 for each of floats. `vcvt #15` on the sums and a final `vmls` take the factor out again,
/// exactly and for nothing. The `fill` text runs while the first half of the work finishes.
///
/// A Cortex-A8 has no f16 conversion, and the usual shift and multiply would pass through f32
/// subnormals, which NEON flushes. Instead, the top three bits of the f32 exponent are set, which
/// gives the scale times 2^112 and keeps infinities and NaN. A subnormal scale is first given the
/// exponent 1, and the leading one that this adds, its `excess`, is subtracted at the end.
macro_rules! widen_scales {
    (
        constants: $exponent:ident $sign:ident $shrink:ident,
        halves: [$($halves:ident with $excess:ident $subnormal:ident),+],
        fill: $fill:expr,
        floats: [$($float:ident from $four:ident $four_excess:ident with $big:ident),+] $(,)?
    ) => {
        $crate::simd::armv7::halves::lines!(
            ["vmov.i16", $exponent, "#0x7c00"]
            ["vmov.i16", $sign, "#0x8000"]
            $(["vtst.16", $subnormal, $halves, $exponent])+
            $(["vand", $excess, $halves, $sign])+
            ["vmov.i32", $shrink, "#0x0f000000 @ 2^-97"]
            $(["vbic", $subnormal, $sign, $subnormal])+
            $(["vsra.u16", $halves, $subnormal, "#5"])+
            $(["vsra.u16", $excess, $subnormal, "#1 @ the top of the f32 2.0"])+
            [$fill]
            $(["vshll.s16", $big, $four, "#13"])+
            $(["vshll.i16", $float, $four_excess, "#16"])+
            $(["vorr.i32", $big, "#0x70000000"])+
            $(["vmls.f32", $float, $big, $shrink])+
        )
    };
}

/// Joins instructions whose operands are register names or literal text.
macro_rules! lines {
    (@text $text:literal) => { $text };
    (@text $register:ident) => { stringify!($register) };
    ($([$op:expr $(, $first:tt $(, $rest:tt)*)?])+) => {
        concat!($(
            $op,
            $(" ", $crate::simd::armv7::halves::lines!(@text $first), $(", ", $crate::simd::armv7::halves::lines!(@text $rest),)*)?
            "\n",
        )+)
    };
}
pub(crate) use lines;
pub(crate) use widen_scales;
