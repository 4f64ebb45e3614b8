//! Values that have broken kernels like these. Each must give the reference's bits on every tier, and
//! the right result.

use lowbit::{Format, Kernel};
use lowbit_vectors::{Input, Weights};

use crate::problem::Problem;
use crate::support::assert_same_bits;

/// A whole tile on most tiers, and a partial one.
const ROWS: usize = 33;
/// An f16 one, in hexadecimal.
const ONE: &str = "003c";

/// Every kernel of `format` gives `exact` for rows of one repeated block and a constant input.
#[track_caller]
fn assert_exact(format: Format, block: &[&str], cols: usize, input: i16, exact: f64) {
    let block = block.concat();
    assert_eq!(block.len(), 2 * format.block_bytes());
    for &kernel in Kernel::ALL.iter().filter(|kernel| kernel.format() == format) {
        for batch in [1, 3] {
            let kinds = (Weights::Hex(&block), Input::Constant(input));
            let problem = Problem::new(kernel, [ROWS, cols, batch], kinds, 0);
            assert_eq!(problem.exact()[0], exact);
            let output = problem.agreed();
            assert!(problem.error_of(&output) <= kernel.max_error(), "{kernel}: {}", output[0]);
        }
    }
}

#[test]
fn sums_beyond_16_bits_do_not_overflow() {
    assert_exact(Format::Q1_0, &[ONE, &"ff".repeat(16)], 8192, 127, 1_040_384.0);
    let codes = "ff".repeat(64);
    assert_exact(Format::Q2_K, &[&"0f".repeat(16), &codes, ONE, "0000"], 256, 127, 1_463_040.0);
    assert_exact(Format::Q2_K, &[&"f0".repeat(16), &codes, ONE, ONE], 256, -127, 487_680.0);
    assert_exact(Format::Q2_0, &[ONE, &codes[..32]], 1024, 127, 260_096.0);
    assert_exact(Format::TQ2_0, &[&codes, ONE], 1024, -127, -260_096.0);
    assert_exact(Format::Q8_0, &[ONE, &"7f".repeat(32)], 1024, 127, 16_516_096.0);
}

#[test]
fn sums_of_wider_codes_do_not_overflow() {
    assert_exact(Format::Q4_K, &[ONE, "0000", &"ff".repeat(140)], 256, 127, 30_723_840.0);
    let zeros = "00".repeat(192);
    assert_exact(Format::Q6_K, &[&zeros, &"80".repeat(16), ONE], 256, 127, 133_169_152.0);
    assert_exact(Format::IQ4_XS, &[ONE, &zeros[..2 * 134]], 256, 127, 132_128_768.0);
    assert_exact(Format::Q5_K, &[ONE, "0000", &"ff".repeat(172)], 256, 127, 63_495_936.0);
}

#[test]
fn sums_of_fp4_codes_do_not_overflow() {
    // The code 7 stands for 6, and the scales for 1 and for 448.
    assert_exact(Format::MXFP4, &["7f", &"77".repeat(16)], 1024, 127, 780_288.0);
    assert_exact(Format::NVFP4, &[&"7e".repeat(4), &"ff".repeat(32)], 256, 127, -87_392_256.0);
}

#[test]
fn the_smallest_fp4_scales() {
    let sixes = "77".repeat(32);
    // The least E8M0 scale that counts is 2⁻⁴⁸, and the least UE4M3 scale is the subnormal 2⁻⁹.
    assert_exact(Format::MXFP4, &["4f", &sixes[..32]], 32, 1, 192.0 / (1u64 << 48) as f64);
    assert_exact(Format::NVFP4, &["01010101", &sixes], 64, 1, 384.0 / 512.0);
    for (kernel, block) in [
        (Kernel::MXFP4_DOT, ["4e", &sixes[..32]]),
        (Kernel::MXFP4_DOT, ["00", &sixes[..32]]),
        (Kernel::NVFP4_DOT, ["7f7f7f7f", &sixes]),
    ] {
        let block = block.concat();
        let problem =
            Problem::new(kernel, [ROWS, 64, 3], (Weights::Hex(&block), Input::Constant(1)), 0);
        assert!(problem.agreed().iter().all(|&sum| sum == 0.0), "{kernel}: {block}");
    }
}

