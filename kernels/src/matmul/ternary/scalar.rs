//! `tq1_0.dot` in plain Rust. A block's digits become words once, for up to four tokens.

use super::tile::{BLOCK_BYTES, WORDS, column, tiles};
use crate::matmul::backend::{Backend, Task, loops};
use crate::matmul::dot::rounding::{LongGroup, WordGroup, long_backend};
use crate::simd::{Scalar, f16_to_f32};

const ROWS: usize = 4;

pub(super) static BACKEND: Backend =
    long_backend::<Scalar, WordGroup>(tiles::<ROWS, 52>(loops!(packed<>, up to 4)));

/// A block's digits, in the order of its activations.
type Digits = [[[i16; 16]; 2]; 8];

unsafe fn packed<const TOKENS: usize>(task: &Task<*const u8>) {
    // SAFETY: passed on from the driver.
    unsafe { multiply(task, TOKENS) }
}

#[inline(never)]
unsafe fn multiply(task: &Task<*const u8>, tokens: usize) {
    let mut digits = [[[0; 16]; 2]; 8];
    // SAFETY: the task has `blocks` blocks of a tile, as many groups of each token, and their outputs.
    unsafe {
        for token in (0..tokens).filter(|_| !task.resume) {
            task.output(token).write_bytes(0, ROWS);
        }
        for index in 0..task.blocks {
            let block = task.weights.add(index * ROWS * BLOCK_BYTES);
            for row in 0..ROWS {
                unpack(&*block.cast::<[u8; 52]>().add(row), &mut digits);
                let scale = f16_to_f32(u16::from_le_bytes(
                    block.add(52 * ROWS + 2 * row).cast::<[u8; 2]>().read(),
                ));
                for token in 0..tokens {
                    let long = &*task.token::<LongGroup<WordGroup>>(token).add(index);
                    let sum = long.minus_sum + dot(&digits, &long.groups);
                    *task.output(token).add(row) += sum as f32 * scale * long.groups[0].scale;
                }
            }
        }
    }
}

fn unpack(mut bytes: &[u8], digits: &mut Digits) {
    crate::simd::unroll!(PART in [0, 1, 2] {
        let pairs = bytes.split_off(..4 * WORDS[PART]).unwrap_or_default().as_chunks().0;
        let pair = |at: usize| u16::from_le_bytes(pairs[at]);
        let mut even_and_odd: [[u16; 2 * WORDS[PART]]; 2] = [core::array::from_fn(|at| pair(at) & 255), core::array::from_fn(|at| pair(at) >> 8)];
        for digit in 0..if PART == 2 { 4 } else { 5 } {
            let first = column(PART, digit);
            for (bytes, digits) in even_and_odd.iter_mut().zip(&mut digits[first / 32]) {
                for (byte, digit) in bytes.iter_mut().zip(&mut digits[first % 32 / 2..]) {
                    (*digit, *byte) = (((3 * *byte) >> 8).cast_signed(), (3 * *byte) & 255);
                }
            }
        }
    });
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target has.
#[inline(never)]
fn dot(digits: &Digits, groups: &[WordGroup; 8]) -> i32 {
    let pairs = digits.iter().zip(groups).flat_map(|(digits, group)| {
        digits.as_flattened().iter().zip(group.even_and_odd.as_flattened())
    });
    pairs.map(|(&digit, &activation)| i32::from(digit) * i32::from(activation)).sum()
}
