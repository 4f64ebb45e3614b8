//! The keys that a row keeps: first as one bit to a key, then as a list.

use crate::simd::CHUNK;

/// The indexes of the set bits, in ascending order. Taking many chunks at a time spares most of the
/// mispredicted ends of loops.
#[inline(always)]
pub(super) fn for_each_bit(bits: &[u16], mut visit: impl FnMut(usize)) {
    const CHUNKS: usize = usize::BITS as usize / CHUNK;
    let mut visit_word = |index: usize, chunks: &[u16]| {
        let mut word = chunks.iter().rev().fold(0, |word, &bits| word << CHUNK | usize::from(bits));
        while word != 0 {
            visit(index * CHUNKS * CHUNK + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    };
    let (words, rest) = bits.as_chunks::<CHUNKS>();
    for (index, chunks) in words.iter().enumerate() {
        visit_word(index, chunks);
    }
    visit_word(words.len(), rest);
}

/// [`RowLoops::gather`](super::loops::RowLoops::gather) for tiers that cannot compress a vector cheaply.
#[inline(always)]
pub(super) fn gather(values: &mut [f32], bits: &[u16], positions: &mut [u32]) -> usize {
    let (len, mut count) = (bits.len() * CHUNK, 0);
    let (values, positions) = (values[..len].as_mut_ptr(), positions[..len].as_mut_ptr());
    for_each_bit(bits, |position| {
        // SAFETY: `count` never passes `position`, which is below `len`.
        unsafe {
            (*values.add(count), *positions.add(count)) = (*values.add(position), position as u32)
        };
        count += 1;
    });
    count
}

/// Undoes [`gather`], with zeros for the values that were not picked.
pub(super) fn scatter(values: &mut [f32], positions: &[u32]) {
    values[positions.len()..].fill(0.0);
    for (turn, positions) in positions.chunks(CHUNK).enumerate().rev() {
        let (first, home) = (turn * CHUNK, positions[0] as usize);
        if positions.get(CHUNK - 1).is_some_and(|&last| last as usize == home + CHUNK - 1) {
            // Neighbours move together.
            let chunk = core::mem::take(&mut values[first..].as_chunks_mut::<CHUNK>().0[0]);
            values[home..][..CHUNK].copy_from_slice(&chunk);
            continue;
        }
        for (index, &position) in positions.iter().enumerate().rev() {
            values[position as usize] = core::mem::take(&mut values[first + index]);
        }
    }
}
