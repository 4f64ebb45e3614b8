//! Whole loops over chunks of floats, which ARMv7 has in place of vectors.

use super::Armv7;
use crate::simd::Chunk;

/// A loop that takes `chunks` chunks, at least one, from `read` and changes as many at `changed`. What
/// a chunk is on either side depends on the routine. It takes three parameters from `words`, and may
/// leave results there.
pub(crate) type Routine =
    unsafe fn(changed: *mut u8, read: *const u8, chunks: usize, words: &mut [u32; 3]);

/// Makes a [`Routine`] of the assembler macro `lowbit_$name`, which one of the `$files` defines in
/// the notation of `chunks.s`. Any further arguments are their `const` operands.
macro_rules! routine {
    ($name:literal, [$($files:expr),+], $($operands:tt)*) => {{
        #[inline(never)]
        unsafe fn routine(changed: *mut u8, read: *const u8, chunks: usize, words: &mut [u32; 3]) {
            // SAFETY: the caller vouches for NEON and for the chunks. A routine changes no core
            // register but these.
            unsafe {
                $crate::simd::armv7::neon!(
                    [$($files,)+ concat!("lowbit_routine lowbit_", $name)],
                    $($operands)*
                    inout("r0") changed => _,
                    inout("r1") read => _,
                    inout("r2") chunks => _,
                    in("r3") words.as_mut_ptr(),
                    out("r12") _,
                );
            }
        }
        routine as $crate::simd::armv7::chunks::Routine
    }};
}
pub(crate) use routine;

impl Armv7 {
    /// Runs a routine over as many chunks as both slices have, and returns its result, or zero if there
    /// are none.
    ///
    /// # Safety
    ///
    /// A `T` must be at least what the routine changes for each chunk.
    pub unsafe fn run<T>(
        self,
        routine: Routine,
        changed: &mut [T],
        read: &[Chunk],
        mut words: [u32; 3],
    ) -> u32 {
        let chunks = changed.len().min(read.len());
        if chunks == 0 {
            return 0;
        }
        // SAFETY: `self` proves the CPU, and both slices have that many chunks.
        unsafe { routine(changed.as_mut_ptr().cast(), read.as_ptr().cast(), chunks, &mut words) };
        words[0]
    }

    /// Runs a routine that reads the chunks that it changes, and returns the words that it leaves.
    ///
    /// # Safety
    ///
    /// The routine must change no more than a chunk for each that it reads.
    pub unsafe fn run_in_place(
        self,
        routine: Routine,
        values: &mut [Chunk],
        mut words: [u32; 3],
    ) -> [u32; 3] {
        if !values.is_empty() {
            let start = values.as_mut_ptr().cast();
            // SAFETY: `self` proves the CPU, and the caller vouches for the routine.
            unsafe { routine(start, start, values.len(), &mut words) };
        }
        words
    }
}
