//! `tq1_0.dot` in plain Rust. A block's digits become words once, for up to four tokens.

use super::tile::{BLOCK_BYTES, WORDS, column, tiles};
use crate::matmul::backend::{Backend, Task, loops};
use crate::matmul::dot::rounding::{LongGroup, WideGroup, long_backend};
use crate::simd::{Scalar, f16_to_f32};

const ROWS: usize = 4;

pub(super) static BACKEND: Backend =
    long_backend::<Scalar, WideGroup>(tiles::<ROWS, 52>(loops!(packed<>, up to 4)));

unsafe fn packed<const TOKENS: usize>(task: &Task<*const u8>) {
    // SAFETY: passed on from the driver.
    unsafe { multiply(task, TOKENS) }
}

#[inline(never)]
unsafe fn multiply(task: &Task<*const u8>, tokens: usize) {
    let mut digits = [0; 256];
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
                    let long = &*task.token::<LongGroup<WideGroup>>(token).add(index);
                    let sum = long.minus_sum + dot(&digits, &long.groups);
                    *task.output(token).add(row) += sum as f32 * scale * long.groups[0].scale;
                }
            }
        }
    }
}

fn unpack(mut bytes: &[u8], digits: &mut [i16; 256]) {
    crate::simd::unroll!(PART in [0, 1, 2] {
        let part = bytes.split_off(..4 * WORDS[PART]).unwrap_or_default();
        for (digit, power) in [1, 3, 9, 27, 81].into_iter().enumerate().take(if PART == 2 { 4 } else { 5 }) {
            for (byte, digit) in part.iter().zip(&mut digits[column(PART, digit)..]) {
                *digit = (3 * ((i16::from(*byte) * power) & 255)) >> 8;
            }
        }
    });
}

/// The function stands alone, so that the compiler finds whatever multiply-add of pairs the target has.
#[inline(never)]
fn dot(digits: &[i16; 256], groups: &[WideGroup; 8]) -> i32 {
    let groups = digits.as_chunks::<32>().0.iter().zip(groups);
    let pairs = groups.flat_map(|(digits, group)| digits.iter().zip(&group.quants));
    pairs.map(|(&digit, &activation)| i32::from(digit) * i32::from(activation)).sum()
}
