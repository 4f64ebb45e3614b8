//! AVX2 and AVX-512.

mod floats;
mod integers;

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use core::{hint::black_box, mem::MaybeUninit};

pub(crate) use integers::{Integers, Wide};

token!(Avx2, "avx2,fma,f16c", align_frame());
token!(
    Avx512,
    "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512vbmi",
    align_frame()
);

/// Aligns the stack frame of the function that it is inlined into.
///
/// LLVM aligns a frame for a local variable, but not for spills. Without this, each spill of a 64-byte
/// vector may straddle two cache lines, which makes a loop's speed depend on its caller's stack.
#[inline(always)]
fn align_frame() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code)] u8);
    black_box(&MaybeUninit::<Line>::uninit());
}

#[inline(always)]
pub(super) fn prefetch_line(address: *const u8) {
    // SAFETY: SSE is enabled, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}