/// Bytes of 0xff give the last entry of a grid and the largest scale of a group.
#[test]
fn sums_of_the_largest_codebook_entries_do_not_overflow() {
    use Format as F;
    for format in [F::IQ1_S, F::IQ1_M, F::IQ2_XXS, F::IQ2_XS, F::IQ2_S, F::IQ3_XXS, F::IQ3_S] {
        let mut block = vec!["ff"; format.block_bytes()];
        // The f16 scale's top bits are in the second byte, or in IQ1_M in the last.
        block[format.scales()[0].end - 1] = "3f";
        let hex = block.concat();
        for input in [127, -127] {
            let kinds = (Weights::Hex(&hex), Input::Constant(input));
            let exact = Problem::new(Kernel::for_format(format), [1, 512, 1], kinds, 0).exact()[0];
            assert_exact(format, &block, 512, input, exact);
        }
    }
}

#[test]
fn minus_128_does_not_wrap() {
    let lowest = "80".repeat(32);
    assert_exact(Format::Q8_0, &[ONE, &lowest], 32, -127, 520_192.0);
    assert_exact(Format::Q1_0, &[ONE, &"00".repeat(16)], 128, -128, 16_384.0);

    let kinds = (Weights::Hex(&(ONE.to_owned() + &lowest)), Input::Constant(-127));
    assert_eq!(Problem::new(Kernel::Q8_0_DOT, [1, 32, 1], kinds, 0).agreed(), [520_192.0]);
}

/// One token of `cols` values for each kernel, made by `fill`.
fn for_each_kernel(fill: impl Fn(&mut [f32]), check: impl Fn(&Problem, &[f32])) {
    for &kernel in Kernel::ALL {
        let mut problem = Problem::plain(kernel, ROWS, 512, 1);
        fill(&mut problem.input);
        check(&problem, &problem.agreed());
    }
}

#[test]
fn ties_round_the_same_way_everywhere() {
    const TIES: [f32; 8] = [127.0, 0.5, 1.5, 2.5, -2.5, 0.499_999_97, -0.5, -1.5];
    let fill = |input: &mut [f32]| input.as_chunks_mut().0.fill(TIES);
    for_each_kernel(fill, |_, output| assert!(output.iter().all(|value| value.is_finite())));

    let mut block = [0; 34];
    Format::Q8_0.quantize(&TIES.repeat(4), &mut block).unwrap();
    assert_eq!(block[2..10], [127, 1, 2, 3, -3, 0, -1, -2].map(i8::cast_unsigned));
}

#[test]
fn tiny_activations_give_nearly_zero() {
    for tiny in [0.0, -0.0, 1e-37, f32::MIN_POSITIVE, 1e-44] {
        for_each_kernel(
            |input| input.fill(tiny),
            |problem, output| {
                let near_zero = output.iter().all(|value| value.abs() < 1e-30);
                assert!(near_zero, "{} of {tiny:e}: {output:?}", problem.kernel);
            },
        );
    }
}

#[test]
fn a_huge_activation_stays_accurate() {
    for_each_kernel(
        |input| input[300] = 1e7,
        |problem, output| {
            let error = problem.error_of(output);
            assert!(error <= problem.kernel.max_error(), "{}: {error:e}", problem.kernel);
        },
    );
}

#[test]
fn a_bad_number_spoils_its_own_token_and_no_other() {
    for &kernel in Kernel::ALL {
        // Random weights, and then zero codes and zero scales, which could hide it.
        for weights in [Weights::Random, Weights::Hex("00")] {
            let mut problem = Problem::new(kernel, [ROWS, 256, 3], (weights, Input::Gaussian), 1);
            let clean = problem.reference();
            for (at, bad) in
                [(0, f32::NAN), (255, f32::NAN), (77, f32::INFINITY), (130, f32::NEG_INFINITY)]
            {
                let good = std::mem::replace(&mut problem.input[256 + at], bad);
                let mut output = problem.agreed();
                let spoilt = &mut output[ROWS..2 * ROWS];
                assert!(
                    !spoilt.iter().any(|value| value.is_finite()),
                    "{kernel} lost {bad} at {at}"
                );
                spoilt.copy_from_slice(&clean[ROWS..2 * ROWS]);
                assert_same_bits(&output, &clean, kernel);
                problem.input[256 + at] = good;
            }
        }
    }
}

/// ARMv7 converts f16 by hand, and flushes subnormals in NEON.
#[test]
fn every_kind_of_scale_is_used_as_stored() {
    for &kernel in Kernel::ALL {
        for weights in [Weights::Wild, Weights::Broken] {
            for (seed, input) in (0..).zip([Input::Gaussian, Input::Wild, Input::Constant(0)]) {
                let shape = [70, kernel.format().block_len(), 1 + 2 * seed as usize];
                Problem::new(kernel, shape, (weights, input), seed).agreed();
            }
        }
    }
}
