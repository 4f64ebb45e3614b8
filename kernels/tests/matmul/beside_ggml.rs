//! On inputs that are hard to round, the error is no larger than ggml's. Its error comes from rounding
//! the activations, which is modelled here; its sums are taken as exact.

use half::f16;
use lowbit::{Format, Kernel};
use lowbit_vectors::{Input, Rng, Weights};

use crate::problem::Problem;

/// The activations as ggml rounds them for a product with `format`, block by block: each block's
/// scale as it is stored, and its codes.
fn ggml_blocks(format: Format, input: &[f32]) -> impl Iterator<Item = (f32, Vec<f32>)> {
    // Q8_K serves the formats of 256 weights, and Q8_0 or Q8_1 the others.
    let is_q8_k = format.block_len() == 256;
    input.chunks(if is_q8_k { 256 } else { 32 }).map(move |block| {
        let scale = block.iter().fold(0.0, |most: f32, value| most.max(value.abs())) / 127.0;
        (scale, block.iter().map(|value| (value / scale).round()).collect())
    })
}

/// What ggml computes.
fn ggml_output(problem: &Problem) -> Vec<f32> {
    let (format, half) = (problem.kernel.format(), |value| f16::from_f32(value).to_f32());
    let (mut input, mut slips) = (Vec::new(), Vec::new());
    for (scale, codes) in ggml_blocks(format, &problem.input) {
        let (stored, sum) =
            (if codes.len() == 32 { half(scale) } else { scale }, codes.iter().sum::<f32>());
        input.extend(codes.iter().map(|code| code * stored));
        slips.push(f64::from(half(scale * sum)) - f64::from(stored) * f64::from(sum));
    }
    let mut output = Problem { input, weights: problem.weights.clone(), ..*problem }.exact();
    // Q8_1 holds each block's sum as an f16, and that is what the mins meet.
    if [Format::Q4_1, Format::Q5_1].contains(&format) {
        let rows = problem.weights.chunks(problem.row_bytes());
        let tokens = slips.chunks(problem.cols / 32);
        let pairs = tokens.flat_map(|slips| rows.clone().map(move |row| (row, slips)));
        for (output, (row, slips)) in output.iter_mut().zip(pairs) {
            for (block, slip) in row.chunks(format.block_bytes()).zip(slips) {
                *output += f16::from_le_bytes([block[2], block[3]]).to_f64() * slip;
            }
        }
    }
    output.into_iter().map(|value| value as f32).collect()
}

/// A kernel that rounds the activations to the codes that ggml does differs from it only in how the
/// scales and the sums are rounded. In a sample of this size, that tips the errors either way by less
/// than this factor.
const TIE: f64 = 1.02;

#[track_caller]
pub fn assert_no_worse_than_ggml(problem: &Problem, output: &[f32]) {
    let (ours, ggml) = (problem.error_of(output), problem.error_of(&ggml_output(problem)));
    println!("{}: {ours:.3e} against ggml's {ggml:.3e}", problem.kernel);
    assert!(ours <= TIE * ggml, "{}: {ours:e} against ggml's {ggml:e}", problem.kernel);
}

/// A block whose weights are -1, 0 or 1 steps, each the difference of a code and a min of 8 or 16.
fn cancelling_block(format: Format, rng: &mut Rng) -> Vec<u8> {
    let five_bits = [Format::Q5_1, Format::Q5_K].contains(&format);
    let middle = if five_bits { 16 } else { 8 };
    let codes = Vec::from_iter((0..format.block_len()).map(|_| middle - 1 + rng.below(3) as u8));
    let step = f16::from_bits(0x1c00 + rng.below(0x1000) as u16);
    let min = step * f16::from(middle);
    // A byte holds two codes that lie `apart` columns from each other.
    let nibbles = |apart| {
        let pairs = codes.chunks(2 * apart).flat_map(move |run| run.iter().zip(&run[apart..]));
        pairs.map(|(low, high)| low & 15 | high << 4)
    };
    let fifth_bits = |first: usize, stride: usize| {
        (0..8).map(|bit| codes[first + bit * stride] >> 4 << bit).sum::<u8>()
    };
    let mut block = step.to_le_bytes().to_vec();
    if format.block_len() == 32 {
        block.extend((-min).to_le_bytes());
        block.extend((0..4).filter(|_| five_bits).map(|byte| fifth_bits(8 * byte, 1)));
        block.extend(nibbles(16));
    } else {
        // Each six-bit min equals its scale.
        let [first, last] = [(); 2].map(|()| [(); 4].map(|()| rng.bits() as u8));
        block.extend(min.to_le_bytes());
        block.extend([first, first, last.map(|bits| (bits & 15) * 0x11)].as_flattened());
        block.extend((0..32).filter(|_| five_bits).map(|byte| fifth_bits(byte, 32)));
        block.extend(nibbles(32));
    }
    let mut weights = vec![0.0; codes.len()];
    format.dequantize(&block, &mut weights).unwrap();
    let most = step.to_f32() * if format.block_len() == 32 { 1.0 } else { 63.0 };
    assert!(weights.iter().all(|weight| weight.abs() <= most), "{format}: the mins do not cancel");
    block
}

#[test]
fn mins_that_cancel_the_codes() {
    for format in [Format::Q4_1, Format::Q5_1, Format::Q4_K, Format::Q5_K] {
        let (kinds, rng) = ((Weights::Random, Input::Gaussian), &mut Rng::new(1));
        let mut problem = Problem::new(Kernel::for_format(format), [16, 512, 16], kinds, 2);
        for block in problem.weights.chunks_mut(format.block_bytes()) {
            block.copy_from_slice(&cancelling_block(format, rng));
        }
        problem.input.iter_mut().for_each(|value| *value += 3.0);
        assert_no_worse_than_ggml(&problem, &problem.agreed());
    }
}
