//! `q8_0.dot` without vector instructions. It has no packed form.

use core::array;

use crate::formats::q8_0::codec::{BLOCK_BYTES, BLOCK_LEN};
use crate::matmul::backend::{Backend, Raw, RowPointers, Task};
use crate::matmul::dot::rounding::{Group, weight_scale};

const ROWS: usize = 4;

pub(super) static BACKEND: Backend = Backend {
    prepared_bytes: size_of::<WideGroup>(),
    form: super::FORM,
    prepare,
    tiles: None,
    raw: Some(Raw { rows: ROWS, mul: &[raw::<1>, raw::<2>, raw::<3>, raw::<4>] }),
};

/// A [`Group`] with its levels widened once for all rows.
struct WideGroup {
    scale: f32,
    levels: [i16; BLOCK_LEN],
}

unsafe fn prepare(_: crate::Cpu, input: &[f32], prepared: *mut u8) {
    for (index, Group { scale, levels, .. }) in
        input.as_chunks().0.iter().map(Group::round).enumerate()
    {
        let wide = WideGroup { scale, levels: levels.map(i16::from) };
        // SAFETY: the driver vouches for aligned room for each group.
        unsafe { prepared.cast::<WideGroup>().add(index).write(wide) };
    }
}

/// Both sides are 16 bits wide and the function stands alone, so that the compiler finds whatever
/// multiply-add of pairs the target has, such as SSE2's.
#[inline(never)]
fn dot(weights: &[i16; BLOCK_LEN], levels: &[i16; BLOCK_LEN]) -> i32 {
    weights.iter().zip(levels).map(|(&weight, &level)| i32::from(weight) * i32::from(level)).sum()
}

/// A block's sum is at most 32 × 128 × 127, which f32 holds exactly.
unsafe fn raw<const TOKENS: usize>(task: &Task<RowPointers>) {
    let mut totals = [[0.0; ROWS]; TOKENS];
    for index in 0..task.blocks {
        for (row, start) in task.weights[..ROWS].iter().enumerate() {
            // SAFETY: each of the task's rows has `blocks` blocks.
            let block = unsafe { &*start.cast::<[u8; BLOCK_BYTES]>().add(index) };
            let scale = weight_scale(block);
            let weights: [i16; BLOCK_LEN] = array::from_fn(|at| block[2 + at].cast_signed().into());
            for (token, totals) in totals.iter_mut().enumerate() {
                // SAFETY: `prepare` wrote a group for each block of each token.
                let group = unsafe { &*task.token::<WideGroup>(token).add(index) };
                let sum = dot(&weights, &group.levels);
                totals[row] += (sum as f32 * scale) * group.scale;
            }
        }
    }
    for (token, totals) in totals.into_iter().enumerate() {
        // SAFETY: the task's output has `ROWS` values for each token.
        unsafe { task.output(token).cast::<[f32; ROWS]>().write(totals) };
    }
}
