//! The float product: its accuracy, its edges and its errors.

use lowbit::experts::{FloatMatrix, FloatType};
use lowbit::{Cpu, Outputs, Product};
use lowbit_vectors::Experts;

use crate::assert_tiers_match_the_reference;
use crate::support::guarded::{Guard, TIGHT};
use crate::support::{assert_refused, assert_same_bits, cpus};

#[test]
fn the_product_is_within_single_precision_of_the_exact_one() {
    let (rows, cols) = (9, 1000);
    for &ty in FloatType::ALL {
        let (mut weights, mut input) = (vec![0; rows * cols * ty.bytes()], vec![0.0; cols]);
        Experts::new(ty, [rows, cols, 1]).fill(&mut weights, &mut input, &mut []);
        let matrix = FloatMatrix::new(Cpu::detect(), ty, rows, cols, &weights).unwrap();
        let (mut output, mut values) = (vec![0.0; rows], vec![0.0; cols]);
        matrix.mul(&input, &mut output).unwrap();
        for (row, &found) in output.iter().enumerate() {
            matrix.dequantize_row(row, &mut values).unwrap();
            let terms = values.iter().zip(&input).map(|(&w, &x)| f64::from(w) * f64::from(x));
            let (exact, size) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
            assert!(size > 1.0 && (f64::from(found) - exact).abs() < 1e-7 * size, "{ty:?} {row}");
        }
    }
}

#[test]
fn a_batch_that_goes_in_several_pieces_has_the_same_bits() {
    let case = Experts::new(FloatType::Bf16, [5, 2051, 19]);
    assert_tiers_match_the_reference(case, &Guard::at(TIGHT));
}

#[test]
fn every_half_keeps_its_value() {
    for (ty, value_of) in [
        (FloatType::F16, (|bits| half::f16::from_bits(bits).to_f32()) as fn(u16) -> f32),
        (FloatType::Bf16, |bits| f32::from_bits(u32::from(bits) << 16)),
    ] {
        let mut rows = vec![[[0; 2]; 16]; 1 << 16];
        (0..=u16::MAX)
            .for_each(|bits| rows[bits as usize][bits as usize % 16] = bits.to_le_bytes());
        let expected = Vec::from_iter((0..=u16::MAX).map(|bits| value_of(bits) + 0.0));
        for cpu in cpus() {
            let weights = rows.as_flattened().as_flattened();
            let matrix = FloatMatrix::new(cpu, ty, rows.len(), 16, weights).unwrap();
            let mut output = vec![0.0; rows.len()];
            matrix.mul(&[1.0; 16], &mut output).unwrap();
            assert_same_bits(&output, &expected, format_args!("{ty:?} on {}", cpu.tier()));
        }
    }
}

#[test]
fn no_tier_flushes_a_subnormal() {
    let least = f32::MIN_POSITIVE;
    // A weight, an activation, a product and a sum.
    for (pair, input) in [
        ([1e-40, 0.0], 1e30),
        ([1e30, 0.0], 1e-40),
        ([1e-20, 0.0], 1e-20),
        ([1.5 * least, -least], 1.0),
    ] {
        let mut row = [0.0f32; 32];
        (row[0], row[16]) = (pair[0], pair[1]);
        let (row, expected) = (row.map(f32::to_le_bytes), pair[0] * input + pair[1] * input);
        assert_ne!(expected, 0.0);
        for cpu in cpus() {
            let matrix = FloatMatrix::new(cpu, FloatType::F32, 1, 32, row.as_flattened()).unwrap();
            let mut output = [0.0];
            matrix.mul(&[input; 32], &mut output).unwrap();
            assert_same_bits(&output, &[expected], cpu.tier());
        }
    }
}

#[test]
fn a_stride_and_a_list_leave_their_gaps_alone() {
    let weights = [1.0f32, 2.0, 3.0, 4.0, 5.0].map(f32::to_le_bytes);
    for cpu in cpus() {
        let matrix = FloatMatrix::new(cpu, FloatType::F32, 5, 1, weights.as_flattened()).unwrap();
        let mut output = [-1.0; 11];
        matrix.product(&[1.0, 10.0], &mut output, 6).unwrap().split(9).for_each(Product::run);
        assert_eq!(output, [1.0, 2.0, 3.0, 4.0, 5.0, -1.0, 10.0, 20.0, 30.0, 40.0, 50.0]);
        let listed = Outputs::new(&mut output, 6).listed(&[1]);
        matrix.product_into(&[-1.0], listed).unwrap().run();
        assert_eq!(output, [1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -1.0, -2.0, -3.0, -4.0, -5.0]);
    }
}

#[test]
fn wrong_sizes_are_refused() {
    let new = |rows, cols| FloatMatrix::new(Cpu::detect(), FloatType::F16, rows, cols, &[0; 12]);
    assert_refused!(new(2, 0), Columns);
    assert_refused!(new(2, 4), TooSmall);
    assert_refused!(new(usize::MAX / 2, 3), Overflow);
    let matrix = new(2, 3).unwrap();
    assert_refused!(matrix.mul(&[0.0; 4], &mut [0.0; 2]), Length);
    assert_refused!(matrix.mul(&[0.0; 3], &mut [0.0; 3]), Length);
    assert_refused!(matrix.product(&[0.0; 6], &mut [0.0; 4], 1), TooSmall);
    assert_refused!(matrix.product(&[0.0; 6], &mut [0.0; 4], 3), TooSmall);
    assert_refused!(matrix.dequantize_row(2, &mut [0.0; 3]), OutOfRange);
    assert_refused!(matrix.dequantize_row(1, &mut [0.0; 2]), Length);
    assert_eq!(new(0, 3).unwrap().mul(&[0.0; 3], &mut []), Ok(()));
}
